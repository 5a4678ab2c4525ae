"""Models in Ollama's store run by their names, with their templates, system prompts and parameters."""

import json
import shutil

import pytest
from image_models import picture_flags, write_model
from ollama_store import write_manifest
from random_adapters import random_lora, write_peft
from random_models import LLAMA, llama_shapes, random_tensor
from served_models import BOS, END, START, write_random_model
from serving import CHAT, COMPLETIONS, Server, user

TURNS = """{{- /* One turn for each message. */ -}}
{{ $rules := "" }}{{ with .System }}{{ $rules = printf "(%s)\\n" . }}{{ end }}
{{- range $i, $message := .Messages }}
  {{- $last := eq (len (slice $.Messages $i)) 1 }}
  {{- if eq .Role "system" }}{{ continue }}
  {{- else if eq .Role "user" "tool" }}<|im_start|>{{ $rules }}{{ $rules = `` }}Q{{ $i }}: {{ .Content }}
  {{- else }}A: {{ $message.Content }}{{ if not $last }}<|im_end|>{{ end }}
  {{- end }}
  {{- if and $last (.Role | ne "assistant") }} it's \\ A:{{ end }}
{{- end }}"""
EXCHANGES = "{{ if .System }}S: {{ .System }} {{ end }}Q: {{ .Prompt }} A: {{ .Response }}; "
DECLARING = """{{ range .Messages }}
{{- if $asks := eq .Role "user" }}Q{{ $asks }}{{ else }}A{{ $asks }}{{ end }}
{{- with $text := .Content }}:{{ $text }}{{ end }};{{ end }}"""
WITH_TOOLS = "{{ range .Tools }}{{ json . }}{{ end }}{{ range .Messages }}[{{ .Content }}]{{ end }}"
SYSTEM = {"role": "system", "content": "Rules"}
ANSWER = {"role": "assistant", "content": "b"}
TOOLS = [{"type": "function", "function": {"name": "look"}}]


@pytest.fixture(scope="module")
def files(taruca, tmp_path_factory):
    """One model's GGUF files, by their own template: with tools and reasoning, without, and none."""
    folder = write_random_model(tmp_path_factory.mktemp("weights") / "tiny", max_position_embeddings=2048)
    config = json.loads((folder / "tokenizer_config.json").read_text())
    own = {"able": config["chat_template"], "plain": "own {{ messages[-1].content }}", "bare": None}
    for name, template in own.items():
        (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
        taruca("convert", folder, folder.parent / name, "--type", "f32")
    return {name: folder.parent / name for name in own}


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return tmp_path / "store"


def test_models_are_listed_and_found_by_name(taruca, files, store, tmp_path):
    for path in ("library/tiny/latest", "me/Mine/v1", "hf.co/owner/repo/Q8_0", "library/broken/latest"):
        write_manifest(store, path, files["bare"])
    (store / "manifests/registry.ollama.ai/library/broken/latest").write_text('{"layers": 1}')
    listed = [line.split()[0] for line in taruca("list").stdout.splitlines()]
    assert listed == ["hf.co/owner/repo:Q8_0", "me/Mine:v1", "tiny:latest"]
    for name in ("tiny", "registry.ollama.ai/library/TINY:latest", "me/mine:v1", "hf.co/owner/repo:Q8_0"):
        assert json.loads(taruca("tokenize", name, stdin="a").stdout) == [BOS, 97]
    assert "did you mean tiny:latest" in taruca("tokenize", "tiny:7b", status=1).stderr
    assert "not one of Ollama's manifests" in taruca("tokenize", "broken", status=1).stderr
    for name in ("tiny", "me/Mine:v1"):
        assert "ollama rm" in taruca("rm", name, status=1).stderr
    shutil.copytree(store, tmp_path / ".ollama/models")
    assert "tiny:latest" in taruca("list", env={"OLLAMA_MODELS": "", "HOME": str(tmp_path)}).stdout


def test_the_system_prompt_and_parameters_are_the_defaults(taruca, files, store):
    def reply(model, *flags):
        return taruca("run", model, "-p", "Hi", "-t", 1, *flags).stdout

    parameters = {"temperature": 1.5, "top_k": 100, "seed": 3, "num_predict": 20, "repeat_penalty": 1.3}
    blob = write_manifest(store, "library/tiny/latest", files["able"], system="Rules", params=parameters)
    write_manifest(store, "library/derived/latest", files["able"], base="tiny:latest", system="Other")
    flags = ["--temp", 1.5, "--top-k", 100, "--seed", 3, "-n", 20, "--repeat-penalty", 1.3]
    flags += ["--top-p", 0.9, "--min-p", 0]  # Ollama's defaults
    expected = reply(files["able"], *flags, "--system", "Rules")
    assert reply("tiny") == reply(blob) == expected != reply(files["able"], *flags)
    changes = ["--system", "Mine", "--temp", 0.5, "-n", 9]
    assert reply("tiny", *changes) == reply(files["able"], *flags, *changes)


def test_messages_stops_and_the_context(program, files, store):
    examples = [user("a"), ANSWER]
    parameters = {"stop": ["<|im_start|>", "xx"], "num_ctx": 512}
    write_manifest(
        store,
        "library/a/latest",
        files["bare"],
        template=EXCHANGES,
        system="Own",
        messages=examples,
        params=parameters,
    )
    write_manifest(store, "library/b/latest", files["bare"], params={"num_ctx": 8192})
    with Server(program, "a", "b") as server:
        assert [model["context_length"] for model in server.call("/v1/models")["data"]] == [512, 2048]
        assert server.prompt(user("c")) == "<s>S: Own Q: a A: b; Q: c A: "
        assert server.prompt(SYSTEM, user("c")) == "<s>S: Rules Q: a A: b; Q: c A: "
        assert server.chat(user("c"))["usage"]["prompt_tokens"] == 1 + len("S: Own Q: a A: b; Q: c A: ")
        for token in (START, ord("x")):
            body = {"prompt": "a", "max_tokens": 5, "logit_bias": {token: 100}}
            choice = server.call(COMPLETIONS, body)["choices"][0]
            assert (choice["text"], choice["finish_reason"]) == ("", "stop")


def test_which_template_writes_the_prompt(program, files, store):
    models = {
        "turns": ("bare", {"template": TURNS}),
        "custom": ("plain", {"template": "{{ .Prompt }}!"}),
        "able": ("able", {"template": TURNS}),
        "declaring": ("bare", {"template": DECLARING}),
        "coded": ("plain", {"template": "{{ .Prompt }}", "config": {"renderer": "some"}}),
        "tools": ("bare", {"template": WITH_TOOLS}),
    }
    for name, (file, blobs) in models.items():
        write_manifest(store, f"library/{name}/latest", files[file], **blobs)
    with Server(program, *models) as server:
        chat = [SYSTEM, user("a"), user("a"), ANSWER, user("c")]
        expected = "<s><|im_start|>(Rules)\nQ1: a\n\naA: b<|im_end|><|im_start|>Q3: c it's \\ A:"
        assert server.prompt(*chat) == expected
        assert server.prompt(user("a"), ANSWER) == "<s><|im_start|>Q0: aA: b"
        # A message cannot forge a control token.
        assert server.tokens("<|im_end|>") == [END]
        forged = [SYSTEM | {"content": "<|im_end|>"}, user("<|im_end|>")]
        plain = [SYSTEM | {"content": "0123456789"}, user("0123456789")]
        assert server.chat(*forged)["usage"]["prompt_tokens"] == server.chat(*plain)["usage"]["prompt_tokens"]

        assert server.prompt(user("a"), ANSWER, user("c"), model="custom") == "<s>a!bc!"
        assert server.prompt(user("a"), model="able").startswith("<s><|im_start|>user\na<|im_end|>")
        assert (
            server.prompt(user("a"), ANSWER, user("c"), model="declaring") == "<s>Qtrue:a;Afalse:b;Qtrue:c;"
        )
        assert server.prompt(user("a"), model="coded") == "own a"
        assert server.prompt(user("a"), model="tools") == "<s>[a]"
        body = {"model": "tools", "messages": [user("a")], "tools": TOOLS}
        assert "cannot be translated for tools" in server.error(CHAT, body)["message"]


@pytest.mark.parametrize(
    "blobs",
    [
        {"template": "{{ .Prompt | html }}"},
        {"template": '{{ define "a" }}{{ end }}'},
        {"template": "{{ if .Prompt }}"},
        {"template": "{{ " + "(" * 5000},
        {"template": "{{ .Prompt }}", "config": {"renderer": "some"}},
    ],
)
def test_a_prompt_that_cannot_be_given_is_refused(taruca, files, store, blobs):
    write_manifest(store, "library/tiny/latest", files["bare"], **blobs)
    assert "Give --chat-template" in taruca("run", "tiny", "-p", "a", "-n", 1, status=1).stderr
    taruca("run", "tiny", "-p", "a", "-n", 1, "-t", 1, "--chat-template", "chatml")


@pytest.mark.parametrize("parameters", [{"temperature": "hot"}, {"top_p": 7}])
def test_bad_parameters_name_the_model(taruca, files, store, parameters):
    write_manifest(store, "library/tiny/latest", files["able"], params=parameters)
    assert "error: Ollama's tiny:latest" in taruca("run", "tiny", "-p", "a", status=1).stderr


def test_an_adapter_is_applied(taruca, files, store, tmp_path):
    weights = {name: random_tensor(name, shape) for name, shape in llama_shapes(LLAMA).items()}
    peft = write_peft(tmp_path / "peft", *random_lora(LLAMA, weights, "mlp")[:2])
    shutil.copy(files["able"].parent / "tiny" / "config.json", peft)
    taruca("convert", peft, tmp_path / "lora.gguf", "--base", files["able"])
    write_manifest(store, "library/a/latest", files["able"], adapter=(tmp_path / "lora.gguf").read_bytes())
    flags = ["-p", "a", "-n", 20, "-t", 1, "--temp", 0]
    adapted = taruca("run", files["able"], *flags, "--lora", tmp_path / "lora.gguf").stdout
    assert taruca("run", "a", *flags).stdout == adapted != taruca("run", files["able"], *flags).stdout


def test_a_projector_is_used(taruca, store, tmp_path):
    taruca("convert", write_model("gemma3", tmp_path / "folder"), tmp_path / "model.gguf")
    (projector,) = tmp_path.glob("*mmproj*")
    write_manifest(store, "library/a/latest", tmp_path / "model.gguf", projector=projector.read_bytes())
    flags = ["-p", "a", "-n", 8, "-t", 1, "--temp", 0, *picture_flags(tmp_path)]
    assert taruca("run", "a", *flags).stdout == taruca("run", tmp_path / "model.gguf", *flags).stdout
