"""What users of Ollama and llama.cpp type: prompts, names, addresses, flags and slips."""

import json
import re

import pytest
from mock_hub import REPOSITORY
from ollama_store import write_manifest
from served_models import write_random_model
from test_hub import GGUF, hub  # noqa: F401
from test_run import counts

LETTERS = ["--regex", "[a-z]{8}", "--reasoning", "off", "--temp", 0]


@pytest.fixture(scope="module")
def tiny(taruca, tmp_path_factory):
    folder = write_random_model(tmp_path_factory.mktemp("models") / "tiny", max_position_embeddings=2048)
    taruca("convert", folder, folder.parent / "tiny.gguf", "--type", "f32")
    return folder.parent / "tiny.gguf"


@pytest.fixture
def cached(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def add(repository, quant):
        folder = tmp_path / "hub" / ("models--" + repository.replace("/", "--"))
        (folder / "snapshots" / ("a" * 40)).mkdir(parents=True)
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text("a" * 40)
        (folder / "snapshots" / ("a" * 40) / f"m-{quant}.gguf").write_bytes(tiny.read_bytes())

    return add


def answer(result):
    return result.stdout, counts(result.stderr)["prompt"]


@pytest.mark.parametrize(
    ("words", "piped", "prompt"),
    [
        (["Why", "is it?"], "", "Why is it?"),
        (["Sum up:"], "A text.\n", "Sum up:\n\nA text."),
        (["[a, b]", "++"], "", "[a, b] ++"),
        (["--", "--help", "-m"], "", "--help -m"),
    ],
)
def test_a_prompt_needs_no_flag(taruca, tiny, words, piped, prompt):
    expected = taruca("run", tiny, *LETTERS, "-p", prompt)
    assert answer(taruca("run", tiny, *LETTERS, *words, stdin=piped)) == answer(expected)


def test_other_programs_flags_work(taruca, tiny):
    expected = taruca("run", tiny, "-p", "Hi", "--system", "Rules", "--kv", "f32", *LETTERS)
    theirs = "-sys Rules --ctx_size 256 -dev none -fa on -cnv --jinja -b 512 -ctk f32 -ctv f32 --think=false"
    result = taruca("run", "Hi", "-m", tiny, *theirs.split(), "--regex", "[a-z]{8}", "--temp", 0)
    assert answer(result) == answer(expected) and "/256" in result.stderr
    assert (
        json.loads(taruca("inspect", "--model", tiny, "--json", "--ctx-size=99").stdout)["placement"][
            "context"
        ]
        == 99
    )
    assert taruca("tokenize", "-m", tiny, stdin="a").stdout == taruca("tokenize", tiny, stdin="a").stdout
    cases = taruca("bench", "-m", tiny, "-p", "4,8", "-n", 0, "-d", "0,2", "-r", 1, "--json", "--no-ceilings")
    assert [case["case"] for case in json.loads(cases.stdout)] == ["p4", "p8", "p4@2", "p8@2"]
    assert taruca("run", tiny, "Hi", "--format", "json", "--think=false", "-n", 3).stdout.lstrip()[0] == "{"


def test_devices_are_listed_without_a_model(taruca):
    listing = taruca("run", "--list-devices").stdout
    assert re.search(r"^  CPU: \w", listing, re.MULTILINE) and "CUDA0" in listing and "Vulkan0" in listing


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["sevre"], "did you mean serve?"),
        (["quant"], "did you mean quantize?"),
        (["frobnicate"], "see 'taruca --help'"),
        (["run", "m", "--tmep", "1"], "did you mean --temp?"),
        (["run", "m", "-ctx-size", "1"], "did you mean --ctx-size?"),
        (["serve", "m", "--prot=1"], "did you mean --port?"),
        (["run", "m", "--colour"], "see 'taruca run --help'"),
        (["run", "m", "a", "-p", "b"], "give one"),
        (["run"], "MODEL is required"),
    ],
)
def test_a_slip_gets_a_suggestion(taruca, arguments, words):
    assert words in taruca(*arguments, status=2).stderr


def test_a_cached_model_answers_to_short_names(taruca, cached):
    def found(name):
        return re.match(r"model +(\S+)", taruca("show", name).stdout)[1]

    cached("One/Tiny-1B-GGUF", "Q8_0")
    for name in ["tiny-1b", "TINY-1B-gguf", "one/tiny-1b-gguf"]:
        assert found(name) == "One/Tiny-1B-GGUF"
    assert counts(taruca("run", "tiny-1b:q8_0", "Hi", "-n", 0).stderr)["reply"] == 0
    for slip in ["tiny", "tniy-1b"]:
        assert "did you mean One/Tiny-1B-GGUF:Q8_0?" in taruca("run", slip, "Hi", status=1).stderr
        assert "did you mean" in taruca("rm", slip, status=2).stderr

    cached("two/tiny-1b-GGUF", "Q4_0")
    for command in ["show", "rm", "pull"]:
        refusal = taruca(command, "tiny-1b", status=1).stderr
        assert "could be One/Tiny-1B-GGUF or two/tiny-1b-GGUF" in refusal
    assert found("tiny-1b:q4_0") == "two/tiny-1b-GGUF:q4_0"
    assert "or two/tiny-1b-GGUF:Q4_0;" in taruca("rm", "tiny-1b:Q4_0", status=1).stderr
    assert "removed two/tiny-1b-GGUF:Q4_0" in taruca("rm", "TWO/tiny-1b-gguf:Q4_0").stderr
    assert [line.split()[0] for line in taruca("ls").stdout.splitlines()] == ["One/Tiny-1B-GGUF:Q8_0"]


def test_rm_never_guesses(taruca, cached):
    cached("one/tiny", "Q8_0")
    cached("two/tiny-GGUF", "Q8_0")
    assert "could be one/tiny or two/tiny-GGUF" in taruca("rm", "tiny", status=1).stderr
    for command in ["rm", "pull"]:
        for tail in ["/blob/main/README.md", "?show_file_info=README.md"]:
            refusal = taruca(command, f"https://huggingface.co/one/tiny{tail}", status=1).stderr
            assert "not a model's weights" in refusal
    assert len(taruca("ls").stdout.splitlines()) == 2
    assert "removed two/tiny-GGUF" in taruca("rm", "tiny-gguf").stderr


def test_the_address_of_a_file_names_its_model(taruca, hub):  # noqa: F811
    shards = [f"Q8_0/m ñ-0000{number}-of-00002.gguf" for number in (1, 2)]
    hub.files |= {shards[0]: b"1", shards[1]: b"2"}
    page = f"https://huggingface.co/{REPOSITORY}"  # only a name: HF_ENDPOINT is the mock's
    for address, name in {
        f"{page}/resolve/main/Q8_0/m%20%C3%B1-00002-of-00002.gguf?download=true": shards[0],
        f"{page}/tree/main/Q8_0": shards[0],
        f"{page}?show_file_info=Q8_0%2Fm%20%C3%B1-00001-of-00002.gguf": shards[0],
        f"{page}/blob/main/{GGUF}": GGUF,
        f"{page}/tree/main": GGUF,
        f"{page}/": GGUF,
    }.items():
        assert taruca("pull", address).stdout.strip().endswith(name), address
    assert "revision 'v2'" in taruca("pull", f"{page}/resolve/v2/{GGUF}", status=1).stderr


def test_show_gives_a_summary_or_one_part(taruca, tiny, tmp_path, monkeypatch):
    summary = taruca("show", tiny).stdout
    assert re.search(r"context length +2048\n", summary)
    assert re.search(r"capabilities +completion, chat, reasoning\n", summary)
    config = json.loads((tiny.parent / "tiny" / "tokenizer_config.json").read_text())
    assert taruca("show", tiny, "--template").stdout == config["chat_template"]
    assert "no licence" in taruca("show", tiny, "--license", status=1).stderr

    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    parameters = {"temperature": 0.25, "num_ctx": 300, "stop": ["END"]}
    write_manifest(tmp_path, "library/own/latest", tiny, system="Rules", params=parameters, license="Terms")
    assert taruca("show", "own", "--system").stdout == "Rules\n"
    assert taruca("show", "own", "--license").stdout == "Terms\n"
    shown = dict(line.split() for line in taruca("show", "own", "--parameters").stdout.splitlines())
    assert (shown["temperature"], shown["num_ctx"], shown["stop"]) == ("0.25", "300", '"END"')
