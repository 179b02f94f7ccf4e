"""The host's end of the line on which the warden asks about a call that it holds."""

import json
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import msgspec

from agent_repl.errors import Failure

LONGEST_REQUEST = 2**21


class Request(msgspec.Struct, array_like=True):
    """A held change. Code can forge all of it, so a verdict grants only what the user was shown.

    `command` is the caller's, and `content` what the file would get, as Latin-1, if that is known.
    """

    kind: str
    path: str
    command: list[str]
    content: str | None


def answer_held_call(connection: socket.socket, decide: Callable[[Request], bytes]) -> None:
    """It returns at once. The warden takes the lack of an answer for a refusal."""

    def answer() -> None:
        with connection, connection.makefile("rb") as line, suppress(OSError, ValueError, Failure):
            connection.settimeout(30)
            # msgspec's own reader refuses the lone surrogates of a name that is not UTF-8.
            request = msgspec.convert(json.loads(line.readline(LONGEST_REQUEST)), Request)
            connection.sendall(decide(request))

    threading.Thread(target=answer, daemon=True).start()
