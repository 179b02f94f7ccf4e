"""SQLAlchemy's sessions and the rows that belong to them. A copy of a row would belong to none.

Stored values name `session_row` by this module's path, so it may not move.
"""

from __future__ import annotations

import sys
from itertools import islice

from agent_repl.kernel.skills import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MOST_FOLLOWED = 200  # rows whose variables are looked at again whenever their session is used


def is_session(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("sqlalchemy.orm"), "Session", ()))


def is_mapped(kind: type) -> bool:
    return "sqlalchemy.orm" in sys.modules and "_sa_class_manager" in vars(kind)


def as_reference(row: Any) -> tuple[Any, ...] | None:
    """A row of a session is kept as its key. Its columns are in the database."""
    from agent_repl.kernel.skills.reducers import set_instance

    if not (state := _library().inspect(row)).persistent:
        return None
    names = {*state.mapper.attrs.keys(), "_sa_instance_state"}
    own = {name: it for name, it in kinds.attributes(row).items() if name not in names}
    arguments = state.session, type(row), state.identity
    return session_row, arguments, (own, None), None, None, set_instance


def tracker_of_row(state: Any) -> tuple[Any, ...]:
    """A new row refers to its parent's. A copy of that would take the parent out of its session."""
    is_referred_to = state.persistent and state.object is not None
    inspect = _library().inspect
    return (inspect, (state.object,)) if is_referred_to else tuple(state.__reduce_ex__(5))


def session_row(session: Any, kind: Any, identity: tuple[Any, ...]) -> Any:
    """The session's one object for that key. Nothing is asked of the database until it is used."""
    mapper = _library().inspect(kind)
    mapper.registry.configure()
    row = session.identity_map.get(mapper.identity_key_from_primary_key(identity))
    if row is None:
        row = mapper.class_manager.new_instance()
        for column, value in zip(mapper.primary_key, identity, strict=True):
            _library().orm.attributes.set_committed_value(
                row, mapper.get_property_by_column(column).key, value
            )
        _library().orm.make_transient_to_detached(row)
        session.add(row)
    return row


def session_state(session: Any) -> dict[str, Any]:
    """What its next flush would write, and the rows that a commit or a close would change."""
    state = {
        "rows": list(islice(session.identity_map.values(), MOST_FOLLOWED)),
        "new": list(session.new),
        "changed": [(row, _changes(row)) for row in session.dirty],
        "deleted": list(session.deleted),
    }
    return state if any(state.values()) else {}


def has_flushed(session: Any) -> bool:
    """Whether it has sent changes that are not committed. No public attribute tells."""
    transaction = kinds.attributes(session.get_transaction())
    connections = (it[0] for it in transaction.get("_connections", {}).values())
    return any(transaction.get(it) for it in ("_new", "_dirty", "_deleted")) or any(
        getattr(it.connection.dbapi_connection, "in_transaction", False) is True
        for it in connections
        if not (it.closed or it.invalidated)
    )


def set_session_state(session: Any, state: dict[str, Any]) -> None:
    with session.no_autoflush:
        for copy in list(session.new):  # what the replay has added
            if copy in session:
                session.expunge(copy)
        session.add_all(state["new"])
        for row, changes in state["changed"]:
            for name, value in changes.items():
                setattr(row, name, value)
        for row in state["deleted"]:
            session.delete(row)


def _changes(row: Any) -> dict[str, Any]:
    changes = {it.key: it.value for it in _library().inspect(row).attrs if it.history.has_changes()}
    for name, value in changes.items():
        for base in (list, set, dict):  # a relationship's own collection is tied to its row
            changes[name] = base(value) if isinstance(value, base) else changes[name]
    return changes


def _library() -> Any:
    """The cell's own copy, which it has imported by the time that any of its objects exists."""
    return sys.modules["sqlalchemy"]
