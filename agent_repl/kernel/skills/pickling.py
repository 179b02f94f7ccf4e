"""Pickles data. Code, and objects that are made again by replay, are only referred to."""

from __future__ import annotations

import gc
import io
import math
import pickle
import sys
import warnings
from functools import partial
from hashlib import sha256
from itertools import islice
from types import BuiltinFunctionType, CellType, FunctionType, ModuleType

from agent_repl.kernel.skills import arrays, clock, kinds, pickle_repair, plain_data, taking_apart
from agent_repl.kernel.skills.imports import imported
from agent_repl.kernel.skills.reducers import set_instance
from agent_repl.kernel.skills.snapshot import Snapshot
from agent_repl.kernel.skills.taking_apart import Unstorable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger

SCALARS = frozenset([type(None), bool, int, complex])
SIZED = frozenset([str, bytes, bytearray, list, tuple, dict, set, frozenset])
IMMUTABLE = frozenset([str, bytes, tuple, frozenset, pickle.PickleBuffer])
BYTES_FOR_AN_OBJECT = 32
LARGEST_ORDERED = 10_000  # items of a set whose order is kept
SAMPLE = 20  # items of a large collection that are looked at


class TooLarge(Exception):
    pass


class Pickler(pickle.Pickler):
    """Writes one value, and notes in `snapshot` what it found there.

    With a `limit` in bytes, it skips what is plainly larger and marks the snapshot as `large`.
    """

    def __init__(self, file: Any, ledger: Ledger, limit: float, *, deep: bool = False) -> None:
        super().__init__(file, 5)
        self.snapshot = Snapshot()
        self.mutable: dict[int, object] = {}
        self.unknown: dict[int, Any] = {}  # the user's code that the ledger has no address for
        self.copied = 0  # the id of an object that is copied though an import gives it
        self._ledger = ledger
        self._limit = limit
        self._room = limit / BYTES_FOR_AN_OBJECT
        self._reducers: dict[type, Any] = {}
        self._sets: dict[int, object] = {}
        self._exposed: set[int] = set()  # arrays that a cell holds itself, not through a library
        self._never_shared: set[int] = set()
        self._side_tables: dict[tuple[type, str], None] = {}
        self._is_deep = deep
        self._postponed: list[tuple[object, object]] = []  # objects with a state to set, or check

    def write(self, value: Any, *, parts: bool = False) -> None:
        """With `parts`, the value is a dict of several variables' values.

        A deep pickler writes each instance's attributes after the instance, not inside it.
        """
        for root in value.values() if parts else [value]:
            items = (
                root.values() if type(root) is dict else root if type(root) in {list, tuple} else ()
            )
            self._exposed |= {id(root), *map(id, islice(items, 100))}
        try:
            with warnings.catch_warnings(action="ignore"):
                self.dump(value)
                for owner, name in self._side_tables:
                    if rows := pickle_repair.rows_for(owner, name, self.mutable):
                        self._postponed.append((owner, rows))
                while batch := self._postponed:
                    self._postponed = []
                    self.dump(batch)
                self.dump(None)
        finally:
            self._reducers.clear()  # they refer to the pickler, which would keep the value alive

    def lasting_ids(self) -> set[int]:
        """Of the mutable objects that it wrote, but for those made only for the pickle."""
        self.clear_memo()
        objects, self.mutable = self.mutable, {}
        for identity in list(objects):  # an owner comes before its parts, and so frees them
            if sys.getrefcount(objects[identity]) <= 2:
                del objects[identity]
        return objects.keys() - self._never_shared

    def persistent_id(self, value: Any) -> object:
        self._room -= 1
        if self._room < 0:
            raise TooLarge
        kind = type(value)
        if kind in SCALARS or (kind is str and len(value) < 1000):
            return None
        if kind is float:
            return None if value - value == 0 else _Call(_special_float(value))
        if made := self._ledger.made_by_id.get(id(value)):
            self.snapshot.made[made] = None
            return made.address.name
        if kind in SIZED:
            if kind not in IMMUTABLE:
                if (path := kinds.noted_path(value)) and id(value) != self.copied:
                    return _Call((imported, path))
                self.mutable[id(value)] = value
            each = 1 if kind in {str, bytes, bytearray} else BYTES_FOR_AN_OBJECT
            if len(value) * each > self._limit:
                self.snapshot.large = True
                items = value.values() if kind is dict else value if each > 1 else ()
                return _Call((list, ([*islice(items, SAMPLE)],)))
            if kind is set and len(value) <= LARGEST_ORDERED:
                if id(value) not in self._sets:  # the same stand-in, so that it stays one object
                    self._sets[id(value)] = (it := taking_apart.in_order(value)) and _Call(it)
                return self._sets[id(value)] or None
        return None

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind not in self._reducers:
            self._reducers[kind] = self._reducer_for(kind)
            self.snapshot.classes.add(kind)
            if hasattr(kind, "default_factory") or hasattr(kind, "__next__"):
                self.snapshot.changes_when_read = True
        return self._reducers[kind](value)

    def _reducer_for(self, kind: type) -> Callable[[Any], Any]:
        if kind is _Call:
            return lambda call: call.reduced
        if issubclass(kind, type | FunctionType | ModuleType | CellType):
            return self._code
        if kind is BuiltinFunctionType:
            return lambda _function: NotImplemented
        for base in kind.__mro__ if not kinds.is_users_class(kind) else ():
            self._never_shared.update(id(it) for it in vars(base).values() if type(it) in SIZED)
        if kind in pickle_repair.replaced_classes:
            self._postponed.append((None, f"{kind.__name__}.__class__"))
        self._side_tables |= dict.fromkeys(pickle_repair.side_tables(kind))
        return partial(self._take_apart, _Traits(kind))

    def _take_apart(self, traits: _Traits, value: Any) -> Any:
        if not traits.is_users and id(value) != self.copied and (path := kinds.import_path(value)):
            return imported, path
        if traits.is_index:  # pandas gives one to many frames, and never changes it
            self._never_shared |= _ids_inside(value)
        elif traits.is_mutable or (id(value) in self._exposed and kinds.attributes(value)):
            self.mutable[id(value)] = value
        if traits.may_be_large and (short := self._array(value)):
            return short
        if traits.may_be_altered and (attributes := pickle_repair.attributes_of(value)):
            self._postponed.append((value, attributes))
        if traits.reducer:
            reduced = traits.reducer(value)
            is_instance = traits.by_identity and reduced[-1] is set_instance
            if is_instance and self._is_deep:
                self._postponed.append((value, reduced[2]))
                return reduced[:2]
            return reduced
        fields = kinds.attributes(value)
        is_typing = type(value).__module__ == "typing"
        if (
            getattr(value, "__module__", "") if is_typing else fields.get("__module__")
        ) == "__main__":
            raise Unstorable(f"holds a {type(value).__name__} that no import gives")
        return NotImplemented

    def _code(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            if (scope := self._ledger.scope_of(vars(value))) is not None:
                raise Unstorable(f"holds the module of conversation {scope or 'itself'}")
            return imported, (value.__name__, "")
        if not (path := type(value) is not CellType and kinds.import_path(value)):
            if (
                type(value) is CellType
                or kinds.is_users_class(value)
                or kinds.is_users_function(value)
            ):
                self.unknown[id(value)] = value
                return list, ()
            raise Unstorable(f"holds {value.__qualname__}, which no import gives")
        is_usual = path == (value.__module__, value.__qualname__)
        return NotImplemented if is_usual else (imported, path)

    def _array(self, value: Any) -> Any:
        """A placeholder for an array or a table that is over the limit, or else a view's parts."""
        is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
        is_exposed = is_array and id(value) in self._exposed
        if is_exposed and (view := arrays.as_view(value, self._ledger.global_values)):
            return view
        shape = getattr(value, "shape", None)
        is_known = type(shape) is tuple and all(type(it) is int for it in shape)
        size = 8 * math.prod(shape) if is_known else getattr(value, "nbytes", 0)  # type: ignore[arg-type]
        if type(size) is int and size > self._limit:
            self.snapshot.large = True
            self.snapshot.packages.add(vars(type(value)).get("package") or kinds.package_of(value))
            return list, ()
        return None


class _Traits:
    """What the pickler needs to know of a class, found once."""

    def __init__(self, kind: Any) -> None:
        self.reducer = taking_apart.reducer_for(kind)
        self.is_users = kinds.is_users_class(kind)
        self.by_identity = kind.__hash__ in (None, object.__hash__)
        self.is_mutable = self.is_users or (self.by_identity and "function" not in kind.__name__)
        is_pandas = kinds.package_of(kind) == "pandas"
        self.is_index = is_pandas and any(it.__name__ == "Index" for it in kind.__mro__)
        has_size = hasattr(kind, "shape") or hasattr(kind, "nbytes")
        is_librarys_way = self.reducer in (None, taking_apart.subclass_instance)
        self.may_be_altered = is_librarys_way and pickle_repair.may_alter(kind)
        self.may_be_large = has_size and not self.reducer


def _ids_inside(value: object) -> set[int]:
    found: set[int] = set()
    level = [value]
    for _depth in range(4):
        found.update(map(id, level))
        level = [it for it in gc.get_referents(*level)[:100] if not kinds.is_code(it)]
    return found


class _Call:
    """Pickles as a call, in place of another object."""

    def __init__(self, reduced: tuple[Any, ...]) -> None:
        self.reduced = reduced


class _Buffer(io.BytesIO):
    def __init__(self, limit: int) -> None:
        self._limit = limit

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self._limit:
            raise TooLarge
        return super().write(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


def take(
    value: object, ledger: Ledger, limit: int, *, parts: bool = False, as_copy: bool = False
) -> tuple[Snapshot, list[Any]]:
    """Also return the user's code in it that has no address yet. Takes a bounded time."""
    began = clock.seconds()
    room = limit // BYTES_FOR_AN_OBJECT
    if plain := plain_data.snapshot_of(value, _Buffer(limit), ledger, room):
        return plain, []
    for deep in (False, True):
        pickler = Pickler(buffer := _Buffer(limit), ledger, limit, deep=deep)
        snapshot, pickler.copied = pickler.snapshot, id(value) * as_copy
        try:
            pickler.write(value, parts=parts)
        except TooLarge:
            snapshot.large = True
        except Exception as error:
            snapshot.problem = describe_failure(error)
            if isinstance(error, RecursionError):
                continue
        break
    snapshot.large &= not snapshot.problem
    if not (snapshot.large or snapshot.problem):
        snapshot.data = buffer.getvalue()
        snapshot.digest = sha256(snapshot.data).hexdigest()
    snapshot.mutable = set() if snapshot.problem else pickler.lasting_ids()
    snapshot.seconds = clock.seconds() - began
    return snapshot, list(pickler.unknown.values())


def take_readable(value: object, ledger: Ledger, limit: int) -> tuple[Snapshot, list[Any]]:
    """As `take`, but a pickle that cannot be read is a problem now, and not after the restart."""
    snapshot, unknown = take(value, ledger, limit)
    if snapshot.data and snapshot.classes and not unknown:
        from agent_repl.kernel.skills.trials import why_unreadable
        from agent_repl.kernel.skills.unpickling import read_back

        known = len(pickle_repair.replaced_classes)
        if problem := why_unreadable(snapshot, lambda: take(read_back(snapshot), ledger, limit)[0]):
            return Snapshot(problem=problem), []
        if len(pickle_repair.replaced_classes) > known:  # the pickle must say so
            return take(value, ledger, limit)
    return snapshot, unknown


def describe_failure(error: BaseException) -> str:
    if isinstance(error, Unstorable):
        return str(error)
    if isinstance(error, TypeError) and "cannot pickle '" in str(error):
        return f"holds a {str(error).split(chr(39))[1].rpartition('.')[2]}, which cannot be stored"
    return f"cannot be stored ({type(error).__name__}: {str(error)[:200]})"


def _special_float(value: float) -> tuple[Any, ...]:
    """Code compares these by identity: `x is np.nan`, `np.nan in row`, `distance is INF`."""
    if value is getattr(sys.modules.get("numpy"), "nan", None):
        return imported, ("numpy", "nan")
    if value is math.nan or value > 0:
        return imported, ("math", "nan" if value is math.nan else "inf")
    return float, (repr(value),)
