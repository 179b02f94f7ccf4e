"""Finds what has changed of all that a program could read, as nothing tells what it did read."""

from __future__ import annotations

import os
from contextlib import suppress

from agent_repl.kernel.effects import paths
from agent_repl.kernel.skills import origins

MOST_SEARCHED = 50_000  # files and folders
# A folder that has one of these holds a tool's cache or a Python environment.
MARKS = frozenset(["CACHEDIR.TAG", "pyvenv.cfg"])
# What changes in these also shows in a file beside them, such as a lock file or a branch.
DERIVED = ("/__pycache__", "/node_modules", "/.git/objects")


def may_have_read(origin: origins.Origin) -> str:
    """Names for the files that have changed since its program ran, or an empty text."""
    if not origin.program:
        return ""
    changed, is_complete = _changed_since(origin.program)
    if not (files := [path for path in changed if path not in origin.files]):
        return "" if is_complete else "files that are too many to check"
    more = f" and {len(files) - 3} more" * (len(files) > 3)
    return f"{', '.join(files[:3])}{more}, changed since"


def _changed_since(moment: float) -> tuple[list[str], bool]:
    """The user's paths, the latest first and hidden ones last, and whether it has seen them all.

    It goes by `st_ctime`, which a file that is moved or copied into place does not keep.
    """
    found: dict[str, float] = {}
    pending = list(dict.fromkeys([origins.workspace, *paths.users_roots()]))
    seen, count = set(pending), 0
    for path in pending:
        if count > MOST_SEARCHED:
            break
        with suppress(OSError):
            entries = list(os.scandir(path)) if os.path.isdir(path) else []
            count += len(entries)
            if not MARKS.isdisjoint(it.name for it in entries):
                continue
            times = {it: it.stat(follow_symlinks=False).st_ctime for it in entries}
            if max(times.values(), default=0) <= moment:  # it is a file, or one has gone from it
                found[path] = os.stat(path).st_ctime
            for entry, time in times.items():
                if not entry.is_dir(follow_symlinks=False):
                    found[entry.path] = time
                elif entry.path not in seen and not entry.path.endswith(DERIVED):
                    pending += [entry.path] * paths.is_users(entry.path)
    later = {origins.relative(path): time for path, time in found.items() if time > moment}
    return sorted(later, key=lambda it: ("/." in f"/{it}", -later[it])), count <= MOST_SEARCHED
