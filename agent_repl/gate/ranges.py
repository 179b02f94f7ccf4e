"""Keeps a key from being read a few bytes at a time, with `Range` requests to its host.

The gate asks for a margin on either side of the range, looks for keys in all of it, and passes on
only what the client asked for. A mask would shift the offsets, so a part with a key is withheld.
"""

import re
from collections.abc import Iterable, Iterator

from agent_repl.gate.http_peer import FRAMING, Headers, header, without
from agent_repl.gate.masking import free_of_keys, is_compressed
from agent_repl.gate.reports import Refusal, Unreachable
from agent_repl.keys import Keys
from agent_repl.keys.issued import tokens_of

ONE_RANGE = re.compile(rb"(?i)bytes *= *(?:(\d{1,19})-(\d{0,19})|-(\d{1,19}))")
PART = re.compile(rb"(?i)bytes (\d{1,19})-(\d{1,19})/(\d{1,19}|\*)")
LONGEST_ESCAPE = len(rb"\u003d")
HOLDS_A_KEY = "That part of the file holds a key. Ask for the whole, in which it is masked."


class OutOfRange(Refusal):
    """The file has no bytes in the range that the client asked for."""

    status = 416


class Range:
    """One request's `Range` header: widened for the server, and narrowed again in the reply.

    A request for several ranges at once gets the whole file, as HTTP allows.
    """

    def __init__(self, keys: Keys, headers: Headers) -> None:
        self._keys = keys
        secrets = [it.secret for key in keys.all() for it in (key, *tokens_of(key))]
        self._margin = LONGEST_ESCAPE * max(map(len, secrets), default=0)
        self._asked = ONE_RANGE.fullmatch(header(headers, b"range"))

    def widened(self, headers: Headers) -> Headers:
        if not self._asked:
            return without(headers, b"range")
        first, last, tail = self._asked.groups()
        if tail:
            wider = f"-{int(tail) + self._margin}"
        else:
            wider = (
                f"{max(int(first) - self._margin, 0)}-{int(last) + self._margin if last else ''}"
            )
        return [*without(headers, b"range"), (b"Range", f"bytes={wider}".encode())]

    def narrowed(self, headers: Headers, body: Iterable[bytes]) -> tuple[Headers, Iterator[bytes]]:
        """The client's part of a 206 reply."""
        sent = PART.fullmatch(header(headers, b"content-range"))
        if not (self._asked and sent) or is_compressed(headers):
            raise _unchecked()
        start, end, size = int(sent[1]), int(sent[2]), sent[3]
        asked_first, asked_last, tail = self._asked.groups()
        ends_the_file = size == b"*" or int(size) == end + 1
        first = max(end + 1 - int(tail), 0) if tail else int(asked_first)
        last = min(int(asked_last or end), end if ends_the_file else end - self._margin)
        if first > last and ends_the_file:
            raise OutOfRange(f"The file has {end + 1} bytes, and none in that range.")
        if first > last or start > max(first - self._margin, 0):
            raise _unchecked()
        return [
            *without(headers, b"content-range", *FRAMING),
            (b"Content-Range", b"bytes %d-%d/%b" % (first, last, size)),
            (b"Content-Length", b"%d" % (last + 1 - first)),
        ], _between(free_of_keys(self._keys, body, HOLDS_A_KEY), first - start, last + 1 - start)


def asks_for_bytes(headers: Headers) -> bool:
    """Whether `Range` counts bytes. Some APIs count other things with it, such as rows."""
    return b"bytes" in header(headers, b"range").lower()


def _between(pieces: Iterable[bytes], start: int, end: int) -> Iterator[bytes]:
    position = 0
    for piece in pieces:
        yield piece[max(start - position, 0) : max(end - position, 0)]
        position += len(piece)


def _unchecked() -> Unreachable:
    return Unreachable(
        "The part that the server sent cannot be checked for keys. Ask for the whole file."
    )
