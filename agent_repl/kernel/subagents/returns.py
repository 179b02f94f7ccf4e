"""The type that a sub-agent must return: how it is described, and how a value is checked."""

from __future__ import annotations

import json
import sys
import typing
from contextlib import suppress
from functools import cached_property
from types import NoneType
from typing import Any, Literal

from agent_repl.kernel import policy

PLAIN = (str, int, float, bool, bytes, list, dict, set, frozenset, tuple, NoneType, object)
GENERIC = (list[int], int | None, typing.List[int], typing.Optional[int], Literal[0])  # noqa: UP006, UP045
MOST_PROBLEMS = 10
LONGEST_SCHEMA = 8_000


class Returns:
    """A type to check values against. `classes` are the user's own that it is made of, by name."""

    def __init__(self, kind: Any) -> None:
        self._kind = kind = NoneType if kind is None else kind
        if not (isinstance(kind, type) or typing.get_origin(kind) or _is_alias(kind)):
            raise TypeError(f"returns takes a type, such as list[str], not {repr(kind)[:80]}.")
        self.is_built_in = _is_built_in(kind)
        if policy.is_strict() and not self.is_built_in:
            # pydantic evaluates annotations that are text, where the policy would not see them.
            raise policy.Refused(
                "In the restricted sandbox, returns takes only built-in types, such as "
                "dict[str, int] or list[Literal['a', 'b']]."
            )
        self.classes: dict[str, type] = {}
        self._gather(kind)

    def prepare(self) -> None:
        """Before the fork, so that pydantic is imported once. A plain type seldom needs it."""
        if not _is_among(self._kind, PLAIN):
            _ = self._adapter

    @property
    def name(self) -> str:
        kind = self._kind
        text = kind.__name__ if isinstance(kind, type) else repr(kind)
        return text.replace("__main__.", "").replace("typing.", "")

    def schema(self) -> str:
        """The fields of its classes, if it has any."""
        with suppress(Exception):  # not every class has a JSON schema
            if self.classes and (schemas := self._adapter.json_schema().get("$defs")):
                return json.dumps(schemas, ensure_ascii=False)[:LONGEST_SCHEMA]
        return ""

    def checked(self, value: object) -> object:
        """The value as that type. A dict may stand for a class, but "3" is no int."""
        if self._kind is object or (type(value) is self._kind and _is_among(self._kind, PLAIN)):
            return value
        from pydantic import ValidationError

        try:
            return self._adapter.validate_python((value,), strict=True)[0]
        except ValidationError as error:
            problems = error.errors()
        try:
            return self._adapter.validate_json(json.dumps([value], default=_plain), strict=True)[0]
        except ValidationError as error:
            if all(it["type"] != "needs_python_object" for it in error.errors()):
                problems = error.errors()
        except (TypeError, ValueError):
            pass  # it is no plain data
        lines = (
            f"\n  value{''.join(f'[{step!r}]' for step in it['loc'][1:])}: {it['msg']}"
            + f" (got {type(it['input']).__name__})" * (it["type"] != "missing")
            for it in problems[:MOST_PROBLEMS]
        )
        raise TypeError(f"done() takes {self.name}. Mend the value:{''.join(lines)}")

    @cached_property
    def _adapter(self) -> Any:
        """In a tuple, as pydantic takes no settings for a class that can have its own."""
        from pydantic import ConfigDict, PydanticUserError, TypeAdapter

        config = ConfigDict(arbitrary_types_allowed=True, revalidate_instances="always")
        try:
            adapter: Any = TypeAdapter(tuple[self._kind], config=config)  # type: ignore[name-defined]
            adapter.rebuild(raise_errors=True, _types_namespace=self.classes)
        except (PydanticUserError, NameError) as error:
            raise TypeError(f"Cannot check against {self.name}: {error}".split("\n")[0]) from None
        return adapter

    def _gather(self, kind: Any) -> None:
        parts = [*typing.get_args(kind)]
        if typing.get_origin(kind) is Literal:
            parts = [*map(type, parts)]
        elif isinstance(kind, type) and self.classes.get(kind.__name__) is not kind:
            if kind.__module__.partition(".")[0] in sys.stdlib_module_names - {"types"}:
                return
            self.classes[kind.__name__] = kind
            with suppress(Exception):
                hints = typing.get_type_hints(kind).items()
                parts += [it for name, it in hints if not name.startswith(("_", "model_"))]
        for part in parts:
            self._gather(part)


def _is_among(kind: object, kinds: typing.Iterable[object]) -> bool:
    return any(kind is it for it in kinds)


def _is_alias(kind: object) -> bool:
    return type(kind).__name__ in ("NewType", "TypeAliasType")


def _is_built_in(kind: Any) -> bool:
    if not _is_among(type(kind), map(type, GENERIC)):
        return _is_among(kind, (*PLAIN, Any, None, ...))
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is Literal:
        return all(_is_among(type(it), (str, int, bool, NoneType)) for it in parts)
    is_known = _is_among(origin, (*PLAIN, typing.Union, type(int | None)))
    return is_known and all(map(_is_built_in, parts))


def _plain(value: Any) -> object:
    """For the numbers that NumPy and pandas give, and for a class's instance inside a dict."""
    if type(value).__module__ == "numpy":
        return value.tolist()
    if fields := getattr(type(value), "__dataclass_fields__", None):
        return {it: getattr(value, it) for it in fields}
    raise TypeError(type(value).__name__)
