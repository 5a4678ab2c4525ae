"""GGUF files that llama.cpp wrote, against transformers and against llama.cpp itself.

LLAMA_CPP_SOURCE names a checkout of llama.cpp, for its converter, and LLAMA_CPP_BIN its programs' folder.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import snapshot_download
from make_expected_logits import TESTS, transformers_logits
from random_models import CONFIGS, KEPT, TOKENS, relative_error, write_folder
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

SOURCE, PROGRAMS = os.environ.get("LLAMA_CPP_SOURCE"), os.environ.get("LLAMA_CPP_BIN")
if not (SOURCE and PROGRAMS):
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)
sys.path[:0] = [SOURCE, f"{SOURCE}/gguf-py"]

import gguf  # noqa: E402
from conversion import get_model_class  # noqa: E402

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")
DEVICES = ["reference", "cpu"]
PROMPT = (
    "The taruca is a deer of the high Andes. It lives in small herds, and feeds on the plants that grow near"
)

# The converter drops what sets these apart: a window, YaRN's magnitude, or norm_topk_prob = false.
LOST_IN_CONVERSION = {"mistral", "ministral", "qwen2-window", "qwen3moe-dense-layer"}
LOST_IN_CONVERSION |= {"llama-yarn-mscale", "qwen3-yarn-magnitude"}
CONVERTIBLE = [name for name in CONFIGS if name not in LOST_IN_CONVERSION]


def run(*command):
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def taruca_logits(model, tokens, folder, *flags):
    path = folder / "logits.npy"
    run(TARUCA, "logits", model, "--tokens", ",".join(map(str, tokens)), "--kv", "f32", "-o", path, *flags)
    return np.load(path)


def convert_random_model(name, folder, **options):
    architecture = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[CONFIGS[name]["model_type"]]
    source = write_folder(folder / "source", CONFIGS[name] | {"architectures": [architecture]})
    path = folder / "model.gguf"
    converter = get_model_class(architecture)(source, gguf.LlamaFileType.ALL_F32, path, eager=True, **options)
    converter.set_vocab = converter._set_vocab_none  # the folder has no tokenizer
    converter.write()
    return source, path


def assert_matches_transformers(name, model, folder):
    expected = np.load(TESTS / "data" / "logits" / f"{name}.npy")
    for device in DEVICES:
        error = relative_error(taruca_logits(model, TOKENS, folder, "--device", device)[KEPT], expected)
        print(f"{name} on {device}: {error:.1e}")
        assert error < 1e-3


@pytest.mark.parametrize("name", CONVERTIBLE)
def test_a_converted_model_matches_transformers_and_our_mapping(name, tmp_path):
    source, converted = convert_random_model(name, tmp_path)
    assert_matches_transformers(name, converted, tmp_path)

    ours, theirs = (json.loads(run(TARUCA, "inspect", model, "--json")) for model in (source, converted))
    shapes = [{tensor["name"]: tensor["shape"] for tensor in report["tensors"]} for report in (ours, theirs)]
    assert shapes[0] == shapes[1]
    shared = ours["settings"].keys() & theirs["settings"].keys()
    assert len(shared) >= 8
    for key in shared:
        assert ours["settings"][key] == pytest.approx(theirs["settings"][key]), key


@pytest.mark.parametrize(("name", "fused"), [("qwen2", "attn_qkv.bias"), ("qwen3moe", "attn_qkv.weight")])
def test_a_fused_qkv_matches_transformers(name, fused, tmp_path):
    _, converted = convert_random_model(name, tmp_path, fuse_qkv=True)
    assert fused in run(TARUCA, "inspect", converted)
    assert_matches_transformers(name, converted, tmp_path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder of a trained model, and its f16 GGUF."""
    folder = snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    converted = tmp_path_factory.mktemp("trained") / "f16.gguf"
    run(sys.executable, f"{SOURCE}/convert_hf_to_gguf.py", folder, "--outtype", "f16", "--outfile", converted)
    return Path(folder), converted


def llama_cpp_logits(model, folder):
    run(f"{PROGRAMS}/llama-results", "-m", model, "-p", PROMPT, "-t", 1, "-o", folder / "results.gguf")
    results = {tensor.name: tensor.data for tensor in gguf.GGUFReader(folder / "results.gguf").tensors}
    return results["tokens"].tolist(), results["logits"].reshape(len(results["tokens"]), -1)


def mean_divergence(logits, expected):
    ours, theirs = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in np.float64([logits, expected]))
    return (np.exp(theirs) * (theirs - ours)).sum(axis=1).mean()


def test_a_trained_model_matches_transformers(trained, tmp_path):
    tokens, _ = llama_cpp_logits(trained[1], tmp_path)
    expected = transformers_logits(trained[0], tokens)
    for model in trained:
        for device in DEVICES:
            error = relative_error(taruca_logits(model, tokens, tmp_path, "--device", device), expected)
            print(f"{model.suffix or 'folder'} on {device}: {error:.1e}")
            assert error < 1e-3


# llama.cpp rounds activations to 8 bits, so the logits cannot agree exactly.
@pytest.mark.parametrize("kind", ["q8_0", "q4_0", "q4_k_m"])
def test_a_quantized_model_agrees_with_llama_cpp(trained, kind, tmp_path):
    model = tmp_path / f"{kind}.gguf"
    run(f"{PROGRAMS}/llama-quantize", trained[1], model, kind, 1)
    tokens, expected = llama_cpp_logits(model, tmp_path)
    for device in DEVICES:
        logits = taruca_logits(model, tokens, tmp_path, "--device", device)
        divergence = mean_divergence(logits, expected)
        same = (logits.argmax(axis=1) == expected.argmax(axis=1)).sum()
        print(
            f"{kind} on {device}: KL divergence {divergence:.4f}, same top token at {same} of {len(tokens)}"
        )
        assert divergence < 0.01
