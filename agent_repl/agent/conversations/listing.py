"""What the list of conversations shows of each."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from agent_repl.events import CellStarted, TurnStarted, UserMessage
from agent_repl.keys import Keys
from agent_repl.memory.format import Conversation, live_records, read_transcript
from agent_repl.memory.store import Store

LONGEST_TITLE = 60


class Summary(NamedTuple):
    """A conversation as it is listed.

    `title` is empty if nothing was said or run, though the transcript may still hold skills.
    """

    path: Path
    header: Conversation
    last_used: float
    turns: int
    title: str


def id_of(transcript: Path) -> str:
    return transcript.stem.rpartition("-")[2]


def newest_first(store: Store) -> list[Path]:
    times: dict[Path, int] = {}
    for path in store.paths():
        with suppress(FileNotFoundError):
            times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def summarise(path: Path, keys: Keys) -> Summary:
    header, records, _damaged = read_transcript(path)
    live = live_records(records)
    starts = [record.time for record in live if isinstance(record, TurnStarted)]
    openings = (
        record.text if isinstance(record, UserMessage) else record.code
        for record in live
        if isinstance(record, UserMessage | CellStarted)
    )
    title = " ".join(keys.mask(next(openings, "")[: LONGEST_TITLE * 10]).split())
    if len(title) > LONGEST_TITLE:
        title = title[: LONGEST_TITLE - 1] + "…"
    return Summary(path, header, max([header.created, *starts[-1:]]), len(starts), title)
