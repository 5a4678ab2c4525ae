"""Granite, Jais 2, Llama 4, Ministral 3, Phi-3 and SmolLM3."""

from random_models import BASE, LLAMA3, YARN, Variant

GRANITE = BASE | {"model_type": "granite", "embedding_multiplier": 3.0, "attention_multiplier": 0.4}
GRANITE |= {"residual_multiplier": 0.6, "logits_scaling": 4.0}
GRANITE_MOE = GRANITE | {"model_type": "granitemoe", "num_local_experts": 5, "num_experts_per_tok": 2}

JAIS2 = {key: value for key, value in BASE.items() if key != "rms_norm_eps"}
JAIS2 |= {"model_type": "jais2", "layer_norm_eps": 0.01, "hidden_act": "relu2", "num_key_value_heads": 4}

LLAMA4 = BASE | {"model_type": "llama4_text", "head_dim": 32, "num_hidden_layers": 4, "rope_theta": 5e5}
LLAMA4 |= {"intermediate_size": 32, "intermediate_size_mlp": 96, "interleave_moe_layer_step": 2}
LLAMA4 |= {"num_local_experts": 16, "num_experts_per_tok": 1}
SHORT_CHUNKS = {"attention_chunk_size": 37, "floor_scale": 16, "attn_scale": 0.3}

MINISTRAL3 = BASE | {"model_type": "ministral3", "head_dim": 32}
MINISTRAL3["rope_parameters"] = YARN | {"rope_theta": 1e4, "mscale": 1.0, "mscale_all_dim": 1.0}
MINISTRAL3["rope_parameters"] |= {"original_max_position_embeddings": 32, "llama_4_scaling_beta": 0.3}
PIXTRAL = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "head_dim": 8}
PIXTRAL |= {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 4, "patch_size": 2}

PHI3 = BASE | {"model_type": "phi3", "pad_token_id": 0, "rope_theta": 500.0}
PHI3 |= {"original_max_position_embeddings": 512}

SMOLLM3 = BASE | {"model_type": "smollm3", "num_hidden_layers": 4, "pad_token_id": 0}


def long_rope(pairs, original):
    factors = {"long_factor": [1.5 + i for i in range(pairs)], "short_factor": [1.1**i for i in range(pairs)]}
    return {"rope_scaling": {"type": "longrope"} | factors, "original_max_position_embeddings": original}


VARIANTS = {
    "granite": Variant(GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granitemoe": Variant(GRANITE_MOE | {"tie_word_embeddings": True}),
    "granitemoe-shared": Variant(
        GRANITE_MOE | {"model_type": "granitemoeshared", "shared_intermediate_size": 32}
    ),
    "jais2": Variant(JAIS2),
    "llama4": Variant(LLAMA4 | {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}}),
    "llama4-128-experts": Variant(LLAMA4 | {"num_local_experts": 128, "use_qk_norm": False}),
    "llama4-short-chunks": Variant(
        LLAMA4 | SHORT_CHUNKS | {"num_local_experts": 4, "num_experts_per_tok": 2},
        lost_in_conversion="the chunk size and the temperature",
    ),
    "llama4-own-layers": Variant(
        LLAMA4
        | SHORT_CHUNKS
        | {"no_rope_layers": [0, 1, 0, 1], "moe_layers": [0], "attn_temperature_tuning": False}
        | {"rope_scaling": YARN},
        lost_in_conversion="the chunk size and the temperature",
        llama_cpp_differs="it finds the layers with experts by their step alone",
    ),
    "mistral3": Variant({"model_type": "mistral3", "text_config": MINISTRAL3, "vision_config": PIXTRAL}),
    "mistral3-window": Variant(MINISTRAL3 | {"sliding_window": 19}, lost_in_conversion="the window"),
    "phi3": Variant(PHI3),
    "phi3-window": Variant(PHI3 | {"sliding_window": 19}, llama_cpp_differs="it ignores the window"),
    "phi3-long": Variant(PHI3 | long_rope(6, 64) | {"partial_rotary_factor": 0.75}),
    "phi3-short": Variant(PHI3 | long_rope(8, 256), context=256),
    "smollm3": Variant(SMOLLM3),
    "smollm3-options": Variant(
        SMOLLM3
        | {"num_hidden_layers": 2, "no_rope_layers": [0, 1], "rope_scaling": YARN}
        | {"sliding_window": 19, "layer_types": ["sliding_attention", "full_attention"]},
        lost_in_conversion="the window",
        llama_cpp_differs="it leaves RoPE out of every fourth layer, whatever the file says",
    ),
}
REFUSALS = [
    ("granite", {"hidden_act": "gelu"}),
    ("granite", {"residual_multiplier": 0}),
    ("jais2", {"hidden_act": "silu"}),
    ("llama4", {"layer_types": ["sliding_attention"] * 4}),
    ("mistral3-window", {"layer_types": ["full_attention"] * 2}),
    ("phi3", long_rope(5, 64)),
    ("smollm3", {"use_sliding_window": True, "sliding_window": 8}),
]
