"""A tiny model for each family of image projector, with its processor's settings.

tests/oracle/make_expected_vision.py runs them through transformers; rerun it after a change.
"""

import json
import subprocess
from dataclasses import dataclass, field

import numpy as np
from families import deepseek, gemma, glm, llama_kin, recurrent
from image_models import COLOURS, MODELS, QUESTION, image_part, picture, saved
from PIL import Image
from random_models import BASE, DATA, LLAMA, QWEN2, QWEN3, Variant, write_folder
from served_models import BOS, END, SIZE, write_tokenizer
from serving import MESSAGES, user

GRID = [(row, column) for row in range(1, 7) for column in range(1, 7)]
MARKERS = """
    <|vision_start|> <|vision_end|> <|image_pad|> <|video_pad|> <image> <video> <fake_token_around_image>
    <global-img> <end_of_utterance> <|image> <image|> <|image|> <|video|> <|audio> <audio|> <|audio|> [IMG]
    [IMG_BREAK] [IMG_END] <img> </img> <IMG_CONTEXT> <|image_start|> <|image_end|> <|img_thumbnail|> <|patch|>
    <|tile_x_separator|> <|tile_y_separator|> <|begin_of_image|> <|end_of_image|> <begin_of_image>
    <end_of_image> <image_placeholder> <|media_start|> <|media_begin|> <|media_content|> <|media_pad|>
    <|media_end|> <|vision_bos|> <|vision_eos|> <|IMAGE|> <|VIDEO|> <|audio_bos|> <|audio_eos|> <|AUDIO|>
""".split()  # noqa: SIM905
MARKERS += [f"<row_{row}_col_{column}>" for row, column in GRID if max(row, column) <= 4]
MARKERS += [f"<|img_row_{row}_col_{column}|>" for row, column in GRID if row * column <= 6]
TOKEN = {marker: SIZE + index for index, marker in enumerate(MARKERS)}
TEXT = {"vocab_size": SIZE + len(MARKERS), "bos_token_id": BOS, "eos_token_id": END, "pad_token_id": 0}
TEXT |= {"max_position_embeddings": 16384}

VIT = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT |= {"patch_size": 4}
QWEN_VIT = {"depth": 2, "hidden_size": 32, "num_heads": 2, "patch_size": 4}
QWEN_TEXT = BASE | {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 3, 3]}, "rope_theta": 50.0}
QWEN_IDS = {"image_token_id": TOKEN["<|image_pad|>"], "video_token_id": TOKEN["<|video_pad|>"]}
QWEN_IDS |= {"vision_start_token_id": TOKEN["<|vision_start|>"]}
QWEN_SIZES = {"size": {"shortest_edge": 20 * 64, "longest_edge": 170 * 64}, "patch_size": 4, "merge_size": 2}
QWEN_MARK = "<|vision_start|><|image_pad|><|vision_end|>"


@dataclass
class Family:
    kind: str  # the model type
    text: dict
    vision: dict
    config: dict
    processor: dict  # the image processor's settings
    mark: str  # what the published template writes for a picture
    video_mark: str = ""
    adjust: object = None
    audio_mark: str = ""
    respelled: dict = field(default_factory=dict)  # markers that it has in the place of others
    name: str = field(default="", init=False)

    @property
    def variant(self):
        config = {"model_type": self.kind, "text_config": self.text | TEXT, "vision_config": self.vision}
        return Variant(config | self.config, adjust=self.adjust, name=f"{self.name}-sight")

    def write(self, folder):
        write_tokenizer(self.variant.write(folder))
        tokenizer = json.loads((folder / "tokenizer.json").read_text())
        tokenizer["added_tokens"] += [
            {"id": token, "content": self.respelled.get(marker, marker), "special": True, "normalized": False}
            for marker, token in TOKEN.items()
        ]
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        (folder / "preprocessor_config.json").write_text(json.dumps(COLOURS | self.processor))
        return folder

    def expected_counts(self):
        return json.loads((DATA / "image_tokens.json").read_text())[self.name]


def set_bounds(weights):
    """Each clamp bites, but for one of each layer's that is left open."""
    gemma.centre_scales(weights)
    for name, value in weights.items():
        if name.endswith(("_min", "_max")):
            bound = np.inf if "v_proj.input" in name else 1 + np.abs(value) / 2
            weights[name] = np.array(bound if name.endswith("_max") else -bound, np.float32)


def round_kernels(weights):
    """As llama.cpp's converter always does."""
    for name, value in weights.items():
        if ".conv" in name and value.ndim == 3:
            weights[name] = (value / 8).astype(np.float16).astype(np.float32)


def gemma4(kind, text, vision, audio=None):
    plain = {"image_mean": [0, 0, 0], "image_std": [1, 1, 1], "patch_size": 4, "max_soft_tokens": 70}
    ids = {
        "image_token_id": TOKEN["<|image|>"],
        "video_token_id": TOKEN["<|video|>"],
    }
    ids |= {"audio_token_id": TOKEN["<|audio|>"], "audio_config": audio}
    text = gemma.GEMMA4 | {"sliding_window": 48} | text | {"vocab_size_per_layer_input": TEXT["vocab_size"]}
    return Family(
        kind, text, vision, ids, plain, "<|image|>", "<|video|>", set_bounds, "<|audio|>" if audio else ""
    )


def idefics(kind, vision, processor, video_mark=""):
    config = {"image_token_id": TOKEN["<image>"], "scale_factor": 2, "pad_token_id": 0}
    processor |= {"max_image_size": {"longest_edge": vision["image_size"]}, "resample": 1}
    return Family(kind, LLAMA, VIT | vision, config, processor, "<image>", video_mark)


def pixtral(kind, text, config, activation, mark="[IMG]"):
    vision = VIT | {"model_type": "pixtral", "image_size": 100, "hidden_act": activation}
    config |= {"image_token_id" if kind == "lighton_ocr" else "image_token_index": TOKEN[mark]}
    return Family(kind, text, vision, config, {"size": {"longest_edge": 100}, "patch_size": 4}, mark)


def internvl(vision):
    vision = VIT | {"image_size": [32, 32], "patch_size": [4, 4], "attention_bias": True} | vision
    config = {"image_token_id": TOKEN["<IMG_CONTEXT>"], "downsample_ratio": 0.5}
    processor = {"size": {"height": 32, "width": 32}, "max_patches": 7}
    return Family("internvl", QWEN2, vision, config, processor, "<IMG_CONTEXT>\n", "<video>\n")


def lfm2(config, processor):
    vision = VIT | {"model_type": "siglip2_vision_model", "num_patches": 36, "vision_use_head": False}
    config |= {"image_token_id": TOKEN["<image>"], "projector_hidden_size": 48}
    processor |= {"encoder_patch_size": 4, "tile_size": 48, "max_tiles": 6, "do_pad": True}
    processor |= {"min_image_tokens": 8, "max_image_tokens": 30}
    return Family("lfm2_vl", recurrent.LFM2 | recurrent.LFM_LAYERS, vision, config, processor, "<image>")


GEMMA_VIT = VIT | {"head_dim": 16, "num_key_value_heads": 2, "position_embedding_size": 220}
LLAMA4_VIT = VIT | {"image_size": 32, "intermediate_size": 128, "rope_theta": 10000, "vision_output_dim": 48}
LLAMA4_VIT |= {"projector_input_dim": 48, "projector_output_dim": 48}
JANUS_DRAWING = {"embed_dim": 4, "num_embeddings": 4, "latent_channels": 32, "base_channels": 32}
JANUS_DRAWING |= {
    "channel_multiplier": [1],
    "num_res_blocks": 1,
    "projection_dim": 8,
    "image_token_embed_dim": 8,
}
CONFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "output_proj_dims": 24}
CONFORMER |= {"subsampling_conv_channels": [128, 4]}
WINDOWED = QWEN_VIT | {
    "depth": 3,
    "intermediate_size": 40,
    "out_hidden_size": 64,
    "fullatt_block_indexes": [1],
}
OMNI = {f"{kind}_token_index": TOKEN[f"<|{kind.upper()}|>"] for kind in ["image", "video", "audio"]}
OMNI |= {"vision_start_token_id": TOKEN["<|vision_bos|>"], "audio_start_token_id": TOKEN["<|audio_bos|>"]}
OMNI["audio_config"] = {
    "d_model": 32,
    "encoder_layers": 2,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 40,
}
OMNI["audio_config"] |= {"output_dim": 64}
QWEN3_VL = MODELS["qwen3vl"].config

FAMILIES = {
    "idefics3": idefics("idefics3", {"image_size": 32}, {"size": {"longest_edge": 128}}),
    # As in SmolVLM 2.2B, a tile is no whole number of patches.
    "smolvlm": idefics("smolvlm", {"image_size": 34}, {"size": {"longest_edge": 90}}, "<video>"),
    "smolvlm-whole": idefics(
        "smolvlm", {"image_size": 32}, {"size": {"longest_edge": 64}, "do_image_splitting": False}
    ),
    "gemma4-small": gemma4("gemma4", gemma.PER_LAYER, GEMMA_VIT | {"use_clipped_linears": True}, CONFORMER),
    "gemma4-large": gemma4(
        "gemma4", {"use_bidirectional_attention": "vision"}, GEMMA_VIT | {"standardize": True}
    ),
    "gemma4-unified": gemma4(
        "gemma4_unified",
        {"model_type": "gemma4_unified_text", "use_bidirectional_attention": "vision"},
        {"patch_size": 4, "mm_embed_dim": 40, "output_proj_dims": 40, "mm_posemb_size": 70},
        {"audio_embed_dim": 640},
    ),
    "qwen2vl": Family(
        "qwen2_vl",
        QWEN_TEXT,
        QWEN_VIT | {"embed_dim": 32, "hidden_size": 64, "mlp_ratio": 2},
        QWEN_IDS,
        QWEN_SIZES,
        QWEN_MARK,
        QWEN_MARK.replace("image", "video"),
    ),
    "qwen25vl": Family(
        "qwen2_5_vl",
        QWEN_TEXT,
        WINDOWED | {"window_size": 32, "tokens_per_second": 3},
        QWEN_IDS,
        QWEN_SIZES,
        QWEN_MARK,
        QWEN_MARK.replace("image", "video"),
    ),
    "qwen25omni": Family(
        "qwen2_5_omni_thinker",
        QWEN_TEXT | {"model_type": "qwen2_5_omni_text"},
        WINDOWED,
        OMNI,
        QWEN_SIZES,
        "<|vision_bos|><|IMAGE|><|vision_eos|>",
        "<|vision_bos|><|VIDEO|><|vision_eos|>",
        round_kernels,
        "<|audio_bos|><|AUDIO|><|audio_eos|>",
    ),
    "qwen3vl": Family(
        "qwen3_vl",
        QWEN3_VL["text_config"],
        QWEN3_VL["vision_config"],
        QWEN_IDS,
        QWEN_SIZES,
        QWEN_MARK,
        "<|video_pad|>",
    ),
    "pixtral": pixtral(
        "llava", LLAMA, {"vision_feature_layer": -1, "vision_feature_select_strategy": "full"}, "gelu"
    ),
    "mistral3": pixtral("mistral3", llama_kin.MINISTRAL3, {"spatial_merge_size": 2}, "silu"),
    "lightonocr": pixtral(
        "lighton_ocr", QWEN3 | {"rms_norm_eps": 1e-6}, {"spatial_merge_size": 2}, "silu", "<|image_pad|>"
    ),
    "internvl": internvl({}),
    "internvl-large": internvl({"norm_type": "rms_norm", "use_qk_norm": True, "attention_bias": False}),
    "lfm2vl": lfm2({}, {}),
    "lfm2vl-plain": lfm2({"projector_use_layernorm": False}, {"use_thumbnail": False, "resample": 3}),
    "llama4": Family(
        "llama4",
        llama_kin.LLAMA4 | {"num_local_experts": 2},
        LLAMA4_VIT,
        {"image_token_index": TOKEN["<|patch|>"]},
        {"size": {"height": 32, "width": 32}, "max_patches": 16},
        "<|image|>",
    ),
    "glm4v": Family(
        "glm4v",
        glm.with_vision("glm4v", glm.GLM4 | {"head_dim": 16}, [2, 1, 1])["text_config"],
        QWEN_VIT | {"intermediate_size": 40, "out_hidden_size": 64, "image_size": 24},
        {"image_token_id": TOKEN["<|image|>"], "video_token_id": TOKEN["<|video|>"]}
        | {"video_start_token_id": TOKEN["<img>"], "video_end_token_id": TOKEN["</img>"]},
        QWEN_SIZES | {"size": {"shortest_edge": 40 * 64, "longest_edge": 340 * 64}},
        "<|begin_of_image|><|image|><|end_of_image|>",
        "<|begin_of_video|><|video|><|end_of_video|>",
        respelled={"<img>": "<|begin_of_video|>", "</img>": "<|end_of_video|>"},
    ),
    "janus": Family(
        "janus",
        LLAMA,
        VIT | {"image_size": 48, "mlp_ratio": 2.0, "projection_dim": 64, "num_image_tokens": 144},
        {"image_token_id": TOKEN["<image_placeholder>"], "vq_config": JANUS_DRAWING},
        {"size": {"height": 48, "width": 48}},
        "<image_placeholder>\n",
    ),
    "kimi-k2.5": Family(
        "kimi_k25",
        deepseek.VARIANTS["kimi-k2.5"].config["text_config"],
        VIT | {"pos_emb_height": 6, "pos_emb_width": 6},
        {
            "image_token_id": TOKEN["<|media_pad|>"],
            "video_token_id": TOKEN["<video>"],
            "projection_hidden_size": 32,
            "tie_word_embeddings": False,
        },
        {"patch_size": 4, "max_patches": 600},
        "<|media_begin|>image<|media_content|><|media_pad|><|media_end|>\n",
        "<|kimi_k25_video_placeholder|>",
        respelled={"<video>": "<|kimi_k25_video_placeholder|>"},
    ),
}
for _name, _family in FAMILIES.items():
    _family.name = _name
WATCHERS = ["smolvlm", "gemma4-large", "qwen2vl", "qwen25vl", "qwen25omni", "qwen3vl", "internvl"]
WATCHERS += ["glm4v", "kimi-k2.5"]
# A folder's own settings for video, which are not the usual.
OWN_VIDEO = {
    "smolvlm": {"num_frames": 7, "fps": 2},
    "gemma4-large": {"num_frames": 5},
    "qwen25vl": {"fps": 3, "max_frames": 10, "size": {"shortest_edge": 4 * 64, "longest_edge": 20 * 64}},
    "qwen3vl": {"fps": 0.5, "min_frames": 6, "size": {"shortest_edge": 4 * 64, "longest_edge": 100 * 64}},
    "internvl": {"num_frames": 3},
    "glm4v": {"size": {"shortest_edge": 16 * 64, "longest_edge": 600 * 64}},  # as GLM-4.6V
    "kimi-k2.5": {"fps": 1.5, "max_patches": 60},
}
LISTENERS = [name for name, family in FAMILIES.items() if family.audio_mark]
RECORDING_SECONDS = [0.33, 9.047]  # the second ends within a frame, and within a pair of them

# Those whose token counts are stored, of the many that the oracle's test tries.
STORED_SIZES = 20
VIDEO_RATE = 10


def as_kimi_vl(folder):
    """Rewrites the folder of Kimi K2.5, under Kimi-VL's names."""
    variant = FAMILIES["kimi-k2.5"].variant
    names = {
        "mm_projector.proj.0": "linear_1",
        "mm_projector.proj.2": "linear_2",
        "model.mm_projector.pre_norm": "pre_norm",
    }
    weights = {}
    for name, value in variant.weights().items():
        stem, _, kind = name.replace("encoder.patch_embed", "patch_embed").rpartition(".")
        weights[f"multi_modal_projector.{names[stem]}.{kind}" if stem in names else f"{stem}.{kind}"] = value
    settings = COLOURS | {"in_token_limit": 600, "pad_input": True}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return write_folder(folder, variant.config | {"model_type": "kimi_vl"}, weights)


def write_own_video_settings(name, folder):
    (folder / "video_preprocessor_config.json").write_text(json.dumps(OWN_VIDEO[name]))
    if name == "glm4v":
        settings = COLOURS | FAMILIES[name].processor | {"image_processor_type": "Glm46VImageProcessor"}
        (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


def sizes(count):
    """No more slender than any family allows."""
    sides = np.exp(np.random.RandomState(0).uniform(1.5, 6.2, (count, 2))).astype(int)
    return [
        (width, width if index % 10 == 9 else height) for index, (width, height) in enumerate(sides.tolist())
    ]


def prompt_tokens(server, size):
    content = [image_part(saved(Image.new("L", size))), {"type": "text", "text": QUESTION}]
    return server.call(MESSAGES + "/count_tokens", {"messages": [user(content)]})["input_tokens"]


def video_frames():
    return np.stack([np.array(picture(60, 41, seed)) for seed in range(47)])


def write_video(path, frames, rate=VIDEO_RATE, coding=("-c:v", "png")):
    """By default it loses nothing."""
    source = [
        "-f",
        "rawvideo",
        "-pix_fmt",
        "rgb24",
        "-s",
        f"{frames.shape[2]}x{frames.shape[1]}",
        "-r",
        str(rate),
    ]
    subprocess.run(
        ["ffmpeg", "-v", "error", *source, "-i", "-", *coding, path], input=frames.tobytes(), check=True
    )
    return path
