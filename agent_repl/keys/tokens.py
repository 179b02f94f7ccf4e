"""Tells a token that could be a key from words, references and placeholders."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from agent_repl.keys.marks import MASK_PREFIX, STAND_IN_PREFIX
from agent_repl.keys.services import Service

SHORTEST_KEY = 6
SHORTEST_PASSWORD = 3  # where a pasted URL or command leaves no doubt that it is one
SHORTEST_RANDOM = 16
LONGEST_KEY = 8192


class Found(NamedTuple):
    """A key that was found in a text, at `start:end`.

    `name` is its variable's, or is made from the words before it. `services` are those that its
    shape fits. `mark` is set if it is a known key. The user is asked about a `doubtful` one.
    """

    start: int
    end: int
    secret: str
    name: str = ""
    services: tuple[Service, ...] = ()
    doubtful: bool = False
    mark: str = ""
    is_variable: bool = False


@cache
def pattern(source: str) -> re.Pattern[str]:
    """A regular expression, compiled on first use since most launches need none of them."""
    return re.compile(source, re.ASCII)


def one_byte_each(text: str) -> bytes:
    """The text as bytes, one for each character: faster to search, with the same positions."""
    return text.encode("latin-1", "replace")


def same_start(one: Sequence[str], other: Sequence[str]) -> int:
    """How many characters, or words, the two start with in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((count for count, (a, b) in pairs if a != b), min(len(one), len(other)))


_PIECE = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
_SHORT_WORDS = "|api|get|set|key|url|the|for|and|not|new|my|to|of|is|in|id|by|on|"
_UNSPEAKABLE = r"[^aeiouy]{5}|^[^aeiouy]+$|q[^ul]|[jvwxz][jkqvwxz]|[cfghkmp][jqxz]"
_PLACEHOLDER = (
    r"(?i)^[$%<{\[(*]|x{6}|\*{3}|\.\.\.|\$\{|\{\w*\}|your|example|placeholder|redacted|change.?me"
    r"|^(?:none|null|true|false|undefined|required|optional|string|hidden|unknown|default)$"
    r"|^(?:not.?needed|no.?key.*|dummy.*|postgres|ollama|lm.studio)$"
)
PATH_OR_URL = r"\w+://|(?:~|\.{1,2})/|/(?:[a-z_.-]{3,}|Users)/"
_NO_CHANCE = r"(?i)abcdefgh|0123456789|qwertyui|^0x[0-9a-f]{40}$"  # the last is a wallet's address
_HASH = r"(?i)[0-9a-f]{7,128}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|sha\d+[-:=].+"


def is_wordy(token: str, share: float = 0.7) -> bool:
    """Whether it is mostly words, as identifiers, paths and slugs are."""
    in_words = total = 0
    for segment in pattern(r"[A-Za-z0-9]+").findall(token):
        total += len(segment)
        if len(segment) <= 4 and (segment.isdigit() or _is_one_word(segment)):
            in_words += len(segment)
        else:
            in_words += sum(map(len, filter(_is_word, pattern(_PIECE).findall(segment))))
    return in_words >= share * total


def _is_one_word(segment: str) -> bool:
    return segment.isalpha() and (segment.islower() or segment.isupper() or segment.istitle())


def _is_word(piece: str) -> bool:
    word = piece.lower()
    if len(word) <= 3:
        return f"|{word}|" in _SHORT_WORDS
    longest = 13 if piece.isupper() else 20
    return len(word) <= longest and word.isalpha() and not pattern(_UNSPEAKABLE).search(word)


def is_placeholder(token: str) -> bool:
    return is_marked(token) or bool(pattern(_PLACEHOLDER).search(token))


def is_marked(token: str) -> bool:
    return STAND_IN_PREFIX in token or MASK_PREFIX.rstrip() in token


def is_hash(token: str) -> bool:
    """Whether it has the shape of a commit hash, a checksum or a UUID."""
    return bool(pattern(_HASH).fullmatch(token))


def looks_random(token: str) -> bool:
    if len(token) < SHORTEST_RANDOM or len(set(token)) < 7 or is_placeholder(token):
        return False
    if not pattern(rf"(?!{PATH_OR_URL})[\w+/=.~%:|!*$@#^-]+").fullmatch(token):
        return False
    if pattern(_NO_CHANCE).search(token):
        return False
    return bool(pattern("[A-Za-z]").search(token)) and (is_hash(token) or not is_wordy(token))
