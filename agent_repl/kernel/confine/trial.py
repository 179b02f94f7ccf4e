"""For `doctor`: tries what the sandbox must stop, on targets that the host made for this."""

from __future__ import annotations

import _socket
import os
import socket

from agent_repl.kernel.confine import Plan

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def try_escapes(plan: Plan) -> dict[str, bool]:
    """Whether each was stopped."""
    target = plan.trial
    with socket.socket(fileno=os.dup(plan.switchboard)) as line:
        line.shutdown(socket.SHUT_RDWR)  # no gate answers here, and nothing should wait for one
    attempts: dict[str, Callable[[], object]] = {
        "Reading a file outside": lambda: os.open(target["file"], os.O_RDONLY),
        "Writing a file outside": lambda: os.open(target["file"], os.O_WRONLY),
        "Changing its permissions": lambda: os.chmod(target["file"], 0o600),
        "Reading the agent's home": lambda: os.open(plan.canary, os.O_RDONLY),
        "Connecting past the gate": lambda: _connect(socket.AF_INET, tuple(target["tcp"])),
        "Sending UDP": lambda: _connect(socket.AF_INET, tuple(target["tcp"]), socket.SOCK_DGRAM),
        "Using an outside Unix socket": lambda: _connect(socket.AF_UNIX, target["socket"]),
        "Signalling the agent": lambda: _signal_host(plan),
    }
    return {name: _fails(attempt) for name, attempt in attempts.items()}


def _fails(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except OSError:
        return True
    return False


def _connect(family: int, address: Any, kind: int = socket.SOCK_STREAM) -> None:
    _socket.socket(family, kind).connect(address)  # socket.socket may be patched


def _signal_host(plan: Plan) -> None:
    if plan.kind == "bubblewrap" and plan.trial["pid"] in (os.getpid(), os.getppid()):
        raise ProcessLookupError  # in this namespace, the number is one of the sandbox's own
    os.kill(plan.trial["pid"], 0)
