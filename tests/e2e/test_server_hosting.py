"""Where a server listens, what it takes from llama-server's set-ups, and what its log says."""

import socket
import subprocess

import pytest
from served_models import END, write_random_model
from serving import CHAT, PATIENCE, Server, user

HELLO = {"messages": [user("Hello")], "max_tokens": 2}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny", max_position_embeddings=4096)


@pytest.fixture(scope="module")
def server(program, model):
    with Server(program, model, "--system", "Rules") as running:
        yield running


@pytest.mark.parametrize(
    "origin",
    ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:1", "app://a.md", "vscode-webview://1"],
)
def test_local_pages_and_desktop_programs_are_let_in(server, origin):
    with server.open(CHAT, HELLO, {"Origin": origin}) as response:
        assert (response.status, response.getheader("Access-Control-Allow-Origin")) == (200, origin)


def test_a_default_system_message(server):
    assert "system\nRules<" in server.prompt(user("a"))
    assert "Rules" not in server.prompt({"role": "system", "content": "Mine"}, user("a"))


def test_vllms_tokenizer_routes(server):
    info = server.call("/tokenizer_info")
    assert "add_generation_prompt" in info["chat_template"]
    assert server.call("/tokenize", {"prompt": info["eos_token"], "add_special_tokens": False})["tokens"] == [
        END
    ]
    assert server.call("/detokenize", {"tokens": [97]})["prompt"] == "a"


def test_slots(server):
    server.wait_until_idle()
    assert [slot["is_processing"] for slot in server.call("/slots?fail_on_no_slot=1")] == [False] * 64
    body = HELLO | {
        "max_tokens": 600,
        "ignore_eos": True,
        "logprobs": True,
        "top_logprobs": 100,
        "stream": True,
    }
    with server.open(CHAT, body) as response:
        while b"top_logprobs" not in response.readline():
            pass
        assert sum(slot["is_processing"] for slot in server.call("/slots")) == 1


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (
            {"messages": [{"role": "it's, but must be private"}]},
            r"messages\[0\].role must be system, developer",
        ),
        (HELLO | {"logit_bias": {"private": "private"}}, "logit_bias must be a number"),
        (
            HELLO | {"tools": [{"function": {"name": "(private)"}}]},
            r"tools\[0\].function.name: the tool's name$",
        ),
        (HELLO | {"grammar": 'root ::= private\nprivate ::= private "a"'}, "grammar cannot be compiled"),
        ({"messages": [user("private " * 600)]}, "messages: prompt is too long$"),
        (b'{"private', "the request's body"),
    ],
)
def test_the_log_gives_the_time_and_a_reason_but_no_text(server, body, reason):
    server.error(CHAT, body)
    server.wait_for_log(rf"(?m)^\d+-\d+-\d+ \d+:\d+:\d+ 127.0.0.1 POST {CHAT} 400 .* \| {reason}")
    assert "private" not in server.log


def test_variables_a_prefix_and_a_folder_of_files(program, model, tmp_path):
    (tmp_path / "site" / "more").mkdir(parents=True)
    for name in ("site/index.html", "site/more/a.js", "site/.hidden", "outside"):
        (tmp_path / name).write_text(name)
    variables = {"MODEL": model, "ALIAS": "mine", "CTX_SIZE": 512, "TOP_K": 3, "TEMPERATURE": 0.25}
    variables |= {"API_PREFIX": "/llm/", "STATIC_PATH": tmp_path / "site", "MMPROJ_AUTO": "false"}
    env = {f"LLAMA_ARG_{name}": str(value) for name, value in variables.items()}
    with Server(program, "--top-k", 5, env=env) as server:
        assert server.call("/llm" + CHAT, HELLO)["model"] == "mine"
        found = server.call("/llm/props")["default_generation_settings"]
        assert (found["n_ctx"], found["params"]["top_k"], found["params"]["temperature"]) == (512, 5, 0.25)
        with server.open("/llm") as response:
            assert (response.status, response.getheader("Location")) == (308, "/llm/")
        for path, name, kind in [
            ("", "index.html", "text/html"),
            ("more/a.js", "more/a.js", "text/javascript"),
        ]:
            with server.open("/llm/" + path) as response:
                assert response.read() == b"site/" + name.encode()
                assert response.getheader("Content-Type").startswith(kind)
        for path in ("/props", "/llmprops", "/llm/.hidden", "/llm/../outside", "/llm/main.js"):
            server.call(path, status=404)


def test_a_variable_whose_loss_would_mislead_is_refused(taruca, model):
    assert "mpirun" in taruca("serve", model, env={"LLAMA_ARG_RPC": "other:50052"}, status=2).stderr


def test_a_missing_route_of_llama_server_has_a_reason(server):
    assert "--cache-dir" in server.error("/slots/0?action=save", {}, 404)["message"]
    assert "no speech" in server.error("/v1/audio/speech", {}, 404)["message"]


def test_a_default_format_and_order_of_a_gap(program, taruca, model, tmp_path):
    (tmp_path / "schema.json").write_text('{"enum": ["yes"]}')
    with Server(
        program, model, "-jf", tmp_path / "schema.json", "--reasoning", "off", "--spm-infill"
    ) as server:
        brief = {"max_tokens": 99, "logit_bias": {ord(space): False for space in " \n\t"}}
        assert server.chat(user("Hi"), **brief)["choices"][0]["message"]["content"] == '"yes"'
        assert server.call("/completion", {"prompt": "Hi"} | brief)["content"] == '"yes"'
        assert server.call("/completion", {"prompt": "Hi", "grammar": 'root ::= "no"'})["content"] == "no"
        prompt = server.call("/infill", {"input_prefix": "a", "input_suffix": "b"} | brief)["prompt"]
        assert prompt.endswith("<|fim_suffix|>b<|fim_prefix|>a<|fim_middle|>")
    assert "grammar" in taruca("serve", model, "--port", 0, "--grammar", "root ::= (", status=1).stderr


def test_a_unix_socket(program, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # since a socket's path must be short
    command = [program, "serve", model, "--host", "llm.sock", "-t", "1"]
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind("llm.sock")
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            assert b"ready at unix://llm.sock\n" in process.stderr
            second = subprocess.run(command, capture_output=True, timeout=PATIENCE)
            assert b"cannot listen on llm.sock" in second.stderr
            with socket.socket(socket.AF_UNIX) as client:
                client.connect("llm.sock")
                client.sendall(b"GET /health HTTP/1.0\r\n\r\n")
                assert client.makefile("rb").read().endswith(b'{"status":"ok"}')
        finally:
            process.terminate()
