"""Full calibration: the model's own text, error feedback, and bits by measured sensitivity."""

import gguf
import numpy as np
import pytest
from families import VARIANTS
from random_adapters import write_gguf
from random_models import LLAMA, QWEN3_MOE, TOKENS, random_weights, write_folder
from test_adapters import ONE_OF_EACH
from test_convert import LETTERS, LLAMA_CPP_ERRORS, WIDE, add_tokenizer, read, types, values, write_letters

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
    rows = first_inputs(random_weights(config))
    rows[::50] *= np.sqrt(50 / 5)  # each window's first counts as a fifth of it
    for inputs in np.split(rows, [2048], axis=1):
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


def test_outsize_rows_are_capped_and_the_first_counts_apart(taruca, text, tmp_path, out):
    weights = random_weights(WIDE)
    weights["model.embed_tokens.weight"] *= 1e-4  # so that the norm's epsilon keeps them small
    weights["model.embed_tokens.weight"][TOKENS[:2]] *= 1e3
    folder = add_tokenizer(write_folder(tmp_path / "model", WIDE, weights))
    taruca("imatrix", folder, "-f", text, "-c", 100, "--full", "--quant", "f32", "-o", out)
    powers = np.square(first_inputs(weights)).sum(axis=1)
    median = np.sort(powers)[50]
    expected = np.minimum(powers[1:], 16 * median).sum()
    assert np.isclose(read(out)[f"{KEYS}.in_first"].data.sum(), 100 / 5 * 64 * median, rtol=1e-3)
    assert np.isclose(read(out)[f"{KEYS}.in_capped"].data.sum(), expected, rtol=1e-3)
    assert np.isclose(read(out)[f"{KEYS}.in_sum2"].data.sum(), powers.sum(), rtol=1e-3)
    assert powers.sum() > 100 * expected


def test_the_first_token_is_spared_though_no_other_is_like_it(taruca, tmp_path, out):
    weights, rng = random_weights(WIDE), np.random.default_rng(2)
    embedding = weights["model.embed_tokens.weight"]
    embedding[1:, ::64], embedding[0] = 0, np.arange(256) % 64 == 0
    folder, text = add_tokenizer(write_folder(tmp_path / "model", WIDE, weights)), tmp_path / "text.txt"
    letters, errors = list(rng.choice(LETTERS[1:], 511)), []
    for place in (0, 100):
        text.write_text("".join([*letters[:place], LETTERS[0], *letters[place:]]))
        taruca("imatrix", folder, "-f", text, "-c", 512, "--full", "-o", tmp_path / "data.gguf")
        taruca("quantize", folder, out, "q4_k_m", "--pure", "--imatrix", tmp_path / "data.gguf")
        misses = values(read(out)["blk.0.attn_v.weight"]) - weights["model.layers.0.self_attn.v_proj.weight"]
        errors.append(np.square(misses[:, ::64]).mean())
    assert errors[0] < 0.3 * errors[1]


def test_no_sensitivity_is_measured_across_the_start_of_a_window(taruca, tmp_path, out):
    folder, text = add_tokenizer(write_folder(tmp_path / "model", LLAMA)), tmp_path / "text.txt"
    letters, found = np.random.default_rng(3).choice(LETTERS, 6 * 64), []
    for first in "AB":
        letters[::64] = first
        text.write_text("".join(letters))
        taruca("imatrix", folder, "-f", text, "-c", 64, "--full", "-o", out)
        found.append(gguf.GGUFReader(out).fields[f"taruca.sensitivity.{KEYS}"].contents())
    assert found[0] == found[1] > 1e-6


def test_experts_share_the_correlations_of_their_input(taruca, text, tmp_path, out):
    folder = add_tokenizer(write_folder(tmp_path / "model", QWEN3_MOE | {"num_experts": 7}))
    taruca("imatrix", folder, "-f", text, "-c", 50, "--full", "-o", out)
    found = {name: tensor.data for name, tensor in read(out).items()}
    gate, down, router = (f"blk.1.ffn_{part}.weight" for part in ("gate_exps", "down_exps", "gate_inp"))
    assert np.array_equal(found[f"{gate}.in_feedback"], found[f"{router}.in_feedback"])
    unweighted = found[f"{gate}.in_capped"] + found[f"{gate}.in_first"] / 10
    assert np.allclose(unweighted, found[f"{gate}.in_sum2"].ravel(), rtol=1e-4)
    chosen_first = [found[f"{name}.in_first"].reshape(7, -1).any(axis=1) for name in (gate, down)]
    assert np.array_equal(*chosen_first) and 3 <= chosen_first[0].sum() <= 6
    text_of_firsts = tmp_path / "firsts.txt"
    text_of_firsts.write_text(text.read_text()[0] * 50 + text.read_text()[50] * 50)
    taruca("imatrix", folder, "-f", text_of_firsts, "-c", 50, "--full", "-o", tmp_path / "firsts.gguf")
    alone = read(tmp_path / "firsts.gguf")[f"{down}.in_first"].data
    assert np.allclose(found[f"{down}.in_first"], alone, rtol=1e-4)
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


def test_a_sensitivity_gives_way_to_its_neighbours_unless_it_is_far_above(taruca, tmp_path, out):
    rows = np.random.default_rng(4).normal(size=(64, 256)).astype(np.float32)
    measured = {
        f"blk.{layer}.ffn_up.weight": value for layer, value in enumerate([1, 1, 0.01, 1, 1, 1000.0, 1])
    }
    source = write_gguf(tmp_path / "in.gguf", "unknown", {}, dict.fromkeys(measured, rows))
    settings = {f"taruca.sensitivity.{name}": float(value) for name, value in measured.items()}
    sums = {f"{name}.in_sum2": np.ones((1, 256), np.float32) for name in measured}
    sums |= {f"{name}.counts": np.ones((1, 1), np.float32) for name in measured}
    data = write_gguf(tmp_path / "data.gguf", "", settings | {"general.type": "imatrix"}, sums)
    taruca("quantize", source, out, "--size", "70K", "--imatrix", data)
    sizes = [bits(read(out)[name]) for name in measured]
    assert sizes.pop(5) > 6 and min(sizes) > 4 and max(sizes) < 6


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


@pytest.mark.parametrize("part", ["in_feedback", "in_capped", "in_first"])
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
