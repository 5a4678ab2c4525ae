"""Full calibration: the model's own text, error feedback, and bits by measured sensitivity."""

import gguf
import numpy as np
import pytest
from families import VARIANTS
from random_adapters import write_gguf
from random_models import LLAMA, QWEN3_MOE, TOKENS, random_weights, write_folder
from test_adapters import ONE_OF_EACH
from test_convert import LLAMA_CPP_ERRORS, WIDE, add_tokenizer, read, types, values, write_letters

KEYS = "blk.0.attn_k.weight"


def first_inputs(weights):
    rows = weights["model.embed_tokens.weight"][TOKENS[:100]].astype(float)
    rows /= np.sqrt(np.square(rows).mean(axis=1) + 0.01)[:, None]
    return rows * weights["model.layers.0.input_layernorm.weight"]


def bits(tensor):
    return 8 * tensor.n_bytes / tensor.n_elements


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return add_tokenizer(write_folder(tmp_path_factory.mktemp("wide"), WIDE))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    return write_letters(tmp_path_factory.mktemp("text"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


@pytest.fixture(scope="module")
def full(taruca, wide, text, tmp_path_factory):
    path = tmp_path_factory.mktemp("full") / "full.gguf"
    taruca("imatrix", wide, "-f", text, "-c", 50, "--full", "-o", path)
    return path


@pytest.mark.parametrize("template", ["{% if %}", "{{ raise_exception('no') }}"])
def test_a_faulty_template_costs_only_the_chats(taruca, tmp_path, out, template):
    folder = add_tokenizer(write_folder(tmp_path / "model", LLAMA))
    flags = ["--windows", 2, "--full", "-o", out]
    taruca("imatrix", folder, *flags)
    expected = read(out)[f"{KEYS}.in_sum2"].data.tobytes()
    (folder / "chat_template.jinja").write_text(template)
    assert "without chats" in taruca("imatrix", folder, *flags).stderr
    assert read(out)[f"{KEYS}.in_sum2"].data.tobytes() == expected


def test_feedback_is_the_factor_of_each_spans_correlations(taruca, text, tmp_path, out):
    config = LLAMA | {"hidden_size": 2048 + 96, "num_hidden_layers": 1}
    folder = add_tokenizer(write_folder(tmp_path / "model", config))
    taruca("imatrix", folder, "-f", text, "-c", 50, "--full", "--quant", "f32", "-o", out)
    tiles = read(out)[f"{KEYS}.in_feedback"].data.reshape(-1, 32)
    assert "blk.0.attn_q.weight.in_feedback" not in read(out)
    for inputs in np.split(first_inputs(random_weights(config)), [2048], axis=1):
        size, units = inputs.shape[1], inputs / np.linalg.norm(inputs, axis=0)
        trust = 0.8 * 100 / (100 + size)
        factor = np.linalg.cholesky(np.linalg.inv(trust * units.T @ units + (1 - trust) * np.eye(size))).T
        expected = factor / np.diag(factor)[:, None]
        np.fill_diagonal(expected, np.diag(factor) ** -2)
        for end in range(32, size + 1, 32):
            panel, tiles = np.split(tiles, [end])
            assert np.allclose(panel, expected[:end, end - 32 : end], rtol=1e-3, atol=1e-5)
    assert len(tiles) == 0


@pytest.mark.parametrize("kind", [kind for kind in LLAMA_CPP_ERRORS if kind != "q8_0"])
def test_feedback_cuts_the_error_of_the_outputs(taruca, wide, full, text, tmp_path, out, kind):
    taruca("imatrix", wide, "-f", text, "-c", 50, "-o", tmp_path / "plain.gguf")
    weights, errors = random_weights(WIDE), []
    for data in (full, tmp_path / "plain.gguf"):
        taruca("quantize", wide, out, "q8_0", "--tensor-type", f"attn_v={kind}", "--imatrix", data)
        misses = values(read(out)["blk.0.attn_v.weight"]) - weights["model.layers.0.self_attn.v_proj.weight"]
        errors.append(np.square(first_inputs(weights) @ misses.T).sum())
    assert errors[0] < 0.7 * errors[1]


def test_an_outsize_row_counts_as_sixteen_usual_ones(taruca, text, tmp_path, out):
    weights = random_weights(WIDE)
    weights["model.embed_tokens.weight"] *= 1e-4  # so that the norm's epsilon keeps them small
    weights["model.embed_tokens.weight"][TOKENS[0]] *= 1e3
    folder = add_tokenizer(write_folder(tmp_path / "model", WIDE, weights))
    taruca("imatrix", folder, "-f", text, "-c", 100, "--full", "--quant", "f32", "-o", out)
    powers = np.square(first_inputs(weights)).sum(axis=1)
    expected = np.minimum(powers, 16 * np.sort(powers)[50]).sum()
    assert np.isclose(read(out)[f"{KEYS}.in_capped"].data.sum(), expected, rtol=1e-3)
    assert np.isclose(read(out)[f"{KEYS}.in_sum2"].data.sum(), powers.sum(), rtol=1e-3)
    assert powers.sum() > 100 * expected


def test_experts_share_the_correlations_of_their_input(taruca, text, tmp_path, out):
    folder = add_tokenizer(write_folder(tmp_path / "model", QWEN3_MOE | {"num_experts": 7}))
    taruca("imatrix", folder, "-f", text, "-c", 50, "--full", "-o", out)
    found = {name: tensor.data for name, tensor in read(out).items()}
    gate, down, router = (f"blk.1.ffn_{part}.weight" for part in ("gate_exps", "down_exps", "gate_inp"))
    assert np.array_equal(found[f"{gate}.in_feedback"], found[f"{router}.in_feedback"])
    assert np.allclose(found[f"{gate}.in_capped"], found[f"{gate}.in_sum2"].ravel(), rtol=1e-4)
    assert len({expert.tobytes() for expert in found[f"{down}.in_feedback"]}) == 7


def test_bits_go_where_they_matter_within_the_mixs_size(taruca, tmp_path, out):
    weights = random_weights(WIDE)
    weights["model.layers.1.mlp.down_proj.weight"] *= 0.01
    folder = add_tokenizer(write_folder(tmp_path / "model", WIDE, weights))
    data, usual = tmp_path / "data.gguf", tmp_path / "usual.gguf"
    taruca("imatrix", folder, "--windows", 2, "--full", "-o", data)
    taruca("quantize", folder, usual, "q4_k_m", "--tensor-type", "0.attn_q=q5_0")
    taruca("quantize", folder, out, "q4_k_m", "--imatrix", data, "--tensor-type", "0.attn_q=q5_0")
    found = read(out)
    assert 0.98 < out.stat().st_size / usual.stat().st_size < 1.001
    for part in ("gate", "up", "down"):
        assert bits(found[f"blk.1.ffn_{part}.weight"]) < 3 < 4 < bits(found[f"blk.0.ffn_{part}.weight"])
    assert types(out)["blk.0.attn_q.weight"] == "Q5_0"
    for flags, kind in [(["q4_k_m", "--pure"], "Q4_K"), (["q4_0"], "Q4_0")]:
        taruca("quantize", folder, out, *flags, "--imatrix", data)
        assert types(out)["blk.1.ffn_up.weight"] == types(out)["blk.0.ffn_up.weight"] == kind


def test_every_way_gives_the_same_bits(taruca, wide, full, text, tmp_path, out):
    files, data = set(), tmp_path / "full.gguf"
    narrow = add_tokenizer(write_folder(tmp_path / "narrow", LLAMA | {"num_hidden_layers": 1}))
    for cap, threads in [("", 1), ("avx2", 3), ("scalar", 2)]:
        machine = {"TARUCA_ISA": cap}
        taruca("imatrix", narrow, "-f", text, "-c", 50, "--full", "-o", data, "-t", threads, env=machine)
        taruca("quantize", wide, out, "q3_k_m", "--imatrix", full, "-t", threads, env=machine)
        files.add((data.read_bytes(), out.read_bytes()))
    assert len(files) == 1

    taruca("quantize", wide, out, "q4_0", "--imatrix", full)
    results = []
    for words in ([out], [wide, "--quant", "q4_0", "--imatrix", full]):
        taruca("logits", *words, "--tokens", "1,2,3", "-o", tmp_path / "out.npy")
        results.append((tmp_path / "out.npy").read_bytes())
    assert results[0] == results[1]


def test_a_size_calibrates_by_itself_as_imatrix_would(taruca, copy_store, tmp_path, out):
    folder, data = add_tokenizer(write_folder(tmp_path / "model", LLAMA)), tmp_path / "data.gguf"
    taruca("imatrix", folder, "--full", "-o", data)
    assert read(data)["output.weight.counts"].data == 16384

    def tensors(*flags):
        messages = taruca("quantize", folder, out, "--size", "80K", *flags).stderr
        return "writing a text took" in messages, [tensor.data.tobytes() for tensor in read(out).values()]

    own, given, plain = tensors(), tensors("--imatrix", data), tensors("--no-calibrate")
    assert own[0] and not given[0] and not plain[0]
    assert own[1] == given[1] != plain[1]
    assert not copy_store.exists()
    assert "writing" not in taruca("quantize", folder, out, "--size", "1K", status=1).stderr
    assert "writing" not in taruca("quantize", folder, out / "absent", "--size", "80K", status=1).stderr


def test_a_model_that_cannot_run_is_still_quantized(taruca, tmp_path, out):
    rows = np.random.default_rng(1).normal(size=(64, 256)).astype(np.float32)
    source = write_gguf(tmp_path / "in.gguf", "unknown", {}, {"a.weight": rows})
    assert "no calibration" in taruca("quantize", source, out, "--size", "20K").stderr
    assert types(out) == {"a.weight": "Q8_0"}
    assert "unknown" in taruca("quantize", source, out, "q4_0", "--calibrate", status=1).stderr
    assert "quantized type" in taruca("quantize", source, out, "f16", "--calibrate", status=2).stderr


def test_a_small_budget_relates_fewer_columns(taruca, text, tmp_path, out):
    folder = add_tokenizer(write_folder(tmp_path / "model", LLAMA | {"hidden_size": 2048}))
    flags = ["-f", text, "-c", 50, "--full", "-o", out]
    files = set()
    for threads in (1, 4):
        assert "more memory" in taruca("imatrix", folder, *flags, "--memory", "80M", "-t", threads).stderr
        files.add(out.read_bytes())
    assert len(files) == 1
    assert read(out)[f"{KEYS}.in_feedback"].n_elements < 2048 * 1024
    assert "does not fit" in taruca("imatrix", folder, *flags, "--memory", "10M", status=1).stderr


@pytest.mark.parametrize("part", ["in_feedback", "in_capped"])
def test_damaged_data_are_refused(taruca, wide, full, tmp_path, out, part):
    data = tmp_path / "damaged.gguf"
    content, start = bytearray(full.read_bytes()), read(full)[f"{KEYS}.{part}"].data_offset
    content[start : start + 4] = b"\xff" * 4
    data.write_bytes(content)
    assert "damaged" in taruca("quantize", wide, out, "q4_0", "--imatrix", data, status=1).stderr


@pytest.mark.parametrize("name", ONE_OF_EACH.values())
def test_every_architecture_calibrates(taruca, tmp_path, out, name):
    folder, data = add_tokenizer(VARIANTS[name].write(tmp_path / "model")), tmp_path / "data.gguf"
    flags = ["--windows", 1, "-c", 64, "--full", "-o", data, "-t", 1]
    if "--source" in VARIANTS[name].flags:
        assert "an encoder" in taruca("imatrix", folder, *flags, status=1).stderr
        return
    taruca("imatrix", folder, *flags)
    taruca("quantize", folder, out, "q4_0", "--imatrix", data, "-t", 1)
    counted, keys = read(data), gguf.GGUFReader(data).fields
    matrices = {name for name, kind in types(out).items() if kind == "Q4_0" and f"{name}.counts" in counted}
    mtp_layers = tuple(name.split("nextn")[0] for name in matrices if "nextn" in name)
    assert matrices
    assert all((f"taruca.sensitivity.{name}" in keys) != name.startswith(mtp_layers) for name in matrices)
