"""Answers the connections that a kernel opens: to host functions, the gate and stored values."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import msgspec

from agent_repl.errors import Failure
from agent_repl.kernel.confine import GATE, JOB, MESSAGE_LIMIT, PROTECTED_CHANGE, SUBAGENT, VALUES

CONCURRENT_CALLS = 32


class HostCall(msgspec.Struct):
    """A cell's call of a helper, as the kernel sends it."""

    name: str
    args: list[Any]
    kwargs: dict[str, Any]


class Copy(msgspec.Struct):
    """A forked copy of the kernel with a line of its own, such as a job.

    `over` is set when it has ended, and `environment` is what it has been told of. Its own
    `helpers` replace the conversation's.
    """

    over: threading.Event
    environment: dict[str, str]
    helpers: dict[str, Any] = {}


# On a thread that answers a call: the copy that made it, if it was not the kernel.
caller: ContextVar[Copy | None] = ContextVar("caller", default=None)


class Switchboard:
    """The host's end of a kernel's line, which hands each new connection to what serves it.

    `answer` runs on a thread of its own for each call, and returns the reply. The others
    take over a connection, and must return at once.
    """

    def __init__(
        self,
        answer: Callable[[HostCall], dict[str, Any]],
        gate: Callable[[socket.socket], None],
        values: Callable[[socket.socket], None],
        verdicts: Callable[[socket.socket], None],
        jobs: Callable[[socket.socket], None],
        subagents: Callable[[socket.socket], None],
    ) -> None:
        self._answer = answer
        self._services = {GATE: gate, VALUES: values, PROTECTED_CHANGE: verdicts, JOB: jobs}
        self._services[SUBAGENT] = subagents

    def attend(self, line: socket.socket, copy: Copy | None = None) -> None:
        """Serve a kernel's line in the background, until it closes."""
        threading.Thread(target=self._accept, args=(line.dup(), copy), daemon=True).start()

    def _accept(self, line: socket.socket, copy: Copy | None) -> None:
        free = threading.Semaphore(CONCURRENT_CALLS)  # for each line, or a job could hold up cells
        caller.set(copy)
        with line, suppress(OSError):
            while True:
                purpose, descriptors, _flags, _address = socket.recv_fds(line, 1, 1)
                if not purpose:
                    return
                for descriptor in descriptors:
                    self._connect(purpose, descriptor, copy, free)

    def _connect(
        self, purpose: bytes, descriptor: int, copy: Copy | None, free: threading.Semaphore
    ) -> None:
        os.set_inheritable(descriptor, False)
        try:
            connection = socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            return
        if purpose in self._services:
            self._services[purpose](connection)
        else:
            free.acquire()
            threading.Thread(
                target=self._serve_call, args=(connection, copy, free), daemon=True
            ).start()

    def _serve_call(
        self, connection: socket.socket, copy: Copy | None, free: threading.Semaphore
    ) -> None:
        caller.set(copy)
        try:
            with connection, connection.makefile("rb") as requests, suppress(OSError):
                connection.settimeout(30)
                connection.sendall(self._reply_to(requests.readline(MESSAGE_LIMIT)) + b"\n")
        finally:
            free.release()

    def _reply_to(self, request: bytes) -> bytes:
        try:
            return msgspec.json.encode(self._answer(msgspec.json.decode(request, type=HostCall)))
        except (Failure, ValueError, TypeError, RecursionError) as error:
            return msgspec.json.encode({"error": str(error)})
