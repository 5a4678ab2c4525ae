"""The C interface through the Python package, and the installed files."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
import taruca as package  # noqa: E402
from taruca import _native  # noqa: E402

QUESTION = "What is the capital of France?"


@pytest.fixture(scope="module")
def model(program, chat_model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TARUCA_LIBRARY", str(program.with_name("libtaruca.so")))
        with package.Model(chat_model, context=512, quant="q8_0") as loaded:
            yield loaded


def test_a_streamed_chat_is_the_commands_answer(model, taruca, chat_model):
    reply = model.chat(QUESTION, temperature=0, max_tokens=12)
    pieces = list(reply)
    expected = taruca("run", chat_model, "-p", QUESTION, "--temp", 0, "-n", 12, "--quant", "q8_0").stdout
    assert len(pieces) > 3
    assert "".join(pieces) == reply.text() == expected.rstrip("\n")
    assert reply.result()["usage"]["completion_tokens"] >= len(pieces)


def test_tools_and_choices(model):
    schema = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
    tool = {"type": "function", "function": {"name": "weather", "parameters": schema}}
    result = model.chat("Weather?", tools=[tool], tool_choice="required", parallel_tool_calls=False).result()
    (call,) = result["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"city": "Paris"}

    reply = model.complete("Once upon a", n=2, max_tokens=6, seed=1)
    texts = ["", ""]
    for piece in reply.pieces():
        texts[piece.choice] += piece.text
    assert texts == [choice["text"] for choice in reply.result()["choices"]]
    assert all(texts)


def test_tokens_and_logits(model, taruca, chat_model, tmp_path):
    text = "Größe\0 <|im_end|> 🦌"
    assert model.detokenize(model.tokenize(text)) == text
    assert len(model.tokenize("<|im_end|>", parse_special=True)) == 1 < len(model.tokenize("<|im_end|>"))
    assert model.tokenize("") == []
    tokens = model.tokenize("The capital of France is")
    file = tmp_path / "logits.npy"
    taruca("logits", chat_model, "--tokens", ",".join(map(str, tokens)), "--quant", "q8_0", "-o", file)
    assert model.logits(tokens).tobytes() == np.load(file)[-1].tobytes()


def test_threads_get_what_each_would_alone(model):
    def ask(number):
        reply = model.complete(f"{number} times two is", seed=number, max_tokens=6, logprobs=1)
        return reply.result()["choices"], model.logits([number + 100, 5]).tobytes()

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(ask, range(6))) == [ask(number) for number in range(6)]


def test_a_later_call_does_not_wait_for_an_earlier_one_which_another_thread_cancels(model):
    endless = model.complete("One, two,", ignore_eos=True, max_tokens=480)
    assert model.complete("Hello", max_tokens=2).result()["usage"]["completion_tokens"] == 2
    threading.Thread(target=endless.cancel).start()
    assert 0 < endless.result()["usage"]["completion_tokens"] < 480


@pytest.mark.parametrize(
    ("action", "kind", "words"),
    [
        (lambda model: model.chat("word " * 600), package.PromptTooLong, "512"),
        (lambda model: model.logits([1] * 513), package.PromptTooLong, "513"),
        (lambda model: model.chat("Hi", temperature="hot"), package.Error, "temperature"),
        (lambda model: model.logits([]), package.Error, "empty"),
        (lambda model: model.detokenize([-1]), package.Error, "no token -1"),
        (lambda model: model.logits([1 << 32]), OverflowError, "greater than maximum"),
        (lambda model: package.Model("/nowhere/model.gguf"), package.Error, "model.gguf"),
        (lambda model: package.Model("model.gguf", colour="red"), package.Error, "--colour"),
        (lambda model: package.Model("model.gguf", help=True), package.Error, "--help"),
        (
            lambda model: _native.call("chat", None, b"{}", byref(c_void_p())),
            package.Error,
            "'model' is null",
        ),
    ],
)
def test_errors_name_their_cause(model, action, kind, words):
    with pytest.raises(kind, match=words):
        action(model)


def test_a_reply_outlives_its_model(model, chat_model):
    with package.Model(chat_model, context=64, spec="off") as other:
        reply = other.complete("The capital of France is", temperature=0, max_tokens=2)
    assert "Paris" in reply.text()
    with pytest.raises(package.Error, match="closed"):
        other.tokenize("text")


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    output_of("cmake", "--install", program.parent, "--prefix", folder)
    return folder


def test_the_example_builds_against_the_installed_library(prefix, chat_model, tmp_path):
    example = ROOT / "examples" / "c"
    output_of("cmake", "-S", example, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    assert "Paris" in output_of(tmp_path / "chat", chat_model)

    (description,) = prefix.rglob("taruca.pc")
    flags = output_of("pkg-config", "--cflags", "--libs", description).split()
    strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    output_of("cc", *strict, example / "chat.c", *flags, "-o", tmp_path / "plain")


def test_the_library_exports_its_header_and_nothing_else(prefix):
    (library,) = prefix.rglob("libtaruca.so")
    exported = {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", library).splitlines()}
    header = (prefix / "include" / "taruca" / "taruca.h").read_text()
    assert exported == set(re.findall(r"^\w.* (taruca_\w+)\(", header, re.MULTILINE))
    assert exported == {f"taruca_{name}" for name in [*_native.SIGNATURES, "version"]}


def test_the_man_page_knows_the_commands(prefix):
    page = (prefix / "share" / "man" / "man1" / "taruca.1").read_text()
    assert ".SS serve" in page
    assert "\n.TP\n\\fB\\-\\-port VALUE\\fR\nThe port" in page


SET_UP = {
    "bash --norc -i": "source $SHARE/bash-completion/completions/taruca",
    "zsh -f -i": "fpath+=$SHARE/zsh/vendor-completions; autoload -U compinit; compinit -u -D",
    "fish --no-config -i": "source $SHARE/fish/vendor_completions.d/taruca.fish",
}


@pytest.mark.parametrize("shell", SET_UP)
def test_a_tab_completes_commands_flags_files_and_models(prefix, tmp_path, shell):
    (tmp_path / "small-model.gguf").touch()
    snapshot = tmp_path / ".cache/huggingface/hub/models--Owner--Repo/snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot / "m-Q8_0.gguf").touch()
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(snapshot.name)
    copy = tmp_path / f".cache/taruca/quantized/{'a' * 32}.copy"  # which is no name to run
    copy.mkdir(parents=True)
    (copy / "note").write_text("Owner/Repo@q4_0\0version\0stamp\0source")
    (copy / "model.gguf").touch()
    environment = {"PATH": f"{prefix}/bin:{os.environ['PATH']}", "SHARE": prefix / "share", "HOME": tmp_path}
    ours, theirs = pty.openpty()
    options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "cwd": tmp_path}
    command = ["setsid", "--ctty", *shell.split()]
    process = subprocess.Popen(command, env=environment | {"TERM": "xterm"}, **options)

    def enter(keys, expected):
        os.write(ours, keys.encode())
        shown = b""
        while not (found := re.search(expected, shown)):
            assert select.select([ours], [], [], 300)[0], shown
            shown += os.read(ours, 4096)
        return found

    try:
        enter(f"{SET_UP[shell]}; echo set''up\n", b"setup")
        # Ctrl+A and Ctrl+E go to the line's ends, so that it is echoed and not run.
        found = enter("taruca quan\tsmall-m\t--dry\t\x01echo be''gin \x05 end\n", rb"begin (.*) end")
        assert found[1] == b"taruca quantize small-model.gguf --dry-run"
        found = enter("taruca run Own\t\x01echo be''gin \x05 end\n", rb"begin (taruca run .*) end")
        assert found[1] == b"taruca run Owner/Repo:Q8_0"
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
