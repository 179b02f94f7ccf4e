"""Replaces the keys in a text, in JSON data, or in a stream that may split a key anywhere."""

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from agent_repl.keys.exposed import ExposedKeys
from agent_repl.keys.known_values import KnownValues
from agent_repl.keys.labels import find_labelled, unfinished_label
from agent_repl.keys.logins import find_logins, unfinished_login
from agent_repl.keys.marks import one_way_mask
from agent_repl.keys.shapes import find_shapes, unfinished_shape
from agent_repl.keys.tokens import LONGEST_KEY, SHORTEST_KEY, Found, one_byte_each

CONTEXT = 300  # characters before a key that can bear on whether it is one
_APART = "\n\0\n"
_NAMING = ("address", "name", "key")
_NUMBERS = (int, float)


class Masker:
    """A search for keys, which replaces them with marks.

    It finds the `known` keys by value. With `by_shape` it also finds unknown ones, by their shape
    or label, except for the tokens in `not_keys`. With `exposed` it finds those too, and adds what
    it masks to them, so it is only for text that code has had.
    """

    def __init__(
        self,
        known: KnownValues,
        not_keys: Container[str],
        *,
        by_shape: bool,
        exposed: ExposedKeys | None = None,
    ) -> None:
        self._exposed = exposed
        self._known = known
        self._not_keys = not_keys
        self._by_shape = by_shape

    def find(self, text: str, more: Iterable[Found] = ()) -> list[Found]:
        """The keys in the text and those in `more`, in order, with overlapping ones merged."""
        data = one_byte_each(text)
        found = list(self._known.find(text, data))
        if self._by_shape:
            more = (*find_shapes(text, data), *find_labelled(text, data), *find_logins(text), *more)
        if self._exposed:
            more = (*more, *self._exposed.find(text, data))
        if more:
            found += (unknown for unknown in more if unknown.secret not in self._not_keys)
        return _merged(text, found) if len(found) > 1 else found

    def unfinished(self, text: str) -> int:
        """The length of the part that is safe to release: more text cannot make any of it a key."""
        safe = self._known.unfinished(text)
        if self._by_shape:
            safe = min(safe, unfinished_shape(text), unfinished_label(text, one_byte_each(text)))
            safe = min(safe, unfinished_login(text))
        if self._exposed:
            safe = min(safe, self._exposed.unfinished(text))
        return safe

    def find_and_learn(self, text: str, end: int) -> list[Found]:
        """As `find`. The keys that end by `end` are whole, and from now on need no label."""
        found = self.find(text)
        whole = [key for key in found if key.end <= end]
        if whole and self._exposed and self._exposed.add(text, whole):
            return self.find(text)
        return found

    def mask(self, text: str) -> str:
        if len(text) < SHORTEST_KEY:
            return text
        found = self.find_and_learn(text, len(text))
        return replaced(text, found, 0, len(text)) if found else text

    def mask_data(self, value: Any) -> Any:
        # Nearly all data holds no key, and one search of the whole costs far less than many.
        return self._mask_each(value) if self.find_in_data(value) else value

    def find_in_data(self, value: Any) -> list[Found]:
        """The keys anywhere in a JSON value. Their `start` and `end` are meaningless."""
        texts: list[str] = []
        _gather(value, texts)
        return self.find(_APART.join(texts)) if texts else []

    def _mask_each(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, dict):
            return {
                self._mask_each(name): self._mask_field(_label(value, name), item)
                for name, item in value.items()
            }
        if isinstance(value, list | tuple):
            items = [self._mask_each(item) for item in value]
            if _is_pair(value):
                items[1] = self._mask_field(*value)
            return items if isinstance(value, list) else tuple(items)
        return value

    def _mask_field(self, name: object, value: Any) -> Any:
        masked = self._mask_each(value)
        if isinstance(value, str) and masked == value and len(value) >= SHORTEST_KEY:
            field = _as_field(name, value)
            if any(key.end == len(field) - 1 for key in self.find(field)):
                return one_way_mask("key")
        return masked


def _gather(value: Any, texts: list[str]) -> None:
    if isinstance(value, str):
        if len(value) >= SHORTEST_KEY:
            texts.append(value)
    elif isinstance(value, dict):
        for name, item in value.items():
            _gather(name, texts)
            _gather(item, texts)
            if isinstance(item, str) and SHORTEST_KEY <= len(item) <= LONGEST_KEY:
                texts.append(_as_field(_label(value, name), item))
    elif isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, _NUMBERS):
                _gather(item, texts)
        if _is_pair(value):
            texts.append(_as_field(*value))


def _is_pair(items: Sequence[Any]) -> bool:
    return len(items) == 2 and all(isinstance(item, str) for item in items)


def _label(entry: dict[Any, Any], name: object) -> object:
    """What names a dict's item. For {"name": "TOKEN", "value": ...}, that is "TOKEN"."""
    if name == "value":
        return next((entry[part] for part in _NAMING if isinstance(entry.get(part), str)), name)
    return name


def _as_field(name: object, value: str) -> str:
    """An item written as JSON, so that the search by label can judge its value by its name."""
    return f'"{name}": "{value}"'


class TextStream:
    """A masker for text that arrives in pieces. It holds back an end that may start a key.

    `masker` is called for each piece, since a key can be added while a cell runs.
    """

    def __init__(self, masker: Callable[[], Masker]) -> None:
        self._masker = masker
        self._context = ""
        self._held = ""

    def feed(self, text: str) -> str:
        return self._release(text, final=False) if text else ""

    def flush(self) -> str:
        return self._release("", final=True) if self._held else ""

    def _release(self, more: str, *, final: bool) -> str:
        masker = self._masker()
        text = self._context + self._held + more
        start = len(self._context)
        end = len(text) if final else masker.unfinished(text)
        found = [key for key in masker.find_and_learn(text, end) if key.end > start]
        while found and found[-1].end > end:
            end = min(end, found.pop().start)
        end = max(end, start)
        self._context, self._held = text[max(end - CONTEXT, 0) : end], text[end:]
        return replaced(text, found, start, end)


class ByteStream:
    """A `TextStream` for bytes. Latin-1 maps them to characters and back without loss."""

    def __init__(self, masker: Callable[[], Masker]) -> None:
        self._stream = TextStream(masker)

    def feed(self, data: bytes) -> bytes:
        return self._stream.feed(str(data, "latin-1")).encode("latin-1")

    def flush(self) -> bytes:
        return self._stream.flush().encode("latin-1")


def replaced(text: str, found: Iterable[Found], start: int, end: int) -> str:
    """`text[start:end]`, with a mark in place of each key."""
    parts: list[str] = []
    for key in found:
        kind = key.services[0].name if len(key.services) == 1 else "key"
        parts += text[start : key.start], key.mark or one_way_mask(kind)
        start = key.end
    return "".join([*parts, text[start:end]])


def _merged(text: str, found: list[Found]) -> list[Found]:
    merged: list[Found] = []
    for key in sorted(found, key=lambda key: (key.start, -key.end)):
        if merged and key.start < merged[-1].end:
            merged[-1] = _combined(text, merged[-1], key)
        else:
            merged.append(key)
    return merged


def _combined(text: str, first: Found, second: Found) -> Found:
    """One key from two that overlap, of which `first` starts no later."""
    if second.end > first.end:
        mark = one_way_mask("key") if first.mark or second.mark else ""
        return first._replace(end=second.end, secret=text[first.start : second.end], mark=mark)
    if first.mark:
        return first
    around = text[first.start : second.start] + text[second.end : first.end]
    if any(map(str.isalnum, around)):
        # What is left of an encoded key at its edges is no new key.
        return first._replace(mark=second.mark) if second.secret not in first.secret else first
    best = second if second.mark or second.services else first
    return best._replace(
        name=first.name or second.name,
        is_variable=first.is_variable or second.is_variable,
        services=first.services or second.services,
        doubtful=first.doubtful and second.doubtful,
    )
