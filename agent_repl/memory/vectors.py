"""The meanings of an index's rows. Each is worked out once, at the first search that needs it."""

from collections.abc import Callable
from sqlite3 import Connection

import numpy

from agent_repl.memory.index import Index
from agent_repl.memory.meaning import DIMENSIONS, Vector

BATCH = 500  # other agents wait while one is written
NEW = f"row > (SELECT coalesce(max(row), 0) FROM vectors) ORDER BY row LIMIT {BATCH}"


class Vectors:
    """An index's table of `vectors`, and a copy of it in memory.

    The query `texts` gives each `row` that is to have a vector, and what `embed` makes that of.
    The index deletes a vector with its row. The copy keeps it, so a row that is found may be gone.
    """

    def __init__(self, index: Index, texts: str, embed: Callable[..., Vector]) -> None:
        self._index = index
        self._pending = f"SELECT * FROM ({texts}) WHERE {NEW}"
        self._embed = embed
        self._clear()

    def _clear(self) -> None:
        self._matrix: Vector = numpy.empty((0, DIMENSIONS), numpy.float32)
        self._rows: list[int] = []
        self._positions: dict[int, int] = {}
        self._last = 0
        self._opening: int = self._index.openings

    def catch_up(self) -> None:
        while self._index.query(f"SELECT 1 FROM ({self._pending}) LIMIT 1"):
            self._index.write(self._add_batch)
        if self._opening != self._index.openings:  # the file may be new, with other numbers
            self._clear()
        sql = "SELECT id, row, vector FROM vectors WHERE id > ? ORDER BY id"
        if found := self._index.query(sql, [self._last]):
            ids, rows, blobs = zip(*found, strict=True)
            added = numpy.frombuffer(b"".join(blobs), numpy.float16).reshape(-1, DIMENSIONS)
            start, end = len(self._rows), len(self._rows) + len(rows)
            if end > len(self._matrix):  # with room to spare, so that one more copies nothing
                larger = numpy.empty((end + BATCH, DIMENSIONS), numpy.float32)
                larger[:start] = self._matrix[:start]
                self._matrix = larger
            self._matrix[start:end] = added
            self._rows += rows
            self._positions.update(zip(rows, range(start, end), strict=True))
            self._last = ids[-1]

    def nearest(self, vector: Vector, count: int) -> list[int]:
        if count >= len(self._rows):
            return self._rows
        # `@` would wake BLAS's threads, which takes longer than this does.
        distances = -numpy.einsum("ij,j", self._matrix[: len(self._rows)], vector)
        return [self._rows[it] for it in numpy.argpartition(distances, count)[:count]]

    def likeness(self, row: int, vector: Vector) -> float:
        position = self._positions.get(row)
        return 0.0 if position is None else float(self._matrix[position] @ vector)

    def _add_batch(self, database: Connection) -> None:
        rows = [
            (row, self._embed(*texts).astype(numpy.float16).tobytes())
            for row, *texts in database.execute(self._pending).fetchall()
        ]
        database.executemany("INSERT INTO vectors (row, vector) VALUES (?, ?)", rows)
