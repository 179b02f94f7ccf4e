"""One conversation's transcript, open for its only writer."""

import fcntl
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from agent_repl.errors import Failure
from agent_repl.events import (
    AssistantMessage,
    CellResult,
    CellStarted,
    Irreversible,
    Record,
    TurnEnded,
    TurnStarted,
)
from agent_repl.interrupts import deferred
from agent_repl.memory.format import (
    Conversation,
    DamageSeen,
    Timeline,
    encode_lines,
    read_transcript,
)

R = TypeVar("R", bound=Record)

STOPPED = "Interrupted before it finished. It may have done part of its work."
NEVER_STARTED = "Interrupted before it started. It did not run."


class InUse(Failure):
    """Another process is writing this transcript."""


class Transcript:
    """One conversation's records, in memory and on disk.

    `records` is all that was written, and `live` what no undo took back.
    A new transcript has no file until its first record.
    """

    def __init__(self, path: Path, header: Conversation, records: Sequence[Record] = ()) -> None:
        self.path = path
        self.header = header
        self.records = list(records)
        self.timeline = Timeline(records)
        self.warnings: list[str] = []
        self._file: int | None = None
        self._unwritten = encode_lines([header, *records])

    @classmethod
    def open(cls, path: Path) -> "Transcript":
        file = lock(path)
        try:
            header, records, damaged_lines = read_transcript(path)
        except BaseException:
            os.close(file)
            raise
        transcript = cls(path, header)
        transcript.records, transcript.timeline = records, Timeline(records)
        transcript._file = file
        ends_whole = os.pread(file, 1, os.fstat(file).st_size - 1) == b"\n"
        transcript._unwritten = b"" if ends_whole else b"\n"
        transcript._report_damage(damaged_lines)
        return transcript

    @property
    def live(self) -> list[Record]:
        return self.timeline.live

    def append(self, record: R) -> R:
        with deferred():
            self._write(encode_lines([record]))
            self.records.append(record)
            self.timeline.add(record)
        return record

    def append_posted(self, record: Record) -> bool:
        """Append a record from background work, unless the turn has it. Return whether it did."""
        if isinstance(record, Irreversible) and record in self.last_turn():
            return False
        self.append(record)
        return True

    def last_turn(self) -> list[Record]:
        for position in range(len(self.live) - 1, -1, -1):
            if isinstance(self.live[position], TurnStarted):
                return self.live[position:]
        return []

    def turn_is_open(self) -> bool:
        turn = self.last_turn()
        return bool(turn) and not any(isinstance(record, TurnEnded) for record in turn)

    def close_open_cells(self) -> list[CellResult]:
        """Give a result to each call of the last turn that has none, so that none runs again."""
        waiting: dict[str, str] = {}
        for record in self.last_turn():
            if isinstance(record, AssistantMessage):
                waiting |= {call.id: NEVER_STARTED for call in record.calls}
            elif isinstance(record, CellStarted):
                waiting[record.id] = STOPPED
            elif isinstance(record, CellResult):
                waiting.pop(record.id, None)
        return [
            self.append(CellResult(id=cell, status="interrupted", error=why))
            for cell, why in waiting.items()
        ]

    def save(self) -> None:
        """Create the file now, and make what it holds outlast a power cut."""
        self._write(b"", durably=True)

    def make_latest(self) -> None:
        """Have the next launch continue this conversation, even if nothing more is said in it."""
        self.save()
        with suppress(OSError):  # the file system's own clock cannot order two quick writes
            os.utime(self.path, ns=(time.time_ns(),) * 2)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def _report_damage(self, lines: list[int]) -> None:
        seen = {record.line for record in self.records if isinstance(record, DamageSeen)}
        if new := [line for line in lines if line not in seen]:
            self.warnings.append(
                f"Line {', '.join(map(str, new[:10]))} of {self.path} is cut short or damaged, "
                "and is skipped. Every whole record is kept."
            )
            for line in new:
                self.append(DamageSeen(line=line))

    def _write(self, data: bytes, *, durably: bool = False) -> None:
        try:
            if self._file is None:
                self._file = self._create()
            _append_whole(self._file, self._unwritten + data)
            self._unwritten = b""
            if durably:
                os.fsync(self._file)
        except OSError as error:
            raise Failure(f"Cannot save to {self.path}: {error.strerror}.") from None

    def _create(self) -> int:
        # Readers must never find the file without its header, nor a fork half copied.
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        draft = self.path.with_suffix(".draft")
        file = os.open(draft, os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            _append_whole(file, self._unwritten)
            draft.rename(self.path)
        except OSError:
            os.close(file)
            draft.unlink()
            raise
        self._unwritten = b""
        return file


def lock(path: Path) -> int:
    """Become the transcript's writer, until the returned descriptor is closed."""
    try:
        file = os.open(path, os.O_RDWR | os.O_APPEND)
    except OSError as error:
        raise Failure(f"Cannot open {path}: {error.strerror}.") from None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(file)
        raise InUse(f"{path} is open in another agent-repl.") from None
    return file


def _append_whole(file: int, data: bytes) -> None:
    written = 0
    try:
        while written < len(data):
            written += os.write(file, data[written:])
    except OSError:
        # A full disk must not leave half a line for the next record to run into.
        with suppress(OSError):
            os.ftruncate(file, os.fstat(file).st_size - written)
        raise
