"""A server of many models: finding them, options for each, loading and unloading, and their one budget."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from embedding_models import ENCODERS
from ollama_store import write_manifest
from served_models import write_random_model
from serving import CHAT, COMPLETIONS, Server, user

HELLO = {"messages": [user("Hello")], "max_tokens": 2}


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture(scope="module")
def folder(taruca, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    write_random_model(root / "tiny", max_position_embeddings=4096)
    ENCODERS["bert"].write(root / "bert")
    (root / "nested").mkdir()
    (root / "notes").mkdir()
    taruca("convert", root / "tiny", root / "file.gguf")
    shutil.copy(root / "file.gguf", root / "nested" / "any.gguf")
    (root / "broken.gguf").write_text("no model")
    (root / "mmproj-other.gguf").write_text("no model")
    return root


def states(server):
    return {model["id"]: model["status"]["value"] for model in server.call("/models")["data"]}


def held(server):
    return {model["name"]: model["size"] for model in server.call("/api/ps")["models"]}


def test_a_server_with_no_model_follows_what_is_on_disk(program, folder, tmp_path):
    store = tmp_path / "store"
    with Server(program, env={"OLLAMA_MODELS": str(store)}) as server:
        assert states(server) == {} and server.call("/props")["role"] == "router"
        assert "taruca pull" in server.error(CHAT, HELLO)["message"]
        write_manifest(store, "library/new/latest", folder / "file.gguf", system="First")
        assert server.call(CHAT, HELLO | {"model": "new"})["model"] == "new:latest"
        assert "First" in server.prompt(user("a"))
        write_manifest(store, "library/new/latest", folder / "file.gguf", system="Second")
        states(server)
        assert "Second" in server.prompt(user("a"), model="new")
        shutil.rmtree(store)
        assert states(server) == {}
        server.call(CHAT, HELLO | {"model": "new"}, 404)


def test_those_that_generate_are_listed_without_opening_any(program, folder):
    with Server(program, "--models-dir", folder) as server:
        listed = server.call("/v1/models?generates=true")["data"]
        assert {model["id"] for model in listed} == {"broken", "file", "nested", "tiny"}
        assert all("meta" not in model for model in listed)
        server.call("/models/load", {"model": "bert"})
        assert server.call("/v1/models?generates=true")["data"] == listed


def test_a_folder_of_models_loads_and_unloads(program, taruca, folder):
    with Server(program, "--models-dir", folder, "--models-max", 2, "--api-key", "k") as server:
        assert "--api-key" in taruca("ps", server.url, status=1).stderr
        assert taruca("ps", server.url, "--api-key", "k").stdout.split()[-1] == "UNLOADS"
    assert "taruca serve" in taruca("ps", server.url, status=1).stderr
    with Server(program, "--models-dir", folder, "--models-max", 2) as server:
        assert states(server) == dict.fromkeys(["bert", "broken", "file", "nested", "tiny"], "unloaded")
        assert "must be one of bert" in server.error(CHAT, HELLO)["message"]
        assert server.error(CHAT, HELLO | {"model": "broken"})["message"].startswith("broken: ")
        assert server.call("/v1/models/nested")["context_length"] == 4096
        assert server.metrics()["taruca_model_loaded"] == 0
        assert server.call("/models/load", {"model": "file"}) == {"success": True}
        assert server.call(CHAT, HELLO)["model"] == "file"
        for name in ("nested", "tiny"):
            server.call(CHAT, HELLO | {"model": name})
        assert held(server).keys() == {"nested", "tiny"}
        assert server.call("/models/unload", {"model": "nested"}) == {"success": True}
        row = taruca("ps", server.url).stdout.splitlines()[1:]
        assert [line.split()[0] for line in row] == ["tiny"] and "4096  in " in row[0]
        server.call("/models/load", {"model": "absent"}, 404)
        server.call(CHAT, HELLO | {"model": "tiny"})


def test_loading_on_demand_can_be_turned_off(program, folder):
    with Server(program, "--models-dir", folder, "--no-models-autoload") as server:
        assert "/models/load" in server.error(CHAT, HELLO | {"model": "file"})["message"]
        server.call(CHAT + "?autoload=true", HELLO | {"model": "file"})
        server.call(CHAT, HELLO | {"model": "file"})


def test_presets(program, folder, tmp_path):
    (tmp_path / "models.ini").write_text(f"""
version = 1
[*]
c = 512  ; for all
ctk = q4_0
ctv = q4_0
temp = 0.25
top-k = 7
jinja = true
no-mmproj = true
[file]
LLAMA_ARG_CTX_SIZE = 256
top-k = 9
sleep-idle-seconds = 5000
load-on-startup = true
[terse]
model = {folder / "tiny"}
alias = brief
n-predict = 3
ignore-eos = on
chat-template = phi3
[absent]
hf-repo = owner/repo
mmproj = other.gguf
""")
    flags = ["--models-dir", folder, "--models-preset", tmp_path / "models.ini", "--temp", 0.5]
    flags += ["-ctk", "f16", "-ctv", "f16"]  # the heads are too small for the preset's
    with Server(program, *flags, env={"LLAMA_ARG_TOP_K": "2"}) as server:

        def settings(name):
            found = server.call(f"/props?model={name}")["default_generation_settings"]
            return found["n_ctx"], found["params"]["temperature"], found["params"]["top_k"]

        assert held(server).keys() == {"file"} and "absent" not in states(server)
        assert "the preset [absent] has no model" in server.log
        assert [settings(name) for name in ("file", "tiny", "terse")] == [(256, 0.5, 9), *[(512, 0.5, 7)] * 2]
        assert server.prompt(user("a"), model="brief").startswith("<|user|>")
        assert server.chat(user("a"), model="terse", max_tokens=None)["usage"]["completion_tokens"] == 3
        ends = {model["name"]: model["expires_at"] for model in server.call("/api/ps")["models"]}
        assert ends["file"] > ends["terse"]


@pytest.mark.parametrize(
    ("text", "words"),
    [("[a]\nnovelty = 1", "no option 'novelty'"), ("[a]\nc = x", "the preset [a]: -c"), ("a", "KEY = VALUE")],
)
def test_a_bad_preset_stops_the_start(taruca, tmp_path, text, words):
    (tmp_path / "models.ini").write_text(text)
    assert words in taruca("serve", "--models-preset", tmp_path / "models.ini", status=2).stderr


def test_a_context_is_capped_for_each_model(program, taruca, folder):
    with Server(program, folder / "tiny", folder / "bert") as server:
        own = server.call("/v1/models/bert")["context_length"]
    with Server(program, folder / "tiny", folder / "bert", "-c", 2048) as server:
        assert [model["context_length"] for model in server.call("/v1/models")["data"]] == [2048, own]
    failure = taruca("serve", folder / "tiny", folder / "broken.gguf", "--port", 0, status=1)
    assert "error: broken.gguf: " in failure.stderr


def test_the_budget_is_shared_by_what_is_in_use(program, folder, tmp_path):
    # A position takes 32 KiB, so the default context of either could fill any budget here.
    wide = {"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 256, "num_hidden_layers": 2}
    models = [*(write_random_model(tmp_path / name, **wide) for name in "ab"), folder / "bert"]

    def ask(name, prompts=1):
        texts = [[token] * 60 for token in range(prompts)]
        body = {"model": name, "prompt": texts, "max_tokens": 30, "temperature": 0, "ignore_eos": True}
        return [choice["text"] for choice in server.call(COMPLETIONS, body)["choices"]]

    def use_all():
        ask("a"), ask("b"), server.call("/v1/embeddings", {"input": "a"})

    with Server(program, *models, "--kv", "f32", "--memory", "1G") as server:
        use_all()
        budget = sum(held(server).values()) + (24 << 20)
        expected = ask("a", 24)
    with Server(program, *models, "--kv", "f32", "--memory", budget) as server:
        use_all(), use_all()
        assert held(server).keys() == {"a", "b", "bert"} and "unloading" not in server.log
        assert ask("a", 24) == expected
        assert "unloading b to make room for a" in server.log
        with ThreadPoolExecutor(3) as pool:
            others = pool.submit(use_all)
            assert list(pool.map(ask, "ba", [24, 24])) == [expected] * 2
            others.result()
        assert sum(held(server).values()) <= budget
