"""The tables of the skills' index, and the rows that each record of a transcript adds to them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from agent_repl.events import FactChanged, Record, TurnStarted, UserMessage
from agent_repl.kernel.skills.address import Address
from agent_repl.memory import fact_rows
from agent_repl.memory.format import Conversation
from agent_repl.memory.skill_records import Entry, NamesUsed, StateChanged, StateChanging
from agent_repl.skills.forms import rescoped
from agent_repl.skills.scratch import is_scratch

if TYPE_CHECKING:
    from sqlite3 import Connection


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
    conversation TEXT, folder TEXT, address TEXT, source TEXT, result TEXT, steady_at REAL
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
SCHEMA += fact_rows.SCHEMA  # here, so that the transcripts are read once for both
TABLES = (
    "facts",
    "entries",
    "scopes",
    "uses",
    "failures",
    "calls",
    "format1_holders",
    "last_messages",
    "requests",
)
DAMAGED = "was last changed in a line of a transcript that is damaged"
LONGEST_REQUEST = 300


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


def add_rows(
    database: "Connection", header: Conversation, records: list[tuple[int, Record]]
) -> None:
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
        elif isinstance(record, FactChanged):
            fact_rows.add_fact(database, header, record, inherited=inherited)
        elif isinstance(record, NamesUsed):
            if not inherited:
                _add_uses(database, header, record, message)
            database.executemany(
                "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)",
                [
                    (
                        header.id,
                        header.folder,
                        str(Address(it.address).moved("", header.id)),
                        it.source,
                        it.result,
                        record.time if it.is_steady else None,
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
