"""Finds the entries of all conversations, and which one is in force at an address."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from agent_repl.events import Record, TurnStarted, UserMessage
from agent_repl.kernel.skills.address import Address
from agent_repl.memory.format import Conversation
from agent_repl.memory.skill_records import Entry, NamesUsed, StateChanged, StateChanging
from agent_repl.skills.forms import rescoped
from agent_repl.skills.scratch import is_scratch

if TYPE_CHECKING:
    from sqlite3 import Connection

    from agent_repl.memory.index import Index

SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    conversation TEXT, folder TEXT, version TEXT, time REAL, inherited INT, everywhere INT,
    is_own INT, scope TEXT, name TEXT, kind TEXT, is_scratch INT, entry BLOB,
    UNIQUE (conversation, version, scope, name)
);
CREATE INDEX IF NOT EXISTS by_name ON entries (name, scope, time);
CREATE INDEX IF NOT EXISTS by_scope ON entries (scope, name) WHERE name NOT LIKE '#%';
CREATE INDEX IF NOT EXISTS skills ON entries (name, scope, time) WHERE kind = 'skill';
CREATE INDEX IF NOT EXISTS recent ON entries (time, name) WHERE kind = 'skill' AND NOT is_scratch;
CREATE TABLE IF NOT EXISTS scopes (
    conversation TEXT, scope TEXT, folder TEXT, UNIQUE (conversation, scope)
);
CREATE INDEX IF NOT EXISTS scopes_by_name ON scopes (scope);
CREATE TABLE IF NOT EXISTS format1_holders (
    object TEXT, holder TEXT, conversation TEXT, UNIQUE (object, holder, conversation)
);
CREATE TABLE IF NOT EXISTS uses (
    conversation TEXT, folder TEXT, name TEXT, count INT, failures INT, succeeded REAL,
    UNIQUE (conversation, name)
);
CREATE INDEX IF NOT EXISTS uses_by_name ON uses (name, folder);
CREATE INDEX IF NOT EXISTS uses_by_folder ON uses (folder, name, count, failures);
CREATE TABLE IF NOT EXISTS failures (conversation TEXT, folder TEXT, name TEXT, time REAL, error);
CREATE INDEX IF NOT EXISTS failures_by_name ON failures (name, folder, time);
CREATE TABLE IF NOT EXISTS calls (
    conversation TEXT, folder TEXT, address TEXT, source TEXT, result TEXT
);
CREATE INDEX IF NOT EXISTS calls_by_address ON calls (address);
CREATE INDEX IF NOT EXISTS calls_by_conversation ON calls (conversation);
CREATE TABLE IF NOT EXISTS last_messages (conversation TEXT PRIMARY KEY, text) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS requests (
    conversation TEXT, folder TEXT, name TEXT, text TEXT, UNIQUE (conversation, name, text)
);
-- Filled by `word_index.py`. Raise this number when the words or their vectors are made anew: 1.
CREATE TABLE IF NOT EXISTS described (
    row INTEGER PRIMARY KEY, entry INT UNIQUE, request INT UNIQUE, folder UNIQUE
);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    name, summary, rest, code, tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER IF NOT EXISTS drop_entry AFTER DELETE ON entries WHEN old.kind = 'skill' BEGIN
    DELETE FROM described WHERE entry = old.rowid;
END;
CREATE TRIGGER IF NOT EXISTS drop_request AFTER DELETE ON requests BEGIN
    DELETE FROM described WHERE request = old.rowid;
END;
CREATE TRIGGER IF NOT EXISTS drop_words AFTER DELETE ON described BEGIN
    DELETE FROM words WHERE rowid = old.row;
    DELETE FROM vectors WHERE row = old.row;
END;
"""
TABLES = (
    "entries",
    "scopes",
    "uses",
    "failures",
    "calls",
    "format1_holders",
    "last_messages",
    "requests",
)
COLUMNS = "entry, version, time, conversation, folder, everywhere"
NEWEST_FIRST = "ORDER BY time DESC, inherited"
DAMAGED = "was last changed in a line of a transcript that is damaged"
MOST_CALLS = 5
LONGEST_REQUEST = 300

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
        while self._own_news:
            self.database.refresh(self._own_news.pop())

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

    @property
    def database(self) -> "Index":
        if self._opened is None:
            from agent_repl.memory.index import Index

            self._opened = Index(self._home, "skills", SCHEMA, TABLES, _add)
        return self._opened

    def _stamp(self) -> int:
        try:
            return self._memory.stat().st_mtime_ns
        except OSError:
            return 0


def version_from(entry: bytes, *rest: Any) -> Version:
    return Version(_decode(entry), *rest)


def entries_of(record: Record, conversation: str) -> Iterator[Entry]:
    """Those of a `StateChanging` stand until its `StateChanged` is read."""
    if isinstance(record, StateChanged):
        yield from (rescoped(it, "", record.scope or conversation) for it in record.entries)
    elif isinstance(record, StateChanging):
        yield from (
            rescoped(Entry(it, problem=DAMAGED), "", conversation) for it in record.addresses
        )


def with_forms(records: list[Record], project: str) -> list[Record]:
    """A transcript's live records, in which the entries of format 1 have been given forms."""
    changes = (it for it in records if isinstance(it, StateChanged))
    if not any(entry.is_format1 for change in changes for entry in change.entries):
        return records
    from agent_repl.skills.format1.upgrade import upgraded

    return upgraded(records, project)


def _add(database: "Connection", header: Conversation, records: list[tuple[int, Record]]) -> None:
    whole = {record.version for _, record in records if isinstance(record, StateChanged)}
    readable = with_forms([record for _, record in records], header.folder)
    sql = "SELECT text FROM last_messages WHERE conversation = ?"
    (message,) = database.execute(sql, [header.id]).fetchone() or ("",)
    for (number, _), record in zip(records, readable, strict=True):
        inherited = number < header.inherited
        if isinstance(record, TurnStarted | UserMessage):
            message = getattr(record, "text", "")[:LONGEST_REQUEST]
        elif isinstance(record, StateChanged | StateChanging):
            if isinstance(record, StateChanging) and record.version in whole:
                continue
            scope = getattr(record, "scope", None) or header.id
            everywhere = getattr(record, "everywhere", False)
            written = header.id, header.folder, record.version, record.time, inherited, everywhere
            entries = list(entries_of(record, header.id))
            rows = [
                (
                    *written,
                    it.place.scope == scope,
                    it.place.scope,
                    it.place.name,
                    _kind(it),
                    bool(it.skill and is_scratch(it.place.name, it.skill)),
                    msgspec.json.encode(it),
                )
                for it in entries
            ]
            old = (it for it in entries if "format1" in it.form)
            database.executemany(
                "REPLACE INTO format1_holders VALUES (?, ?, ?)",
                [(need, it.address, header.id) for it in old for need in it.needs],
            )
            database.executemany("REPLACE INTO entries VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", rows)
            database.execute(
                "REPLACE INTO scopes VALUES (?, ?, ?)", [header.id, scope, header.folder]
            )
        elif isinstance(record, NamesUsed):
            if not inherited:
                _add_uses(database, header, record, message)
            database.executemany(
                "INSERT INTO calls VALUES (?, ?, ?, ?, ?)",
                [
                    (
                        header.id,
                        header.folder,
                        str(Address(it.address).moved("", header.id)),
                        it.source,
                        it.result,
                    )
                    for it in record.calls
                ],
            )
    database.execute("REPLACE INTO last_messages VALUES (?, ?)", [header.id, message])


def _add_uses(
    database: "Connection", header: Conversation, record: NamesUsed, message: str
) -> None:
    ran = record.ran if record.time else dict.fromkeys(record.skills, "")
    for address, error in ran.items():
        skill = header.id, header.folder, Address(address).name
        database.execute(
            """INSERT INTO uses VALUES (?, ?, ?, 1, ?, ?) ON CONFLICT DO UPDATE SET
            count = count + 1, failures = failures + excluded.failures,
            succeeded = max(succeeded, excluded.succeeded)""",
            [*skill, bool(error), 0 if error else record.time],
        )
        if error:
            sql = "INSERT INTO failures VALUES (?, ?, ?, ?, ?)"
            database.execute(sql, [*skill, record.time, error])
        elif message:
            database.execute("INSERT OR IGNORE INTO requests VALUES (?,?,?,?)", [*skill, message])


def _kind(entry: Entry) -> str:
    if entry.link or entry.skill:
        return "link" if entry.link else "skill"
    return "damaged" if entry.problem == DAMAGED else "other"
