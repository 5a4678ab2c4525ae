"""A model shared between a GPU and the CPU. Vulkan's software driver plays a separate card."""

import json
import re

import numpy as np
import pytest
from families import VARIANTS
from random_models import QWEN3_MOE, TOKENS, relative_error, write_folder
from serving import Server, cached, user

MIXTURE = QWEN3_MOE | {"num_hidden_layers": 6, "num_experts": 64, "moe_intermediate_size": 128}
FLAGS = ["-t", 1, "-c", 128, "--kv", "f32"]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("mixture"), MIXTURE)


@pytest.fixture
def run(taruca, small_card, tmp_path):
    """The logits and the log."""

    def logits(model, device, *flags):
        command = ["logits", model, "--tokens", TOKENS, "-o", tmp_path / "out.npy", "--device", device]
        result = taruca(*command, *FLAGS, *flags, env=small_card)
        assert result.stdout == ""
        return np.load(tmp_path / "out.npy"), result.stderr

    return logits


@pytest.fixture
def inspect(taruca, small_card):
    def placement(model, *flags):
        result = taruca("inspect", model, "--json", "--device", "vulkan", *FLAGS, *flags, env=small_card)
        return json.loads(result.stdout)["placement"]

    return placement


def test_a_model_of_twice_the_allowed_memory_agrees_with_the_cpu(run, inspect, mixture):
    half = inspect(mixture)["weight_bytes"] // 2
    placement = inspect(mixture, "--device-memory", half)
    assert placement["fits"] and half // 2 < placement["device_bytes"] <= half
    found, log = run(mixture, "vulkan", "--device-memory", half)
    assert "of 6 layers of experts" in log and "attention" not in log and "tokens a second" in log
    assert relative_error(found, run(mixture, "cpu")[0]) < 1e-4


@pytest.mark.parametrize("name", ["qwen3next", "gemma4-per-layer", "deepseek-v3", "gpt-oss"])
def test_layers_of_every_kind_can_stay_on_the_cpu(run, tmp_path, name):
    folder = VARIANTS[name].write(tmp_path / "model")
    found, log = run(folder, "vulkan", "-ngl", 2, "-ot", "attn_output=CPU")
    assert "stay on the CPU" in log
    assert relative_error(found, run(folder, "cpu")[0]) < 1e-4


def test_flags_that_ask_too_much_get_both_sizes_before_loading(taruca, small_card, mixture, tmp_path):
    command = ["logits", mixture, "--tokens", 1, "-o", tmp_path / "no.npy", "--device", "vulkan"]
    log = taruca(*command, "-ngl", 99, "--device-memory", "8M", env=small_card, status=1).stderr
    assert float(re.search(r"it needs ([\d.]+) MiB", log)[1]) > 36  # the experts alone
    assert "8.00 MiB is free" in log and "loading" not in log


@pytest.mark.parametrize("flags", [["-ngl", "some"], ["-ot", "exps"], ["-ot", "(=CPU"], ["--n-cpu-moe", -1]])
def test_a_bad_override_is_wrong_usage(taruca, mixture, flags):
    assert flags[0] in taruca("inspect", mixture, *flags, status=2).stderr


def test_auto_never_takes_a_software_driver(taruca, validated, mixture):
    result = taruca("inspect", mixture, "--json", env=validated)
    assert "llvmpipe" not in json.loads(result.stdout)["placement"]["device"]
    assert "not using vulkan" in result.stderr


def test_the_server_takes_llama_servers_flags_and_caches_across_both(program, small_card, chat_model):
    with Server(program, chat_model, "--device", "vulkan", "-ngl", 3, "-c", 256, env=small_card) as server:
        assert "28 of 30 attention" in server.log
        first, second = (server.chat(user("What is the capital of France?")) for _ in range(2))
        assert first["choices"] == second["choices"] and cached(second) > 0
        assert "Paris" in first["choices"][0]["message"]["content"]
