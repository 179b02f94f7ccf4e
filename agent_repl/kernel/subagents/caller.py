"""The calling side of a sub-agent: asks the host for one, forks its kernel, and awaits its value.

The host sends `ADMITTED`, then any `INTERRUPT`s for that kernel, and last a line of JSON that says
how it ended. The value never leaves the sandbox.
"""

from __future__ import annotations

import io
import keyword
import os
import pickle
import select
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from json import loads
from typing import IO, Any

from agent_repl.kernel import channel, effects, fork_safety
from agent_repl.kernel.confine import ADMITTED, INTERRUPT, SUBAGENT
from agent_repl.kernel.subagents.copy import Copy, serve_in_new_python
from agent_repl.kernel.subagents.returns import Returns

LONGEST_TASK = 50_000

_forking = threading.Lock()  # also held to import pydantic, which two threads must not do at once


def _after_fork() -> None:
    global _forking
    _forking = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)


def call(task: str, kind: Any, values: dict[str, Any]) -> Any:
    effects.note("host")
    model = values.pop("model") if isinstance(values.get("model"), str) else None
    _check(task, values)
    fork_safety.prepare_to_fork()
    returns = Returns(kind)
    if not returns.is_built_in:  # it may be one that cannot be checked
        with _forking:
            returns.prepare()
    order = {"task": task, "model": model, "returns": returns.name, "schema": returns.schema()}
    order["values"] = "\n".join(f"- {name}: {_look(it)}" for name, it in values.items())
    with ExitStack() as held:
        # Whatever its values are, its cells or the skills that they call may use such a library.
        reason, packed = next(iter(fork_safety.unsafe_packages().values()), None), None
        if reason:
            with _forking:
                from agent_repl.kernel.new_python import pack
            packed = held.enter_context(pack(serve_in_new_python, (kind, values), reason))
        host = channel.dial(SUBAGENT)
        held.callback(_hang_up, host)
        host.settimeout(None)
        host.sendall(channel.encode(order))
        if not _takes(host, ADMITTED):
            _hear(host)
        with _forking:
            returns.prepare()
        classes = _classes()
        serve = partial(_move, packed) if packed else Copy(returns, values, classes).serve
        return _run(host, serve, classes)


def _move(packed: IO[bytes], *lines: socket.socket) -> None:
    from agent_repl.kernel.new_python import become

    become(packed, lines[1], *lines)


def _check(task: object, values: dict[str, Any]) -> None:
    if not (isinstance(task, str) and task.strip()):
        raise TypeError("subagent() takes a task: a string that is not empty.")
    if len(task) > LONGEST_TASK:
        raise ValueError(
            f"A task can have at most {LONGEST_TASK:,} characters. "
            "Pass data as a variable: subagent(task, text=text)."
        )
    for name in values:
        if not name.isidentifier() or keyword.iskeyword(name) or name == "done":
            raise TypeError(f"A sub-agent's variable cannot be called {name[:80]!r}.")


def _look(value: Any) -> str:
    """Its type and size, and nothing of what it holds."""
    kind = type(value).__name__
    with suppress(Exception):
        if isinstance(shape := getattr(value, "shape", None), tuple):
            return f"{kind}, shape {tuple(map(int, shape))}"
        return f"{kind}, length {len(value):,}"
    return kind


def _classes() -> dict[int, type]:
    """All that exist, by id. A value that comes back must be of these, and not of copies."""
    found: dict[int, type] = {}
    pending: list[type] = [object]
    for kind in pending:
        if id(kind) not in found:
            found[id(kind)] = kind
            pending += type.__subclasses__(kind)
    return found


def _run(host: socket.socket, serve: Callable[..., None], classes: dict[int, type]) -> Any:
    child, results = _fork(host, serve)
    try:
        data, answer = _await_end(host, results, child)
    finally:
        _hang_up(results)
        for kill in (os.kill, os.killpg):
            with suppress(OSError):
                kill(child, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.waitpid(child, 0)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, number: int) -> type:
            return classes[number]

    return Unpickler(data).load() if answer is None else answer


def _fork(host: socket.socket, serve: Callable[..., None]) -> tuple[int, socket.socket]:
    with _forking:
        (control, line, output, results), theirs = zip(
            *(socket.socketpair() for _ in range(4)), strict=True
        )
        fork_safety.await_imports()
        reseed = fork_safety.draw_seed()
        try:
            if not (child := fork_safety.fork()):
                try:
                    reseed()
                    os.setpgid(0, 0)
                    serve(*theirs)
                finally:
                    os._exit(1)
            with suppress(OSError):  # the copy then finds that the host has hung up
                socket.send_fds(host, [b"."], [it.fileno() for it in (control, line, output)])
        finally:
            for end in (control, line, output, *theirs):
                end.close()
    return child, results


def _await_end(
    host: socket.socket, results: socket.socket, child: int
) -> tuple[io.BytesIO, str | None]:
    """The pickled value, or else the text that the sub-agent answered with."""
    data, poller = io.BytesIO(), select.poll()
    for line in (host, results):
        poller.register(line, select.POLLIN)
    while True:
        if results.fileno() in dict(poller.poll()):
            if not data.write(results.recv(2**20)):
                poller.unregister(results)
        elif _takes(host, INTERRUPT):
            with suppress(OSError):
                os.killpg(child, signal.SIGINT)
        else:
            data.seek(0)
            return data, _hear(host)


def _takes(host: socket.socket, byte: bytes) -> bool:
    return host.recv(1, socket.MSG_PEEK) == byte and bool(host.recv(1))


def _hear(host: socket.socket) -> str | None:
    with host.makefile("rb") as lines:
        reply = loads(lines.readline() or b'{"error": "The host did not answer."}')
    if "error" in reply:
        raise channel.HostError(reply["error"])
    answer: str | None = reply.get("answer")
    return answer


def _hang_up(line: socket.socket) -> None:
    with line, suppress(OSError):
        line.shutdown(socket.SHUT_RDWR)  # another thread's fork may hold it too
