"""The files that Landlock cannot grant, so that the warden opens them.

Code's own terminals and folders in /proc do not exist yet when the rules are made. A rule to list a
folder that holds the agent's home would list the home too.
"""

from __future__ import annotations

import errno
import fcntl
import os
import struct

from agent_repl.kernel.confine import Plan
from agent_repl.kernel.confine.calls import Call, failure
from agent_repl.kernel.confine.family import Family
from agent_repl.kernel.confine.rules import AT_FDCWD

TIOCGPTN = 0x80045430
TERMINAL_MAJOR = 136
NEW_TERMINAL = ("/dev/ptmx", "/dev/pts/ptmx")
KEPT_FLAGS = os.O_ACCMODE | os.O_DIRECTORY


class OwnFiles:
    """The handler of opens of such files."""

    def __init__(self, plan: Plan, family: Family) -> None:
        self._has_namespaces = plan.kind == "bubblewrap"
        self._family = family
        self._above_home = plan.above_home if plan.kind == "landlock" else []
        # Each stands for one terminal, and leads nowhere once another has been given its number.
        self._terminals: dict[str, int] = {}

    def open(self, call: Call) -> int | None:
        """The result of the call, or None if it is for another file."""
        _folder, address, flags = call.opening
        try:
            path = call.text(address)
        except OSError:
            return None
        if path.startswith("/proc"):
            is_served = call.is_reading and not self._has_namespaces
            return self._open_in_proc(call, path, flags) if is_served else None
        if self._above_home and call.is_reading and flags & os.O_DIRECTORY:
            return self._open_above_home(call, path, flags)
        if path == "/dev/tty" and (path := _terminal_of(call)) not in self._terminals:
            raise failure(errno.ENXIO)
        if path in NEW_TERMINAL:
            return self._new_terminal(call, flags)
        if path in self._terminals:
            return _open_for(call, f"/proc/self/fd/{self._terminals[path]}", flags)
        return None

    def _new_terminal(self, call: Call, flags: int) -> int:
        master = call.hold(os.open(NEW_TERMINAL[0], os.O_RDWR | os.O_NOCTTY))
        (number,) = struct.unpack("I", fcntl.ioctl(master, TIOCGPTN, bytes(4)))
        if (path := f"/dev/pts/{number}") in self._terminals:
            os.close(self._terminals.pop(path))
        self._terminals[path] = os.open(path, os.O_PATH)
        return call.return_descriptor(master, flags)

    def _open_above_home(self, call: Call, path: str, flags: int) -> int | None:
        folder = call.opening[0]
        start = call.proc + ("/cwd" if folder == AT_FDCWD else f"/fd/{folder}")
        try:
            found = call.hold(os.open(os.path.join(start, path), os.O_PATH | flags & os.O_NOFOLLOW))
        except OSError:
            return None
        pinned = f"/proc/self/fd/{found}"
        return _open_for(call, pinned, flags) if os.readlink(pinned) in self._above_home else None

    def _open_in_proc(self, call: Call, path: str, flags: int) -> int | None:
        first, _slash, rest = path.removeprefix("/proc").lstrip("/").partition("/")
        if first in ("self", "thread-self"):
            path = f"{call.proc}/{rest}"
        elif first in ("mounts", "net"):
            path = f"{call.proc}/{first}/{rest}".rstrip("/")
        pinned = f"/proc/self/fd/{call.hold(os.open(path, os.O_PATH))}"
        _root, top, owner, *inside = [*os.readlink(pinned).split("/"), "", ""]
        is_setting = owner == "sys" and inside[0] in ("fs", "kernel", "vm")
        if top != "proc" or "mem" in inside or not (owner.isdigit() or is_setting or not owner):
            return None
        if owner.isdigit() and not self._family.member(int(owner)):
            raise failure(errno.ENOENT)  # which those who list processes expect of any
        return _open_for(call, pinned, flags)


def holds_open(link: str, pinned: str, *, sees_others: bool) -> bool:
    """Whether `link`, as /proc/PID/fd/N, is a process of code's that has this very file open.

    An O_PATH descriptor proves nothing: where code `sees_others`, /proc gives one to any pipe.
    """
    process, _fd, number = link.removeprefix("/proc/").partition("/fd/")
    if not (process.isdigit() and number.isdigit() and Family(0, os.getpid()).member(int(process))):
        return False
    theirs, ours = (_described(path) for path in (link, pinned))  # one look: it may be swapped
    is_same = all(theirs.get(field) == ours.get(field) for field in (b"mnt_id:", b"ino:"))
    if sees_others and b"ino:" not in ours:  # before Linux 5.14
        return False
    return is_same and not int(theirs[b"flags:"], 8) & os.O_PATH


def _described(link: str) -> dict[bytes, bytes]:
    with open(link.replace("/fd/", "/fdinfo/"), "rb", buffering=0) as file:
        words = file.read(4096).split()
    return dict(zip(words[::2], words[1::2], strict=False))


def _terminal_of(call: Call) -> str:
    device = int(call.table("stat").rpartition(b")")[2].split()[4])
    return f"/dev/pts/{os.minor(device)}" if os.major(device) == TERMINAL_MAJOR else ""


def _open_for(call: Call, pinned: str, flags: int) -> int:
    opened = call.hold(os.open(pinned, flags & KEPT_FLAGS | os.O_NOCTTY | os.O_NONBLOCK))
    return call.return_descriptor(opened, flags)
