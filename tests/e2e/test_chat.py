"""The terminal chat's commands, files and wrapping, on a pseudo-terminal."""

import contextlib
import json
import re
import stat
import unicodedata

import pytest
from ollama_store import write_manifest
from served_models import ScriptedModel, write_random_model
from test_run import Terminal, counts

PROSE = (
    "Rivers carry water from the hills to the sea, and cafe\u0301s line their well-worn banks.\n"
    "  一条河从山上流向大海，两岸有许多小小的咖啡馆。🦌🦌 Done\n"
    "See https://example.org/a/very/long/address/of/a/page now\n"
    "```\nvalue = first_argument + second_argument * 2\n```\n"
    "That was some code, and here ends the reply."
)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny", max_position_embeddings=2048)


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    return ScriptedModel(tmp_path_factory.mktemp("models") / "scripted", {"prose": PROSE}).folder


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("TARUCA_NO_HISTORY", "")
    monkeypatch.setenv("OLLAMA_NOHISTORY", "")
    monkeypatch.setenv("NO_COLOR", "1")
    return tmp_path / "data" / "taruca"


@pytest.fixture
def chat(program, tiny, home):
    with contextlib.ExitStack() as stack:

        def start(*arguments, model=tiny, columns=200, **environment):
            command = [program, "run", model, "-t", 1, *(arguments or ["-n", 0])]
            terminal = Terminal(command, {"NO_COLOR": "1"} | environment, columns)
            stack.callback(terminal.close)
            terminal.greeting = terminal.until_prompt()
            return terminal

        yield start


def reply_in(output):
    return re.search(r"(?s)\x1b\[\?2004l(.*?)\r\nprompt \d+ tokens", output)[1].replace("\r\n", "\n")


def saved(terminal, home):
    terminal.say("/save check")
    return json.loads((home / "chats" / "check.json").read_text())


def width(line):
    sizes = [0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in line]
    return sum(sizes)


def test_lines_break_between_words_only_on_a_terminal(chat, scripted, taruca):
    terminal = chat("--temp", 0, model=scripted, columns=30)
    lines = reply_in(terminal.say("Go")).split("\n")
    assert lines == [
        "Rivers carry water from the",
        "hills to the sea, and cafe\u0301s",
        "line their well-worn banks.",
        "  一条河从山上流向大海，两岸有",
        "许多小小的咖啡馆。🦌🦌 Done",
        "See",
        "https://example.org/a/very/long/address/of/a/page now",
        "```",
        "value = first_argument + second_argument * 2",
        "```",
        "That was some code, and here",
        "ends the reply.",
    ]
    assert width(lines[3]) == 30
    terminal.say("/set nowordwrap")
    assert reply_in(terminal.say("Go")) == PROSE
    assert reply_in(chat("--temp", 0, "--nowordwrap", model=scripted, columns=30).say("Go")) == PROSE
    assert taruca("run", scripted, "Go", "--temp", 0, env={"COLUMNS": "30"}).stdout == PROSE + "\n"


def test_set_has_the_effect_of_the_flags(chat, tiny, taruca):
    letters = ["--regex", "[a-z]+", "--ignore-eos", "--reasoning", "off"]
    flags = ["--temp", 1.5, "--top-k", 20, "--seed", 3, "-n", 12]
    expected = taruca("run", tiny, "-p", "Hi", *letters, *flags).stdout.strip()
    terminal = chat(*letters, "-n", 1, "--temp", 0)
    for setting in ["parameter temperature 1.5", "top-k 20", "parameter seed 3", "parameter num_predict 12"]:
        assert " is now " in terminal.say(f"/set {setting}")
    assert reply_in(terminal.say("Hi")) == expected
    assert re.search(r"temperature +1.5  \(set\)", terminal.say("/show parameters"))

    terminal.say("/clear")
    terminal.say(f'/set parameter stop "no such\\n" {expected[5:9]}')
    assert reply_in(terminal.say("Hi")) == expected[:5]
    terminal.say("/set parameter temperature")
    assert re.search(r"temperature +0\r", terminal.say("/show parameters"))
    terminal.say("/set parameter num_ctx 512")
    assert "/512" in terminal.say("Hi")
    terminal.say("/set quiet")
    assert "tokens (" not in terminal.say("Hi")


def test_thinking_and_formats_can_be_switched(chat):
    terminal = chat("-n", 0)
    lengths = []
    for setting in ["think", "nothink"]:
        terminal.say(f"/set {setting}")
        lengths.append(counts(terminal.say("Hi"))["prompt"])
        terminal.say("/clear")
    assert lengths[0] != lengths[1]
    terminal.say("/set num_predict 20")
    terminal.say('/set format {"const": "yes"}')
    assert reply_in(terminal.say("Hi")).strip() == '"yes"'
    terminal.say("/set noformat")
    terminal.say("/set num_predict 0")
    assert counts(terminal.say("Hi"))["reply"] == 0


def test_a_wrong_command_changes_nothing_and_says_why(chat, home, tmp_path):
    (tmp_path / "binary").write_bytes(b"a\0b")
    (tmp_path / "long.txt").write_text("x" * 3000)
    terminal = chat()
    for command, words in {
        "/set parameter temprature 1": "did you mean temperature?",
        "/set parameter top_p 95": "top-p is 95",
        "/set parameter top_k 1 2": "one value",
        "/set parameter threads 4": "start one with --threads",
        "/set parameter num_ctx many": "num_ctx is 'many'",
        '/set format {"type": 3}': "error: ",
        "/set nohistroy": "did you mean nohistory?",
        "/show paramters": "did you mean parameters?",
        "/svae x": "did you mean /save?",
        "/load nothing": "no saved chat or model",
        f"/load {tmp_path}/long.txt": "error: ",
        f"/read {tmp_path}": "not a regular file",
        f"/read {tmp_path}/binary": "not text",
        f"/read {tmp_path}/long.txt": "the context is 2048",
        f"/save {tmp_path}/long.txt": "not a saved chat",
        f"/save {tmp_path}/absent/a.json": "cannot write",
    }.items():
        assert words in terminal.say(command), command
    assert (tmp_path / "long.txt").read_text() == "x" * 3000
    terminal.say("Hi")
    state = saved(terminal, home)
    assert (state["parameters"], state["messages"][0]["content"]) == ({}, "Hi")


def test_show_describes_the_model(chat, tiny):
    terminal = chat("--system", "Be brief.")
    assert re.search(r"architecture +llama", terminal.say("/show info"))
    assert "Be brief." in terminal.say("/show system")
    assert "{%" in terminal.say("/show template")
    assert "no licence" in terminal.say("/show license")


def test_quotes_hold_lines_together_and_files_come_first(chat, home, tmp_path):
    (tmp_path / "my notes.txt").write_text("One.\r\nTwo.")
    terminal = chat()
    for start in ['/set system """', '"""']:
        for line in [start, "first", "", "/clear"]:
            terminal.type(line + "\r")
            terminal.expect(re.escape(line[-3:]) + r"[^\n]*\n")
        terminal.say('"""')
    assert "takes 9 tokens" in terminal.say(f"/read {tmp_path}/my\\ notes.txt")
    terminal.say('"""Sum up"""')
    terminal.say(f"/read {tmp_path}/my notes.txt")
    assert "Dropped" in terminal.say("/undo")
    terminal.say('say """')
    terminal.say('"""Doc""" is?')
    state = saved(terminal, home)
    assert state["system"] == "first\n\n/clear"
    texts = [message["content"] for message in state["messages"][::2]]
    assert texts == [
        "first\n\n/clear",
        "[The file my notes.txt:]\nOne.\nTwo.\n\nSum up",
        'say """',
        '"""Doc""" is?',
    ]


def test_a_saved_chat_goes_on_where_it_was(chat, home, taruca, tiny, scripted):
    terminal = chat("--system", "Rules", "--regex", "[a-z]{5}", "--reasoning", "off")
    terminal.say("/set parameter seed 5")
    terminal.say("First")
    terminal.say("/save work")
    expected = terminal.say("Second")
    path = home / "chats" / "work.json"
    assert [stat.S_IMODE(each.stat().st_mode) for each in (home, path)] == [0o700, 0o600]

    other = chat("--regex", "[a-z]{5}", "--reasoning", "off", model=scripted)
    before = path.read_text()
    assert "Repeat" in other.say("/save work") and path.read_text() == before
    assert "work  (a saved chat)" in other.say("/list")
    assert "> First" in other.say("/load wo\t")
    again = other.say("Second")
    assert (reply_in(again), counts(again)["prompt"]) == (reply_in(expected), counts(expected)["prompt"])

    flags = ["Second", "--regex", "[a-z]{5}", "--reasoning", "off"]
    assert taruca("run", "work", *flags).stdout.strip() == reply_in(expected)
    assert "seed 6" in taruca("run", path, *flags, "--seed", 6).stderr

    assert "Forgot 2 of 2" in other.say(f"/load {scripted}")
    assert str(scripted) in other.say("/show")


def test_save_asks_before_it_replaces_what_another_terminal_saved(chat, home):
    def first_message():
        return json.loads((home / "chats" / "both.json").read_text())["messages"][0]["content"]

    first = chat()
    assert "Saved" in first.say("/save both")
    second = chat(model="both")
    first.say("one")
    second.say("two")
    assert "Saved" in second.say("/save") and "Saved" in second.say("/save")
    assert "Repeat" in first.say("/save")
    first.say("/show system")  # the question lapses
    assert "Repeat" in first.say("/save both") and first_message() == "two"
    second.say("more")
    second.say("/save")  # and it was not about this version
    assert "Repeat" in first.say("/save") and first_message() == "two"
    assert "Saved" in first.say("/save") and first_message() == "one"
    assert [path.name for path in (home / "chats").iterdir()] == ["both.json"]


def test_a_seed_of_minus_one_undoes_a_fixed_one(chat):
    terminal = chat("--regex", "[a-z]{24}", "--reasoning", "off", "--temp", 5, "--seed", 3)

    def reply():
        terminal.say("/clear")
        return reply_in(terminal.say("Hi"))

    fixed = reply()
    assert reply() == fixed
    terminal.say("/set parameter seed -1")
    assert len({fixed, reply(), reply()}) == 3
    assert re.search(r"seed +-1  \(set\)", terminal.say("/show parameters"))


def test_system_alone_says_what_is_left(chat, taruca, tiny, tmp_path):
    assert "removed" in chat("--system", "Mine").say("/system")
    taruca("convert", tiny, tmp_path / "tiny.gguf", "--type", "f32")
    write_manifest(tmp_path, "library/own/latest", tmp_path / "tiny.gguf", system="Rules")
    terminal = chat("--system", "Mine", model="own", OLLAMA_MODELS=str(tmp_path))
    assert "model's own" in terminal.say("/system")
    assert "Rules" in terminal.say("/show system")


def test_a_file_of_the_first_version_opens_and_others_are_refused(taruca, tiny, tmp_path):
    turn = [{"role": "user", "content": "abc"}, {"role": "assistant", "content": "de"}]
    first = {"format": "taruca-chat", "version": 1, "model": str(tiny), "parameters": {"num_predict": ["0"]}}
    path = tmp_path / "chat.json"

    def run(status=0, **changes):
        path.write_text(json.dumps(first | {"messages": turn} | changes))
        return taruca("run", path, "Hi", status=status).stderr

    assert counts(run())["prompt"] > counts(run(messages=[]))["prompt"] + 5
    assert "version is 2" in run(1, version=2)
    assert "no reply" in run(1, messages=turn[:1])
    assert "damaged" in run(1, messages=[1, 2])
    assert "cannot change" in run(1, parameters={"cache_dir": ["folder"]})


def test_tab_completes_commands_and_paths(chat, tmp_path):
    (tmp_path / "földer").mkdir()
    (tmp_path / "földer" / "notes.txt").write_text("abc")
    terminal = chat()
    assert "temperature is now 0.5" in terminal.say("/se\tpa\ttem\t0.5")
    assert "takes 3 tokens" in terminal.say(f"/rea\t{tmp_path}/f\t\t")
    terminal.type("/s\t")
    terminal.expect("/save  /set  /show  /system")
    assert "architecture" in terminal.say("h\t")


def test_history_is_private_shared_and_optional(chat, home):
    assert "will be kept" not in chat("--no-history").greeting
    first, second = chat(), chat()
    assert f"will be kept in {home / 'history'}" in first.greeting
    length = counts(first.say("two\x1b\rlines é"))["prompt"]
    assert "will be kept" not in chat().greeting
    second.say("/set nohistory")
    second.say("secret")
    first.say("/clear")
    for terminal in [chat("--no-history", "-n", 0), chat(TARUCA_NO_HISTORY="1"), chat(OLLAMA_NOHISTORY="1")]:
        terminal.say("secret")
    kept = [json.loads(line) for line in (home / "history").read_text().splitlines()]
    assert kept == ["two\nlines é", "/set nohistory", "/clear"]
    assert stat.S_IMODE((home / "history").stat().st_mode) == 0o600
    assert counts(chat().say("\x1b[A" * 3))["prompt"] == length

    (home / "history").write_text("torn\n" + "".join(f'"{number}"\n' for number in range(1200)))
    first.say("/clear")
    kept = (home / "history").read_text().splitlines()
    assert (len(kept), kept[0], kept[-1]) == (1000, '"201"', '"/clear"')


def test_a_chat_goes_on_without_a_history_that_cannot_be_kept(chat, tmp_path):
    (tmp_path / "file").touch()
    terminal = chat(XDG_DATA_HOME=str(tmp_path / "file"))
    output = terminal.say("Hi")
    assert "keeping no history" in output and counts(output)["reply"] == 0
    assert "history" not in terminal.say("Hi")


def test_quantizing_shows_its_progress(chat):
    assert re.search(r"\d+% \[.*quantizing to q8_0", chat("--quant", "q8_0").greeting)
