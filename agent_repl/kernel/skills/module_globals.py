"""Finds what code has changed in the globals of a module of the user's, and sets it again."""

from __future__ import annotations

import copy
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from types import FunctionType

from agent_repl.kernel.skills import hidden_state, kinds, reducers, state, taking_apart
from agent_repl.kernel.skills.inspection import Contents
from agent_repl.kernel.skills.pickling import take
from agent_repl.kernel.skills.unpickling import copy_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Iterable, Iterator
    from types import ModuleType
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Variable
    from agent_repl.kernel.skills.snapshot import Snapshot

    # A slot was "bound" to a value, "filled" with contents, "altered" in place or "deleted", or
    # is a "database" with this state.
    # If that cannot be stored it is "lost", and the second item says whether it was bound.
    Change = tuple[str, Any]

COLLECTIONS = frozenset([list, dict, set, deque, defaultdict, OrderedDict, Counter])
LARGEST_COMPARED = 2**20  # bytes. A larger value is compared whole only if code may have used it


class Look:
    """One value at one moment. `mark` differs once anything inside the value does."""

    def __init__(self, value: Any, ledger: Ledger) -> None:
        self.value = value
        self.mark: object = None
        self.snapshot: Snapshot | None = None
        self.natives: list[object] = []
        if _has_no_state(value):
            return
        if type(value) is not FunctionType:  # a function's state is in its closure
            subject = _contents(value) if can_fill(value) else value
            self.snapshot, unknown = take(subject, ledger, LARGEST_COMPARED, as_copy=True)
            self.mark = None if unknown else self.snapshot.digest
        if not self.mark:
            size = len(value) if type(value) in COLLECTIONS else 0
            contents = Contents(value, {})
            self.mark = contents.fingerprint[1], size
            self.natives = contents.natives * (not contents.has_descriptor)

    @property
    def is_partial(self) -> bool:
        """Whether the value can change while the mark does not."""
        return bool(self.natives or (self.snapshot and self.snapshot.large))

    def is_like(self, other: Look) -> bool:
        return self.value is other.value and self.mark == other.mark


class ModuleGlobals:
    """The slots of a module: its globals, and its classes' attributes as `CLASS.NAME`.

    `changes` has those that code has changed since the module was imported.
    """

    def __init__(self, module: ModuleType, ledger: Ledger) -> None:
        self._module = module
        self._ledger = ledger
        self.changes: dict[str, Change] = {}
        self._last = self._look({})
        self._first = dict(self._last)
        self._whole: dict[str, object] = {}  # a mark of all of each value whose look is partial
        self._note_whole(self._last)
        databases = (slot for slot, it in self._last.items() if state.is_sqlite(it.value))
        self._databases = {slot: self._change(slot) for slot in databases if self._whole.get(slot)}
        self._imported = kinds.own_modules[module.__name__]
        for name, value in self._imported.items():
            if can_fill(value) and not name.startswith("__") and not kinds.import_path(value):
                kinds.note_import(value, module.__name__, name)

    def look_again(self, seen: dict[int, Look], *, counts: bool = True) -> list[str]:
        """Return the slots that have changed. Unless that `counts`, they do not join `changes`."""
        last, now = self._last, self._look(seen)
        slots = [slot for slot in now if not (slot in last and now[slot].is_like(last[slot]))]
        slots += last.keys() - now.keys()
        self._last = now
        if not counts:
            self._note_whole(slots)
        for slot in slots:
            if counts or slot in self.changes:
                self.changes[slot] = self._change(slot)
            elif slot in now:  # an import did it
                self._first[slot] = now[slot]
        return slots

    def look_closely(self, used: Callable[[], Container[str]], bound: list[Variable]) -> list[str]:
        """At the end of a cell: the slots to be stored, though no other look saw them change.

        `used` gives the names in all the code that the cell may have run. A slot is also stored
        if a variable that the cell `bound` is a part of it, so that the two come back together.
        """
        partial = [slot for slot, look in self._last.items() if look.is_partial]
        names = used() if partial else ()
        slots = [slot for slot in partial if slot.rpartition(".")[2] in names]
        before = dict(self._whole)
        self._note_whole(slots)
        found = [slot for slot in slots if self._whole[slot] != before.get(slot)]
        ids = {identity for variable in bound for identity in variable.snapshot.mutable}
        for slot, look in self._last.items() if ids else ():
            if look.snapshot and not look.snapshot.problem:
                inside = hidden_state.ids_in(look.value) if slot in slots else look.snapshot.mutable
                found += [slot] * (not ids.isdisjoint(inside))
        self.changes |= {slot: self._change(slot) for slot in found}
        return found

    def _note_whole(self, slots: Iterable[str]) -> None:
        for slot in slots:
            if (look := self._last.get(slot)) and look.is_partial:
                is_data = look.snapshot and look.snapshot.large
                self._whole[slot] = (
                    hidden_state.digest(look.value, self._ledger)
                    if is_data
                    else hidden_state.native_marks(look.natives, self._ledger)
                )

    def apply(self, changes: dict[str, Change]) -> None:
        for slot, (how, given) in changes.items():
            owner, name = self._owner(slot)
            if how == "filled":
                _fill(vars(owner)[name], given)
            elif how == "database":
                from agent_repl.kernel.skills.databases import set_database_state

                set_database_state(vars(owner)[name], given)
            elif how in ("bound", "altered"):
                setattr(owner, name, given)
            elif how == "deleted" and name in vars(owner):
                delattr(owner, name)
            if how == "altered":
                self._imported.pop(slot, None)
        self.changes = dict(changes)
        self._last |= {slot: it for slot, it in self._look({}).items() if slot in changes}
        self._note_whole(slot for slot, (how, _given) in changes.items() if how == "database")
        for slot in (it for it, (how, _given) in changes.items() if how == "deleted"):
            self._last.pop(slot, None)

    def take_back(self) -> None:
        """Put the slots that have changed back as the import left them, as far as that is known."""
        for slot in self.changes:
            first = self._first.get(slot)
            if first and slot in self._databases:
                self.apply({slot: self._databases[slot]})
            self.apply({slot: ("bound", first.value) if first else ("deleted", None)})
            if first and first.snapshot and (old := copy_of(first.snapshot)) is not None:
                self.apply({slot: ("filled" if can_fill(first.value) else "bound", old)})
        self.changes = {}

    def _change(self, slot: str) -> Change:
        if not (look := self._last.get(slot)):
            return "deleted", None
        is_first = slot in self._first and self._first[slot].value is look.value
        if is_first and state.is_sqlite(look.value):
            from agent_repl.kernel.skills.databases import database_state

            with suppress(taking_apart.Unstorable):
                return "database", copy.deepcopy(database_state(look.value))
        snapshot = look.snapshot or take(look.value, self._ledger, LARGEST_COMPARED)[0]
        if snapshot.problem or (is_first and not look.snapshot):
            return "lost", not is_first
        if is_first and can_fill(look.value):
            return "filled", _contents(look.value)
        if is_first:  # an import no longer gives it as it is, so from now on it is data
            self._imported.pop(slot, None)
            kinds.forget_import(look.value)
        return "altered" if is_first else "bound", look.value

    def _owner(self, slot: str) -> tuple[Any, str]:
        class_name, _, name = slot.rpartition(".")
        return vars(self._module)[class_name] if class_name else self._module, name

    def _look(self, seen: dict[int, Look]) -> dict[str, Look]:
        """`seen` spares a second look at a value that several modules import."""
        looks = {}
        for slot, value in self._slots():
            if id(value) not in seen:
                seen[id(value)] = Look(value, self._ledger)
            looks[slot] = seen[id(value)]
        return looks

    def _slots(self) -> Iterator[tuple[str, object]]:
        prefix = self._module.__name__
        for name, value in list(vars(self._module).items()):
            if name.startswith("__") or value is sys.modules.get(f"{prefix}.{name}", self):
                continue
            yield name, value
            if issubclass(type(value), type) and value.__module__ == prefix:
                members = list(vars(value).items()) if _is_plain(value) else ()
                for attribute, member in members:
                    if not attribute.startswith(("__", "_abc_")):
                        yield f"{name}.{attribute}", member


def can_fill(value: object) -> bool:
    """Whether it can be given other contents, and so stay the object that others hold."""
    return type(value) in COLLECTIONS or _is_plain(type(value))


def _is_plain(kind: type) -> bool:
    """Whether the user's modules define it, with no library's base or metaclass."""
    others = {base for base in kind.__mro__ if base.__module__ not in kinds.own_modules}
    is_simple = all(
        base.__module__ in ("abc", "typing") for base in others - {object, list, dict, set}
    )
    return is_simple and kind not in others and type(kind).__module__ in ("builtins", "abc")


def _has_no_state(value: Any) -> bool:
    """Whether it has none that is the module's own. A cache's is of no account."""
    if type(value) is FunctionType:
        defaults = (*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        has_state = value.__closure__ or vars(value) or any(map(can_fill, defaults))
        return not (has_state and value.__globals__.get("__name__") in kinds.own_modules)
    if kinds.is_immutable(value) or kinds.is_code(value) or hasattr(type(value), "__get__"):
        return True
    home = (kinds.import_path(value) or ("",))[0]
    is_librarys = home in sys.modules and home not in kinds.own_modules
    return is_librarys or kinds.package_of(value) in ("logging", "typing", "re")


def _contents(value: Any) -> Any:
    return value.copy() if type(value) in COLLECTIONS else taking_apart.instance_state(value)


def _fill(value: Any, contents: Any) -> None:
    if type(value) in COLLECTIONS:
        value.clear()
        (value.extend if isinstance(value, list | deque) else value.update)(contents)
    else:
        kinds.attributes(value).clear()
        reducers.set_instance(value, contents)
