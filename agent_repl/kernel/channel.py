"""The kernel's line to the host.

Each call travels on a socket pair of its own, whose far end is passed to the host. So threads and
forked children need no lock, and an interrupted call leaves nothing behind.
"""

from __future__ import annotations

import builtins
import os
import socket
from json import dumps, loads  # by name, as a cell may patch the module

from agent_repl.kernel import effects
from agent_repl.kernel.confine import CALL, MESSAGE_LIMIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_switchboard: socket.socket


class HostError(RuntimeError):
    """A function that runs in the host failed."""


def connect(switchboard: socket.socket) -> None:
    global _switchboard
    _switchboard = switchboard


def encode(message: object) -> bytes:
    text = dumps(message, ensure_ascii=False, allow_nan=False, default=_plain)
    return text.encode(errors="replace") + b"\n"


def dial(purpose: bytes) -> socket.socket:
    """A new connection to the host: for one `CALL`, to the `GATE`, or to the stored `VALUES`."""
    near, far = socket.socketpair()
    with far:
        socket.send_fds(_switchboard, [purpose], [far.fileno()])
    return near


def call_host(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if not name.startswith("_"):
        effects.note("host")
    request = encode({"name": name, "args": args, "kwargs": kwargs})
    if len(request) > MESSAGE_LIMIT:
        raise ValueError(f"The arguments of {name}() are over {MESSAGE_LIMIT >> 20} MB.")
    with dial(CALL) as line, line.makefile("rb") as replies:
        line.settimeout(None)
        line.sendall(request)
        reply = loads(replies.readline() or b'{"error": "The host did not answer."}')
    update_environment(reply.get("environment", {}))
    if "error" in reply:
        raise _exception(reply.get("kind", ""), reply["error"])
    return reply["result"]


def update_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _exception(kind: str, text: str) -> Exception:
    try:
        error: Exception = getattr(builtins, kind, HostError)(text)
    except TypeError:  # that kind is made from more than a text
        error = HostError(f"{kind}: {text}")
    return error


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"A {type(value).__name__} cannot leave the sandbox: pass plain data.")
