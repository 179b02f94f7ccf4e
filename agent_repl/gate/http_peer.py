"""Reads and writes HTTP/1.1 messages on a connection."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import h11
from msgspec import Struct

from agent_repl.gate.layered_socket import LayeredSocket

Headers = list[tuple[bytes, bytes]]
Body = bytes | Iterator[bytes]

PATIENCE_SECONDS = 0.25
LONGEST_HEAD = 2**17
FRAMING = (b"content-length", b"transfer-encoding")


class Request(Struct):
    """A request on its way through the gate, which changes it in place."""

    method: bytes
    target: bytes
    headers: Headers
    body: Body = b""

    @property
    def path(self) -> bytes:
        return self.target.partition(b"?")[0]

    def replace_body(self, body: bytes) -> None:
        if body != self.body:
            self.body, self.headers = body, with_length(self.headers, body)

    def __repr__(self) -> str:
        return "<request>"  # it may hold keys


class Peer:
    """One end of an HTTP/1.1 connection.

    `role` is the gate's own: `h11.SERVER` towards the kernel, `h11.CLIENT` towards a server.
    """

    def __init__(self, link: LayeredSocket, role: Any) -> None:
        self.link = link
        self.http = h11.Connection(role, LONGEST_HEAD)
        self.skips_interim_replies = False
        self._timeout: float | None = None

    def next(self, timeout: float | None = None) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(self.link.receive(timeout or self._timeout))
        return event

    def body(self) -> Iterator[bytes]:
        """The body in pieces as large as have arrived, with no waiting for more."""
        parts: list[bytes] = []
        while True:
            event = self.http.next_event()
            if isinstance(event, h11.Data):
                parts.append(event.data)
                continue
            if parts:
                yield b"".join(parts)
                parts = []
            if event is not h11.NEED_DATA:
                return
            self.http.receive_data(self.link.receive(self._timeout))

    def send(self, *events: h11.Event) -> None:
        self.link.send(b"".join(self.http.send(event) or b"" for event in events))

    def send_message(self, head: h11.Event, body: Body) -> None:
        if isinstance(body, bytes):
            return self.send(head, *([h11.Data(body)] if body else []), h11.EndOfMessage())
        self.send(head)
        for piece in filter(None, body):
            self.send(h11.Data(piece))
        return self.send(h11.EndOfMessage())

    @contextmanager
    def kept_waiting(self) -> Iterator[None]:
        """Keep the client's read timeout from running out while the user answers a question.

        A client that ignores 1xx replies is sent one, a byte at a time, since clients accept only
        so many.
        """
        done = threading.Event()

        def draw_out() -> None:
            if done.wait(PATIENCE_SECONDS):
                return
            with suppress(OSError):
                self.link.queue(b"HTTP/1.1 100 Continue\r\nWaiting: .")
                self.link.push()  # never `send`: a client that is still uploading does not read
                while not done.wait(PATIENCE_SECONDS):
                    self.link.queue(b".")
                    self.link.push()
                self.link.queue(b"\r\n\r\n")
                self.link.push()

        if not self.skips_interim_replies:
            yield
            return
        drawing = threading.Thread(target=draw_out, daemon=True)
        drawing.start()
        try:
            yield
        finally:
            done.set()
            drawing.join()

    @contextmanager
    def heard_out(self, seconds: float) -> Iterator[None]:
        """Wait this long for a server, even if the client that it serves hangs up."""
        client, self.link.client, self._timeout = self.link.client, None, seconds
        try:
            yield
        finally:
            self.link.client, self._timeout = client, None

    def start_next_cycle(self) -> bool:
        """Return whether the connection can carry another request."""
        if self.http.our_state is h11.DONE and self.http.their_state is h11.DONE:
            self.http.start_next_cycle()
        return self.http.our_state is h11.IDLE and self.http.their_state is h11.IDLE

    def release(self) -> LayeredSocket:
        """Stop speaking HTTP. What was read beyond the last message can be read again."""
        self.link.put_back(self.http.trailing_data[0])
        return self.link


def header(headers: Headers, wanted: bytes) -> bytes:
    return b", ".join(value for name, value in headers if name.lower() == wanted)


def without(headers: Headers, *unwanted: bytes) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in unwanted]


def with_length(headers: Headers, body: bytes) -> Headers:
    return [*without(headers, *FRAMING), (b"Content-Length", b"%d" % len(body))]


def gather(pieces: Iterator[bytes], limit: int) -> tuple[bytes, bool]:
    """Read until the end, or until past the limit. Also return whether that was all."""
    gathered = bytearray()
    for piece in pieces:
        gathered += piece
        if len(gathered) > limit:
            return bytes(gathered), False
    return bytes(gathered), True
