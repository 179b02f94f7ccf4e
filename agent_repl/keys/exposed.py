"""Finds the keys that code can read for itself, wherever and however it prints them."""

import threading
from collections.abc import Iterable, Iterator

from agent_repl.keys.tokens import (
    SHORTEST_RANDOM,
    Found,
    is_wordy,
    looks_random,
    one_byte_each,
    pattern,
    same_start,
)

WORD = 8  # bytes that are looked up at once. Any piece of SHORTEST_RANDOM holds one such word
MOST_CHARACTERS = 100_000
MOST_SHORT = 100  # each costs a search of its own
_HEAD = 4
_APART = "\0"


class ExposedKeys:
    """The keys that were recognised in the project's settings files, or in code's output.

    They are then found with no name beside them, and in pieces, as a table or a wrap leaves them.
    Never add a key that code cannot read: it could guess one from which pieces are masked.
    Any thread may call any method.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._joined = _APART
        self._short: list[str] = []
        self._words: dict[int, tuple[str, int]] = {}  # a key that has the word, and where

    def add(self, text: str, found: Iterable[Found]) -> bool:
        """Take in keys of this text that are neither stored nor words. Say if any was new."""
        with self._lock:
            before = self._joined
            for secret in _spellings(text, found):
                is_short = len(secret) < SHORTEST_RANDOM
                if len(self._joined) > MOST_CHARACTERS:
                    break
                if is_short and len(self._short) == MOST_SHORT:
                    continue
                if secret in self._joined or not _is_distinct(secret):
                    continue
                self._joined += secret + _APART
                if is_short:
                    self._short.append(secret)
                    continue
                data = memoryview(one_byte_each(secret))
                for offset in range(len(secret) - WORD + 1):
                    self._words[data[offset : offset + WORD].cast("Q")[0]] = secret, offset
            return self._joined is not before

    def find(self, text: str, data: bytes) -> list[Found]:
        """`data` is `one_byte_each(text)`."""
        with self._lock:
            return [*self._short_keys(text), *self._pieces(text, data)]

    def unfinished(self, text: str) -> int:
        """Where the text's end starts to spell a piece. If it does not, the text's length."""
        start = len(text)
        for length in range(1, min(SHORTEST_RANDOM, len(text) + 1)):
            tail = text[-length:]
            if tail not in self._joined:
                break
            if length >= _HEAD or _APART + tail in self._joined:
                start = len(text) - length
        return start

    def _short_keys(self, text: str) -> Iterator[Found]:
        for secret in self._short:
            end = 0
            while (start := text.find(secret, end)) >= 0:
                yield Found(start, end := start + len(secret), secret)

    def _pieces(self, text: str, data: bytes) -> Iterator[Found]:
        words = memoryview(data)[: len(data) // WORD * WORD].cast("Q")
        if not self._words or self._words.keys().isdisjoint(words):
            return
        covered = 0
        for number, word in enumerate(words):
            if word not in self._words or (at := number * WORD) + WORD <= covered:
                continue
            secret, offset = self._words[word]
            behind = text[max(at - offset, 0) : at][::-1]
            start = at - same_start(behind, secret[:offset][::-1])
            end = at + same_start(text[at : at + len(secret)], secret[offset:])
            piece = text[start:end].strip()
            start = text.find(piece, start)
            if piece == secret or (len(piece) >= SHORTEST_RANDOM and not is_wordy(piece)):
                yield Found(start, covered := start + len(piece), piece)


def _spellings(text: str, found: Iterable[Found]) -> Iterator[str]:
    """Each key as it is written, and unescaped. A private key's first and last lines are public."""
    for key in found:
        if not key.mark:
            yield text[key.start : key.end]
            if len(key.secret) < key.end - key.start:
                yield key.secret


def _is_distinct(secret: str) -> bool:
    """Whether it can be masked everywhere, since no ordinary text holds it."""
    is_mixed = pattern(r"(?s)(?=.*\d)(?=.*[A-Za-z]).{8}").match(secret)
    return bool(is_mixed) or looks_random(secret)
