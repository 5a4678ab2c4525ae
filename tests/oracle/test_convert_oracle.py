"""What `convert`, `quantize` and `imatrix` write, in llama.cpp's hands. See llama_cpp.py for its needs."""

import json
import shutil
import struct
import subprocess
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

import numpy as np
import pytest
import transformers
from make_expected_logits import TESTS

# isort: split
import gguf
import llama_cpp
from families import ALL_VARIANTS as VARIANTS
from llama_cpp import PROGRAMS, SOURCE, WORDS, run
from mtp_models import HEADS, V4_HEAD
from random_adapters import random_lora, write_peft
from random_models import LLAMA, TOKENS, relative_error, write_folder
from test_adapters_oracle import llama_cpp_logits, taruca_logits
from test_convert import WIDE, read, types
from tiny_models import random_model

TARUCA = TESTS.parent / "build" / "taruca"
MIXES = "q2_k q3_k_s q3_k_m q3_k_l iq4_xs iq4_nl q4_0 q4_1 q4_k_s q4_k_m"
MIXES += " q5_0 q5_1 q5_k_s q5_k_m q6_k q8_0 mxfp4_moe"


def convert(folder, path, *flags):
    """With a tokenizer in which a text of WORDS spells any tokens."""
    level = {"type": "ByteLevel", "add_prefix_space": False}
    model = {"type": "BPE", "vocab": {word: token for token, word in enumerate(WORDS)}, "merges": []}
    added = [{"id": token, "content": word, "special": False} for token, word in enumerate(WORDS)]
    tokenizer = {"model": model, "pre_tokenizer": level, "decoder": level, "added_tokens": added}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    run(TARUCA, "convert", folder, path, "-t", 1, *flags)
    return path


@pytest.mark.parametrize("name", VARIANTS)
def test_llama_cpp_runs_a_converted_model(name, tmp_path):
    variant = VARIANTS[name]
    if variant.llama_cpp_differs:
        pytest.skip(variant.llama_cpp_differs)
    model = convert(variant.write(tmp_path / "model"), tmp_path / "model.gguf", "--type", "f32")
    found = llama_cpp.logits_for_variant(variant, model, tmp_path)
    assert np.isfinite(found).all()
    # What llama.cpp's own converter drops, llama.cpp may not read.
    if not variant.lost_in_conversion:
        assert relative_error(found, taruca_logits(model, tmp_path, *variant.flags)) < llama_cpp.tolerance(
            variant
        )


def test_llama_cpp_runs_a_looped_model_with_the_epsilon_that_it_knows(tmp_path):
    variant = VARIANTS["inkling2-loop"]
    folder = variant.write(tmp_path / "model", {"rms_norm_eps": 1e-6})
    model = convert(folder, tmp_path / "model.gguf", "--type", "f32")
    found = llama_cpp.logits_for_variant(variant, model, tmp_path)
    assert relative_error(found, taruca_logits(model, tmp_path)) < llama_cpp.tolerance(variant)


def test_llama_cpp_reads_the_temperature_of_mistral4_that_its_converter_drops(tmp_path):
    variant = VARIANTS["mistral4"]
    model = convert(variant.write(tmp_path / "model"), tmp_path / "model.gguf", "--type", "f32")
    error = relative_error(
        llama_cpp.logits_for_variant(variant, model, tmp_path), taruca_logits(model, tmp_path)
    )
    print(f"\n{error:.1e}")
    assert error < llama_cpp.tolerance(variant)


def test_llama_cpp_runs_gemma3n_with_the_sizes_that_it_knows(tmp_path):
    sizes = {
        "num_hidden_layers": 22,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 256,
        "laurel_rank": 64,
    }
    config = VARIANTS["gemma3n"].config | sizes | {"layer_types": None}
    # It takes a sample's standard deviation, which moves the cutoff in a row this short.
    width = config["intermediate_size"]
    share = NormalDist().cdf(NormalDist().inv_cdf(0.95) * np.sqrt(width / (width - 1)))
    config["activation_sparsity_pattern"] = [share] * 10 + [0.0] * 12
    config["vocab_size_per_layer_input"] = config["vocab_size"]
    source = random_model(transformers.AutoConfig.for_model(**config))
    for name, weight in source.state_dict().items():
        if "q_norm" in name or "post_" in name:
            weight *= 0.2  # or so many random layers would magnify its rounding a hundredfold
    source.save_pretrained(tmp_path / "model")
    model = convert(tmp_path / "model", tmp_path / "model.gguf", "--type", "f32")
    variant = replace(VARIANTS["gemma3n"], llama_cpp_rounds_to=11)
    error = relative_error(
        llama_cpp.logits_for_variant(variant, model, tmp_path), taruca_logits(model, tmp_path)
    )
    print(f"\n{error:.1e}")
    assert error < llama_cpp.tolerance(variant)


def test_llama_cpp_runs_deepseek_v4_with_its_mtp_head(tmp_path):
    """The model of that head's other tests has runs which llama.cpp refuses."""
    variant = VARIANTS["deepseek-v4"]
    head = {name: weight for name, weight in V4_HEAD.weights().items() if name.startswith("mtp.")}
    folder = write_folder(tmp_path / "model", variant.config, variant.weights() | head)
    model = convert(folder, tmp_path / "model.gguf", "--type", "f32")
    assert "blk.3.nextn.eh_proj.weight" in read(model)
    found = llama_cpp.logits_for_variant(variant, model, tmp_path)
    assert relative_error(found, taruca_logits(model, tmp_path)) < llama_cpp.tolerance(variant)


@pytest.mark.parametrize("name", [name for name in HEADS if HEADS[name] is not V4_HEAD])
def test_llama_cpp_runs_a_model_with_its_mtp_head(name, tmp_path):
    variant = HEADS[name].model
    model = convert(HEADS[name].write(tmp_path / "model"), tmp_path / "model.gguf", "--type", "f32")
    found = llama_cpp.logits_for_variant(variant, model, tmp_path)
    assert np.isfinite(found).all()
    if not variant.llama_cpp_differs:
        assert relative_error(found, taruca_logits(model, tmp_path)) < llama_cpp.tolerance(variant)


def llama_cpp_tokens(model, text, folder):
    (folder / "text").write_bytes(text.encode())
    flags = ["-f", folder / "text", "--ids", "--no-bos", "--no-escape", "--log-disable"]
    return json.loads(run(f"{PROGRAMS}/llama-tokenize", "-m", model, *flags))


def test_llama_cpp_tokenizes_by_converted_sentencepiece_scores(tmp_path):
    """Llama 2's vocabulary, as a tokenizer.model, against the tokens that llama.cpp's tests expect."""
    published = Path(SOURCE, "models", "ggml-vocab-llama-spm.gguf")
    fields = gguf.GGUFReader(published).fields
    pieces = [fields[f"tokenizer.ggml.{key}"].contents() for key in ("tokens", "scores", "token_type")]

    def message(number, body):
        return bytes([8 * number + 2, len(body)]) + body

    encoded = [
        message(1, message(1, text.encode()) + struct.pack("<BfBB", 0x15, score, 0x18, kind))
        for text, score, kind in zip(*pieces, strict=True)
    ]
    is_bpe, keeps_spaces = message(2, b"\x18\x02"), message(3, b"\x20\x00")
    folder = write_folder(tmp_path / "model", LLAMA | {"vocab_size": len(encoded)})
    (folder / "tokenizer.model").write_bytes(b"".join(encoded) + is_bpe + keeps_spaces)
    run(TARUCA, "convert", folder, model := tmp_path / "model.gguf")
    texts = Path(f"{published}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    for text, line in zip(texts[1:-1], Path(f"{published}.out").read_text().splitlines()[1:], strict=True):
        assert llama_cpp_tokens(model, text, tmp_path) == list(map(int, line.split()))
    text = (TESTS.parent / "docs" / "internals" / "architecture.md").read_text()
    assert llama_cpp_tokens(model, text, tmp_path) == llama_cpp_tokens(published, text, tmp_path)


@pytest.mark.parametrize("name", ["gemma", "gpt2", "llama2", "llama3", "mistral", "qwen2"])
def test_llama_cpp_tokenizes_a_converted_tokenizer_json(name, tmp_path):
    folder = shutil.copytree(TESTS / "data" / "tokenizers" / name, tmp_path / "model")
    write_folder(folder, LLAMA | {"vocab_size": 512})
    run(TARUCA, "convert", folder, model := tmp_path / "model.gguf")
    text = "Hello world, it's 12345 aaaaaaa bbb.\n\tThe  world's end"
    (tmp_path / "text").write_text(text)
    with (tmp_path / "text").open() as file:
        expected = subprocess.check_output([TARUCA, "tokenize", folder, "--no-add-special"], stdin=file)
    assert llama_cpp_tokens(model, text, tmp_path) == json.loads(expected)


def test_llama_cpp_reads_shards_and_an_adapter(tmp_path):
    variant = VARIANTS["qwen3moe"]
    folder = variant.write(tmp_path / "model")
    convert(folder, tmp_path / "part.gguf", "--split-max-tensors", 10)
    adapter = write_peft(tmp_path / "lora", *random_lora(variant.config, variant.weights())[:2])
    run(TARUCA, "convert", adapter, tmp_path / "lora.gguf", "--base", folder)
    found = llama_cpp_logits(next(tmp_path.glob("part-00001-*")), tmp_path, "--lora", tmp_path / "lora.gguf")
    assert relative_error(found, taruca_logits(folder, tmp_path, "--lora", adapter)) < 1e-3


@pytest.mark.parametrize(
    "config",
    [
        WIDE | {"num_hidden_layers": 17},
        WIDE | {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2},
        LLAMA,
    ],
    ids=["deep", "eight experts", "narrow"],
)
def test_each_mix_has_llama_cpps_types(config, tmp_path):
    source = convert(write_folder(tmp_path / "model", config), tmp_path / "f32.gguf")
    for mix in MIXES.split():
        run(f"{PROGRAMS}/llama-quantize", source, tmp_path / "theirs.gguf", mix, 1)
        run(TARUCA, "quantize", source, tmp_path / "ours.gguf", mix, "-t", 1)
        ours, theirs = types(tmp_path / "ours.gguf"), types(tmp_path / "theirs.gguf")
        assert ours == theirs, mix


@pytest.mark.parametrize("suffix", ["gguf", "dat"])
def test_calibration_data_pass_both_ways(suffix, tmp_path):
    model = convert(VARIANTS["qwen3moe"].write(tmp_path / "model"), tmp_path / "model.gguf")
    (tmp_path / "text").write_text("".join(WORDS[token] for token in TOKENS))
    ours, theirs = tmp_path / f"ours.{suffix}", tmp_path / f"theirs.{suffix}"
    flags = ["-f", tmp_path / "text", "-c", 48, "-t", 1]
    run(TARUCA, "imatrix", model, *flags, "-o", ours)
    run(
        f"{PROGRAMS}/llama-imatrix",
        "-m",
        model,
        *flags,
        "-o",
        theirs,
        "--process-output",
        "--output-format",
        suffix,
    )
    if suffix == "gguf":
        assert read(ours).keys() == read(theirs).keys()
        for name, tensor in read(theirs).items():
            assert np.allclose(read(ours)[name].data.ravel(), tensor.data.ravel(), rtol=0.01), name
    for quantize in (
        lambda data, path: run(TARUCA, "quantize", model, path, "q4_0", "--imatrix", data),
        lambda data, path: run(f"{PROGRAMS}/llama-quantize", "--imatrix", data, model, path, "q4_0", 1),
    ):
        for data in (ours, theirs):
            quantize(data, data.with_suffix(".out"))
        first, second = (
            read(data.with_suffix(".out"))["blk.1.ffn_up_exps.weight"].data for data in (ours, theirs)
        )
        assert (first == second).mean() > 0.98
