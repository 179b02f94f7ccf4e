"""The full-text index of what was said, run and printed in every conversation."""

import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, structs

from agent_repl.events import (
    AssistantMessage,
    CellResult,
    CellStarted,
    Record,
    TurnStarted,
    UserMessage,
)
from agent_repl.memory.format import Conversation
from agent_repl.memory.index import Index
from agent_repl.memory.words import UNSPACED

SCHEMA = """
CREATE TABLE IF NOT EXISTS bookmarks (conversation TEXT PRIMARY KEY, folder, time, turn, recalling);
CREATE TABLE IF NOT EXISTS passages (id INTEGER PRIMARY KEY, conversation, time, turn, role, text);
CREATE INDEX IF NOT EXISTS passages_of ON passages (conversation);
CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
    text, content = passages, content_rowid = id, tokenize = 'porter unicode61 remove_diacritics 2'
);
CREATE TRIGGER IF NOT EXISTS drop_words AFTER DELETE ON passages BEGIN
    INSERT INTO words (words, rowid, text) VALUES ('delete', old.id, old.text);
    DELETE FROM vectors WHERE row = old.id;
END;
"""
PASSAGE = re.compile(r"(?s).{1,1500}(?:\s|\Z)|.{1,1500}")
# Scripts written without spaces are indexed a character at a time, and searched as phrases.
WORD_BREAK = "\x1f"
# The output of a cell that calls recall() copies other passages, and would crowd them out.
RECALLS = re.compile(r"""(?<![\w.])recall\(\s*(query\s*=\s*)?f?["']""")


class _Bookmark(Struct):
    """Where a conversation stood when it was last read. `recalling` is a cell's id."""

    conversation: str
    folder: str
    time: float
    turn: str = ""
    recalling: str = ""


def open_index(home: Path) -> Index:
    return Index(home, "search", SCHEMA, ["passages", "bookmarks"], _add)


def with_word_breaks(text: str) -> str:
    if text.isascii():
        return text
    return re.sub(UNSPACED, lambda run: WORD_BREAK.join(["", *run[0], ""]), text)


def _add(db: sqlite3.Connection, header: Conversation, records: list[tuple[int, Record]]) -> None:
    saved = db.execute("SELECT * FROM bookmarks WHERE conversation = ?", [header.id]).fetchone()
    mark = _Bookmark(*saved or (header.id, header.folder, header.created))
    (last,) = db.execute("SELECT coalesce(max(id), 0) FROM passages").fetchone()
    rows = (
        (header.id, mark.time, mark.turn, role, with_word_breaks(passage.replace("\0", " ")))
        for role, text in _texts(records, mark)
        for passage in PASSAGE.findall(text)
    )
    db.executemany("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", rows)
    # One statement for them all: a trigger would make the index flush at every row.
    db.execute("INSERT INTO words (rowid, text) SELECT id, text FROM passages WHERE id > ?", [last])
    db.execute("REPLACE INTO bookmarks VALUES (?, ?, ?, ?, ?)", structs.astuple(mark))


def _texts(records: list[tuple[int, Record]], mark: _Bookmark) -> Iterator[tuple[str, str]]:
    for _number, record in records:
        match record:
            case TurnStarted():
                mark.turn, mark.time = record.turn, record.time
            case UserMessage():
                yield "user", record.text
            case AssistantMessage():
                yield "assistant", record.text
            case CellStarted():
                mark.recalling = record.id if RECALLS.search(record.code) else ""
                if not mark.recalling:
                    yield "code", record.code
            case CellResult() if record.id != mark.recalling:
                yield "output", "\n".join(filter(None, [record.output, record.value, record.error]))
