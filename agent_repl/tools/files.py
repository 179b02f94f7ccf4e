"""Loads the functions of a Python file that the user named."""

import inspect
import sys
import traceback
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agent_repl.errors import UsageError
from agent_repl.tools.trust import TrustedFiles


def functions_in(path: Path, trusted: TrustedFiles) -> dict[str, Callable[..., Any]]:
    """Those named in `__all__`, or else the public ones that the file itself defines."""
    if trusted.is_writable(path):
        trusted.vouch_for(path)
    elif str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = _run(path, trusted.read(path))
    names = vars(module)
    chosen = names.get("__all__") or [
        name
        for name, value in names.items()
        if getattr(value, "__module__", None) == module.__name__
        and not (name.startswith("_") or inspect.isclass(value))
    ]
    functions = {name: names[name] for name in chosen if callable(names.get(name))}
    if not functions:
        raise UsageError(f"{path} defines no public function.")
    return functions


def _run(path: Path, source: bytes) -> types.ModuleType:
    # Not imported: that would read it again, or take bytecode that code left beside it.
    module = types.ModuleType(f"agent_repl_tools_{zlib.crc32(bytes(path)):08x}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise UsageError(f"Cannot load {where}: {type(error).__name__}: {error}") from None
    return module
