"""Writes tests/data for the models of tests/e2e/vision_families.py, through transformers' whole processors.

    python make_expected_vision.py [PATTERN...]

It needs torchvision, num2words and Pillow 13 or later.
"""

import fnmatch
import json
import sys
import tempfile
import wave
from pathlib import Path

import jinja2
import numpy as np
import tokenizers
import torch
import transformers
from make_expected_logits import DATA, load, record_shapes
from PIL import Image
from torchvision.transforms.v2 import functional
from transformers import image_processing_backends
from transformers.video_utils import VideoMetadata

# isort: split
from image_models import COLOURS, QUESTION, pictures
from recordings import write_chirps
from served_models import TEMPLATE
from vision_families import (
    FAMILIES,
    OWN_VIDEO,
    RECORDING_SECONDS,
    STORED_SIZES,
    VIDEO_RATE,
    WATCHERS,
    sizes,
    video_frames,
)


def resize_as_pillow(images, size, interpolation, **_):
    """torchvision's filters round a little differently, which is no matter of the model's."""
    filter_ = Image.Resampling[interpolation.name]
    planes = [Image.fromarray(plane.numpy()) for plane in images.flatten(0, -3)]
    scaled = [np.array(plane.resize((int(size[1]), int(size[0])), filter_)) for plane in planes]
    return torch.tensor(np.stack(scaled)).unflatten(0, images.shape[:-2])


functional.resize = resize_as_pillow
image_processing_backends.is_torchvision_greater_or_equal = lambda _: True  # so Lanczos is not replaced
del transformers.Llama4ImageProcessor.rescale_and_normalize  # which rounds levels to bfloat16

GEMMA = {"image_token": "<|image|>", "boi_token": "<|image>", "eoi_token": "<image|>"}
GEMMA |= {"audio_token": "<|audio|>", "boa_token": "<|audio>", "eoa_token": "<audio|>"}
INTERN = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
JANUS = {"image_token": "<image_placeholder>", "boi_token": "<begin_of_image>", "eoi_token": "<end_of_image>"}
LIGHTON = {"image_token": "<|image_pad|>", "image_break_token": "[IMG_BREAK]", "image_end_token": "[IMG_END]"}
OMNI = {f"{kind}_token": f"<|{kind.upper()}|>" for kind in ["image", "video", "audio"]}
OMNI |= {f"{name}_token": f"<|{name}|>" for name in ["vision_bos", "vision_eos", "audio_bos", "audio_eos"]}
# By model type: the stems of its processor's and its image processor's names, named tokens, and settings.
PROCESSORS = {
    "idefics3": ("Idefics3", "Idefics3", {}, {"image_seq_len": 16}),
    "smolvlm": ("SmolVLM", "SmolVLM", {}, {"image_seq_len": 16}),
    "gemma4": ("Gemma4", "Gemma4", GEMMA, {}),
    "gemma4_unified": ("Gemma4Unified", "Gemma4Unified", GEMMA, {}),
    "qwen2_vl": ("Qwen2VL", "Qwen2VL", {}, {}),
    "qwen2_5_vl": ("Qwen2_5_VL", "Qwen2VL", {}, {}),
    "qwen2_5_omni_thinker": ("Qwen2_5Omni", "Qwen2VL", OMNI, {}),
    "qwen3_vl": ("Qwen3VL", "Qwen2VL", {}, {}),
    "llava": ("Pixtral", "Pixtral", {}, {"patch_size": 4}),
    "mistral3": ("Pixtral", "Pixtral", {}, {"patch_size": 4, "spatial_merge_size": 2}),
    "lighton_ocr": ("LightOnOcr", "Pixtral", LIGHTON, {"patch_size": 4}),
    "internvl": ("InternVL", "GotOcr2", INTERN | {"video_token": "<video>"}, {"image_seq_length": 16}),
    "lfm2_vl": ("Lfm2Vl", "Lfm2Vl", {}, {}),
    "llama4": ("Llama4", "Llama4", {}, {"patch_size": 4}),
    "glm4v": ("Glm4v", "Glm4v", {}, {}),
    "janus": ("Janus", "Janus", JANUS, {"num_image_tokens": 144}),
    "kimi_k25": ("Kimi_K25", "Kimi_K25", {}, {}),
}
# Taruca's bounds, in the terms of each video processor. The tiny models' rows have 64 pixels.
QWEN2_VIDEO = {"size": {"shortest_edge": 128 * 64, "longest_edge": 170 * 64}, "patch_size": 4, "fps": 2}
VIDEO = {
    "smolvlm": ("SmolVLM", {"num_frames": 64, "fps": 1}),
    "gemma4": ("Gemma4", {}),
    "gemma4_unified": ("Gemma4Unified", {}),
    "qwen2_vl": ("Qwen2VL", QWEN2_VIDEO),
    "qwen2_5_vl": ("Qwen2VL", QWEN2_VIDEO),
    "qwen2_5_omni_thinker": ("Qwen2VL", QWEN2_VIDEO),
    "qwen3_vl": ("Qwen3VL", {"size": {"shortest_edge": 4 * 64, "longest_edge": 2 * 12288 * 64}}),
    "internvl": ("InternVL", {"num_frames": 8}),
    "glm4v": ("Glm4v", {"size": {"shortest_edge": 16 * 64, "longest_edge": 2 * 12288 * 64}}),
    "kimi_k25": ("Kimi_K25", {}),
}


def make_processor(family, folder, own_video=None):
    stem, image_stem, named, settings = PROCESSORS[family.kind]
    if own_video and stem == "Glm4v":
        stem = image_stem = "Glm46V"
    description = json.loads((folder / "tokenizer.json").read_text())
    for token in description["added_tokens"]:
        token |= {"single_word": False, "lstrip": False, "rstrip": False}
    inner = tokenizers.Tokenizer.from_str(json.dumps(description | {"post_processor": None}))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<s>", extra_special_tokens=named
    )
    own = COLOURS | family.processor
    if (
        family.kind == "lighton_ocr"
    ):  # as published; its processor does not pass on the merge as Pixtral's does
        own |= {"patch_size": 8}
    parts = {
        "tokenizer": tokenizer,
        "image_processor": getattr(transformers, f"{image_stem}ImageProcessor")(**own),
    }
    if family.kind in VIDEO:
        video_stem, video = VIDEO[family.kind]
        kind = getattr(transformers, f"{stem if stem == 'Glm46V' else video_stem}VideoProcessor")
        parts["video_processor"] = kind(**own | video | (own_video or {}) | {"do_sample_frames": True})
    if family.kind.startswith("gemma4"):
        parts["feature_extractor"] = getattr(transformers, f"{stem}AudioFeatureExtractor")()
    if stem == "Qwen2_5Omni":
        parts["feature_extractor"] = transformers.WhisperFeatureExtractor(feature_size=128)
    return getattr(transformers, f"{stem}Processor")(**parts, **settings)


def prepare(processor, marks, **media):
    messages = [{"role": "user", "content": marks + QUESTION}]
    text = jinja2.Template(TEMPLATE).render(messages=messages, bos_token="<s>", add_generation_prompt=True)
    return processor(text=[text], return_tensors="pt", **media)


def token_counts(family, processor, chosen):
    """Of the whole prompt."""
    images = (Image.new("RGB", size) for size in chosen)
    return [prepare(processor, family.mark, images=[[image]])["input_ids"].numel() for image in images]


@torch.no_grad()
def last_logits(model, inputs):
    inputs = {key: value for key, value in inputs.items() if key != "video_metadata"}
    if model.config.model_type == "gemma4_unified":
        # Only with a static cache do its full layers stay causal, as the other Gemma 4's and llama.cpp's do.
        options = {"cache_implementation": "static", "disable_compile": True, "max_new_tokens": 1}
        return (
            model.generate(**inputs, **options, output_logits=True, return_dict_in_generate=True)
            .logits[0]
            .numpy()
        )
    return model(**inputs).logits[0, -1:].numpy()


def video_inputs(family, processor):
    frames = video_frames()
    metadata = VideoMetadata(len(frames), fps=VIDEO_RATE, duration=len(frames) / VIDEO_RATE)
    options = {"size": QWEN2_VIDEO["size"]} if "omni" in family.kind else {}  # its processor has its own
    return prepare(processor, family.video_mark, videos=[frames], video_metadata=[metadata], **options)


def samples_of(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16).astype(np.float32) / 32768


def record(family, scratch):
    variant = family.variant
    record_shapes(variant, scratch / "saved")
    folder = family.write(scratch / "model")
    processor, model = make_processor(family, folder), load(folder)
    inputs = prepare(processor, 2 * family.mark, images=[pictures()])
    np.save(DATA / "logits" / f"{variant.name}.npy", last_logits(model, inputs))
    if family.name in WATCHERS:
        np.save(
            DATA / "logits" / f"{variant.name}-video.npy",
            last_logits(load(folder), video_inputs(family, processor)),
        )
    if family.name in OWN_VIDEO:
        inputs = video_inputs(family, make_processor(family, folder, OWN_VIDEO[family.name]))
        np.save(DATA / "logits" / f"{variant.name}-own-video.npy", last_logits(load(folder), inputs))
    if family.kind == "kimi_k25":
        inputs = prepare(processor, 2 * family.mark.replace("begin", "start").strip(), images=[pictures()])
        np.save(DATA / "logits" / f"{variant.name}-vl.npy", last_logits(model, inputs))
    if family.audio_mark:
        files = [write_chirps(scratch / f"{seconds}.wav", seconds) for seconds in RECORDING_SECONDS]
        inputs = prepare(processor, 2 * family.audio_mark, audio=[samples_of(file) for file in files])
        np.save(DATA / "logits" / f"{variant.name}-audio.npy", last_logits(load(folder), inputs))
    path = DATA / "image_tokens.json"
    counts = json.loads(path.read_text()) | {
        family.name: token_counts(family, processor, sizes(STORED_SIZES))
    }
    path.write_text("{\n" + ",\n".join(f'"{name}": {counts[name]}' for name in sorted(counts)) + "\n}\n")


def main(patterns):
    for name, family in FAMILIES.items():
        if any(fnmatch.fnmatch(name, pattern) for pattern in patterns):
            with tempfile.TemporaryDirectory() as scratch:
                record(family, Path(scratch))


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
