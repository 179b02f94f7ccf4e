"""Keeps data fresh when its own conversation writes to the file that it came from.

The kernel does this for what it has in memory, and the host for what has not been restored.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from agent_repl.kernel.skills.origins import was_as_read
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.forms import read_form, rescoped
from agent_repl.skills.resolver import Resolver


def restamped(
    own: list[Entry], rewritten: dict[str, tuple[int, str]], resolver: Resolver, here: str
) -> Iterator[Entry]:
    """`rewritten` has each file's time of change before the cell, and its stamp afterwards."""
    for address in (it.place for it in own if rewritten.keys() & it.files.keys()):
        version = resolver.in_force(address.moved("", here))
        if not version or version.conversation != here or "format1" in version.entry.form:
            continue
        entry, form = version.entry, read_form(version.entry)
        stamps = {
            path: stamp
            for path, (mtime, stamp) in rewritten.items()
            if was_as_read(path, mtime, entry.files.get(path, ""))
        }
        is_replayed_from_the_file = form.kind == "library" and not form.old_inputs
        if stamps and not is_replayed_from_the_file:
            yield rescoped(replace(entry, files=entry.files | stamps, base=version.id), here, "")
