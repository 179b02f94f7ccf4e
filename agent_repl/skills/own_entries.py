"""What one conversation has recorded, read from its own transcript with no index."""

from collections.abc import Iterable, Iterator

from agent_repl.events import Record, SkillChanged
from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Entry, StateChanged, StateChanging


class OwnEntries:
    """The `latest` entry that it wrote at each address, and the globals `wanted` by its code."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.latest: dict[str, Entry] = {}
        self.wanted: set[str] = set()
        self.has_trouble = False
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if isinstance(record, StateChanging):
            self.latest |= {it: Entry(it) for it in record.addresses if it not in self.latest}
        elif isinstance(record, StateChanged):
            for entry in record.entries:
                self.latest[entry.address] = entry
                self.wanted.update(entry.uses)
                self.has_trouble |= bool(entry.problem) or "doubt" in entry.form

    def known(self) -> list[str]:
        """The addresses of its own globals."""
        entries = (it for it in self.latest.values() if not it.gone or it.problem)
        own = (it.address for it in entries if it.place.is_own and not it.place.is_object)
        return [":__set_up__" if it == ":__setup__" else it for it in own]  # its name in format 1

    def defines(self, name: str) -> bool:
        entry = self.latest.get(Address.of("", name))
        return bool(entry and not (entry.link or entry.gone))

    def changes(self, entries: list[Entry]) -> Iterator[SkillChanged]:
        """What these would do to skills."""
        replaced = {entry.link for entry in entries if not entry.place.is_own}
        for entry in entries:
            name = entry.place.name
            old = self.latest[entry.address].skill if entry.address in self.latest else None
            if (
                entry.skill
                and entry.skill != old
                and (old or not entry.base or "object" in entry.form)
            ):
                is_new = not old and entry.place.is_own and entry.address not in replaced
                yield SkillChanged(name=name, change="new" if is_new else "changed")
            elif not (entry.skill or entry.link) and (old or (entry.gone and entry.problem)):
                yield SkillChanged(name=name, change="forgotten")
