"""Tiny random models of any of transformers' types, for compare_model_type.py."""

import copy
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any

import make_expected_logits  # noqa: F401, for its path
import torch
import transformers
from random_models import VOCABULARY, random_tensor
from transformers.models.auto import modeling_auto

MAX_PARAMETERS = 30_000_000

# Each replaces the default of the keys that a config has, unless that is None or 0.
SIZES = {
    "vocab_size unpadded_vocab_size vocab_size_per_layer_input": VOCABULARY,
    "hidden_size n_embd d_model embed_dim out_hidden_size text_hidden_size output_dim": 64,
    "projector_hidden_size projection_hidden_dim projection_dim decoder_ffn_dim encoder_ffn_dim": 64,
    "intermediate_size intermediate_size_mlp ffn_dim ffn_hidden_size": 96,
    "num_hidden_layers n_layer": 6,
    "num_attention_heads n_head linear_num_value_heads linear_num_heads swa_num_attention_heads": 4,
    "num_key_value_heads swa_num_key_value_heads linear_num_key_heads num_kv_heads num_kv_shared_layers": 2,
    "num_experts_per_tok num_experts_per_token moe_top_k moe_k": 2,
    "head_dim swa_head_dim linear_key_head_dim linear_value_head_dim v_head_dim mamba_head_dim": 16,
    "mamba_d_head hidden_size_per_layer_input laurel_rank qk_rope_head_dim qk_nope_head_dim": 16,
    "num_experts num_local_experts n_routed_experts moe_num_experts": 8,
    "num_heads mamba_num_heads mamba_n_heads": 8,
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size": 32,
    "moe_shared_expert_intermediate_size kv_lora_rank q_lora_rank": 32,
    "linear_head_dim state_size ssm_state_size mamba_d_state": 32,
    "n_group topk_group first_k_dense_replace pad_token_id bos_token_id eos_token_id depth": 1,
    "rms_norm_eps norm_eps norm_epsilon layer_norm_eps layer_norm_epsilon": 0.01,  # so that it shows
    "sliding_window sliding_window_size attention_chunk_size rel_extent log_scaling_n_floor": 19,
}
SECTIONS = {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "mrope_section": [2, 3, 3]}}
# What the sizes above do not settle, by the start of the text model's type.
OWN_SETTINGS: dict[str, dict[str, Any]] = {
    "deepseek_v2": {"num_experts_per_tok": 2},
    "deepseek_v4": {"num_key_value_heads": 1, "head_dim": 32, "partial_rotary_factor": 0.5}
    | {"o_groups": 2, "o_lora_rank": 32, "index_n_heads": 16, "index_head_dim": 32, "index_topk": 6},
    "qwen4_exp": {"indexer_n_heads": 16, "indexer_kv_heads": 1, "indexer_head_dim": 32, "indexer_budget": 12}
    | {"indexer_compress_ratio": 4, "ple_layer_ids": [2], "ngram_vocab_size_base": 50, "split_ngram_parts": 3}
    | {"eos_token_id": 1},
    "bailing_hybrid": {"n_group": 2, "layer_group_size": 2, "head_dim": 16},
    "hunyuan_v1": {"head_dim": 16},
    "hunyuan_v1_moe": {"moe_topk": 2},
    "mimo_v2_flash": {"head_dim": 48},
    "axk1": {"n_group": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 3},
    "ministral": {"head_dim": 16},
    "nemotron": {"num_key_value_heads": 2},
    "step3p": {"sliding_window": 19},
    "dots1": {"n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2},
    "gemma3n": {"num_kv_shared_layers": 1, "activation_sparsity_pattern": [0.9, 0.0] * 3},
    "inkling2_loop": {
        "n_layers_per_attn_res_block": 2,
        "loop_layer_index_start": 2,
        "loop_layer_index_end": 6,
    },
    "qwen2_vl": SECTIONS,
    "qwen2_5_vl": SECTIONS,
    "glm4v": SECTIONS,
    "glm_ocr": SECTIONS,
    "glm4v_moe": {"rope_parameters": SECTIONS["rope_parameters"] | {"mrope_section": [2, 1, 1]}},
}
# Settings that only training, generation or loading reads.
HARMLESS = re.compile(
    "drop|init|loss|token_id|token_index|use_cache|router_logits|jitter|chunk_size|mtp|nextn"
)


def all_model_types() -> list[str]:
    causal = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    return sorted({*causal, *modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES})


@functools.cache
def default_config(model_type: str) -> Any:
    return transformers.AutoConfig.for_model(model_type)


def text_type(model_type: str) -> str:
    """The type that Taruca goes by."""
    try:
        return str(getattr(default_config(model_type), "text_config", default_config(model_type)).model_type)
    except Exception:  # some have no defaults, or need other packages
        return model_type


def tiny_sizes(config: Any) -> dict[str, Any]:
    defaults = config.to_dict()
    sizes = {key: size for keys, size in SIZES.items() for key in keys.split() if defaults.get(key)}
    if "kv_lora_rank" in sizes:  # latent attention has a key for each head, and derives head_dim
        sizes = {key: size for key, size in sizes.items() if key != "head_dim"} | {"num_key_value_heads": 4}
    for start, settings in OWN_SETTINGS.items():
        sizes |= settings if config.model_type.startswith(start) and "vision" not in config.model_type else {}
    return sizes


def tiny_config(model_type: str, changes: dict[str, Any]) -> Any:
    """The changes are for its text model."""
    whole = default_config(model_type)
    settings = tiny_sizes(whole)
    for name, part in vars(whole).items():
        if isinstance(part, transformers.PreTrainedConfig):
            settings[name] = {"model_type": part.model_type} | tiny_sizes(part)
    settings.get("text_config", settings).update(changes)
    return transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings))


def untrained_model(config: Any) -> Any:
    """Some text models, such as mistral4, are known to the automatic classes only as part of another."""
    kind = transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if hasattr(config, "text_config"):
        kind = transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING.get(type(config), kind)
    kind = kind or getattr(transformers, type(config).__name__.replace("Config", "ForCausalLM"))
    return kind._from_config(config, attn_implementation="eager")


@functools.lru_cache(maxsize=4096)
def noise_for(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    return torch.as_tensor(random_tensor(name, shape or (1,))).reshape(shape)


def random_model(config: Any) -> Any:
    with torch.device("meta"):
        count = untrained_model(config).num_parameters()
    if count > MAX_PARAMETERS:
        raise ValueError(f"the model still has {count:,} weights")
    torch.manual_seed(0)
    model = untrained_model(config)
    for name, tensor in model.float().eval().state_dict().items():
        if tensor.is_floating_point() and not name.endswith(".eps"):
            noise = noise_for(name, tuple(tensor.shape))
            # A vector stays near its initial value, which is 0 for some norms and 1 for others.
            tensor.copy_(noise if tensor.ndim > 1 else tensor + noise - name.endswith(".weight") * 1.0)
    return model


def other_values(key: str, value: Any, annotation: str) -> list[Any]:
    if value is None:
        return [other for kind, other in [("bool", True), ("float", 0.5), ("int", 3)] if kind in annotation][
            :1
        ]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1 if isinstance(value, int) else value / 2 or 0.5]
    if isinstance(value, str):
        return ["relu" if "act" in key else "softmax" if value == "sigmoid" else "sigmoid"]
    if isinstance(value, list):
        swapped = (
            ["sliding_attention", *value[1:]] if set(map(str, value)) == {"full_attention"} else value[::-1]
        )
        return [swapped] * (swapped != value)
    if isinstance(value, dict) and "rope_theta" in value:
        scaled = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
        return [value | {"rope_theta": 300.0, "partial_rotary_factor": 0.75}, value | scaled]
    return []


def changed_settings(config: Any) -> Iterator[tuple[str, Any]]:
    """Other values for the settings of its text model, but for the sizes of tensors, which are checked."""
    text = config.get_text_config()
    values = text.to_dict()
    common = {field.name for field in dataclasses.fields(transformers.PreTrainedConfig)}
    for field in dataclasses.fields(text):
        key = field.name
        is_size = re.search("(intermediate|hidden|vocab)_size|heads$|num_hidden_layers|max_position", key)
        if key not in common and not is_size and not HARMLESS.search(key):
            for value in other_values(key, values.get(key), str(field.type)):
                yield key, value


def without_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """As published configs often are."""
    if "text_config" in config:
        return config | {"text_config": without_defaults(config["text_config"])}
    defaults = default_config(config["model_type"]).to_dict()
    return {
        key: value for key, value in config.items() if key == "model_type" or defaults.get(key, ...) != value
    }
