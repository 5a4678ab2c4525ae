"""Llama, Qwen 2 and 3, and OLMoE."""

from random_models import CONFIGS, Variant, llama_shapes

VARIANTS = {name: Variant(config, llama_shapes) for name, config in CONFIGS.items()}
for name in ["mistral", "ministral", "qwen2-window"]:
    VARIANTS[name].lost_in_conversion = "the window"
for name in ["llama-yarn-mscale", "qwen3-yarn-magnitude"]:
    VARIANTS[name].lost_in_conversion = "YaRN's magnitude"
VARIANTS["qwen3moe-dense-layer"].lost_in_conversion = "norm_topk_prob = false"
