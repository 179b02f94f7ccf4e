"""Compares what two versions of git's index stage. `git status` rewrites it with new file times."""

import re

HEADER = 12
MODE, HASH, FLAGS, NAME = slice(24, 28), slice(40, 60), slice(60, 62), 62
EXTENDED = 0x40


def is_index(path: str) -> bool:
    if path.startswith("/"):  # in the git folder of a linked worktree or a submodule
        return path.endswith("/index") and "/refs/" not in path
    return f"/{path}".endswith("/.git/index")


def stages_the_same(one: bytes, other: bytes) -> bool:
    """False also for the rarer formats, which are not read here."""
    staged = _staged(one)
    return staged is not None and staged == _staged(other)


def _staged(index: bytes) -> list[bytes] | None:
    if not re.match(rb"DIRC\0\0\0[\2\3]", index):
        return None
    entries, start = [], HEADER
    for _number in range(int.from_bytes(index[8:HEADER])):
        head = index[start : start + NAME]
        if len(head) < NAME:
            return None
        end = index.find(b"\0", start + NAME + (2 if head[FLAGS][0] & EXTENDED else 0))
        if end < 0:
            return None
        entries.append(head[MODE] + head[HASH] + index[start + FLAGS.start : end])
        start += (end - start + 8) // 8 * 8  # an entry is padded to a multiple of 8 bytes
    return entries
