"""A model split among ranks, by layer and by tensor."""

import contextlib
import os
import pty
import re
import shlex
import shutil
import signal
import subprocess
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import t5_models
from embedding_models import ENCODERS, TEXTS, as_lines, parse
from families import VARIANTS
from machines import Namespaces, job_command, job_output, pid_of, run_job
from mtp_models import HEADS
from random_adapters import random_lora, write_peft
from random_models import LLAMA, TOKENS, random_tensor, relative_error, write_folder
from served_models import write_random_model
from serving import PATIENCE, Server, cached, user, wait_until

# Float sums in another order, as between Taruca and transformers.
ROUNDING = 1e-4
IDS = ",".join(map(str, TOKENS))


def enlarged(name, layers, sizes, **config):
    """The variant with layers like these of its own, and other sizes in its feed-forward blocks."""
    variant = VARIANTS[name]
    stored = variant.weights()
    weights = {key: array for key, array in stored.items() if ".layers." not in key}
    for new, old in enumerate(layers):
        for key, array in stored.items():
            if f".layers.{old}." not in key:
                continue
            key = key.replace(f".layers.{old}.", f".layers.{new}.")
            weights[key] = array
            if ".mlp." in key and "_proj" in key:
                hidden = array.shape[1 if "down" in key else 0]
                shape = (64, sizes[hidden]) if "down" in key else (sizes[hidden], 64)
                weights[key] = random_tensor(key, shape)
    return variant.config | config | {"num_hidden_layers": len(layers)}, weights


LARGER = {
    "dense": lambda: enlarged("llama-tied", [0, 1] * 4, {96: 2048}, intermediate_size=2048),
    "glm4moe": lambda: enlarged(
        "glm4moe-groups",
        [0] + [1] * 7,
        {96: 2048, 32: 256, 64: 512},
        intermediate_size=2048,
        moe_intermediate_size=256,
    ),
    "hybrid": lambda: enlarged("qwen35", [0, 1, 2, 3] * 2, {96: 2048}, intermediate_size=2048),
}


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    return {name: write_folder(tmp_path_factory.mktemp(name), *make()) for name, make in LARGER.items()}


@pytest.fixture(scope="module")
def network(loopback, tmp_path_factory):
    try:
        namespaces = Namespaces(4, tmp_path_factory.mktemp("network"))
    except (OSError, subprocess.CalledProcessError) as error:
        warnings.warn(f"cannot make network namespaces ({error}), so the ranks share this one", stacklevel=1)
        yield loopback
        return
    with namespaces:
        yield namespaces


def probe_rows(program, cases):
    """For each case, a row of words for each of three splits. See ranks_probe.cpp."""
    lines = "".join(" ".join(map(str, case)) + "\n" for case in cases.values())
    result = subprocess.run([program.parent / "ranks_probe"], input=lines, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
    rows = [line.split() for line in result.stdout.splitlines()]
    assert len(rows) == 3 * len(cases)
    return rows


def probe(program, cases):
    found = {}
    for index, (split, ranks, error, invariant, share, _) in enumerate(probe_rows(program, cases)):
        name = list(cases)[index // 3]
        assert invariant == "true", (name, split, ranks)
        assert float(error) <= (ROUNDING if split == "tensor" else 0), (name, split, ranks)
        found[name, split, int(ranks)] = float(share)
    return found


def test_every_architecture_splits_both_ways(program, tmp_path):
    cases = {
        name: (variant.write(tmp_path / name), variant.exact_devices[0 if variant.widened else -1], "-", "-")
        for name, variant in VARIANTS.items()
        if not name.endswith("-layers")
    }
    for name, config in t5_models.CONFIGS.items():
        cases[name] = (t5_models.write_t5(tmp_path / name, config | {"num_heads": 4}), "cpu", "-", "-")
    shares = probe(program, cases)
    # Half, and what is replicated: a latent or a single key head, routers, and tables of positions.
    halves = {name: share for (name, *split), share in shares.items() if split == ["tensor", 2]}
    assert halves.pop("qwen4") < 0.77  # its indexer and stream mixers too, which are 53% of its matrices
    assert {name: share for name, share in halves.items() if share > 0.75} == {}


def test_heads_adapters_and_quantized_blocks_split(program, tmp_path):
    cases = {f"{name}-head": (head.write(tmp_path / name), "cpu", "-", "-") for name, head in HEADS.items()}
    for name in ["llama-biases", "qwen3next", "deepseek-v3", "mamba2"]:
        variant = VARIANTS[name]
        adapter = write_peft(tmp_path / f"{name}-lora", *random_lora(variant.config, variant.weights())[:2])
        cases[f"{name}-lora"] = (variant.write(tmp_path / f"{name}-base"), "cpu", "-", adapter)
    # The CPU rounds inputs to 8 bits, which would turn the last bit of a sum into a whole step.
    glm = enlarged("glm4moe-groups", [0, 1], {96: 96, 32: 96, 64: 64}, moe_intermediate_size=96)
    cases["glm4moe-q8_0"] = (write_folder(tmp_path / "glm", *glm), "reference", "q8_0", "-")
    for name in ["qwen35", "olmoe"]:
        cases[f"{name}-q8_0"] = (VARIANTS[name].write(tmp_path / f"{name}-q8_0"), "reference", "q8_0", "-")
    probe(program, cases)


def test_a_quantized_split_is_no_further_from_float32_than_one_rank(program, larger):
    """A sum in another order makes some 8-bit inputs round the other way, which is other noise, not more."""
    cases = {(name, mix): (larger[name], "cpu", mix, "-") for name in LARGER for mix in ("q8_0", "q4_k_m")}
    rows = probe_rows(program, cases)
    assert all(row[3] == "true" for row in rows)
    assert np.mean([float(row[5]) for row in rows if row[0] == "tensor"]) < 1.02


def sizes_in(log, pattern):
    units = {"KiB": 1 << 10, "MiB": 1 << 20}
    return [
        float(number) * units[unit]
        for number, unit in re.findall(pattern + r"([\d.]+) (.iB) of weights", log)
    ]


@pytest.mark.parametrize("name", LARGER)
def test_two_and_four_machines(taruca, program, network, larger, tmp_path, name):
    command = ["logits", larger[name], "--tokens", IDS, "-o", tmp_path / "out.npy", "--kv", "f32", "-t", 1]
    (whole,) = sizes_in(taruca(*command).stderr, "loading ")
    expected = np.load(tmp_path / "out.npy")

    def logits(ranks, *flags):
        (tmp_path / "out.npy").unlink()
        log = run_job(network, [[program, *command, *flags]] * ranks, tmp_path)
        held = sizes_in(log, r"rank \d on \S+: ")
        # Blocks stay whole in a layer split, and key heads and routers are replicated in a tensor split.
        assert len(held) == ranks
        assert max(held) / whole < 1 / ranks + 0.08, log
        return np.load(tmp_path / "out.npy")

    for ranks in (2, 4):
        assert logits(ranks, "--split", "layer").tobytes() == expected.tobytes()
        first = logits(ranks, "--split", "tensor", "--chunk", 101)
        assert relative_error(first, expected) < ROUNDING
        # Small steps add up in one round of messages, and large ones in two.
        assert logits(ranks, "-sm", "row", "--chunk", 25).tobytes() == first.tobytes()


@pytest.mark.parametrize("name", ["bert-dense", "modern-bert"])
def test_an_encoder_on_ranks(taruca, program, loopback, tmp_path, name):
    command = ["embed", ENCODERS[name].write(tmp_path / "model"), *ENCODERS[name].flags]
    expected = taruca(*command, stdin=as_lines(TEXTS)).stdout

    def embed(split):
        return job_output(
            loopback, [[program, *command, "--split", split]] * 2, tmp_path, stdin=as_lines(TEXTS)
        )

    by_layer = embed("layer")
    assert by_layer.stdout == expected
    assert "has no layers" not in by_layer.stderr
    assert relative_error(parse(embed("tensor").stdout), parse(expected)) < ROUNDING


def test_run_and_perplexity_on_ranks(taruca, program, loopback, tmp_path):
    model = write_random_model(tmp_path / "model", VARIANTS["glm4moe"])
    (tmp_path / "text").write_text("Some text, and more. " * 20)
    for command in [
        ["run", model, "-n", 20, "--seed", 1, "--spec", "mtp"],
        ["run", model, "-n", 20, "--seed", 1, "-md", model],
        ["perplexity", model, "-f", tmp_path / "text", "-c", 128, "--quant", "q8_0", "--against", model],
    ]:
        found = job_output(loopback, [[program, *command]] * 2, tmp_path, stdin="Hello")
        expected = taruca(*command, stdin="Hello").stdout
        assert found.stdout == expected
        assert len(expected) > 10


def test_control_characters_are_escaped_only_for_mpiruns_terminal(program, loopback, tmp_path):
    model = write_random_model(tmp_path / "model")
    # Through a script that stays between mpirun and the rank.
    rank = [
        "sh",
        "-c",
        '"$@"; exit',
        "sh",
        program,
        "run",
        model,
        "-p",
        "Hi",
        "-n",
        2,
        "--logit-bias",
        "27+100",
    ]
    assert job_output(loopback, [rank] * 2, tmp_path).stdout == "\x1b\x1b\n"
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as reader, open(terminal, "wb") as writer:
        command = job_command(loopback, [rank] * 2, tmp_path)
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=writer, check=True, timeout=PATIENCE)
        assert reader.readline() == b"\\x1b\\x1b\r\n"


@pytest.mark.parametrize("ranks", [1, 2])
def test_ctrl_c_saves_the_prompt_cache_of_a_run(program, loopback, tmp_path, ranks):
    # With a recurrent state, a reply can be resumed only from the snapshot that is taken at its end.
    model = write_random_model(tmp_path / "model", VARIANTS["qwen35"])
    flags = ["--raw", "--logit-bias", "97+100", "--spec", "off", "-t", 1, "--cache-dir", tmp_path / "cache"]
    log = tmp_path / "log"

    def command(*more):
        # mpirun drops what ranks say once it is stopping them.
        words = ["sh", "-c", 'exec "$@" 2>>"$0"', log, program, "run", model, *flags, *more]
        return job_command(loopback, [words] * ranks, tmp_path) if ranks > 1 else list(map(str, words))

    # Tests that run as a background job inherit an ignored SIGINT.
    with subprocess.Popen(
        ["env", "--default-signal=INT", *command("-p", "a")], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    ) as job:
        assert job.stdout.read(40) == b"a" * 40
        job.send_signal(signal.SIGINT)
        job.communicate(timeout=PATIENCE)
    assert job.returncode == (-signal.SIGINT if ranks == 1 else 1)
    length = int(re.search(r"context (\d+)/\d+ \| interrupted", log.read_text())[1])
    subprocess.run(
        command("-p", "a" * length, "-n", 1), stdin=subprocess.DEVNULL, check=True, timeout=PATIENCE
    )
    assert f"({length - 1} reused)" in log.read_text()


def test_ranks_agree_on_what_fits(program, loopback, tmp_path):
    config, weights = LARGER["dense"]()
    model = write_folder(tmp_path / "model", config | {"max_position_embeddings": 1 << 20}, weights)
    copy = shutil.copytree(model, tmp_path / "copy")

    def run(*budgets, flags=(), status=0):
        command = ["--tokens", IDS, "-o", tmp_path / "out.npy", *flags]
        paths = [model, copy]
        ranks = [[program, "logits", paths.pop(0), *command, "--memory", size] for size in budgets]
        return run_job(loopback, ranks, tmp_path, status)

    contexts = [
        int(re.search(r"context of (\d+)", run(*budgets))[1])
        for budgets in [("85M", "199M"), ("199M", "85M")]
    ]
    # About 12 MiB are left for pages, and a position takes 1 KiB in four layers.
    assert all(8000 < context < 14000 for context in contexts), contexts
    assert re.search(r"rank 1 on \S+: the model does not fit.*-ts", run("199M", "74M", status=1))
    held = sizes_in(run("199M", "74M", flags=["-ts", "3,1"]), r"rank \d on \S+: ")
    assert held[0] / held[1] == pytest.approx(3, rel=0.1)


def test_ranks_that_differ_are_refused(taruca, program, loopback, tmp_path):
    model = write_folder(tmp_path / "model", LLAMA)
    tuned = write_folder(
        tmp_path / "tuned", LLAMA, {k: 2 * v for k, v in VARIANTS["llama"].weights().items()}
    )
    other_build = Path(shutil.copy(program, tmp_path))
    shutil.copy(program.parent / "libtaruca-mpi.so", tmp_path)
    with other_build.open("ab") as file:
        file.write(b"\0")
    flags = ["--tokens", "1,2", "-o", tmp_path / "out.npy"]
    for second, words in [
        ([program, "logits", tuned, *flags], "must have the same model"),
        ([program, "logits", model, *flags, "--kv", "f32"], "has --kv f32, but rank 0 has --kv f16"),
        ([other_build, "logits", model, *flags], "rank 1 is another build"),
    ]:
        assert words in run_job(loopback, [[program, "logits", model, *flags], second], tmp_path, status=1)
    assert not (tmp_path / "out.npy").exists()

    (tmp_path / "libtaruca-mpi.so").unlink()
    assert "install libopenmpi-dev" in run_job(
        loopback, [[other_build, "logits", model, *flags]] * 2, tmp_path, 1
    )
    assert "mpirun" in taruca("logits", model, *flags, "--split", "tensor").stderr
    assert "3,1" in taruca("logits", model, *flags, "-ts", "1,x", status=2).stderr
    assert "2 ranks" in run_job(
        loopback, [[program, "logits", model, *flags, "-ts", "1,1,1"]] * 2, tmp_path, 2
    )


@contextlib.contextmanager
def served_by_ranks(program, loopback, folder, *arguments):
    launcher = folder / "launcher"
    rank = ["sh", "-c", 'echo $$ > $0$OMPI_COMM_WORLD_RANK; exec "$@"', f"{folder}/pid", str(program)]
    command = [*loopback.mpirun(3, folder), "-n", "3", *rank]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)
    with Server(launcher, *arguments) as server:
        try:
            yield server
        finally:
            os.kill(pid_of(0, folder), signal.SIGTERM)
            server.process.wait(PATIENCE)


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


def test_a_server_on_ranks(program, loopback, tmp_path):
    models = [
        write_random_model(tmp_path / "hybrid", VARIANTS["qwen35"]),
        write_random_model(tmp_path / "dense"),
    ]
    flags = [*models, "-c", 2048, "--kv", "f32", "--override-kv", "llama.rope.freq_base=float:90"]
    # The longest has chunks that nobody awaits.
    requests = [(name, "abc, " * length) for name in ("hybrid", "dense") for length in (3, 40, 300)]

    def ask(server):
        def reply(request):
            return server.chat(user(request[1]), model=request[0], max_tokens=12, logprobs=True)

        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(reply, requests))

    def choices(replies):
        return [reply["choices"] for reply in replies]

    with Server(program, *flags) as server:
        expected = choices(ask(server))
    flags += ["--cache-dir", tmp_path / "cache"]
    with served_by_ranks(program, loopback, tmp_path, *flags) as server:
        assert choices(ask(server)) == expected
        time.sleep(1.5)
        before = [cpu_ticks(pid_of(rank, tmp_path)) for rank in (1, 2)]
        time.sleep(1)
        # Of 100, which a rank that spun would use.
        assert max(cpu_ticks(pid_of(rank, tmp_path)) - before[rank - 1] for rank in (1, 2)) <= 3
    with served_by_ranks(program, loopback, tmp_path, *flags) as server:
        replies = ask(server)
        assert choices(replies) == expected
        assert min(cached(replies[2]), cached(replies[5])) > 1400
    # Another split has other pages.
    with served_by_ranks(program, loopback, tmp_path, *flags, "--split", "tensor") as server:
        assert cached(server.chat(user(requests[2][1]), model="hybrid")) == 0


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


@pytest.mark.parametrize(
    ("fault", "split", "words"),
    [
        (signal.SIGKILL, "layer", r"rank 1 .*signal 9|rank \d (has lost touch|cannot reach)"),
        (signal.SIGSTOP, "tensor", r"rank 1 has not answered rank 0 for 3 s"),
        ("cable", "layer", r"rank 1 has not answered rank 0 for 3 s"),
    ],
)
def test_a_lost_rank_ends_the_job(program, network, tmp_path, fault, split, words):
    if fault == "cable" and not isinstance(network, Namespaces):
        pytest.skip("cutting a cable needs network namespaces")
    model = write_folder(tmp_path / "model", LLAMA)
    endless = [program, "bench", model, "g256", "-r", 10**9, "--split", split, "--rank-timeout", 3]
    log = tmp_path / "log"
    with log.open("w") as file, contextlib.ExitStack() as undo:
        command = job_command(network, [endless] * 2, tmp_path)
        job = undo.enter_context(
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        )
        undo.callback(job.terminate)
        wait_until(lambda: "timing g256" in log.read_text() or job.poll() is not None)
        ranks = [pid_of(rank, tmp_path) for rank in (0, 1)]
        if fault == "cable":
            network.set_cable(1, "down")
            # Each side ends by itself. mpirun then waits to hear from its daemon.
            try:
                wait_until(lambda: not any(map(is_running, ranks)))
            finally:
                network.set_cable(1, "up")
        else:
            os.kill(ranks[1], fault)
        assert job.wait(PATIENCE) != 0
    wait_until(lambda: not any(map(is_running, ranks)))
    assert re.search(words, log.read_text()), log.read_text()


def test_a_rank_that_hangs_in_its_work_ends_the_job(program):
    result = subprocess.run([program.parent / "ranks_probe", "hang"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "rank 0 has been stuck in its own work" in result.stderr


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_hangs_while_it_opens_the_model_ends_the_job(program, loopback, tmp_path, rank):
    model = write_folder(tmp_path / "model", LLAMA)
    stuck = shutil.copytree(model, tmp_path / "stuck")
    # To read a pipe that nobody writes is to wait for ever, as on a dead network disk.
    os.mkfifo(stuck / "tokenizer.model")
    flags = ["--tokens", "1,2", "-o", tmp_path / "out.npy", "--rank-timeout", 1]
    ranks = [[program, "logits", folder, *flags] for folder in ((model, stuck) if rank else (stuck, model))]
    assert f"rank {rank} has been stuck in its own work" in run_job(loopback, ranks, tmp_path, status=1)
