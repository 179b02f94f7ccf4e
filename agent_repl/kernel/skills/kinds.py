"""Tells kinds of value apart, running none of their code."""

from __future__ import annotations

import io
import sys
from functools import partial
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace

from agent_repl.kernel.cells import statement_of
from agent_repl.kernel.names import PYTHONS_NAMES
from agent_repl.kernel.skills.address import HIDDEN_NAMES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

ATOMS = frozenset([type(None), bool, int, float, complex, str, bytes])
COLLECTIONS = frozenset([list, tuple, set, frozenset])
BUFFERS = (io.StringIO, io.BytesIO)
CODE = (FunctionType, BuiltinFunctionType, type, ModuleType)
RESERVED = PYTHONS_NAMES | HIDDEN_NAMES
SMALL = 2_000  # characters
MOST_CONTENTS = 1_000  # of one value, and a tenth of that from any one collection

_names: dict[str, tuple[int, dict[int, str]]] = {}
_imported: dict[int, tuple[object, tuple[str, str]]] = {}
# The globals of each of the user's modules as its import left them. A stored import means these.
own_modules: dict[str, dict[str, Any]] = {}


def kind_of(value: object) -> type:
    """Its class, to be looked up in a set: `object`, if a metaclass has made that unsafe."""
    kind = type(value)
    return kind if type(kind) is type or is_comparable(kind) else object


def is_comparable(cls: Any) -> bool:
    return not any("__eq__" in vars(base) for base in type(cls).__mro__[:-1])


def is_small_and_plain(value: Any) -> bool:
    """Takes a bounded time, whatever the value."""
    room = SMALL
    pending = [value]
    while pending and room >= 0:
        item = pending.pop()
        kind = kind_of(item)
        if kind in {str, bytes}:
            room -= len(item)
        elif kind in ATOMS:
            room -= item.bit_length() // 3 if kind is int else 0
        elif kind is not dict and kind not in COLLECTIONS:
            return False
        elif (room := room - 8 * len(item) - 2) >= 0:
            pending += [*item, *item.values()] if kind is dict else item
    return room >= 0


def is_immutable(value: object) -> bool:
    """Whether it is an atom or a short tuple of them, so that nothing can be changed through it."""
    if type(value) is tuple and len(value) < 100:
        return all(kind_of(it) in ATOMS for it in value)
    return kind_of(value) in ATOMS


def is_variable(name: object) -> bool:
    """Whether a key of a namespace is the user's, not Python's or the kernel's."""
    return isinstance(name, str) and name.isidentifier() and name not in RESERVED


def is_code(value: object) -> bool:
    return issubclass(type(value), CODE)


def is_light(value: object) -> bool:
    """Whether holding on to it, or showing it, costs next to nothing."""
    return is_code(value) or is_small_and_plain(value)


def contents(value: object) -> list[Any]:
    """It, and what lies in its collections, partials and the user's objects, up to a limit."""
    found: list[Any] = [value]
    for item in found:
        kind, room = kind_of(item), max(MOST_CONTENTS - len(found), 0)
        if kind is dict or kind in COLLECTIONS:
            found += islice(item.values() if kind is dict else item, min(room, MOST_CONTENTS // 10))
        elif kind is partial and room:
            found += [item.func, *item.args]
        elif kind is SimpleNamespace or is_users_class(kind):
            found += islice(attributes(item).values(), room)
    return found


def is_users_class(value: Any) -> bool:
    """A class that a cell made, by a statement or through a function such as `namedtuple`."""
    if not issubclass(type(value), type):
        return False
    # `types` is where make_dataclass() puts them, and `abc` where a call of ABCMeta does.
    return value.__module__ == "__main__" or (
        value.__module__ in ("types", "abc") and import_path(value) is None
    )


def is_users_function(value: object) -> bool:
    return type(value) is FunctionType and id(value.__code__) in statement_of


def package_of(value: Any) -> str:
    """The top-level package that a module, a function, a class or an object's class is from."""
    if isinstance(value, ModuleType):
        return value.__name__.partition(".")[0]
    return str((value if is_code(value) else type(value)).__module__).partition(".")[0]


def users_function(value: object) -> FunctionType | None:
    """The function from a cell that this is, or that it wraps."""
    functions = (layer for layer in layers(value) if type(layer) is FunctionType)
    return next((it for it in functions if it.__globals__.get("__name__") == "__main__"), None)


def is_skill(value: object) -> bool:
    is_partial = any(type(layer) is partial for layer in layers(value))
    return is_partial or is_users_class(value) or users_function(value) is not None


def can_refill(value: object) -> bool:
    """Whether all that it holds can be replaced, while it stays the same object."""
    kind = type(value)
    is_plain = all(it in {list, dict, set, object} or is_users_class(it) for it in kind.__mro__)
    return is_plain and kind is not object


def is_plain_result(value: object) -> bool:
    """Whether a call that gave this was made for its answer, and not to change something."""
    kind = kind_of(value)
    is_data = kind in ATOMS or kind in COLLECTIONS or kind is dict or hasattr(kind, "shape")
    return is_data and value is not None


def is_from_package(value: object) -> bool:
    """Whether its class comes from neither a cell nor the standard library."""
    return package_of(type(value)) not in sys.stdlib_module_names and not is_users_class(
        type(value)
    )


def attributes(value: object) -> dict[str, Any]:
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def keep_quick(value: object) -> None:
    """Python 3.11 is slow to reach an instance's attributes once their dict has been asked for.

    `popitem` gives the dict keys of its own, which wins half of that back.
    """
    is_alone = "threading" not in sys.modules or sys.modules["threading"].active_count() == 1
    if sys.version_info < (3, 12) and is_alone and is_users_class(type(value)):
        (fields := attributes(value))["<spare>"] = None
        fields.popitem()


def note_import(value: object, module: str, name: str) -> None:
    """A cell has taken this object from a module, so it is the module's and is never copied."""
    if kind_of(value) not in ATOMS:
        _imported[id(value)] = value, (module, name)


def forget_import(value: object) -> None:
    _imported.pop(id(value), None)


def note_own_module(module: ModuleType) -> None:
    own_modules[module.__name__] = dict(vars(module))
    _names.pop(module.__name__, None)


def members_of(module: str) -> dict[str, Any]:
    return own_modules.get(module) or (vars(sys.modules[module]) if module in sys.modules else {})


def noted_ids() -> Iterable[int]:
    return _imported.keys()


def noted_path(value: object) -> tuple[str, str] | None:
    return _imported[id(value)][1] if id(value) in _imported else None


def import_path(value: Any) -> tuple[str, str] | None:
    """The module and the dotted name by which an import gives this very object."""
    if id(value) in _imported:
        return _imported[id(value)][1]
    if not is_code(value):
        for module in (type(value).__module__, "sys"):  # such as os.environ and sys.stderr
            if module not in ("__main__", "builtins") and (alias := name_in(module, value)):
                return module, alias
        return None
    name = getattr(value, "__qualname__", None)
    if not isinstance(name, str):
        return None
    module = getattr(value, "__module__", None) or type(value).__module__
    if module != "__main__" and module in sys.modules:
        found: Any = sys.modules[module]
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is value:
            return module, name
    for place in (module, type(value).__module__, "types") if module != "__main__" else ():
        if alias := name_in(place, value):
            return place, alias
    return None


def name_in(module: str, value: object) -> str | None:
    members = members_of(module)
    size, names = _names.get(module, (0, {}))
    if size != len(members):
        names = {id(member): name for name, member in reversed(list(members.items()))}
        _names[module] = len(members), names
    name = names.get(id(value))
    return name if name and members.get(name) is value else None


def layers(value: Any) -> Iterator[object]:
    """A callable, and each that it wraps."""
    for _layer in range(20):
        if not callable(value) or isinstance(value, type):
            return
        yield value
        value = (
            value.__func__ if type(value) is MethodType else attributes(value).get("__wrapped__")
        )
