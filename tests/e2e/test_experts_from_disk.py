"""A mixture of experts that exceeds its budget: the decision, the bits, and files that change meanwhile."""

import json
import os
import re
import shutil

import gguf
import numpy as np
import pytest
from families import VARIANTS
from random_models import QWEN3_MOE, TOKENS, Variant, llama_shapes, random_tensor, write_folder
from served_models import write_random_model
from serving import COMPLETIONS, Server, read_events

MIB = 1 << 20
# 144 MiB of experts, and little else.
CONFIG = QWEN3_MOE | {"num_experts": 48, "moe_intermediate_size": 1024, "num_hidden_layers": 4}
BUDGET = ["--memory", "150M", "--quant", "none"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = write_random_model(tmp_path_factory.mktemp("experts"), Variant(CONFIG, llama_shapes))
    yield path
    shutil.rmtree(path)


@pytest.fixture
def copy(folder, tmp_path):
    yield shutil.copytree(folder, tmp_path / "model")
    shutil.rmtree(tmp_path / "model")


@pytest.fixture(scope="module")
def inspect(taruca, folder):
    return lambda *flags: json.loads(taruca("inspect", folder, "--json", "--device", "cpu", *flags).stdout)


def forget(folder):
    """So that reads go to the disk."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def test_experts_get_a_cache_only_if_they_crowd_out_a_useful_context(inspect):
    whole = inspect("-c", 4096)["placement"]
    assert whole["expert_cache_bytes"] is None
    assert 144 * MIB <= whole["expert_bytes"] < 145 * MIB
    just = inspect("--memory", whole["total_bytes"])["placement"]
    assert (just["expert_cache_bytes"], just["context"]) == (None, 4096)

    for budget in (whole["total_bytes"] - 1, 150 * MIB):
        tight = inspect("--memory", budget)["placement"]
        assert tight["total_bytes"] == budget
        assert 4096 <= tight["context"] < tight["trained_context"]
        assert tight["cache_bytes"] < tight["expert_cache_bytes"] < tight["expert_bytes"]
    asked = inspect(*BUDGET, "-c", 64)["placement"]
    assert asked["context"] == 64
    assert (
        asked["expert_cache_bytes"]
        == tight["expert_cache_bytes"] + tight["cache_bytes"] - asked["cache_bytes"]
    )


def test_a_model_that_cannot_fit_says_what_would(taruca, folder, inspect):
    problem = inspect("--memory", "40M")["problem"]
    needed = re.search(r"even with its experts on disk: it needs ([\d.]+) MiB", problem)
    assert inspect("--memory", f"{float(needed[1]) + 1}M")["placement"]["fits"]
    assert "a shorter context" in inspect(*BUDGET, "-c", 1 << 16)["problem"]
    assert "`taruca convert` in place of --quant" in inspect("--memory", "10M", "--quant", "q8_0")["problem"]
    report = taruca("inspect", folder, "--device", "cpu", *BUDGET).stdout
    assert re.search(r"experts +144 MiB stay on disk, with a cache of", report)


@pytest.mark.parametrize("form", ["safetensors", "split"])
def test_logits_have_the_same_bits(taruca, folder, tmp_path, form):
    model = folder
    if form == "split":
        taruca("convert", folder, tmp_path / "split.gguf", "--type", "f32", "--split-max-size", "40M")
        model, *rest = sorted(tmp_path.glob("split*.gguf"))
        assert len(rest) >= 3

    def logits(*flags):
        forget(folder if form == "safetensors" else tmp_path)
        tokens = ",".join(map(str, TOKENS))
        log = taruca(
            "logits", model, "--tokens", tokens, "--device", "cpu", "-o", tmp_path / "out.npy", *flags
        ).stderr
        assert ("stay on disk" in log) == ("--memory" in flags)
        return (tmp_path / "out.npy").read_bytes()

    held = logits()
    for chunk, threads in ((1, 2), (7, 1), (101, 3)):
        assert logits(*BUDGET, "--chunk", chunk, "-t", threads) == held
    for shard in tmp_path.glob("split*.gguf"):
        shard.unlink()


@pytest.mark.parametrize("name", ["nemotron-h-moe", "nemotron-h-latent"])
def test_experts_without_a_gate_stay_on_disk_too(taruca, tmp_path, name):
    weights = VARIANTS[name].weights()
    for key, array in list(weights.items()):
        if ".experts.0." in key:
            shape = (len(array), 2048) if "down" in key else (2048, array.shape[1])
            wide = random_tensor(key, shape)
            weights |= {
                key.replace("experts.0", f"experts.{index}"): np.roll(wide, index) for index in range(96)
            }
        if "mixer.gate." in key:
            weights[key] = random_tensor(key, (96, *array.shape[1:]))
    config = VARIANTS[name].config | {"moe_intermediate_size": 2048, "n_routed_experts": 96}
    model = write_folder(tmp_path / "model", config, weights)
    command = ["logits", model, "--tokens", TOKENS, "--device", "cpu", "-t", 1, "-c", 128, "-o"]
    taruca(*command, tmp_path / "held.npy")
    report = json.loads(taruca("inspect", model, "--json", "--device", "cpu", "-t", 1, "-c", 128).stdout)
    budget = report["placement"]["total_bytes"] - report["placement"]["expert_bytes"] // 3
    assert "stay on disk" in taruca(*command, tmp_path / "read.npy", "--memory", budget).stderr
    assert (tmp_path / "read.npy").read_bytes() == (tmp_path / "held.npy").read_bytes()


def test_calibration_sees_the_same_inputs(taruca, folder, tmp_path):
    text, found = tmp_path / "text.txt", []
    text.write_text("".join(np.random.default_rng(1).choice(list("abcdefgh "), 100)))
    command = [
        "imatrix",
        folder,
        "-f",
        text,
        "-c",
        32,
        "--full",
        "--quant",
        "none",
        "-o",
        tmp_path / "out.gguf",
    ]
    for flags in ([], ["--memory", "150M"]):
        log = taruca(*command, *flags).stderr
        assert ("stay on disk" in log) == bool(flags)
        tensors = gguf.GGUFReader(tmp_path / "out.gguf").tensors
        found.append({one.name: hash(one.data.tobytes()) for one in tensors if "in_feedback" not in one.name})
    assert found[0] == found[1] and "blk.3.ffn_down_exps.weight.in_first" in found[0]


def request(prompt, **fields):
    return {
        "prompt": prompt,
        "max_tokens": 24,
        "temperature": 0,
        "ignore_eos": True,
        "cache_prompt": False,
    } | fields


PROMPTS = ["A first prompt, long enough to need most experts.", "12345 67890 <> {} [] ~!@#$%^&*", "z"]


def texts(server):
    return [server.call(COMPLETIONS, request(prompt))["choices"][0]["text"] for prompt in PROMPTS]


@pytest.fixture(scope="module")
def expected(program, folder):
    with Server(program, folder, "--device", "cpu") as server:
        return texts(server)


def test_only_speculation_that_is_asked_for_may_waste_reads(program, folder, expected):
    for flags, drafts in (([], False), (["--spec", "ngram", "--draft", 3], True)):
        with Server(program, folder, "--device", "cpu", *BUDGET, *flags) as server:
            assert texts(server) == expected
            reply = server.call(COMPLETIONS, request("ab" * 20, logit_bias={"97": 100, "98": 100}))
            assert (reply["timings"].get("draft_n", 0) > 0) == drafts


def test_a_file_that_is_replaced_or_deleted_goes_on_serving(program, copy, expected):
    with Server(program, copy, "--device", "cpu", *BUDGET) as server:
        (weights,) = copy.glob("*.safetensors")
        forget(copy)
        (copy / "new").write_bytes(b"another model")
        (copy / "new").replace(weights)
        assert texts(server) == expected


def rewrite(path):
    with path.open("r+b") as file:
        file.seek(MIB)
        file.write(bytes(140 * MIB))


@pytest.mark.parametrize("change", [rewrite, lambda path: os.truncate(path, MIB)], ids=["rewritten", "cut"])
def test_a_file_that_changes_in_mid_reply_fails_requests_and_the_server_lives(program, folder, copy, change):
    endless = request(PROMPTS[0], temperature=5, seed=1, max_tokens=4000)
    with Server(program, copy, "--device", "cpu", *BUDGET) as server:
        with server.open(COMPLETIONS, endless | {"stream": True}) as response:
            events = (event for event in read_events(response) if event not in (":", "[DONE]"))
            first = next(events)
            change(*copy.glob("*.safetensors"))
            *chunks, last = [first, *events]
        assert "model.safetensors has changed since it was opened" in last["error"]["message"]
        assert "load the model again" in server.error(COMPLETIONS, request(PROMPTS[1]), 500)["message"]
        assert server.call("/health") == {"status": "ok"}
        server.wait_until_idle()
        server.log_path.write_text("")  # leaving the block would object to the 500

    text = "".join(chunk["choices"][0]["text"] for chunk in chunks)
    with Server(program, folder, "--device", "cpu") as server:
        whole = server.call(COMPLETIONS, endless | {"max_tokens": 4 * len(text) + 64})
        assert text and whole["choices"][0]["text"].startswith(text)
