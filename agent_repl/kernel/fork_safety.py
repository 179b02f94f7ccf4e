"""A forked copy has none of a library's native threads, and would wait for them for ever."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from types import FunctionType, ModuleType

from agent_repl.kernel import effects
from agent_repl.kernel.names import nested_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OMP_PAUSE_SOFT = 1
POLARS = (
    "A job cannot use polars once the kernel has imported it, as a copy lacks its threads. "
    "Save the code as a script and start that as a command, or give the cell a longer timeout."
)


def prepare_to_fork(function: object, arguments: list[object], refusal: str = POLARS) -> None:
    """Raise if the copy could not call this function."""
    if "polars" in sys.modules and _reaches("polars", [function, *arguments]):
        raise RuntimeError(refusal)
    with suppress(OSError), effects.unguarded(), open("/proc/self/maps") as maps:
        for path in {line[line.index("/") : -1] for line in maps if "/libgomp" in line}:
            import ctypes

            with suppress(OSError, AttributeError):  # OpenMP makes new threads when it needs them
                ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all(OMP_PAUSE_SOFT)


def _reaches(package: str, values: list[Any]) -> bool:
    """Whether one of these is the package's, or is a cell's function that names such a value."""
    seen = set(map(id, values))
    for value in values:
        module = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
        if isinstance(value, FunctionType):
            module = value.__module__ or ""
        if module.partition(".")[0] == package:
            return True
        if isinstance(value, FunctionType) and value.__code__.co_filename.startswith("<"):
            names = {name for code in nested_code(value.__code__) for name in code.co_names}
            if package in names:
                return True
            named = [value.__globals__[name] for name in names if name in value.__globals__]
            values += [it for it in named if id(it) not in seen]
            seen.update(map(id, named))
    return False
