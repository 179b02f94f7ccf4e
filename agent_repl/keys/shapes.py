"""Finds keys by their own shape: a service's prefix, or a frame such as a PEM header."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from agent_repl.keys.services import SERVICES, Service
from agent_repl.keys.tokens import (
    LONGEST_KEY,
    SHORTEST_RANDOM,
    Found,
    is_placeholder,
    is_wordy,
    looks_random,
    pattern,
)

_WORD_CHARACTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
_WORDS_AS_W = bytes(ord("w" if chr(byte) in _WORD_CHARACTERS else " ") for byte in range(256))
_LONG_WORD = b" " + b"w" * SHORTEST_RANDOM
# What gets glued to a key's front: an escape, a colour code, a diff's dash, Markdown's underscore.
_GLUE = r"(?<=\\)(?:[nrt]|x\w\w|u\w{4})|(?<=%)\w\w|(?<=[\[;])\d*m|[-_]{1,3}"
_BASE64 = "[A-Za-z0-9+/=]"
_GAP = r"""(?:[\s'",]|\\{1,4}[nr]){1,40}"""
_LOGIN = r"""[^\s:"']"""
_SESSION = (
    r"""["']?[: ]*+["']?(?:[^\n;]{1,99}+; ){0,9}?[\w.-]{0,30}(?i:sess(?:ion)?_?(?:id)?|sid)="""
)
_COOKIE = r"""[^\s;"'\\]"""
_PEM_LINE = "-----{} [A-Z ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----"


class _Frame(NamedTuple):
    """A kind of key that is known by the text around it, such as a PEM block.

    The key is a match of `key` after `opening`. `unfinished` matches whatever may become one.
    """

    name: str
    cue: str
    opening: str
    key: str
    unfinished: str
    host: str = ""
    must_look_random: bool = False


_FRAMES = (
    _Frame(
        "PRIVATE_KEY",
        "PRIVATE KEY",
        _PEM_LINE.format("BEGIN") + f"(?:{_GAP})?",
        rf"(?:{_BASE64}{{32,}}+(?:{_GAP}(?={_BASE64}{{32}}))?)++"
        rf"(?:(?:{_GAP}{_BASE64}++){{1,2}}(?={_GAP}-----END))?",
        r"""[A-Za-z0-9+/=\s\\'",]*+-{0,5}E?N?""",
    ),
    _Frame(
        "SLACK_WEBHOOK_TOKEN",
        "hooks.slack.com",
        r"hooks\.slack\.com/services/\w{1,20}/\w{1,20}/",
        r"\w{20,99}",
        r"\w{0,99}",
        "hooks.slack.com",
    ),
    _Frame(
        "DISCORD_WEBHOOK_TOKEN",
        "discord.com",
        r"discord\.com/api/webhooks/\d{1,24}/",
        r"[\w-]{40,99}",
        r"[\w-]{0,99}",
        "discord.com",
    ),
    _Frame(
        "TELEGRAM_BOT_TOKEN",
        ":AA",
        r"(?<!\d)",
        r"\d{8,12}:AA[\w-]{33}(?![\w-])",
        r"\d{8,12}:AA[\w-]{0,33}",
        "api.telegram.org",
    ),
    *(
        _Frame(
            "SESSION_COOKIE", cue, lead + _SESSION, _COOKIE + "{16,999}+", _COOKIE + "*+", "", True
        )
        for cue, lead in (("ookie", "ookie"), ("-b ", "-b (?<= -b )"))
    ),
    *(
        _Frame("API_KEY", cue, opening, _LOGIN + "{16,256}+", _LOGIN + "{0,256}+", "", True)
        for cue, opening in (
            ("-u ", rf"""-u (?<= -u )["']?(?:{_LOGIN}{{1,99}}+:(?!["'\s]|\Z))?"""),
            ("--user ", rf"""--user ["']?{_LOGIN}{{1,99}}+:"""),
            ("auth=(", r"""auth=\([^,()\n]{1,99}+, ?["']"""),
        )
    ),
)


def find_shapes(text: str, data: bytes) -> Iterator[Found]:
    """The tokens that have a key's shape. `data` is `one_byte_each(text)`."""
    words = (b" " + data).translate(_WORDS_AS_W)
    word = words.find(_LONG_WORD)
    while word >= 0:
        for start in _starts(text, word):
            if found := prefixed_key(text, start):
                yield found
        word = words.find(_LONG_WORD, word + SHORTEST_RANDOM)
    for frame in _FRAMES:
        if frame.cue in text:
            yield from _framed_keys(text, frame)


def unfinished_shape(text: str) -> int:
    """Where a key may have begun that more text would complete. If none has, the text's length."""
    window = max(len(text) - LONGEST_KEY, 0)
    earliest = len(text)
    for frame in _FRAMES:
        if text.find(frame.cue, window) >= 0:
            source = rf"{frame.opening}({frame.unfinished})\Z"
            if match := pattern(source).search(text, window):
                earliest = min(earliest, match.start(1))
    tail = window + len(text[window:].rstrip(_WORD_CHARACTERS + ".+/="))
    if tail < earliest:
        for word in pattern(r"(?<![\w-])[\w-]+").finditer(text, tail):
            for start in _starts(text, word.start()):
                if _may_become_key(text[start : start + SHORTEST_RANDOM]):
                    return min(earliest, start)
    return earliest


def has_known_prefix(token: str) -> bool:
    return any(token.startswith(prefix) for prefix, _ in _prefixes().get(token[:2], ()))


@cache
def _prefixes() -> dict[str, list[tuple[str, Service]]]:
    """The services' prefixes by their first two characters, longest first."""
    table: dict[str, list[tuple[str, Service]]] = {}
    pairs = [(prefix, service) for service in SERVICES for prefix in service.prefixes]
    for pair in sorted(pairs, key=lambda pair: -len(pair[0])):
        table.setdefault(pair[0][:2], []).append(pair)
    return table


def _may_become_key(beginning: str) -> bool:
    if len(beginning) < 2:
        return any(head[0] == beginning for head in _prefixes())
    return any(
        prefix.startswith(beginning) or beginning.startswith(prefix)
        for prefix, _ in _prefixes().get(beginning[:2], ())
    )


def _starts(text: str, word: int) -> tuple[int, ...]:
    """Where a key may start, given where a word does."""
    before = text[word - 1] if word else " "
    if before == ".":  # a prefix such as `SG.` or `ya29.`
        return (*(word - length for length in (5, 3) if word >= length), word)
    if (before in "\\%[;" or text[word] in "-_") and (glue := pattern(_GLUE).match(text, word)):
        return word, glue.end()
    return (word,)


def prefixed_key(text: str, start: int) -> Found | None:
    best, end, services = "", 0, []
    for prefix, service in _prefixes().get(text[start : start + 2], ()):
        if text.startswith(prefix, start) and best in ("", prefix):
            source = rf"(?:{service.rest})(?![A-Za-z0-9])"
            if match := pattern(source).match(text, start + len(prefix), start + LONGEST_KEY):
                best, end = prefix, match.end()
                services.append(service)
    if not services or end - start >= LONGEST_KEY:
        return None
    rest = text[start + len(best) : end]
    if _is_sample(rest) or _inside_base64(text, start):
        return None
    mixed = pattern(r"(?=.*\d.*\d)(?=.*[a-z])(?=.*[A-Z])").match(rest)
    if not mixed and is_wordy(rest, 0.85):
        return None
    return Found(start, end, text[start:end], services=tuple(services))


def _is_sample(rest: str) -> bool:
    return bool(pattern(r"(?i)x{12}|0{16}|your.{0,20}(?:key|token)|example").search(rest))


def _inside_base64(text: str, start: int) -> bool:
    before = text[max(start - 40, 0) : start]
    encoded = pattern(rf"(?:{_BASE64}|\n){{39}}[+/]").fullmatch(before)
    return bool(encoded) and not is_wordy(before)


def _framed_keys(text: str, frame: _Frame) -> Iterator[Found]:
    services = (Service(frame.name, frame.name, (frame.host,), (), ""),) if frame.host else ()
    for match in pattern(f"{frame.opening}({frame.key})").finditer(text):
        secret = match[1]
        if frame.name == "PRIVATE_KEY":  # it signs only with its first and last lines
            if closing := pattern(_GAP + _PEM_LINE.format("END")).match(text, match.end()):
                secret = (match[0] + closing[0]).replace("\\n", "\n")
        elif is_placeholder(secret) or (frame.must_look_random and not looks_random(secret)):
            continue
        yield Found(*match.span(1), secret, frame.name, services)
