"""What is kept of skills and variables when a conversation is deleted, or the store is full."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent_repl.errors import Failure
from agent_repl.events import JobStarted, Record
from agent_repl.kernel.names import words_in
from agent_repl.kernel.skills.address import ALL_NAMES, HIDDEN_NAMES, NAMES_IN_TEXT, Address
from agent_repl.kernel.skills.snapshot import UNCHANGED, related
from agent_repl.memory.format import live_records, read_transcript
from agent_repl.memory.skill_records import Entry, StateChanged
from agent_repl.memory.store import Store
from agent_repl.skills.forms import addresses_in, read_form, value_names
from agent_repl.skills.index import COLUMNS, SkillIndex, Version, version_from
from agent_repl.skills.index_rows import with_forms

if TYPE_CHECKING:
    from agent_repl.memory.values import ValueStore
    from agent_repl.skills.catalogue import Catalogue

RECENT_SECONDS = 3600  # what another agent has just stored may not be on record yet


class Census:
    """Every entry in the home. `current` are the last at each address, in each project."""

    def __init__(self, index: SkillIndex) -> None:
        index.refresh(thorough=True)
        rows = index.query(f"SELECT {COLUMNS} FROM entries ORDER BY time")
        self.all = [version_from(*row) for row in rows]
        self.current: dict[Address, dict[str, list[Version]]] = {}

    def find_current(self, values: "ValueStore | None" = None) -> None:
        """An entry that was written before its value may stand for the one before it."""
        for version in self.all:
            kept = self.current.setdefault(version.entry.place, {}).setdefault(version.project, [])
            form = read_form(version.entry)
            is_there = values and (values.has(form.stored) or values.has(form.joint))
            is_new = values and is_there and not values.has(related(form.stored, UNCHANGED))
            if is_new or not form.background:
                kept.clear()
            kept.append(version)

    def needed_by_skills(self, *, old_versions: bool = False) -> list[Version]:
        """The skills and all that they lead to, with the set-up of their conversations."""
        current = [it for place in self.current.values() for kept in place.values() for it in kept]
        found = [it for it in (self.all if old_versions else current) if it.entry.skill]
        scopes = {it.entry.place.scope for it in found}
        set_up = (it for it in current if it.entry.place.name in HIDDEN_NAMES)
        once_skills = {it.entry.address for it in found}  # or an old version would be the last
        found += [it for it in current if it.entry.address in once_skills]
        found += [it for it in set_up if it.entry.place.scope in scopes]
        seen: set[Address] = set()
        with_queries: set[str] = set()
        for version in found:
            others = addresses_in(replace(version.entry, form=_own_parts(version.entry)))
            for scope in {it.scope for it in others - seen if it.name == ALL_NAMES}:
                others |= {it for it in self.current if it.scope == scope and not it.is_object}
            if (scope := version.entry.place.scope) in with_queries:
                others |= {Address.of(scope, it) for it in _words_in_text(version.entry)}
            with_queries |= {it.scope for it in others if it.name == NAMES_IN_TEXT}
            for address in others - seen:
                seen.add(address)
                found += [it for kept in self.current.get(address, {}).values() for it in kept]
        return found


def skills_at_stake(catalogue: "Catalogue", index: SkillIndex, conversation: str) -> list[str]:
    """The skills that it made, and what it changed or forgot of other conversations' skills."""
    names = set(catalogue.made_in(conversation))
    sql = "SELECT DISTINCT scope, name FROM entries WHERE conversation = :id AND scope != :id"
    names.update(index.name_for(Address.of(*row)) for row in index.query(sql, id=conversation))
    return sorted(name for name in names if not name.startswith("__"))


def carry_over(store: Store, index: SkillIndex, conversation: str) -> None:
    """Copy a conversation's skills and their data, and no more, to a transcript of their own."""
    census = Census(index)
    census.find_current()
    needed = {(it.id, it.entry.address) for it in census.needed_by_skills(old_versions=True)}
    names = {address for _version, address in needed}
    header, records, _damaged = read_transcript(store.find(conversation))
    changes: list[Record] = []
    for record in with_forms(live_records(records), header.folder):
        if isinstance(record, StateChanged):
            scope = record.scope or header.id

            def is_kept(entry: Entry, version: str = record.version, scope: str = scope) -> bool:
                address = str(entry.place.moved("", scope))
                return (
                    (version, address) in needed
                    or (address in names and not entry.form)
                    or (entry.gone and not entry.place.is_own)
                )

            if entries := list(filter(is_kept, record.entries)):
                changes.append(replace(record, scope=scope, entries=entries))
    if changes:
        kept = store.fork(replace(header, kind="api"), changes)
        try:
            kept.save()
            os.utime(kept.path, (header.created, header.created))  # it is not one to continue
        finally:
            kept.close()


def delete_values(values: "ValueStore", index: SkillIndex, conversation: str, path: Path) -> None:
    """Those that a transcript names, its undone turns too, unless another transcript does."""
    names: set[str] = set()
    with suppress(Failure):
        for record in read_transcript(path).records:
            if isinstance(record, StateChanged):
                names.update(it for entry in record.entries for it in value_names(entry))
            elif isinstance(record, JobStarted):
                names.add(record.id)
    if names:
        others = (it for it in Census(index).all if it.conversation != conversation)
        values.delete(names - _names(others))


def prune_values(values: "ValueStore", index: SkillIndex, conversation: str) -> None:
    """Old versions go first, and then other conversations' variables. A skill's data never does."""
    census = Census(index)
    census.find_current(values)
    current = [it for place in census.current.values() for kept in place.values() for it in kept]
    kept = _names(
        [*census.needed_by_skills(), *(it for it in current if it.conversation == conversation)]
    )
    variables = _names(current) - kept
    written, on_record = values.names(), _names(census.all)
    newest = max(written.values(), default=0)
    old = {it for it in written if it in on_record or written[it] < newest - RECENT_SECONDS}
    values.prune(old - variables - kept, variables)


def _names(versions: Iterable[Version]) -> set[str]:
    return {name for version in versions for name in value_names(version.entry)}


def _words_in_text(entry: Entry) -> list[str]:
    """Those in a variable's strings, as its statement shows them. A query may name a table so."""
    form = read_form(entry)
    source = "" if entry.place.is_object else form.literal or form.source
    strings = re.findall(r"""(?s)['"].*['"]""", source)
    return list(words_in(" ".join(strings).replace("\\n", " ")))


def _own_parts(entry: Entry) -> dict[str, object]:
    """A step has its own copy of each input, and does not need the variable that it was in."""
    return {
        name: part for name, part in entry.form.items() if name not in ("inputs", "makes", "with")
    }
