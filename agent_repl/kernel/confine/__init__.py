"""Confines the kernel, and watches over it from a parent process: the warden."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

GATE_ADDRESS = ("127.0.0.1", 3128)
TRUST_FOLDER = "trust"  # in the home
AUTHORITY_FILE = "authority.pem"  # in that folder
INTERRUPT = b"i"
END, RETIRE = b"e", b"k"  # end all, or only the kernel
READY = b"r"
WIDEN = b"w"  # then a length in four bytes, and these fields of the plan as JSON
WIDENED_FIELDS = ("readable", "writable", "protected_names", "unprotected", "in_tmp", "lent")
ADMITTED = b"+"  # the host has a place for a sub-agent
# What the kernel wants a new connection to the host for.
CALL, GATE, VALUES, JOB, SUBAGENT = b"c", b"g", b"v", b"j", b"a"
PROTECTED_CHANGE = b"p"  # the warden's, for a verdict
UNSUPERVISED = "the warden cannot supervise it"
# On a connection to the gate, the warden sends one of these, some text and a line break.
CONNECTS = CONNECT, CONNECT_FOR_KERNEL, CONNECT_FOR_BROWSER = b"\1", b"\2", b"\3"
LISTENING, STOPPED = b"\4", b"\5"
# The gate answers a connect with an errno, or with 0. This comes first, if that may take long.
DIALLING = b"\xff"
# What the gate asks about code's servers: on which ports they are, or for a connection to one.
LIST_PORTS, REACH = b"?", b">"
MESSAGE_LIMIT = 32 * 2**20
# The kernel's messages to the warden have 8 bytes, and start with one of these.
FAREWELL, SPARE = b"f", b"s"
# The warden's report of how the kernel ended starts with one of these.
ALL_ENDED, SOME_SPARED, SOME_LEFT = b"0", b"1", b"2"
# Flags that do nothing for reading. With both, the kernel says that it has noted an open itself.
QUIET_OPEN = os.O_NOCTTY | os.O_DSYNC
CACHES = (".cache", ".npm")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# Not all of /proc, which shows the command line of every process.
PROC_FILES = ("cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version", "filesystems")


class Plan:
    """What the host asks for. Paths are absolute, and go through no symlink.

    `readable` is all that code may read, and `granted` the part of it that is not the system's.
    `home` is the agent's, and `own_home` is code's. `home_links` are the granted paths within
    `users_home`, relative to it. If code has a /tmp of its own, `in_tmp` lists what in it is not.
    """

    kind: str
    workspace: str
    readable: list[str]
    writable: list[str]
    protected: list[str] | None  # to be read-only. None: the warden holds changes instead
    protected_names: list[list[str]]
    unprotected: list[str]
    granted: list[str]
    lent: list[str]  # readable, but granted after Landlock's rules were made
    home: str
    own_home: str = ""
    users_home: str
    home_links: list[str]
    in_tmp: list[str] | None
    canary: str
    packages: str
    trust: str
    memory_mb: int
    control: int
    switchboard: int
    lifeline: int
    record: int
    sightings: list[int]
    scratch: str
    trial: dict[str, Any]

    def update(self, fields: dict[str, Any]) -> None:
        """Take the host's fields, whose `writable` lacks code's own folders."""
        vars(self).update(fields)
        self.writable += filter(None, [self.temporary, self.own_home])

    @property
    def temporary(self) -> str:
        return self.scratch + "/tmp"

    @property
    def shared_memory(self) -> str:
        return "/dev/shm" if self.kind == "bubblewrap" else self.scratch + "/shm"

    @property
    def caches(self) -> list[str]:
        """Filling these is no effect, and what is read from them is not the user's data."""
        return [f"{self.own_home}/{name}" for name in CACHES if self.own_home]

    @property
    def above_home(self) -> list[str]:
        """The readable folders that hold the agent's home."""
        parts = self.home.split("/")
        folders = ("/".join(parts[:count]) or "/" for count in range(1, len(parts)))
        return [folder for folder in folders if within(folder, *self.readable)]

    def socket_in_tmp(self, path: str) -> str | None:
        """Where such a socket really is. LibreOffice, for one, can put its own nowhere else."""
        has_tmp = self.in_tmp is not None or within("/tmp", *self.writable)
        folder, _slash, name = path.rpartition("/")
        return (
            f"{self.shared_memory}/tmp-{name[-32:]}" if folder == "/tmp" and not has_tmp else None
        )

    def is_in_own_tmp(self, path: str) -> bool:
        return self.in_tmp is not None and within(path, "/tmp") and not within(path, *self.in_tmp)


class Unconfined(Exception):
    """This back end cannot hold the kernel here. The message says why."""


def within(path: str, *folders: str) -> bool:
    for folder in folders:
        if path.startswith(folder) and (
            path == folder or folder[-1:] == "/" or path[len(folder)] == "/"
        ):
            return True
    return False


def is_marked(flags: int) -> bool:
    return flags & QUIET_OPEN == QUIET_OPEN and not flags & os.O_ACCMODE


def is_sqlite_scratch(path: str) -> bool:
    """Even to read a database in WAL mode, SQLite makes an index and an empty log beside it."""
    if not (path.endswith(("-shm", "-wal")) and os.path.isfile(path[:-4])):
        return False
    try:
        return path.endswith("-shm") or not os.path.getsize(path)
    except OSError:
        return True


def may_read(path: str, roots: list[str], home: str) -> bool:
    """A root that holds the home, /proc or /dev does not open them."""
    for hidden in (home, "/proc", "/dev"):
        if within(path, hidden):
            return within(path, *(root for root in roots if within(root, hidden)))
    return within(path, *roots)
