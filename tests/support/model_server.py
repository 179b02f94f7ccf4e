"""A scripted model server on loopback, which speaks Chat Completions, Responses and Messages."""

import itertools
import json
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.claude_wire import Claude, as_chat, aws_frame
from support.model_wire import as_messages, chat_chunks, history_problem, response_events

BEDROCK = "/invoke-with-response-stream"
WIRES = {
    "/chat/completions": "chat",
    "/responses": "responses",
    **dict.fromkeys(["/messages", BEDROCK, ":streamRawPredict"], "messages"),
}


@dataclass
class Reply:
    """A whole reply, streamed in pieces of `piece` characters."""

    text: str = ""
    cells: tuple = ()
    reasoning: str = ""
    usage: tuple | None = None  # input, cached, output; by default four bytes make a token
    piece: int = 1000


def cell(*codes, text=""):
    return Reply(text, codes)


@dataclass
class Raw:
    """A stream of these events: each a dict, a string sent as it is, or a `Stall`."""

    events: list
    drop: bool = False  # break the connection instead of ending the stream
    content_type: str = "text/event-stream"


@dataclass
class Http:
    """A reply that is not a stream. A `body` that is not a string is sent as JSON."""

    status: int
    body: object = ""
    headers: dict = field(default_factory=dict)


def error(status, message, headers=None, **fields):
    return Http(status, {"error": {"message": message, **fields}}, headers or {})


class Stall:
    """Holds `reply` back until `release()`: at once, or once `after` of its events are sent."""

    def __init__(self, reply="Done.", after=0):
        self.reply = reply
        self.after = after
        self.reached = threading.Event()
        self.released = threading.Event()

    def release(self):
        self.released.set()


@dataclass
class Request:
    path: str
    headers: dict
    raw: bytes
    received: float
    answered: float = 0.0

    @cached_property
    def body(self):
        return json.loads(self.raw)

    @cached_property
    def messages(self):
        """The history in the shape of Chat Completions, whichever format it came in."""
        return (as_chat if self.wire == "messages" else as_messages)(self.body)

    @property
    def wire(self):
        ending = self.path.partition("?")[0]
        return next((wire for end, wire in WIRES.items() if ending.endswith(end)), None)

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def system(self):
        return self.messages[0]["content"]

    @property
    def last(self):
        return self.messages[-1]["content"]

    @property
    def results(self):
        return [message["content"] for message in self.messages if message["role"] == "tool"]


class ModelServer:
    """Answers with the queued replies in order, then with `default`, or else with an error."""

    def __init__(self, *replies, default=None, window=None, check=True):
        self.replies = deque(replies)
        self.default = default
        self.window = window
        self.check = check
        self.pages = {"/v1/models": {"data": [{"id": "mock"}]}}
        self.claude = Claude()
        self.requests = []
        self.gets = []
        self.rejected = []
        self.connections = []
        self._closing = False
        self._ids = itertools.count(1)
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.script = self
        self.port = self._http.server_port
        self.url = f"http://127.0.0.1:{self.port}/v1"
        self.options = {"base_url": self.url, "model": "mock"}
        self.flags = ["--base-url", self.url, "--model", "mock"]

    def add(self, *replies):
        self.replies.extend(replies)

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_error):
        self._closing = True
        self._http.shutdown()
        self._http.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _choose(self, request):
        if self.check and (problem := self._problem(request)):
            self.rejected.append(problem)
            return error(400, problem, type="invalid_request_error")
        if self.window and len(request.raw) // 4 > self.window:
            problem = f"This model's maximum context length is {self.window} tokens."
            self.rejected.append(problem)
            return error(400, problem, code="context_length_exceeded")
        try:
            reply = self.replies.popleft()
        except IndexError:
            reply = self.default or error(400, "The script has no more replies.")
        return reply(request) if callable(reply) else reply

    def _problem(self, request):
        own = self.claude.problem(request.body) if request.wire == "messages" else None
        return own or history_problem(request.body, request.messages)

    def _render(self, reply, request):
        if isinstance(reply, str):
            reply = Reply(reply)
        if not isinstance(reply, Reply):
            return reply
        written = len(reply.text) + sum(map(len, reply.cells))
        usage = reply.usage or (len(request.raw) // 4, 0, written // 4 + 1)
        calls = [(f"call_{next(self._ids)}", json.dumps({"code": code})) for code in reply.cells]
        if request.wire == "messages":
            return Raw(list(self.claude.events(reply, calls, request.body, usage[2])))
        render = response_events if request.wire == "responses" else chat_chunks
        return Raw(list(render(reply, calls, usage)))

    def _wait(self, stall):
        stall.reached.set()
        while not (stall.released.wait(0.05) or self._closing):
            pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        with suppress(ConnectionError):  # an interrupted client hangs up
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def setup(self):
        super().setup()
        self.script = self.server.script
        self.script.connections.append(self.connection)

    def log_message(self, *_arguments):
        pass

    def do_GET(self):
        self.script.gets.append(self._request(b""))
        page = self.script.pages.get(self.path.partition("?")[0], error(404, "Not found."))
        page = page(self.script.gets[-1]) if callable(page) else page
        self._send(page if isinstance(page, Http) else Http(200, page))

    do_HEAD = do_GET

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        request = self._request(self.rfile.read(length))
        if len(request.raw) < length:
            raise ConnectionResetError
        if not request.wire:
            return self.do_GET()
        self.script.requests.append(request)
        reply = self.script._choose(request)
        stall = reply if isinstance(reply, Stall) else None
        reply = self.script._render(stall.reply if stall else reply, request)
        if stall and stall.after:
            reply = Raw([*reply.events[: stall.after], stall, *reply.events[stall.after :]])
        elif stall:
            self.script._wait(stall)
        (self._send if isinstance(reply, Http) else self._stream)(reply)
        request.answered = time.perf_counter()
        return None

    def _request(self, raw):
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(self.path, headers, raw, time.perf_counter())

    def _send(self, reply):
        body = reply.body if isinstance(reply.body, str | bytes) else json.dumps(reply.body)
        data = body.encode() if isinstance(body, str) else body
        kind = "text/html" if body is reply.body else "application/json"
        self._start(
            reply.status, {"Content-Type": kind, "Content-Length": len(data)} | reply.headers
        )
        if self.command != "HEAD":
            self.wfile.write(data)

    def _stream(self, reply):
        self._start(200, {"Content-Type": reply.content_type, "Transfer-Encoding": "chunked"})
        for event in reply.events:
            if isinstance(event, Stall):
                self.wfile.flush()
                self.script._wait(event)
                continue
            data = f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            if self.path.endswith(BEDROCK):
                data = aws_frame(event)
            elif self.script.requests[-1].wire == "messages":
                data = f"event: {event['type']}\n".encode() + data
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
        if reply.drop:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _start(self, status, headers):
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
