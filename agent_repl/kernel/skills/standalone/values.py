"""Writes data as Python expressions, in which the host's checks for keys can read all text."""

from __future__ import annotations

import copyreg
import datetime
import enum
import re
import sys
from collections.abc import Callable, Iterable
from typing import Any

from agent_repl.kernel.skills import kinds, reducers, taking_apart
from agent_repl.kernel.skills.standalone import tables

LARGEST = 1_000_000  # characters of data in one export
BY_TEXT = ("Decimal", "Fraction", "UUID", "ZoneInfo", "PosixPath", "PurePosixPath")
FILLED = '''def _filled(value, state=None, items=(), entries=()):
    """Gives an object its contents, as pickle does."""
    if state is not None and hasattr(value, "__setstate__"):
        value.__setstate__(state)
    elif state is not None:
        for part in state if isinstance(state, tuple) else [state]:
            for name, item in (part or {}).items():
                object.__setattr__(value, name, item)
    for item in items:
        value.append(item)
    for key, item in entries:
        value[key] = item
    return value'''
WITH_STATE = '''def _with_state(value, attributes, slots=None, contents=None):
    """Gives an object its contents, and runs none of its own methods."""
    if attributes:
        vars(value).update(attributes)
    for name, item in (slots or {}).items():
        object.__setattr__(value, name, item)
    for base, add in ((list, list.extend), (dict, dict.update), (set, set.update)):
        if contents is not None and isinstance(value, base):
            base.clear(value)
            add(value, contents)
    return value'''


class Unwritable(Exception):
    """The text goes on from the name of a variable."""


class Values:
    """Writes expressions, which must run in the order of their writing and go through `finished`.

    `named` gives the expression for what the module has already, and `imported` imports a name.
    `tools` are the functions that the expressions call, and `pinned` the packages on whose inner
    workings they rely.
    """

    def __init__(
        self, named: Callable[[Any], str | None], imported: Callable[[str, str], str]
    ) -> None:
        self._named = named
        self._imported = imported
        self._written: dict[int, object] = {}
        self._shared: dict[int, str] = {}
        self._room = LARGEST
        self.tools: dict[str, None] = {}
        self.pinned: set[str] = set()

    def expression(self, value: Any) -> str:
        kind = type(value)
        if kind in kinds.ATOMS:
            self.spend(len(value) if kind in (str, bytes) else 4)
            is_special = kind in (float, complex) and value - value != 0
            return f"{kind.__name__}('{value}')" if is_special else repr(value)
        if name := self._named(value):
            return name
        if kind is tuple:
            return f"({self.each(value)}{',' * (len(value) == 1)})"
        if id(value) in self._written:
            return self._shared.setdefault(id(value), f"_shared_{len(self._shared) + 1}")
        if path := kinds.import_path(value):
            return self._imported(*path)
        if isinstance(value, enum.Enum):
            return self.call(kind, value.value)
        if text := self._by_text(value):
            return text
        self._written[id(value)] = value
        if kind in (list, dict):
            return self._container(value)
        if kind in (set, frozenset):
            return _marked(value, self.call(kind, list(value)))
        if text := tables.expression(value, self):
            return _marked(value, text)
        return self._reduced(value)

    def each(self, values: Iterable[Any]) -> str:
        return ", ".join(map(self.expression, values))

    def call(self, function: Any, /, *arguments: Any, **keywords: Any) -> str:
        called, given = self.expression(function), [*map(self.expression, arguments)]
        given += [f"{name}={self.expression(it)}" for name, it in keywords.items()]
        return f"{called}({', '.join(given)})"

    def with_state(self, target: str, state: Any) -> str:
        """`state` is as `taking_apart.instance_state` gives it."""
        (attributes, slots), contents = state
        self.tools[WITH_STATE] = None
        rest = [slots, contents] if slots or contents is not None else []
        return f"_with_state({target}, {self.each([attributes, *rest])})"

    def spend(self, characters: int) -> None:
        self._room -= characters
        if self._room < 0:
            raise Unwritable(f"takes the export's data over {LARGEST:,} characters")

    def finished(self, source: str) -> str:
        """An object that is held twice gets a name where it is first written."""

        def replacement(mark: re.Match[str]) -> str:
            name = self._shared.get(int(mark[2]))
            return "" if not name else f"({name} := " if mark[1] == "(" else ")"

        return re.sub("\0([()])([0-9]+)\0", replacement, source)

    def _container(self, value: Any) -> str:
        if type(value) is list:
            text = f"[{self.each(value)}]"
        else:
            pairs = (f"{self.expression(key)}: {self.expression(it)}" for key, it in value.items())
            text = "{" + ", ".join(pairs) + "}"
        if id(value) not in self._shared:
            return _marked(value, text)
        self.tools[WITH_STATE] = None  # it holds itself
        return f"_with_state({_marked(value, repr(type(value)()))}, None, None, {text})"

    def _by_text(self, value: Any) -> str | None:
        kind: Any = type(value)
        if kind.__name__ in BY_TEXT and kinds.package_of(kind) in sys.stdlib_module_names:
            return self.call(kind, str(value))
        if kind is re.Pattern:
            return self.call(re.compile, value.pattern, int(value.flags & ~re.UNICODE))
        if kind is datetime.date:
            return self.call(kind, value.year, value.month, value.day)
        if kind in (datetime.datetime, datetime.time):
            day: Any = value.timetuple()[:3] if kind is datetime.datetime else ()
            time = value.hour, value.minute, value.second, value.microsecond
            fold = {"fold": 1} if value.fold else {}
            return self.call(kind, *day, *time, value.tzinfo, **fold)
        if kind.__name__ == "_lru_cache_wrapper":
            from functools import lru_cache

            cache = self.call(lru_cache, **value.cache_parameters())
            return f"{cache}({self.expression(value.__wrapped__)})"
        return None

    def _reduced(self, value: Any) -> str:
        kind = type(value)
        unwritable = Unwritable(f"holds a {kind.__name__} that cannot be written as source")
        reducer = taking_apart.reducer_for(kind) or copyreg.dispatch_table.get(kind)
        try:
            reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            raise unwritable from None
        if isinstance(reduced, str):  # the name under which its module has it
            module = getattr(value, "__module__", "")
            if getattr(sys.modules.get(module), reduced, None) is not value:
                raise unwritable
            return self._imported(module, reduced)
        padded: Any = (*reduced, *[None] * 4)[:6]
        maker, arguments, state, items, entries, setter = padded
        if kinds.is_from_package(value):
            parts = state.values() if type(state) is dict else state if type(state) is tuple else ()
            if any(isinstance(it, bytes | bytearray) for it in (*arguments, state, *parts)):
                raise unwritable  # the library's own format, which may hide a key
            if state is not None or maker is not kind:
                self.pinned.add(kinds.package_of(value))
        made = _marked(value, self.call(maker, *arguments))
        if setter is reducers.set_instance:
            return self.with_state(made, state)
        if setter is reducers.set_each:
            return self.with_state(made, ((state, None), None))
        if setter:
            raise unwritable
        if state is None and items is None and entries is None:
            return made
        self.tools[FILLED] = None
        rest = [list(items or ()), list(entries or ())] if items or entries else []
        return f"_filled({made}, {self.each([state, *rest])})"


def _marked(value: object, text: str) -> str:
    """No source holds a null character, so the marks are safe to search for."""
    return f"\0({id(value)}\0{text}\0){id(value)}\0"
