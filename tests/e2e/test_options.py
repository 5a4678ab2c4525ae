"""`run`, `serve` and the library take one table of model options, and every command one kind of text."""

import re
import sys
from pathlib import Path

import pytest
from serving import Server, user

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "python"))
import taruca as package  # noqa: E402

# What belongs to one front end, and is no option of a model.
OWN = {
    "run": "--help --prompt --file --system --system-prompt --raw --image --audio --video --draft-log "
    "--system-prompt-file --no-wrap --nowordwrap --no-history",
    "serve": "--help --alias --host --port --api-key --api-key-file --allow-host --allow-origin --no-webui "
    "--no-ui --body-limit --max-waiting --timeout --sse-ping-interval --drain-timeout --models-max "
    "--idle-unload --path --api-prefix --no-models-autoload --models-dir --models-preset --system "
    "--ssl-key-file --ssl-cert-file --spm-infill",
}
QUESTION = "Name a river."


@pytest.fixture(autouse=True)
def library(program, monkeypatch):
    monkeypatch.setenv("TARUCA_LIBRARY", str(program.with_name("libtaruca.so")))


def model_options(taruca, command):
    """Whether each takes a value, by its long names."""
    rows = re.findall(r"^  (-\S+)( VALUE)?", taruca(command, "--help").stdout, re.MULTILINE)
    found = {name: bool(value) for names, value in rows for name in names.split(",") if name.startswith("--")}
    own = set(OWN[command].split())
    assert own <= found.keys()
    return {name: found[name] for name in found.keys() - own}


def test_run_serve_and_the_library_accept_the_same_options(taruca, tmp_path):
    options = model_options(taruca, "run")
    assert options == model_options(taruca, "serve")
    assert {"--override-kv", "--rope-scale", "--reasoning-effort", "--lora", "--temp"} <= options.keys()

    def complaint(name, value):
        with pytest.raises(package.Error) as failure:
            package.Model(tmp_path / "absent.gguf", **{name[2:].replace("-", "_"): value})
        return str(failure.value)

    # A known flag gets as far as its value or the model.
    assert "no option" in complaint("--port", 1)
    for name, takes_value in options.items():
        assert "no option" not in complaint(name, "1" if takes_value else True), name


def test_every_option_is_in_the_manual(taruca):
    rows = re.findall(r"^  (-\S+)", taruca("run", "--help").stdout, re.MULTILINE)
    brief = {
        "--gpu-layers": "-ngl",
        "--override-tensor": "-ot",
        "--tensor-split": "-ts",
        "--model-draft": "-md",
    }
    manual = set(re.findall(r"`(-[\w-]+)", (ROOT / "docs/options.md").read_text())) | set(OWN["run"].split())
    assert [row for row in rows if not {brief.get(name, name) for name in row.split(",")} & manual] == []


def test_the_same_options_give_the_same_reply(program, taruca, chat_model):
    def as_flags(options):
        return [word for name, value in options.items() for word in ("--" + name.replace("_", "-"), value)]

    plain = {"context": 256, "n_predict": 12, "seed": 7, "temp": 0.5, "threads": 1}
    options = plain | {
        "rope_freq_base": 3000,
        "override_kv": "llama.attention.layer_norm_rms_epsilon=float:0.01",
        "chat_template": "{{ reasoning_effort }} effort. Q: {{ messages[0].content }} A:",
        "reasoning_effort": "low",
    }
    reply = taruca("run", chat_model, "-p", QUESTION, *as_flags(options)).stdout.rstrip("\n")
    untouched = {
        name: value for name, value in options.items() if name not in ("rope_freq_base", "override_kv")
    }
    assert taruca("run", chat_model, "-p", QUESTION, *as_flags(untouched)).stdout.rstrip("\n") != reply
    with package.Model(chat_model, **options) as model:
        assert model.chat(QUESTION).text().rstrip("\n") == reply
    with Server(program, chat_model, *as_flags(options)) as server:
        answer = server.call("/v1/chat/completions", {"messages": [user(QUESTION)]})
        assert answer["choices"][0]["message"]["content"].rstrip("\n") == reply
        assert server.prompt(user("?")).startswith("low effort")
        assert server.prompt(user("?"), reasoning_effort="high").startswith("high effort")
        assert server.prompt(user("?"), chat_template_kwargs={"reasoning_effort": "high"}).startswith("high")


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16"])
def test_every_command_refuses_text_that_is_not_utf8(taruca, chat_model, tmp_path, encoding):
    path = tmp_path / "text.txt"
    path.write_bytes("Привет, мир\n".encode(encoding))
    for arguments in [
        ["run", chat_model],
        ["run", chat_model, "-f", path],
        ["run", chat_model, "-p", "a", "--grammar-file", path],
        ["run", chat_model, "-p", "a", "--chat-template", path],
        ["embed", chat_model, "-c", 64],
        ["perplexity", chat_model, "-f", path],
        ["imatrix", chat_model, "-f", path, "-o", tmp_path / "out.gguf"],
        ["template", chat_model],
        ["serve", chat_model, "--api-key-file", path],
    ]:
        result = taruca(*arguments, stdin=path.read_bytes(), status=1)
        assert "save the text as UTF-8" in result.stderr and result.stdout == "", arguments


@pytest.mark.parametrize("variable", ["TARUCA_API_KEY", "LLAMA_API_KEY"])
def test_an_empty_key_does_not_start_an_open_server(taruca, variable):
    assert f"{variable} is empty" in taruca("serve", "model.gguf", env={variable: ""}, status=2).stderr
