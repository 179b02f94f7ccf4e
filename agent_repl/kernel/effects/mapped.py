"""The user's files that are mapped so that a store to memory changes them, as np.memmap's are."""

from __future__ import annotations

import os

from agent_repl.kernel.effects.paths import proc_lines

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from agent_repl.kernel.effects.held import WritableFiles

READ_AND_WRITE = 3
MAP_SHARED, MAP_PRIVATE, MAP_FIXED, MAP_NORESERVE = 1, 2, 0x10, 0x4000
MADV_DONTNEED = 4


class Mapping:
    """One entry of /proc/self/smaps."""

    def __init__(self, line: bytes) -> None:
        addresses, self.rights, offset, _device, inode, *path = line.split(maxsplit=5)
        self.path = b"".join(path)
        self.start, end = (int(it, 16) for it in addresses.split(b"-"))
        self.size = end - self.start
        self.offset = int(offset, 16)
        self.inode = int(inode)
        self.has_own_pages = False

    def holds(self, part: Mapping) -> bool:
        return part.inode == self.inode and self.start <= part.start < self.start + self.size


class MappedFiles:
    """The user's files that are mapped into memory, shared and writable.

    Writing to such memory changes the file with no system call that could be refused. So a guard
    makes the mappings private while it lasts.
    """

    def __init__(self, files: WritableFiles) -> None:
        self._files = files
        self.private: list[Mapping] = []

    def make_private(self) -> None:
        for mapping, descriptor in self._shared():
            if _map_again(mapping, descriptor, MAP_PRIVATE | MAP_NORESERVE):
                self.private.append(mapping)

    def share_again(self) -> bool:
        """Drop what was stored meanwhile. Return whether there was any."""
        private, self.private = self.private, []
        was_stored = False
        self._files.look_again()
        held = self._descriptors()
        for mapping in _read_mappings():
            if any(it.holds(mapping) for it in private) and mapping.rights == b"rw-p":
                was_stored |= mapping.has_own_pages
                if mapping.inode in held:  # closing a new one would drop the locks on the file
                    _map_again(mapping, held[mapping.inode], MAP_SHARED)
                elif os.path.exists(mapping.path):
                    with open(mapping.path, "r+b", buffering=0) as file:
                        _map_again(mapping, file.fileno(), MAP_SHARED)
        return was_stored

    def notice_next_store(self) -> None:
        """Only a page fault sets the file's time of change, and a page in use raises none."""
        from agent_repl.kernel.confine.linux import call

        for mapping, _descriptor in self._shared():
            try:
                call("madvise", mapping.start, mapping.size, MADV_DONTNEED)
            except OSError:
                continue  # its pages are locked

    def _descriptors(self) -> dict[int, int]:
        return {inode: it for it, (_, inode, _) in self._files.by_descriptor.items()}

    def _shared(self) -> Iterator[tuple[Mapping, int]]:
        descriptors = self._descriptors()
        for mapping in _read_mappings() if descriptors else ():
            if mapping.rights == b"rw-s" and mapping.inode in descriptors:
                yield mapping, descriptors[mapping.inode]


def _read_mappings() -> list[Mapping]:
    found: list[Mapping] = []
    for line in proc_lines("smaps"):
        if not line[:1].isupper():
            found.append(Mapping(line))
        elif line.startswith((b"Anonymous:", b"Swap:")) and int(line.split()[1]):
            found[-1].has_own_pages = True
    return found


def _map_again(mapping: Mapping, descriptor: int, how: int) -> bool:
    from agent_repl.kernel.confine.linux import map_file

    place = mapping.start, mapping.size, READ_AND_WRITE, how | MAP_FIXED
    return map_file(*place, descriptor, mapping.offset) == mapping.start
