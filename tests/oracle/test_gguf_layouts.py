"""The further layouts that GGUF files of latent, recurrent and multi-token models have. See llama_cpp.py.

Each comes from llama.cpp's converter. For a layout that it no longer writes, a hook skips the newer step.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
from make_expected_logits import TOKENS, VARIANTS
from mtp_models import DRAFTS, HEADS, ROUND
from random_models import relative_error

if not {"LLAMA_CPP_SOURCE", "LLAMA_CPP_BIN"} <= os.environ.keys():
    pytest.skip("set LLAMA_CPP_SOURCE and LLAMA_CPP_BIN", allow_module_level=True)

from llama_cpp import PROGRAMS, class_name, convert, get_model_class, logits_for_variant, run
from test_gguf_models import TARUCA, taruca_logits, worst_error
from test_rotated_weights import write_rotated

ALL_ROWS = slice(None)


def hooked(name, tensors=None, settings=None):
    """A variant whose converter first asks tensors(converter, data, name), and last settings(writer)."""
    variant = VARIANTS[name]
    base = get_model_class(class_name(variant.config))

    def modify_tensors(self, data, name, layer):
        own = tensors and tensors(self, data, name)
        return own or base.modify_tensors(self, data, name, layer)

    def set_gguf_parameters(self):
        base.set_gguf_parameters(self)
        if settings:
            settings(self.gguf_writer)

    hooks = {"modify_tensors": modify_tensors, "set_gguf_parameters": set_gguf_parameters}
    return replace(variant, converter=(variant.converter or {}) | hooks)


def as_it_is(part):
    return lambda converter, data, name: part in name and [(converter.map_tensor_name(name), data)]


def with_flat_parts(converter, data, name):
    """As ik_llama.cpp's converter writes them."""
    if "kv_b_proj" not in name:
        return None
    whole, config = converter.map_tensor_name(name), converter.hparams
    by_head = data.unflatten(0, (config["num_attention_heads"], -1))
    keys, values = by_head.split([config["qk_nope_head_dim"], config["v_head_dim"]], dim=1)
    parts = {"kv_b": data, "k_b": keys.mT.flatten(0, 1), "v_b": values.flatten(0, 1)}
    return [(whole.replace("kv_b", part), tensor) for part, tensor in parts.items()]


def without_mla_keys(writer):
    keys, prefix = writer.kv_data[0], f"{writer.arch}.attention."
    keys[prefix + "head_count_kv"] = keys[prefix + "head_count"]
    for name in ("key_length", "value_length"):
        keys[prefix + name] = keys.pop(f"{prefix}{name}_mla")


def renamed(part, stored):
    """As in Ollama's files. In `stored`, {} stands for the layer."""
    return lambda _, data, name: part in name and [(stored.format(name.split(".")[2]), data)]


OLLAMA_QWEN = hooked("qwen3next", renamed("dt_bias", "blk.{}.ssm_dt"))
OLLAMA_LFM = hooked(
    "lfm2",
    renamed("embedding_norm", "output_norm.weight"),
    lambda writer: writer.add_feed_forward_length(150),
)
LEGACY = hooked("deepseek-v3", as_it_is("kv_b_proj"), without_mla_keys)
FLAT = hooked("deepseek-v3", with_flat_parts, without_mla_keys)
# llama.cpp b9222 takes the number of heads from this key, where the converter writes 0.
MAMBA = hooked("mamba2", settings=lambda writer: writer.add_head_count(8))
MERGED = {"fuse_gate_up_exps": True}
# The variant, the converter's options, a tensor that shows the layout, and whether llama.cpp b9222 reads it.
LAYOUTS = {
    "deepseek2-legacy": (LEGACY, {}, "attn_kv_b.weight", True),
    "deepseek2-ik": (FLAT, {}, "attn_kv_b.weight", False),
    "qwen3next-ollama": (OLLAMA_QWEN, {}, "ssm_dt ", False),
    "lfm2-ollama": (OLLAMA_LFM, {}, "output_norm.weight", False),
    "mamba2": (MAMBA, {}, "ssm_in.weight", True),
    "qwen3next-legacy": (hooked("qwen3next", as_it_is("in_proj_qkvz")), {}, "ssm_in.weight", True),
    "qwen3next-merged-experts": (VARIANTS["qwen3next"], MERGED, "ffn_gate_up_exps.weight", True),
    "qwen35-merged-inputs": (
        replace(VARIANTS["qwen35"], converter={"no_mtp": True}),
        {},
        "attn_qkv_gate",
        False,
    ),
    "qwen35moe-merged-experts": (VARIANTS["qwen35moe"], MERGED, "ffn_gate_up_exps.weight", True),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_matches_transformers_and_llama_cpp(name, tmp_path):
    variant, options, tensor, llama_cpp_reads_it = LAYOUTS[name]
    _, model = convert(variant, tmp_path, **options)
    assert tensor in run(TARUCA, "inspect", model)
    errors = {"transformers": worst_error(variant, model, tmp_path, variant.expected_logits())}
    if llama_cpp_reads_it:
        expected = logits_for_variant(variant, model, tmp_path)
        errors["llama.cpp"] = worst_error(variant, model, tmp_path, expected, ALL_ROWS)
    print(f"\n{name}:", *(f"{source} {error:.1e}" for source, error in errors.items()))
    assert max(errors.values()) < 1e-3


def test_a_hybrid_with_a_window_matches_llama_cpp(tmp_path):
    variant = hooked("lfm2", settings=lambda writer: writer.add_sliding_window(19))
    _, model = convert(variant, tmp_path)
    error = worst_error(variant, model, tmp_path, logits_for_variant(variant, model, tmp_path), ALL_ROWS)
    print(f"\nlfm2 with a window: llama.cpp {error:.1e}")
    assert error < 1e-3
    assert worst_error(variant, model, tmp_path, variant.expected_logits()) > 0.1  # the window has an effect


QUANTIZED = {name: VARIANTS[name] for name in ["deepseek-v3", "qwen3next", "qwen35", "kimi-linear", "lfm2"]}
QUANTIZED |= {"deepseek2-legacy": LEGACY, "mamba2": MAMBA}


@pytest.mark.parametrize("name", QUANTIZED)
@pytest.mark.parametrize("kind", ["q8_0", "q4_0"])
def test_a_quantized_file_matches_llama_cpp(name, kind, tmp_path):
    """llama.cpp runs the same weights unpacked: rounded activations would change the choice of experts."""
    variant, model, unpacked = QUANTIZED[name], tmp_path / "quantized.gguf", tmp_path / "unpacked.gguf"
    run(f"{PROGRAMS}/llama-quantize", convert(variant, tmp_path)[1], model, kind, 1)
    run(f"{PROGRAMS}/llama-quantize", "--allow-requantize", model, unpacked, "f32", 1)
    expected = logits_for_variant(variant, unpacked, tmp_path)
    error = relative_error(taruca_logits(model, TOKENS, tmp_path, "--device", "reference"), expected)
    print(f"\n{name} as {kind}: {error:.1e}")
    assert error < 1e-3


def convert_head(head, folder, **attributes):
    """Returns the GGUF file."""
    shapes = {name: array.shape for name, array in head.weights().items()}
    variant = replace(
        head.model,
        config=head.config(),
        shapes=lambda _: shapes,
        adjust=lambda weights: weights.update(head.weights()),
        converter=attributes,
    )
    return convert(variant, folder)[1]


# The converter drops DeepSeek V3's head.
@pytest.mark.parametrize("name", [name for name in HEADS if name != "deepseek-v3"])
@pytest.mark.parametrize("beside", [False, True])
def test_a_converted_head_matches_pytorch(name, beside, tmp_path):
    head = HEADS[name]
    model = convert_head(head, tmp_path, no_mtp=beside)
    if beside:
        convert_head(head, tmp_path / "head", mtp_only=True).rename(tmp_path / "mtp-model.gguf")
        assert "nextn" not in run(TARUCA, "inspect", model)
    tokens, expected = head.expected()
    found = taruca_logits(model, tokens, tmp_path, "--drafts", DRAFTS, "--chunk", ROUND)
    error = relative_error(found, np.concatenate(expected))
    print(f"\n{name}'s head {'beside' if beside else 'within'} its file: {error:.1e}")
    assert error < 1e-3


@pytest.mark.parametrize("name", ["llama", "qwen3moe", "qwen35"])
def test_rotated_weights_mean_the_same_to_llama_cpp(tmp_path, name):
    """It needs a llama.cpp that knows prism.hadamard."""
    rotated = write_rotated(convert(VARIANTS[name], tmp_path)[1], tmp_path / "rotated.gguf")
    expected = logits_for_variant(VARIANTS[name], rotated, tmp_path)
    assert relative_error(taruca_logits(rotated, TOKENS, tmp_path), expected) < 1e-3
