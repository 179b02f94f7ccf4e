"""The full-text index of skills and skill folders. It is brought up to date by each search."""

import json
from collections.abc import Collection, Sequence
from sqlite3 import Connection

import msgspec

from agent_repl.memory.skill_records import Entry
from agent_repl.memory.words import key_words
from agent_repl.skills.index import SkillIndex

Texts = tuple[str, str, str, str]  # the key words of a name, a summary, the rest of a doc, code

BATCH = 500
MOST_MATCHES = 2_500  # ranking takes time by the match, and a common word says little
NEW = f"""SELECT rowid, entry FROM entries NOT INDEXED WHERE kind = 'skill'
    AND rowid > (SELECT coalesce(max(entry), 0) FROM described) ORDER BY rowid LIMIT {BATCH}"""
NEW_REQUESTS = f"""SELECT rowid, name, text FROM requests
    WHERE rowid > (SELECT coalesce(max(request), 0) FROM described) ORDER BY rowid LIMIT {BATCH}"""
REQUESTS = """SELECT row, name, text FROM json_each(:rows) CROSS JOIN described ON row = value
    CROSS JOIN requests ON requests.rowid = request WHERE requests.folder = :project"""
BEST = """SELECT rowid, -bm25(words, 3, 2, 2, 1) AS score FROM words WHERE words MATCH :match
    ORDER BY score DESC LIMIT :count"""


def texts_of(name: str, doc: str, source: str) -> Texts:
    summary, _, rest = doc.strip().partition("\n\n")
    for line in doc.splitlines()[:50]:
        source = source.replace(line.strip(), "", 1)
    parts = [key_words(*it) for it in ((name, 12), (summary, 80), (rest, 100), (source, 200))]
    return " ".join(parts[0]), " ".join(parts[1]), " ".join(parts[2]), " ".join(parts[3])


class WordIndex:
    """The key words by which skills are found.

    A `row` is a version of a skill, a request that a skill has served, or a folder's description.
    """

    def __init__(self, index: SkillIndex) -> None:
        self._index = index

    def catch_up(self) -> None:
        while self._index.query(f"SELECT 1 FROM ({NEW}) UNION ALL SELECT 1 FROM ({NEW_REQUESTS})"):
            self._index.database.write(_add_batch)

    def rows_of_folders(self, folders: Sequence[Texts]) -> list[int]:
        """Folders are in no transcript, so they are known by their words."""

        def row_of(database: Connection, texts: Texts) -> int:
            key = json.dumps(texts)
            known = database.execute("SELECT row FROM described WHERE folder = ?", [key]).fetchone()
            return int(known[0]) if known else _add(database, "folder", key, texts)

        return self._index.database.write(lambda database: [row_of(database, it) for it in folders])

    def requests(self, rows: Collection[int]) -> list[tuple[int, str, str]]:
        """Those of the rows that are this project's requests, each with its skill's name."""
        return self._index.query(REQUESTS, rows=json.dumps([*rows]))

    def count(self, word: str) -> int:
        sql = "SELECT count(*) FROM words WHERE words MATCH :word"
        return int(self._index.query(sql, word=f'"{word}"')[0][0])

    def best(self, counts: dict[str, int], limit: int) -> dict[int, float]:
        """The rows that best match these words, with their BM25 scores."""
        room, rare = MOST_MATCHES, list[str]()
        for word in sorted(filter(counts.get, counts), key=counts.__getitem__):
            if (room := room - counts[word]) >= 0 or not rare:
                rare.append(f'"{word}"')
        return dict(self._index.query(BEST, match=" OR ".join(rare), count=limit)) if rare else {}

    def size(self) -> int:
        """At least the number of rows."""
        return int(self._index.query("SELECT coalesce(max(row), 0) FROM described")[0][0])


def _add_batch(database: Connection) -> None:
    for number, encoded in database.execute(NEW).fetchall():
        entry = msgspec.json.decode(encoded, type=Entry)
        assert entry.skill
        texts = texts_of(entry.place.name, entry.skill.doc, entry.skill.source)
        _add(database, "entry", number, texts)
    for number, name, text in database.execute(NEW_REQUESTS).fetchall():
        _add(database, "request", number, texts_of(name, text, ""))


def _add(database: Connection, column: str, key: int | str, texts: Texts) -> int:
    row = database.execute(f"INSERT INTO described ({column}) VALUES (?)", [key]).lastrowid
    sql = "INSERT INTO words (rowid, name, summary, rest, code) VALUES (?, ?, ?, ?, ?)"
    database.execute(sql, [row, *texts])
    return row or 0
