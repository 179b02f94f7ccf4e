"""Keeps the tables of DuckDB's default connection, which `duckdb.sql(...)` uses, as data."""

from __future__ import annotations

import sys
from contextlib import closing, suppress

from agent_repl.kernel.effects import unguarded
from agent_repl.kernel.skills import kinds
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import Discovery
from agent_repl.kernel.skills.origins import NOWHERE, Origin, origin_of
from agent_repl.kernel.skills.places import Variable
from agent_repl.kernel.skills.process import DUCKDB

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step
    from agent_repl.kernel.skills.restoration import Restoration
    from agent_repl.kernel.skills.saving import Saving
    from agent_repl.kernel.skills.tracker import Tracker

OWN = Address.of("", DUCKDB)
TABLES = "tables of DuckDB's default connection"
ADDED = "agent_repl_added"


class DefaultDatabase:
    """The one database that all scopes share, though no variable leads to it.

    The hidden global at `holder` has its `state`, and the `files` that it was filled from. If that
    is another scope's, this conversation's own global names the `scope`.
    """

    def __init__(self, ledger: Ledger, saving: Saving) -> None:
        self._ledger = ledger
        self._saving = saving
        self.holder: Address | None = None
        self._was_used = False
        self._origin = NOWHERE
        self._before_replay: dict[str, Any] | None = None

    def expect(self, mentions: set[str]) -> None:
        """A statement that both imports and uses DuckDB must find the tables there."""
        if "duckdb" in mentions and OWN in self._ledger.known:
            with suppress(ImportError):
                __import__("duckdb")

    def note_use(self, step: Step, tracker: Tracker, watch: Watch) -> None:
        if "duckdb" not in sys.modules or not step.statement.makes_calls:
            return
        values = [getattr(it, "value", None) for it in tracker.written]
        users = (it for it in values if self.holder or type(it).__name__ != "DuckDBPyConnection")
        packages = {kinds.package_of(it).lstrip("_") for it in users}
        if "duckdb" in packages | tracker.mentions:
            self._was_used = True
            if tracker.may_fill_table():
                self._origin |= Origin((step.origin | origin_of(watch)).files)

    def note_changes(self) -> None:
        """At the end of a cell. Saving finds out whether the tables differ."""
        if not self._was_used:
            return
        self._was_used, state = False, _state()
        if state or self.holder:
            self.holder = self.holder or OWN
            self._put(self.holder, {"state": state, "files": self._origin.files})
            if self.holder != OWN:
                self._put(OWN, {"scope": self.holder.scope})
        else:
            self._origin = NOWHERE
        if "lost" in state:
            self._tell(f"will not come back after a restart: {state['lost']}")

    def restore(self, address: Address, restoration: Restoration) -> None:
        from agent_repl.kernel.skills.replay import FAILURES, reason_for

        restoration.restore(address)
        values = self._ledger.namespace(address.scope).get(DUCKDB)
        try:
            if not values or address == self.holder:
                if not values:
                    failure = restoration.failures.pop(address, "is deleted or undone")
                    self._tell(f"were not restored: their record {failure}")
            elif "scope" in values:
                self.restore(Address.of(values["scope"], DUCKDB), restoration)
            elif "lost" in values["state"]:
                self._tell(f"were not restored: {values['state']['lost']}")
            else:
                self._fill(address, values, restoration.entries[address].get("form", {}))
        except FAILURES as error:
            self._tell(f"that a skill had were not restored: they {reason_for(error)}")

    def before_replay(self, restoration: Restoration) -> None:
        """Making a relation or a result again may repeat a statement that changed the tables."""
        types = (it.get("form", {}).get("type", "") for it in restoration.entries.values())
        is_due = self.holder and self._before_replay is None
        if is_due and any(it.startswith("DuckDBPy") for it in types):
            self._before_replay = _copy_of_state()

    def after_replay(self) -> None:
        before, self._before_replay = self._before_replay, None
        if before and "images" in before and before != _copy_of_state():
            _set_state(before)

    def take_back(self) -> Address | None:
        """After an undo. If that has changed the tables, empty them and return their address."""
        holder = self.holder
        if not holder or holder in self._ledger.places:
            return None
        self.holder, self._origin = None, NOWHERE
        _set_state({"images": dict.fromkeys(_state().get("images", ()), b"")})
        return holder

    def _fill(self, address: Address, values: dict[str, Any], form: dict[str, Any]) -> None:
        __import__("duckdb")
        if _has_tables():
            _add(values["state"].get("images", {}))
            self.holder, self._was_used = OWN, True
            self._tell("now include a copy of a skill's. Changes stay in this conversation")
        else:
            _set_state(values["state"])
            self.holder, values["state"] = address, _state()
            self._saving.note_restored(self._ledger.variable(address), form)  # reading is no change
        origin = Origin(values["files"])
        self._origin |= origin
        if why := origin.staleness():
            self._tell(f"have their old rows, and some of that data {why}")

    def _put(self, address: Address, values: dict[str, Any]) -> None:
        variable: Variable = self._ledger.variable(address)
        variable.namespace.setdefault(DUCKDB, {}).clear()
        variable.value.update(values)
        variable.origin = Origin(private="was made")
        Discovery(self._ledger).refresh(variable)
        self._ledger.dirty[variable] = None

    def _tell(self, text: str) -> None:
        self._ledger.notes[text] = f"The {TABLES} {text}."


def _connection() -> Any:
    return sys.modules["duckdb"].default_connection()


def _state() -> dict[str, Any]:
    """With `lost`, it says why the tables cannot be stored."""
    from agent_repl.kernel.skills.duck import connection_state

    try:
        state = connection_state(_connection())
    except Exception as error:
        return {"lost": f"it {error}"}
    if "too_large" in state:
        return {"lost": "they are too large to store. Keep them in a database file"}
    return {"lost": "they are known only through a cursor"} if "parent" in state else state


def _copy_of_state() -> dict[str, Any]:
    from copy import deepcopy

    return deepcopy(_state())


def _set_state(state: dict[str, Any]) -> None:
    from agent_repl.kernel.skills.duck import set_connection_state

    set_connection_state(_connection(), state)


def _has_tables() -> bool:
    with closing(_connection().cursor()) as cursor:
        return bool(cursor.execute("FROM duckdb_tables()").fetchall())


def _add(images: dict[str, bytes]) -> None:
    """Beside the tables that are there. If a name is taken, it fails and adds none."""
    import tempfile
    from pathlib import Path

    with unguarded(), tempfile.TemporaryDirectory() as folder:
        for name, image in (it for it in images.items() if it[1]):
            (file := Path(folder, "image")).write_bytes(image)
            path, target = str(file).replace("'", "''"), name.replace('"', '""')
            with closing(_connection().cursor()) as cursor:
                cursor.execute(f"ATTACH IF NOT EXISTS ':memory:' AS \"{target}\"")
                cursor.execute(f"ATTACH '{path}' AS {ADDED} (READ_ONLY); BEGIN")
                try:
                    cursor.execute(f'COPY FROM DATABASE {ADDED} TO "{target}"; COMMIT')
                finally:
                    with suppress(Exception):
                        cursor.execute("ROLLBACK")
                    cursor.execute(f"DETACH {ADDED}")
