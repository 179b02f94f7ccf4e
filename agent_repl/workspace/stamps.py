"""A stamp is what `lstat` says of a file: enough to tell, without reading it, that it changed."""

import os

Stamp = tuple[int, int, int, int, int]  # mode, size, mtime, ctime, inode
SECOND = 10**9


def stamp_of(status: os.stat_result) -> Stamp:
    """Code can set a file's mtime back, but not its ctime."""
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def time_resolution(ctime: int) -> int:
    """How far apart two changes can be and still get the same time, on this file system."""
    return SECOND // 50 if ctime % SECOND else 2 * SECOND


def is_fresh(stamp: Stamp, taken: int) -> bool:
    """Whether the file could change after the time `taken` and keep this stamp."""
    return stamp[3] + time_resolution(stamp[3]) > taken
