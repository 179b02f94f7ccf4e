"""Notices that another program has written to a file which code holds open.

The sandbox records each time that code opens a file to write, and Linux's inotify reports each time
that anyone closes one. If there are more closes than code can account for, someone else was there.
"""

import os
import struct
import weakref
from collections import Counter
from contextlib import suppress
from functools import cached_property

IN_CLOSE_WRITE, IN_DONT_FOLLOW = 0x8, 0x2000000
EVENT = struct.Struct("iIII")  # that of a file has no name after it
MOST_WATCHED = 256


class OtherWriters:
    """The count of code's opens of each file, by inode, less the closes that were seen.

    It may miss a close, which only leaves a write counted as code's.
    """

    def __init__(self) -> None:
        self._balance: Counter[int] = Counter()
        self._watches: dict[int, int] = {}  # by inode

    def opened(self, inode: int) -> None:
        self._balance[inode] += 1

    def count_closes(self) -> None:
        """Call this before finding out which files code holds."""
        if self._watches:
            inodes = {watch: inode for inode, watch in self._watches.items()}
            with suppress(BlockingIOError):
                for watch, mask, *_ in EVENT.iter_unpack(os.read(self._inotify, 2**18)):
                    if mask & IN_CLOSE_WRITE and watch in inodes:
                        self._balance[inodes[watch]] -= 1

    def has_had_one(self, path: bytes, inode: int, *, is_held: bool) -> bool:
        """Whether someone else has closed the file since the last call. It is watched if held."""
        found = inode in self._watches and self._balance[inode] < is_held
        if found:
            self._balance[inode] = int(is_held)
        if not is_held:
            self._unwatch(inode)
        elif inode not in self._watches and len(self._watches) < MOST_WATCHED:
            with suppress(OSError):  # the user's limit on watches is reached
                mask = IN_CLOSE_WRITE | IN_DONT_FOLLOW
                self._watches[inode] = _call("inotify_add_watch", self._inotify, path, mask)
        return found

    def keep_only(self, inodes: set[int]) -> None:
        self._balance = Counter({inode: self._balance[inode] for inode in inodes})
        for inode in self._watches.keys() - inodes:
            self._unwatch(inode)

    def _unwatch(self, inode: int) -> None:
        if inode in self._watches:
            with suppress(OSError):  # the file is gone, and its watch with it
                _call("inotify_rm_watch", self._inotify, self._watches.pop(inode))

    @cached_property
    def _inotify(self) -> int:
        descriptor = _call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        weakref.finalize(self, os.close, descriptor)
        return descriptor


def _call(name: str, *arguments: int | bytes) -> int:
    import ctypes  # slow to import, and most turns hold no file open

    result: int = getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result
