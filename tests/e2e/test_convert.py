"""The commands convert, quantize and imatrix, read back by the `gguf` package.

oracle/test_convert_oracle.py hands the files to llama.cpp.
"""

import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess

import gguf
import numpy as np
import pytest
from families import VARIANTS
from mock_hub import REPOSITORY, MockHub
from mtp_models import HEADS
from random_adapters import random_lora, write_gguf, write_peft
from random_models import LLAMA, QWEN3_MOE, TOKENS, finish_gguf, random_weights, relative_error, write_folder
from test_adapters import ONE_OF_EACH

WIDE = LLAMA | {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 8}
LETTERS = [chr(code) for code in range(ord("A"), ord("A") + 41)]
UP = "blk.1.ffn_up.weight"
# The squared error of normal values with llama.cpp b9222's quantizers, as a share of their variance.
LLAMA_CPP_ERRORS = {
    "q2_k": 0.088,
    "q3_k": 0.0228,
    "iq4_xs": 0.00592,
    "mxfp4": 0.0132,
    "iq4_nl": 0.00583,
    "q4_0": 0.0074,
    "q4_k": 0.0051,
    "q4_1": 0.00613,
    "q5_0": 0.00183,
    "q5_k": 0.00131,
    "q5_1": 0.00144,
    "q6_k": 0.000316,
    "q8_0": 2.87e-05,
}


def add_tokenizer(folder):
    """One with a token for each of the LETTERS."""
    level = {"type": "ByteLevel", "add_prefix_space": False}
    model = {"type": "BPE", "vocab": {letter: token for token, letter in enumerate(LETTERS)}, "merges": []}
    (folder / "tokenizer.json").write_text(
        json.dumps({"model": model, "pre_tokenizer": level, "decoder": level})
    )
    return folder


def write_letters(folder):
    (folder / "text.txt").write_text("".join(LETTERS[token] for token in TOKENS))
    return folder / "text.txt"


def read(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def values(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type)


def types(path):
    return {name: tensor.tensor_type.name for name, tensor in read(path).items()}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return add_tokenizer(write_folder(tmp_path_factory.mktemp("wide"), WIDE))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_letters(tmp_path_factory.mktemp("text"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.fixture
def logits(taruca, tmp_path):
    def run(model, *flags):
        tokens = ",".join(map(str, TOKENS[:20]))
        taruca("logits", model, "--tokens", tokens, "-o", tmp_path / "out.npy", "-t", 1, *flags)
        return np.load(tmp_path / "out.npy")

    return run


@pytest.mark.parametrize("name", ONE_OF_EACH.values())
def test_every_architecture_converts_and_quantizes(taruca, logits, tmp_path, out, name):
    folder, flags = VARIANTS[name].write(tmp_path / "model"), VARIANTS[name].flags
    taruca("convert", folder, out, "-t", 1)
    assert relative_error(logits(out, *flags, "--kv", "f32"), logits(folder, *flags, "--kv", "f32")) < 1e-4
    taruca("quantize", out, tmp_path / "small.gguf", "q5_0", "-t", 1)
    assert "Q5_0" in types(tmp_path / "small.gguf").values()
    assert (
        logits(tmp_path / "small.gguf", *flags).tobytes() == logits(out, *flags, "--quant", "q5_0").tobytes()
    )


@pytest.mark.parametrize("kind", LLAMA_CPP_ERRORS)
def test_each_type_loses_less_than_llama_cpps(taruca, wide, out, kind):
    taruca("quantize", wide, out, "q8_0", "--tensor-type", f"ffn_down={kind}")
    weight, found = (
        random_weights(WIDE)["model.layers.0.mlp.down_proj.weight"],
        read(out)["blk.0.ffn_down.weight"],
    )
    assert found.tensor_type.name == kind.upper()
    assert 0.5 < np.square(values(found) - weight).mean() / weight.var() / LLAMA_CPP_ERRORS[kind] < 0.98


@pytest.mark.parametrize("kind", LLAMA_CPP_ERRORS)
def test_each_type_takes_awkward_blocks(taruca, tmp_path, out, kind):
    rows = np.zeros((6, 256), np.float32)
    rows[1], rows[2], rows[3, 77], rows[4], rows[5] = 3, -0.5, 1000, 1e-41, np.linspace(1, 2, 256)
    source = write_gguf(tmp_path / "in.gguf", "unknown", {}, {"a.weight": rows})
    taruca("quantize", source, out, "q8_0", "--tensor-type", f"a={kind}")
    error = np.abs(values(read(out)["a.weight"]) - rows).max(axis=1)
    assert (error <= 0.25 * np.abs(rows).max(axis=1) + 1e-20).all()


def test_every_instruction_set_writes_the_same_blocks(taruca, tmp_path, out):
    generator = np.random.default_rng(1)
    rows = (generator.standard_t(3, (19, 768)) * np.logspace(-8, 2, 19)[:, None]).astype(np.float16)
    source = write_gguf(
        tmp_path / "in.gguf", "unknown", {}, {f"{kind}.weight": rows for kind in LLAMA_CPP_ERRORS}
    )
    overrides = [word for kind in LLAMA_CPP_ERRORS for word in ("--tensor-type", f"^{kind}={kind}")]
    files = set()
    for cap in ("", "avx2", "scalar"):
        taruca("quantize", source, out, "q8_0", *overrides, env={"TARUCA_ISA": cap})
        files.add(out.read_bytes())
    assert len(files) == 1 and len(set(types(out).values())) == len(LLAMA_CPP_ERRORS)


def test_a_mix_and_its_overrides(taruca, wide, out):
    taruca("convert", wide, out, "--type", "Q4_K_M")
    expected = {"output": "Q6_K", "token_embd": "Q4_K", "output_norm": "F32", "blk.0.attn_v": "Q4_K"}
    expected |= {"blk.1.attn_v": "Q6_K", "blk.1.ffn_down": "Q6_K", "blk.1.ffn_up": "Q4_K"}
    assert {f"{name}.weight": kind for name, kind in expected.items()}.items() <= types(out).items()
    assert gguf.GGUFReader(out).fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q4_K_M
    overrides = ["--tensor-type", r"1\.ffn=q2_k", "--tensor-type", "up=f16", "--output-tensor-type", "q8_0"]
    taruca("quantize", wide, out, "q4_k", "--pure", *overrides)
    found = types(out)
    assert [found[name] for name in (UP, "blk.0.ffn_up.weight", "output.weight")] == ["Q2_K", "F16", "Q8_0"]
    assert found["blk.1.attn_v.weight"] == "Q4_K"
    assert (
        "'nothing'" in taruca("quantize", wide, out, "q8_0", "--tensor-type", "nothing=f16", status=1).stderr
    )
    assert "q4_k_m" in taruca("quantize", wide, out, "iq1_s", status=2).stderr


def test_a_size_is_met_closely(taruca, wide, out):
    for size in (600_000, 900_000):
        taruca("quantize", wide, out, "--size", size)
        assert 0.98 * size < out.stat().st_size <= size
    assert "the least is" in taruca("quantize", wide, out, "--size", "100K", status=1).stderr


def test_a_size_keeps_outlying_inputs_out_of_long_blocks(taruca, wide, out, tmp_path):
    sums = np.where(np.arange(256) == 3, np.float32(1e5), np.float32(1))[None]
    tensors = {f"{UP}.in_sum2": sums, f"{UP}.counts": np.ones((1, 1), np.float32)}
    data = write_gguf(tmp_path / "made.gguf", "", {"general.type": "imatrix"}, tensors)
    taruca("quantize", wide, out, "--size", 600_000, "--imatrix", data)
    blocks = {name: gguf.GGML_QUANT_SIZES[tensor.tensor_type][0] for name, tensor in read(out).items()}
    assert (blocks[UP], blocks["blk.0.ffn_up.weight"]) == (32, 256)


def test_shards_and_threads_change_nothing(taruca, logits, wide, out, tmp_path):
    taruca("quantize", wide, out, "q3_k_m", "-t", 1)
    taruca("quantize", wide, tmp_path / "part.gguf", "q3_k_m", "-t", 3, "--split-max-size", "200K")
    shards = sorted(tmp_path.glob("part-*"))
    assert len(shards) > 2 and shards[0].name == f"part-00001-of-{len(shards):05}.gguf"
    assert all(sum(tensor.n_bytes for tensor in read(shard).values()) <= 200 * 1024 for shard in shards)
    taruca("convert", shards[1], tmp_path / "joined.gguf")
    assert (tmp_path / "joined.gguf").read_bytes() == out.read_bytes()


def test_settings_keep_their_types(taruca, tmp_path, out):
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "unknown")
    for kind, value in {
        "int8": -3,
        "uint16": 9,
        "int32": 4,
        "uint64": 2**63,
        "float64": 0.1,
        "bool": True,
    }.items():
        getattr(writer, f"add_{kind}")(kind, value)
    writer.add_array("flags", [True, False])
    writer.add_tensor("a.weight", np.ones((2, 32), np.float32))
    finish_gguf(writer)
    taruca("quantize", tmp_path / "in.gguf", out, "q8_0")
    before, after = (
        {
            key: (field.types, field.contents())
            for key, field in gguf.GGUFReader(path).fields.items()
            if "GGUF" not in key
        }
        for path in (tmp_path / "in.gguf", out)
    )
    assert {key: after[key] for key in before} == before


def test_a_peft_adapter_converts_and_suits_a_gguf_model(taruca, logits, wide, out, tmp_path):
    settings, tensors, _ = random_lora(WIDE, random_weights(WIDE))
    adapter = write_peft(tmp_path / "lora", settings, tensors)
    expected = logits(wide, "--lora", adapter).tobytes()
    taruca("convert", wide, out)
    assert "config.json" in taruca("convert", adapter, tmp_path / "lora.gguf", status=1).stderr
    taruca("convert", adapter, tmp_path / "lora.gguf", "--base", wide)
    assert logits(out, "--lora", tmp_path / "lora.gguf").tobytes() == expected
    write_peft(adapter, settings | {"base_model_name_or_path": str(wide)}, tensors)
    assert logits(out, "--lora", adapter).tobytes() == expected


def test_calibration_sums_the_squares_of_each_input(taruca, tmp_path, text, out):
    config = QWEN3_MOE | {"num_experts": 7}
    folder, weights = add_tokenizer(write_folder(tmp_path / "model", config)), random_weights(config)
    taruca("imatrix", folder, "-f", text, "-c", 50, "-o", out)
    found = {name: tensor.data for name, tensor in read(out).items()}
    rows = weights["model.embed_tokens.weight"][TOKENS[:100]]
    rows *= (
        weights["model.layers.0.input_layernorm.weight"]
        / np.sqrt(np.square(rows).mean(axis=1) + 0.01)[:, None]
    )
    assert np.allclose(found["blk.0.attn_k.weight.in_sum2"], np.square(rows).sum(axis=0), rtol=1e-4)
    assert found["output.weight.counts"] == 100 and found["blk.1.ffn_down_exps.weight.counts"].sum() == 300
    by_expert = found["blk.1.ffn_up_exps.weight.in_sum2"]
    assert np.allclose(by_expert.sum(axis=0), 3 * found["blk.1.ffn_gate_inp.weight.in_sum2"], rtol=1e-4)
    assert by_expert.shape == (7, 64) and len(set(by_expert[:, 0])) == 7
    taruca("imatrix", folder, "-f", text, "-c", 50, "-o", out, "--in-file", out)
    assert read(out)["output.weight.counts"].data == 200


def test_a_head_that_llama_cpp_would_refuse_stays_in_its_folder(taruca, logits, tmp_path, out):
    folder = HEADS["ernie-moe"].write(tmp_path / "model")
    assert "leaving out the MTP head" in taruca("convert", folder, out, "--type", "f32", "-t", 1).stderr
    assert not any(name.startswith("blk.2.") for name in read(out))
    assert np.array_equal(logits(out), logits(folder))


@pytest.mark.parametrize("name", [name for name in HEADS if HEADS[name].converts])
def test_a_mtp_head_is_converted_and_calibrated(taruca, logits, text, tmp_path, out, name):
    head, data = HEADS[name], tmp_path / "data.gguf"
    folder = add_tokenizer(head.write(tmp_path / "model"))
    taruca("convert", folder, out, "--type", "f32", "-t", 1)
    flags = ["--drafts", 4, "--chunk", 5, "--kv", "f32"]
    assert relative_error(logits(out, *flags), logits(folder, *flags)) < 1e-4

    taruca("imatrix", out, "-f", text, "-c", 50, "-t", 1, "-o", data)
    block = f"blk.{head.text_config['num_hidden_layers']}.nextn"
    stored = {name: tensor.data for name, tensor in read(out).items()}
    rows = stored.get(f"{block}.embed_tokens.weight", stored["token_embd.weight"])[TOKENS[:100]]
    rows = rows / np.sqrt(np.square(rows).mean(axis=1) + head.text_config["rms_norm_eps"])[:, None]
    expected = np.square(rows * stored[f"{block}.enorm.weight"]).sum(axis=0)
    if not head.one_stream:  # once for each stream
        expected *= head.text_config.get("hc_count", head.text_config.get("hc_mult", 1))
    sums = read(data)[f"{block}.eh_proj.weight.in_sum2"].data.reshape(2, -1)
    assert np.allclose(sums[0], expected, rtol=1e-4) and (sums[1] > 0).all()
    result = taruca("quantize", out, tmp_path / "small.gguf", "q4_0", "--imatrix", data, "-t", 1)
    assert "has nothing for" not in result.stderr


def test_converted_scores_rank_tokens_as_the_merges_do(taruca, data, tmp_path, out):
    """llama.cpp reads only the scores of a SentencePiece vocabulary."""
    tokenizer = json.loads((data / "tokenizers" / "llama2" / "tokenizer.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    folder = write_folder(tmp_path / "model", LLAMA | {"vocab_size": len(vocabulary) + 20})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    taruca("convert", folder, out)
    scores = gguf.GGUFReader(out).fields["tokenizer.ggml.scores"].contents()
    made = dict.fromkeys(vocabulary["".join(merge)] for merge in tokenizer["model"]["merges"])
    assert len(scores) == len(vocabulary) + 20 and len(made) > 20
    assert sorted(range(len(scores)), key=lambda token: -scores[token])[: len(made)] == list(made)


def test_rules_that_llama_cpp_lacks_get_a_warning(taruca, data, tmp_path, out):
    for name, is_known in [("falcon", False), ("qwen2", True)]:  # the first is not quite Falcon's
        folder = shutil.copytree(data / "tokenizers" / name, tmp_path / name)
        warnings = taruca("convert", write_folder(folder, LLAMA | {"vocab_size": 512}), out).stderr
        assert ("llama.cpp has no name" not in warnings) == is_known


def test_calibration_spares_the_columns_that_matter(taruca, logits, wide, text, tmp_path, out):
    sums = np.where(np.arange(256) % 16 == 3, np.float32(1000), np.float32(1))[None]
    tensors = {f"{UP}.in_sum2": sums, f"{UP}.counts": np.ones((1, 1), np.float32)}
    data = write_gguf(tmp_path / "made.gguf", "", {"general.type": "imatrix"}, tensors)
    assert "has nothing for" in taruca("quantize", wide, out, "q4_k_s", "--imatrix", data).stderr
    errors = np.square(values(read(out)[UP]) - random_weights(WIDE)["model.layers.1.mlp.up_proj.weight"])
    assert errors[:, 3::16].mean() < 0.2 * errors.mean()

    results = []
    for data in (tmp_path / "new.gguf", tmp_path / "old.dat"):
        taruca("imatrix", wide, "-f", text, "-c", 50, "-o", data)
        taruca("quantize", wide, out, "q4_0", "--imatrix", data)
        assert logits(out).tobytes() == logits(wide, "--quant", "q4_0", "--imatrix", data).tobytes()
        results.append(values(read(out)[UP]))
    assert (results[0] == results[1]).mean() > 0.99
    narrow = write_folder(tmp_path / "narrow", LLAMA)
    assert "another model" in taruca("quantize", narrow, out, "q4_0", "--imatrix", data, status=1).stderr
    data.write_bytes(data.read_bytes()[:5000])
    assert "cut short" in taruca("quantize", wide, out, "q4_0", "--imatrix", data, status=1).stderr


def test_calibration_files_of_the_first_release_still_serve(taruca, wide, tmp_path, out):
    """Both forms are laid out here as its writer had them, whatever today's does."""
    means = np.where(np.arange(256) % 16 == 3, np.float32(1024), np.float32(1))
    settings = {"general.type": "imatrix", "imatrix.datasets": ["text.txt"]}
    settings |= {"imatrix.chunk_count": 2, "imatrix.chunk_size": 512}
    tensors = {f"{UP}.counts": np.full((1, 1), 1024, np.float32), f"{UP}.in_sum2": 1024 * means[None]}
    new, old = write_gguf(tmp_path / "new.gguf", "", settings, tensors), tmp_path / "old.dat"
    entry = struct.pack(f"<i{len(UP)}sii256f", len(UP), UP.encode(), 2, 256, *(2 * means))
    old.write_bytes(struct.pack("<i", 1) + entry + struct.pack("<ii8s", 2, 8, b"text.txt"))
    results = []
    for data in (new, old):
        taruca("quantize", wide, out, "q4_k_s", "--imatrix", data)
        fields = gguf.GGUFReader(out).fields
        assert fields["quantize.imatrix.dataset"].contents() == "text.txt"
        assert fields["quantize.imatrix.chunks_count"].contents() == 2
        results.append(values(read(out)[UP]))
    errors = np.square(results[0] - random_weights(WIDE)["model.layers.1.mlp.up_proj.weight"])
    assert np.array_equal(*results) and errors[:, 3::16].mean() < 0.2 * errors.mean()


def test_no_output_goes_onto_an_input(taruca, wide, text, out, tmp_path):
    taruca("convert", wide, out)
    before = out.read_bytes()
    (tmp_path / "soft").symlink_to(out)
    os.link(out, tmp_path / "hard")
    for target in (out, tmp_path / "soft", tmp_path / "hard"):
        assert "is the input" in taruca("quantize", out, target, "q8_0", status=1).stderr
        assert "is the input" in taruca("imatrix", out, "-f", text, "-o", target, status=1).stderr
    for name in ("model.safetensors", "config.json", "tokenizer.json"):
        assert "is the input" in taruca("convert", wide, wide / name, status=1).stderr
    taruca("convert", out, tmp_path / "part.gguf", "--split-max-tensors", 15)
    first = tmp_path / "part-00001-of-00002.gguf"
    for flags in (
        [tmp_path / "part.gguf", "--split-max-tensors", 15],
        [tmp_path / "part-00002-of-00002.gguf"],
    ):
        assert "is the input" in taruca("convert", first, *flags, status=1).stderr
    data = tmp_path / "data.gguf"
    taruca("imatrix", out, "-f", text, "-c", 50, "-o", data)
    assert "is the input" in taruca("quantize", out, data, "q4_0", "--imatrix", data, status=1).stderr
    assert "is the input" in taruca("imatrix", out, "-f", text, "-o", text, status=1).stderr
    assert out.read_bytes() == before


@pytest.mark.parametrize("kind", ["auto", "f16", "q4_k_m"])
def test_a_nan_leaves_no_output(taruca, tmp_path, out, kind):
    weights = random_weights(WIDE)
    weights["model.layers.1.mlp.up_proj.weight"][300, 5] = np.nan
    folder = write_folder(tmp_path / "model", WIDE, weights)
    error = taruca("convert", folder, out, "--type", kind, "--split-max-tensors", 4, status=1).stderr
    assert re.search(f"{UP} has nan in row 300", error)
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("flags", [[], ["--split-max-tensors", "8"]])
@pytest.mark.parametrize(("handling", "status"), [(signal.SIG_IGN, 1), (signal.SIG_DFL, -signal.SIGXFSZ)])
def test_a_full_disk_or_a_kill_leaves_the_old_file(program, wide, out, tmp_path, handling, status, flags):
    """A limit on a file's size stops a write part-way, with an error or with a fatal signal."""

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, handling)

    out.write_bytes(b"old")
    before = (wide / "model.safetensors").read_bytes()
    result = subprocess.run(
        [program, "convert", wide, out, *flags], preexec_fn=limit_files, capture_output=True
    )
    assert result.returncode == status
    assert list(tmp_path.iterdir()) == [out] and out.read_bytes() == b"old"
    assert (wide / "model.safetensors").read_bytes() == before


@pytest.mark.parametrize("form", ["gguf", "safetensors"])
def test_inspect_fetches_only_the_headers_of_a_hub_model(taruca, tmp_path, form):
    config = WIDE | {"num_hidden_layers": 4}
    folder = add_tokenizer(write_folder(tmp_path / "model", config, shards=2))
    if form == "gguf":
        (folder / "chat_template.jinja").write_text("A header of 600 kB." * 30_000)
        source, folder = folder, tmp_path / "converted"
        folder.mkdir()
        taruca("convert", source, folder / "m-F32.gguf", "--split-max-size", "5M")
    flags = ["--json", "--memory", "1G", "-t", 1]
    (scratch := tmp_path / "scratch").mkdir()
    with MockHub() as hub:
        hub.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        assert sum(len(data) > 3 << 20 for data in hub.files.values()) == 2
        environment = {"HF_ENDPOINT": hub.url, "HF_HOME": scratch, "TMPDIR": scratch, "no_proxy": "*"}
        report = taruca("inspect", REPOSITORY, *flags, env=environment | {"HF_TOKEN": ""}).stdout
        for name, part in hub.downloads():
            assert (int(part.split("-")[1]) + 1 if part else len(hub.files[name])) <= 1 << 20
    assert report == taruca("inspect", folder, *flags).stdout and json.loads(report)["placement"]["fits"]
    assert list(scratch.iterdir()) == []


def test_inspect_limits_the_speed(taruca, wide):
    speed = json.loads(taruca("inspect", wide, "--json", "--speed", "-t", 1).stdout)["speed_limit"]
    assert 0 < speed["reply_tokens_per_second_at_full_context"] < speed["reply_tokens_per_second"]
