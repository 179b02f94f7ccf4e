"""Moves a job's function to a new Python process, for libraries that do not survive a fork."""

from __future__ import annotations

import builtins
import os
import pickle
import socket
import sys
from collections.abc import Callable
from typing import IO, Any

from agent_repl.kernel.display import show
from agent_repl.kernel.job_results import run_function

HELPERS = "agent_repl.kernel.helpers"  # by name, as that module imports this one
# By its file, as the sandbox may not let the folder above the package be listed.
PACKAGE = os.path.abspath(f"{__file__}/../../__init__.py")
MAIN = f"""import sys; from importlib import util
spec = util.spec_from_file_location("agent_repl", {PACKAGE!r})
spec.loader.exec_module(sys.modules.setdefault(spec.name, util.module_from_spec(spec)))
from agent_repl.kernel.job_process import main; main(*sys.argv[1:])"""


def pack(work: Callable[[], Any], file: IO[bytes]) -> None:
    """In the kernel: write the function, with the values that it names, and the host's helpers."""
    import cloudpickle  # type: ignore[import-untyped]

    classes: dict[str, type] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: object) -> None:
            if isinstance(part, type) and part.__module__ == "__main__":
                classes[part.__qualname__] = part

    helpers = {name: it for name, it in vars(builtins).items() if type(it).__module__ == HELPERS}
    pickle.dump((sys.path, helpers), file)
    try:
        (pickler := Pickler(file)).dump(work)
        pickler.dump(dict(classes))
    except Exception as error:
        raise TypeError(
            f"A job that uses polars gets copies of the values that it names, but: {error}. "
            "Make that value inside the function."
        ) from None
    file.seek(0)


def become(file: IO[bytes], name: str, line: socket.socket, switchboard: socket.socket) -> None:
    """In the forked copy: run `main` in its place."""
    numbers = [it.fileno() for it in (file, line, switchboard)]
    for number in numbers:
        os.set_inheritable(number, True)
    os.execv(sys.executable, [sys.executable, "-Puc", MAIN, name, *map(str, numbers)])


def main(name: str, *descriptors: str) -> None:
    file, line, switchboard = numbers = [*map(int, descriptors)]
    for number in numbers:
        os.set_inheritable(number, False)

    def work() -> Any:
        with open(file, "rb") as packed:
            sys.path[:], helpers = pickle.load(packed)
            vars(builtins).update(helpers, show=show)
            function = (unpickler := pickle.Unpickler(packed)).load()
            # So that instances go back by their class's name, and get the cell's own class.
            vars(sys.modules["__main__"]).update(unpickler.load())
        return function()

    run_function(work, name, socket.socket(fileno=line), socket.socket(fileno=switchboard))
