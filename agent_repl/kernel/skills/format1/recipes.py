"""Replays the statements that made a class or a library's object, and checks what they give."""

from __future__ import annotations

import copy
import pickle
import zlib
from collections import deque
from contextlib import contextmanager, suppress
from types import CellType

from agent_repl.kernel.effects import Blocked
from agent_repl.kernel.skills import kinds, state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.inspection import MOST_OBJECTS, parts_of
from agent_repl.kernel.skills.places import ABSENT, Made
from agent_repl.kernel.skills.replay import NotRestored, Replay, compiled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger

    Steps = list[tuple[str, bool, dict[str, Any]]]  # source, lazy annotations and inputs

RESULT = "result_of_recipe_"


def follow(
    ledger: Ledger, scope: str, steps: Steps, given: dict[Address, Any], *, is_checked: bool
) -> Any:
    """The last step binds `RESULT`. `given` are the globals of the functions that the steps call.

    If the result `is_checked` against a digest, a step that is stopped at its effect is left out.
    """
    values = {at: _spare_copy(it) for at, it in given.items()}
    drew_on_chance = False
    statements = [compiled(source, lazy) for source, lazy, _inputs in steps]
    names = {name for it in statements for name in (*it.names.bound, *it.names.now)}
    wanted = {Address.of(scope, name): (scope, name) for name in names}
    with _unchanged([*values.values(), *(it for step in steps for it in step[2].values())]):
        for source, lazy, inputs in steps:
            values |= {Address.of(scope, name): _spare_copy(it) for name, it in inputs.items()}
            form = {"source": source, "lazy_annotations": lazy, "globals": {"at": f"{scope}:#"}}
            replay = Replay(ledger, form, values, wanted)
            if replay.error and not (is_checked and isinstance(replay.error, Blocked)):
                raise replay.error
            values |= replay.results
            drew_on_chance |= replay.drew_on_chance
    value = values[Address.of(scope, RESULT)]
    is_plain_class = isinstance(value, type) and not (
        state.is_made_by_library(value) or hasattr(value, "__dataclass_fields__")
    )
    if drew_on_chance and not (is_plain_class or is_checked):
        raise NotRestored("drew on the clock or on chance when it was made")
    if not isinstance(value, type) and hasattr(type(value), "rollback"):
        with suppress(Exception):  # what the replay left pending was committed the first time
            value.rollback()
    return value


def set_attributes(value: Any, recorded: dict[str, Any], outlines: dict[str, str]) -> None:
    """`outlines` have the type, and a list's length, of those that could not be recorded."""
    for name, outline in outlines.items():
        it = vars(value).get(name) if isinstance(value, type) else getattr(value, name, None)
        if type(it).__name__ + (f" of {len(it)}" if type(it) is list else "") != outline:
            raise NotRestored(f"has an attribute, {name}, that cannot be made as it was")
    if isinstance(value, type):
        made = Made(Address(""), "class", value)
        # Format 1 recorded no method that a library generated, so only data can have been deleted.
        present = state.whole_state(made).items()
        data = (name for name, it in present if not (callable(it) or hasattr(it, "__get__")))
        deleted = [it for it in data if it not in recorded and it not in outlines and it[0] != "_"]
        state.set_state(made, recorded | {state.DELETED: deleted})
        return
    for name, wanted in recorded.items():
        if not _same(getattr(value, name, ABSENT), wanted):
            try:
                setattr(value, name, wanted)
            except AttributeError:
                raise NotRestored(f"has changed since it was made, in its {name}") from None


def digest(value: object) -> str:
    """The size and the checksum of its pickle."""
    size = total = 0

    class Summer:
        def write(self, data: Any) -> None:
            nonlocal size, total
            data = data.raw() if isinstance(data, pickle.PickleBuffer) else data
            size, total = size + len(data), zlib.crc32(data, total)

    pickler = pickle.Pickler(Summer(), 5)
    pickler.fast = True  # no memo, so that equal strings count the same as identical ones
    pickler.dump(value)
    return f"{size}-{total}"


@contextmanager
def _unchanged(roots: Iterable[Any]) -> Iterator[None]:
    """A decorator or a base class runs again, and may count the class or put it in a registry."""
    found = {id(it): it for it in roots}
    pending = list(found.values())
    for value in pending:
        if len(pending) < MOST_OBJECTS and not kinds.is_from_package(value):
            parts = {id(it): it for _path, it in parts_of(value) if id(it) not in found}
            found |= parts
            pending += parts.values()
    collections = [it for it in pending if isinstance(it, list | dict | set | deque)]
    collections += [kinds.attributes(it) for it in pending if kinds.is_users_class(type(it))]
    copies = [(it, _contents(it)) for it in collections]
    code = [Made(Address(""), "cell", it) for it in pending if type(it) is CellType]
    classes = (it for it in pending if kinds.is_users_class(it))
    code += [Made(Address(""), "class", it) for it in classes if not state.is_made_by_library(it)]
    states = [(it, state.whole_state(it)) for it in code]
    try:
        yield
    finally:
        for value, contents in copies:
            if [*map(id, _contents(value))] != [*map(id, contents)]:
                value.clear()
                if isinstance(value, dict):
                    value.update(dict(zip(contents[::2], contents[1::2], strict=True)))
                else:
                    (value.update if isinstance(value, set) else value.extend)(contents)
        for made, whole in states:
            state.set_state(made, whole, whole=True)


def _contents(value: Any) -> list[Any]:
    return [it for pair in value.items() for it in pair] if isinstance(value, dict) else [*value]


def _spare_copy(value: Any) -> Any:
    """A counter cannot be put back afterwards."""
    return copy.copy(value) if type(value).__module__ == "itertools" else value


def _same(one: Any, other: Any) -> bool:
    try:
        return type(one) is type(other) and bool(
            one == other or repr(one) == repr(other) or vars(one) == vars(other)
        )
    except Exception:
        return False
