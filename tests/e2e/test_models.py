"""Architectures against transformers, and the commands `logits` and `inspect`."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
from families import ALL_VARIANTS, REFUSALS, VARIANTS
from random_models import (
    CONFIGS,
    IMAGE,
    IMAGE_POSITIONS,
    KEPT,
    LLAMA,
    TOKENS,
    VOCABULARY,
    YARN,
    random_weights,
    relative_error,
    write_folder,
)
from served_models import SIZE, write_random_model
from serving import Server

DEVICES = ["reference", "cpu"]
QUERIES = "model.layers.1.self_attn.q_proj.weight"


@pytest.fixture
def logits(taruca, tmp_path):
    def run(model, *flags):
        taruca("logits", model, "--tokens", ",".join(map(str, TOKENS)), "-o", tmp_path / "out.npy", *flags)
        return np.load(tmp_path / "out.npy")

    return run


@pytest.fixture
def error_of(taruca, tmp_path):
    def run(model, *flags, status=1):
        result = taruca(
            "logits", model, "--tokens", "1,2,3", "-o", tmp_path / "no.npy", *flags, status=status
        )
        assert not list(tmp_path.glob("*no.npy*"))
        return result.stderr

    return run


@pytest.fixture
def inspect(taruca):
    return lambda model, *flags: json.loads(taruca("inspect", model, "--json", *flags).stdout)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("llama"), LLAMA)


@pytest.mark.parametrize("name", VARIANTS)
def test_logits_match_their_reference(taruca, logits, tmp_path, name):
    variant = VARIANTS[name]
    folder = variant.write(tmp_path / "model")
    assert "has no use for" not in taruca("inspect", folder, "--json").stderr
    expected = variant.expected_logits()
    for device in DEVICES:
        flags = [*variant.flags, *(variant.widened if device == "cpu" else [])]
        found = logits(folder, "--kv", "f32", "--device", device, "-t", 1, *flags)[KEPT]
        if device in variant.exact_devices:
            assert relative_error(found, expected) < 1e-4, device
        else:
            assert (found - expected).std() / expected.std() < 2**-8 * 8


@pytest.mark.parametrize("name", ["llama-f16", "llama-bf16"])
def test_16_bit_weights_and_cache_lose_no_more_than_one_step_of_f16(logits, tmp_path, name):
    found = logits(VARIANTS[name].write(tmp_path / "model"), "--device", "cpu", "-t", 1)[KEPT]
    expected = VARIANTS[name].expected_logits()
    assert (found - expected).std() / expected.std() < 2**-10


def test_a_table_of_ngrams_may_have_as_many_rows_as_the_published_one(logits, tmp_path):
    variant, skipped = VARIANTS["qwen4exp"], 320_000_000
    prefix = "model.language_model.layers.1.ple.ple_embedding."
    weights = variant.weights()
    weights[prefix + "ngram_heads_offsets"] += skipped
    table = np.concatenate([weights.pop(f"{prefix}ngram_embedding.shard_{part}.weight") for part in range(3)])
    folder = write_folder(tmp_path / "model", variant.config, weights, shards=2)
    # The skipped rows are a hole in their file.
    name, shape = prefix + "ngram_embedding.weight", [skipped + len(table), table.shape[1]]
    size = 4 * shape[0] * shape[1]
    header = json.dumps({name: {"dtype": "F32", "shape": shape, "data_offsets": [0, size]}}).encode()
    with (folder / "table.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.seek(size - table.nbytes, 1)
        file.write(table.tobytes())
    index = json.loads((folder / "model.safetensors.index.json").read_text())
    index["weight_map"][name] = "table.safetensors"
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    found = logits(folder, "--kv", "f32", "--device", "cpu", "-t", 1)[KEPT]
    (folder / "table.safetensors").unlink()
    assert relative_error(found, variant.expected_logits()) < 1e-4


def test_gemma3n_takes_rows_of_zeros_for_absent_ones(taruca, logits, tmp_path):
    """llama.cpp's converter pads the layers' table so."""
    variant, path = VARIANTS["gemma3n"], tmp_path / "model.gguf"
    taruca("convert", variant.write(tmp_path / "model"), path, "--type", "f32", "-t", 1)
    (table,) = (
        t.data for t in gguf.GGUFReader(path, "r+").tensors if t.name == "per_layer_token_embd.weight"
    )
    table[variant.config["vocab_size_per_layer_input"] :] = 0
    found = logits(path, "--kv", "f32", "--device", "cpu", "-t", 1)[KEPT]
    assert relative_error(found, variant.expected_logits()) < 1e-4


@pytest.mark.parametrize("name", [name for name in ALL_VARIANTS if name not in VARIANTS])
def test_kin_match_their_reference_and_convert(taruca, logits, tmp_path, name):
    folder = ALL_VARIANTS[name].write(tmp_path / "model")
    assert "has no use for" not in taruca("convert", folder, tmp_path / "model.gguf", "-t", 1).stderr
    for model in (folder, tmp_path / "model.gguf"):
        found = logits(model, "--kv", "f32", "--device", "cpu", "-t", 1)[KEPT]
        assert relative_error(found, ALL_VARIANTS[name].expected_logits()) < 1e-4


@pytest.mark.parametrize("name", VARIANTS)
def test_every_model_gives_the_same_bits(logits, tmp_path, name):
    folder = VARIANTS[name].write(tmp_path / "model")
    results = [
        logits(folder, "--quant", "q8_0", "--chunk", chunk, "-t", threads, *VARIANTS[name].flags)
        for chunk, threads in [(1, 1), (7, 2), (101, 3)]
    ]
    assert np.isfinite(results[0]).all()
    assert len({result.tobytes() for result in results}) == 1


@pytest.mark.parametrize("name", [name for name in VARIANTS if VARIANTS[name].image_parts])
def test_ready_made_rows_match_transformers(taruca, tmp_path, name):
    variant = VARIANTS[name]
    tokens = np.array(TOKENS)
    tokens[IMAGE] = -1
    np.save(tmp_path / "rows.npy", variant.image())
    np.save(tmp_path / "positions.npy", np.float32(IMAGE_POSITIONS))
    command = ["logits", variant.write(tmp_path / "model"), "--tokens", tokens.tolist(), "--kv", "f32"]
    command += ["--embeddings", tmp_path / "rows.npy", "--positions", tmp_path / "positions.npy"]
    for device in DEVICES:
        taruca(*command, "--device", device, "--chunk", 25, "-t", 1, "-o", tmp_path / "out.npy")
        assert relative_error(np.load(tmp_path / "out.npy")[KEPT], variant.expected_logits("-image")) < 1e-4


@pytest.mark.parametrize(
    ("flag", "array", "words"),
    [
        ("--embeddings", np.zeros((2, 64), np.float32), "has 2 rows, but --tokens holds -1 in 0 places"),
        ("--embeddings", np.zeros((2, 64)), "must be a float32 matrix"),
        ("--positions", np.zeros((3, 2), np.float32), "must have (3, 3)"),
        ("--positions", np.full((3, 3), np.nan, np.float32), "positions run from 0 to 2"),
    ],
)
def test_other_inputs_must_suit_the_tokens(error_of, llama, tmp_path, flag, array, words):
    np.save(tmp_path / "input.npy", array)
    assert words in error_of(llama, flag, tmp_path / "input.npy")


@pytest.mark.parametrize("name", ["llama-tied", "gpt2", "bloom", "gemma3", "gemma3-vision", "granitemoe"])
def test_a_tied_model_may_store_only_its_output_matrix(logits, tmp_path, name):
    variant = VARIANTS[name]
    weights = variant.weights()
    (table,) = [key for key in weights if re.search(r"(embed_tokens|wte|word_embeddings)\.weight", key)]
    weights["lm_head.weight"] = weights.pop(table)
    folder = write_folder(tmp_path / "model", variant.config, weights)
    assert relative_error(logits(folder, "--kv", "f32")[KEPT], variant.expected_logits()) < 1e-4


@pytest.mark.parametrize("lacking", ["model.embed_tokens.weight", "lm_head.weight"])
def test_an_untied_model_needs_both_tables(error_of, tmp_path, lacking):
    weights = random_weights(LLAMA)
    del weights[lacking]
    assert f"lacks the tensor {lacking}" in error_of(write_folder(tmp_path, LLAMA, weights))


def test_learned_positions_limit_the_context(error_of, tmp_path):
    assert "only 256 positions" in error_of(VARIANTS["gpt2"].write(tmp_path), "-c", 257)


@pytest.mark.parametrize("flags", [[], ["-c", 101], ["-c", 257]])
def test_long_rope_follows_the_text_and_not_the_context(logits, tmp_path, flags):
    variant = VARIANTS["phi3-short"]
    found = logits(variant.write(tmp_path / "model"), "--kv", "f32", *flags)
    assert relative_error(found[KEPT], variant.expected_logits()) < 1e-4


def test_a_reply_changes_to_the_long_factors_as_it_outgrows_the_short_ones(program, taruca, tmp_path):
    folder = write_random_model(tmp_path / "model", VARIANTS["phi3-long"])  # whose short context is 64
    text = TOKENS[:62]
    body = {"prompt": text, "n_predict": 5, "temperature": 0, "n_probs": 1, "ignore_eos": True}
    with Server(program, folder, "-c", 512) as server:
        replies = [server.call("/completion", body)["completion_probabilities"] for _ in range(2)]
    assert replies[0] == replies[1] and len(replies[0]) == 5
    for step in replies[0]:
        taruca("logits", folder, "--tokens", text, "-o", tmp_path / "out.npy")
        row = np.load(tmp_path / "out.npy")[-1]
        assert step["logprob"] == pytest.approx(row[step["id"]] - np.log(np.exp(row).sum()), abs=1e-5)
        text.append(step["id"])


@pytest.mark.parametrize(("name", "change"), REFUSALS)
def test_an_unsupported_setting_is_named(error_of, tmp_path, name, change):
    message = error_of(ALL_VARIANTS[name].write(tmp_path, change))
    assert next(iter(change)) in message


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "flags", ["--kv f32", "--kv f16", "--quant q8_0 --kv q8_0", "--quant q4_0 --kv q4_0"]
)
@pytest.mark.parametrize("name", ["llama-biases", "mistral", "qwen3moe"])
def test_bits_depend_on_neither_chunks_nor_threads(logits, tmp_path, name, flags, device):
    folder = write_folder(tmp_path, CONFIGS[name])
    results = [
        logits(folder, *flags.split(), "--device", device, "--chunk", chunk, "-t", threads)
        for chunk, threads in [(1, 1), (7, 3), (33, 2), (2_000_000_000, 5)]
    ]
    assert np.isfinite(results[0]).all()
    assert len({result.tobytes() for result in results}) == 1


# Rounding to b bits a value leaves noise of some 2^-b of the signal in each of a dozen products.
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("flags", "bits"),
    [("--kv f16", 11), ("--kv q8_0", 8), ("--kv q4_0", 4), ("--quant q8_0", 8), ("--quant q4_0", 4)],
)
def test_smaller_formats_cost_their_rounding_and_no_more(logits, llama, flags, bits, device):
    exact = logits(llama, "--kv", "f32", "--device", device)
    noise = (logits(llama, *flags.split(), "--device", device) - exact).std() / exact.std()
    assert 2**-bits / 8 < noise < 2**-bits * 8


def fuse_experts(weights):
    """The layout of transformers 5."""
    weights = {name.replace("block_sparse_moe", "mlp"): array for name, array in weights.items()}
    for prefix in {name.split("experts.")[0] + "experts." for name in weights if "experts." in name}:
        names = [name for name in weights if name.startswith(prefix)]
        gate, up, down = (np.stack([weights.pop(name) for name in names[part::3]]) for part in range(3))
        weights |= {prefix + "gate_up_proj": np.concatenate([gate, up], axis=1), prefix + "down_proj": down}
    return weights


@pytest.mark.parametrize("name", ["mixtral", "qwen3moe", "olmoe"])
def test_experts_may_be_fused_or_spread_over_shards(logits, tmp_path, name):
    config = CONFIGS[name]
    plain = logits(write_folder(tmp_path / "plain", config))
    fused = write_folder(tmp_path / "fused", config, fuse_experts(random_weights(config)))
    assert np.array_equal(logits(fused), plain)
    assert np.array_equal(logits(write_folder(tmp_path / "sharded", config, shards=3)), plain)


@pytest.mark.parametrize("name", ["llama", "llama-linear", "llama3", "llama-yarn-mscale"])
def test_both_spellings_of_rope_agree(logits, tmp_path, name):
    new = dict(CONFIGS[name])
    new["rope_parameters"] = new.pop("rope_scaling", {}) | {"rope_theta": new.pop("rope_theta")}
    old = write_folder(tmp_path / "old", CONFIGS[name])
    assert np.array_equal(logits(write_folder(tmp_path / "new", new)), logits(old))


def test_bare_names_and_extra_tensors_load(taruca, logits, tmp_path):
    config = CONFIGS["llama-tied"]
    weights = {name.removeprefix("model."): array for name, array in random_weights(config).items()}
    extras = ["layers.0.self_attn.rotary_emb.inv_freq", "score.weight"]
    bare = write_folder(tmp_path / "bare", config, weights | dict.fromkeys(extras, np.ones(4, np.float32)))
    assert np.array_equal(logits(bare), logits(write_folder(tmp_path / "plain", config)))
    assert "1 of the model's tensors, such as score.weight" in taruca("inspect", bare, "--json").stderr


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("llama", {"model_type": "vicuña"}, ["vicuña", "qwen3_moe"]),
        ("llama", {"hidden_act": "gelu"}, ["hidden_act", "gelu", "silu"]),
        ("llama", {"quantization_config": {"quant_method": "hqq"}}, ["quantization_config", "hqq"]),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, ["rope_scaling.type", "dynamic"]),
        ("llama", {"rope_parameters": {"full_attention": YARN}}, ["rope_parameters.full_attention"]),
        ("llama", {"rope_scaling": YARN | {"factor": -1}}, ["rope_scaling.factor", "-1"]),
        ("llama", {"partial_rotary_factor": 0.5}, ["partial_rotary_factor", "0.5"]),
        ("llama", {"is_causal": False}, ["is_causal"]),
        ("llama", {"num_hidden_layers": 10**12}, ["num_hidden_layers", "1000000000000"]),
        ("llama", {"num_hidden_layers": 3}, ["lacks", "model.layers.2."]),
        ("llama", {"num_attention_heads": 0}, ["num_attention_heads is 0"]),
        ("llama", {"hidden_size": "wide"}, ["hidden_size", "string"]),
        ("llama", {"head_dim": 24}, ["q_proj", "24"]),
        ("llama", {"num_key_value_heads": 4}, ["blk.0.attn_k.weight", "[64, 64]", "[64, 128]"]),
        ("llama", {"attention_bias": True}, ["lacks", "q_proj.bias"]),
        ("llama", {"mlp_bias": True}, ["lacks", "gate_proj.bias"]),
        ("llama-tied", {"tie_word_embeddings": False}, ["lacks", "lm_head.weight"]),
        ("ministral", {"layer_types": ["full_attention", "chunked"]}, ["layer_types", "chunked"]),
        ("mixtral", {"num_experts_per_tok": 5}, ["num_experts_per_tok is 5", "4"]),
        ("olmoe", {"clip_qkv": 8.0}, ["clip_qkv"]),
    ],
)
def test_a_bad_config_is_named(error_of, tmp_path, name, change, words):
    message = error_of(write_folder(tmp_path, CONFIGS[name] | change, random_weights(CONFIGS[name])))
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("name", "array", "words"),
    [
        (QUERIES, None, ["lacks", QUERIES]),
        (QUERIES, np.zeros((64, 64), np.float32), ["blk.1.attn_q.weight", "[64, 64]", "[64, 128]"]),
        (QUERIES, np.zeros((128, 64), np.int32), [QUERIES, "I32"]),
        (QUERIES + "_scale", np.ones(1, np.float32), [QUERIES + "_scale"]),
        ("model.layers.0.input_layernorm.bias", np.ones(64, np.float32), ["blk.0.attn_norm.bias"]),
        (
            "model.layers.0.mlp.experts.2.up_proj.weight",
            np.zeros((31, 64), np.float32),
            ["experts.2.up_proj"],
        ),
    ],
)
def test_a_bad_tensor_is_named(error_of, tmp_path, name, array, words):
    weights = random_weights(CONFIGS["qwen3moe"]) | {name: array}
    held = {name: array for name, array in weights.items() if array is not None}
    message = error_of(write_folder(tmp_path, CONFIGS["qwen3moe"], held))
    assert all(word.lower() in message.lower() for word in words), message


@pytest.mark.parametrize(
    "flags",
    [
        "-t 0",
        "-t x",
        "-c -1",
        "-c 0x10",
        "-c 99999999",
        "--device tpu",
        "--memory lots",
        "--kv bf16",
        "--quant iq1_s",
        "--chunk 0",
    ],
)
def test_a_bad_flag_is_a_usage_error(error_of, llama, flags):
    assert flags.split()[0] in error_of(llama, *flags.split(), status=2)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--tokens", "1,two"], 2, "'two'"),
        (["--tokens", "1,99999999999"], 2, "'99999999999'"),
        (["--tokens", ","], 2, "empty"),
        (["--tokens", f"1,{VOCABULARY}"], 1, f"0 to {VOCABULARY - 1}"),
        (["--tokens", "1,-1"], 1, "holds -1"),
        (["--tokens", "1,2,3", "-c", 2], 1, "3 ids, but the context is 2"),
        (["--tokens", "1", "--memory", "10K"], 1, "the budget is 10.0 KiB"),
    ],
)
def test_a_failed_run_leaves_the_old_file(taruca, llama, tmp_path, flags, status, words):
    (tmp_path / "old.npy").write_text("old")
    assert words in taruca("logits", llama, "-o", tmp_path / "old.npy", *flags, status=status).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("device", DEVICES)
def test_a_block_cache_needs_whole_blocks(error_of, tmp_path, device):
    message = error_of(write_folder(tmp_path, CONFIGS["qwen2"]), "--kv", "q8_0", "--device", device)
    assert all(word in message for word in ["q8_0", "32", "16"]), message


def test_tokens_may_come_from_standard_input(taruca, logits, llama, tmp_path):
    taruca("logits", llama, "--tokens", "-", "-o", tmp_path / "piped.npy", stdin=json.dumps(TOKENS) + "\r\n")
    assert np.array_equal(np.load(tmp_path / "piped.npy"), logits(llama))


def test_the_context_is_what_fits(taruca, inspect, llama):
    full = inspect(llama)["placement"]
    assert (full["context"], full["fits"]) == (512, True)
    assert inspect(llama, "--memory", full["total_bytes"])["placement"]["context"] == 512
    tight = ["--memory", full["total_bytes"] - 1]
    assert inspect(llama, *tight)["placement"]["context"] == 480
    assert "cut from the model's 512" in taruca("inspect", llama, *tight).stdout
    assert "shorter context" in inspect(llama, *tight, "-c", 512)["problem"]


def test_inspect_lists_settings_and_tensors(taruca, inspect, llama):
    report = inspect(llama)
    assert report["problem"] is None
    assert report["settings"]["llama.attention.head_count_kv"] == 2
    assert {"name": "blk.1.attn_k.weight", "type": "f32", "shape": [64, 64], "bytes": 16384} in report[
        "tensors"
    ]
    parameters = sum(array.size for array in random_weights(LLAMA).values())
    assert re.search(rf"parameters +{parameters}\n", taruca("inspect", llama).stdout)


def test_inspect_explains_a_model_that_cannot_run(taruca, inspect, llama, tmp_path):
    too_big = inspect(llama, "--memory", "10K")
    assert not too_big["placement"]["fits"] and "does not fit" in too_big["problem"]

    unknown = write_folder(tmp_path, LLAMA | {"model_type": "new\x1b[2J", "note\x1b[2J": "\x9b"})
    report = inspect(unknown)
    assert report["placement"] is None and "model_type" in report["problem"]
    assert report["settings"]["config.hidden_size"] == 64
    text = taruca("inspect", unknown).stdout
    assert QUERIES in text and "Cannot run" in text
    assert text.replace("\n", "").isprintable()


def test_llama_cpps_words_for_the_default_and_decimal_integers(inspect, llama):
    assert inspect(llama, "-c", 0, "-t", -1)["placement"]["context"] == 512
    for words, context in [(["-c", "0100"], 100), (["--context=08"], 8), (["-c64"], 64)]:
        assert inspect(llama, *words)["placement"]["context"] == context


@pytest.mark.parametrize(("name", "default"), [("mistral", 4096), ("qwen2-window", 4096), ("mixtral", None)])
def test_an_absent_window_is_the_default_and_null_is_none(inspect, tmp_path, name, default):
    config = {key: value for key, value in CONFIGS[name].items() if key != "sliding_window"}
    for change, expected in [({}, default), ({"sliding_window": None}, None)]:
        report = inspect(write_folder(tmp_path, config | change))
        key = report["settings"]["general.architecture"] + ".attention.sliding_window"
        assert report["settings"].get(key) == expected


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("tokenizer.model", "x", "no tokenizer.json"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_only_text_needs_a_tokenizer(taruca, logits, inspect, llama, tmp_path, name, text, words):
    folder = write_folder(tmp_path / "model", LLAMA)
    (folder / name).write_text(text)
    assert np.array_equal(logits(folder), logits(llama))
    assert words in inspect(folder)["problem"]
    for command in (["run", "-p", "a"], ["tokenize"], ["template"]):
        assert words in taruca(*command, folder, status=1).stderr


@pytest.fixture
def talker(data, tmp_path):
    """A folder with a tokenizer, whose config has a number that JSON lacks."""
    folder = write_folder(tmp_path / "talker", LLAMA | {"vocab_size": 1024, "limit": float("inf")})
    return shutil.copytree(data / "tokenizers" / "gpt2", folder, dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["config.json", "tokenizer_config.json", "generation_config.json"])
def test_a_web_page_is_named_as_one(taruca, talker, name):
    (talker / name).write_text("<!doctype html>")
    assert f"{name} is not JSON: it is a saved web page" in taruca("run", talker, "-p", "a", status=1).stderr


def test_a_bad_sampling_default_is_a_warning(taruca, talker):
    (talker / "generation_config.json").write_text('{"top_k": 50.0, "top_p": {}}')
    message = taruca("run", talker, "-p", "a", "-n", 1).stderr
    assert re.findall(r"ignoring the model's general.sampling.(\w+)", message) == ["top_k", "top_p"]


def test_suppressed_tokens_are_never_chosen_from_a_folder_or_its_conversion(taruca, tmp_path):
    folder = write_random_model(tmp_path / "model")
    others = [token for token in range(SIZE) if chr(token) not in "ab"]
    config = {"suppress_tokens": others, "begin_suppress_tokens": [ord("a")], "num_beams": 3}
    (folder / "generation_config.json").write_text(json.dumps(config))
    taruca("convert", folder, tmp_path / "model.gguf")
    for model in (folder, tmp_path / "model.gguf"):
        for seed in range(4):
            result = taruca("run", model, "--raw", "-p", "x", "-n", 30, "--temp", 1000, "--seed", seed)
            assert re.fullmatch("b[ab]{29}", result.stdout.strip()) and "a" in result.stdout
        assert "ignoring the model's num_beams" in result.stderr


def test_a_template_that_is_an_unknown_name_is_refused_and_can_be_replaced(taruca, talker, tmp_path):
    (talker / "chat_template.jinja").write_text("mistral-v99")
    command = ["run", talker, "-n", 4, "--seed", 1]
    message = taruca(*command, "-p", "a", status=1).stderr
    assert all(word in message for word in ["'mistral-v99'", "--chat-template", "--raw"])

    path = tmp_path / "mine"
    path.write_text("Say {{ messages[0].content }}")
    expected = taruca(*command, "--raw", "-p", "Say -ngl").stdout
    for flag in ["--chat-template", "--chat-template-file"]:
        assert taruca(*command, flag, path, "-p", "-ngl").stdout == expected
    path.write_text("chat")
    assert f"{path} is 'chat'" in taruca(*command, "--chat-template", path, "-p", "a", status=1).stderr
