"""Masks a password in what its server sends after the log-in, such as Redis's settings."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.keys import Key

SHORTEST_PASSWORD, SHORTEST_NUMBER = 8, 16
SHORTEST_HELD = 2  # many a whole reply ends in a password's first letter
PATIENCE = 0.05


def is_distinctive(key: Key) -> bool:
    """Whether it would not occur in data by chance, as `postgres` and `12345678` would."""
    shortest = SHORTEST_NUMBER if key.secret.isdigit() else SHORTEST_PASSWORD
    return len(key.secret) >= shortest and not key.is_common and key.secret not in key.user


def starred(data: bytes, forms: Iterable[tuple[bytes, bytes]]) -> bytes:
    """Each form is a label and a secret after it. The length stays, since messages state theirs."""
    for label, secret in forms:
        data = data.replace(label + secret, label + b"*" * len(secret))
    return data


class EchoMask:
    """A filter for the pieces of a server's replies. It calls `noticed` when it masks something.

    A piece's end that may start a password is held back only if more follows at once: the client
    may need it before the server sends anything else. What then completes it is masked even so.
    """

    def __init__(
        self, forms: list[tuple[bytes, bytes]], server: LayeredSocket, noticed: Callable[[], None]
    ) -> None:
        self._forms = forms
        self._wholes = [label + secret for label, secret in forms]
        self._server = server
        self._noticed = noticed
        self._begun = b""  # the end of the last piece, which may start a password
        self._released = 0  # how much of that the client has

    def __call__(self, piece: bytes) -> bytes:
        data = self._begun + piece
        masked = starred(data, self._forms)
        if masked != data:
            self._noticed()
        begun = max(_begun(masked, whole) for whole in self._wholes)
        start, end = self._released, len(masked)
        if begun >= SHORTEST_HELD and self._more_follows():
            end = max(start, end - begun)
        self._begun = masked[len(masked) - begun :]
        self._released = begun - (len(masked) - end)
        return masked[start:end]

    def _more_follows(self) -> bool:
        more = b""
        with suppress(TimeoutError):
            self._server.put_back(more := self._server.receive(PATIENCE))
        return bool(more)


def _begun(data: bytes, whole: bytes) -> int:
    """The length of the longest end of `data` with which `whole` starts."""
    start = data.find(whole[0], max(len(data) - len(whole) + 1, 0))
    while start >= 0 and not whole.startswith(data[start:]):
        start = data.find(whole[0], start + 1)
    return len(data) - start if start >= 0 else 0
