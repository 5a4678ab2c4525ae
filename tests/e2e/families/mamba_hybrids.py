"""Granite 4 and Nemotron-H."""

from random_models import BASE, Variant

from families.llama_kin import GRANITE
from families.recurrent import remember_long

GRANITE4 = GRANITE | {"model_type": "granitemoehybrid", "layer_types": ["mamba", "attention"]}
GRANITE4 |= {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_state": 32, "mamba_n_groups": 2}
GRANITE4 |= {"mamba_d_conv": 3, "mamba_expand": 2, "position_embedding_type": "nope"}
GRANITE4 |= {"intermediate_size": 32, "shared_intermediate_size": 64}
GRANITE4 |= {"num_local_experts": 5, "num_experts_per_tok": 2}
DENSE = {"num_local_experts": 0, "num_experts_per_tok": 0, "intermediate_size": 64}

NEMOTRON = {key: value for key, value in BASE.items() if key not in ("rms_norm_eps", "hidden_act")}
NEMOTRON |= {"model_type": "nemotron_h", "num_hidden_layers": 3, "head_dim": 32, "layer_norm_epsilon": 0.01}
NEMOTRON |= {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 32}
NEMOTRON |= {"n_groups": 2, "conv_kernel": 3}
EXPERTS = {"n_routed_experts": 6, "num_experts_per_tok": 2, "n_shared_experts": 1, "n_group": 1}
EXPERTS |= {"moe_intermediate_size": 32, "moe_shared_expert_intermediate_size": 64}
EXPERTS |= {"routed_scaling_factor": 2.5, "norm_topk_prob": True}
EXPERTS["rms_norm_eps"] = 0.01  # for llama.cpp b9222, and the tests of the MTP head
LATENT = {"layers_block_type": ["mamba", "moe", "full_attention"], "moe_latent_size": 32}

VARIANTS = {
    "granitehybrid": Variant(GRANITE4, adjust=remember_long),
    "granitehybrid-dense": Variant(
        GRANITE4 | DENSE | {"position_embedding_type": "rope", "tie_word_embeddings": True},
        adjust=remember_long,
        lost_in_conversion="RoPE",
    ),
    "nemotron-h-moe": Variant(
        NEMOTRON | EXPERTS | {"hybrid_override_pattern": "M*E"}, adjust=remember_long, raw_config=True
    ),
    "nemotron-h-latent": Variant(NEMOTRON | EXPERTS | LATENT, adjust=remember_long, raw_config=True),
    "nemotron-h": Variant(
        NEMOTRON | {"hybrid_override_pattern": "M*-"},
        adjust=remember_long,
        raw_config=True,
    ),
}
REFUSALS = [
    ("granitehybrid", {"time_step_limit": [0.0, 0.1]}),
    ("granitehybrid", {"position_embedding_type": "alibi"}),
    ("nemotron-h", {"hybrid_override_pattern": "M*X"}),
    ("nemotron-h", {"layers_block_type": ["mamba", "attention", "conv"]}),
    ("nemotron-h", {"mlp_hidden_act": "silu"}),
]
