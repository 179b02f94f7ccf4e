"""Tells whether the files that a format 1 value was read from are still as they were."""

from __future__ import annotations

import glob
import hashlib
import os
from contextlib import suppress

from agent_repl.kernel.skills import origins
from agent_repl.kernel.skills.replay import NotRestored

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_repl.kernel.skills.places import Entry

CHANGED = "changed"  # a stamp that no file has
SAME_CELL = 5.0  # seconds between saving a file and the record of the value that was saved
UNKNOWN = "read from a file that may have changed since"


def stamps(entries: list[Entry]) -> tuple[dict[str, str], str]:
    """For a value with these entries, as `Origin` has them. Also return a remark, if one is due."""
    parts = [it.get("form", {}).get("format1", {}) for it in entries]
    read = {path: time for it in parts for path, time in it.get("read", {}).items()}
    # A skill that another conversation called may have changed the value and saved it.
    saves = [it["time"] for it, part in zip(entries, parts, strict=True) if "visitor" in part]
    found = {}
    for name, time in read.items():
        paths = _files_at(name)
        if not paths and any(name in it.get("opened", ()) for it in parts):
            found[name] = CHANGED
        for path in paths:
            modified = os.stat(path).st_mtime
            is_same = modified <= time or any(0 <= it - modified < SAME_CELL for it in saves)
            if not is_same or len(found) < origins.MOST_FILES:
                found[origins.relative(path)] = origins.stamp(path) if is_same else CHANGED
    for path, digest in (it for part in parts for it in part.get("digests", {}).items()):
        found[origins.relative(path)] = origins.stamp(path) if _has(path, digest) else CHANGED
    is_unknown = not found and any(it.get("unnamed") for it in parts)
    for database in (it for part in parts for it in part.get("databases", ())):
        found.pop(origins.relative(database), None)  # a connection reads its file as that is now
    return found, UNKNOWN * is_unknown


def require_unchanged(digests: dict[str, str]) -> None:
    changed = {origins.relative(it): CHANGED for it in digests if not _has(it, digests[it])}
    if why := origins.Origin(changed).staleness():
        raise NotRestored(why)


def _files_at(name: str) -> list[str]:
    """The name is that of a file, a folder or a pattern, or of nothing at all."""
    path = os.path.normpath(os.path.join(origins.workspace, os.path.expanduser(name)))
    if os.path.isfile(path):
        return [path]
    pattern = f"{glob.escape(path)}/*" if os.path.isdir(path) else path
    return [it for it in glob.glob(pattern) if os.path.isfile(it)]


def _has(path: str, digest: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == digest
    return False
