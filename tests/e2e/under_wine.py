"""The Windows program under Wine, beside this system's. scripts/check-windows runs these."""

import json
import os
import shlex
import signal
import subprocess
import time

import pytest
from families import VARIANTS
from mock_hub import REPOSITORY, MockHub
from random_models import TOKENS
from served_models import write_random_model
from serving import CHAT, Server, user
from test_run import Terminal

TEXT = "é 模型 🦙"


@pytest.fixture(scope="module")
def exe(tmp_path_factory):
    script = tmp_path_factory.mktemp("wine") / "taruca"
    script.write_text(f'#!/bin/sh\nexec wine {shlex.quote(os.environ["TARUCA_EXE"])} "$@"\n')
    script.chmod(0o755)
    return script


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Past the 260 characters that Windows once allowed."""
    folder = tmp_path_factory.mktemp("long").joinpath(*[TEXT + "x" * 100] * 3)
    folder.mkdir(parents=True)
    return write_random_model(folder / "model")


def output(program, *arguments, stdin=b"", status=0, **variables):
    command = [program, *map(str, arguments)]
    result = subprocess.run(
        command, input=stdin, capture_output=True, env=os.environ | variables, timeout=300
    )
    assert result.returncode == status, result.stderr
    return result.stderr.decode() if status else result.stdout


# RoPE, attention sinks and a recurrence each call on the C library, and the scalar kernels on its fmaf.
@pytest.mark.parametrize(
    ("name", "isa"), [("llama", ""), ("llama", "scalar"), ("gpt-oss", ""), ("qwen3next", "")]
)
def test_logits_have_the_same_bits(program, exe, tmp_path, name, isa):
    folder = VARIANTS[name].write(tmp_path / "model")
    flags = ["--tokens", ",".join(map(str, TOKENS)), "--quant", "q8_0", "--device", "cpu", "-t", 2]
    for each, file in [(program, "here.npy"), (exe, "there.npy")]:
        output(each, "logits", folder, *flags, "-o", tmp_path / file, TARUCA_ISA=isa)
    assert (tmp_path / "here.npy").read_bytes() == (tmp_path / "there.npy").read_bytes()


def test_arguments_and_pipes_keep_their_bytes(program, exe, model):
    data = f"{TEXT}\r\n\x1a\n.".encode()
    assert output(exe, "tokenize", model, stdin=data) == output(program, "tokenize", model, stdin=data)
    run = ["run", model, "--device", "cpu", "-p", TEXT, "-n", 40, "--seed", 1]
    assert output(exe, *run) == output(program, *run)


def test_the_server_streams_keeps_its_port_and_stops_at_ctrl_c(program, exe, model):
    def reply(server):
        events = server.stream(CHAT, {"messages": [user(TEXT)], "max_tokens": 20, "temperature": 0})
        return [event["choices"] for event in events[:-1]]

    with Server(program, model) as here, Server(exe, model) as there:
        assert reply(there) == reply(here)
        assert there.wait_for_log(r"(\S+) POST /")[1] == "127.0.0.1"
        assert "cannot listen" in output(exe, "serve", model, "--port", there.port, status=1)
        there.process.send_signal(signal.SIGINT)
        assert there.process.wait(60) == 0


def test_the_cache_needs_no_links_and_keeps_out_of_other_drives(exe, tmp_path):
    with MockHub() as hub:
        hub.files = {"Q4_K_M/m-Q4_K_M.gguf": b"\r\n\x1a" * 9000, "C:m-Q8_0.gguf": b"other"}
        home = {"HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / TEXT), "HF_TOKEN": "", "no_proxy": "*"}
        output(exe, "pull", REPOSITORY, **home)
        [file] = tmp_path.rglob("*.gguf")
        assert not file.is_symlink()
        assert file.read_bytes() == hub.files["Q4_K_M/m-Q4_K_M.gguf"]
        assert REPOSITORY.encode() in output(exe, "list", **home)
        output(exe, "pull", f"{REPOSITORY}:Q8_0", status=1, **home)
        output(exe, "rm", REPOSITORY, **home)
        assert not file.exists()
        assert len(hub.downloads()) == 1


def test_rm_frees_the_blobs_that_only_its_variant_links_to(exe, tmp_path):
    """As huggingface_hub leaves them, but with hard links: Wine hides symbolic ones from its programs."""
    repository = tmp_path / "hub" / "models--maker--model"
    blobs, snapshot = repository / "blobs", repository / "snapshots" / ("a" * 40)
    home = {"HF_HOME": str(tmp_path)}
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    for variant, blob in [("Q4_0", "alone"), ("Q5_0", "shared"), ("Q8_0", "shared")]:
        (blobs / blob).write_bytes(bytes(3 << 20))
        (snapshot / f"m-{variant}.gguf").hardlink_to(blobs / blob)
    for variant, freed in [("Q4_0", "3.00 MiB"), ("Q5_0", "0 B")]:
        command = [exe, "rm", f"maker/model:{variant}"]
        said = subprocess.check_output(command, stderr=subprocess.STDOUT, env=os.environ | home, text=True)
        assert f"freeing {freed}" in said
    assert os.listdir(blobs) == ["shared"]
    assert os.listdir(snapshot) == ["m-Q8_0.gguf"]


def test_the_console_edits_messages(exe, model, tmp_path):
    left, up, home = "\033[D", "\033[A", "\033[H"
    messages = {
        f"one é模{left}{left}\x7f-{home}[\r": "[one-é模",
        f"{up}\x17two\\\r": None,
        "three\r": "two\nthree",
        "dropped\x03": None,
        "a\rb\tc": None,  # as pasted
        "\r": "a\nb\tc",
        "one\x12!\r": "[one-é模!",
    }
    command = [exe, "run", model, "--device", "cpu", "-n", 1]
    terminal = Terminal(
        command, {"XDG_DATA_HOME": f"Z:{tmp_path}", "TARUCA_NO_HISTORY": "", "LC_ALL": "C.UTF-8"}, columns=80
    )
    try:
        terminal.expect(">")
        for keys, message in messages.items():
            terminal.type(keys)
            if message:
                terminal.expect(r"(?s)prompt.*>")
            time.sleep(0.5)  # or the next keys would be part of a paste
        terminal.type("\x04")
        assert terminal.process.wait(60) == 0
    finally:
        terminal.close()
    history = (tmp_path / "taruca" / "history").read_text().splitlines()
    assert [json.loads(line) for line in history] == list(filter(None, messages.values()))
