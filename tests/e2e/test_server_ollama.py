"""Ollama's API, through its official client."""

import datetime
import json

import numpy as np
import ollama
import pytest
from embedding_models import ENCODERS
from image_models import image_part, pictures, saved, write_model
from mock_hub import REPOSITORY, Handler, MockHub
from ollama_store import write_manifest
from served_models import ScriptedModel, write_random_model
from serving import COMPLETIONS, PATIENCE, Server, cached, user, wait_until

CALL = '<tool_call>\n{"name": "read", "arguments": {"path": "é.txt"}}\n</tool_call>'
SCRIPT = f"<think>\nI need it.\n</think>\n\nLet me look.\n{CALL}"
PATH = {"type": "object", "required": ["path"], "properties": {"path": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Reads", "parameters": PATH}}]
HELLO = [user("Hello")]
BRIEF = {"num_predict": 6, "temperature": 0}


def client_of(server, **options):
    return ollama.Client(server.url, trust_env=False, timeout=PATIENCE, **options)


def loaded(client):
    return {model.model: model for model in client.ps().models}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    ScriptedModel(root / "scripted", {"only": SCRIPT})
    write_random_model(root / "tiny", max_position_embeddings=256)
    ENCODERS["bert"].write(root / "bert")
    write_model("gemma3", root / "sighted")
    return root


@pytest.fixture(scope="module")
def weights(taruca, folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "tiny.gguf"
    taruca("convert", folder / "tiny", path, "--type", "f32")
    return path


@pytest.fixture(scope="module")
def hub(weights):
    with MockHub() as server:
        server.files = {"tiny-Q8_0.gguf": weights.read_bytes()}
        yield server


@pytest.fixture(scope="module")
def env(hub, weights, tmp_path_factory):
    root = tmp_path_factory.mktemp("home")
    config = {"model_type": "30K", "file_type": "F32"}
    write_manifest(root / "store", "library/mine/latest", weights, config, system="Rules", params=BRIEF)
    return {
        "OLLAMA_MODELS": str(root / "store"),
        "HF_HOME": str(root),
        "HF_HUB_CACHE": str(root / "hub"),
        "HF_ENDPOINT": hub.url,
        "HF_HUB_OFFLINE": "0",
        "HF_TOKEN": "",
        "no_proxy": "*",
    }


@pytest.fixture(scope="module")
def server(program, folder, env):
    with Server(
        program, "--models-dir", folder, "--allow-origin", "*", "--allow-host", "*", env=env
    ) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return client_of(server)


def test_a_tool_loop_with_thinking(server, client):
    whole = client.chat("scripted", HELLO, tools=TOOLS, think=True)
    assert (whole.message.thinking, whole.message.content) == ("I need it.", "Let me look.")
    assert [(call.function.name, call.function.arguments) for call in whole.message.tool_calls] == [
        ("read", {"path": "é.txt"})
    ]
    assert whole.done_reason == "stop" and whole.total_duration >= whole.eval_duration > 0

    chunks = list(client.chat("scripted", HELLO, tools=TOOLS, think=True, stream=True))
    assert [chunk.done for chunk in chunks] == [False] * (len(chunks) - 1) + [True] and len(chunks) > 4
    assert "".join(chunk.message.thinking or "" for chunk in chunks) == whole.message.thinking
    assert "".join(chunk.message.content for chunk in chunks) == whole.message.content
    assert [call for chunk in chunks for call in chunk.message.tool_calls or []] == whole.message.tool_calls
    assert chunks[-1].eval_count == whole.eval_count

    # The next turn's prompt is the one that OpenAI's API gives, which the cache then shows.
    result = {"role": "tool", "content": "Found"}
    count = client.chat("scripted", [*HELLO, whole.message, result], tools=TOOLS).prompt_eval_count
    call = {"id": "a", "function": {"name": "read", "arguments": '{"path": "é.txt"}'}}
    said = {"role": "assistant", "content": "Let me look.", "reasoning": "I need it.", "tool_calls": [call]}
    same = server.chat(*HELLO, said, result, model="scripted", tools=TOOLS)
    assert same["usage"]["prompt_tokens"] == count == cached(same) + 1

    cut = client.chat("scripted", HELLO, tools=TOOLS, options={"num_predict": whole.eval_count - 4})
    assert (cut.done_reason, cut.message.tool_calls) == ("length", None)


def test_options_think_and_logprobs_mean_what_openais_do(server, client):
    options = {"seed": 5, "temperature": 1.3, "top_k": 30, "top_p": 0.9, "repeat_penalty": 1.2}
    for think, effort in [(None, None), (False, "none"), ("high", "high")]:
        expected = server.chat(
            *HELLO, model="tiny", max_tokens=9, reasoning_effort=effort, logprobs=True, **options
        )
        own = options | {"num_predict": 9, "num_ctx": 99999, "mirostat": 0}
        reply = client.chat("tiny", HELLO, options=own, think=think, logprobs=True, top_logprobs=2)
        assert reply.message.content == expected["choices"][0]["message"]["content"]
        assert reply.prompt_eval_count == expected["usage"]["prompt_tokens"]
        scores = [token["logprob"] for token in expected["choices"][0]["logprobs"]["content"]]
        assert [token.logprob for token in reply.logprobs] == scores
        assert len(reply.logprobs[0].top_logprobs) == 2


def test_formats(client):
    schema = {"type": "object", "properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}
    schema["additionalProperties"] = False
    reply = client.chat("tiny", HELLO, format=schema, think=False, options={"seed": 1})
    assert json.loads(reply.message.content)["a"] in (1, 2)
    assert client.generate("tiny", "a", format="json", raw=True, options=BRIEF).response.lstrip()[0] == "{"


def test_generate(server, client):
    def completed(prompt, **fields):
        body = {"model": "tiny", "prompt": prompt, "max_tokens": 6, "temperature": 0} | fields
        return server.call(COMPLETIONS, body)["choices"][0]["text"]

    messages = [{"role": "system", "content": "Rules"}, *HELLO]
    first = client.generate("tiny", "Hello", system="Rules", options=BRIEF)
    assert first.response == client.chat("tiny", messages, options=BRIEF).message.content
    assert first.response == client.generate("mine", "Hello").response
    assert first.response == "".join(part.response for part in client.generate("MINE", "Hello", stream=True))
    assert first.context[:-6] == server.tokens(server.prompt(*messages, model="tiny"), model="tiny")
    second = client.generate("tiny", "More", context=first.context, options=BRIEF)
    more = server.tokens(server.prompt(user("More"), model="tiny", reasoning_effort="none"), model="tiny")
    assert second.context[: second.prompt_eval_count] == [*first.context, *more[1:]]
    assert client.generate("tiny", "abc", raw=True, options=BRIEF).response == completed("abc")
    assert client.generate("tiny", "a", suffix="c", options=BRIEF).response == completed("a", suffix="c")


def test_a_stream_is_the_default(server):
    with server.open("/api/generate", {"model": "mine", "prompt": "a"}) as response:
        assert response.getheader("Content-Type") == "application/x-ndjson"
        assert [json.loads(line)["done"] for line in response][-2:] == [False, True]


def test_images(server, client):
    for image in map(saved, pictures()):
        parts = [image_part(image), {"type": "text", "text": "What?"}]
        expected = server.chat(user(parts), model="sighted", max_tokens=6, logprobs=True)["choices"][0]
        options = {"options": BRIEF, "logprobs": True}
        chat = client.chat("sighted", [user("What?") | {"images": [image]}], **options)
        generated = client.generate("sighted", "What?", images=[image], **options)
        assert chat.logprobs[0].logprob == expected["logprobs"]["content"][0]["logprob"]
        assert generated.logprobs == chat.logprobs


def test_the_oldest_turns_go_when_a_chat_outgrows_the_context(server, client):
    turns = [{"role": role, "content": f"{turn:030}"} for turn in range(9) for role in ("user", "assistant")]
    rules = [{"role": "system", "content": "Rules"}]
    reply = client.chat("tiny", [*rules, *turns, *HELLO], options=BRIEF)
    kept = server.chat(*rules, *turns[-4:], *HELLO, model="tiny", max_tokens=6)
    assert reply.prompt_eval_count == kept["usage"]["prompt_tokens"]
    assert reply.message.content == kept["choices"][0]["message"]["content"]
    server.error("/v1/chat/completions", {"model": "tiny", "messages": [*rules, *turns[-6:], *HELLO]})
    for body in ({"messages": [*turns, *HELLO], "truncate": False}, {"messages": [user("a" * 300)]}):
        assert "prompt is too long" in server.error("/api/chat", body | {"model": "tiny"})


def test_a_long_chat_leaves_room_for_its_reply(client):
    turns = [{"role": role, "content": "a"} for _ in range(20) for role in ("user", "assistant")]
    reply = client.chat("tiny", [*turns, *HELLO], options=BRIEF | {"num_predict": 60})
    assert (256 - 60) / 2 < reply.prompt_eval_count <= 256 - 60


def test_embeddings(server, client):
    body = {"model": "bert", "input": ["one", "two"], "normalize": True}
    expected = [item["embedding"] for item in server.call("/v1/embeddings", body)["data"]]
    assert client.embed("bert", ["one", "two"]).embeddings == expected
    assert len(client.embed("bert", "one", dimensions=4).embeddings[0]) == 4
    plain = np.array(client.embeddings("bert", "one").embedding)
    assert np.allclose(plain / np.linalg.norm(plain), expected[0], atol=1e-6)
    assert client.embed("bert", []).embeddings == []
    assert client.embed("bert", "a b " * 2000).prompt_eval_count == loaded(client)["bert"].context_length
    with pytest.raises(ollama.ResponseError, match="too long"):
        client.embed("bert", "a b " * 2000, truncate=False)


def test_list_and_show(server, client, weights):
    listed = {model.model: model for model in client.list().models}
    assert listed.keys() == {"bert", "scripted", "sighted", "tiny", "mine:latest"}
    mine = listed["mine:latest"]
    assert (mine.details.family, mine.details.quantization_level, len(mine.digest)) == ("llama", "F32", 64)
    assert 0 < mine.size - weights.stat().st_size < 1000
    shown = client.show("mine")
    assert shown.capabilities == ["completion", "tools", "thinking", "insert"]
    assert shown.modelinfo["llama.context_length"] == 256 and "temperature 0\n" in shown.parameters
    assert server.call("/api/show", {"name": "mine"})["system"] == "Rules"
    assert client.show("bert").capabilities == ["embedding"]
    assert "vision" in client.show("sighted").capabilities
    assert len(server.call("/api/version")["version"].split(".")) == 3


def test_keep_alive(client):
    def minutes_left():
        return (loaded(client)["tiny"].expires_at - datetime.datetime.now(datetime.UTC)).total_seconds() / 60

    assert client.generate("tiny", keep_alive=0).done_reason == "unload"
    assert "tiny" not in loaded(client)
    assert client.chat("tiny").done_reason == "load"
    assert 5 < minutes_left() <= 10
    client.chat("tiny", HELLO, options=BRIEF, keep_alive="1h30m")
    assert 85 < minutes_left() <= 90
    client.generate("tiny", keep_alive=-1)
    assert minutes_left() > 1e7
    assert client.generate("tiny", "a", options=BRIEF, keep_alive=0).eval_count == 6
    client.embed("bert", "a", keep_alive="1ms")
    wait_until(lambda: not {"tiny", "bert"} & loaded(client).keys())


@pytest.mark.parametrize(
    ("path", "fields", "words"),
    [
        ("chat", {"messages": [{"role": "king"}]}, "'messages[0].role'"),
        ("chat", {"messages": [user("a") | {"images": ["?"]}]}, "'messages[0].images[0]'"),
        ("chat", {"messages": HELLO, "options": {"top_p": "x"}}, "'options.top_p' is"),
        ("chat", {"messages": HELLO, "format": "xml"}, "'format'"),
        ("chat", {"messages": HELLO, "think": "hard"}, "'think'"),
        ("chat", {"messages": HELLO, "keep_alive": "5 weeks"}, "'keep_alive'"),
        ("chat", {"messages": HELLO, "cache_salt": "s" * 4097}, "'cache_salt'"),
        ("generate", {"prompt": "a", "cache_salt": "s" * 4097}, "'cache_salt'"),
        ("generate", {"prompt": "a", "template": "{{ .Prompt }}"}, "'template'"),
        ("generate", {"prompt": "a", "raw": True, "system": "b"}, "'system'"),
        ("embed", {"input": "a"}, "tiny generates text"),
    ],
)
def test_errors_name_the_field(server, path, fields, words):
    assert server.error(f"/api/{path}", {"model": "tiny"} | fields).startswith(words)


def test_what_is_not_there_is_a_404(server, client):
    for call in (client.show, client.generate, client.delete, client.pull):
        with pytest.raises(ollama.ResponseError, match="'absent'") as failure:
            call("absent")
        assert failure.value.status_code == 404
    assert "no route" in server.error("/api/create", {}, 404)


def test_pull_and_delete(server, client, hub, env, taruca):
    name = f"hf.co/{REPOSITORY}:Q8_0"
    hub.faults = [lambda handler, data: Handler.send_file(handler, data[::-1])]
    with pytest.raises(ollama.ResponseError, match="checksum"):
        list(client.pull(name, stream=True))
    *progress, last = client.pull(name, stream=True)
    assert progress[-1].completed == progress[-1].total == len(hub.files["tiny-Q8_0.gguf"])
    assert last.status == client.pull(name).status == client.pull("mine").status == "success"
    assert client.generate(name, "Hello", system="Rules", options=BRIEF).response == (
        client.generate("mine", "Hello").response
    )
    assert client.delete(name).status == "success"
    assert [
        model for model in [*client.list().models, *client.ps().models] if REPOSITORY in model.model
    ] == []
    assert REPOSITORY not in taruca("list", env=env).stdout
    for kept in ("mine", "tiny"):
        assert "deletes nothing else" in server.error("/api/delete", {"model": kept}, 403, method="DELETE")
    with pytest.raises(ollama.ResponseError, match="cannot find owner/other"):
        client.pull("owner/other")
    # llama-server's routes for the same.
    assert server.call("/models", {"model": name}) == {"success": True}
    assert REPOSITORY in taruca("list", env=env).stdout
    assert server.call(f"/models?model={name}", method="DELETE") == {"success": True}
    assert REPOSITORY not in taruca("list", env=env).stdout


def test_a_bare_name_is_one_model_and_a_removed_one_stays_so(program, taruca, folder, weights, env, tmp_path):
    with MockHub() as hub:
        hub.files = {
            "tiny-BF16.gguf": weights.read_bytes() + bytes(32),
            "tiny-Q8_0.gguf": weights.read_bytes(),
        }
        env = env | {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": hub.url}
        for quant in ("BF16", "Q8_0"):
            taruca("pull", f"{REPOSITORY}:{quant}", env=env)
        with Server(program, env=env) as server:
            client_of(server).delete(REPOSITORY)
            listed = taruca("list", env=env).stdout
            assert ":BF16" in listed and ":Q8_0" not in listed

            taruca("rm", REPOSITORY, env=env)
            asked = len(hub.requests)
            server.error("/api/chat", {"model": f"{REPOSITORY}:BF16", "messages": HELLO}, 404)
            assert len(hub.requests) == asked

            hub.files = {file.name: file.read_bytes() for file in (folder / "tiny").iterdir()}
            client_of(server).pull(REPOSITORY)
            others = next(tmp_path.glob("*/snapshots/*")) / "model.onnx"
            others.write_text("another program's")
            client_of(server).delete(REPOSITORY)
            assert others.exists() and not others.with_name("model.safetensors").exists()


def test_who_may_download_and_delete(program, server, hub, env, folder):
    def refusals(server, headers=None):
        routes = [("/api/pull", "POST"), ("/api/delete", "DELETE")]
        body = {"model": REPOSITORY}
        return {server.error(path, body, 403, headers=headers, method=method) for path, method in routes}

    asked = len(hub.requests)
    for method in ("POST", "DELETE"):
        server.call(
            "/models", {"model": REPOSITORY}, 403, headers={"Origin": "http://localhost:1"}, method=method
        )
    for origin in ("https://other.example", "http://localhost:1", "app://other", "null"):
        server.call("/api/tags", headers={"Origin": origin})
        assert refusals(server, {"Origin": origin}) == {"no other site's page may download or delete models"}
    rebound = {"Host": "other.example", "Origin": "http://other.example"}
    for headers in (rebound, {"X-Forwarded-For": "192.0.2.1"}):
        assert all("--api-key" in refusal for refusal in refusals(server, headers))
    with Server(program, "--host", "0.0.0.0", env=env) as public:
        assert all("--api-key" in refusal for refusal in refusals(public))
    with Server(program, "--host", "0.0.0.0", "--api-key", "secret", env=env) as keyed:
        keyed.call("/api/pull", {"model": "mine"}, 401)
        assert client_of(keyed, headers={"Authorization": "Bearer secret"}).pull("mine").status == "success"
    with Server(program, folder / "tiny", env=env) as fixed:
        assert all("with no model" in refusal for refusal in refusals(fixed))
    assert len(hub.requests) == asked
