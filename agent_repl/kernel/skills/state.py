"""The state of an object that is made again: the part of it that is data, and so is stored."""

from __future__ import annotations

import sys
from contextlib import suppress
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType

from agent_repl.kernel.skills import kinds, orm, reducers, taking_apart
from agent_repl.kernel.skills.places import ABSENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from agent_repl.kernel.skills.places import Made

FUNCTION_FIELDS = ("name", "qualname", "doc", "defaults", "kwdefaults", "dict")
METHODS = frozenset([classmethod, staticmethod])
DESCRIPTORS = (property, GetSetDescriptorType, MemberDescriptorType)
ORDINARY_METACLASSES = ("builtins", "abc", "__main__")
MACHINERY = ("_abc_impl", "_fields", "_field_defaults", "_is_protocol", "model_config")
DELETED = "__deleted__"


def whole_state(made: Made) -> dict[str, Any]:
    """A copy, one level deep, of everything that `set_state` can change."""
    value = made.value
    if made.kind == "function":
        fields = {name: getattr(value, f"__{name}__") for name in FUNCTION_FIELDS}
        if "step" not in made.form:
            fields["annotations"] = _annotations(value)
        return {name: dict(it) if type(it) is dict else it for name, it in fields.items()}
    if made.kind == "cell":
        return {} if _is_empty(value) else {"contents": value.cell_contents}
    if made.kind == "class":
        return _class_attributes(value)
    if made.kind == "container" and type(value) in kinds.BUFFERS:
        return {"buffer": None if value.closed else value.__getstate__()}
    if made.kind == "container":
        return {"contents": taking_apart.instance_state(value)}
    return {}


def note_as_made(made: Made, *, is_repeatable: bool) -> None:
    """Note what making it gives. Unless `is_repeatable`, its data may come out otherwise."""
    if made.kind == "class" or (made.kind == "function" and "step" in made.form):
        made.as_made = whole_state(made)
        for name, value in list(made.as_made.items()) if not is_repeatable else ():
            if not (callable(value) or hasattr(type(value), "__get__")):
                del made.as_made[name]
    elif made.kind == "function":
        bare = FunctionType(made.value.__code__, {}, None, None, made.value.__closure__)
        made.as_made = {name: getattr(bare, f"__{name}__") for name in FUNCTION_FIELDS}


def stored_state(made: Made) -> dict[str, Any]:
    """What must be set on it after it has been made again."""
    if is_duckdb(made.value):
        from agent_repl.kernel.skills.duck import connection_state

        return connection_state(made.value)
    if orm.is_session(made.value):
        if made.is_backed and orm.has_flushed(made.value):
            raise taking_apart.Unstorable("holds a session with changes that are not committed")
        return orm.session_state(made.value)
    if is_database(made.value):
        from agent_repl.kernel.skills.databases import database_state

        return database_state(made.value)
    if is_cursor(made.value) and "used" in made.overlaid:
        from agent_repl.kernel.skills.databases import cursor_state

        return cursor_state(made.value)
    if made.kind == "library":
        public = public_data(made.value) if made.overlaid else {}
        return {name: public[name] for name in sorted(made.overlaid) if name in public}
    state = whole_state(made)
    kept = {
        name: value
        for name, value in state.items()
        if not _is_as_made(value, made.as_made.get(name, ABSENT), made, name)
    }
    if deleted := [name for name in made.as_made if name not in state]:
        kept[DELETED] = deleted
    return kept


def set_state(made: Made, state: dict[str, Any], *, whole: bool = False) -> str:
    """With `whole`, the state is from `whole_state`, and what it lacks is removed.

    Return what may still differ about the object, if anything.
    """
    value = made.value
    if is_duckdb(value):
        from agent_repl.kernel.skills.duck import set_connection_state

        return set_connection_state(value, state)
    if is_cursor(value) and "used" in state:
        from agent_repl.kernel.skills.databases import set_cursor_state

        return set_cursor_state(value, state)
    if orm.is_session(value) and "rows" in state:
        orm.set_session_state(value, state)
    elif is_database(value):
        from agent_repl.kernel.skills.databases import set_database_state

        set_database_state(value, state)
    elif made.kind == "function":
        for name, item in state.items():
            setattr(value, f"__{name}__", item)
    elif made.kind == "cell" and state:
        value.cell_contents = state["contents"]
    elif made.kind == "container" and "buffer" in state:
        if state["buffer"] is None:
            value.close()
        elif not value.closed:
            value.__setstate__(state["buffer"])
    elif made.kind == "container":
        kinds.attributes(value).clear()
        reducers.set_instance(value, state["contents"])
    elif made.kind == "class":
        extra = _class_attributes(value).keys() - state.keys() if whole else ()
        for name in (*state.get(DELETED, ()), *extra):
            with suppress(AttributeError):
                type.__delattr__(value, name)
        for name, item in state.items():
            if name != DELETED and vars(value).get(name, ABSENT) is not item:
                type.__setattr__(value, name, item)
    else:
        for name, item in state.items():
            _set_public(value, name, item)
    return ""


def public_data(value: object) -> dict[str, Any]:
    """The public attributes that hold plain data, which a cell could have set itself.

    A property counts if it only gives another attribute. One that did more might change the object.
    """
    from collections.abc import Collection

    fields = kinds.attributes(value)
    found = {name: it for name, it in fields.items() if name[:1] != "_"}
    for base in type(value).__mro__:
        for name, member in list(vars(base).items()):
            if name[:1] != "_" and type(member) is property and member.fset:
                names = getattr(getattr(member.fget, "__code__", None), "co_names", [""])
                with suppress(Exception):
                    if all(it in fields for it in names):
                        found[name] = getattr(value, name)
    return {
        name: it
        for name, it in found.items()
        if type(it) in kinds.ATOMS or isinstance(it, Collection) or kinds.is_users_class(type(it))
    }


def complete_class(cls: Any, namespace: dict[str, Any]) -> None:
    """pydantic finishes a model on first use, from `__main__`, which may now be another scope."""
    if vars(cls).get("__pydantic_complete__") is False:
        with suppress(Exception):
            cls.model_rebuild(_types_namespace=namespace)


def is_made_by_library(cls: type) -> bool:
    """Whether a library keeps things of its own on the class, as for a model or a table."""
    return type(cls).__module__ not in ORDINARY_METACLASSES or any(
        kinds.package_of(base) not in sys.stdlib_module_names and not kinds.is_users_class(base)
        for base in cls.__mro__
    )


def is_database(value: object) -> bool:
    """Whether it is a connection whose data is in a file or else in its stored state."""
    return is_sqlite(value) or is_duckdb(value)


def is_sqlite(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("sqlite3"), "Connection", ()))


def is_cursor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("sqlite3"), "Cursor", ()))


def is_duckdb(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("duckdb"), "DuckDBPyConnection", ()))


def _set_public(value: Any, name: str, item: Any) -> None:
    """A collection is changed in place, since the object's other parts may hold it too."""
    present = getattr(value, name, None)
    if type(present) is type(item) and type(item) in {list, dict, set}:
        reducers.refill(present, item)
    else:
        setattr(value, name, item)


def _is_as_made(value: Any, first: Any, made: Made, name: str) -> bool:
    """Whether making the object gives this, and nothing inside it can have changed since."""
    if made.kind == "function" and name == "annotations":
        return not value
    if made.kind == "function" and type(value) is dict:  # a copy
        same = type(first) is dict and list(map(id, value.values())) == list(
            map(id, first.values())
        )
        return same and all(map(_is_fixed, value.values()))
    return (value is first or (type(value) is str and value == first)) and _is_fixed(value)


def _is_fixed(value: Any) -> bool:
    kind: Any = type(value)
    if kind in {tuple, frozenset}:
        return all(map(_is_fixed, value))
    if kind in METHODS:
        return _is_fixed(value.__func__)
    if kinds.is_users_function(value):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        parts = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        parts += [it for name, it in vars(value).items() if name[:2] != "__"]
        return all(name == "__class__" for name, _cell in cells) and all(map(_is_fixed, parts))
    if issubclass(kind, type):
        return not kinds.is_users_class(value)
    if kind in kinds.ATOMS or kind is FunctionType or issubclass(kind, DESCRIPTORS):
        return True
    if kind.__name__ == "_lru_cache_wrapper" or kinds.is_users_class(kind):
        return False
    # A library's descriptor, such as a column, belongs to the class that the library made.
    return hasattr(kind, "__get__") or kind.__hash__ not in (None, object.__hash__)


def _class_attributes(cls: type) -> dict[str, Any]:
    """Its methods and its data, without what Python or a library keeps there."""
    members = vars(cls).get("_member_map_", {})
    by_library = is_made_by_library(cls)

    def is_users(name: str, value: Any) -> bool:
        if kinds.is_users_function(value.__func__ if type(value) in METHODS else value):
            return name != "__annotate_func__"  # its closure holds the whole namespace
        if name in MACHINERY or name in members or (name[0] == "_" and name[-1] == "_"):
            return False
        return not by_library or not (name[0] == "_" or _is_librarys(value, cls))

    return {name: value for name, value in list(vars(cls).items()) if is_users(name, value)}


def _is_librarys(value: Any, cls: type) -> bool:
    """A table of the library's own objects is too: copies of those would be strangers to it."""
    if type(value) not in (list, dict, set) or not value:
        return kinds.is_from_package(value)
    first = next(iter(value.values() if type(value) is dict else value))
    makers = map(kinds.package_of, (type(cls), *cls.__mro__))
    return kinds.is_from_package(first) and kinds.package_of(type(first)) in makers


def _annotations(function: Any) -> Any:
    """From Python 3.14 on they are worked out on demand, and may name what is not defined."""
    if not getattr(function, "__annotate__", None):
        return function.__annotations__
    library = __import__("annotationlib")
    try:
        return library.call_annotate_function(function.__annotate__, library.Format.VALUE)
    except Exception:
        return library.get_annotations(function, format=library.Format.STRING)


def _is_empty(cell: CellType) -> bool:
    try:
        _ = cell.cell_contents
    except ValueError:
        return True
    return False
