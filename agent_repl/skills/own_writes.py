"""Keeps data fresh when its own conversation writes to the file that it came from.

The kernel does this for what it has in memory, and the host for what has not been restored.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from agent_repl.kernel.skills.origins import after_own_writes
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.forms import read_form, rescoped
from agent_repl.skills.resolver import Resolver


def restamped(
    own: list[Entry], rewritten: dict[str, tuple[int, str]], resolver: Resolver, here: str
) -> Iterator[Entry]:
    """New entries for those that came from a file which only this conversation has changed."""
    for address in (it.place for it in own if rewritten.keys() & it.files.keys()):
        version = resolver.in_force(address.moved("", here))
        if not version or version.conversation != here or "format1" in version.entry.form:
            continue
        entry, form = version.entry, read_form(version.entry)
        files = after_own_writes(entry.files, rewritten)
        is_replayed_from_the_file = form.kind == "library" and not form.old_inputs
        if files != entry.files and not is_replayed_from_the_file:
            yield rescoped(replace(entry, files=files, base=version.id), here, "")
