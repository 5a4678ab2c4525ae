"""Adapters against PEFT, and adapters and scale tensors against llama.cpp. See llama_cpp.py for its needs."""

import dataclasses
import json
import runpy
import sys
from unittest import mock

import numpy as np
import peft
import pytest
import torch
from make_expected_logits import TESTS, load

# isort: split
import llama_cpp
from families import VARIANTS
from llama_cpp import gguf
from random_adapters import write_control_vector
from random_models import TOKENS, random_tensor, relative_error
from test_adapters import ONE_OF_EACH
from test_quantized_folders import E4M3, write_quantized

EXACT = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-c", 512]


def taruca_logits(model, folder, *flags):
    tokens, path = ",".join(map(str, TOKENS)), folder / "logits.npy"
    program = TESTS.parent / "build" / "taruca"
    llama_cpp.run(program, "logits", model, "--tokens", tokens, "--kv", "f32", "-t", 1, "-o", path, *flags)
    return np.load(path)


def llama_cpp_logits(model, folder, *flags):
    padded = TOKENS + [0] * (-len(TOKENS) % 4)  # llama-results aborts on sizes that need aligning
    text = "".join(llama_cpp.WORDS[token] for token in padded)
    return llama_cpp.logits_for_text(model, text, folder, *EXACT, *flags)[1][: len(TOKENS)]


def save_adapter(source, folder, experts=True, **options):
    """Adapts every linear layer, the embedding and the experts. Returns PEFT's logits."""
    torch.manual_seed(0)
    model = load(source)
    modules = [
        name
        for name, module in model.named_modules()
        if type(module).__name__.endswith(("Linear", "Conv1D", "Embedding")) and hasattr(module, "weight")
        if not any(word in name for word in ("vision", "visual", "audio", "projector"))
        if not ("mamba" in model.config.model_type and name.endswith("out_proj"))  # PEFT refuses it
        if not name.endswith("o_a_proj")  # DeepSeek V4's is in groups, which PEFT knows nothing of
    ]
    stacks = [name for name, p in model.named_parameters() if p.ndim == 3 and "experts." in name and experts]
    options = {"target_modules": modules, "target_parameters": stacks or None} | options
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=3, **options))
    with torch.no_grad():
        plain = adapted(input_ids=torch.tensor([TOKENS])).logits[0].numpy()
        for name, parameter in adapted.named_parameters():
            if "lora_" in name:
                parameter.normal_(std=0.1)
        adapted.save_pretrained(folder)
        logits = adapted(input_ids=torch.tensor([TOKENS])).logits[0].numpy()
    assert relative_error(plain, logits) > 0.1
    return logits


# The one left out is an old folder of a family that transformers loads only in its new form.
@pytest.mark.parametrize("name", [name for name in ONE_OF_EACH.values() if name != "step35-flash"])
def test_a_lora_matches_peft(name, tmp_path):
    source = VARIANTS[name].write(tmp_path / "model")
    expected = save_adapter(source, tmp_path / "lora")
    found = taruca_logits(source, tmp_path, "--lora", tmp_path / "lora", *VARIANTS[name].flags)
    assert relative_error(found, expected) < 1e-3


@pytest.mark.parametrize("name", ["llama", "qwen3moe"])
def test_rslora_and_patterns_match_peft_on_a_gguf_model(name, tmp_path):
    source, model = llama_cpp.convert(VARIANTS[name], tmp_path)
    ranks, alphas = {"q_proj": 7, r"1\..*down_proj": 2}, {"^model.layers.0.*": 1, "k_proj": 9}
    expected = save_adapter(
        source, tmp_path / "lora", use_rslora=True, rank_pattern=ranks, alpha_pattern=alphas
    )
    assert relative_error(taruca_logits(model, tmp_path, "--lora", tmp_path / "lora"), expected) < 1e-3


@pytest.mark.parametrize("name", ["llama", "qwen3", "phi3", "olmoe"])
def test_an_adapter_from_llama_cpps_converter(name, tmp_path):
    source, model = llama_cpp.convert(VARIANTS[name], tmp_path)
    expected = save_adapter(source, tmp_path / "lora", experts=False)
    adapter = tmp_path / "lora.gguf"
    with mock.patch.object(
        sys, "argv", ["", str(tmp_path / "lora"), "--base", str(source), "--outfile", str(adapter)]
    ):
        runpy.run_path(f"{llama_cpp.SOURCE}/convert_lora_to_gguf.py", run_name="__main__")
    assert relative_error(taruca_logits(model, tmp_path, "--lora", adapter), expected) < 1e-3
    flags = ["--lora-scaled", f"{adapter}:0.6"]
    assert (
        relative_error(taruca_logits(model, tmp_path, *flags), llama_cpp_logits(model, tmp_path, *flags))
        < 1e-3
    )


@pytest.mark.parametrize("name", ["llama", "qwen3moe", "gemma3", "gpt2"])
def test_a_control_vector_matches_llama_cpp(name, tmp_path):
    _, model = llama_cpp.convert(VARIANTS[name], tmp_path)
    path = write_control_vector(tmp_path / "vector.gguf", {1: random_tensor("direction", (64,))})
    flags = ["--control-vector-scaled", f"{path}:-3"]
    expected = llama_cpp_logits(model, tmp_path, *flags)
    assert relative_error(taruca_logits(model, tmp_path), expected) > 0.1
    assert relative_error(taruca_logits(model, tmp_path, *flags), expected) < llama_cpp.tolerance(
        VARIANTS[name]
    )


# Not with biases: llama.cpp b9222 scales those of a feed-forward block too, which later versions do not.
@pytest.mark.parametrize("name", ["llama", "qwen3moe"])
def test_scale_tensors_match_llama_cpp(name, tmp_path):
    add_tensor = gguf.GGUFWriter.add_tensor

    def add_with_scale(writer, name, tensor, **options):
        add_tensor(writer, name, tensor, **options)
        if name.startswith("blk") and tensor.ndim > 1 and "gate_inp" not in name:
            scales = 1 + random_tensor(name + " scale", (len(tensor) if tensor.ndim == 3 else 1,))
            add_tensor(writer, name.replace(".weight", ".scale"), scales)

    with mock.patch.object(gguf.GGUFWriter, "add_tensor", add_with_scale):
        source, model = llama_cpp.convert(VARIANTS[name], tmp_path)
    expected = llama_cpp_logits(model, tmp_path)
    assert relative_error(taruca_logits(source, tmp_path), expected) > 0.1
    assert relative_error(taruca_logits(model, tmp_path), expected) < 1e-3


@pytest.mark.parametrize("form", ["nvfp4-modelopt", "nvfp4-compressed", "fp8-blocks", "fp8-channel"])
@pytest.mark.parametrize("name", ["qwen3", "qwen3moe"])
def test_a_quantized_folder_matches_its_conversion_by_llama_cpp(name, form, tmp_path):
    variant = VARIANTS[name]
    if name == "qwen3moe":  # the converter needs all of an expert's matrices in one form
        config = variant.config | {"moe_intermediate_size": 64}
        variant = dataclasses.replace(variant, config=config)

    def write(folder, change):
        write_quantized(folder, variant, form)
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | change))
        return folder

    with mock.patch.object(variant, "write", write):
        source, model = llama_cpp.convert(variant, tmp_path, fp8_as_q8=True)
    found, expected = (taruca_logits(path, tmp_path, "--device", "reference") for path in (source, model))
    assert relative_error(found, expected) < 1e-3


def test_the_tests_table_of_e4m3_is_pytorchs():
    assert (torch.arange(127, dtype=torch.uint8).view(torch.float8_e4m3fn).float().numpy() == E4M3).all()
