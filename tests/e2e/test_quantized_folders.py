"""Folders with FP8 and NVFP4 weights, against the same folders dequantized by numpy."""

import json
import platform
import re
from dataclasses import replace

import gguf
import numpy as np
import pytest
from families import VARIANTS
from random_adapters import write_gguf
from random_models import TOKENS, relative_error, write_folder

Q8_0 = gguf.GGMLQuantizationType.Q8_0
CODES = np.arange(127)
E4M3 = np.where(CODES < 8, CODES / 512, (8 + CODES % 8) * 2.0 ** (CODES // 8 - 10))
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def round_to(levels, values, sign_bit):
    """Returns the codes, and the values that they stand for."""
    codes = np.searchsorted((levels[1:] + levels[:-1]) / 2, np.abs(values))
    return (codes + sign_bit * (values < 0)).astype(np.uint8), np.copysign(levels[codes], values)


def fp8(block, suffix="_scale", shape=None):
    def pack(name, weight):
        rows, columns = (size or whole for size, whole in zip(block, weight.shape, strict=True))
        grid = (-(-weight.shape[0] // rows), -(-weight.shape[1] // columns))
        scales = np.float32(np.abs(weight).max() / 448 * np.random.RandomState(0).uniform(1, 9, grid))
        spread = np.kron(scales, np.ones((rows, columns)))[: weight.shape[0], : weight.shape[1]]
        codes, values = round_to(E4M3, weight / spread, 128)
        stored = {
            name: ("F8_E4M3", codes),
            name + suffix: ("F32", scales if shape is None else scales.reshape(shape)),
        }
        if block == (0, 0):
            stored[name.replace(".weight", ".input_scale")] = ("F32", np.float32([1]))
        return stored, values * spread

    return pack


def nvfp4(compressed_tensors):
    def pack(name, weight):
        runs = weight.reshape(len(weight), -1, 16)
        whole = np.float32(np.abs(weight).max() / 6 / 448)
        scale_codes, scales = round_to(E4M3, np.abs(runs).max(axis=2) / 6 / whole, 128)
        codes, values = round_to(E2M1, runs / (scales[..., None] * whole), 8)
        packed = (codes[..., 0::2] | codes[..., 1::2] << 4).reshape(len(weight), -1)
        stored = {
            name + "_packed" * compressed_tensors: ("U8", packed),
            name + "_scale": ("F8_E4M3", scale_codes),
        }
        if compressed_tensors:
            stored[name + "_global_scale"] = ("F32", np.float32([1 / whole]))
        else:
            stored[name + "_scale_2"] = ("F32", np.array(whole))
        return stored, (values * scales[..., None] * whole).reshape(weight.shape)

    return pack


def as_deepseek_v4(name, weight):
    """Experts in MXFP4 and the rest in FP8, with a power of two for each scale, under its own name."""
    is_expert = ".experts." in name
    levels, runs = (
        (E2M1, weight.reshape(len(weight), -1, 32)) if is_expert else (E4M3, weight.reshape(1, 1, -1))
    )
    powers = np.ceil(np.log2(np.abs(runs).max(axis=2, keepdims=True) / levels[-1]))
    codes, values = round_to(levels, runs / 2**powers, 8 if is_expert else 128)
    codes = codes.reshape(weight.shape)
    stored = {
        name: ("I8", codes[:, 0::2] | codes[:, 1::2] << 4) if is_expert else ("F8_E4M3", codes),
        name.replace(".weight", ".scale"): ("F8_E8M0", np.uint8(powers[..., 0] + 127)),
    }
    return stored, (values * 2**powers).reshape(weight.shape)


def compressed(form, **weights):
    groups = {"group_0": {"weights": {"type": "float"} | weights}}
    return {"quant_method": "compressed-tensors", "format": form, "config_groups": groups}


FORMS = {
    "fp8-tensor": ({"quant_method": "fp8"}, fp8((0, 0), shape=())),
    "fp8-blocks": ({"quant_method": "fp8", "weight_block_size": [48, 40]}, fp8((48, 40), "_scale_inv")),
    "fp8-channel": (compressed("float-quantized", strategy="channel", num_bits=8), fp8((1, 0))),
    "fp8-compressed-blocks": (compressed("float-quantized", block_structure=[24, 48]), fp8((24, 48))),
    "nvfp4-modelopt": ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, nvfp4(False)),
    "nvfp4-compressed": (compressed("nvfp4-pack-quantized"), nvfp4(True)),
}


def write_quantized(folder, variant, form, change=None):
    """Returns the folder, and the weights that it stands for."""
    quantization, pack = FORMS.get(form, ({"quant_method": "fp8"}, as_deepseek_v4))
    stored, weights = {}, variant.weights()
    for name, weight in weights.items():
        is_projection = (
            re.search(r"((?<!weights)_proj|\.w[123]|\.w[qo]_a)\.weight", name)
            and weight.shape[1] % (64 if "nvfp4" in form else 1) == 0
        )
        kind = "I64" if weight.dtype == np.int64 else "F32"
        tensors, values = pack(name, weight) if is_projection else ({name: (kind, weight)}, weight)
        stored |= tensors
        weights[name] = values.astype(weight.dtype)
    header, data = {}, b""
    for name, (kind, array) in (stored | (change or {})).items():
        header[name] = {
            "dtype": kind,
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    write_folder(folder, variant.config | {"quantization_config": quantization}, {})
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    return folder, weights


def logits(taruca, model, *flags):
    tokens, path = ",".join(map(str, TOKENS[:20])), model.with_suffix(".npy")
    taruca("logits", model, "--tokens", tokens, "-o", path, "--kv", "f32", "--device", "reference", *flags)
    return np.load(path)


@pytest.mark.parametrize("name", ["llama-biases", "qwen3moe", "phi3"])
@pytest.mark.parametrize("form", FORMS)
def test_a_quantized_folder_matches_its_dequantized_weights(taruca, tmp_path, name, form):
    folder, weights = write_quantized(tmp_path / "quantized", VARIANTS[name], form)
    if "fp8" in form:
        weights |= {key: as_q8_0(weight) for key, weight in weights.items() if key.endswith("proj.weight")}
    expected = logits(taruca, write_folder(tmp_path / "plain", VARIANTS[name].config, weights))
    assert relative_error(logits(taruca, folder), expected) < 1e-4
    types = {tensor["type"] for tensor in json.loads(taruca("inspect", folder, "--json").stdout)["tensors"]}
    assert types == {"f32", "q8_0" if "fp8" in form else "nvfp4"}


def test_a_gguf_file_may_keep_fp8(taruca, tmp_path):
    """As llama.cpp's converter leaves a weight that has one scale."""
    plain, name = tmp_path / "plain.gguf", "blk.1.ffn_up.weight"
    taruca("convert", VARIANTS["llama"].write(tmp_path / "model"), plain, "--type", "f32", "-t", 1)
    reader = gguf.GGUFReader(plain)
    settings = {key: field.contents() for key, field in reader.fields.items() if key.startswith("llama.")}
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    scale = np.float32([np.abs(tensors[name]).max() / 448])
    codes, values = round_to(E4M3, tensors[name] / scale, 128)
    write_gguf(tmp_path / "wide.gguf", "llama", settings, tensors | {name: np.float32(values) * scale})
    tensors |= {name: codes.view(np.int8), "blk.1.ffn_up.scale": scale}
    narrow = write_gguf(tmp_path / "narrow.gguf", "llama", settings, tensors)
    (stored,) = (tensor for tensor in gguf.GGUFReader(narrow, "r+").tensors if tensor.name == name)
    stored.field.parts[4][0] = 43  # the type, which the gguf package may not know yet
    assert relative_error(logits(taruca, narrow), logits(taruca, tmp_path / "wide.gguf")) < 1e-4


@pytest.mark.parametrize("family", ["llama", "qwen3moe"])
def test_fp8_takes_a_byte_on_the_cpu_and_has_the_bits_of_f16(taruca, tmp_path, family):
    plain = tmp_path / "plain.gguf"
    taruca("convert", VARIANTS[family].write(tmp_path / "model"), plain, "--type", "f32", "-t", 1)
    reader = gguf.GGUFReader(plain)
    settings = {key: field.contents() for key, field in reader.fields.items() if key.startswith(family)}
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    rounded = {name: round_to(E4M3, array, 128) for name, array in tensors.items() if array.ndim > 1}
    halves = {name: np.float16(values) for name, (_, values) in rounded.items()}
    wide = write_gguf(tmp_path / "wide.gguf", family, settings, tensors | halves)
    stored = {name: codes.view(np.int8) for name, (codes, _) in rounded.items()}
    narrow = write_gguf(tmp_path / "narrow.gguf", family, settings, tensors | stored)
    for tensor in gguf.GGUFReader(narrow, "r+").tensors:
        if tensor.name in stored:
            tensor.field.parts[4][0] = 43

    def on_cpu(model):
        path = model.with_suffix(".npy")
        taruca("logits", model, "--tokens", ",".join(map(str, TOKENS[:20])), "-o", path, "--device", "cpu")
        placement = json.loads(taruca("inspect", model, "--json", "--device", "cpu").stdout)["placement"]
        return np.load(path), placement["weight_bytes"]

    (found, narrow_bytes), (expected, wide_bytes) = on_cpu(narrow), on_cpu(wide)
    assert expected.std() > 0
    assert (found == expected).all()
    if platform.machine() == "x86_64":
        assert wide_bytes - narrow_bytes > 0.9 * sum(codes.size for codes in stored.values())


def test_deepseek_v4_as_it_is_published(taruca, tmp_path):
    variant = VARIANTS["deepseek-v4"]
    folder, weights = write_quantized(tmp_path / "quantized", variant, "deepseek-v4")
    is_fp8 = re.compile(r"(shared_experts\.w.|w[qo]_a)\.weight").search
    weights |= {key: as_q8_0(weight) for key, weight in weights.items() if is_fp8(key)}
    expected = logits(taruca, write_folder(tmp_path / "plain", variant.config, weights))
    assert relative_error(logits(taruca, folder), expected) < 1e-4
    types = {tensor["type"] for tensor in json.loads(taruca("inspect", folder, "--json").stdout)["tensors"]}
    assert types == {"f32", "q8_0", "mxfp4"}


def test_stacked_experts_each_have_a_scale_which_joins_the_models_own(taruca, tmp_path):
    def widen(config):
        shapes = {name: weight.shape for name, weight in VARIANTS["gemma4-experts"].weights().items()}
        wider = {"experts.down_proj": (6, 64, 64), "experts.gate_up_proj": (6, 128, 64)}
        return {name: wider.get(name.split(".", 3)[-1], shape) for name, shape in shapes.items()}

    base = VARIANTS["gemma4-experts"]
    variant = replace(base, config=base.config | {"moe_intermediate_size": 64}, shapes=widen)
    stored, dequantized = {}, {}
    for name, stack in variant.weights().items():
        if stack.ndim == 3:
            packs = [nvfp4(False)(name, matrix * (1 + index)) for index, matrix in enumerate(stack)]
            for key, (kind, _) in packs[0][0].items():
                stored[key] = (kind, np.stack([tensors[key][1] for tensors, _ in packs]))
            dequantized[name] = np.float32([values for _, values in packs])
    assert len(dequantized) == 8
    folder, weights = write_quantized(tmp_path / "quantized", variant, "nvfp4-modelopt", stored)
    expected = logits(taruca, write_folder(tmp_path / "plain", variant.config, weights | dequantized))
    assert relative_error(logits(taruca, folder), expected) < 1e-4


def test_inklings_experts_have_a_largest_value_and_a_denominator(taruca, tmp_path):
    variant, stored, dequantized = VARIANTS["inkling2"], {}, {}
    for name, stack in variant.weights().items():
        if "experts" in name:
            packs = [nvfp4(False)(name, matrix * (1 + index)) for index, matrix in enumerate(stack)]
            for key, (kind, _) in packs[0][0].items():
                stored[key] = (kind, np.stack([tensors[key][1] for tensors, _ in packs]))
            stored[name + "_amax"] = ("F32", stored.pop(name + "_scale_2")[1] * 2688)
            stored[name + "_outer_scale_denominator"] = ("F32", np.float32([2688]))
            dequantized[name] = np.float32([values for _, values in packs])
    assert len(dequantized) == 4
    folder, weights = write_quantized(tmp_path / "quantized", variant, "nvfp4-modelopt", stored)
    expected = logits(taruca, write_folder(tmp_path / "plain", variant.config, weights | dequantized))
    assert relative_error(logits(taruca, folder), expected) < 1e-4


def as_q8_0(weight):
    return gguf.dequantize(gguf.quantize(weight, Q8_0), Q8_0)


def test_q8_0_adds_little_to_the_error_of_fp8():
    weight = np.float32(np.random.RandomState(0).standard_t(6, (128, 1024)))
    values = np.float32(fp8((0, 0))("w", weight)[1])
    assert np.square(as_q8_0(values) - weight).mean() < 1.1 * np.square(values - weight).mean()


@pytest.mark.parametrize(
    ("quantization", "words"),
    [
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "gptq, with marlin"),
        ({"quant_method": "awq", "version": "GEMV"}, "awq, with GEMV"),
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        (compressed("marlin-24"), "marlin-24"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        (
            compressed("dense") | {"transform_config": {"config_groups": {"u": {"type": "hadamard"}}}},
            "transform",
        ),
    ],
)
def test_other_methods_are_refused_by_name(taruca, tmp_path, quantization, words):
    VARIANTS["llama"].write(tmp_path, {"quantization_config": quantization})
    assert words in taruca("logits", tmp_path, "--tokens", "1", "-o", tmp_path / "no", status=1).stderr


@pytest.mark.parametrize(
    ("form", "suffix", "tensor"),
    [
        ("fp8-blocks", "weight_scale_inv", ("F32", np.ones((5, 3), np.float32))),
        ("fp8-channel", "weight_zero_point", ("F32", np.ones((128, 1), np.float32))),
        ("nvfp4-modelopt", "weight_scale", ("F8_E4M3", np.ones((128, 8), np.uint8))),
        ("nvfp4-modelopt", "weight_scale_2", ("F32", np.ones(2, np.float32))),
    ],
)
def test_scales_that_do_not_fit_are_named(taruca, tmp_path, form, suffix, tensor):
    write_quantized(tmp_path, VARIANTS["llama"], form, {f"model.layers.0.self_attn.q_proj.{suffix}": tensor})
    error = taruca("logits", tmp_path, "--tokens", "1", "-o", tmp_path / "no", status=1).stderr
    assert "layers.0.self_attn.q_proj.weight" in error
