"""Finds known keys by value, as they are and in the encodings that programs commonly print."""

import binascii
import json
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property

from agent_repl.keys.marks import one_way_mask
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import SHORTEST_RANDOM, Found, one_byte_each

# Every third 8-byte word of a long text is looked up. Any 31 bytes hold one such word whole,
# so the time does not grow with the number of keys.
_STRIDE = 3
_SAMPLED = 8 * _STRIDE + 7
_WORTH_SAMPLING = 4096
_SHORTEST_ENCODED = 10
_HEAD = 4
_FEW_ENCODINGS = 14  # up to here, a search for each is faster than sampling
# How servers write a character that they escape, and which characters each kind escapes.
_ESCAPES = ("%{:02X}", "%{:02x}", "%25{:02X}", "\\u{:04x}", "\\u{:04X}", "&#{};", "&#x{:X};")
_ESCAPED = ("&<>", "&<>'=", "&<>'+", "&<>'/", "&<>'/=", "&+=", "&+=/:@!$*,;#?%")


class KnownValues:
    """A search for given keys, in all their encodings. `marks` pairs each with what replaces it.

    Where two keys have the same value, the later one's mark is used.
    """

    def __init__(self, marks: Iterable[tuple[Key, str]]) -> None:
        self._forms: dict[str, tuple[str, str]] = {}
        for key, mark in marks:
            masked = (key.secret, one_way_mask(key.name))
            self._forms |= dict.fromkeys(_encodings(key.secret), masked)
            self._forms[key.as_typed or key.secret] = masked
            self._forms[key.secret] = (key.secret, mark)
            if key.is_common:
                for word in (
                    key.secret,
                    key.secret.encode().hex(),
                    key.secret.encode().hex().upper(),
                ):
                    self._forms.pop(word, None)
        self._shortest = min(map(len, self._forms), default=sys.maxsize)
        self._longest = max(map(len, self._forms), default=1)
        self._heads = [(form[:_HEAD], form) for form in self._forms]
        self._short = [form for form in self._forms if len(form) < _SAMPLED]

    def find(self, text: str, data: bytes) -> Iterator[Found]:
        """Each occurrence of a key. `data` is `one_byte_each(text)`."""
        if len(text) < self._shortest:
            return
        are_few = len(data) < _WORTH_SAMPLING or len(self._forms) <= _FEW_ENCODINGS
        for form in self._forms if are_few else self._likely(data):
            if form in text:
                secret, mark = self._forms[form]
                start = text.find(form)
                while start >= 0:
                    yield Found(start, start + len(form), secret, mark=mark)
                    start = text.find(form, start + len(form))

    def unfinished(self, text: str) -> int:
        """Where the text's end starts to spell a key. If it does not, the text's length."""
        earliest = len(text)
        for length in range(1, _HEAD):
            if text[-length:] in self._beginnings:
                earliest = max(len(text) - length, 0)
        tail = text[-self._longest :]
        for form in [form for head, form in self._heads if head in tail]:
            start = text.find(form[:_HEAD], max(len(text) - len(form) + 1, 0))
            while 0 <= start < earliest and not form.startswith(text[start:]):
                start = text.find(form[:_HEAD], start + 1)
            if start >= 0:
                earliest = min(earliest, start)
        return earliest

    def _likely(self, data: bytes) -> set[str]:
        likely = set(self._short)
        if self._words:
            sample = memoryview(data)[: len(data) // 8 * 8].cast("Q")[::_STRIDE]
            for word in self._words.keys() & sample:
                likely.update(self._words[word])
        return likely

    @cached_property
    def _words(self) -> dict[int, list[str]]:
        words: dict[int, list[str]] = {}
        for form in self._forms:
            if len(form) >= _SAMPLED:
                data = memoryview(one_byte_each(form))
                for offset in range(8 * _STRIDE):
                    words.setdefault(data[offset : offset + 8].cast("Q")[0], []).append(form)
        return words

    @cached_property
    def _beginnings(self) -> set[str]:
        return {form[:length] for form in self._forms for length in range(1, _HEAD)}


def _encodings(secret: str) -> set[str]:
    raw = secret.encode()
    escaped = json.dumps(secret)[1:-1]
    forms = {
        raw.hex(),
        raw.hex().upper(),
        raw.decode("latin-1"),
        repr(secret)[1:-1],
        repr(raw)[2:-1],
        escaped,
        escaped.replace("/", "\\/"),
        "\0".join(secret),  # UTF-16, in either byte order
    }
    if len(secret) >= SHORTEST_RANDOM:  # a short one in another case may be an ordinary word
        forms |= {secret.lower(), secret.upper()}
    if not secret.replace("-", "").replace("_", "").isalnum() or not secret.isascii():
        import html
        from urllib.parse import quote, quote_plus

        forms |= {quote(secret), quote(secret, safe=""), quote_plus(secret)}
        forms |= {html.escape(secret), secret.replace("+", " ")}
        forms |= {
            secret.translate({ord(each): escape.format(ord(each)) for each in characters})
            for escape in _ESCAPES
            for characters in _ESCAPED
        }
    for offset in range(3):
        # Only these characters do not depend on what is encoded before and after the key.
        first, last = -(-offset * 8 // 6), (offset + len(raw)) * 8 // 6
        core = binascii.b2a_base64(bytes(offset) + raw).decode()[first:last]
        if len(core) >= _SHORTEST_ENCODED:
            forms |= {core, core.replace("+", "-").replace("/", "_")}
    return forms
