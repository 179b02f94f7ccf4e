"""The host's end of one request of `kernel/stored.py`. Nothing that arrives on it is trusted."""

import select
import socket
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from agent_repl.kernel.stored import DATA, FRAME, LENGTH, OK, SEND_BUFFER, StoreError

REQUEST_LIMIT = 2**20
Name = Annotated[str, Meta(pattern=r"\A[0-9a-f]{24}\Z")]


class Upload(Struct, tag_field="op", tag="upload"):
    names: Annotated[list[Name], Meta(min_length=1)]
    like: Name | None


class Put(Struct, tag_field="op", tag="put"):
    """Each value's name, size and earlier version. Their contents follow, with nothing between."""

    values: list[tuple[Name, Annotated[int, Meta(ge=0)], Name | None]]


class Download(Struct, tag_field="op", tag="download"):
    name: Name


_decode = msgspec.json.Decoder(Upload | Put | Download).decode


class Line:
    """A connection from the kernel. Reading raises EOFError if the kernel has hung up."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)  # a pickler may think for a long time between two writes
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
        self._connection = connection
        self._reader = connection.makefile("rb")
        self.taken = 0

    def request(self) -> Upload | Put | Download:
        try:
            request: Upload | Put | Download = _decode(self._reader.readline(REQUEST_LIMIT))
        except (ValueError, RecursionError) as error:
            raise StoreError(f"The request to the store is not valid: {error}.") from None
        return request

    def fill(self, view: memoryview) -> None:
        if self._reader.readinto(view) < len(view):
            raise EOFError
        self.taken += len(view)

    def length(self) -> int:
        data = self._reader.read(LENGTH.size)
        if len(data) < LENGTH.size:
            raise EOFError
        return int(LENGTH.unpack(data)[0])

    def require_listener(self) -> None:
        """For a download, on which the kernel sends nothing more until it hangs up."""
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        if poller.poll(0):
            raise EOFError

    def confirm(self) -> None:
        self._connection.sendall(FRAME.pack(OK, 0))

    def send(self, data: memoryview) -> None:
        if data:
            self._connection.sendall(FRAME.pack(DATA, len(data)))
            self._connection.sendall(data)

    def refuse(self, error: StoreError) -> None:
        text = str(error).encode(errors="replace")
        self._connection.sendall(FRAME.pack(error.kind, len(text)) + text)

    def close(self) -> None:
        self._reader.close()
