"""The families of tests/e2e/vision_families.py against their processors and llama.cpp's converter.

It needs what make_expected_vision.py does. See llama_cpp.py for the converter.
"""

import json
import os

import numpy as np
import pytest
from make_expected_logits import TESTS
from make_expected_vision import FAMILIES, QUESTION, make_processor, token_counts

if not {"LLAMA_CPP_SOURCE", "LLAMA_CPP_BIN"} <= os.environ.keys():
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)

from image_models import picture_flags
from llama_cpp import class_name, get_model_class, gguf, run
from random_models import relative_error, write_folder
from serving import Server
from vision_families import as_kimi_vl, prompt_tokens, sizes

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")
QWEN_BOUNDS = ["--image-min-tokens", 20, "--image-max-tokens", 170]
# What its files leave out of the tiny models' settings: flags that say it, or why none can.
LEFT_OUT = {
    "smolvlm-whole": "that pictures are not split",
    "gemma4-small": "that the rows are causal, which Taruca takes from the published widths",
    "gemma4-large": ["--image-max-tokens", 70],
    "gemma4-unified": ["--image-max-tokens", 70],
    "qwen2vl": QWEN_BOUNDS,
    "qwen25vl": "the window",
    "qwen25omni": QWEN_BOUNDS,
    "qwen3vl": QWEN_BOUNDS,
    "mistral3": "the text's epsilon",
    "internvl": "the most tiles",
    "internvl-large": "the most tiles",
    "glm4v": ["--image-min-tokens", 20, "--image-max-tokens", 170],
    "kimi-k2.5": ["--image-max-tokens", 150],
}


@pytest.mark.parametrize("name", FAMILIES)
def test_token_counts_equal_the_processors(tmp_path, name):
    # Pixtral's processor fails where it scales a side to nothing.
    family, chosen = FAMILIES[name], [size for size in sizes(300) if 100 * min(size) > max(size)]
    expected = token_counts(family, make_processor(family, family.write(tmp_path)), chosen)
    with Server(TARUCA, tmp_path, "-t", 1) as server:
        assert [prompt_tokens(server, size) for size in chosen] == expected


def as_published(name, folder):
    """Under the names that the converter knows. Returns the class's name."""
    variant = FAMILIES[name].variant
    config, weights = dict(variant.config), variant.weights()

    def rename(old, new):
        return {
            new + key[len(old) :] if key.startswith(old) else key: value for key, value in weights.items()
        }

    if name == "qwen25omni":
        config, weights = {"model_type": "qwen2_5_omni", "thinker_config": config}, rename("", "thinker.")
        config["architectures"] = ["Qwen2_5OmniModel"]
    elif name == "kimi-k2.5":
        config["architectures"] = ["KimiK25ForConditionalGeneration"]
        weights = rename("model.mm_", "mm_")
        weights = rename("vision_tower.encoder.patch_embed", "vision_tower.patch_embed")
    elif name.startswith("internvl"):
        weights = rename("vision_tower", "model.vision_tower")
        weights = rename("multi_modal", "model.multi_modal")
    architecture = config.get("architectures", [None])[0] or class_name(config)
    architecture = {"lightonocr": "LightOnOCRForConditionalGeneration"}.get(name, architecture)
    write_folder(folder, config | {"architectures": [architecture]}, weights)
    return "InternVisionModel" if name.startswith("internvl") else architecture


def compare_files(folder, architecture, scratch):
    """Returns the converter's."""
    theirs = scratch / "theirs.gguf"
    converter = get_model_class(architecture, mmproj=True)(
        folder, gguf.LlamaFileType.ALL_F32, theirs, eager=True
    )
    # It knows only as many of a projection's layers as the tower has.
    converter.tensor_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, 7)
    converter.write()
    run(TARUCA, "convert", folder, scratch / "ours.gguf")
    ours, expected = (
        {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}
        for path in (scratch / "mmproj-ours.gguf", theirs)
    )
    if "Llama4" in architecture:  # it gives this norm a name of Gemma 4's
        expected = {key.replace("attn_post_norm", "ln2"): value for key, value in expected.items()}
    for key in ["a.position_embd_norm.weight", "a.embd_to_logits.weight"]:  # with which LFM2-Audio speaks
        expected.pop(key, None)
    ours.pop("v.token_embd.img_break", None)  # llama.cpp needs it, but the converter passes over its table
    assert {key: value.shape for key, value in ours.items()} == {
        key: value.shape for key, value in expected.items()
    }
    for key, value in ours.items():
        computed = (
            key == "a.position_embd.weight" or "per_dim_scale" in key or "conv_norm" in key
        )  # there in float32
        assert np.allclose(value, np.nan_to_num(expected[key]), rtol=0, atol=2e-4 if computed else 0), key
    return theirs


def error_with(folder, projector, scratch, flags, expected):
    flags = [*flags, *picture_flags(scratch), "--kv", "f32", "-t", 1, "-o", scratch / "logits.npy"]
    run(TARUCA, "logits", folder, "--mmproj", projector, "-p", QUESTION, *flags)
    return relative_error(np.load(scratch / "logits.npy"), expected)


@pytest.mark.parametrize("name", [name for name in FAMILIES if not name.startswith("lfm2")])
def test_llama_cpps_projector_equals_ours_and_gives_transformers_logits(tmp_path, name):
    folder, left_out = FAMILIES[name].write(tmp_path / "model"), LEFT_OUT.get(name, [])
    theirs = compare_files(folder, as_published(name, folder), tmp_path)
    flags = [] if isinstance(left_out, str) else left_out
    error = error_with(folder, theirs, tmp_path, flags, FAMILIES[name].variant.expected_logits())
    assert error < 1e-4 or isinstance(left_out, str)


def test_llama_cpps_kimi_vl(tmp_path):
    folder = as_kimi_vl(FAMILIES["kimi-k2.5"].write(tmp_path / "model"))
    theirs = compare_files(folder, "KimiVLForConditionalGeneration", tmp_path)
    expected = FAMILIES["kimi-k2.5"].variant.expected_logits("-vl")
    assert error_with(folder, theirs, tmp_path, ["--image-max-tokens", 150], expected) < 1e-4


def test_llama_cpps_lfm2_vl(tmp_path):
    """Its converter takes only patches of 16 pixels, so Taruca on the folder stands in for transformers."""
    variant, folder = FAMILIES["lfm2vl"].variant, FAMILIES["lfm2vl"].write(tmp_path / "model")
    weights = {
        key.replace("_tower.", "_tower.vision_model."): value for key, value in variant.weights().items()
    }
    weights = {
        key.replace("vision_model.vision_model", "vision_model"): value for key, value in weights.items()
    }
    kernel = next(key for key in weights if key.endswith("patch_embedding.weight"))
    weights[kernel] = np.random.RandomState(0).standard_normal((32, 768)).astype(np.float32) / 28
    vision = variant.config["vision_config"] | {"patch_size": 16, "layer_norm_eps": 1e-6}
    write_folder(folder, variant.config | {"vision_config": vision}, weights)
    (folder / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    theirs = compare_files(folder, "Lfm2VlForConditionalGeneration", tmp_path)
    flags = [*picture_flags(tmp_path), "--kv", "f32", "-t", 1, "-o", tmp_path / "own.npy"]
    run(TARUCA, "logits", folder, "-p", QUESTION, *flags)
    assert error_with(folder, theirs, tmp_path, [], np.load(tmp_path / "own.npy")) < 1e-4
