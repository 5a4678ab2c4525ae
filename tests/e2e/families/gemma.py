"""Gemma 2, 3, 3n and 4."""

from random_models import BASE, Variant

GEMMA = {key: value for key, value in BASE.items() if key != "hidden_act"}
GEMMA |= {"head_dim": 32, "sliding_window": 19, "num_hidden_layers": 6}
GEMMA2 = GEMMA | {"model_type": "gemma2", "num_hidden_layers": 2, "query_pre_attn_scalar": 32}
GEMMA2 |= {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 9.0}
GEMMA3 = GEMMA | {"model_type": "gemma3_text", "query_pre_attn_scalar": 32, "rope_local_base_freq": 300.0}
THIN = {"hidden_size": 32, "intermediate_size": 8, "num_attention_heads": 2, "num_key_value_heads": 1}
THIN |= {"head_dim": 8, "query_pre_attn_scalar": 16}
SIGLIP = {"model_type": "siglip_vision_model", "hidden_size": 8, "intermediate_size": 8}
SIGLIP |= {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 4, "patch_size": 2}

NEAR, FAR = "sliding_attention", "full_attention"
ROPES = {
    NEAR: {"rope_type": "default", "rope_theta": 300.0},
    FAR: {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 5000.0},
}
GEMMA4 = GEMMA | {"model_type": "gemma4_text", "global_head_dim": 64, "rope_parameters": ROPES}
GEMMA4 |= {"num_hidden_layers": 4, "layer_types": [NEAR, FAR, NEAR, FAR], "final_logit_softcapping": 9.0}
GEMMA4 |= {"hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0}
KEYS_AS_VALUES = {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
EXPERTS = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2, "moe_intermediate_size": 32}
PER_LAYER = {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": BASE["vocab_size"]}
PER_LAYER |= {"num_hidden_layers": 6, "layer_types": [NEAR, NEAR, FAR, NEAR, NEAR, FAR]}
PER_LAYER |= {"num_kv_shared_layers": 3, "use_double_wide_mlp": True}
OVERRIDES = {"per_layer_config": {layer: {"head_dim": 64, "num_key_value_heads": 1} for layer in "13"}}
GEMMA3N = GEMMA | {"model_type": "gemma3n_text", "num_hidden_layers": 3, "layer_types": [NEAR, FAR, NEAR]}
GEMMA3N |= {"hidden_size_per_layer_input": 16, "vocab_size_per_layer_input": BASE["vocab_size"] - 5}
GEMMA3N |= {"laurel_rank": 8, "num_kv_shared_layers": 1, "activation_sparsity_pattern": [0.9, 0.0, 0.0]}
GEMMA3N |= {"rope_theta": 5000.0, "rope_local_base_freq": 300.0}


def centre_norms(weights):
    for name in weights:
        if name.endswith("norm.weight"):
            weights[name] -= 1


def centre_scales(weights):
    for name in weights:
        if name.endswith(("scale", "scalar")):
            weights[name] += 1
        if name.endswith("q_norm.weight"):
            weights[name] /= 4  # the scores have no scale of their own


def strengthen_routers(weights):
    """Their inputs are divided by the width."""
    centre_scales(weights)
    for name in weights:
        if "modality_router" in name:
            weights[name] *= 32


VARIANTS = {
    "gemma2": Variant(GEMMA2, adjust=centre_norms),
    # A GGUF file of this depth is taken for the 27B model.
    "gemma2-46-layers": Variant(GEMMA2 | THIN | {"num_hidden_layers": 46}, adjust=centre_norms),
    "gemma3": Variant(GEMMA3 | {"final_logit_softcapping": 9.0}, adjust=centre_norms),
    "gemma3n": Variant(
        GEMMA3N,
        adjust=strengthen_routers,
        llama_cpp_differs="it has the published sizes built in",
    ),
    "gemma3-vision": Variant(
        {
            "model_type": "gemma3",
            "text_config": GEMMA3 | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}},
            "vision_config": SIGLIP,
            "mm_tokens_per_image": 4,
        },
        image_parts=1,
        adjust=centre_norms,
    ),
    "gemma3-own-pattern": Variant(
        GEMMA3
        | {"num_hidden_layers": 2, "layer_types": [FAR, NEAR], "query_pre_attn_scalar": 20}
        | {"rope_parameters": {NEAR: ROPES[NEAR] | {"rope_theta": 40.0}, FAR: ROPES[NEAR]}},
        adjust=centre_norms,
        lost_in_conversion="the pattern and the scale",
        llama_cpp_differs="it aborts without a full layer",
    ),
    # A GGUF file of this depth is taken for the 27B model, whose scores are scaled by width / heads.
    "gemma3-62-layers": Variant(GEMMA3 | THIN | {"num_hidden_layers": 62}, adjust=centre_norms),
    "gemma4": Variant(GEMMA4 | KEYS_AS_VALUES, adjust=centre_scales),
    "gemma4-per-layer": Variant(
        {"model_type": "gemma4", "text_config": GEMMA4 | PER_LAYER}, adjust=centre_scales
    ),
    "gemma4-experts": Variant(GEMMA4 | KEYS_AS_VALUES | EXPERTS, adjust=centre_scales),
    "gemma4-unified": Variant(
        {key: value for key, value in GEMMA4.items() if key != "global_head_dim"}
        | OVERRIDES
        | {"model_type": "gemma4_unified_text", "attention_k_eq_v": True},
        adjust=centre_scales,
        not_convertible="it lacks the class for the text alone",
    ),
}
for variant in VARIANTS.values():
    variant.llama_cpp_rounds_to = 11
REFUSALS = [
    ("gemma2", {"use_bidirectional_attention": True}),
    ("gemma3", {"attn_logit_softcapping": 50.0}),
    ("gemma3", {"hidden_activation": "silu"}),
    ("gemma4", {"use_bidirectional_attention": "all"}),
    ("gemma4", {"rope_parameters": ROPES | {NEAR: {"rope_type": "linear", "factor": 2.0}}}),
    ("gemma4-unified", {"per_layer_config": OVERRIDES["per_layer_config"] | {"0": {"sliding_window": 5}}}),
]
