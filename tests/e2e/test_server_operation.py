"""Running a server: HTTP itself, who may use it, its limits, its flags, several models, and stopping."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from served_models import write_random_model
from serving import CHAT, COMPLETIONS, MESSAGES, PATIENCE, RESPONSES, Server, read_events, user, wait_until

HELLO = {"messages": [user("Hello")], "max_tokens": 2}
# Each chunk is some kilobytes, so a client that does not read soon falls behind.
BULKY = HELLO | {"max_tokens": 600, "ignore_eos": True, "logprobs": True, "top_logprobs": 100, "stream": True}
CHUNKED = b"POST /tokenize HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
TOKENIZE = b'POST /tokenize HTTP/1.1\r\nContent-Length: 15\r\n\r\n{"content":"a"}'


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("models") / "tiny", max_position_embeddings=4096)


@pytest.fixture(scope="module")
def server(program, model):
    with Server(
        program,
        model,
        "--body-limit",
        "100K",
        "--allow-host",
        "llm.example",
        "--allow-origin",
        "https://app.example/",
    ) as running:
        yield running


def read_all(client):
    return b"".join(iter(lambda: client.recv(1 << 16), b""))


def exchange(server, data):
    with server.connect() as client:
        client.sendall(data)
        return read_all(client)


def test_requests_may_be_pipelined_chunked_or_old(server):
    chunked = CHUNKED + b'5\r\n{"con\r\na\r\ntent":"b"}\r\n0\r\n\r\n'
    replies = exchange(
        server, TOKENIZE + chunked + b"HEAD /health HTTP/1.1\r\n\r\nGET /health HTTP/1.0\r\n\r\n"
    )
    assert replies.count(b"HTTP/1.1 200 OK") == 4
    assert re.findall(rb"{.*?}", replies) == [b'{"tokens":[97]}', b'{"tokens":[98]}', b'{"status":"ok"}']
    body = json.dumps(HELLO | {"stream": True})
    assert exchange(
        server, f"POST {CHAT} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    ).endswith(b"\n\ndata: [DONE]\n\n")


def test_a_client_may_wait_before_sending_its_body(server):
    head, body = TOKENIZE.split(b"\r\n\r\n")
    with server.connect() as client:
        client.sendall(head + b"\r\nExpect: 100-continue\r\nConnection: close\r\n\r\n")
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(body)
        assert read_all(client).endswith(b"[97]}")


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (b"POST /tokenize HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400),
        (b"GET / HTTP/1.1\r\nCookie: " + b"x" * 100_000 + b"\r\n\r\n", 431),
        (CHUNKED + b"2\r\n{}\r\n0\r\nTrailer: " + b"x" * 70_000 + b"\r\n\r\n", 431),
        (b"POST /tokenize HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n", 413),
        (CHUNKED + b"fffff\r\n" + b" " * 200_000, 413),
        (b"POST /tokenize HTTP/1.1\r\nContent-Encoding: zstd\r\nContent-Length: 1\r\n\r\nx", 415),
        (b"GET /tokenize HTTP/1.0\r\n\r\n", 405),
        (b"GET /%2e%2e/config.json HTTP/1.0\r\n\r\n", 404),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_bad_http(server, data, status):
    head, body = exchange(server, data).split(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 %d " % status)
    assert json.loads(body)["error"]["message"]


def test_a_large_body_is_refused_in_the_apis_shape(server):
    error = server.error(MESSAGES, {"padding": "x" * 2_000_000}, 413)
    assert (error["type"], "--body-limit" in error["message"]) == ("request_too_large", True)


def test_foreign_hosts_and_origins(server):
    for host in ("localhost:1", "[::1]:80", "LLM.example"):
        server.call("/props", headers={"Host": host, "Origin": "http://" + host})
    for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example", "box"):
        assert "--allow-host" in server.error("/props", status=403, headers={"Host": host})["message"]
    for origin in (
        "https://other.example",
        "null",
        "http://127.0.0.1.other.example",
        "http://localhost.other.example:1",
        "https://app.example.other.example",
    ):
        assert "--allow-origin" in server.error(CHAT, HELLO, 403, headers={"Origin": origin})["message"]
    headers = {"Origin": "https://app.example", "Access-Control-Request-Headers": "authorization"}
    with server.open(CHAT, headers=headers, method="OPTIONS") as response:
        assert (response.status, response.getheader("Access-Control-Allow-Headers")) == (204, "authorization")
    with server.open(CHAT, HELLO | {"stream": True}, headers) as response:
        assert response.getheader("Access-Control-Allow-Origin") == "https://app.example"


def test_keys(program, model, tmp_path):
    (tmp_path / "keys").write_text("# the team's\r\nthird\r\n\r\n", "utf-8-sig")
    with Server(program, model, "--api-key", "first,second", "--api-key-file", tmp_path / "keys") as server:
        for headers in [
            {"Authorization": "Bearer first"},
            {"x-api-key": "second"},
            {"Authorization": "bearer third"},
        ]:
            server.call(CHAT, HELLO, headers=headers)
        for key in ("", "firs", "first,second", "# the team's"):
            assert server.error(CHAT, HELLO, 401, headers={"x-api-key": key})["code"] == "invalid_api_key"
        assert server.error(MESSAGES, HELLO, 401)["type"] == "authentication_error"
        for path in ("/props", "/metrics", "/v1/models", "/nowhere"):
            server.call(path, status=401)
        assert server.call("/health") == {"status": "ok"}
        with server.open("/") as page:
            assert b"<html" in page.read()
            assert "default-src 'none'" in page.getheader("Content-Security-Policy")
        assert "first" not in server.log
    with Server(program, model, "--no-webui", env={"LLAMA_API_KEY": "secret"}) as server:
        server.call("/props", status=401)
        server.call("/main.js", status=404, headers={"x-api-key": "secret"})
        with server.open("/") as response:  # Ollama's command starts with this
            assert (response.status, response.read()) == (200, b"Taruca is running\n")


def test_the_log_and_metrics_count_requests_without_their_text(server):
    before = server.metrics()
    usage = server.chat(user("A private matter"), ignore_eos=True)["usage"]
    server.error(CHAT, {"messages": [{"role": "private"}]})
    server.call("/a%0Aforged", status=404)
    assert re.search(
        rf"POST {CHAT} 200 .* prompt {usage['prompt_tokens']} tokens .* reply 8 tokens", server.log
    )
    assert "private" not in server.log and "\nforged" not in server.log
    after = server.metrics()
    for name, growth in [
        ("llamacpp:tokens_predicted_total", 8),
        ("taruca_requests_total", 4),
        ("taruca_reply_seconds_count", 1),
    ]:
        assert after[name] - before.get(name, 0) == growth


def test_stalled_clients_are_dropped(program, model):
    with Server(program, model, "--timeout", 1) as server, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in range(3)]
        clients[1].sendall(TOKENIZE[:10])
        clients[2].sendall(TOKENIZE[:-3])
        with server.open(CHAT, BULKY):
            server.wait_for_log(f"{CHAT} 499")
        assert [read_all(client)[:12] for client in clients] == [b"", b"HTTP/1.1 408", b"HTTP/1.1 408"]


@contextlib.contextmanager
def held_stream(server, **fields):
    """A stream that stays under way, because nobody reads it."""
    with server.open(CHAT, BULKY | fields) as response:
        assert response.status == 200
        yield response


def test_a_slow_reader_holds_its_reply_back_and_loses_nothing(server):
    def steps():
        return server.metrics()["llamacpp:tokens_predicted_total"]

    before = server.wait_until_idle()["llamacpp:tokens_predicted_total"]
    with held_stream(server) as response:
        # Once it is held, another request's two tokens are the only ones made.
        wait_until(
            lambda: (start := steps())
            and server.call(CHAT, HELLO | {"ignore_eos": True})
            and steps() == start + 2
        )
        assert (
            server.metrics()["llamacpp:requests_processing"] + server.metrics()["llamacpp:requests_deferred"]
            == 1
        )
        assert response.read().count(b'"top_logprobs"') == 600
    assert steps() > before + 600


def test_too_many_waiting(program, model):
    with Server(program, model, "--max-waiting", 2) as server:
        assert len(server.call(CHAT, HELLO | {"n": 128})["choices"]) == 128
        with held_stream(server, n=128):
            # One request leaves a quarter of the places to the others.
            wait_until(lambda: server.metrics()["llamacpp:requests_processing"] == 48)
            with held_stream(server, n=64), server.open(CHAT, HELLO) as response:
                assert (response.status, response.getheader("Retry-After")) == (429, "1")
        server.wait_until_idle()
        server.call(CHAT, HELLO)


def test_a_large_reply_is_worded_as_it_is_read(program, model):
    body = BULKY | {"n": 16, "max_tokens": 200, "seed": 1}
    with Server(program, model) as server:
        server.call(CHAT, HELLO | {"n": 16, "max_tokens": 200, "ignore_eos": True})
        before = server.peak_bytes()
        with server.open(CHAT, body | {"stream": False}) as response:
            server.call(CHAT, HELLO)
            text = response.read()
        streamed = [[] for _ in range(16)]
        with server.open(CHAT, body) as response:
            for chunk in read_events(response):
                for choice in chunk["choices"] if isinstance(chunk, dict) else []:
                    streamed[choice["index"]] += choice["logprobs"]["content"] if choice["logprobs"] else []
        assert server.peak_bytes() - before < len(text)
    assert [choice["logprobs"]["content"] for choice in json.loads(text)["choices"]] == streamed
    assert len(streamed[0]) == 200


def test_what_requests_hold_counts_against_the_budget(program, model):
    # Each has 4,000 tokens with 100 scores, or 3.6 MB. Requests have 32 MiB in all, and one may take half.
    def scoring(prompts):
        return {
            "prompt": [[97] * 4000] * prompts,
            "echo": True,
            "logprobs": 100,
            "max_tokens": 0,
            "stream": True,
        }

    with Server(program, model, "--memory", "76M", "-c", 4096) as server:
        assert "--memory" in server.error(COMPLETIONS, scoring(5))["message"]
        with server.open(COMPLETIONS, scoring(4)) as first, server.open(COMPLETIONS, scoring(4)) as second:
            assert (first.status, second.status) == (200, 200)
            server.call(COMPLETIONS, scoring(4), 429)
            server.call(CHAT, HELLO)
        server.wait_for_log(r"(?s) 499 .* 499 ")
        with server.open(COMPLETIONS, scoring(3) | {"n": 128}) as response:
            assert response.status == 200
        assert "--memory" in server.error(CHAT, BULKY | {"n": 64, "stream": False})["message"]


def test_a_huge_text_is_refused_before_it_is_tokenized(program, model):
    text = "word " * 1_000_000
    with Server(program, model) as server:
        for path, body in [
            (CHAT, {"messages": [user(text)]}),
            (COMPLETIONS, {"prompt": text}),
            (COMPLETIONS, {"prompt": [97, text]}),
            (COMPLETIONS, {"prompt": "a", "suffix": text}),
            ("/infill", {"input_prefix": text, "input_suffix": ""}),
            ("/infill", {"input_prefix": "", "input_suffix": "", "input_extra": [{"text": text}]}),
        ]:
            assert (
                4096
                < int(re.search(r"too long: (\d+) tokens", server.error(path, body)["message"])[1])
                < 100_000
            )
        assert "counted at once" in server.error("/tokenize", {"content": text * 2})["message"]
        assert "values" in server.error(COMPLETIONS, {"prompt": [1] * 5_000_000})["message"]
    with Server(program, model, "--embeddings") as server:
        assert server.error("/v1/embeddings", {"input": text})["code"] == "context_length_exceeded"


def test_health_says_when_the_model_is_loading(program, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}", "HF_HOME": str(tmp_path)}
        env |= {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        with Server(program, "-hf", "owner/repo:Q8_0", env=env, ready=False) as server:
            assert server.error("/health", status=503)["type"] == "unavailable_error"
            server.call(CHAT, HELLO, 503)


def test_sigterm_lets_requests_finish(program, model):
    with Server(program, model) as server, server.connect() as idle, held_stream(server) as response:
        server.process.terminate()
        assert read_all(idle) == b""
        with pytest.raises(ConnectionRefusedError):
            server.connect()
        assert response.read().endswith(b"data: [DONE]\n\n")
        response.close()
        assert server.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("sign", "patience"), [(signal.SIGINT, 1000), (signal.SIGTERM, 0)])
def test_stopping_at_once(program, model, sign, patience):
    with (
        Server(program, model, "--drain-timeout", patience, "--timeout", 1000) as server,
        held_stream(server),
    ):
        server.process.send_signal(sign)
        assert server.process.wait(PATIENCE) == 0


def test_requests_get_an_error_when_the_drain_runs_out(program, tmp_path):
    endless = {"messages": HELLO["messages"], "input": "Hi", "prompt": "Hi", "ignore_eos": True}
    paths = [CHAT, COMPLETIONS, RESPONSES, MESSAGES, "/completion"]

    def last_event(path):
        return server.stream(path, endless)[-1]

    with (
        ThreadPoolExecutor(6) as pool,
        Server(program, write_random_model(tmp_path / "long"), "--drain-timeout", 0) as server,
    ):
        whole, streams = pool.submit(server.error, CHAT, endless, 503), pool.map(last_event, paths)
        wait_until(lambda: server.metrics()["llamacpp:requests_processing"] == 6)
        server.process.terminate()
        for error in [whole.result(), *(event.get("response", event)["error"] for event in streams)]:
            assert "shutting down" in error["message"]
        assert server.process.wait(PATIENCE) == 0


def test_the_reader_of_the_log_may_go_away(program, model):
    with subprocess.Popen(
        [program, "serve", model, "--port", "0", "-t", "1"], stderr=subprocess.PIPE
    ) as process:
        try:
            url = next(line for line in process.stderr if line.startswith(b"ready at")).split()[-1].decode()
            process.stderr.close()
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                url + "/props"
            ) as response:
                assert response.status == 200
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_failure_of_the_model_is_not_the_clients_fault(program, tmp_path):
    weights = write_random_model(tmp_path / "broken") / "model.safetensors"
    data = weights.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    weights.write_bytes(data[:start] + np.full((len(data) - start) // 4, np.nan, np.float32).tobytes())
    with Server(program, weights.parent, "-c", 64) as server:
        server.expects_failures = True
        assert server.error(CHAT, HELLO, 500)["type"] == "server_error"
        assert server.error(MESSAGES, HELLO, 500)["type"] == "api_error"
        assert server.stream(CHAT, HELLO)[-1]["error"]["type"] == "server_error"
    with Server(program, weights.parent, "-c", 64, "--embeddings") as server:
        server.expects_failures = True
        server.call("/v1/embeddings", {"input": "Hi"}, 500)


def states(server):
    return [model["status"]["value"] for model in server.call("/v1/models")["data"]]


def test_models_load_on_demand_and_take_turns(program, model, tmp_path):
    other = write_random_model(tmp_path / "other", rope_theta=50.0)
    flags = ["-a", "a", "-a", "b,bee", "-c", 4096, "--models-max", 1, "--temp", 0]
    with Server(program, model, other, *flags) as server, ThreadPoolExecutor(8) as pool:
        assert server.call("/props?model=bee")["model_alias"] == "b"
        server.call(MESSAGES + "/count_tokens", HELLO | {"model": "b"})
        assert server.error(CHAT, HELLO | {"model": "c"}, 404)["code"] == "model_not_found"
        assert states(server) == ["loaded", "unloaded"]

        def ask(name):
            reply = server.call(CHAT, HELLO | {"model": name, "logprobs": True})
            return reply["model"], reply["choices"]

        expected = [ask("tiny"), ask("bee")]
        assert expected[0][1] != expected[1][1]
        assert states(server) == ["unloaded", "loaded"]
        assert list(pool.map(ask, "ab" * 8)) == expected * 8

        with held_stream(server, model="a"):
            waiting = pool.submit(ask, "b")
            server.call(MESSAGES + "/count_tokens", HELLO | {"model": "b"})
            assert (states(server), waiting.done()) == (["loaded", "unloaded"], False)
        assert waiting.result() == expected[1]


def test_an_idle_model_unloads(program, model):
    with Server(program, model, "--sleep-idle-seconds", 1) as server:
        wait_until(lambda: states(server) == ["unloaded"])
        server.call(CHAT, HELLO)


def test_a_model_whose_files_have_changed_loads_again(program, model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "own")
    weights, config = folder / "model.safetensors", folder / "tokenizer_config.json"
    body = HELLO | {"model": "own", "temperature": 0, "logprobs": True}

    def after(change, status=200):
        server.call(CHAT, HELLO | {"model": "tiny"})
        assert states(server) == ["loaded", "unloaded"]
        change()
        return server.call(CHAT, body, status)

    def rewrite_in_secret():
        times = weights.stat()
        weights.write_bytes(whole)
        os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))

    with Server(program, model, folder, "-c", 256, "--models-max", 1) as server:
        expected, whole = server.call(CHAT, body)["choices"], weights.read_bytes()
        assert after(weights.touch)["choices"] == expected
        assert "cannot load own" in after(lambda: weights.write_bytes(whole[:1000]), 503)["error"]["message"]
        assert after(lambda: weights.write_bytes(whole))["choices"] == expected
        assert "send it again" in after(rewrite_in_secret, 503)["error"]["message"]
        assert server.call(CHAT, body)["choices"] == expected
        plain = json.dumps(json.loads(config.read_text()) | {"chat_template": "{{ messages[0].content }}"})
        assert after(lambda: config.write_text(plain))["usage"]["prompt_tokens"] == len("Hello")
        assert after(lambda: shutil.rmtree(folder))["usage"]["prompt_tokens"] == len("Hello")


def test_a_command_line_of_llama_server(program, model, tmp_path):
    (tmp_path / "chat.jinja").write_text("{{ greeting }}{% for m in messages %} {{ m.content }}{% endfor %}")
    flags = """
        -a tiny-chat --ctx_size 1024 -n 3 -np 4 -ngl 99 -ot exps=CPU --cpu-moe --n-cpu-moe 2 -ts 1,1 -sm row
        -mg 0 -ctk q8_0 --cache-type-v q5_1 --host localhost --reasoning-format deepseek
        --reasoning-budget -1 --rope-scaling yarn --rope-scale 2 --yarn-orig-ctx 4096 --spec-type ngram-mod
        --cache-ram 64 --temp 0.6 --top-k 20 --min-p 0 --jinja -fa on -fa -b 2048 -ub 512 -cb --no-mmap
        --mlock --swa-full --ctx-checkpoints 8 --cache-reuse 256 --no-warmup --metrics --fit off -fmoe
        -mla 3 -amb 512 -rtr --no-mmproj --ignore-eos -Cr 0-1 --no-reasoning-preserve --offline
        -ncffn 1 --yarn-beta-fast 16 --cors-methods GET
    """
    more = ["--chat-template-file", tmp_path / "chat.jinja", "--chat-template-kwargs", '{"greeting": "Ahoy"}']
    with Server(program, *flags.split(), *more, "-m", model, "--slot-save-path", tmp_path) as server:
        settings = server.call("/props")["default_generation_settings"]
        assert (settings["n_ctx"], settings["params"]["temperature"], settings["params"]["top_k"]) == (
            1024,
            0.6,
            20,
        )
        assert server.call("/v1/models")["data"][0]["meta"]["n_ctx_train"] == 8192
        assert server.prompt(user("there")) == "Ahoy there"
        reply = server.chat(user("Hi"), max_tokens=None)
        assert (reply["model"], reply["usage"]["completion_tokens"]) == ("tiny-chat", 3)
        for words in ("ignoring --jinja -fa -fa -b", "ignoring --split and -ts", "q8_0 serves"):
            assert server.log.count(words) == 1


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--pooling", "max"], "--pooling is 'max'"),
        (["--ssl-key-file", "key.pem"], "needs both"),
        (["--tools", "all"], "runs no tools"),
        (["--samplers", "top_a"], "no sampler 'top_a'"),
        (["--api-key", ""], "--api-key is empty"),
        (["--port", 70000], "--port is 70000"),
        (["-ctk", "q3"], "-ctk is 'q3'"),
        (["--chat-template-kwargs", "[]"], "must be a JSON object"),
        (["--override-kv", "a=int:b"], "KEY=TYPE:VALUE"),
        (["-b"], "-b needs a value"),
        (["-ngl"], "--gpu-layers"),
        (["--novelty"], "--novelty"),
    ],
)
def test_wrong_usage(taruca, model, flags, words):
    assert words in taruca("serve", model, *flags, status=2).stderr


def test_a_failure_to_start(taruca, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in taruca("serve", model, "--port", taken.getsockname()[1], status=1).stderr
    assert "does not fit" in taruca("serve", model, "--port", 0, "--memory", "1K", status=1).stderr
