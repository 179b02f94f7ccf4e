"""The checks that run at each attribute under `--sandbox restricted`.

A cell can do as it likes with its own classes and their instances. Of a library's objects it gets
the public attributes, and it cannot change a library's modules, classes or functions.
"""

from __future__ import annotations

import builtins
import importlib
import sys
from types import CodeType, FrameType, FunctionType, ModuleType

from RestrictedPython.transformer import INSPECT_ATTRIBUTES

from agent_repl.kernel.policy import Refused
from agent_repl.kernel.strict_modules import check_member, check_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SPECIAL = """
    name qualname doc module class version members annotations slots dict wrapped cause context
    traceback notes init new post_init init_subclass set_name class_getitem setattr call repr str
    format bytes bool int float index hash len iter next reversed contains getitem setitem delitem
    missing enter exit aenter aexit aiter anext await eq ne lt le gt ge neg pos abs round add sub
    mul matmul truediv floordiv mod pow and or xor radd rsub rmul iadd isub imul copy deepcopy
"""
SPECIAL = frozenset(f"__{name}__" for name in _SPECIAL.split())
FRAME_GETTERS = frozenset(["_getframe", "_current_frames", "currentframe"])
# Those of a named tuple, and the one that restores a time zone.
HARMLESS = frozenset(["_asdict", "_field_defaults", "_fields", "_make", "_replace", "_unpickle"])
WITHHELD_BUILTINS = ("breakpoint", "compile", "eval", "exec", "globals", "help", "locals")
GUARDED_BUILTINS = frozenset([*WITHHELD_BUILTINS, "delattr", "getattr", "setattr", "vars"])


def check_name(name: str) -> None:
    is_special = name.startswith("__") and name.endswith("__")
    if name in INSPECT_ATTRIBUTES or name in FRAME_GETTERS or (is_special and name not in SPECIAL):
        raise Refused(f"The restricted sandbox does not offer the attribute {name}.")


def check_import(module: str, name: str) -> None:
    """`from MODULE import NAME`, where the name may be `*`."""
    check_module(module)
    try:
        members = vars(importlib.import_module(module))
    except ImportError:
        return  # the statement fails in the same way, where the cell can catch it
    public = members.get("__all__") or [member for member in members if member[0] != "_"]
    for member in public if name == "*" else [name]:
        check_member(module, member)
        if member in members:
            vet(members[member])
        elif member not in public and "__path__" in members:
            check_module(f"{module}.{member}")


def read(owner: Any, name: str) -> Any:
    """Return `owner`, if a cell may read this attribute of it."""
    if isinstance(owner, ModuleType):
        check_member(owner.__name__, name)
    elif name[0] == "_":
        _check_private(owner, name)
    elif name == "obj" and isinstance(owner, AttributeError):
        raise Refused("The restricted sandbox does not offer AttributeError.obj.")
    return owner


def write(owner: Any, name: str) -> Any:
    """Return `owner`, if a cell may set or delete this attribute of it."""
    shared = isinstance(owner, ModuleType | type | FunctionType)
    if (shared or name[0] == "_") and not _is_own(owner):
        raise Refused(f"The restricted sandbox does not let a cell change a library's {name}.")
    return owner


def vet(value: Any) -> Any:
    """Return the value, or its guarded twin."""
    if id(value) in _TWINS:
        return _TWINS[id(value)]
    if isinstance(value, _SENSITIVE):
        if not isinstance(value, ModuleType):
            raise Refused("The restricted sandbox does not offer frames or code objects.")
        check_module(value.__name__)
    return value


def _check_private(owner: Any, name: str) -> None:
    if name == "__setattr__":
        if owner is not object:
            write(owner, name)
        return
    is_public = name in HARMLESS or (name in SPECIAL and name != "__dict__")
    if not (is_public or _is_own(owner)) or (name == "__dict__" and isinstance(owner, type)):
        raise Refused(f"The restricted sandbox does not offer a library's private {name}.")


def _is_own(value: Any) -> bool:
    """Whether a cell or a skill defined it or its class. Their modules come from no import."""
    if type(value) is super:
        value = value.__self__  # type: ignore[attr-defined]
    if isinstance(value, ModuleType):
        return False
    maker = value if isinstance(value, type | FunctionType) else type(value)
    return getattr(sys.modules.get(maker.__module__), "__spec__", None) is None


def _attribute(name: Any) -> str:
    plain = str.__str__(name)  # a subclass could pose as another name
    check_name(plain)
    if not plain:
        raise AttributeError("An attribute's name cannot be empty.")
    return plain


def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    name = _attribute(name)
    return vet(getattr(read(owner, name), name, *default))


def _setattr(owner: Any, name: str, value: Any, /) -> None:
    name = _attribute(name)
    setattr(write(owner, name), name, value)


def _object_setattr(owner: Any, name: str, value: Any, /) -> None:
    name = _attribute(name)
    object.__setattr__(write(owner, name), name, value)


def _delattr(owner: Any, name: str, /) -> None:
    name = _attribute(name)
    delattr(write(owner, name), name)


def _vars(owner: Any, /) -> Any:
    return vars(read(owner, "__dict__"))


def _withheld(name: str) -> Any:
    def refuse(*_args: Any, **_kwargs: Any) -> None:
        raise Refused(f"The restricted sandbox does not offer {name}().")

    return refuse


_SENSITIVE = (ModuleType, FrameType, CodeType)
_TWINS: dict[int, Any] = {
    id(getattr): _getattr,
    id(setattr): _setattr,
    id(delattr): _delattr,
    id(vars): _vars,
    id(object.__setattr__): _object_setattr,
}
_TWINS |= {
    id(vars(builtins)[name]): _withheld(name)
    for name in WITHHELD_BUILTINS
    if name in vars(builtins)
}
