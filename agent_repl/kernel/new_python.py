"""Moves a job or a sub-agent to a new Python process, for libraries that do not survive a fork.

The new process gets pickled values. It cannot restore skills, so a forked copy of the kernel stays
beside it and sends those that it asks for, as the kernel does for `multiprocessing`'s workers.
"""

from __future__ import annotations

import builtins
import os
import pickle
import signal
import socket
import sys
import tempfile
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from multiprocessing import current_process
from multiprocessing.connection import Listener
from multiprocessing.util import get_temp_dir
from typing import IO, Any, NoReturn

from agent_repl.kernel import channel, fork_safety, workers
from agent_repl.kernel.libraries import adapt_libraries
from agent_repl.kernel.skills.service import Service
from agent_repl.kernel.subagents import skill_lookup
from agent_repl.kernel.worker_main import Definitions

# By name, as those modules import this one.
HELPERS_ARE_FROM = [f"agent_repl.kernel.{it}" for it in ("helpers", "display", "jobs", "subagents")]
# By its file, as the sandbox may not let the folder above the package be listed.
PACKAGE = os.path.abspath(f"{__file__}/../../__init__.py")
MAIN = f"""import sys; from importlib import util
spec = util.spec_from_file_location("agent_repl", {PACKAGE!r})
spec.loader.exec_module(sys.modules.setdefault(spec.name, util.module_from_spec(spec)))
from agent_repl.kernel.new_python import main; main(*sys.argv[1:])"""

# Gives the packed value, and the cells' classes in it by the ids that they have in the kernel.
Unpack = Callable[[], tuple[Any, dict[int, type]]]


def pack(entry: Callable[..., object], value: object, reason: str) -> IO[bytes]:
    """In the kernel. The new process will call `entry` with an `Unpack`, and what `become` adds."""
    classes: dict[int, type] = {}

    class Pickler(workers.Pickler):
        def persistent_id(self, part: object) -> None:
            if isinstance(part, type) and part.__module__ == "__main__":
                classes[id(part)] = part

    built_in = vars(builtins).items()
    helpers = {
        name: it for name, it in built_in if getattr(it, "__module__", 0) in HELPERS_ARE_FROM
    }
    docs = {name: it.__doc__ for name, it in helpers.items()}  # which their pickles leave out
    get_temp_dir()  # for the listener in `become`, or each would leave a folder of its own
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        pickle.dump((entry, sys.path, helpers, docs, bytes(current_process().authkey)), file)
        (pickler := Pickler(file)).dump(value)
        pickler.dump(dict(classes))
        file.seek(0)
    except Exception as error:
        file.close()
        raise TypeError(
            f"As {reason}, this runs in a new process with copies of its values, but: {error}. "
            "Have it make that value itself."
        ) from None
    return file


def become(
    file: IO[bytes], switchboard: socket.socket, *arguments: str | socket.socket
) -> NoReturn:
    """In a forked copy: run `main` in its place. `switchboard` is among the `arguments`."""
    listener, (lifeline, held) = Listener(authkey=current_process().authkey), os.pipe()
    if not fork_safety.fork():
        try:
            os.close(held)
            _send_skills(listener, switchboard, lifeline)
        finally:
            os._exit(0)
    sockets = [it.fileno() for it in arguments if not isinstance(it, str)]
    for number in (file.fileno(), held, *sockets):
        os.set_inheritable(number, True)
    words = [f"={it}" if isinstance(it, str) else it.fileno() for it in arguments]
    words = [listener.address, file.fileno(), held, *words]
    os.execv(sys.executable, [sys.executable, "-Puc", MAIN, *map(str, words)])


def _send_skills(listener: Listener, switchboard: socket.socket, lifeline: int) -> None:
    """Until the new process and its own copies have ended."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    fork_safety.stop_sharing([switchboard])
    channel.connect(switchboard)
    skill_lookup.leave_callers_cell()
    with listener:
        workers.answer(listener, lambda name: skill_lookup.find([name]).get(name))
        os.read(lifeline, 1)


def main(address: str, file: str, held: str, *words: str) -> None:
    arguments = [it[1:] if it[0] == "=" else socket.socket(fileno=int(it)) for it in words]
    for number in (file, held, *(it for it in words if it[0] != "=")):
        os.set_inheritable(int(number), False)
    packed = open(int(file), "rb")  # noqa: SIM115
    entry, sys.path[:], helpers, docs, current_process().authkey = pickle.load(packed)
    Service(nullcontext)  # for the built-ins that compiled cells need
    vars(builtins).update(helpers)
    for name, helper in helpers.items():
        helper.__doc__ = docs[name]
    adapt_libraries()
    skill_lookup.ask_elsewhere(Definitions(address).get)
    entry(partial(_unpack, packed), *arguments)


def _unpack(packed: IO[bytes]) -> tuple[Any, dict[int, type]]:
    with packed:
        unpickler = pickle.Unpickler(packed)
        value, classes = unpickler.load(), unpickler.load()
    # So that pickle finds a class by its name, and an instance goes back with the cell's own class.
    vars(sys.modules["__main__"]).update({it.__qualname__: it for it in classes.values()})
    return value, classes
