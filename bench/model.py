"""A scripted Chat Completions server on loopback, which also judges each history that it is sent."""

import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

Json = dict[str, Any]

BYTES_A_TOKEN = 4


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


def shell(command: str, **more: object) -> Call:
    return Call("shell", {"command": command, **more})


@dataclass(frozen=True)
class Request:
    purpose: str
    messages: list[Json]

    def texts(self, role: str) -> list[str]:
        return [text_of(message) for message in self.messages if message["role"] == role]


@dataclass(frozen=True)
class Exchange:
    """One request's size and times. Bodies are not kept, since a long session's add up to gigabytes."""

    purpose: str
    size: int
    arrived: float
    answered: float


Reply = str | Sequence[Call]
Script = Callable[[Request], Reply]


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def history_fault(messages: list[Json]) -> str | None:
    """Why a strict provider would refuse these messages, if it would."""
    waiting: list[str] = []
    seen: set[str] = set()
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            if not waiting or waiting.pop(0) != message.get("tool_call_id"):
                return f"message {index} is not the result of the next open call"
            continue
        if waiting:
            return f"message {index} comes before the results of {waiting}"
        waiting = [call["id"] for call in message.get("tool_calls") or []]
        if not waiting and not text_of(message):
            return f"message {index} is empty"
        if len(set(waiting) - seen) < len(waiting):
            return f"message {index} uses a call id again"
        seen.update(waiting)
    if waiting:
        return f"the calls {waiting} have no results"
    if not messages or messages[-1]["role"] not in ("user", "tool"):
        return "the history ends with nothing to answer"
    return None


class Model(ThreadingHTTPServer):
    """Answers each request with what `script` returns, one at a time. Summary requests get a fixed answer."""

    request_queue_size = 1024

    def __init__(self, host: str) -> None:
        super().__init__((host, 0), Handler)
        self.url = f"http://{host}:{self.server_port}/v1"
        self.script: Script = lambda _: "Done."
        self.exchanges: list[Exchange] = []
        self.faults: list[str] = []
        self.lock = threading.Lock()
        self.call_ids = itertools.count()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def server_bind(self) -> None:
        # The parent's would look the host's name up.
        TCPServer.server_bind(self)
        self.server_port = self.server_address[1]

    def play(self, script: Script) -> None:
        self.script, self.exchanges = script, []

    def answer(self, purpose: str, body: bytes, arrived: float) -> bytes:
        request = Request(purpose, json.loads(body)["messages"])
        with self.lock:
            if fault := history_fault(request.messages):
                self.faults.append(f"invalid history: {fault}")
            reply = "The work is under way; carry on." if purpose == "summary" else self.script(request)
            stream = self.encode(reply, prompt_tokens=len(body) // BYTES_A_TOKEN)
            self.exchanges.append(Exchange(purpose, len(body), arrived, time.perf_counter()))
        return stream

    def encode(self, reply: Reply, prompt_tokens: int) -> bytes:
        deltas: list[Json] = []
        if isinstance(reply, str):
            deltas.append({"content": reply})
        else:
            for index, call in enumerate(reply):
                function = {"name": call.name, "arguments": json.dumps(call.arguments)}
                named = {"index": index, "id": f"call_{next(self.call_ids)}", "type": "function", "function": function}
                deltas.append({"tool_calls": [named]})
        finish = "stop" if isinstance(reply, str) else "tool_calls"
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        chunks.append({"choices": [], "usage": {"prompt_tokens": prompt_tokens, "completion_tokens": 10}})
        return "".join(f"data: {line}\n\n" for line in [*map(json.dumps, chunks), "[DONE]"]).encode()

    def handle_error(self, request: object, client_address: object) -> None:
        # A killed client drops its connections, which is no fault.
        if not isinstance(error := sys.exception(), ConnectionError):
            self.faults.append(f"the scripted server failed: {error!r}")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Model

    def do_GET(self) -> None:
        self.respond(404, "application/json", b"{}")

    def do_POST(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        arrived = time.perf_counter()
        if not body or len(body) < length:
            raise ConnectionError("the client left half way through its request")
        self.respond(200, "text/event-stream", self.server.answer(self.headers["X-Troupe-Purpose"], body, arrived))

    def respond(self, status: int, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
