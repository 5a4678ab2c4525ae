"""Mamba-2, Qwen3-Next, Qwen3.5, LFM2, LFM3 and Kimi Linear."""

from random_models import BASE, YARN, Variant

from families.deepseek import LATENT

MAMBA = {"model_type": "mamba2", "vocab_size": BASE["vocab_size"], "hidden_size": 64, "num_hidden_layers": 2}
MAMBA |= {"num_heads": 8, "head_dim": 16, "state_size": 32, "n_groups": 2, "layer_norm_epsilon": 0.01}

DELTA, FULL = "linear_attention", "full_attention"
# llama.cpp takes the model's epsilon for the length of a query, where transformers takes 1e-6.
QWEN = BASE | {"num_hidden_layers": 4, "head_dim": 32, "rms_norm_eps": 1e-6}
QWEN |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_conv_kernel_dim": 4}
QWEN |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED = {"shared_expert_intermediate_size": 64}
AXES = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5, "mrope_section": [3, 3, 2]}
NEXT = QWEN | EXPERTS | SHARED | {"model_type": "qwen3_next", "rope_theta": 500.0}
QWEN35 = QWEN | {"model_type": "qwen3_5_text", "rope_parameters": AXES}
VISION = {"depth": 1, "hidden_size": 8, "num_heads": 1, "intermediate_size": 8, "out_hidden_size": 8}
VISION |= {"patch_size": 2, "num_position_embeddings": 4}
# Unless told that there is no head, the converter insists on one. Its merged matrices are newer than b9222.
PLAIN = {"no_mtp": True, "_SHARED_INPUT_MERGES": ()}

LFM = {key: value for key, value in BASE.items() if key != "rms_norm_eps"}
LFM |= {"norm_eps": 0.01, "num_hidden_layers": 3, "conv_L_cache": 3, "rope_theta": 500.0}
LFM_LAYERS = {"layer_types": ["conv", FULL, "conv"]}
LFM2 = LFM | {"model_type": "lfm2", "block_ff_dim": 100, "block_auto_adjust_ff_dim": True}
LFM2 |= {"block_ffn_dim_multiplier": 1.5, "block_multiple_of": 32}
LFM2_MOE = LFM | LFM_LAYERS | EXPERTS | {"model_type": "lfm2_moe", "num_dense_layers": 1}
LFM3 = {key: value for key, value in LFM.items() if key != "rope_theta"}
LFM3 |= {"model_type": "lfm3", "head_dim": 32, "sliding_window": 19, "pad_token_id": 0}
SIGLIP = {"model_type": "siglip2_vision_model", "hidden_size": 8, "num_hidden_layers": 1, "num_patches": 4}
SIGLIP |= {"num_attention_heads": 1, "intermediate_size": 8, "patch_size": 2}

KIMI = LATENT | {"model_type": "kimi_linear", "num_hidden_layers": 3, "q_lora_rank": None}
KIMI |= {"num_experts": 8, "num_experts_per_token": 3, "moe_intermediate_size": 32, "num_shared_experts": 1}
KIMI |= {"first_k_dense_replace": 1, "routed_scaling_factor": 2.5, "moe_router_activation_func": "sigmoid"}
KIMI_DELTA = {"head_dim": 32, "num_heads": 4, "short_conv_kernel_size": 4}
KIMI_DELTA |= {"full_attn_layers": [2], "kda_layers": [1, 3]}


def remember_long(weights):
    """Slows the decay, so that a state outlasts a chunk."""
    for name in weights:
        if name.endswith("A_log"):
            weights[name] = 4 * weights[name] - 3


def as_published(weights):
    """transformers saves Kimi's dense block under the name of its experts."""
    remember_long(weights)
    for name in [name for name in weights if "layers.0.block_sparse_moe" in name]:
        weights[name.replace("block_sparse_moe", "mlp")] = weights.pop(name)


def qwen(config, **options):
    def adjust(weights):
        remember_long(weights)
        for name in weights:
            if name.endswith("norm.weight") and "linear_attn" not in name:
                weights[name] -= 1

    return Variant(config, adjust=adjust, converter=PLAIN, **options)


VARIANTS = {
    "mamba2": Variant(
        MAMBA, adjust=remember_long, llama_cpp_differs="b9222 needs help: see test_gguf_layouts.py"
    ),
    "mamba2-options": Variant(
        MAMBA
        | {
            "use_bias": True,
            "use_conv_bias": False,
            "conv_kernel": 2,
            "n_groups": 1,
            "tie_word_embeddings": True,
        },
        adjust=remember_long,
        llama_cpp_differs="llama.cpp has other biases",
    ),
    "qwen3next": qwen(NEXT),
    "qwen3next-options": qwen(
        NEXT
        | {"layer_types": [FULL, DELTA, DELTA, DELTA], "mlp_only_layers": [1], "norm_topk_prob": False}
        | {"linear_value_head_dim": 24, "rms_norm_eps": 0.01, "attention_bias": True, "rope_scaling": YARN},
        not_convertible="the converter knows no dense layers here",
        llama_cpp_differs="llama.cpp needs experts in every layer",
    ),
    "qwen35": qwen(QWEN35 | {"tie_word_embeddings": True}),
    "qwen35moe": qwen(
        {
            "model_type": "qwen3_5_moe",
            "text_config": QWEN35 | EXPERTS | SHARED | {"model_type": "qwen3_5_moe_text"},
            "vision_config": VISION,
        }
    ),
    "lfm2": Variant(LFM2 | LFM_LAYERS),
    "lfm2-options": Variant(
        LFM2 | {"full_attn_idxs": [0], "conv_bias": True, "conv_L_cache": 5, "tie_embedding": False},
        not_convertible="the converter fails on the convolution's bias",
        llama_cpp_differs="llama.cpp has no biases here",
    ),
    "lfm2-vision": Variant(
        {
            "model_type": "lfm2_vl",
            "text_config": LFM2 | LFM_LAYERS,
            "vision_config": SIGLIP,
            "projector_hidden_size": 8,
        },
        not_convertible="the converter takes this config for a vision encoder alone",
    ),
    "lfm2moe": Variant(LFM2_MOE),
    "lfm2moe-options": Variant(
        LFM2_MOE | {"use_expert_bias": False, "norm_topk_prob": False, "routed_scaling_factor": 1.5},
        lost_in_conversion="norm_topk_prob and routed_scaling_factor",
        llama_cpp_differs="llama.cpp needs the selection bias",
    ),
    "lfm3": Variant(LFM3 | {"layer_types": ["conv", FULL, "sliding_attention"]}),
    "lfm3-plain": Variant(
        LFM3 | {"num_hidden_layers": 5, "use_sandwich_norm": False, "use_attention_gate": False},
        llama_cpp_differs="llama.cpp needs the gate",
    ),
    "kimi-linear": Variant(KIMI | {"linear_attn_config": KIMI_DELTA}, adjust=as_published),
    "kimi-linear-options": Variant(
        KIMI
        | {"linear_attn_config": KIMI_DELTA, "q_lora_rank": 32, "rms_norm_eps": 0.01}
        | {"moe_renormalize": False, "num_expert_group": 4, "topk_group": 2},
        adjust=remember_long,
        not_convertible="the converter needs the published names",
        llama_cpp_differs="llama.cpp does not read this model's q_lora_rank",
    ),
}
REFUSALS = [
    ("mamba2", {"time_step_limit": [0.0, 0.1]}),
    ("mamba2", {"time_step_limit": [0.1, {"__float__": "Infinity"}]}),
    ("mamba2", {"rms_norm": False}),
    ("mamba2", {"hidden_act": "gelu"}),
    ("qwen3next", {"layer_types": [DELTA, "sliding_attention", DELTA, FULL]}),
    ("qwen3next", {"linear_num_key_heads": 4}),
    ("qwen35", {"attn_output_gate": False}),
    ("qwen35", {"output_gate_type": "sigmoid"}),
    ("lfm2", {"block_use_swiglu": False}),
    ("lfm2", {"sliding_window": 8}),
    ("lfm3", {"layer_types": ["conv", FULL, DELTA]}),
    ("kimi-linear", {"mla_use_nope": False}),
    ("kimi-linear", {"moe_router_activation_func": "softmax"}),
    ("kimi-linear", {"linear_attn_config": KIMI_DELTA | {"num_heads": 2}}),
    ("kimi-linear", {"linear_attn_config": KIMI_DELTA | {"gate_lower_bound": -5.0}}),
]
