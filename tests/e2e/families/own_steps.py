"""Apertus, Hunyuan, Kolibri, Ling 3, MiMo-V2 and Phi-3.5-MoE, each with a step that no other family has."""

import numpy as np
from random_models import BASE, Variant

from families.llama_kin import long_rope
from families.recurrent import remember_long

NEAR, FAR = "sliding_attention", "full_attention"
SMALL = BASE | {"head_dim": 32, "pad_token_id": 0, "eos_token_id": 1}
EXPERTS = SMALL | {"moe_intermediate_size": 32, "num_experts_per_tok": 2}

HUNYUAN = SMALL | {"model_type": "hunyuan_v1_moe", "intermediate_size": 32, "num_experts": 6}
HUNYUAN |= {"moe_topk": [2, 2], "moe_intermediate_size": [32, 32], "num_shared_expert": [1, 1]}

KOLIBRI = EXPERTS | {"model_type": "kolibri1", "num_experts": 6, "shared_expert_intermediate_size": 64}
KOLIBRI |= {"sliding_window": 19, "layer_types": [NEAR, FAR]}

LING = EXPERTS | {"model_type": "bailing_hybrid", "num_key_value_heads": 4, "rms_norm_eps": 1e-6}
LING |= {"kv_lora_rank": 32, "qk_rope_head_dim": 32, "qk_nope_head_dim": 32, "v_head_dim": 32}
LING |= {"layer_group_size": 2, "first_k_dense_replace": 1, "rope_theta": 500.0, "kda_lower_bound": -2.0}
LING |= {
    "num_experts": 8,
    "n_group": 2,
    "topk_group": 1,
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.0,
}
# As published, for llama.cpp's converter.
LING |= {"architectures": ["BailingMoeV3ForCausalLM"], "no_kda_lora": True, "kda_safe_gate": True}
LING |= {"gated_attention_proj_granularity_type": "head_wise", "short_conv_kernel_size": 4}
LING |= {"moe_shared_expert_intermediate_size": 32, "score_function": "sigmoid"}
LIMITS = {"expert_swiglu_limit_list": [0, 0.8], "share_expert_swiglu_limit_list": [0, 1.2]}

MIMO = EXPERTS | {"model_type": "mimo_v2_flash", "num_hidden_layers": 3, "n_routed_experts": 6}
MIMO |= {"head_dim": 96, "v_head_dim": 32, "sliding_window": 19, "attention_value_scale": 0.6}
MIMO |= {"layer_types": [FAR, NEAR, NEAR], "mlp_layer_types": ["dense", "dense", "sparse"]}
MIMO |= {"hybrid_layer_pattern": [0, 1, 1], "swa_num_key_value_heads": 4, "layernorm_epsilon": 0.01}
MIMO |= {"swa_head_dim": 96, "swa_v_head_dim": 32, "swa_num_attention_heads": 4, "topk_method": "noaux_tc"}
MIMO |= {"rope_theta": 5e6, "swa_rope_theta": 1e4, "partial_rotary_factor": 0.334}

PHI = BASE | {"model_type": "phimoe", "num_local_experts": 6, "attention_bias": True, "lm_head_bias": True}
PHI |= {"architectures": ["PhiMoEForCausalLM"], "original_max_position_embeddings": 512}
PHI_OWN = PHI | long_rope(8, 256) | {"router_jitter_noise": 0.2}
AS_MIXTRAL = "it has RMS norms, and weighs the experts as Mixtral does"
PHI_OWN["rope_scaling"] |= {"short_mscale": 1.3, "long_mscale": 1.3, "original_max_position_embeddings": 256}


def usual_xielu(weights):
    for name in weights:
        if name.endswith("act_fn.eps"):
            weights[name] = np.array(-1e-6, np.float32)


VARIANTS = {
    "apertus": Variant(SMALL | {"model_type": "apertus", "hidden_act": "xielu"}, adjust=usual_xielu),
    "hunyuan-moe": Variant(HUNYUAN),
    "kolibri1": Variant(KOLIBRI),
    "ling3": Variant(LING, adjust=remember_long, raw_config=True),
    "ling3-limits": Variant(LING | LIMITS, adjust=remember_long, raw_config=True, brief=True),
    "mimo2": Variant(MIMO, converter={"no_mtp": True}, raw_config=True),
    "phimoe": Variant(
        PHI_OWN,
        context=256,
        lost_in_conversion="the router's jitter and LongRoPE's magnitude",
        llama_cpp_differs=AS_MIXTRAL,
    ),
    "phimoe-plain": Variant(PHI, brief=True, llama_cpp_differs=AS_MIXTRAL),
}
REFUSALS = [
    ("hunyuan-moe", {"use_cla": True}),
    ("hunyuan-moe", {"moe_topk": [2, 1]}),
    ("hunyuan-moe", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    ("ling3", {"kda_safe_gate": False}),
    ("phimoe", {"num_experts_per_tok": 3}),
]
