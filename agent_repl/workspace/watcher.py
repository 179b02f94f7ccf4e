"""Watches the workspace through a turn: the only part of this package that the loop calls."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_repl.events import Event
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.sandbox.kernel import Kernel
from agent_repl.workspace.checkpoints import Checkpoints
from agent_repl.workspace.key_overwrites import OverwriteWatcher
from agent_repl.workspace.protected import ProtectedFiles


class WorkspaceWatcher:
    """The checkpoints, and the checks for changed protected files and overwritten keys."""

    def __init__(
        self, root: Path, checkpoints: Checkpoints, kernel: Kernel, keys: Keys, mailbox: Mailbox
    ) -> None:
        self.checkpoints = checkpoints
        self.protected_files = ProtectedFiles(kernel, keys, mailbox)
        self._root = root
        self._overwrites = OverwriteWatcher(root, keys)

    def begin_turn(self, turn: str, conversation: str) -> None:
        self.checkpoints.begin_turn(turn, conversation)

    def before_cell(self, code: str, allow_write: Sequence[Path]) -> Iterator[Event]:
        yield from self.checkpoints.before_cell(allow_write)
        repositories = self.checkpoints.nested_repositories
        yield from self.protected_files.before_cell([self._root, *allow_write], repositories)
        self._overwrites.before_cell(code)

    def after_cell(self) -> list[str]:
        """Return notes for the model and the user."""
        notes = self._overwrites.after_cell() + self.protected_files.after_cell()
        return notes + self.checkpoints.after_cell()

    def end_turn(self) -> list[str]:
        """Return warnings for the user."""
        return self.protected_files.end_turn() + self.checkpoints.end_turn()

    def close(self) -> None:
        self.checkpoints.close()
