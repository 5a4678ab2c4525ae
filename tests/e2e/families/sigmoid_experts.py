"""MiniMax-M2 and Laguna."""

from random_models import BASE, YARN, Variant

MINIMAX = BASE | {"model_type": "minimax_m2", "head_dim": 32, "rotary_dim": 16, "rope_theta": 500.0}
MINIMAX |= {
    "intermediate_size": 32,
    "scoring_func": "sigmoid",
    "num_local_experts": 6,
    "num_experts_per_tok": 2,
}

NEAR, FAR = "sliding_attention", "full_attention"
LAGUNA = BASE | {"model_type": "laguna", "head_dim": 32, "num_experts": 6, "num_experts_per_tok": 2}
LAGUNA |= {
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 64,
    "moe_routed_scaling_factor": 2.5,
}
WINDOWS = {"sliding_window": 19, "layer_types": [FAR, NEAR], "num_attention_heads_per_layer": [4, 6]}
WINDOWS["rope_parameters"] = {
    FAR: YARN | {"rope_theta": 5000.0, "partial_rotary_factor": 0.5},
    NEAR: {"rope_type": "default", "rope_theta": 300.0, "partial_rotary_factor": 1.0},
}

VARIANTS = {
    "minimax-m2": Variant(MINIMAX),
    "laguna": Variant(LAGUNA | WINDOWS),
    "laguna-full": Variant(LAGUNA | {"gating": "per-element", "sliding_window": 0}),
}
REFUSALS = [
    ("minimax-m2", {"scoring_func": "softmax"}),
    ("minimax-m2", {"use_qk_norm": False}),
    ("laguna", {"moe_router_logit_softcapping": 5.0}),
    ("laguna", {"swa_attention_sink_enabled": True}),
]
