import json
import statistics
import struct

import numpy as np
import pytest

LAYERS, WIDTH, HEADS, CACHE_HEADS, HEAD, HIDDEN, VOCABULARY = 2, 64, 2, 1, 32, 96, 256
EXPERTS, EXPERTS_USED = 4, 2

# Weights in one layer.
QKV = WIDTH * (HEADS + 2 * CACHE_HEADS) * HEAD
ATTENTION_OUTPUT = HEADS * HEAD * WIDTH
FEED_FORWARD = 3 * WIDTH * HIDDEN

PAIR = HEADS * 2 * HEAD  # multiply-adds for one row to attend to one position
POSITION_BYTES = CACHE_HEADS * 2 * HEAD * 2


def write_model(folder, experts):
    """A random float32 Llama or Mixtral with no tokenizer, whose work is easy to count by hand."""
    shapes = {
        "model.embed_tokens": [VOCABULARY, WIDTH],
        "model.norm": [WIDTH],
        "lm_head": [VOCABULARY, WIDTH],
    }
    layer = {
        "input_layernorm": [WIDTH],
        "post_attention_layernorm": [WIDTH],
        "self_attn.q_proj": [HEADS * HEAD, WIDTH],
        "self_attn.k_proj": [CACHE_HEADS * HEAD, WIDTH],
        "self_attn.v_proj": [CACHE_HEADS * HEAD, WIDTH],
        "self_attn.o_proj": [WIDTH, HEADS * HEAD],
    }
    up, down = [HIDDEN, WIDTH], [WIDTH, HIDDEN]
    config = {
        "model_type": "llama",
        "num_hidden_layers": LAYERS,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_attention_heads": HEADS,
        "num_key_value_heads": CACHE_HEADS,
        "vocab_size": VOCABULARY,
        "max_position_embeddings": 2048,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000.0,
    }
    if experts:
        config |= {"model_type": "mixtral", "num_local_experts": EXPERTS, "num_experts_per_tok": EXPERTS_USED}
        layer["block_sparse_moe.gate"] = [EXPERTS, WIDTH]
        for expert in range(EXPERTS):
            for name, shape in {"w1": up, "w2": down, "w3": up}.items():
                layer[f"block_sparse_moe.experts.{expert}.{name}"] = shape
    else:
        layer |= {"mlp.gate_proj": up, "mlp.up_proj": up, "mlp.down_proj": down}
    shapes |= {
        f"model.layers.{index}.{name}": shape for index in range(LAYERS) for name, shape in layer.items()
    }

    random = np.random.default_rng(1)
    header, contents = {}, b""
    for name, shape in shapes.items():
        values = random.normal(0, 0.1, shape).astype("<f4").tobytes()
        offsets = [len(contents), len(contents) + len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        contents += values
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + contents)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("dense"), experts=False)


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("mixture"), experts=True)


@pytest.fixture
def bench(taruca):
    return lambda *arguments: json.loads(taruca("bench", *arguments, "--json", "--no-ceilings").stdout)


def test_reports_the_median_of_each_case_in_order(bench, dense):
    results = bench(dense, "p40", "g8x3", "-r", 5)
    assert [result["case"] for result in results] == ["p40", "g8x3"]
    for result, tokens in zip(results, [40, 24], strict=True):
        assert len(result["samples"]) == 5
        assert result["tokens_per_second"] == statistics.median(result["samples"])
        assert result["tokens_per_second"] == pytest.approx(tokens / result["seconds"])


@pytest.mark.parametrize(("tokens", "depth", "sequences"), [(5, 0, 1), (5, 70, 1), (5, 0, 3), (3, 45, 4)])
def test_generating_reads_the_weights_once_a_step(bench, dense, tokens, depth, sequences):
    [result] = bench(dense, f"g{tokens}@{depth}x{sequences}")
    weights = LAYERS * (QKV + ATTENTION_OUTPUT + FEED_FORWARD) + VOCABULARY * WIDTH
    seen = LAYERS * sequences * sum(depth + step + 1 for step in range(tokens))
    assert result["bytes"] == tokens * 4 * (weights + sequences * WIDTH) + seen * POSITION_BYTES
    assert result["multiply_adds"] == tokens * sequences * weights + seen * PAIR


@pytest.mark.parametrize(
    ("tokens", "depth", "sequences"), [(50, 0, 1), (600, 0, 1), (50, 45, 1), (50, 45, 3)]
)
def test_a_prompt_gets_no_help_from_the_cache_and_skips_the_last_layers_tail(
    bench, dense, tokens, depth, sequences
):
    [result] = bench(dense, f"p{tokens}x{sequences}@{depth}")
    tail = ATTENTION_OUTPUT + FEED_FORWARD
    every_row = tokens * (LAYERS * QKV + (LAYERS - 1) * tail)
    every_row += (LAYERS - 1) * PAIR * sum(depth + row + 1 for row in range(tokens))
    last_row = PAIR * (depth + tokens) + tail + VOCABULARY * WIDTH
    assert result["multiply_adds"] == sequences * (every_row + last_row)


def test_the_profile_groups_layers_and_counts_only_the_experts_used(bench, mixture):
    [result] = bench(mixture, "g6", "--profile", "-r", 1)
    [experts] = [entry for entry in result["profile"] if entry["operation"] == "experts"]
    assert experts["matrices"] == "ffn_gate_exps f32, ffn_up_exps f32, ffn_down_exps f32"
    assert experts["multiply_adds"] == 6 * LAYERS * EXPERTS_USED * FEED_FORWARD
    assert experts["bytes"] == 4 * experts["multiply_adds"]
    assert experts["seconds"] > 0
    assert all(entry["seconds"] >= 0 for entry in result["profile"])
    assert sum(entry["seconds"] for entry in result["profile"]) == pytest.approx(result["seconds"])


def test_the_profile_tells_how_a_step_would_spread_over_threads(bench, mixture):
    [few], [many] = (bench(mixture, "g4", "--profile", "-r", 1, "-t", threads) for threads in (2, 64))
    assert 0 < few["serial_share"] < 1
    assert few["least_tasks"] >= 2 and few["max_speed_up"] > 1
    assert LAYERS <= few["barriers"] <= many["barriers"] < 20 * LAYERS


def test_the_table_has_the_default_cases_and_the_log_stays_apart(taruca, dense):
    result = taruca("bench", dense, "-r", 1, "--no-ceilings")
    assert [line.split()[0] for line in result.stdout.splitlines()] == ["case", "p512", "g128"]
    assert "loaded" in result.stderr and "peak memory" in result.stderr


@pytest.mark.parametrize(
    "case", ["512", "p", "p0", "g8x0", "g8@", "g8@-1", "g8x2x2", "p8 ", "g99999999999", ""]
)
def test_a_bad_case_is_wrong_usage(taruca, dense, case):
    assert "is not a bench case" in taruca("bench", dense, case, status=2).stderr


def test_impossible_settings_are_explained(taruca, dense):
    assert "needs a context of 65" in taruca("bench", dense, "p64", "-c", 32, status=2).stderr
    assert "-r is 0" in taruca("bench", dense, "-r", 0, status=2).stderr
