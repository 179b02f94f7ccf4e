"""What the host looks up about a format 1 entry, when a kernel or a listing asks for it."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.resolver import Resolver


def companions(entry: Entry, resolver: Resolver) -> dict[str, list[Address]]:
    """What must come back with an object: a class's `subclasses`, or the `holders` of data.

    The holders are the variables that lead to it. They come back together, to go on sharing it.
    """
    node = entry.value if isinstance(entry.value, dict) else {}
    if "class" in node:
        users = (it for it in _needing(entry.place, resolver) if _is_subclass(it, node))
        return {"subclasses": [it.place for it in users if _variables(it.place, resolver)]}
    is_data = node and not node.keys() & {"function", "statement"}
    return {"holders": _variables(entry.place, resolver)} if is_data else {}


def obstacle(entry: Entry, workspace: Path, *, stale: bool) -> tuple[str, bool] | None:
    """As `Obstacles` gives it. Only a kernel can be certain that a file has changed."""
    old = entry.form["format1"]
    for path, time in old.get("read", {}).items() if stale and not entry.place.is_object else ():
        if not (os.path.isabs(path) or ".." in path.split("/") or "connect(" in _source(entry)):
            with suppress(OSError, ValueError):
                if (workspace / path).is_file() and (workspace / path).stat().st_mtime > time:
                    return f"was read from {path}, which has been saved since", False
                if path in old.get("opened", ()) and not (workspace / path).exists():
                    return f"was read from {path}, which is gone", True
    return None


def _source(entry: Entry) -> str:
    return str(entry.form.get("source", ""))


def _needing(address: Address, resolver: Resolver) -> Iterator[Entry]:
    """The format 1 entries in force that refer to this object."""
    sql = "SELECT DISTINCT holder FROM format1_holders WHERE object = :object"
    for (holder,) in resolver.index.query(sql, object=str(address)):
        version = resolver.in_force(Address(holder))
        if version and "format1" in version.entry.form and address in version.entry.needs:
            yield version.entry


def _variables(address: Address, resolver: Resolver) -> list[Address]:
    found = {address}
    pending = [address]
    for place in pending:
        pending += (new := [it.place for it in _needing(place, resolver) if it.place not in found])
        found.update(new)
    return [it for it in pending if not it.is_object]


def _is_subclass(entry: Entry, base: dict[str, Any]) -> bool:
    is_class = isinstance(entry.value, dict) and "class" in entry.value
    header = rf"class \w+[^:]*\b{re.escape(base['class']['result'])}\b"
    return is_class and bool(re.search(header, _source(entry)))
