"""The families of tests/e2e/vision_families.py against their processors, llama.cpp and its converter.

It needs what make_expected_vision.py does. See llama_cpp.py for the rest, and build bench_image_rows.
"""

import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from make_expected_logits import TESTS
from make_expected_vision import FAMILIES, QUESTION, make_processor, token_counts

if not {"LLAMA_CPP_SOURCE", "LLAMA_CPP_BIN"} <= os.environ.keys():
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)

from image_models import picture, picture_flags
from llama_cpp import PROGRAMS, class_name, get_model_class, gguf, run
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


# Sizes that are not scaled, where the usual one would be.
PICTURE_SIZES = {
    "gemma4": (120, 84),
    "internvl": (32, 32),
    "llama4": (32, 32),
    "janus": (48, 48),
    "lfm2_vl": (48, 32),
}
# It runs these, but has other settings built in than the tiny models have.
BUILT_IN = {
    "qwen25vl": "a window of 112 pixels, which qwen25omni has",
    "internvl-large": "RMS norms only at the published width and depth",
    "smolvlm-whole": "that pictures are split",
}


def both_rows(folder, scratch, size, *flags):
    """Of llama.cpp's last view, and of Taruca's whole picture, from the files that `convert` writes."""
    model, projector, image = scratch / "ours.gguf", scratch / "mmproj-ours.gguf", scratch / "picture.png"
    picture(*size).save(image)
    run(TARUCA, "convert", folder, model)
    run(Path(TARUCA).with_name("bench_image_rows"), model, projector, image, scratch / "ours")
    command = [
        f"{PROGRAMS}/llama-mtmd-cli",
        "-m",
        model,
        "--mmproj",
        projector,
        "--image",
        image,
        "-p",
        QUESTION,
    ]
    command += ["-n", 1, "-t", 1, "-c", 4096, "-fa", "off", "--jinja", "--no-warmup", *flags]
    run("env", f"MTMD_DEBUG_EMBEDDINGS={scratch / 'theirs'}", *command)
    theirs = np.fromfile(scratch / "theirs", np.float32, offset=8).reshape(
        np.fromfile(scratch / "theirs", np.int32, 2)
    )
    return theirs, np.fromfile(scratch / "ours", np.float32)


@pytest.mark.parametrize("name", FAMILIES)
def test_llama_cpp_runs_our_files(tmp_path, name):
    """It rounds patches and GELU to 11 bits."""
    family, flags = copy.copy(FAMILIES[name]), []
    if family.kind in ("idefics3", "smolvlm"):  # it needs a token for two line ends
        family.respelled = {"<img>": "\n\n"}
    if name == "mistral3":  # it gives the projection's norm the tower's epsilon, as the published models do
        family.text = family.text | {"rms_norm_eps": 1e-5}
    if family.kind == "lfm2_vl":
        flags = ["--image-min-tokens", 8, "--image-max-tokens", 30]
    size = PICTURE_SIZES.get(family.kind.removesuffix("_unified"), (72, 48))
    theirs, ours = both_rows(family.write(tmp_path / "model"), tmp_path, size, *flags)
    ours = ours.reshape(-1, theirs.shape[1])
    if name in ("pixtral", "mistral3"):  # its rows include the tokens between the lines
        columns = 18 if name == "pixtral" else 9
        theirs = np.delete(theirs, np.s_[columns :: columns + 1], 0)
    if name == "llama4":  # it gives them by columns, unlike transformers
        theirs = theirs.reshape(4, 4, -1).swapaxes(0, 1).reshape(theirs.shape)
    print(name, error := relative_error(theirs, ours[-len(theirs) :]))
    assert (error < 8 * 2**-11) == (name not in BUILT_IN)


def test_llama_cpp_runs_our_kimi_vl(tmp_path):
    """It takes a head's pairs in two runs, where the model's alternate, so it gets the rows sorted."""
    folder = as_kimi_vl(FAMILIES["kimi-k2.5"].write(tmp_path / "model"))
    flags = [(24, 24), "--image-min-tokens", 1]  # the table of positions then needs no stretching
    _, ours = both_rows(folder, tmp_path, *flags)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    for value in (value for key, value in weights.items() if "wqkv" in key):
        value[:64] = value[:64].reshape(4, 4, 2, 2, -1).swapaxes(1, 2).reshape(value[:64].shape)
    write_folder(folder, json.loads((folder / "config.json").read_text()), weights)
    (tmp_path / "sorted").mkdir()
    theirs, _ = both_rows(folder, tmp_path / "sorted", *flags)
    assert relative_error(theirs, ours.reshape(theirs.shape)) < 8 * 2**-11
