"""Inkling 2, with and without its loop."""

from random_models import VOCABULARY, Variant

INKLING = {"model_type": "inkling2_text", "vocab_size": VOCABULARY + 7, "unpadded_vocab_size": VOCABULARY}
INKLING |= {"hidden_size": 64, "num_hidden_layers": 2, "layer_types": ["hybrid", "hybrid_sliding"]}
INKLING |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16, "rms_norm_eps": 0.01}
INKLING |= {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 2, "swa_head_dim": 8}
INKLING |= {"sliding_window_size": 19, "d_rel": 4, "rel_extent": 23, "conv_kernel_size": 3}
INKLING |= {"log_scaling_n_floor": 30, "log_scaling_alpha": 0.3, "max_position_embeddings": 512}
INKLING |= {"qk_l2_clip_threshold": 2.0, "rel_l2_clip_threshold": 1.0, "final_logit_softcapping": 9.0}
INKLING |= {"moe_intermediate_size": 64, "n_routed_experts": 6, "num_experts_per_tok": 2, "route_scale": 2.5}
INKLING |= {
    "mlp_gate_softcap": 1.5,
    "mlp_up_softcap": 2.0,
    "n_layers_per_attn_res_block": 2,
    "eos_token_id": 1,
}

LOOP = {"core_start": 1, "core_end": 3, "num_passes": 3, "gate_rank": 8, "is_varloop": False}
LOOPED = INKLING | {"model_type": "inkling2_loop_text", "num_hidden_layers": 4, "loop_config": LOOP}
LOOPED |= {"layer_types": ["hybrid_sliding", "hybrid"] * 2, "n_layers_per_attn_res_block": 1}


def sharpen(weights):
    """So that blends are uneven, and the scales of heads are near 1."""
    for name in weights:
        if "quer" in name:
            weights[name] /= weights[name].std()
        if name.endswith("clip.scale"):
            weights[name] += 1


VARIANTS = {
    "inkling2": Variant(INKLING, adjust=sharpen, no_peft=True),
    "inkling2-loop": Variant(
        LOOPED, adjust=sharpen, no_peft=True, llama_cpp_differs="its loop's epsilon is always 1e-6"
    ),
}
REFUSALS = [("inkling2", {"scoring_func": "softmax"}), ("inkling2", {"n_shared_experts": 2})]
