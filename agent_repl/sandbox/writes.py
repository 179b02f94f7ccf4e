"""The host's end of the warden's record of the paths that code may have changed."""

import os
import stat
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from agent_repl.kernel.confine.memory_files import file_in_memory
from agent_repl.kernel.confine.record import COUNT_SIZE, RING_SIZE

LONGEST_ENTRY = 2**14


class Write(msgspec.Struct, frozen=True):
    """A system call by which code may have changed a path.

    Paths are absolute, with symlinks resolved. "open" means opened so that it can be written,
    created or truncated. Only a "move" has `to`, and one of its ends may be a temporary path.
    `time_ns` is taken just before the call, and so are the mtimes of the two paths. An mtime is 0
    where there was no file, or a temporary one. `inode` is that of the file which code now has
    open, or 0.
    """

    kind: Literal["open", "remove", "mkdir", "attributes", "move"]
    path: str
    to: str | None
    time_ns: int
    mtime_ns: int = 0
    to_mtime_ns: int = 0
    inode: int = 0


class WriteRecord:
    """The reading end of one warden's record. It stays readable after the warden has ended."""

    def __init__(self) -> None:
        self.file = file_in_memory("writes")
        self._lock = threading.Lock()
        self._position = 0
        self._closed = False
        self._left: list[Write] | None = []

    def take(self) -> list[Write] | None:
        with self._lock:
            if not self._closed:
                return self._read()
            left, self._left = self._left, []
            return left

    def close(self, *, complete: bool) -> None:
        """Not `complete`: the warden was killed, perhaps between a change and its entry."""
        with self._lock:
            self._left = self._read() if complete else None
            self._closed = True
            os.close(self.file)

    def _read(self) -> list[Write] | None:
        if (end := self._count()) is None:
            return None
        start, self._position = self._position, end
        if end == start:
            return []
        if not 0 <= end - start <= RING_SIZE:
            return None
        first = min(end - start, RING_SIZE - start % RING_SIZE)
        data = os.pread(self.file, first, COUNT_SIZE + start % RING_SIZE)
        data += os.pread(self.file, end - start - first, COUNT_SIZE)
        if (self._count() or 0) + LONGEST_ENTRY - start > RING_SIZE:
            return None  # the warden has come round meanwhile
        parts: Iterator[Any] = iter(os.fsdecode(data).split("\0")[:-1])
        entries = zip(*[parts] * len(Write.__struct_fields__), strict=True)
        return [Write(kind, path, to or None, *map(int, rest)) for kind, path, to, *rest in entries]

    def _count(self) -> int | None:
        count = b""
        # A read can overlap the warden's write, and get half of each number.
        while count != (count := os.pread(self.file, COUNT_SIZE, 0)):
            pass
        return int.from_bytes(count) if count else None


def open_for_writing(pids: list[int]) -> set[str] | None:
    """The files that these processes have open, or mapped and shared, so that they can write."""
    found: set[str] = set()
    for pid in pids:
        try:
            found.update(_descriptors(pid), _mappings(pid))
        except (FileNotFoundError, ProcessLookupError):
            continue
        except PermissionError:
            if not _has_ended(pid):
                return None
    return found


def _descriptors(pid: int) -> Iterator[str]:
    for entry in list(os.scandir(f"/proc/{pid}/fd")):
        with suppress(FileNotFoundError):
            if os.lstat(entry.path).st_mode & stat.S_IWUSR:  # the link shows how it was opened
                yield os.readlink(entry.path)


def _mappings(pid: int) -> list[str]:
    with open(f"/proc/{pid}/maps", "rb") as file:
        lines = [line for line in file if b" rw-s " in line or b" rwxs " in line]
    return [os.fsdecode(line.split(maxsplit=5)[-1].removesuffix(b"\n")) for line in lines]


def _has_ended(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/statm", "rb") as file:
            return file.read().startswith(b"0 ")
    except OSError:
        return True
