"""The user's files that this process holds open. A write to one of them reaches no warden."""

from __future__ import annotations

import fcntl
import os
import stat
from _weakref import ref

from agent_repl.kernel.confine import is_sqlite_scratch
from agent_repl.kernel.effects.paths import Stamp, is_users, mapped_paths, of_descriptor, stamp

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

LIKELY_DESCRIPTORS = 1024


class WritableFiles:
    """The files that are open for writing, and how each looked when it was last seen."""

    def __init__(self) -> None:
        self.by_descriptor: dict[int, tuple[str, int, Stamp]] = {}  # path, inode and stamp

    def look_again(self) -> None:
        self.by_descriptor = {
            descriptor: (path, status.st_ino, (status.st_size, status.st_mtime_ns))
            for descriptor, path, status in _open_files()
            if _is_writable(descriptor) and not (path.endswith("-shm") and is_sqlite_scratch(path))
        }

    def changed(self) -> list[str]:
        """Those that have changed since the last look, which this is too."""
        found, some_closed = [], False
        for descriptor, (path, inode, before) in list(self.by_descriptor.items()):
            status = _status(descriptor)
            now: Stamp | None
            if status and status.st_ino == inode:
                now = status.st_size, status.st_mtime_ns
                self.by_descriptor[descriptor] = path, inode, now
            else:
                now, some_closed = stamp(path), True
            if has_changed(path, before, now):
                found.append(path)
        if some_closed:
            self.look_again()
        return found


class Buffers:
    """Python's file objects on those files. What they buffer belongs to the code that wrote it."""

    def __init__(self) -> None:
        self.files: dict[int, tuple[ref[Any], object]] = {}

    def add(self, file: Any, guard: object) -> None:
        """`guard` is the one under which the file was opened, if any."""
        if _users_file(file.fileno()):
            key = id(file)
            self.files[key] = ref(file, lambda _: self.files.pop(key, None)), guard

    def flush(self) -> None:
        for file, _guard in self._open():
            try:
                file.flush()
            except Exception:
                continue  # the code's own next write or close will meet the same fault

    def discard(self) -> list[object]:
        """Empty the buffers. Return the guard of each file that had something in its own."""
        found = []
        for file, guard in self._open():
            buffer = getattr(file, "buffer", file)
            if (raw := getattr(buffer, "raw", None)) is None:
                continue

            def swallow(data: bytes, guard: object = guard) -> int:
                found.append(guard)
                return len(data)

            raw.write = swallow
            try:
                file.flush()
                buffer.tell()  # it has counted the swallowed bytes into its position
            except Exception:
                continue
            finally:
                del raw.write
        return found

    def _open(self) -> Iterator[tuple[Any, object]]:
        for key, (reference, guard) in list(self.files.items()):
            try:
                if (file := reference()) is not None and not file.closed:
                    yield file, guard
                    continue
            except ValueError:
                pass  # it was detached from its buffer
            self.files.pop(key, None)


def has_changed(path: str, before: Stamp | None, now: Stamp | None) -> bool:
    return now != before and not (is_sqlite_scratch(path) and not (before and before[0]))


def open_or_mapped() -> set[str]:
    return {path for _descriptor, path, _status in _open_files()} | mapped_paths()


def _open_files() -> Iterator[tuple[int, str, os.stat_result]]:
    try:
        descriptors = list(map(int, os.listdir("/proc/self/fd")))
    except OSError:  # there is no /proc, or Landlock hides it from a forked child
        descriptors = list(range(LIKELY_DESCRIPTORS))
    for descriptor in descriptors:
        if found := _users_file(descriptor):
            yield descriptor, *found


def _users_file(descriptor: int) -> tuple[str, os.stat_result] | None:
    status = _status(descriptor)
    if not (status and stat.S_ISREG(status.st_mode) and status.st_nlink):
        return None
    path = of_descriptor(descriptor)
    return (path, status) if is_users(path) else None


def _status(descriptor: int) -> os.stat_result | None:
    try:
        return os.fstat(descriptor)
    except OSError:
        return None


def _is_writable(descriptor: int) -> bool:
    try:
        return bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE)
    except OSError:
        return False  # another thread has closed it
