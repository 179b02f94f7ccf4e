"""Tells the user's files from those of Python, packages and the system."""

from __future__ import annotations

import fcntl
import os
import sys

from agent_repl.kernel.confine import Plan, within

SYSTEM_FOLDERS = ("/usr/", "/etc/", "/proc/", "/sys/", "/dev/")
PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")
LONGEST_MAC_PATH = 1024

Stamp = tuple[int, int]  # a file's size, and the time of its last change in nanoseconds

_plan: Plan | None = None
_users: tuple[str, ...] = ()
_temporary: tuple[str, ...] = ()
_libraries: tuple[str, ...] = (os.path.dirname(os.__file__) + "/",)


def learn(plan: Plan) -> None:
    """Call before any cell has added a folder of the user's to `sys.path`."""
    global _users, _temporary, _libraries, _plan
    _plan = plan
    _users = _prefixes(*plan.granted, *(it for it in plan.writable if it != plan.temporary))
    _temporary = _prefixes(plan.scratch, "/dev/shm", *plan.caches)
    apart = [
        it for it in sys.path if not (within(plan.workspace, it) or within(it, plan.workspace))
    ]
    own_code = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    _libraries += _prefixes(*apart, plan.packages, own_code)


def add_users(folders: list[str]) -> None:
    global _users
    _users += _prefixes(*folders)


def users_roots() -> list[str]:
    """The files and folders that code was given, and its own home."""
    return [path for path in (it.rstrip("/") or "/" for it in _users) if is_users(path)]


def is_installed(path: str) -> bool:
    """Whether a file belongs to Python, a package or the system, rather than to the user."""
    path += "/"
    if path.startswith(_libraries) or any(folder in path for folder in PACKAGE_FOLDERS):
        return True
    return path.startswith(SYSTEM_FOLDERS) and not path.startswith(_users + _temporary)


def is_users(path: str) -> bool:
    """Whether an absolute path is in the workspace or was granted, perhaps by way of a symlink."""
    if is_installed(path) or (path + "/").startswith(_temporary):
        return False
    return (path + "/").startswith(_users) or (os.path.realpath(path) + "/").startswith(_users)


def is_in_own_tmp(path: str) -> bool:
    """Whether it is in a `/tmp` that goes with this kernel."""
    return bool(_plan and _plan.is_in_own_tmp(path))


def stamp(path: str) -> Stamp | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns


def current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:
        return "/"  # it was removed, so no relative path leads anywhere


def of_descriptor(descriptor: int) -> str:
    try:
        if sys.platform == "darwin":
            found = fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(LONGEST_MAC_PATH))
            return os.fsdecode(found.partition(b"\0")[0])
        return os.path.join("/proc", os.readlink(f"/proc/self/fd/{descriptor}"))  # or "pipe:[1]"
    except OSError:
        return "/proc"


def named_by(argument: str) -> set[str]:
    """What may be a path in a program's argument, which can be a whole shell command."""
    import re

    parts = re.findall(r"""'([^']+)'|"([^"]+)"|([^\s'"<>|;&()=@]+)""", argument)
    return {argument, argument.partition("=")[2], *map("".join, parts)} - {""}


def _prefixes(*folders: str) -> tuple[str, ...]:
    return tuple(folder.rstrip("/") + "/" for folder in folders)


def mapped_paths() -> set[str]:
    lines = (line.split(maxsplit=5) for line in proc_lines("maps"))
    return {os.fsdecode(fields[5]) for fields in lines if len(fields) > 5}


def proc_lines(table: str) -> list[bytes]:
    try:
        with open(f"/proc/self/{table}", "rb") as file:
            return file.read().split(b"\n")[:-1]
    except OSError:  # there is no /proc, or Landlock hides it from a forked child
        return []
