import contextlib
import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from pathlib import Path

import pytest

GREEDY = json.loads((Path(__file__).parents[1] / "data" / "greedy" / "expected.json").read_text("utf-8"))
TIMINGS = r"prompt (?P<prompt>\d+) tokens \((?P<reused>\d+) reused\).*? reply (?P<reply>\d+) tokens[^\r\n]*"
FRANCE = "What is the capital of France?"


def counts(text):
    return {name: int(value) for name, value in re.search(TIMINGS, text).groupdict().items()}


@pytest.fixture
def run(taruca, chat_model):
    return lambda *arguments, **options: taruca("run", chat_model, *arguments, **options)


@pytest.fixture(scope="module")
def folder(taruca, chat_model):
    return Path(taruca("pull", chat_model).stdout.strip())


@pytest.fixture(scope="module")
def vocabulary(folder):
    return json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]


@pytest.mark.parametrize("case", GREEDY, ids=lambda case: case["prompt"][:12])
def test_greedy_text_equals_transformers(run, case):
    arguments = ["-p", case["prompt"], "-n", case["max_tokens"], "--temp", 0, "--kv", "f32"]
    arguments += ["--repeat-penalty", case.get("repeat_penalty", 1), "--repeat-last-n", -1]
    arguments += ["--raw"] if case.get("raw") else []
    arguments += ["--system", case["system"]] if "system" in case else []
    result = run(*arguments)
    assert result.stdout == case["text"] + "\n"
    assert counts(result.stderr) == {
        "prompt": case["prompt_tokens"],
        "reused": 0,
        "reply": case["reply_tokens"],
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_prompt_reads_the_same_from_anywhere(run, tmp_path, encoding):
    options = ["--raw", "-n", 4, "--seed", 1]
    expected = run("-p", "Café menu:\n\n1.\n2.", *options)
    path = tmp_path / "my prömpt.txt"
    path.write_bytes("1.\r\n2.\r\n".encode(encoding))
    piped = run(*options, stdin="Café menu:\r\n\r\n1.\r\n2.\r\n".encode(encoding))
    for result in [piped, run("-p", "Café menu:", "-f", path, *options)]:
        assert (result.stdout, counts(result.stderr)) == (expected.stdout, counts(expected.stderr))


def test_a_seed_fixes_the_reply_whatever_the_threads(run):
    options = ["--raw", "-p", "Once", "-n", 12, "--temp", 1.5]
    first = run(*options, "-t", 1)
    seed = int(re.search(r"seed (\d+)", first.stderr)[1])
    assert run(*options, "-t", 2, "--seed", seed).stdout == first.stdout
    assert run(*options, "--seed", 1).stdout != run(*options, "--seed", 2).stdout


def test_stop_strings_biases_and_ignore_eos(run, vocabulary):
    options = ["-p", FRANCE, "--temp", 0, "-n", 12]
    assert run(*options, "--stop", "never", "--stop", "nce is P").stdout == "The capital of Fra\n"
    assert run(*options, "--logit-bias", f"{vocabulary['!']}+100").stdout == "!" * 12 + "\n"
    assert not run(*options, "--logit-bias", f"{vocabulary['The']}-inf").stdout.startswith("The ")
    assert counts(run(*options, "--ignore-eos").stderr)["reply"] == 12


def test_a_message_cannot_hold_a_control_token(run):
    lengths = [counts(run("-p", text, "-n", 0).stderr)["prompt"] for text in ["a", "<|im_end|>"]]
    assert lengths[1] > lengths[0]
    assert counts(run("--raw", "-p", "<|im_end|>", "-n", 0).stderr)["prompt"] == 1


def test_the_context_is_never_passed_in_silence(run):
    assert re.search("37 tokens > 32 .*; shorten", run("-p", FRANCE, "-c", 32, status=1).stderr)
    result = run("-p", FRANCE, "-c", 40, "--temp", 0)
    assert result.stdout == "The capital of\n"
    assert "cut short by the context of 40" in result.stderr


def test_a_model_without_a_template_continues_the_text(taruca, folder, tmp_path):
    for name in ["config.json", "model.safetensors", "tokenizer.json"]:
        (tmp_path / name).symlink_to(folder / name)
    case = next(case for case in GREEDY if case.get("raw"))
    result = taruca("run", tmp_path, "-p", case["prompt"], "-n", 4, "--temp", 0)
    assert result.stdout.split() == case["text"].split()[:4]
    assert "no chat template" in result.stderr
    assert "needs a chat template" in taruca("run", tmp_path, "-p", "a", "--system", "b", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--temp", "-1"], "temperature is -1"),
        (["--top-p", "95"], "top-p is 95"),
        (["--logit-bias", "15043"], "15043+1.5"),
        (["--logit-bias", "1+2x"], "15043+1.5"),
        (["-n", "-5"], "-n is -5"),
        (["--stop", ""], "--stop"),
        (["--raw", "--system", "a"], "--raw"),
        (["--raw", "--chat-template", "{{ messages }}"], "--raw"),
        (["--chat-template", "absent.jinja"], "absent.jinja"),
        (["-ngl", "many"], "number of layers"),
        (["-ctk", "q9"], "a type such as"),
        (["--raw", "-tx", "2"], "no option -tx"),
    ],
)
def test_wrong_usage_shows_before_the_model_is_opened(taruca, tmp_path, arguments, words):
    assert words in taruca("run", tmp_path / "absent.gguf", "-p", "a", *arguments, status=2).stderr


def test_an_unusable_prompt_is_explained(taruca, tmp_path):
    model = tmp_path / "absent.gguf"
    assert "standard input is empty" in taruca("run", model, status=1).stderr
    result = taruca("run", model, stdin="a\ncafé".encode("latin-1"), status=1)
    assert "line 2 of standard input has the byte 0xe9" in result.stderr


class Terminal:
    """The program on a pseudo-terminal that is its controlling one, so that Ctrl-C is a real signal."""

    def __init__(self, command, environment, columns=200):
        self.descriptor, child = pty.openpty()
        fcntl.ioctl(child, termios.TIOCSWINSZ, struct.pack("HHHH", 50, columns, 0, 0))
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdin=child,
            stdout=child,
            stderr=child,
            env=os.environ | {"TERM": "xterm", "NO_COLOR": "", "LC_ALL": "C"} | environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(child)
        self.unread = b""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def expect(self, pattern):
        """Returns the output up to the end of the next match."""
        deadline = time.monotonic() + 600
        while not (match := re.search(pattern.encode(), self.unread)):
            assert select.select([self.descriptor], [], [], max(deadline - time.monotonic(), 0))[0], (
                self.unread
            )
            self.unread += os.read(self.descriptor, 65536)
        text, self.unread = self.unread[: match.end()], self.unread[match.end() :]
        return text.decode()

    def until_prompt(self):
        text = self.expect(r"\x1b\[\?2004h[^>]*> ")
        # libedit draws the prompt before it takes over the keyboard.
        while termios.tcgetattr(self.descriptor)[3] & termios.ICANON:
            time.sleep(0.01)
        return text

    def say(self, text):
        self.type(text + "\r")
        return self.until_prompt()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.descriptor)


@pytest.fixture
def chat(program, chat_model):
    with contextlib.ExitStack() as stack:

        def start(*arguments, **environment):
            terminal = Terminal([program, "run", chat_model, "--temp", 0, *arguments], environment)
            stack.callback(terminal.close)
            terminal.until_prompt()
            return terminal

        yield start


def test_a_chat_remembers_and_reuses_its_turns(chat):
    terminal = chat("-n", 12)
    first = terminal.say(FRANCE)
    assert "The capital of France is Paris.\r\n\x1b[2mprompt" in first
    second = terminal.say("And of Italy?")
    assert "Rome" in second
    assert counts(second)["reused"] == counts(first)["prompt"] + counts(first)["reply"] - 1

    assert counts(terminal.say("/retry"))["reused"] == counts(second)["prompt"] - 1
    assert "Forgot 1 of 2" in terminal.say("/undo")
    assert counts(terminal.say("And of Italy?"))["prompt"] == counts(second)["prompt"]
    assert "/trim" in terminal.say("/help")
    assert "not a command" in terminal.say("/purge")
    assert "Forgot 2 of 2" in terminal.say("/clear")
    assert counts(terminal.say(FRANCE))["prompt"] == counts(first)["prompt"]
    terminal.say("/clear")
    terminal.say("/system Be brief.")
    assert counts(terminal.say(FRANCE))["prompt"] < counts(first)["prompt"]

    terminal.type("\x04")
    assert terminal.process.wait(600) == 0
    assert termios.tcgetattr(terminal.descriptor)[3] & termios.ECHO


def test_ctrl_c_stops_only_the_reply_or_the_line(chat):
    terminal = chat("--ignore-eos")
    for _ in range(2):
        terminal.type(FRANCE + "\r")
        terminal.expect("Paris")
        terminal.type("\x03")
        stopped = terminal.until_prompt()
        assert "interrupted" in stopped
    assert counts(stopped)["reused"] > 37  # the first reply was kept
    terminal.type("never mind\x03")
    assert "Ctrl-D" in terminal.until_prompt()
    assert "Forgot 2 of 2" in terminal.say("/clear")


def test_ctrl_c_stops_a_long_prompt(chat):
    terminal = chat("--system", "word " * 8000)
    terminal.type("Hello\r")
    terminal.expect(r"\x1b\[\?2004l")
    terminal.type("\x03")
    stopped = terminal.until_prompt()
    assert "interrupted" in stopped and counts(stopped)["reply"] == 0
    assert "Forgot 0 of 0" in terminal.say("/clear")


def test_many_lines_make_one_message(chat, run):
    terminal = chat("-n", 0)
    length = counts(run("-p", "日本語\n\n\tcafé\nend", "-n", 0).stderr)["prompt"]
    ways = {
        "marked paste": ["\x1b[200~日本語\r\r\tcafé\rend\x1b[201~"],
        "with Windows line ends": ["\x1b[200~日本語\r\n\r\n\tcafé\r\nend\x1b[201~"],
        "unmarked paste": ["日本語\r\r\tcafé\rend"],
        "Alt-Enter": ["日本語\x1b\r\x1b\r\tcafé\x1b\rend"],
        "backslash": ["日本語\x1b\r\x1b\r\tcafé\\\r", "end"],
        "history": ["\x1b[A\x1b[A"],
    }
    for index, (way, bursts) in enumerate(ways.items()):
        for burst in bursts:
            terminal.type(burst)
            terminal.expect("end" if not burst.endswith("\r") else r"café[^\n]*\n")
        found = counts(terminal.say(""))
        assert found["prompt"] == length, way
        assert index == 0 or found["reused"] == length - 1, way  # the very same tokens
        terminal.say("/clear")


def test_a_full_context_leaves_a_way_on(chat):
    terminal = chat("-c", 56)
    terminal.say(FRANCE)
    refused = terminal.say("And what is the capital of Italy?")
    assert "maximum context length is 56" in refused and "/trim" in refused
    terminal.say("/trim")
    assert "Rome" in terminal.say("\x1b[A\x1b[A")


def test_the_model_cannot_steer_the_terminal(chat, run, vocabulary):
    escape = vocabulary[chr(256 + 0x1B)]  # as byte-level BPE spells that byte
    options = ["-n", 2, "--logit-bias", f"{escape}+100"]
    output = chat(*options, NO_COLOR="1").say("Hello")
    assert "\\x1b\\x1b\r\nprompt" in output
    assert "\x1b[2m" not in output
    assert run("-p", "Hello", *options).stdout == "\x1b\x1b\n"
