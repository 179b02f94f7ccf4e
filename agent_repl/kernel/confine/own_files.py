"""The files that Landlock cannot grant, so that the warden opens them.

Code's own terminals and folders in /proc do not exist yet when the rules are made. A rule to list a
folder that holds the agent's home would list the home too. And no rule can be added for a path that
the user allows later, which is so only lent to the kernel.
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import struct

from agent_repl.kernel.confine import Plan, may_read, within
from agent_repl.kernel.confine.calls import Call, failure
from agent_repl.kernel.confine.family import Family
from agent_repl.kernel.confine.memory_files import ACCOUNTS, open_accounts
from agent_repl.kernel.confine.rules import AT_FDCWD

TIOCGPTN = 0x80045430
TERMINAL_MAJOR = 136
NEW_TERMINAL = ("/dev/ptmx", "/dev/pts/ptmx")
KEPT_FLAGS = os.O_ACCMODE | os.O_DIRECTORY


class OwnFiles:
    """The handler of opens of such files."""

    def __init__(self, plan: Plan, family: Family) -> None:
        self._plan = plan
        self._has_namespaces = plan.kind == "bubblewrap"
        self._family = family
        self._above_home = plan.above_home if plan.kind == "landlock" else []
        # Each stands for one terminal, and leads nowhere once another has been given its number.
        self._terminals: dict[str, int] = {}

    def open(self, call: Call, *, by_kernel: bool) -> int | None:
        """The result of the call, or None if it is for another file."""
        _folder, address, flags = call.opening
        try:
            path = call.text(address)
        except OSError:
            return None
        if within(path, "/proc"):
            is_served = call.is_reading and not self._has_namespaces
            return self._open_in_proc(call, path, flags) if is_served else None
        is_look_up = path == ACCOUNTS and flags == os.O_CLOEXEC  # as the C library opens it
        if is_look_up and self._plan.own_home and not self._has_namespaces:
            return call.return_descriptor(call.hold(open_accounts(self._plan.own_home)), flags)
        lent = self._plan.lent if by_kernel else []
        may_lack_rule = call.is_reading and (lent or (self._above_home and flags & os.O_DIRECTORY))
        if may_lack_rule and (opened := self._open_without_rule(call, path, lent)) is not None:
            return opened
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

    def _open_without_rule(self, call: Call, path: str, lent: list[str]) -> int | None:
        folder, _address, flags = call.opening
        start = call.proc + ("/cwd" if folder == AT_FDCWD else f"/fd/{folder}")
        try:
            found = call.hold(os.open(os.path.join(start, path), os.O_PATH | flags & os.O_NOFOLLOW))
        except OSError:
            return None
        real = os.readlink(pinned := f"/proc/self/fd/{found}")
        is_given = real in self._above_home or may_read(real, lent, self._plan.home)
        is_ordinary = stat.S_IFMT(os.fstat(found).st_mode) in (stat.S_IFREG, stat.S_IFDIR)
        return _open_for(call, pinned, flags) if is_given and is_ordinary and path else None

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
