"""Audio projectors in the forms that llama.cpp's converter and transformers write. See llama_cpp.py."""

import base64
import json
import os
import re

import numpy as np
import pytest

if not {"LLAMA_CPP_SOURCE", "LLAMA_CPP_BIN"} <= os.environ.keys():
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)

from llama_cpp import first_token_scores, get_model_class, gguf, run
from make_expected_audio import FAMILIES, TESTS, load

# isort: split
from audio_models import (
    CONFIGS,
    QUESTION,
    TEXT,
    WHISPER,
    WIDTH,
    audio_weights,
    error_of,
    recordings,
    write_model,
)
from random_models import random_tensor, write_folder

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")
ARCHITECTURES = {
    name: f"{FAMILIES[name][0]}ForConditionalGeneration"
    for name in ["qwen2_audio", "audioflamingo3", "voxtral"]
} | {"ultravox": "UltravoxModel"}


def convert_projector(folder, architecture, path):
    """With llama.cpp's converter."""
    config = json.loads((folder / "config.json").read_text()) | {"architectures": [architecture]}
    (folder / "preprocessor_config.json").write_text("{}")
    kind = get_model_class(architecture, mmproj=True)
    kind(folder, gguf.LlamaFileType.ALL_F32, path, eager=True, hparams=config).write()
    return path


def llama_cpp_scores(model, projector, path):
    sound = {"data": base64.b64encode(path.read_bytes()).decode(), "format": "wav"}
    content = [{"type": "input_audio", "input_audio": sound}, {"type": "text", "text": QUESTION}]
    scores = first_token_scores(model, projector, content, TEXT["vocab_size"])
    return [scores[token] for token in sorted(scores)]


def error_with(name, scratch, *model):
    flags = ["--audio", recordings(name, scratch)[0], "--kv", "f32", "-t", 1, "-o", scratch / "logits.npy"]
    run(TARUCA, "logits", *model, "-p", QUESTION, *flags)
    return error_of(name, np.load(scratch / "logits.npy"), 0)


def tensors_of(path):
    return {tensor.name: tensor.data for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_llama_cpps_projector_works_and_equals_ours(tmp_path, name):
    model, *rest = write_model(name, tmp_path / "model")
    source = rest[-1] if rest else model
    theirs = convert_projector(source, ARCHITECTURES[name], tmp_path / "theirs.gguf")
    assert error_with(name, tmp_path, model, "--mmproj", theirs) < 1

    run(TARUCA, "convert", model, tmp_path / "ours.gguf")
    if rest:
        run(TARUCA, "convert", source, tmp_path / "mmproj-ours.gguf")
    ours, expected = tensors_of(tmp_path / "mmproj-ours.gguf"), tensors_of(theirs)
    assert ours.keys() == expected.keys()
    assert [key for key in ours if not np.array_equal(ours[key], expected[key])] == []
    if name in ("audioflamingo3", "voxtral"):
        return  # llama.cpp b9222 aborts on its own converter's files of these
    scores = [
        llama_cpp_scores(tmp_path / "ours.gguf", projector, recordings(name, tmp_path)[0])
        for projector in (theirs, tmp_path / "mmproj-ours.gguf")
    ]
    assert np.abs(np.subtract(*scores)).max() < 8 * 2**-11 * np.std(scores)


def test_llama_cpps_projector_of_glm_asrs_first_release(tmp_path):
    """That has Whisper's names, and neighbours as RoPE's pairs. This undoes transformers' conversion."""
    names = {
        "audio_tower.norm": "audio_encoder.layer_norm",
        "audio_tower": "audio_encoder.whisper",
        "multi_modal_projector.linear_1": "audio_encoder.adapting.0",
        "multi_modal_projector.linear_2": "audio_encoder.adapting.2",
        "o_proj": "out_proj",
        "input_layernorm": "self_attn_layer_norm",
        "post_attention_layernorm": "final_layer_norm",
        "mlp.fc": "fc",
    }
    unused = {"whisper.embed_positions": (1500, WIDTH), "audio_bos_eos_token": (2, 64)}
    weights = {f"audio_encoder.{name}.weight": random_tensor(name, shape) for name, shape in unused.items()}
    head = [0, 2, 4, 6, 1, 3, 5, 7, *range(8, 16)]
    original_order = np.argsort(head + [16 + row for row in head])
    for name, array in audio_weights("glmasr").items():
        original = re.sub("|".join(names), lambda found: names[found[0]], name)
        weights[original] = array[original_order] if re.search("[qk]_proj", name) else array
    config = {"whisper_config": WHISPER | {"num_mel_bins": 128}, "merge_factor": 4}
    source = write_folder(
        tmp_path / "first", config | {"text_config": CONFIGS["glmasr"]["text_config"]}, weights
    )
    theirs = convert_projector(source, "GlmasrModel", tmp_path / "theirs.gguf")
    assert error_with("glmasr", tmp_path, *write_model("glmasr", tmp_path / "model"), "--mmproj", theirs) < 1


@pytest.mark.parametrize("name", FAMILIES)
def test_a_folder_as_transformers_saves_it(tmp_path, name):
    (folder,) = write_model(name, tmp_path / "model")
    load(name, folder).save_pretrained(tmp_path / "saved")
    for file in folder.glob("tokenizer*"):
        (tmp_path / "saved" / file.name).write_bytes(file.read_bytes())
    assert error_with(name, tmp_path, tmp_path / "saved") < 1
