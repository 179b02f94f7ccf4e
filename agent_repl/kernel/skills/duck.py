"""The state of a DuckDB connection. Its databases in memory are data, and are stored as files.

It is read through a cursor, so that a result which a cell has yet to fetch is left alone. What only
the connection itself can see, such as a registered frame or a temporary table, comes by replay.
"""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from agent_repl.kernel.effects import unguarded
from agent_repl.kernel.skills.taking_apart import Unstorable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

duckdb: Any = sys.modules["duckdb"]  # this module is imported only once a cell has a connection

LARGEST = 256 * 2**20  # bytes of tables. Each cell that uses them must look for changes in them
SMALLEST_FILE = 2**18  # which also puts the copying off until the end of the cell
SPARE = "agent_repl_spare"
CATALOGUE = """
    SELECT schema_name, table_name, sql FROM duckdb_tables() WHERE database_name = $1
    UNION ALL SELECT schema_name, NULL, sql FROM duckdb_views() WHERE database_name = $1
    UNION ALL SELECT schema_name, NULL, sql FROM duckdb_indexes() WHERE database_name = $1
    UNION ALL SELECT schema_name, NULL, sql FROM duckdb_sequences() WHERE database_name = $1
    ORDER BY ALL"""

# For each connection that has been seen: the one whose cursor it is, or None.
_parents: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()
# For each connection and database: a summary of its contents, and the file that has them.
_copies: WeakKeyDictionary[Any, dict[str, tuple[object, bytes]]] = WeakKeyDictionary()


class Image:
    """One database in memory. It is copied only as it is pickled, and only if it has changed."""

    package = "duckdb"

    def __init__(self, connection: Any, name: str, size: int) -> None:
        self._connection = connection
        self._name = name
        self._size = size

    @property
    def nbytes(self) -> int:
        return max(self._size, SMALLEST_FILE)

    def __reduce__(self) -> tuple[Any, ...]:
        copies = _copies.setdefault(self._connection, {})
        with unguarded(), closing(self._connection.cursor()) as cursor:
            summary = _summary(cursor, self._name)
            if self._name not in copies or copies[self._name][0] != summary:
                copies[self._name] = summary, _export(cursor, self._name) if summary else b""
        return bytes, (copies[self._name][1],)


def connection_state(connection: Any) -> dict[str, Any]:
    try:
        with closing(connection.cursor()) as cursor:
            if (parent := _parent(connection, cursor)) is not None:
                return {"parent": parent}
            databases = cursor.execute(
                "SELECT database_name, path, type, readonly FROM duckdb_databases()"
                " WHERE NOT internal ORDER BY database_oid"
            ).fetchall()
            in_memory = [it[0] for it in databases if it[1] is None and it[2] == "duckdb"]
            [(size,)] = cursor.execute(
                "SELECT sum(memory_usage_bytes + temporary_storage_bytes) FROM duckdb_memory()"
                " WHERE tag IN ('IN_MEMORY_TABLE', 'OVERFLOW_STRINGS')"
            ).fetchall()
            [(may_write,)] = cursor.execute(
                "SELECT current_setting('enable_external_access')"
            ).fetchall()
            has_tables = any(cursor.execute(CATALOGUE, [it]).fetchall() for it in in_memory)
    except duckdb.ConnectionException:
        return {"closed": True}
    except duckdb.Error as error:
        raise Unstorable(f"holds a database that cannot be read ({error})") from None
    state: dict[str, Any] = {}
    if files := [it for it in databases if it[1] and len(databases) > 1 and os.path.isfile(it[1])]:
        state["files"] = files
    if has_tables and (size > LARGEST or not may_write):
        state["not_stored"] = True
    elif has_tables or _copies.get(connection):
        state["images"] = {it: Image(connection, it, size) for it in in_memory}
    return state


def set_connection_state(connection: Any, state: dict[str, Any]) -> str:
    """Return what may differ about it, if anything."""
    _parents[connection] = state.get("parent")
    if state.get("closed"):
        connection.close()
        return ""
    remarks = ["its tables could not be stored and were computed again"] * ("not_stored" in state)
    if _has_rows(connection):
        remarks.append("the rows that it had yet to give are lost")
    if "images" in state or "files" in state:
        with suppress(duckdb.Error):
            connection.execute("ROLLBACK")
            remarks.append("what it had not committed is lost")
    for name, path, kind, is_read_only in state.get("files", ()):
        options = f"TYPE {kind}" + ", READ_ONLY" * is_read_only
        connection.execute(f"ATTACH IF NOT EXISTS {_text(path)} AS {_quoted(name)} ({options})")
    if "images" in state:
        [place] = connection.execute("SELECT current_database(), current_schema()").fetchall()
        with unguarded():
            for name, image in state["images"].items():
                _replace(connection, name, image)
        connection.execute(f"USE {_quoted(*place)}")
    if connection.execute("FROM duckdb_tables() WHERE temporary").fetchall():
        remarks.append("its temporary tables were computed again")
    return " and ".join(remarks)


def _has_rows(connection: Any) -> bool:
    """Whether the replay has left a query's result unread. This takes a row of it."""
    with suppress(duckdb.Error):
        columns = [it[0] for it in connection.description or ()]
        return columns not in ([], ["Count"], ["Success"]) and connection.fetchone() is not None
    return False


def _parent(connection: Any, cursor: Any) -> Any:
    """The first connection to the same databases, which alone stores them."""
    if connection not in _parents:
        others = [it for it, parent in _parents.items() if parent is None]
        _parents[connection] = None
        with suppress(duckdb.Error):
            if others:
                cursor.execute(f"ATTACH ':memory:' AS {SPARE}")
                _parents[connection] = next(filter(_sees_spare, others), None)
                cursor.execute(f"DETACH {SPARE}")
    return _parents[connection]


def _sees_spare(connection: Any) -> bool:
    with suppress(duckdb.Error), closing(connection.cursor()) as cursor:
        return (SPARE,) in cursor.execute("SHOW DATABASES").fetchall()
    return False


def _summary(cursor: Any, name: str) -> list[object]:
    """Differs whenever the database does, and takes far less time than a copy."""
    found: list[Any] = cursor.execute(CATALOGUE, [name]).fetchall()
    for schema, table, _sql in [it for it in found if it[1]]:
        rows = f"SELECT hash(rowid, *COLUMNS(*)) AS h FROM {_quoted(name, schema, table)}"
        found += cursor.execute(f"SELECT count(*), sum(h) FROM ({rows})").fetchall()
    for listing, columns in (
        ("schemas", "schema_name"),
        ("types", "type_name, labels"),
        ("functions", "function_name, macro_definition"),
    ):
        query = f"SELECT {columns} FROM duckdb_{listing}() WHERE database_name = ? AND NOT internal"
        found += cursor.execute(f"{query} ORDER BY ALL", [name]).fetchall()
    return found


def _export(cursor: Any, name: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "image")
        cursor.execute(f"ATTACH {_text(file)} AS {SPARE}")
        try:
            _copy(cursor, name, SPARE)
        finally:
            cursor.execute(f"DETACH {SPARE}")
        return file.read_bytes()


def _replace(connection: Any, name: str, image: bytes) -> None:
    """The database that is in use cannot be detached, so the image's own is used meanwhile."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "image")
        if image:
            file.write_bytes(image)
        connection.execute(f"ATTACH {_text(file)} AS {SPARE}; USE {SPARE}")
        connection.execute(f"DETACH DATABASE IF EXISTS {_quoted(name)}")
        connection.execute(f"ATTACH ':memory:' AS {_quoted(name)}; USE {_quoted(name)}")
        _copy(connection, SPARE, name)
        connection.execute(f"DETACH {SPARE}")


def _copy(cursor: Any, source: str, target: str) -> None:
    cursor.execute(f"COPY FROM DATABASE {_quoted(source)} TO {_quoted(target)}")


def _quoted(*names: str) -> str:
    return ".".join('"{}"'.format(it.replace('"', '""')) for it in names)


def _text(value: object) -> str:
    return "'{}'".format(str(value).replace("'", "''"))
