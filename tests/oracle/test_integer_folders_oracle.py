"""Folders of integers, against the libraries that write them.

Needs auto-gptq, autoawq, compressed-tensors, mlx-lm and, away from a Mac, mlx-cpu. The first two are read as
single files, since their packages no longer import beside a current transformers.
"""

import os
import runpy
import subprocess
import sys
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS / "e2e"))

from integer_folders import FORMS  # noqa: E402
from random_models import TOKENS, random_weights, relative_error, write_folder  # noqa: E402
from test_integer_folders import logits, model_named  # noqa: E402

TARUCA = os.environ.get("TARUCA", TESTS.parent / "build" / "taruca")
SHAPE = (64, 384)


def taruca(*arguments):
    subprocess.run([TARUCA, *map(str, arguments)], check=True)


def source_file(package, path):
    return runpy.run_path(str(distribution(package).locate_file(path)))


def as_torch(array):
    tensor = torch.from_numpy(np.ascontiguousarray(array))
    return (
        tensor.view(torch.bfloat16).float()
        if array.dtype == np.uint16
        else tensor.float()
        if array.dtype == np.float16
        else tensor
    )


def by_auto_gptq(form, stored):
    layer_type = source_file("auto-gptq", "auto_gptq/nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]
    layer = layer_type(form.bits, form.group, SHAPE[1], SHAPE[0], False, weight_dtype=torch.float32)
    layer.load_state_dict({name: as_torch(array) for name, array in stored.items()})
    return layer(torch.eye(SHAPE[1])).T.numpy()


def by_autoawq(form, stored):
    dequantize = source_file("autoawq", "awq/utils/packing_utils.py")["dequantize_gemm"]
    return dequantize(
        *(as_torch(stored[name]) for name in ("qweight", "qzeros", "scales")), 4, form.group
    ).T.numpy()


def by_compressed_tensors(form, stored):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    weights = QuantizationArgs(num_bits=form.bits, symmetric=form.symmetric, group_size=form.group)
    tensors = {name: as_torch(array) for name, array in stored.items()}
    compressor = BaseCompressor.get_value_from_registry(form.method)
    return compressor.decompress(tensors, QuantizationScheme(targets=["Linear"], weights=weights))[
        "weight"
    ].numpy()


def by_mlx(form, stored):
    import mlx.core as mx

    parts = (mx.array(as_torch(stored[name]).numpy()) for name in ("scales", "biases"))
    return np.array(mx.dequantize(mx.array(stored["weight"]), *parts, form.group, form.bits))


LIBRARIES = {"gptq": by_auto_gptq, "awq": by_autoawq, "mlx": by_mlx}
# AutoGPTQ is older than the second format, and compressed-tensors has dropped g_idx.
UNPACKED = {name: form for name, form in FORMS.items() if name not in ("gptq-v2", "packed-ordered")}


@pytest.mark.parametrize("form", UNPACKED.values(), ids=UNPACKED)
def test_each_library_unpacks_the_same_weights(form):
    stored, weight = form.pack("layer", SHAPE)
    assert np.array_equal(LIBRARIES.get(form.method, by_compressed_tensors)(form, stored), weight)


MLX_MODELS = (
    "llama mistral mixtral qwen2 qwen2moe qwen3 qwen3moe phi3 gemma2 gemma3 granite smollm3 olmoe glm4moe"
)


def as_published(name):
    """mlx-lm has defaults of its own, no soft cap for Gemma 3, and only the published layout of Qwen3.5."""
    config, weights = model_named(name)
    if name == "granite":  # its recipe for this one has groups of 64
        config = config | {"intermediate_size": 128}
        weights = random_weights(config)
    if name.startswith("qwen35"):
        text = config.get("text_config", config)
        config = {"model_type": text["model_type"].removesuffix("_text"), "text_config": text}
        for block in {key.partition("experts.0.")[0] for key in weights if "experts.0." in key}:
            gate, up, down = (
                np.stack(
                    [
                        weights.pop(f"{block}experts.{index}.{part}_proj.weight")
                        for index in range(text["num_experts"])
                    ]
                )
                for part in ("gate", "up", "down")
            )
            weights |= {
                block + "experts.gate_up_proj": np.hstack([gate, up]),
                block + "experts.down_proj": down,
            }
        return config, weights
    whole = transformers.AutoConfig.for_model(**config).to_dict()
    rope = {
        key: value
        for key, value in whole.pop("rope_parameters").items()
        if key in ("rope_theta", "partial_rotary_factor")
    }
    whole = {key: value for key, value in whole.items() if value is not None} | rope | config
    return whole | {"rope_scaling": None} | (
        {"final_logit_softcapping": None} if name == "gemma3" else {}
    ), weights


@pytest.mark.parametrize("name", [*MLX_MODELS.split(), "qwen3next", "qwen35", "qwen35moe"])
def test_a_folder_that_mlx_lm_wrote_gives_its_logits(tmp_path, name):
    import mlx.core as mx
    from mlx_lm.utils import load_model, quantize_model, save_config, save_model

    model, config = load_model(write_folder(tmp_path / "plain", *as_published(name)))
    model.set_dtype(mx.bfloat16)
    model, config = quantize_model(model, config, 32, 4)
    save_model(tmp_path / "packed", model)
    save_config(config, tmp_path / "packed" / "config.json")
    model.set_dtype(mx.float32)
    expected = np.array(model(mx.array([TOKENS[:12]]))[0])
    assert relative_error(logits(taruca, tmp_path / "packed"), expected) < 1e-4
