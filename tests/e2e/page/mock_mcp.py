"""An MCP server on loopback, of the stateless revision or of those with sessions."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STATELESS, WITH_SESSIONS = "2026-07-28", "2025-06-18"


def tool(name, **properties):
    schema = {"type": "object", "properties": properties}
    return {"name": name, "description": f"About <i>{name}</i>", "inputSchema": schema}


def text_result(text, **more):
    return {"result": {"content": [{"type": "text", "text": text}], **more}}


class MockMcp(ThreadingHTTPServer):
    """Each of `answers` is for one call: a result or an error, or an Event to wait for with no answer."""

    def __init__(self, version, tools):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/mcp"
        self.version = version
        self.tools = tools
        self.token = None
        self.allows_pages = True
        self.session = "first"
        self.answers = []
        self.requests = []  # (headers, body)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def received(self, text):
        return [(headers, body) for headers, body in self.requests if text in body]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def start(self, status, content_type="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if self.server.version == WITH_SESSIONS:
            self.send_header("Mcp-Session-Id", self.server.session)
        if self.server.allows_pages:
            for name in ["Allow-Origin", "Allow-Methods", "Expose-Headers"]:
                self.send_header(f"Access-Control-{name}", "*")
            self.send_header("Access-Control-Allow-Headers", "*, Authorization")
        self.end_headers()

    def do_OPTIONS(self):
        self.start(204)

    def do_DELETE(self):
        self.server.requests.append((self.headers, "DELETE"))
        self.start(200)

    def refusal(self, message):
        mcp, method = self.server, message.get("method")
        if mcp.token and self.headers["Authorization"] != f"Bearer {mcp.token}":
            return 401
        if mcp.version == WITH_SESSIONS and method == "initialize":
            return None
        if self.headers["MCP-Protocol-Version"] != mcp.version:
            return 400
        if mcp.version == WITH_SESSIONS:
            return self.headers["Mcp-Session-Id"] != mcp.session and 404
        stated = message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"]
        return (stated, self.headers["Mcp-Method"]) != (STATELESS, method) and 400

    def answer_to(self, method, params):
        mcp = self.server
        if method == "tools/call":
            return mcp.answers.pop(0)
        if method == "tools/list":  # one on each page
            place = int(params.get("cursor", 0))
            more = {"nextCursor": str(place + 1)} if place + 1 < len(mcp.tools) else {}
            return {"result": {"tools": mcp.tools[place : place + 1], **more}}
        return {"result": {"protocolVersion": mcp.version, "supportedVersions": [mcp.version]}}

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        message = json.loads(body)
        self.server.requests.append((self.headers, body))
        if status := self.refusal(message):
            return self.start(status)
        if "id" not in message or "method" not in message:
            return self.start(202)
        answer = self.answer_to(message["method"], message["params"])
        if isinstance(answer, threading.Event):
            return answer.wait()
        answer = json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer})
        if self.server.version == STATELESS:
            self.start(200)
            return self.wfile.write(answer.encode())
        self.start(200, "text/event-stream")
        ping = json.dumps({"jsonrpc": "2.0", "id": message["id"], "method": "ping"})
        events = ["", *[ping] * (message["method"] == "tools/call"), answer]
        with contextlib.suppress(ConnectionError):  # the page leaves an answer that is too long
            self.wfile.write("".join(f"id: 1\r\ndata: {data}\r\n\r\n" for data in events).encode())
