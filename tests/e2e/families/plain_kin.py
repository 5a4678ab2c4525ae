"""Architectures that only rearrange blocks which other families put through every test."""

from random_models import BASE, YARN, Variant

from families.gemma import SIGLIP, centre_norms
from families.qwen3vl import MOE

NEAR, FAR = "sliding_attention", "full_attention"
PLAIN = {key: value for key, value in BASE.items() if key not in ("hidden_act", "rms_norm_eps")}
CENTRED = PLAIN | {"layer_norm_eps": 0.01}
HEADS = BASE | {"head_dim": 16}
WINDOWS = {"num_hidden_layers": 4, "sliding_window": 19}
EXPERTS = {"moe_intermediate_size": 32, "num_experts_per_tok": 2}
# As published, for llama.cpp's converter.
WHOLE_HEADS = {"num_key_value_heads": 4, "intermediate_size": 256}
GLIMMER = PLAIN | WINDOWS | {"model_type": "muse_glimmer_text", "head_dim": 32, "rms_norm_eps": 0.01}
GLIMMER |= {"qk_scale_factor": 1.5, "output_multiplier": 0.7, "final_logit_softcapping": 3.0}
GLIMMER_EYES = {key: value for key, value in SIGLIP.items() if key != "model_type"}
QWEN_EYES = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 64}
SECTIONS = {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
FALCON = {"vocab_size": BASE["vocab_size"], "hidden_size": 64, "num_hidden_layers": 2}
FALCON |= {"model_type": "falcon", "num_attention_heads": 4, "layer_norm_epsilon": 0.01}
EXAONE = {key: value for key, value in BASE.items() if key not in ("num_hidden_layers", "rms_norm_eps")}
MELLUM_ROPES = {FAR: YARN | {"rope_theta": 5000.0}, NEAR: {"rope_type": "default", "rope_theta": 5000.0}}
LATENT = BASE | {"num_key_value_heads": 4, "kv_lora_rank": 32, "q_lora_rank": 32}
LATENT |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 16, "v_head_dim": 16, "rms_norm_eps": 1e-6}
ROUTED = EXPERTS | {"n_routed_experts": 8, "n_group": 2, "topk_group": 1}
FACTORS = {
    "embedding_multiplier": 2.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.5,
    "logits_scaling": 3.0,
}
PLAIN_IDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
OCR = {
    "model_type": "glm_ocr_text",
    "rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3], "partial_rotary_factor": 1.0},
}
OCR_EYES = QWEN_EYES | {"patch_size": 2}
SARVAM = {
    "architectures": ["SarvamMoEForCausalLM"],
    "first_k_dense_replace": 1,
    "routed_scaling_factor": 2.0,
    "norm_topk_prob": True,
    "score_function": "sigmoid",
    "rope_theta": 500.0,
}
SARVAM_YARN = {
    "type": "deepseek_yarn",
    "factor": 4.0,
    "original_max_position_embeddings": 128,
    "mscale": 1.0,
    "mscale_all_dim": 1.0,
}
TRINITY = {"num_experts": 6, "mup_enabled": True, "route_scale": 2.0, "route_norm": True}
NORTH = WINDOWS | {
    "head_dim": 16,
    "num_experts": 6,
    "num_experts_per_tok": 2,
    "intermediate_size": 32,
    "logit_scale": 0.5,
}
NORTH |= PLAIN_IDS | {"first_k_dense_replace": 1, "prefix_dense_intermediate_size": 96}
FLINT = {"num_experts": 6, "shared_expert_intermediate_size": 64, "mlp_only_layers": [0]}
FLINT |= {"no_rope_layer_indices": [0, 1, 3], "scoring_func": "sigmoid"}
ALPHA = {"rope_scaling": {"type": "dynamic", "alpha": 50.0, "factor": 1.0}}
UNKNOWN = {"not_convertible": "it lacks the type", "llama_cpp_differs": "it lacks the architecture"}
NO_WINDOWS = UNKNOWN | {"llama_cpp_differs": "its llama has no windows"}
GELU = {"llama_cpp_differs": "it approximates GELU"}


def centre_layer_norms(weights):
    centre_norms({name: weight for name, weight in weights.items() if "layernorm" in name})


def widen_head_norms(weights):
    for name in weights:
        weights[name] += "_norm" in name


def kin(model_type, config, **options):
    return Variant(config | {"model_type": model_type}, brief=True, **options)


VARIANTS = {
    "afmoe": kin("afmoe", HEADS | WINDOWS | EXPERTS | TRINITY),
    "axk1": kin("axk1", LATENT | ROUTED, **UNKNOWN),
    "cwm": kin("cwm", HEADS | WINDOWS | {"eos_token_id": 1, "bos_token_id": 1}, **NO_WINDOWS),
    "exaone-moe": kin(
        "exaone_moe",
        HEADS
        | WINDOWS
        | EXPERTS
        | {"num_experts": 6, "num_shared_experts": 2, "scoring_func": "sigmoid"}
        | PLAIN_IDS,
    ),
    "flex-olmo": kin("flex_olmo", BASE | PLAIN_IDS | {"num_experts": 6, "num_experts_per_tok": 2}, **UNKNOWN),
    "glm-ocr": kin(
        "glm_ocr",
        {"text_config": HEADS | OCR, "vision_config": OCR_EYES},
    ),
    "granite-swa": kin("granite_swa", BASE | WINDOWS | FACTORS | PLAIN_IDS),
    "granite-swa-experts": kin(
        "granitemoe_swa",
        BASE
        | WINDOWS
        | FACTORS
        | {"num_local_experts": 4, "num_experts_per_tok": 2, "shared_intermediate_size": 32}
        | {"layer_rope_theta": [0, 1e4, 1e4, 1e4]},
        lost_in_conversion="the layers that have no RoPE",
    ),
    "hy-v3": kin("hy_v3", HEADS | EXPERTS | {"num_experts": 6}),
    "hyperclovax": kin("hyperclovax", BASE | FACTORS, **UNKNOWN),
    "minicpm5-moe": kin("minicpm5_moe", HEADS | ROUTED | PLAIN_IDS, **UNKNOWN),
    "olmo": kin("olmo", PLAIN | PLAIN_IDS | {"num_key_value_heads": 4}),
    "sarvam-mla": kin(
        "sarvam_mla",
        LATENT | ROUTED | {"q_lora_rank": None, "rope_scaling": SARVAM_YARN},
        not_convertible="it lacks the type",
        llama_cpp_differs="it knows a model without q_lora_rank by its 27 layers",
    ),
    "sarvam-moe": kin(
        "sarvam_moe", HEADS | EXPERTS | {"num_experts": 6, "num_shared_experts": 1} | SARVAM, raw_config=True
    ),
    "vaultgemma": kin(
        "vaultgemma",
        PLAIN | WINDOWS | {"head_dim": 16, "query_pre_attn_scalar": 20, "attn_logit_softcapping": 2.0},
        adjust=centre_norms,
        **UNKNOWN,
    ),
    "youtu": kin("youtu", LATENT | {"bos_token_id": 1, "eos_token_id": 1}),
    "arcee": kin("arcee", BASE | {"hidden_act": "relu2"}),
    "chatglm": kin("glm", HEADS | {"pad_token_id": 0, "seq_length": 512, "layernorm_epsilon": 0.01}),
    "command-r": kin("cohere", CENTRED | {"logit_scale": 0.5}),
    "command-r-norms": kin(
        "cohere",
        CENTRED | {"use_qk_norm": True},
        adjust=widen_head_norms,
        llama_cpp_differs="it takes the norms only from a model of 64 layers",
    ),
    "cohere2": kin("cohere2", CENTRED | WINDOWS | {"rotary_pct": 1.0}),
    "cohere2moe": kin(
        "cohere2_moe", BASE | NORTH | {"expert_selection_fn": "sigmoid", "norm_topk_prob": False}
    ),
    "cohere2moe-shared": kin(
        "cohere2_moe",
        CENTRED | NORTH | {"num_shared_experts": 2, "sliding_window_pattern": 2},
        lost_in_conversion="the softmax",
    ),
    "flint": kin("flint", HEADS | WINDOWS | EXPERTS | FLINT),
    "hunyuan-dense": kin(
        "hunyuan_v1_dense", HEADS | ALPHA, not_convertible="it takes only the published context"
    ),
    "dots1": kin(
        "dots1",
        BASE
        | EXPERTS
        | {"n_routed_experts": 6, "n_shared_experts": 2, "first_k_dense_replace": 1, "sliding_window": None}
        | {
            "norm_topk_prob": True,
            "routed_scaling_factor": 2.5,
            "num_key_value_heads": 4,
            "scoring_func": "sigmoid",
        },
    ),
    "ernie": kin("ernie4_5", HEADS),
    "ernie-moe": kin("ernie4_5_moe", BASE | {"moe_intermediate_size": 24, "moe_k": 2, "moe_num_experts": 6}),
    "exaone": kin(
        "exaone",
        EXAONE
        | {"architectures": ["ExaoneForCausalLM"], "num_layers": 2, "layer_norm_epsilon": 0.01}
        | {"activation_function": "silu", "rope_theta": 5e5},
        raw_config=True,
        llama_cpp_differs="it needs an epsilon that its converter gives another key",
    ),
    "exaone4": kin("exaone4", HEADS | {"sliding_window": None, "layer_types": [FAR, FAR]}),
    "exaone4-windows": kin(
        "exaone4", HEADS | WINDOWS, llama_cpp_differs="it gives windows only to a model of 64 layers"
    ),
    "falcon": kin("falcon", FALCON | {"new_decoder_architecture": True, "num_kv_heads": 2}, **GELU),
    "gemma": kin("gemma", HEADS | {"hidden_act": "gelu"}, adjust=centre_norms, llama_cpp_rounds_to=11),
    "gptneox": kin(
        "gpt_neox",
        CENTRED | WHOLE_HEADS | {"rotary_pct": 0.5, "hidden_act": "gelu"},
        raw_config=True,
        **GELU,
    ),
    "helium": kin("helium", HEADS, not_convertible="it lacks the type"),
    "mellum": kin(
        "mellum",
        HEADS
        | EXPERTS
        | {
            "num_experts": 6,
            "sliding_window": 19,
            "layer_types": [NEAR, FAR],
            "rope_parameters": MELLUM_ROPES,
        },
    ),
    "muse-glimmer": kin(
        "muse_glimmer",
        {
            "text_config": GLIMMER,
            "vision_config": GLIMMER_EYES,
            "out_hidden_size": 32,
            "projector_hidden_size": 8,
        },
        adjust=centre_layer_norms,
    ),
    "nemotron": kin("nemotron", PLAIN | {"norm_eps": 0.01}, adjust=centre_norms),
    "olmo3": kin("olmo3", BASE | WINDOWS | {"rope_theta": 500000.0, "rope_scaling": YARN}),
    "phi2": kin("phi", CENTRED | WHOLE_HEADS, llama_cpp_rounds_to=11),
    "qwen2moe": kin("qwen2_moe", BASE | EXPERTS | {"num_experts": 6, "shared_expert_intermediate_size": 64}),
    "qwen2vl": kin("qwen2_5_vl", {"text_config": BASE | SECTIONS, "vision_config": QWEN_EYES}),
    "qwen3vlmoe-square": kin(
        "qwen3_vl_moe",
        MOE | {"text_config": MOE["text_config"] | {"moe_intermediate_size": 32}},
        not_convertible="it expects experts with their inputs first",
    ),
    "phi2-tied": kin(
        "phi",
        CENTRED | {"tie_word_embeddings": True},
        not_convertible="it has no tied bias",
        llama_cpp_differs="it has no tied bias",
    ),
    "seed-oss": kin("seed_oss", BASE | {"head_dim": 32}),
    "stablelm": kin("stablelm", CENTRED | {"use_qkv_bias": True}),
    "stablelm-parallel": kin(
        "stablelm",
        CENTRED | {"use_parallel_residual": True, "qk_layernorm": True},
        not_convertible="it leaves the norms of the heads unstacked",
    ),
    "starcoder": kin(
        "gpt_bigcode",
        {"vocab_size": BASE["vocab_size"], "n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": 512},
        llama_cpp_rounds_to=11,
    ),
    "starcoder2": kin("starcoder2", PLAIN | {"norm_epsilon": 0.01}, llama_cpp_rounds_to=11),
}
REFUSALS = [("falcon", {"alibi": True}), ("phi2", {"qk_layernorm": True})]
REFUSALS += [("afmoe", {"route_norm": False}), ("flint", {"no_rope_layer_indices": [0]})]
REFUSALS += [("cohere2moe-shared", {"shared_expert_combination_strategy": "sum"})]
REFUSALS += [
    ("exaone-moe", {"swiglu_limits": [0, 7, 0, 0]}),
    ("exaone-moe", {"sliding_windows": [19, 8, 19, 0]}),
]
REFUSALS += [("qwen2moe", {"layer_types": [NEAR, FAR]})]
