"""The whole process keeps within --memory, as the kernel counts it."""

import json
import re
import shutil
import string

import numpy as np
import pytest
from families import VARIANTS
from machines import run_job
from random_models import VOCABULARY, random_tensor, write_folder
from served_models import SIZE, write_random_model, write_tokenizer
from serving import COMPLETIONS, Server

MIB = 1 << 20
WIDTH = 1024
PROMPT = {"prompt": list(range(200)), "max_tokens": 8, "ignore_eos": True}


@pytest.fixture(scope="module")
def transposed(tmp_path_factory):
    """A Llama 4 folder with 192 MiB of experts, whose matrices of 4 MiB are each read in three pieces."""
    variant = VARIANTS["llama4-own-layers"]
    weights = {}
    for name, array in variant.weights().items():
        shape = [SIZE if size == VOCABULARY else size for size in array.shape]
        shape[0 if re.search(r"(down|o)_proj.weight", name) else -1] = WIDTH
        if "shared_expert" in name:
            shape = [WIDTH, WIDTH]
        if ".experts." in name:
            shape[1:] = [WIDTH, WIDTH * (2 if "gate_up" in name else 1)]
        weights[name] = np.resize(random_tensor(name, (1, 100_003)), shape)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": SIZE}
    folder = write_folder(tmp_path_factory.mktemp("transposed"), variant.config | sizes, weights)
    yield write_tokenizer(folder)
    shutil.rmtree(folder)


def test_a_model_that_is_held_whole_leaves_room_for_the_program(taruca, program, tmp_path):
    model = write_random_model(tmp_path)
    flags = ["--device", "cpu", "-c", 1024, "--kv", "f32"]
    needed = json.loads(taruca("inspect", model, "--json", "-t", 1, *flags).stdout)["placement"][
        "total_bytes"
    ]
    # A server needs room for its requests as well.
    assert (
        "its requests"
        in taruca("serve", model, "--port", 0, "-t", 1, *flags, "--memory", needed, status=1).stderr
    )
    with Server(program, model, *flags, "--memory", needed + 32 * MIB) as server:
        server.call(COMPLETIONS, PROMPT | {"prompt": [97] * 1000})
        assert server.peak_bytes() <= needed


def test_transposed_experts_from_disk(program, transposed):
    with Server(
        program, transposed, "--device", "cpu", "-c", 256, "--memory", "220M", "--quant", "none"
    ) as server:
        assert "stay on disk" in server.log
        server.call(COMPLETIONS, PROMPT)
        assert server.peak_bytes() <= (220 - 32) * MIB  # which is without the requests' share


@pytest.mark.parametrize(
    ("budget", "flags", "on_disk"),
    [
        (200, ["--split", "tensor"], False),
        (156, ["--split", "tensor"], True),
        (130, ["--split", "tensor", "--quant", "q8_0"], False),
        (190, ["--split", "layer"], True),
    ],
)
def test_ranks_keep_within_their_budgets_and_draft_only_with_experts_in_memory(
    program, loopback, transposed, tmp_path, budget, flags, on_disk
):
    prompt = ["--raw", "-p", string.ascii_letters + "aaaa", "--logit-bias", "97+100", "-n", 8]
    command = [program, "run", transposed, *prompt, "--draft", 3, "-c", 256, "-t", 1]
    log = run_job(loopback, [[*command, *flags, "--device", "cpu", "--memory", f"{budget}M"]] * 2, tmp_path)
    peaks = [float(size) for size in re.findall(r"held ([\d.]+) MiB at most", log)]
    assert len(peaks) == 2 and max(peaks) <= budget, log
    assert ("stay on disk" in log, "drafted" in log) == (on_disk, not on_disk), log
