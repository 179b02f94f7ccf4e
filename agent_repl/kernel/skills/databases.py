"""The state of a SQLite connection. One in memory holds data, which is stored like any other."""

from __future__ import annotations

import gc
import sqlite3
from contextlib import closing, suppress

from agent_repl.kernel.skills.taking_apart import Unstorable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# These last as long as the connection, and can be asked for without reading its file.
PRAGMAS = ("foreign_keys", "recursive_triggers", "busy_timeout", "query_only")
ATTRIBUTES = ("row_factory", "text_factory")
CURSOR_ATTRIBUTES = ("row_factory", "arraysize")


class Image:
    """A database's pages. They are copied only as it is pickled, perhaps in the background."""

    def __init__(self, connection: sqlite3.Connection, size: int) -> None:
        self._connection = connection
        self._size = size

    @property
    def nbytes(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self._connection.serialize(),)


def database_state(connection: sqlite3.Connection) -> dict[str, Any]:
    try:
        cursor = sqlite3.Cursor(connection)

        def ask(pragma: str) -> Any:
            return cursor.execute(f"PRAGMA {pragma}").fetchall()[0][-1]

        in_memory = not ask("database_list").startswith("/")  # the path of the main one
        state = {name: ask(name) for name in PRAGMAS}
        if in_memory and (pages := ask("page_count")):
            state["image"] = Image(connection, pages * ask("page_size"))
    except sqlite3.ProgrammingError as error:
        if "closed" in str(error):
            return {"closed": True}
        raise Unstorable("holds a database connection of another thread") from None
    if connection.in_transaction and not in_memory:
        raise Unstorable("holds a database connection with changes that are not committed")
    return state | {name: getattr(connection, name) for name in ATTRIBUTES}


def cursor_state(cursor: sqlite3.Cursor) -> dict[str, Any]:
    """For one that has been used since it was made. Its rows cannot be seen without taking them."""
    has_rows = any(type(it).__name__ == "Statement" for it in gc.get_referents(cursor))
    return {"used": True, "has_rows": has_rows} | {
        name: getattr(cursor, name) for name in CURSOR_ATTRIBUTES
    }


def set_cursor_state(cursor: sqlite3.Cursor, state: dict[str, Any]) -> str:
    """A query that was replayed must not give its rows a second time. Return what is lost."""
    with suppress(sqlite3.ProgrammingError):  # it is closed
        if cursor_state(cursor)["has_rows"]:
            cursor.execute("")
    for name in CURSOR_ATTRIBUTES:
        setattr(cursor, name, state[name])
    return "the rows that it had yet to give are lost: run its query again" * bool(
        state["has_rows"]
    )


def set_database_state(connection: sqlite3.Connection, state: dict[str, Any]) -> None:
    if state.get("closed"):
        connection.close()
        return
    with suppress(sqlite3.Error):
        connection.rollback()  # what the replay left pending was committed the first time
    if "image" in state:
        for cursor in [it for it in gc.get_referrers(connection) if isinstance(it, sqlite3.Cursor)]:
            with suppress(sqlite3.ProgrammingError):
                cursor.execute("")  # a query that the replay left unfinished holds the database
        # A deserialised database would leave what is not committed out of its next image.
        with closing(sqlite3.connect(":memory:")) as copy:
            copy.deserialize(state["image"])
            copy.backup(connection)
    for name in PRAGMAS:
        connection.execute(f"PRAGMA {name} = {int(state[name])}")
    for name in ATTRIBUTES:
        setattr(connection, name, state[name])
