"""Reduces Linux's many calls on files to the few that the warden handles."""

from __future__ import annotations

import os

from agent_repl.kernel.confine.rules import AT_FDCWD

AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
A, B, C, D, E, HERE, ZERO, CREATING, A_FOLDER, NO_FOLLOW, ITSELF = range(11)
CREAT = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
CONSTANTS = [AT_FDCWD, 0, CREAT, AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH]
# Each call as a method of `Files`, and where that finds its arguments: among the call's first
# five, or among the constants. A path of 0 means the descriptor itself.
MOST_GENERAL: dict[str, tuple[str, *tuple[int, ...]]] = {
    "open": ("open", HERE, A, B, C),
    "creat": ("open", HERE, A, CREATING, B),
    "openat": ("open", A, B, C, D),
    "mkdir": ("mkdir", HERE, A, B),
    "mkdirat": ("mkdir", A, B, C),
    "mknod": ("mknod", HERE, A, B),
    "mknodat": ("mknod", A, B, C),
    "rmdir": ("unlink", HERE, A, A_FOLDER),
    "unlink": ("unlink", HERE, A, ZERO),
    "unlinkat": ("unlink", A, B, C),
    "link": ("link", HERE, A, HERE, B, ZERO),
    "linkat": ("link", A, B, C, D, E),
    "symlink": ("symlink", A, HERE, B),
    "symlinkat": ("symlink", A, B, C),
    "rename": ("rename", HERE, A, HERE, B, ZERO),
    "renameat": ("rename", A, B, C, D, ZERO),
    "renameat2": ("rename", A, B, C, D, E),
    "chmod": ("chmod", HERE, A, B, ZERO),
    "fchmod": ("chmod", A, ZERO, B, ITSELF),
    "fchmodat": ("chmod", A, B, C, ZERO),
    "fchmodat2": ("chmod", A, B, C, D),
    "chown": ("chown", HERE, A, B, C, ZERO),
    "lchown": ("chown", HERE, A, B, C, NO_FOLLOW),
    "fchown": ("chown", A, ZERO, B, C, ITSELF),
    "fchownat": ("chown", A, B, C, D, E),
    "utimensat": ("touch", A, B, C, D),
    "truncate": ("truncate", HERE, A, B),
    "inotify_add_watch": ("watch", A, B, C),
}


def most_general(name: str, arguments: list[int]) -> tuple[str, list[int]]:
    method, *places = MOST_GENERAL[name]
    values = arguments[:5] + CONSTANTS
    return method, [values[place] for place in places]
