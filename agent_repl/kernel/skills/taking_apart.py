"""Takes apart the common objects that pickle cannot, or that it would spoil."""

from __future__ import annotations

import _thread
import copyreg
import gc
import io
import sys
import weakref
from ast import literal_eval
from collections import defaultdict
from types import MappingProxyType, MethodType

from agent_repl.kernel.skills import arrays, kinds, orm
from agent_repl.kernel.skills.reducers import (
    cached,
    closed_file,
    context_variable,
    database_row,
    geometries,
    geometry_array,
    made_by_base,
    named_row,
    set_each,
    set_instance,
    spacious_set,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Reduced = tuple[Any, ...]

RECONSTRUCTOR = copyreg._reconstructor  # type: ignore[attr-defined]
BASES = (list, dict, set, frozenset, tuple, str, bytes, int, float, BaseException, object)
STATELESS = ("builtins", "abc", "collections.abc", "typing")
PICKLING = {"__reduce__", "__reduce_ex__", "_member_map_"}  # an enum has its own way too
# Pickle keeps only a logger's name, and a parser compares its texts with argparse's by identity.
SPOILED = ("Logger", "ArgumentParser")
POINTERS = ("c_void_p", "c_char_p", "c_wchar_p")  # pickle takes the address in a subclass's
FORMULA_WORDS = ("C", "I", "Q", "Treatment", "Sum", "reference", "center", "standardize", "scale")
QUOTED = r"""'[^']*'|"[^"]*\""""
SLOT_SIZE = 16  # bytes, in the table of a set


class Unstorable(Exception):
    """An object cannot be copied. The text goes on from the name of its variable."""


def reducer_for(kind: type) -> Callable[[Any], Reduced] | None:
    """None where the class's own way of pickling is right."""
    usual = _usual_reducer(kind)
    if orm.is_mapped(kind):
        return lambda row: orm.as_reference(row) or (usual(row) if usual else row.__reduce_ex__(5))
    return usual


def _usual_reducer(kind: type) -> Callable[[Any], Reduced] | None:
    if reducer := REDUCERS.get(f"{kind.__module__}.{kind.__qualname__}"):
        return reducer
    if issubclass(kind, getattr(sys.modules.get("shapely"), "Geometry", ())):
        return _geometry
    if _inherits_defaultdicts_way(kind):
        return _default_dict
    if any(base.__name__ in SPOILED and not kinds.is_users_class(base) for base in kind.__mro__):
        return _refuse
    if any(base.__name__ in POINTERS and base.__module__ == "ctypes" for base in kind.__mro__):
        return _refuse
    if kinds.is_users_class(kind):
        return _instance if is_all_users(kind) else subclass_instance
    if issubclass(kind, io.IOBase):
        return _file
    if issubclass(kind, tuple) and hasattr(kind, "_fields") and not kinds.import_path(kind):
        return lambda row: (named_row, (kind.__name__, row._fields, tuple(row)))
    # A session or a connection is known to its library, and a copy of one would not be.
    is_resource = hasattr(kind, "rollback") or (
        hasattr(kind, "close") and hasattr(kind, "__exit__")
    )
    # A finaliser frees something for which the object has only an address or a name.
    is_resource |= hasattr(kind, "__del__") and kind.__module__ not in kinds.own_modules
    has_own_way = any(vars(it).keys() & {"__getstate__", *PICKLING} for it in kind.__mro__[:-1])
    return _refuse if is_resource and not has_own_way else None


def is_all_users(kind: type) -> bool:
    """Whether a class has no state but attributes, and that of one built-in type."""
    others = [base for base in kind.__mro__ if base.__module__ == "builtins" and base not in BASES]
    if any("__reduce__" in vars(base) or not issubclass(base, BaseException) for base in others):
        return False
    return all(it.__module__ in STATELESS or kinds.is_users_class(it) for it in kind.__mro__)


def instance_state(value: Any) -> tuple[Any, Any]:
    """A copy, one level deep, of its attributes and of its items if it is a collection."""
    state: Any = object.__getstate__(value)
    variables, slots = state if type(state) is tuple else (state, {})
    if isinstance(value, BaseException):
        slots = slots | {"args": value.args}
    bases: Any = [base for base in (list, dict, set) if isinstance(value, base)]
    contents = (
        (dict(dict.items(value)) if bases[0] is dict else [*bases[0].__iter__(value)])
        if bases
        else None
    )
    return (variables and dict(variables), slots), contents


def in_order(items: set[Any]) -> Reduced | None:
    """For a set whose table has grown for items that it no longer has, which changes its order."""
    listed = list(items)
    if any(type(it) not in kinds.ATOMS for it in listed) or list(set(listed)) == listed:
        return None
    return spacious_set, (listed, (items.__sizeof__() - set().__sizeof__()) // SLOT_SIZE)


def _refuse(value: object) -> Reduced:
    raise Unstorable(f"holds a {type(value).__name__}, whose state cannot be stored")


def _instance(value: Any) -> Reduced:
    """As it is. Its own methods for pickling may leave things out, or run its `__init__` again."""
    base: Any = next(base for base in BASES if isinstance(value, base))
    given: Any = ()
    if base in (frozenset, tuple):
        given = list(base.__iter__(value))
    elif base in (str, bytes, int, float):
        [given] = base.__getnewargs__(value)
    return (
        RECONSTRUCTOR,
        (type(value), base, given),
        instance_state(value),
        None,
        None,
        set_instance,
    )


def _inherits_defaultdicts_way(kind: type) -> bool:
    own = (it for it in kind.__mro__ if vars(it).keys() & {"__getstate__", *PICKLING})
    return kind is not defaultdict and next(own) is defaultdict


def _default_dict(value: Any) -> Reduced:
    """Its base would call the subclass with the wrong arguments, and leave out its attributes."""
    (variables, slots), _contents = instance_state(value)
    state = (variables, slots | {"default_factory": value.default_factory}), dict(dict.items(value))
    return RECONSTRUCTOR, (type(value), dict, ()), state, None, None, set_instance


def _model_data(data: Any) -> Reduced:
    """statsmodels runs a model's formula again as it reads it, where no cell's names are seen."""
    import re

    formula, columns = vars(data).get("formula"), getattr(vars(data).get("frame"), "columns", ())
    names = re.findall(r"(?<![\w.])[^\W\d]\w*", re.sub(QUOTED, "", str(formula or "")))
    if set(names) - {*map(str, columns), *FORMULA_WORDS}:
        raise Unstorable("holds a model whose formula uses a cell's names")
    return tuple(data.__reduce_ex__(5))


def _geometry(geometry: Any) -> Reduced:
    shapely = sys.modules["shapely"]
    if not (grid_size := float(shapely.get_precision(geometry))) > 0:
        return tuple(geometry.__reduce_ex__(5))
    return geometries, (shapely.to_wkb(geometry, include_srid=True), grid_size)


def _geometry_array(array: Any) -> Reduced:
    """GeoPandas stores all of a column at once, and leaves out each geometry's SRID too."""
    shapely, data = sys.modules["shapely"], array._data
    grid_sizes = sys.modules["numpy"].nan_to_num(shapely.get_precision(data))
    if not (grid_sizes.any() or (shapely.get_srid(data) > 0).any()):
        return tuple(array.__reduce_ex__(5))
    wkb = shapely.to_wkb(data, include_srid=True)
    return geometry_array, (type(array), wkb, grid_sizes, array.crs)


def _response(response: Any) -> Reduced:
    """Pickling would read the rest of a stream, which the cell means to read and may never end."""
    return tuple(response.__reduce_ex__(5)) if response._content_consumed else _refuse(response)


def subclass_instance(value: Any) -> Reduced:
    """A library may have it made by calling its class, which would run the user's `__init__`."""
    kind, reduced = type(value), value.__reduce_ex__(5)
    if isinstance(reduced, str):
        return _refuse(value)
    own_ways = (vars(it).keys() & PICKLING for it in kind.__mro__ if kinds.is_users_class(it))
    if reduced[0] is kind and kinds.is_users_function(kind.__init__) and not any(own_ways):
        return made_by_base, (kind, reduced[1]), *reduced[2:]
    return tuple(reduced)


def _file(file: Any) -> Reduced:
    """`with open(...) as file` leaves a closed one behind."""
    if file.closed:
        return closed_file, (getattr(file, "name", None),)
    if type(file).__module__ != "_io" or not hasattr(file, "getvalue"):
        return _refuse(file)
    return tuple(file.__reduce_ex__(5))


def _view(view: Any) -> Reduced:
    return getattr(dict, type(view).__name__.removeprefix("dict_")), tuple(gc.get_referents(view))


def _cache(wrapper: Any) -> Reduced:
    settings, results = wrapper.cache_parameters(), _cached_results(wrapper)
    own = {name: it for name, it in vars(wrapper).items() if not name.startswith(("cache_", "__"))}
    arguments = wrapper.__wrapped__, settings["maxsize"], settings["typed"], results
    return cached, arguments, own or None


def _cached_results(wrapper: Any) -> list[tuple[tuple[Any, ...], dict[str, Any], Any]]:
    """The arguments, keywords and result of each. They show only to the garbage collector."""
    parts = gc.get_referents(wrapper)
    size, settings = wrapper.cache_info().currsize, wrapper.cache_parameters()
    table = next(
        part for part in reversed(parts) if type(part) is dict and part is not vars(wrapper)
    )
    pairs = list(table.items())
    if settings["maxsize"] is not None and size:
        links = [part for part in parts[1:] if part is not type(pairs[0][1])][: 2 * size]
        pairs = list(zip(links[::2], links[1::2], strict=True))
    if len(table) != size or any(key not in table for key, _result in pairs):
        raise Unstorable("holds a cache that cannot be read")
    return [(*_arguments(key, settings["typed"]), result) for key, result in pairs]


def _arguments(key: Any, typed: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A cache's key is the arguments, a mark, the keywords and their values, and their types."""
    if type(key) is not tuple:
        return (key,), {}
    mark = next((place for place, item in enumerate(key) if type(item) is object), None)
    if mark is None:
        return key[: len(key) // 2] if typed else key, {}
    keywords = (len(key) - 2 * mark - 1) // 3 if typed else (len(key) - mark - 1) // 2
    named = key[mark + 1 : mark + 1 + 2 * keywords]
    return key[:mark], dict(zip(named[::2], named[1::2], strict=True))


def _method(method: MethodType) -> Reduced:
    function, owner = method.__func__, method.__self__
    # The owner may have been given another method of that name, such as one that wraps this.
    if kinds.is_users_function(function) or kinds.import_path(function):
        return MethodType, (function, owner)
    return getattr, (owner, function.__name__)


def _lock(lock: Any) -> Reduced:
    if repr(lock).startswith("<locked"):
        raise Unstorable("holds a lock that is held")
    maker = "RLock" if "RLock" in type(lock).__name__ else "allocate_lock"
    return vars(_thread)[maker], ()


def _context_variable(variable: Any) -> Reduced:
    from contextvars import Context, copy_context

    try:
        defaults = [Context().run(variable.get)]
    except LookupError:
        defaults = []
    values = [variable.get()] if variable in copy_context() else []
    return context_variable, (variable.name, defaults, values)


def _weak_reference(reference: Any) -> Reduced:
    """A dead one is left to be made again by its statement."""
    is_proxy = type(reference) is not weakref.ReferenceType
    target = reference.__repr__.__self__ if is_proxy else reference()
    if target is None or (not is_proxy and reference.__callback__):
        return _refuse(reference)
    return weakref.proxy if is_proxy else weakref.ref, (target,)


def _weak_mapping(mapping: Any) -> Reduced:
    return type(mapping), (), None, None, iter(mapping.items())


def _query_plan(plan: Any) -> Reduced:
    """polars would copy a cell's function, which would then no longer see its globals."""
    reduced = plan.__reduce_ex__(5)
    if type(state := reduced[2]) is bytes and b"cloudpickle" in state and b"__main__" in state:
        return _refuse(plan)
    return tuple(reduced)


REDUCERS: dict[str, Callable[[Any], Reduced]] = {
    **{f"builtins.dict_{part}": _view for part in ("keys", "values", "items")},
    "builtins.method": _method,
    "builtins.property": lambda it: (property, (it.fget, it.fset, it.fdel, it.__doc__)),
    "builtins.classmethod": lambda it: (classmethod, (it.__func__,)),
    "builtins.staticmethod": lambda it: (staticmethod, (it.__func__,)),
    "builtins.mappingproxy": lambda it: (MappingProxyType, tuple(gc.get_referents(it))),
    "collections.Counter": lambda it: (type(it), (), vars(it) or None, None, iter(it.items())),
    "functools._lru_cache_wrapper": _cache,
    **{f"weakref.{it}Type": _weak_reference for it in ("Reference", "Proxy", "CallableProxy")},
    "_weakrefset.WeakSet": lambda it: (type(it), (list(it),)),
    "weakref.WeakKeyDictionary": _weak_mapping,
    "weakref.WeakValueDictionary": _weak_mapping,
    # From Python 3.14 on, only its repr tells where it stands.
    "itertools.count": lambda it: (type(it), literal_eval(f"{repr(it)[5:-1]},)")),
    "_struct.Struct": lambda it: (type(it), (it.format,)),
    "_thread.lock": _lock,
    "_thread.RLock": _lock,
    "_thread._local": lambda it: (type(it), (), dict(it.__dict__) or None, None, None, set_each),
    "_contextvars.ContextVar": _context_variable,
    "sqlite3.Row": lambda it: (database_row, (it.keys(), tuple(it))),
    "polars.lazyframe.frame.LazyFrame": _query_plan,
    "polars.expr.expr.Expr": _query_plan,
    "sqlalchemy.orm.state.InstanceState": orm.tracker_of_row,
    "statsmodels.base.data.PandasData": _model_data,
    "statsmodels.base.data.PatsyData": _model_data,
    "requests.models.Response": _response,
    "geopandas.array.GeometryArray": _geometry_array,
    "numpy.memmap": arrays.mapped_array,
}
