"""GPTQ, AWQ, compressed-tensors and MLX folders, against the same folders in floats."""

import json
import re

import gguf
import numpy as np
import pytest
from families import ALL_VARIANTS as VARIANTS
from integer_folders import FORMS, Form, pack_weights, write_stored
from random_models import LLAMA, TOKENS, random_tensor, random_weights, relative_error, write_folder

WIDE = LLAMA | {"hidden_size": 128, "intermediate_size": 384, "num_hidden_layers": 1}
QUERIES = "model.layers.0.self_attn.q_proj."


def logits(taruca, model, device="reference", *flags):
    tokens, path = ",".join(map(str, TOKENS[:12])), model.with_suffix(".npy")
    taruca("logits", model, "--tokens", tokens, "-o", path, "--kv", "f32", "--device", device, *flags)
    return np.load(path)


def refusal(taruca, model):
    return taruca("logits", model, "--tokens", "1", "-o", model / "no", "--device", "cpu", status=1).stderr


def model_named(name):
    """Returns a config and weights. Qwen3.5's value heads, whose columns move, become whole blocks."""
    config, weights = VARIANTS[name].config, VARIANTS[name].weights()
    if not name.startswith("qwen35"):
        return config, weights
    for key, weight in weights.items():
        if "linear_attn" in key:
            weights[key] = random_tensor(
                key, [{160: 256, 96: 192, 16: 32}.get(size, size) for size in weight.shape]
            )
    if "text_config" in config:
        return config | {"text_config": config["text_config"] | {"linear_value_head_dim": 32}}, weights
    return config | {"linear_value_head_dim": 32}, weights


def expect_the_same_logits(taruca, folder, plain):
    expected = logits(taruca, plain)
    assert relative_error(logits(taruca, folder), expected) < 1e-4
    # The CPU rounds inputs to 8 bits. Those of another order would be off by about 4.
    assert np.median(np.abs(logits(taruca, folder, "cpu") - expected)) < 0.03 * expected.std()


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_folder_of_integers_is_held_as_it_is(taruca, tmp_path, form):
    stored, weights = pack_weights(random_weights(WIDE), form)
    folder = write_stored(tmp_path / "packed", WIDE | form.config, stored)
    expect_the_same_logits(taruca, folder, write_folder(tmp_path / "plain", WIDE, weights))
    tensors = json.loads(taruca("inspect", folder, "--json").stdout)["tensors"]
    assert {tensor["type"] for tensor in tensors} == {"f32", form.held_as}


@pytest.mark.parametrize("name", ["llama-biases", "phi3", "mixtral", "qwen35"])
def test_activation_order_follows_a_weight_that_is_cut_stacked_or_rearranged(taruca, tmp_path, name):
    config, weights = model_named(name)
    form = FORMS["gptq-ordered"]
    stored, weights = pack_weights(weights, form)
    folder = write_stored(tmp_path / "packed", config | form.config, stored)
    expect_the_same_logits(taruca, folder, write_folder(tmp_path / "plain", config, weights))


def test_quantizing_spares_the_same_inputs_in_activation_order(taruca, tmp_path):
    form, weights = Form("gptq", 8, 32, "int8_32"), random_weights(WIDE)
    weights["model.layers.0.post_attention_layernorm.weight"][::7] *= 10
    stored, weights = pack_weights(weights, form)
    # Whole groups change places, so every block keeps its values.
    for name, tensor in stored.items():
        if name.endswith((".g_idx", ".scales", ".qzeros")):
            stored[name] = tensor[::-1]
    folder = write_stored(tmp_path / "packed", WIDE | FORMS["gptq-ordered"].config, stored)
    plain = write_folder(tmp_path / "plain", WIDE, weights)
    ordered, usual = (logits(taruca, model, "reference", "--quant", "q4_0") for model in (folder, plain))
    assert relative_error(ordered, usual) < 1e-4


def test_kimi_as_it_is_published_has_only_its_experts_packed(taruca, tmp_path):
    config, weights = model_named("kimi-k2.5")
    packed, experts = pack_weights(
        {name: weight for name, weight in weights.items() if ".experts." in name}, FORMS["packed"]
    )
    assert any(name.endswith("weight_packed") for name in packed)
    stored = {name: weight for name, weight in weights.items() if name not in experts} | packed
    folder = write_stored(
        tmp_path / "packed", config | {"text_config": config["text_config"] | FORMS["packed"].config}, stored
    )
    expect_the_same_logits(taruca, folder, write_folder(tmp_path / "plain", config, weights | experts))


def test_awqs_scaled_activations_are_refused(taruca, tmp_path):
    stored = pack_weights(random_weights(WIDE), FORMS["awq"])[0] | {
        "model.layers.0.mlp.act.scales": np.ones(384, np.float16)
    }
    assert "act.scales scales an activation" in refusal(
        taruca, write_stored(tmp_path, WIDE | FORMS["awq"].config, stored)
    )


def test_converting_undoes_activation_order(taruca, tmp_path):
    config, weights = model_named("mixtral")
    stored, weights = pack_weights(weights, FORMS["gptq-ordered"])
    folder = write_stored(tmp_path / "packed", config | FORMS["gptq-ordered"].config, stored)
    halves = {
        name: np.float32(np.float16(weight)) if name not in stored else weight
        for name, weight in weights.items()
    }
    assert "GGUF cannot hold" in taruca("convert", folder, tmp_path / "model.gguf", "-t", 1).stderr
    assert not any("order" in tensor.name for tensor in gguf.GGUFReader(tmp_path / "model.gguf").tensors)
    expected = logits(taruca, write_folder(tmp_path / "plain", config, halves))
    assert relative_error(logits(taruca, tmp_path / "model.gguf"), expected) < 1e-4


def as_mlx_holds(tensors, has_delta_net):
    result, stacks = {}, {}
    for name, tensor in tensors.items():
        if match := re.fullmatch(r"(.*)\.experts\.\d+\.(\w+)\.(\w+)", name):
            matrix = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}.get(match[2], match[2])
            stacks.setdefault(f"{match[1]}.switch_mlp.{matrix}.{match[3]}", []).append(tensor)
        elif has_delta_net and name.endswith("norm.weight") and "linear_attn" not in name:
            result[name] = tensor + 1
        else:
            result[name] = tensor.transpose(0, 2, 1) if "conv1d" in name else tensor
    return result | {name: np.stack(matrices) for name, matrices in stacks.items()}


@pytest.mark.parametrize("name", ["llama-tied", "mixtral", "qwen3moe", "qwen35"])
def test_mlx_rearranges_some_models_and_mixes_widths(taruca, tmp_path, name):
    config, weights = model_named(name)
    form, table = Form("mlx", 4, 32, "int4_32"), "model.embed_tokens"
    stored, weights = pack_weights(weights, form)
    own, weights[table + ".weight"] = FORMS["mlx-6"].pack(table, weights[table + ".weight"].shape)
    stored |= {f"{table}.{suffix}": tensor for suffix, tensor in own.items()}
    sizes = form.config["quantization"] | {table: FORMS["mlx-6"].config["quantization"], "mode": "affine"}
    folder = write_stored(
        tmp_path / "packed", config | {"quantization": sizes}, as_mlx_holds(stored, name == "qwen35")
    )
    expect_the_same_logits(taruca, folder, write_folder(tmp_path / "plain", config, weights))


@pytest.mark.parametrize(
    ("form", "suffix", "change", "words"),
    [
        ("gptq-ordered", "g_idx", np.zeros_like, "does not make 4 groups of 32"),
        ("gptq-ordered", "g_idx", lambda groups: groups + 1, "does not make 4 groups of 32"),
        ("gptq-ordered", "g_idx", lambda groups: groups[1:], "must be 128 32-bit integers"),
        ("gptq-v2", "g_idx", lambda groups: groups[::-1], "config.json says that it is not"),
        ("gptq-v2", "qzeros", lambda zeros: zeros[:1], "does not divide"),
        ("awq", "qzeros", lambda zeros: zeros[:, 1:], "zero points"),
        ("awq", "qweight", lambda codes: codes[:, 1:], "does not suit 128 outputs"),
        ("awq", "scales", lambda scales: np.float32(scales) * 1.0001, "only 16-bit floats"),
        ("packed", "weight_scale", lambda scales: scales[:, 1:], "does not divide"),
        ("packed", "weight_scale", lambda scales: np.tile(scales, 2), "multiples of 32"),
        ("packed-6", "weight_shape", lambda shape: shape * 2, "num_bits"),
        ("mlx-4", "biases", lambda biases: biases[1:], "does not divide"),
    ],
)
def test_parts_that_do_not_fit_are_named(taruca, tmp_path, form, suffix, change, words):
    stored, _ = pack_weights(random_weights(WIDE), FORMS[form])
    stored[QUERIES + suffix] = change(stored[QUERIES + suffix])
    error = refusal(taruca, write_stored(tmp_path, WIDE | FORMS[form].config, stored))
    assert QUERIES in error
    assert words in error


@pytest.mark.parametrize(
    ("name", "sizes", "words"),
    [("llama", {"mode": "mxfp8"}, "mode mxfp8"), ("deepseek-v3", {}, "MLX rearranges a deepseek_v3")],
)
def test_other_mlx_folders_are_refused_by_name(taruca, tmp_path, name, sizes, words):
    VARIANTS[name].write(tmp_path, {"quantization": {"bits": 8, "group_size": 32} | sizes})
    assert words in refusal(taruca, tmp_path)


def test_a_matrix_that_must_be_transposed_cannot_be_in_activation_order(taruca, tmp_path):
    config, weights = model_named("deepseek-v3")
    form = FORMS["gptq-ordered"]
    stored = {}
    for name, weight in weights.items():
        if "kv_b_proj" in name:
            stored |= pack_weights({name: random_tensor(name, (len(weight), 64))}, form)[0]
        else:
            stored[name] = weight
    folder = write_stored(tmp_path, config | form.config | {"kv_lora_rank": 64}, stored)
    assert "cannot be in activation order" in refusal(taruca, folder)
