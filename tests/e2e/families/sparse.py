"""Models whose attention is sparse: DeepSeek V3.2 and V4, GLM-5 and GLM-5 Next, and Qwen3.8-Flash-Next."""

import numpy as np
from random_models import BASE, TOKENS, VOCABULARY, YARN, Variant

from families.deepseek import COMMON, V3
from families.recurrent import AXES, DELTA, EXPERTS, FULL, QWEN, SHARED, VISION, remember_long

# With few heads, many scores would be exactly 0, and PyTorch breaks ties by no rule.
INDEXER = {"index_n_heads": 16, "index_head_dim": 32, "index_topk": 12}
STREAMS = {"hc_mult": 4, "hc_sinkhorn_iters": 3, "hc_eps": 0.01}

# llama.cpp rotates these indexers' keys in blocks of 64.
WIDE_INDEXER = INDEXER | {"index_n_heads": 8, "index_head_dim": 64}

V32 = V3 | WIDE_INDEXER | {"model_type": "deepseek_v32"}
V32 |= {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}}
GLM = COMMON | WIDE_INDEXER | {"model_type": "glm_moe_dsa", "rope_theta": 500.0, "num_hidden_layers": 3}

KDA = {"head_dim": 32, "num_heads": 4, "short_conv_kernel_size": 4, "gate_lower_bound": -2.0}
NEXT = COMMON | INDEXER | STREAMS | {"model_type": "glm5_next_text", "num_hidden_layers": 3}
NEXT |= {"qk_rope_head_dim": 0, "mla_use_nope": True, "index_kpool": 4, "swiglu_limit": 1.5}
NEXT |= {"layer_types": [DELTA, "deepseek_sparse_attention", FULL]}  # the first of those two is as published
NEXT |= {"mlp_layer_types": ["dense", "sparse", "sparse"]}
NEXT |= {"linear_attn_config": KDA, "norm_topk_prob": True, "rms_norm_eps": 1e-6}
GLM_VISION = {"depth": 1, "hidden_size": 8, "num_heads": 1, "intermediate_size": 8, "out_hidden_size": 8}
GLM_VISION |= {"patch_size": 2, "projection_intermediate_size": 8}

DENSE = QWEN | {"model_type": "qwen4_text", "rope_parameters": AXES}
DENSE |= {"layer_types": [DELTA, DELTA, FULL], "num_hidden_layers": 3, "output_gate_type": "sigmoid"}
DENSE |= {"hc_count": 4, "hc_lowrank": 32, "indexer_n_heads": 16, "indexer_kv_heads": 1}
DENSE |= {"indexer_head_dim": 32, "indexer_budget": 12, "indexer_compress_ratio": 4}
FLASH = DENSE | EXPERTS | SHARED | {"model_type": "qwen4_exp_text"}
FLASH |= {"ple_layer_ids": [2], "ngram_size": 3, "heads_per_ngram": 1, "ple_conv_kernel_size": 4}
FLASH |= {"ngram_vocab_size_base": 50, "split_ngram_parts": 3, "eos_token_id": TOKENS[9]}

V4 = {key: value for key, value in BASE.items() if key != "intermediate_size"} | WIDE_INDEXER | STREAMS
V4 |= {"model_type": "deepseek_v4", "num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 32}
V4 |= {"q_lora_rank": 64, "o_groups": 2, "o_lora_rank": 32, "sliding_window": 19, "index_topk": 6}
V4 |= {"n_routed_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64, "n_shared_experts": 1}
V4 |= {"swiglu_limit": 1.5, "routed_scaling_factor": 2.5, "norm_topk_prob": True}
V4 |= {"scoring_func": "sqrtsoftplus", "rope_theta": 500.0, "compress_rope_theta": 900.0}
V4_PUBLISHED = {"compress_ratios": [0, 4, 128], "num_hash_layers": 1, "qk_rope_head_dim": 8}
SPARSE, HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"
V4_SAVED = {"layer_types": [HEAVY, SPARSE, "sliding_attention"], "compress_rates": {SPARSE: 3, HEAVY: 16}}
V4_SAVED |= {"mlp_layer_types": ["hash_moe", "hash_moe", "moe"], "partial_rotary_factor": 0.5}
V4_SAVED["rope_parameters"] = {
    "main": {"rope_type": "default", "rope_theta": 300.0, "partial_rotary_factor": 0.5},
    "compress": YARN | {"rope_theta": 700.0, "partial_rotary_factor": 0.5, "attention_factor": 1.0},
}


def adjust_streams(weights):
    remember_long(weights)
    for name, weight in weights.items():
        if name.endswith("_scale"):
            weights[name] = weight + 1
        if name.endswith("tid2eid"):
            draws = np.random.RandomState(len(name)).rand(VOCABULARY, V4["n_routed_experts"])
            weights[name] = draws.argsort()[:, : weight.shape[1]].astype(np.int64)


def adjust_flash(weights):
    remember_long(weights)
    for name, weight in weights.items():
        if "norm" in name and "linear_attn" not in name and "visual" not in name:
            weights[name] = weight - 1
        sizes = [53, 59, 61, 67, 71, 73][: len(weight)]
        integers = {
            "layer_multipliers": [23703573157769, 20109073645365, 8052911324071, 224951731258419091],
            "ngram_heads_vocab_sizes": sizes,
            "ngram_heads_offsets": np.cumsum([0, *sizes]),
        }.get(name.rpartition(".")[2])
        if integers is not None:
            weights[name] = np.int64(integers[: len(weight)])


def as_published(weights):
    """transformers saves DeepSeek V4 under a mixture of its own names and DeepSeek's."""
    adjust_streams(weights)
    changes = {"embed_tokens": "embed", "hc_head.hc_": "hc_head_", "attn.norm": "attn.kv_norm", "model.": ""}
    for old, new in changes.items():
        for name in list(weights):
            weights[name.replace(old, new)] = weights.pop(name)


def glm_next(change):
    return {"model_type": "glm5_next", "text_config": NEXT | change, "vision_config": GLM_VISION}


VARIANTS = {
    "deepseek-v32": Variant(V32),
    "glm-dsa": Variant(GLM | {"indexer_types": ["full", "shared", "full"]}),
    "glm-dsa-options": Variant(
        GLM
        | {"index_topk_freq": 2, "index_skip_topk_offset": 1, "rms_norm_eps": 0.01}
        | {"rope_scaling": YARN | {"mscale": 2.0, "mscale_all_dim": 0.5}},
        lost_in_conversion="mscale",
        llama_cpp_differs="llama.cpp takes the model's epsilon for the latent's norms",
    ),
    "glm5-next": Variant(glm_next({}), adjust=adjust_streams, raw_config=True),
    "glm5-next-options": Variant(
        glm_next(
            {"indexer_types": ["full", "full", "shared"], "index_kpool_always_select_tail": False}
            | {"index_kpool": 1, "hc_mult": 3, "rms_norm_eps": 0.01}
            | {"linear_attn_config": KDA | {"gate_lower_bound": None, "safe_gate": False}}
        ),
        adjust=adjust_streams,
        raw_config=True,
        llama_cpp_differs="llama.cpp needs four streams",
    ),
    "qwen4exp": Variant(
        {"model_type": "qwen4_exp", "text_config": FLASH, "vision_config": VISION},
        adjust=adjust_flash,
        converter={"no_mtp": True, "_SHARED_INPUT_MERGES": ()},
        raw_config=True,
    ),
    "qwen4exp-options": Variant(
        FLASH
        | {"output_gate_type": None, "norm_topk_prob": False, "hc_count": 3, "rms_norm_eps": 0.01}
        | {"layer_types": [DELTA, FULL, FULL], "indexer_compress_ratio": 3, "eos_token_id": [3, 5]}
        | {"ple_layer_ids": [1], "ngram_size": 4, "heads_per_ngram": 2, "ple_embed_dim": 30},
        adjust=adjust_flash,
        converter={"no_mtp": True},
        raw_config=True,
        lost_in_conversion="the output gate's function, norm_topk_prob and the first eos_token_id",
        llama_cpp_differs="llama.cpp has one function for the output gate",
    ),
    "qwen4": Variant(
        {
            "model_type": "qwen4",
            "text_config": DENSE | {"indexer_compress_ratio": 3},
            "vision_config": VISION,
        },
        adjust=adjust_flash,
        image_parts=1,
        not_convertible="the converter lacks it",
        llama_cpp_differs="llama.cpp needs experts",
    ),
    "deepseek-v4": Variant(
        V4 | V4_PUBLISHED | {"rope_scaling": YARN},
        adjust=as_published,
        no_peft=True,
        not_convertible="the converter needs experts in MXFP4",
    ),
    "deepseek-v4-saved": Variant(
        V4 | V4_SAVED,
        adjust=adjust_streams,
        not_convertible="the converter needs the published config",
        llama_cpp_differs="llama.cpp knows only runs of 4 and 128",
    ),
}

REFUSALS = [
    ("deepseek-v32", {"scoring_func": "softmax"}),
    ("deepseek-v32", {"layer_types": ["indexed_attention", "sliding_attention"]}),
    ("glm-dsa", {"indexer_types": ["shared", "full", "full"]}),
    ("glm-dsa", {"indexer_rope_interleave": False}),
    ("glm5-next", {"mhc": False}),
    ("glm5-next", {"index_kpool_always_select_tail": False}),
    ("qwen4exp-options", {"ple_layer_ids": [1, 2]}),
    ("qwen4exp-options", {"indexer_kv_heads": 2}),
    ("qwen4exp-options", {"output_gate_type": "tanh"}),
    ("deepseek-v4", {"scoring_func": "softmax"}),
    ("deepseek-v4", {"norm_topk_prob": False}),
    ("deepseek-v4", {"num_key_value_heads": 2}),
    ("deepseek-v4-saved", {"mlp_layer_types": ["moe", "hash_moe", "moe"]}),
]
