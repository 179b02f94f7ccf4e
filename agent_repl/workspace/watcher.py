"""Watches the workspace through a turn: the only part of this package that the loop calls."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_repl.events import Event
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.sandbox.kernel import Kernel
from agent_repl.workspace.checkpoints import Checkpoints
from agent_repl.workspace.key_overwrites import KeyOverwrites
from agent_repl.workspace.protected import ProtectedFiles


class WorkspaceWatcher:
    """The checkpoints, and the checks for changed protected files and overwritten keys.

    All three work from one snapshot of the workspace and one log of what code wrote since.
    """

    def __init__(
        self, root: Path, checkpoints: Checkpoints, kernel: Kernel, keys: Keys, mailbox: Mailbox
    ) -> None:
        self.checkpoints = checkpoints
        self._writes = checkpoints.writes
        self.protected_files = ProtectedFiles(kernel, keys, mailbox, self._writes.count_as_code)
        self._root = root
        self._overwrites = KeyOverwrites(str(root), checkpoints, keys)
        self._code = ""

    def begin_turn(self, turn: str, conversation: str) -> None:
        self.checkpoints.begin_turn(turn, conversation)
        self._overwrites.begin_turn()

    def before_cell(self, code: str, allow_write: Sequence[Path]) -> Iterator[Event]:
        self._code = code
        yield from self.checkpoints.before_cell(allow_write)
        snapshot = self.checkpoints.snapshot
        repositories = snapshot.nested_repositories if snapshot else []
        yield from self.protected_files.before_cell([self._root, *allow_write], repositories)

    def after_cell(self) -> list[str]:
        """Return notes for the model and the user."""
        notes, written = [], self._writes.take_recent()
        if written is None or written:
            notes += self._overwrites.after_cell(self._code, written)
            notes += self.protected_files.after_cell()
        return notes + self.checkpoints.after_cell()

    def end_turn(self) -> list[str]:
        """Return warnings for the user."""
        self._writes.update()
        notes = self.protected_files.end_turn(code_wrote=bool(self._writes.log))
        return notes + self.checkpoints.end_turn()

    def close(self) -> None:
        self.checkpoints.close()
