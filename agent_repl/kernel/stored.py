"""Sends pickled values to the host's store, and gets them back.

Each request has a connection of its own, and starts with a line of JSON. The host answers in
frames: a kind, a length, and that many bytes. After an upload's request, the kernel sends pieces,
each after its length, and a length of zero to have the value kept.
"""

from __future__ import annotations

import io
import socket
import struct

from agent_repl.kernel.confine import VALUES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pickle import PickleBuffer
    from typing import Any, Final

LENGTH: Final = struct.Struct("<Q")
FRAME: Final = struct.Struct("<cQ")
OK: Final = b"k"
DATA: Final = b"d"
VALUES_PER_PUT: Final = 4096
SEND_BUFFER: Final = 2**20
NO_SIGNAL: Final = getattr(socket, "MSG_NOSIGNAL", 0)  # a cell may have let SIGPIPE kill


class StoreError(Exception):
    """A value could not be stored or read."""

    kind = b"e"


class Missing(StoreError):
    """The store has no value of that name."""

    kind = b"m"


class Damaged(StoreError):
    """The store has the value, but not as it was written."""

    kind = b"x"


class Upload:
    """The file into which a pickler writes one value, to be kept under each of `names`.

    `like` names an earlier version of the value. The upload is in progress from the moment that it
    is made, so one that is made before a fork cannot be overtaken by a download. The process that
    does not write must then `close` its copy.
    """

    def __init__(self, names: list[str], like: str | None = None) -> None:
        self._line = _Line({"op": "upload", "names": names, "like": like})
        self._line.confirm()

    def write(self, data: bytes | bytearray | memoryview | PickleBuffer) -> int:
        from pickle import PickleBuffer

        with PickleBuffer(data).raw() as view:
            if view.nbytes:
                self._line.send(LENGTH.pack(view.nbytes), view)
            return view.nbytes

    def finish(self) -> None:
        """Return once the value is kept."""
        self._line.send(LENGTH.pack(0))
        self._line.confirm()
        self.close()

    def close(self) -> None:
        """Once every process has closed an unfinished upload, nothing of it is kept."""
        self._line.close()

    def __enter__(self) -> Upload:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()


def put(values: list[tuple[str, bytes, str | None]]) -> None:
    """Keep small values, each given as its name, its content and an earlier version's name."""
    for start in range(0, len(values), VALUES_PER_PUT):
        batch = values[start : start + VALUES_PER_PUT]
        listed = [(name, len(content), like) for name, content, like in batch]
        line = _Line({"op": "put", "values": listed}, b"".join(value[1] for value in batch))
        line.confirm()
        line.close()


def download(name: str) -> io.BufferedReader:
    """Open a value. Damage far into it is raised by the read that reaches it."""
    return io.BufferedReader(_Download(name), 2**16)


class _Download(io.RawIOBase):
    """One stored value as a file, read from the host as it arrives."""

    def __init__(self, name: str) -> None:
        self._line = _Line({"op": "download", "name": name})
        self._left = self._line.next_frame()
        self._ended = not self._left

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (self._left or self._ended):
            self._left = self._line.next_frame()
            self._ended = not self._left
        with memoryview(buffer) as whole, whole.cast("B")[: self._left] as part:
            self._line.receive(part)
            self._left -= len(part)
            return len(part)

    def close(self) -> None:
        if hasattr(self, "_line"):
            self._line.close()
        super().close()


class _Line:
    """One request's connection. After an error or an interrupt it is out of step, and so closed."""

    def __init__(self, request: dict[str, Any], content: bytes = b"") -> None:
        from agent_repl.kernel import channel  # the host imports this module too, but not that

        self._error = StoreError("The line to the store is closed.")
        encoded = channel.encode(request)
        try:
            self._socket = channel.dial(VALUES)
        except OSError as error:
            raise StoreError(f"Cannot reach the store: {error.strerror}.") from None
        self._socket.settimeout(None)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)
        self.send(encoded + content)

    def send(self, *pieces: bytes | memoryview) -> None:
        try:
            for piece in pieces:
                self._socket.sendall(piece, NO_SIGNAL)
            return
        except (BrokenPipeError, ConnectionResetError):
            pass
        except BaseException:
            self._abandon()
            raise
        self.next_frame()  # the host hung up, and has said why
        raise self._error

    def receive(self, view: memoryview) -> None:
        try:
            done = 0
            while done < len(view):
                try:
                    count = self._socket.recv_into(view[done:], 0, socket.MSG_WAITALL)
                except ConnectionResetError:
                    count = 0
                if not count:
                    self._error = StoreError("The store did not answer.")
                    raise self._error
                done += count
        except BaseException:
            self._abandon()
            raise

    def next_frame(self) -> int:
        """Return the length of the data that follows, or raise the error that the host sent."""
        kind, length = FRAME.unpack(self._read(FRAME.size))
        if kind in (OK, DATA):
            return int(length)
        error = {Missing.kind: Missing, Damaged.kind: Damaged}.get(kind, StoreError)
        self._error = error(self._read(length).decode())
        self.close()
        raise self._error

    def confirm(self) -> None:
        self.next_frame()

    def close(self) -> None:
        self._socket.close()

    def _abandon(self) -> None:
        if self._socket.fileno() < 0:
            raise self._error from None
        self.close()

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        self.receive(memoryview(data))
        return data
