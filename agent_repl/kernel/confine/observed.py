"""The calls of the kernel that the warden only looks at, to tell it what a statement did."""

from __future__ import annotations

import errno
import os
import struct

from agent_repl.kernel.confine import board, is_marked, is_sqlite_scratch
from agent_repl.kernel.confine.calls import Call, as_int
from agent_repl.kernel.confine.rules import AT_FDCWD
from agent_repl.kernel.confine.witness import Witness

MOST_ARGUMENTS = 256
SQLITE_INDEX_SIZE = 32768


def see_reading(call: Call, witness: Witness, folder: int, address: int, flags: int) -> None:
    if not witness.watching or is_marked(flags):
        return
    try:
        path = call.text(address)
        if not path.startswith("/"):
            start = "cwd" if as_int(folder) == AT_FDCWD else f"fd/{as_int(folder)}"
            path = f"{os.readlink(f'{call.proc}/{start}')}/{path}"
    except OSError:
        return  # the call itself will fail in the same way
    if not path.startswith(("/proc/", "/sys/", "/dev/")):
        witness.note(board.LISTED if flags & os.O_DIRECTORY else board.READ, path)


def see(call: Call, witness: Witness) -> int | None:
    """A result of None lets the call go on."""
    if not witness.watching and call.name != "mmap":
        return None
    try:
        if call.name in ("ftruncate", "fallocate"):
            return _see_resizing(call, witness)
        if call.name == "mmap":
            witness.mapped_writable(os.readlink(_file(call, 4)))
        elif call.name in ("sendto", "sendmsg"):
            witness.sending(_file(call, 0))
        else:
            witness.effect("process")
        if call.name == "execve":
            _see_arguments(call, witness)
    except OSError as error:
        if error.errno == errno.EPERM and witness.guarding:
            raise
    return None


def _file(call: Call, argument: int) -> str:
    return f"{call.proc}/fd/{as_int(call.arguments[argument])}"


def _see_resizing(call: Call, witness: Witness) -> int | None:
    file = _file(call, 0)
    path = os.readlink(file)
    if call.name == "ftruncate" and os.stat(file).st_size == call.arguments[1]:
        return None
    counted = witness.will_change(path)
    if witness.guarding and path.endswith("-shm") and is_sqlite_scratch(path):
        # SQLite empties its index and then extends it by writing, which a guard would stop.
        pinned = f"/proc/self/fd/{call.hold(os.open(file, os.O_PATH))}"
        if os.readlink(pinned) == path and witness.is_users(path):
            os.truncate(pinned, 0)
            os.truncate(pinned, SQLITE_INDEX_SIZE)
            witness.changed([], "open", path)
            return 0
    witness.count(counted)
    return None


def _see_arguments(call: Call, witness: Witness) -> None:
    """The child of vfork() still shares the kernel's memory, and so its board."""
    folder = os.readlink(call.proc + "/cwd")
    pointers = call.read(call.arguments[1], 8 * MOST_ARGUMENTS)
    for (pointer,) in struct.iter_unpack("Q", pointers[: len(pointers) // 8 * 8]):
        if not pointer:
            break
        witness.note(board.ARGUMENT, f"{folder}\n{call.text(pointer)}")
