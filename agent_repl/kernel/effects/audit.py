"""Python's audit events, in place of a warden that sees system calls. They miss native code."""

from __future__ import annotations

import os
import sys

from agent_repl.kernel.confine import board, is_marked
from agent_repl.kernel.effects import paths
from agent_repl.kernel.effects.tracker import note, tracker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# For each event, where its arguments hold a path that changes, and the folder that it starts from.
CHANGES: dict[str, dict[int, int | None]] = {
    "os.chmod": {0: 2},
    "os.chown": {0: 3},
    "os.link": {1: 3},
    "os.mkdir": {0: 2},
    "os.remove": {0: 1},
    "os.rename": {0: 2, 1: 3},
    "os.rmdir": {0: 1},
    "os.symlink": {1: 2},
    "os.truncate": {0: None},
    "os.utime": {0: 3},
}
# For each event, where its arguments hold those of the program.
PROCESSES = {"subprocess.Popen": 1, "os.exec": 1, "os.posix_spawn": 1, "os.system": 0}
PROCESSES |= dict.fromkeys(["os.fork", "os.forkpty", "os.kill", "os.killpg"], -1)
LISTINGS = ("os.listdir", "os.scandir")
NETWORK = ("socket.connect", "socket.bind")
HEARD = frozenset(["open", "sqlite3.connect", *CHANGES, *PROCESSES, *LISTINGS, *NETWORK])


def hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in HEARD:
        return
    watch = tracker.scope.watch
    if event == "open":
        if arguments[1] is None or not _is_wrapped_opener(sys._getframe(1)):
            _hear_opening(arguments[0], arguments[2])
    elif event == "sqlite3.connect":
        name = os.fsdecode(arguments[0])
        if name.startswith("file:"):
            name = "" if "mode=memory" in name else name[5:].partition("?")[0]
        if name not in ("", ":memory:"):
            _hear_opening(name, os.O_RDWR | os.O_CREAT)
    elif watch is None:
        return
    elif event in CHANGES:
        _hear_change(event, arguments)
    elif event in LISTINGS:
        if paths.is_users(folder := _absolute(arguments[0] or ".")):
            watch.listed.add(folder)
    elif event in NETWORK:
        note("network")
    elif not (event.startswith("os.kill") and arguments[1] == 0):
        note("process")
        if (place := PROCESSES[event]) >= 0:
            words = arguments[place]
            start = _absolute((event == "subprocess.Popen" and arguments[2]) or ".")
            for word in words if isinstance(words, list | tuple) else [words]:
                watch.arguments.append((start, os.fsdecode(word)))


def _is_wrapped_opener(caller: FrameType) -> bool:
    """Whether open() was given an opener, which is heard in its turn, with the true flags."""
    if caller.f_code.co_name != "_open" or caller.f_globals.get("__package__") != __package__:
        return False
    return bool(caller.f_locals["opener"])


def _hear_opening(name: Any, flags: int) -> None:
    if isinstance(name, int) or is_marked(flags):
        return
    if not flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
        tracker.opened.add(os.fspath(name))
        return
    path = os.path.realpath(_absolute(name))
    if not paths.is_users(path) or os.path.isdir(path):
        return
    tracker.fields[board.OPENED] += 1
    before = paths.stamp(path)
    if flags & os.O_CREAT if before is None else flags & os.O_TRUNC and not flags & os.O_EXCL:
        _changes(path)
    elif flags & os.O_ACCMODE == os.O_RDWR:
        tracker.opened.add(path)
    tracker.writable.setdefault(path, before)


def _hear_change(event: str, arguments: tuple[Any, ...]) -> None:
    found = [
        _absolute(arguments[place], -1 if folder is None else arguments[folder])
        for place, folder in CHANGES[event].items()
    ]
    makes = event in ("os.mkdir", "os.link", "os.symlink")
    if os.path.lexists(found[0]) != makes:  # or else the call fails
        for path in filter(paths.is_users, found):
            _changes(path)


def _changes(path: str) -> None:
    note("file")
    if watch := tracker.scope.watch:
        watch.written.add(path)


def _absolute(name: Any, folder: int | None = -1) -> str:
    if isinstance(name, int):
        return paths.of_descriptor(name)
    start = paths.current_folder() if folder is None or folder < 0 else paths.of_descriptor(folder)
    return os.path.normpath(os.path.join(start, os.fsdecode(name)))
