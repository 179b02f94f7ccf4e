"""Watches the workspace through a turn: the only part of this package that the loop calls."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice
from typing import TYPE_CHECKING

from agent_repl.errors import Failure
from agent_repl.events import Event, FileChange, FilesChanged, Notice
from agent_repl.kernel.confine.protected import KEEP, ONCE
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.remembered import Remembered
from agent_repl.sandbox.git_settings import GitSettings
from agent_repl.sandbox.kernel import Kernel
from agent_repl.workspace.checkpoints import Checkpoints
from agent_repl.workspace.key_overwrites import KeyOverwrites
from agent_repl.workspace.protected import ProtectedFiles

if TYPE_CHECKING:
    from agent_repl.workspace.turn_diff import TurnDiff


class WorkspaceWatcher:
    """The checkpoints, and the checks for changed protected files and overwritten keys.

    All three work from one snapshot of the workspace and one log of what code wrote since.
    What jobs write belongs to the last turn that ran code, whose record stays open for them.
    """

    def __init__(
        self,
        checkpoints: Checkpoints,
        kernel: Kernel,
        keys: Keys,
        mailbox: Mailbox,
        remembered: Remembered,
        has_jobs: Callable[[], bool],
    ) -> None:
        self._has_jobs = has_jobs
        self._put_off: tuple[str, str] | None = None  # a turn that has yet to run code
        self.checkpoints = checkpoints
        self._kernel = kernel
        self._keys = keys
        self.protected_files = ProtectedFiles(
            kernel, keys, mailbox, remembered, lambda it: checkpoints.writes.count_as_code(it)
        )
        self._overwrites = KeyOverwrites(checkpoints, keys)
        self._git_settings = GitSettings(keys)
        self._code: str | None = None  # of the turn's last cell

    def begin_turn(self, turn: str, conversation: str) -> None:
        self._code = None
        self._put_off = (turn, conversation) if self._has_jobs() else None
        if not self._put_off:
            self.checkpoints.begin_turn(turn, conversation)
        self._overwrites.begin_turn()

    def before_cell(self, code: str) -> Iterator[Event]:
        is_first = self._code is None
        if is_first:
            warnings = self._git_settings.share(self._kernel.start().grants)
            yield from (Notice(text=text, level="warning") for text in warnings)
        self._code = code
        if turn := self._put_off:
            with self._at_rest():  # or what jobs write between two records would be in neither
                self._put_off = None
                self.checkpoints.begin_turn(*turn)
                yield from self.checkpoints.before_cell()
        else:
            yield from self.checkpoints.before_cell()
        self._overwrites.before_cell(code)
        snapshot, root = self.checkpoints.snapshot, self.checkpoints.root
        if snapshot and is_first:
            self._keys.note_settings(os.path.join(root, path) for path in snapshot.env_files)
        found = (f"{root}/{path}" for path in snapshot.notable) if snapshot else ()
        yield from self.protected_files.before_cell(code, found)

    def serve(self, connection: socket.socket) -> None:
        """Answer the warden, which holds one of code's calls meanwhile."""
        from agent_repl.sandbox.held_calls import Request, answer_held_call

        def decide(request: Request) -> bytes:
            if request.kind != KEEP:
                return self.protected_files.judge(request)
            if recorder := self.checkpoints.recorder:
                recorder.rescue(request.path)
            return ONCE

        answer_held_call(connection, decide)

    def after_cell(self) -> list[str]:
        """Return notes for the model and the user."""
        notes, writes = [], self.checkpoints.writes
        if recorder := self.checkpoints.recorder:
            recorder.has_jobs |= self._has_jobs()
        written = writes.take_recent()
        if written is None or written:
            notes += self._overwrites.after_cell(self._code or "", written)
        notes += self.protected_files.after_cell(written, writes.take_moves())
        return notes + self.checkpoints.after_cell()

    def end_turn(self) -> list[Event]:
        """Return warnings for the user, and what the turn has changed."""
        if self.checkpoints.follows_jobs:  # it ran no code
            return []
        with self._at_rest():
            events = self._end_turn()
            if self._has_jobs():
                self.checkpoints.follow_jobs()
        return events

    @contextmanager
    def settled(self, last_turn: Callable[[], str] = str) -> Iterator[None]:
        """Between turns: in this block jobs are paused, and all that they wrote is on record.

        If the block closes that record, they go on in that of the `last_turn` that ran code.
        """
        with self._at_rest():
            self.checkpoints.end_turn()
            try:
                yield
            finally:
                if self._has_jobs():
                    self.checkpoints.follow_jobs()
                    if not self.checkpoints.recorder and (turn := last_turn()):
                        self.checkpoints.go_back_to(turn)

    def after_jobs(self) -> None:
        """Between turns: close the record that was open for jobs, if they have all ended."""
        if self.checkpoints.follows_jobs and not self._has_jobs():
            self.checkpoints.end_turn()

    def _at_rest(self) -> AbstractContextManager[None]:
        return self._kernel.jobs_paused() if self._has_jobs() else nullcontext()

    def _end_turn(self) -> list[Event]:
        checkpoints = self.checkpoints

        def changed_files() -> list[str]:
            return [f"{checkpoints.root}/{path}" for path in checkpoints.changed_files()]

        written, moves = checkpoints.writes.take_recent(), checkpoints.writes.take_moves()
        warnings = self.protected_files.end_turn(written, moves, changed_files)
        recorder = checkpoints.recorder
        warnings += checkpoints.end_turn()
        events: list[Event] = [Notice(text=text, level="warning") for text in warnings]
        if recorder and recorder.changes.steps:
            from agent_repl.workspace.turn_diff import TurnDiff

            files = TurnDiff(checkpoints.vault, recorder.changes).summary(
                str(checkpoints.workspace)
            )
            if files:
                events.append(FilesChanged(files=_masked(files, self._keys)))
        return events

    def diff(self, turn: str) -> str:
        with self._turn_diff(turn) as diff:
            return diff.patch(self._keys)

    def changed_texts(self, turn: str, most: int | None) -> list[tuple[str, str | None, str]]:
        with self._turn_diff(turn) as diff:
            return list(islice(diff.texts(self._keys), most))

    @contextmanager
    def _turn_diff(self, turn: str) -> Iterator["TurnDiff"]:
        from agent_repl.workspace.reversal import open_reversal
        from agent_repl.workspace.turn_diff import TurnDiff

        vault = self.checkpoints.vault_of(turn)
        with self.settled(), open_reversal(vault, turn, redo=False) as files:
            if files is None:
                raise Failure("That turn has no checkpoint, so its changes to files are not known.")
            yield TurnDiff(vault, files.turn)

    def close(self) -> None:
        self.checkpoints.close()


def _masked(files: list[FileChange], keys: Keys) -> list[FileChange]:
    """A file's name seldom holds a key, and one search of them all is much quicker."""
    names = "\n".join(f"{file.path}\n{file.moved_from}" for file in files)
    if keys.mask(names) != names:
        for file in files:
            file.path = keys.mask(file.path)
            file.moved_from = file.moved_from and keys.mask(file.moved_from)
    return files
