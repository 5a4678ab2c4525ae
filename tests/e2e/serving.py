"""Starts `taruca serve` on a free loopback port, and talks to it with no client library."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PATIENCE = 300  # seconds; only a fault should take so long
CHAT, COMPLETIONS, RESPONSES, MESSAGES = (
    f"/v1/{name}" for name in ("chat/completions", "completions", "responses", "messages")
)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def user(text):
    return {"role": "user", "content": text}


def read_events(response):
    """Each event's data, parsed. A comment is given as ":"."""
    name = None
    for line in response:
        line = line.decode().removesuffix("\n")
        if line.startswith("event: "):
            name = line.removeprefix("event: ")
        elif line in (":", "data: [DONE]"):
            yield line.removeprefix("data: ")
        elif line:
            data = json.loads(line.removeprefix("data: "))
            assert name == data.get("type")
            yield data


class Server:
    expects_failures = False

    def __init__(self, program, *arguments, env=None, ready=True):
        self.folder = tempfile.TemporaryDirectory()
        self.log_path = Path(self.folder.name) / "log"
        with self.log_path.open("wb") as log:
            command = [program, "serve", "--port", "0", "-t", "1", *map(str, arguments)]
            self.process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        self.port = int(self.wait_for_log(r"listening on https?://\S+:(\d+)")[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.status = 0 if ready else -signal.SIGTERM  # until it is ready, there is nothing to drain
        if ready:
            self.wait_for_log("ready at")

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self.process.terminate()
                assert self.process.wait(PATIENCE) == self.status, self.log
                assert "Sanitizer" not in self.log, self.log
                assert self.expects_failures or not re.search(r" 500 \d+\.\d+ s", self.log), self.log
            else:
                print(self.log[-5000:])
        finally:
            self.process.kill()
            self.process.wait()
            self.folder.cleanup()

    @property
    def log(self):
        return self.log_path.read_text()

    def wait_for_log(self, pattern):
        wait_until(lambda: re.search(pattern, self.log) or self.process.poll() is not None)
        found = re.search(pattern, self.log)
        assert found, self.log
        return found

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    @contextlib.contextmanager
    def open(self, path, body=None, headers=None, method=None):
        """Leaving the block disconnects."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with contextlib.closing(connection):
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
            with connection.getresponse() as response:
                yield response

    def call(self, path, body=None, status=200, **options):
        with self.open(path, body, **options) as response:
            text = response.read()
        assert response.status == status, text
        return json.loads(text)

    def error(self, path, body=None, status=400, **options):
        return self.call(path, body, status, **options)["error"]

    def stream(self, path, body):
        with self.open(path, body | {"stream": True}) as response:
            assert response.status == 200, response.read()
            assert response.getheader("Content-Type") == "text/event-stream"
            return [event for event in read_events(response) if event != ":"]

    def chat(self, *messages, **fields):
        return self.call(CHAT, {"messages": messages, "max_tokens": 8, "temperature": 0} | fields)

    def prompt(self, *messages, **fields):
        return self.call("/apply-template", {"messages": messages} | fields)["prompt"]

    def tokens(self, text, **fields):
        return self.call("/tokenize", {"content": text} | fields)["tokens"]

    def metrics(self):
        """Each metric's sum over its labels."""
        with self.open("/metrics") as response:
            lines = response.read().decode().splitlines()
        sums = {}
        for line in lines:
            if not line.startswith("#"):
                name, value = re.fullmatch(r"([\w:]+)(?:\{.*\})? (\S+)", line).groups()
                sums[name] = sums.get(name, 0) + float(value)
        return sums

    def peak_bytes(self):
        return (
            int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) << 10
        )

    def wait_until_idle(self):
        busy = ("llamacpp:requests_processing", "llamacpp:requests_deferred")
        return wait_until(lambda: not any((now := self.metrics())[name] for name in busy) and now)

    def sdks(self):
        """The official clients, set to refuse a reply that does not fit their types."""
        import anthropic
        import openai

        options = {
            "api_key": "any",
            "max_retries": 0,
            "timeout": PATIENCE,
            "_strict_response_validation": True,
        }
        return openai.OpenAI(base_url=self.url + "/v1", **options), anthropic.Anthropic(
            base_url=self.url, **options
        )


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def joined(chunks, key="content"):
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks if chunk != "[DONE]" and chunk["choices"]]
    return "".join(delta.get(key) or "" for delta in deltas)
