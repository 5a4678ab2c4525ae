"""Tiny models whose folders transformers cannot load by itself: CogVLM, LFM2-Audio and InternVL's own.

tests/oracle/make_expected_remote_code.py writes the logits of the first two; rerun it after a change.
"""

import json

import numpy as np
from families import recurrent
from random_models import BASE, Variant, write_folder
from served_models import BOS, END, SIZE, write_tokenizer
from vision_families import FAMILIES

IDS = {"vocab_size": SIZE, "bos_token_id": BOS, "eos_token_id": END}
EVA = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_heads": 2}
EVA |= {"image_size": 24, "patch_size": 4, "hidden_act": "gelu", "layer_norm_eps": 1e-6}


def cogvlm_shapes(config):
    width, hidden, inner = config["hidden_size"], config["intermediate_size"], EVA["hidden_size"]
    layer = {"input_layernorm": (width,), "post_attention_layernorm": (width,)}
    for kind in ["language", "vision"]:
        layer[f"self_attn.{kind}_expert_query_key_value"] = (3 * width, width)
        layer[f"self_attn.{kind}_expert_dense"] = (width, width)
        layer |= {f"mlp.{kind}_mlp.{name}_proj": (hidden, width) for name in ["gate", "up"]}
        layer[f"mlp.{kind}_mlp.down_proj"] = (width, hidden)
    block = {"attention.query_key_value": (3 * inner, inner), "attention.dense": (inner, inner)}
    block |= {"mlp.fc1": (40, inner), "mlp.fc2": (inner, 40)}
    block |= {"input_layernorm": (inner,), "post_attention_layernorm": (inner,)}
    biased = {f"vision.transformer.layers.{i}.{name}": block[name] for i in range(2) for name in block}
    biased |= {"vision.patch_embedding.proj": (inner, 3, 4, 4), "vision.linear_proj.norm1": (width,)}
    plain = {f"layers.{i}.{name}": layer[name] for i in range(2) for name in layer}
    plain |= {"embed_tokens": (SIZE, width), "norm": (width,)}
    plain["vision.patch_embedding.position_embedding"] = (37, inner)
    ends = {"linear_proj": (width, inner), "gate_proj": (hidden, width), "dense_h_to_4h": (hidden, width)}
    plain |= {
        f"vision.linear_proj.{name}": s for name, s in (ends | {"dense_4h_to_h": (width, hidden)}).items()
    }
    shapes = {f"model.{name}.weight": shape for name, shape in (plain | biased).items()}
    shapes |= {f"model.{name}.bias": shape[:1] for name, shape in biased.items()}
    shapes |= {f"model.vision.{name}": (1, 1, width) for name in ["boi", "eoi"]}
    return shapes | {
        "model.vision.patch_embedding.cls_embedding": (1, inner),
        "lm_head.weight": (SIZE, width),
    }


COGVLM = Variant(
    BASE | IDS | {"architectures": ["CogVLMForCausalLM"], "num_key_value_heads": 4, "vision_config": EVA},
    cogvlm_shapes,
    name="cogvlm-sight",
)


def write_cogvlm(folder):
    """With no chat template, as it is published."""
    write_tokenizer(COGVLM.write(folder))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "<|im_end|>"}))
    return folder


FEATURES = {"sample_rate": 16000, "normalize": "per_feature", "window_size": 0.025, "window_stride": 0.01}
FEATURES |= {"window": "hann", "features": 128, "n_fft": 512, "log": True, "frame_splicing": 1}
FEATURES |= {"dither": 1e-5, "pad_to": 0, "pad_value": 0.0}
ENCODER = {"feat_in": 128, "feat_out": -1, "n_layers": 2, "d_model": 32, "n_heads": 2, "conv_kernel_size": 9}
ENCODER |= {"subsampling": "dw_striding", "subsampling_factor": 8, "subsampling_conv_channels": 6}
ENCODER |= {
    "causal_downsampling": False,
    "reduction": None,
    "reduction_position": None,
    "reduction_factor": 1,
}
ENCODER |= {"ff_expansion_factor": 2, "self_attention_model": "rel_pos", "att_context_size": [-1, -1]}
ENCODER |= {"xscaling": False, "untie_biases": True, "pos_emb_max_len": 5000, "conv_norm_type": "batch_norm"}
ENCODER |= {"conv_context_size": None, "dropout": 0.1, "dropout_pre_encoder": 0.1, "dropout_emb": 0}
ENCODER |= {"dropout_att": 0.1}
SPEECH = {"codebooks": 2, "tie_audio_embeddings": False, "semantic_codebook_factor": 100}
SPEECH |= {"codebook_weight": "log", "interleaved_n_text": 6, "interleaved_n_audio": 12}
SPEECH |= {"depthformer": {"layers": 1, "dim": 64, "tie": True}}
LFM2_SECONDS = [0.33, 45.047]  # the second has more rows than go through in one step


def adjust_lfm2_audio(weights):
    for name, value in weights.items():
        if name.endswith("running_var"):
            weights[name] = np.abs(value) + 0.5
        elif name.endswith("num_batches_tracked"):
            weights[name] = np.array(7, np.int64)
        elif name.startswith("conformer") and value.ndim > 2:
            weights[name] = value / np.sqrt(value[0].size / value.shape[-1], dtype=np.float32)


LFM2_AUDIO = Variant(
    SPEECH
    | {"architectures": ["Lfm2AudioForConditionalGeneration"], "preprocessor": FEATURES, "encoder": ENCODER}
    | {"lfm": recurrent.LFM2 | recurrent.LFM_LAYERS | IDS | {"max_position_embeddings": 8192}},
    adjust=adjust_lfm2_audio,
    name="lfm2audio-hears",
)

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
INTERNVL_NAMES = {
    "vision_tower": "vision_model",
    "encoder.layer.": "encoder.layers.",
    "cls_token": "class_embedding",
    "patch_embeddings.projection": "patch_embedding",
    "position_embeddings": "position_embedding",
    "attention.projection_layer": "attn.proj",
    ".attention.": ".attn.",
    "lambda_": "ls",
    "layernorm_before": "norm1",
    "layernorm_after": "norm2",
    "multi_modal_projector.layer_norm": "mlp1.0",
    "multi_modal_projector.linear_1": "mlp1.1",
    "multi_modal_projector.linear_2": "mlp1.3",
}


def write_original_internvl(name, folder):
    """A family of vision_families.py, in its authors' form."""
    family, weights = FAMILIES[name], {}
    for key, value in family.variant.weights().items():
        renamed = key
        for old, new in INTERNVL_NAMES.items():
            renamed = renamed.replace(old, new)
        weights[renamed] = value
    for key in [key for key in weights if ".attn.q_proj" in key]:
        parts = [weights.pop(key.replace("q_proj", f"{part}_proj")) for part in "qkv"]
        weights[key.replace("q_proj", "qkv")] = np.concatenate(parts)
    vision = family.vision | {"image_size": 32, "patch_size": 4, "hidden_act": "gelu", "layer_norm_eps": 1e-6}
    vision["qk_normalization"] = vision.pop("use_qk_norm", False)
    config = {"model_type": "internvl_chat", "vision_config": vision, "max_dynamic_patch": 7}
    config |= {
        "llm_config": family.variant.config["text_config"],
        "downsample_ratio": 0.5,
        "ps_version": "v2",
    }
    write_folder(family.write(folder), config, weights)
    (folder / "preprocessor_config.json").write_text(json.dumps(IMAGENET | {"do_center_crop": True}))
    return folder
