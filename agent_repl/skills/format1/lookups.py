"""What the host looks up about a format 1 entry, when a kernel or a listing asks for it."""

import os
from contextlib import suppress
from pathlib import Path

from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.resolver import Resolver


def holders(entry: Entry, resolver: Resolver) -> list[Address]:
    """The format 1 variables that share this data. They come back together, to go on sharing it."""
    if not isinstance(entry.value, dict) or entry.value.keys() & {"place", "statement"}:
        return []
    found = {entry.place: None}
    pending = list(found)
    for address in pending:
        sql = "SELECT DISTINCT holder FROM format1_holders WHERE object = :object"
        for (holder,) in resolver.index.query(sql, object=str(address)):
            version = None if holder in found else resolver.in_force(Address(holder))
            if version and "format1" in version.entry.form and address in version.entry.needs:
                found[Address(holder)] = None
                pending.append(Address(holder))
    return [it for it in found if not it.is_object]


def obstacle(entry: Entry, workspace: Path, *, stale: bool) -> tuple[str, bool] | None:
    """As `Obstacles` gives it. Only a kernel can be certain that a file has changed."""
    old = entry.form["format1"]
    for path, time in old.get("read", {}).items() if stale and not entry.place.is_object else ():
        if not (os.path.isabs(path) or ".." in path.split("/") or "connect(" in _source(entry)):
            with suppress(OSError, ValueError):
                if (workspace / path).is_file() and (workspace / path).stat().st_mtime > time:
                    return f"was read from {path}, which has been saved since", False
                if path in old["opened"] and not (workspace / path).exists():
                    return f"was read from {path}, which is gone", True
    return None


def _source(entry: Entry) -> str:
    return str(entry.form.get("source", ""))
