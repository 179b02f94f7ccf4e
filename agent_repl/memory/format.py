"""The transcript format: a header line, then one record a line."""

from collections.abc import Iterable
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from agent_repl.errors import Failure
from agent_repl.events import Compaction, Record, TurnRedone, TurnStarted, TurnUndone
from agent_repl.memory import skill_records  # noqa: F401  (it defines more kinds of record)

VERSION = 2

ConversationKind = Literal["repl", "print", "eval", "api", "routine"]


class Conversation(Struct, tag="Conversation", kw_only=True):
    """A transcript's first line. A fork starts with `inherited` records of its parent."""

    version: int
    id: str
    folder: str
    kind: ConversationKind
    created: float
    forked_from: str | None = None
    inherited: int = 0


class DamageSeen(Record, tag="DamageSeen"):
    """The user has been told that this line of the file cannot be read."""

    line: int


class _Version(Struct):
    version: int


class _Tagged(Struct):
    type: str


class Contents(NamedTuple):
    """All that a transcript's file holds. Lines are numbered from 1."""

    header: Conversation
    records: list[Record]
    damaged_lines: list[int]


_KINDS = Record.__subclasses__()
_TAGS = {kind.__struct_config__.tag for kind in _KINDS}
AnyRecord: Any = reduce(or_, _KINDS)
_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(AnyRecord)
_encoder = msgspec.json.Encoder()


class UnknownRecord(Record, tag=False):
    """A record of a kind that a later version added. It is never read, and is copied as it is.

    It keeps its place among the live records, since a `Compaction` counts those.
    """

    line: bytes


def decode_record(line: bytes) -> Record:
    """Raise ValueError if the line is damaged."""
    try:
        return _decoder.decode(line)
    except msgspec.ValidationError:
        if msgspec.json.decode(line, type=_Tagged).type in _TAGS:
            raise
    return UnknownRecord(line=line.strip())


def encode_lines(items: Iterable[Conversation | Record]) -> bytes:
    return _encoder.encode_lines(
        [msgspec.Raw(it.line) if isinstance(it, UnknownRecord) else it for it in items]
    )


def decode_header(line: bytes, path: Path) -> Conversation:
    try:
        version = msgspec.json.decode(line, type=_Version).version
        if version > VERSION:
            raise Failure(
                f"{path} was written by a newer agent-repl (format {version}; this one reads "
                f"up to {VERSION}). Upgrade to open it."
            )
        return msgspec.json.decode(line, type=Conversation)
    except ValueError as error:
        raise Failure(f"{path} has a damaged first line ({error}). It is left as it is.") from None


def read_transcript(path: Path) -> Contents:
    """Read every whole record. A line that cannot be read costs only itself."""
    records: list[Record] = []
    damaged: list[int] = []
    try:
        with path.open("rb") as lines:
            header = decode_header(lines.readline(), path)
            for number, line in enumerate(lines, start=2):
                try:
                    records.append(decode_record(line))
                except (ValueError, RecursionError):
                    if line.strip():
                        damaged.append(number)
    except OSError as error:
        raise Failure(f"Cannot read {path}: {error.strerror}.") from None
    return Contents(header, records, damaged)


class UndoneTurn(NamedTuple):
    """The records that an undo took back. They stood at `position`, after the turn `follows`."""

    records: list[Record]
    position: int
    follows: str
    time: float


class Timeline:
    """A transcript's records as undo and redo leave them.

    `live` are those in force. `undone` has the other turns by id, in the order of their undoing.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.live: list[Record] = []
        self.undone: dict[str, UndoneTurn] = {}
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if isinstance(record, TurnUndone):
            self._undo(record)
        elif not isinstance(record, TurnRedone):
            self.live.append(record)
        elif turn := self.undone.pop(record.turn, None):
            # A compaction counts positions, which are wrong if others have been recorded since.
            in_place = turn.position == len(self.live)
            self.live += (it for it in turn.records if in_place or not isinstance(it, Compaction))

    def last_turn_id(self) -> str:
        return next((it.turn for it in reversed(self.live) if isinstance(it, TurnStarted)), "")

    def _undo(self, record: TurnUndone) -> None:
        for position in range(len(self.live) - 1, -1, -1):
            earlier = self.live[position]
            if isinstance(earlier, TurnStarted) and earlier.turn == record.turn:
                records, self.live[position:] = self.live[position:], []
                turn = UndoneTurn(records, position, self.last_turn_id(), record.time)
                self.undone[record.turn] = turn
                return


def live_records(records: Iterable[Record]) -> list[Record]:
    return Timeline(records).live
