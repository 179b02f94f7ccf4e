"""Finds which of a folder's conversations `undo`, `redo` and `diff` mean, from the shell."""

from collections.abc import Callable
from pathlib import Path
from time import time
from typing import Literal

from agent_repl.errors import Failure
from agent_repl.events import (
    Record,
    TurnStarted,
)
from agent_repl.memory.format import Timeline, read_transcript
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import InUse, Transcript

Action = Literal["undo", "redo"]


def records_to_diff(store: Store, folder: str) -> list[Record]:
    """The live records of the conversation that has the folder's last turn. It only reads them."""
    path = _latest(store, folder, _last_turn_time, look_at_all=False)
    return Timeline(read_transcript(path).records).live if path else []


def open_to_undo(store: Store, folder: str) -> Transcript:
    """The folder's conversation that has its last turn."""
    return _open(_latest(store, folder, _last_turn_time, look_at_all=False), "undo")


def open_to_redo(store: Store, folder: str, turn: str, halfway: set[str]) -> Transcript:
    """The one with the last undo, or with a turn that an undo or a redo has left `halfway`."""

    def last_undo(timeline: Timeline) -> float:
        if (last := timeline.last_turn_id()) in halfway and last.startswith(turn):
            return time()
        undone = (it for name, it in timeline.undone.items() if name.startswith(turn))
        return max((it.time or 1 for it in undone), default=0)

    return _open(_latest(store, folder, last_undo, look_at_all=bool(halfway)), "redo")


def _last_turn_time(timeline: Timeline) -> float:
    return max((it.time for it in timeline.live if isinstance(it, TurnStarted)), default=0)


def _latest(
    store: Store, folder: str, when: Callable[[Timeline], float], *, look_at_all: bool
) -> Path | None:
    latest, found = 0.0, None
    # A routine may run at any moment, and its turn is never the one that the user means.
    paths = (path for path in store.in_folder(folder) if "-routine-" not in path.name)
    for written, path in sorted(map(_dated, paths), reverse=True):
        if written + 2 < latest and not look_at_all:  # some file systems round times down by 2 s
            break
        if (moment := when(Timeline(read_transcript(path).records))) > latest:
            latest, found = moment, path
    return found


def _open(found: Path | None, action: Action) -> Transcript:
    what = "turn" if action == "undo" else "undo"
    if found is None:
        raise Failure(f"There is no {what} to {action}.")
    try:
        return Transcript.open(found)
    except InUse:
        raise Failure(
            f"This folder's last {what} is in a conversation that another agent-repl has open. "
            f"Type /{action} there, or close it first."
        ) from None


def _dated(path: Path) -> tuple[float, Path]:
    return path.stat().st_mtime, path
