"""GGUF files that llama.cpp wrote, against transformers and against llama.cpp itself. See llama_cpp.py."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from make_expected_logits import KEPT, TESTS, TOKENS, VARIANTS, load, transformers_logits
from random_models import relative_error
from transformers import AutoTokenizer

if not {"LLAMA_CPP_SOURCE", "LLAMA_CPP_BIN"} <= os.environ.keys():
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)

from llama_cpp import (
    PROGRAMS,
    SOURCE,
    convert,
    convert_folder,
    gguf,
    logits_for_text,
    logits_for_variant,
    run,
    tolerance,
)
from test_quantized_folders import write_quantized  # after llama_cpp, which chooses the gguf package

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")
DEVICES = ["reference", "cpu"]
PROMPT = (
    "The taruca is a deer of the high Andes. It lives in small herds, and feeds on the plants that grow near"
)


def taruca_logits(model, tokens, folder, *flags):
    path = folder / "logits.npy"
    listed = ",".join(map(str, tokens))
    run(TARUCA, "logits", model, "--tokens", listed, "--kv", "f32", "-t", 1, "-o", path, *flags)
    return np.load(path)


def worst_error(variant, model, folder, expected, rows=KEPT):
    runs = [
        taruca_logits(model, TOKENS, folder, "--device", device, *variant.flags, *variant.widened)
        for device in variant.exact_devices
    ]
    return max(relative_error(logits[rows], expected) for logits in runs)


def trunk_depth(report):
    settings = report["settings"]
    family = settings["general.architecture"]
    return settings[f"{family}.block_count"] - settings.get(f"{family}.nextn_predict_layers", 0)


def trunk_shapes(report):
    """With fused experts in their two halves, and no keys or values for the layers that share a cache."""
    shapes, settings = {}, report["settings"]
    sharing = trunk_depth(report) - settings.get("gemma3n.attention.shared_kv_layers", 0)
    for tensor in report["tensors"]:
        name, shape = tensor["name"], tensor["shape"]
        end = sharing if ".attn_k" in name or ".attn_v" in name else trunk_depth(report)
        if name.startswith("blk.") and int(name.split(".")[1]) >= end:
            continue
        if "gate_up_exps" in name:
            shapes |= {
                name.replace("gate_up", half): [shape[0], shape[1] // 2, shape[2]] for half in ["gate", "up"]
            }
        else:
            shapes[name] = shape
    return shapes


def same_setting(ours, theirs):
    """One value stands for a list of it, and a list may go on for an MTP head."""
    if isinstance(ours, str):
        return ours == theirs
    if np.ndim(ours) and None in ours:  # an infinity
        return np.allclose(np.float64(ours), np.float64(theirs), equal_nan=True)
    return np.allclose(ours, theirs[: len(ours)] if np.ndim(ours) and np.ndim(theirs) else theirs)


@pytest.fixture(scope="module", params=[name for name in VARIANTS if not VARIANTS[name].not_convertible])
def converted(request, tmp_path_factory):
    """A variant, its folder and its GGUF file."""
    variant = VARIANTS[request.param]
    return variant, *convert(variant, tmp_path_factory.mktemp(variant.name))


def test_a_converted_model_matches_its_folder(converted, tmp_path):
    variant, source, model = converted
    if variant.lost_in_conversion:
        pytest.skip(f"the converter drops {variant.lost_in_conversion}")
    errors = [worst_error(variant, one, tmp_path, variant.expected_logits()) for one in (source, model)]
    print(f"\n{variant.name}: folder {errors[0]:.1e}, converted {errors[1]:.1e}")
    assert max(errors) < 1e-4

    inspected = [
        subprocess.run([TARUCA, "inspect", one, "--json"], capture_output=True) for one in (source, model)
    ]
    assert not any(b"has no use for" in result.stderr for result in inspected)
    ours, theirs = (json.loads(result.stdout) for result in inspected)
    assert trunk_shapes(ours) == trunk_shapes(theirs)
    assert trunk_depth(ours) == trunk_depth(theirs)
    shared = [key for key in ours["settings"].keys() & theirs["settings"].keys() if "block_count" not in key]
    assert len(shared) >= 6
    for key in shared:
        assert same_setting(ours["settings"][key], theirs["settings"][key]), key


def test_a_converted_model_matches_llama_cpp(converted, tmp_path):
    variant, _, model = converted
    if variant.llama_cpp_differs:
        pytest.skip(variant.llama_cpp_differs)
    error = worst_error(variant, model, tmp_path, logits_for_variant(variant, model, tmp_path), slice(None))
    print(f"\n{variant.name}: llama.cpp {error:.1e}")
    assert error < tolerance(variant)


@pytest.mark.parametrize(("name", "fused"), [("qwen2", "attn_qkv.bias"), ("qwen3moe", "attn_qkv.weight")])
def test_a_fused_qkv_matches_transformers(name, fused, tmp_path):
    _, model = convert(VARIANTS[name], tmp_path, fuse_qkv=True)
    assert fused in run(TARUCA, "inspect", model)
    assert worst_error(VARIANTS[name], model, tmp_path, VARIANTS[name].expected_logits()) < 1e-4


def test_qwen4exp_with_its_merged_matrices(tmp_path):
    variant = dataclasses.replace(VARIANTS["qwen4exp"], converter={"no_mtp": True})
    _, model = convert(variant, tmp_path)
    assert "attn_qkv_gate" in run(TARUCA, "inspect", model, "--json")
    assert worst_error(variant, model, tmp_path, variant.expected_logits()) < 1e-4


@pytest.mark.parametrize(("name", "form"), [("deepseek-v4", "deepseek-v4"), ("llama", "fp8-tensor")])
def test_a_quantized_folder_converts(name, form, tmp_path):
    """The converter needs DeepSeek V4's experts in MXFP4, and by default keeps FP8 that has one scale."""
    source, _ = write_quantized(tmp_path / "source", VARIANTS[name], form)
    model = convert_folder(VARIANTS[name], source, gguf.LlamaFileType.GUESSED)
    assert {tensor.tensor_type.name for tensor in gguf.GGUFReader(model).tensors} & {"MXFP4", "F8_E4M3"}
    found, expected = (
        taruca_logits(one, TOKENS, tmp_path, "--device", "reference") for one in (model, source)
    )
    print(f"\n{name}: {relative_error(found, expected):.1e}")
    assert relative_error(found, expected) < 2**-8 * 8  # the folder's FP8 is rounded to q8_0


def test_llama4_past_the_chunk_that_its_files_leave_unsaid(tmp_path):
    config = VARIANTS["llama4"].config | {"max_position_embeddings": 8448}
    variant = dataclasses.replace(VARIANTS["llama4"], config=config, context=8448)
    source, model = convert(variant, tmp_path)
    tokens = np.random.RandomState(0).randint(config["vocab_size"], size=8300).tolist()
    found = taruca_logits(model, tokens, tmp_path)[8100:]
    errors = [
        relative_error(found, expected[8100:])
        for expected in (
            transformers_logits(source, tokens),
            logits_for_variant(variant, model, tmp_path, tokens),
        )
    ]
    print(f"\ntransformers {errors[0]:.1e}, llama.cpp {errors[1]:.1e}")
    assert max(errors) < 1e-3


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a trained model, and its f16 GGUF."""
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    converted = tmp_path_factory.mktemp("trained") / "f16.gguf"
    run(sys.executable, f"{SOURCE}/convert_hf_to_gguf.py", folder, "--outtype", "f16", "--outfile", converted)
    return Path(folder), converted


def mean_divergence(logits, expected):
    ours, theirs = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in np.float64([logits, expected]))
    return (np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()


def test_a_trained_model_matches_transformers(trained, tmp_path):
    tokens, _ = logits_for_text(trained[1], PROMPT, tmp_path)
    expected = transformers_logits(trained[0], tokens)
    for model in trained:
        for device in DEVICES:
            error = relative_error(taruca_logits(model, tokens, tmp_path, "--device", device), expected)
            print(f"{model.suffix or 'folder'} on {device}: {error:.1e}")
            assert error < 1e-4


# llama.cpp rounds activations to 8 bits, so the logits cannot agree exactly.
@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "q4_k_m"])
def test_a_quantized_model_agrees_with_llama_cpp(trained, kind, tmp_path):
    model = tmp_path / f"{kind}.gguf"
    run(f"{PROGRAMS}/llama-quantize", trained[1], model, kind, 1)
    tokens, expected = logits_for_text(model, PROMPT, tmp_path)
    for device in DEVICES:
        logits = taruca_logits(model, tokens, tmp_path, "--device", device)
        divergence = mean_divergence(logits, expected)
        same = (logits.argmax(axis=1) == expected.argmax(axis=1)).sum()
        print(
            f"{kind} on {device}: KL divergence {divergence:.4f}, same top token at {same} of {len(tokens)}"
        )
        assert divergence < 0.01


def test_gpt2_gives_transformers_text(tmp_path):
    folder = snapshot_download(
        "openai-community/gpt2", allow_patterns=["*.json", "merges.txt", "model.safetensors"]
    )
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = load(folder).generate(
        **tokenizer(PROMPT, return_tensors="pt"), max_new_tokens=48, do_sample=False
    )
    tokens = tokens[0].tolist()
    expected = transformers_logits(folder, tokens)
    converted = tmp_path / "f32.gguf"
    saved = tmp_path / "saved"  # without the published folder's masks, which the converter refuses
    load(folder).save_pretrained(saved)
    tokenizer.save_pretrained(saved)
    run(sys.executable, f"{SOURCE}/convert_hf_to_gguf.py", saved, "--outtype", "f32", "--outfile", converted)
    for model in (folder, converted):
        text = run(TARUCA, "run", model, "--raw", "-p", PROMPT, "-n", 48, "--temp", 0, "-t", 1)
        error = relative_error(taruca_logits(model, tokens, tmp_path), expected)
        print(f"\n{Path(model).suffix or 'folder'}: {error:.1e} {text!r}")
        assert text.removesuffix("\n") == tokenizer.decode(tokens).removeprefix(PROMPT).removesuffix("\n")
        assert error < 1e-4
