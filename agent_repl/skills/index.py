"""Finds the entries of all conversations, and which one is in force at an address."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.index_rows import SCHEMA, TABLES, add_rows

if TYPE_CHECKING:
    from agent_repl.memory.index import Index

COLUMNS = "entry, version, time, conversation, folder, everywhere"
NEWEST_FIRST = "ORDER BY time DESC, inherited"
MOST_CALLS = 5

_decode = msgspec.json.Decoder(Entry).decode


def visible(table: str) -> str:
    """What one project writes among another's globals is its own copy, which no other sees."""
    return f"""({table}.is_own OR {table}.everywhere OR {table}.folder = :project
        OR {table}.folder IN (SELECT folder FROM scopes WHERE scopes.scope = {table}.scope))"""


class Version(NamedTuple):
    """An entry, with every scope in it spelled out, and who wrote it."""

    entry: Entry
    id: str
    time: float
    conversation: str
    project: str
    everywhere: bool


class SkillIndex:
    """The entries of the whole home, as one `project` sees them. It is opened at its first use."""

    def __init__(self, home: Path, project: str) -> None:
        self.project = project
        self._home = home
        self._memory = home / "memory"
        self._opened: Index | None = None
        self._looked_at: int | None = None
        self._own_news: set[Path] = set()

    def query(self, sql: str, **values: Any) -> list[Any]:
        return self.database.query(sql, {"project": self.project} | values)

    def refresh(self, *, thorough: bool = False) -> None:
        """Whoever writes an entry stamps the folder, so one look tells if there is any news."""
        stamp = self._stamp()
        if thorough or stamp != self._looked_at:
            self.database.refresh()
            self._looked_at, self._own_news = stamp, set()
        for transcript in list(self._own_news):  # another thread may be doing the same
            self._own_news.discard(transcript)
            self.database.refresh(transcript)

    def announce(self, transcript: Path) -> None:
        """Have this agent and others take in what was just written, when they next look."""
        up_to_date = self._stamp() == self._looked_at
        now = time.time_ns()
        with suppress(OSError):
            os.utime(self._memory, ns=(now, now))
        if up_to_date:
            self._own_news.add(transcript)
            self._looked_at = now

    def close(self) -> None:
        if self._opened:
            self._opened.close()

    def versions(self, address: Address, *, project: str | None = None) -> Iterator[Version]:
        """Newest first. Once a project has changed another's global, it keeps its own copy."""
        project = project or self.project
        condition = f"name = :name AND scope = :scope AND {visible('entries')}"
        values = {"name": address.name, "scope": address.scope, "project": project}
        sql = f"SELECT {COLUMNS} FROM entries WHERE {condition}"
        first = self.query(f"{sql} {NEWEST_FIRST} LIMIT 1", **values)
        if first and first[0][4] != project:
            copies = f"{sql} AND (folder = :project OR everywhere)"
            own = self.query(f"{copies} {NEWEST_FIRST} LIMIT 1", **values)
            if own and not own[0][5]:
                yield from (
                    version_from(*it) for it in self.query(f"{copies} {NEWEST_FIRST}", **values)
                )
        yield from (version_from(*row) for row in first)
        for row in (
            self.query(f"{sql} {NEWEST_FIRST} LIMIT 1000 OFFSET 1", **values) if first else ()
        ):
            yield version_from(*row)

    def latest(self, address: Address) -> Version | None:
        return next(self.versions(address), None)

    def rival(self, version: Version) -> Version | None:
        """Another conversation's change, which this one has overwritten without having seen it."""
        if version.entry.base is None or version.entry.link:
            return None
        older = (it for it in self.versions(version.entry.place) if it.time < version.time)
        before = next((it for it in older if it.id != version.id), None)
        if not before or before.id == version.entry.base or "background" in before.entry.form:
            return None
        if version.entry.base and all(it.id != version.entry.base for it in older):
            return None  # the version that it changed is deleted, and may have come between them
        is_rival = before.conversation != version.conversation and before.project == version.project
        return before if is_rival and not (before.entry.link or before.everywhere) else None

    def name_for(self, address: Address) -> str:
        """The global's name, or that of one which holds the object."""
        if not address.is_object:
            return address.name
        sql = "SELECT name FROM entries WHERE name NOT LIKE '#%' AND instr(entry, :text) LIMIT 1"
        return next((name for (name,) in self.query(sql, text=address.encode())), "Some data")

    def locate(self, name: str, scope: str) -> Address:
        """An object's address, by its name. A fork has a copy, so `scope` is preferred."""
        sql = "SELECT scope FROM entries WHERE name = :name ORDER BY scope = :scope DESC, inherited"
        rows = self.query(f"{sql} LIMIT 1", name=name, scope=scope)
        return Address.of(rows[0][0] if rows else scope, name)

    def globals_of(self, scope: str) -> list[Address]:
        sql = "SELECT DISTINCT name FROM entries WHERE scope = :scope AND name NOT LIKE '#%'"
        return [Address.of(scope, name) for (name,) in self.query(sql, scope=scope)]

    def project_of(self, conversation: str) -> str:
        rows = self.query(
            "SELECT folder FROM entries WHERE conversation = :id LIMIT 1", id=conversation
        )
        return str(rows[0][0]) if rows else self.project

    def calls(self, *addresses: str) -> list[tuple[str, str]]:
        """This project's latest recorded calls of the first of these that has any, with results."""
        sql = "SELECT source, result FROM calls WHERE address = :address AND folder = :project"
        for address in addresses:
            if rows := self.query(f"{sql} ORDER BY rowid DESC LIMIT 100", address=str(address)):
                latest = dict(reversed(rows))
                sources = list(dict.fromkeys(source for source, _result in rows))[:MOST_CALLS]
                return [(source, latest[source]) for source in reversed(sources)]
        return []

    def steady_calls(self, address: Address, records: list[Address]) -> list[tuple[str, str]]:
        """The calls in this project's last cell to record any, unless these have changed since."""
        ours = "FROM calls WHERE address = :address AND folder = :project"
        sql = f"SELECT DISTINCT source, result, steady_at {ours} AND steady_at = "
        sql += f"(SELECT steady_at {ours} ORDER BY rowid DESC LIMIT 1)"
        rows = self.query(sql, address=str(address))
        if not rows or any(it.time > rows[0][2] for it in map(self.latest, records) if it):
            return []
        return [(source, result) for source, result, _time in rows]

    @property
    def database(self) -> "Index":
        if self._opened is None:
            from agent_repl.memory.index import Index

            self._opened = Index(self._home, "skills", SCHEMA, TABLES, add_rows)
        return self._opened

    def _stamp(self) -> int:
        try:
            return self._memory.stat().st_mtime_ns
        except OSError:
            return 0


def version_from(entry: bytes, *rest: Any) -> Version:
    return Version(_decode(entry), *rest)
