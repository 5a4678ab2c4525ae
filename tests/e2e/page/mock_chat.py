"""A server on loopback for the chat page: its built files, and scripted replies in llama-server's shapes."""

import json
import mimetypes
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

HEADER = Path(__file__).resolve().parents[3] / "src" / "server" / "web_files.h"


def constant(name):
    return "".join(re.findall(r'"(.*)"', re.search(rf'{name} =(.*?");\n', HEADER.read_text(), re.S)[1]))


POLICY, RELAY_PATH, RELAY_POLICY = map(
    constant, ["web_security_policy", "web_relay_path", "web_relay_policy"]
)


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def pieces(text, size=7):
    return [delta(content=text[start : start + size]) for start in range(0, len(text), size)]


def ending(finish="stop"):
    usage = {"prompt_tokens": 1530, "completion_tokens": 96, "prompt_tokens_details": {"cached_tokens": 1480}}
    timings = {"prompt_n": 50, "prompt_per_second": 209.3, "predicted_n": 96, "predicted_per_second": 41.53}
    return [delta(finish), {"choices": [], "usage": usage, "timings": timings}, b"data: [DONE]\n\n"]


def calling(*calls, finish="tool_calls"):
    """A reply of these pairs of a name and arguments."""
    steps = []
    for index, (name, arguments) in enumerate(calls):
        steps.append(
            {"index": index, "id": f"c{index}", "function": {"name": name, "arguments": arguments[:5]}}
        )
        steps.append({"index": index, "function": {"arguments": arguments[5:]}})
    return [delta(tool_calls=[step]) for step in steps] + ending(finish)


class MockChat(ThreadingHTTPServer):
    """Each of `replies` answers one POST.

    A reply is a text, a pair of a status and a body, or a list of steps. A step is a chunk, raw bytes, a
    function to call, or an Event to wait for while sending comments.
    """

    def __init__(self, files):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = files
        self.url = f"http://127.0.0.1:{self.server_port}/"
        self.models = ["models/tiny.gguf"]
        self.modalities = {}  # by model
        self.key = None
        self.loading = False
        self.replies = []
        self.requests = []
        self.disconnected = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def start(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header(
            "Content-Security-Policy", RELAY_POLICY if self.path.endswith(RELAY_PATH) else POLICY
        )
        self.end_headers()

    def answer(self, status, body):
        self.start(status, "text/html" if isinstance(body, str) else "application/json")
        self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

    def refuse(self):
        if self.server.loading:
            self.answer(503, {"error": {"message": "Loading model"}})
        elif self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}":
            self.answer(401, {"error": {"message": "Invalid API Key"}})
        else:
            return False
        return True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        file = self.server.files / (path.rpartition("/")[2] or "index.html")
        if file.is_file():
            self.start(200, f"{mimetypes.guess_type(file)[0]}; charset=utf-8")
            self.wfile.write(file.read_bytes())
        elif self.refuse():
            pass
        elif path.endswith("/v1/models"):
            self.answer(200, {"data": [{"id": name} for name in self.server.models]})
        elif path.endswith("/api/tags"):
            self.answer(200, {"models": []})
        else:
            settings = {
                "n_ctx": 32768 if "large" in query else 8192,
                "params": {"temperature": 0.800000011920929, "seed": 4294967295},
            }
            modalities = self.server.modalities.get(parse_qs(query).get("model", [""])[0], {})
            self.answer(200, {"default_generation_settings": settings, "modalities": modalities})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.refuse():
            return
        self.server.requests.append(request)
        reply = self.server.replies.pop(0)
        if isinstance(reply, tuple):
            return self.answer(*reply)
        self.start(200, "text/event-stream")
        try:
            for step in pieces(reply) + ending() if isinstance(reply, str) else reply:
                if isinstance(step, threading.Event):
                    while not step.wait(0.02):
                        self.wfile.write(b": still here\n")
                elif callable(step):
                    step()
                elif isinstance(step, bytes):
                    self.wfile.write(step)
                else:
                    self.wfile.write(f"data: {json.dumps(step, ensure_ascii=False)}\n\n".encode())
        except ConnectionError:
            self.server.disconnected.set()
