"""A local mock of an OpenAI-compatible endpoint."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

API_KEY = "made-up-key"


class ChatCompletionsHandler(BaseHTTPRequestHandler):
    """Replies with the number of messages, and echoes the request's `model` as the `finish_reason`."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request["messages"])
        message = {"role": "assistant", "content": f" reply\n{len(request['messages'])}"}
        status, body = 200, {"choices": [{"message": message, "finish_reason": request["model"]}]}
        if self.headers["Authorization"] != f"Bearer {API_KEY}":
            status, body = 401, {"error": {"message": f"Wrong key: {self.headers['Authorization']}"}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def llm_server(monkeypatch):
    """Yield the running server, whose `requests` lists the messages of each request."""
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), ChatCompletionsHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
