"""A SQLite cache that follows the transcripts. It can be deleted or damaged at any time."""

import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from agent_repl.errors import Failure
from agent_repl.events import Record, TurnRedone, TurnUndone
from agent_repl.memory.format import Conversation, decode_header, decode_record, live_records

T = TypeVar("T")
Adder = Callable[[sqlite3.Connection, Conversation, list[tuple[int, Record]]], None]

PATIENCE = 30.0  # seconds to wait for another agent's update
FOLLOWED = """
CREATE TABLE IF NOT EXISTS followed (
    file TEXT PRIMARY KEY, conversation TEXT, size INT, modified INT, offset INT, count INT
) WITHOUT ROWID;
"""
VECTORS = """
-- Vectors 2. Count up when words get other vectors: a new schema starts a new file.
CREATE TABLE IF NOT EXISTS vectors (id INTEGER PRIMARY KEY AUTOINCREMENT, row INT UNIQUE, vector);
"""


class Index:
    """Tables derived from the live records of every conversation.

    `schema` creates the `tables`, each with IF NOT EXISTS and a column `conversation`. `add` is
    given a transcript's header and its new records with their numbers; a record is inherited if
    its number is below `header.inherited`. Rows are dropped here, when their conversation is
    deleted or must be read again, as after an undo or a redo. `openings` changes whenever the
    tables may have been made anew.
    """

    def __init__(
        self, home: Path, name: str, schema: str, tables: Sequence[str], add: Adder
    ) -> None:
        self._memory = home / "memory"
        self._schema = FOLLOWED + VECTORS + schema
        self._path = home / "cache" / f"{name}-{zlib.crc32(self._schema.encode()):08x}.sqlite"
        self._tables = [*tables, "followed"]
        self._add = add
        self._lock = threading.RLock()
        self._database: sqlite3.Connection | None = None
        self.openings = 0

    def refresh(self, only: Path | None = None) -> None:
        """Take in what was written since the last look, to any transcript or to this one."""
        self._with_repair(lambda database: self._follow(database, only), follows=only is None)

    def query(self, sql: str, parameters: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        return self._with_repair(lambda database: database.execute(sql, parameters).fetchall())

    def write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Add rows that are derived from other rows, all or none."""

        def transaction(database: sqlite3.Connection) -> T:
            with database:
                database.execute("BEGIN IMMEDIATE")
                return work(database)

        return self._with_repair(transaction)

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
                self._database = None

    def _with_repair(self, work: Callable[[sqlite3.Connection], T], *, follows: bool = False) -> T:
        """Try the file, then the file opened again, then a new file, and last of all memory."""
        with self._lock:
            for place in (self._path, self._path, self._path, None):
                try:
                    if self._database is None:
                        self._database = self._open(place)
                        self.openings += 1
                        if not follows:
                            self._follow(self._database, None)
                    return work(self._database)
                except (sqlite3.DatabaseError, OSError) as error:
                    self.close()
                    problem = error
                    if type(error) is sqlite3.DatabaseError:  # SQLite's word for a damaged file
                        with suppress(OSError):
                            self._path.unlink()
                except BaseException:
                    self.close()
                    raise
            raise Failure(f"Cannot search the conversations: {problem}.")

    def _open(self, path: Path | None) -> sqlite3.Connection:
        if path:
            path.parent.mkdir(mode=0o700, exist_ok=True)
        database = sqlite3.connect(
            path or ":memory:", timeout=PATIENCE, isolation_level=None, check_same_thread=False
        )
        try:
            database.executescript(f"PRAGMA synchronous=0; PRAGMA secure_delete=1; {self._schema}")
        except sqlite3.Error:
            database.close()
            raise
        return database

    def _follow(self, database: sqlite3.Connection, only: Path | None) -> None:
        if only:
            files = self._stamps([only.name])
            known = database.execute(
                "SELECT file, size, modified FROM followed WHERE file = ?", [only.name]
            )
        else:
            files = self._stamps(os.listdir(self._memory) if self._memory.exists() else [])
            known = database.execute("SELECT file, size, modified FROM followed")
        if changed := {file for file, *_ in files.symmetric_difference(known)}:
            with database:
                database.execute("BEGIN IMMEDIATE")
                for file in changed:
                    self._catch_up(database, file)

    def _stamps(self, files: list[str]) -> set[tuple[str, int, int]]:
        folder = f"{self._memory}/"
        stamps = set()
        for file in files:
            if file.endswith(".jsonl"):
                try:
                    status = os.stat(folder + file)
                except FileNotFoundError:
                    continue
                stamps.add((file, status.st_size, status.st_mtime_ns))
        return stamps

    def _catch_up(self, database: sqlite3.Connection, file: str) -> None:
        row = database.execute("SELECT * FROM followed WHERE file = ?", [file]).fetchone()
        _, conversation, size, modified, offset, count = row or (file, None, 0, 0, 0, 0)
        path = self._memory / file
        try:
            status = path.stat()
            if (status.st_size, status.st_mtime_ns) == (size, modified):
                return  # another agent has just done it
            if status.st_size <= size:  # it was not appended to, but rewritten
                offset = count = 0
            header, records, end = _read_from(path, offset)
            if offset and any(isinstance(record, TurnUndone | TurnRedone) for record in records):
                offset = count = 0
                header, records, end = _read_from(path, 0)
        except (OSError, Failure):
            self._drop(database, conversation)
            return
        if not offset:
            self._drop(database, conversation)
        live = set(map(id, live_records(records)))
        self._add(database, header, [it for it in enumerate(records, count) if id(it[1]) in live])
        database.execute(
            "REPLACE INTO followed VALUES (?, ?, ?, ?, ?, ?)",
            [file, header.id, status.st_size, status.st_mtime_ns, end, count + len(records)],
        )

    def _drop(self, database: sqlite3.Connection, conversation: str | None) -> None:
        for table in self._tables if conversation else ():
            database.execute(f"DELETE FROM {table} WHERE conversation = ?", [conversation])


def _read_from(path: Path, offset: int) -> tuple[Conversation, list[Record], int]:
    """Also return where to go on from: before a last line that is still being written."""
    records: list[Record] = []
    with path.open("rb") as lines:
        header = decode_header(lines.readline(), path)
        offset = lines.seek(max(offset, lines.tell()))
        for line in lines:
            try:
                records.append(decode_record(line))
            except (ValueError, RecursionError):
                if not line.endswith(b"\n"):
                    break
            offset += len(line)
    return header, records, offset
