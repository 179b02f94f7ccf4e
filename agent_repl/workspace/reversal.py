"""Undoes or redoes one turn's changes to files: finds them, makes a plan, and carries it out."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from agent_repl.errors import Failure
from agent_repl.interrupts import deferred
from agent_repl.workspace.changes import TurnChanges
from agent_repl.workspace.plan import Plan, is_cache
from agent_repl.workspace.restore import Restoration, remove_drafts
from agent_repl.workspace.scan import TooLarge
from agent_repl.workspace.vault import WorkspaceVault


class Reversal:
    """The undo of a turn's changes to files or, with `redo`, the reverse of that undo."""

    def __init__(self, vault: WorkspaceVault, name: str, turn: TurnChanges, *, redo: bool) -> None:
        self._vault = vault.as_in(turn)
        self._name = name
        self.turn = turn
        self._redo = redo

    @property
    def unwatched(self) -> list[str]:
        """Where the turn's code could write with no checkpoint."""
        folders = map(os.fsdecode, (*self.turn.outside, *self.turn.skipped))
        return [path for path in folders if not is_cache(path)]

    def plan(self, held: set[str] | None, *, everything: bool) -> Plan:
        changes = self.turn.of_the_undo() if self._redo else self.turn
        try:
            return Plan(self._vault, changes, held, everything=everything, over_edits=self._redo)
        except (OSError, TooLarge) as error:
            raise Failure(f"Nothing was changed: cannot read the workspace: {error}.") from None

    def reload(self) -> None:
        """Take in what stopping the kernel has added to the turn's record."""
        self.turn = self._vault.whole_changes(self._name) or self.turn

    def carry_out(self, plan: Plan, record: Callable[[], None], *, discard: bool) -> dict[str, str]:
        """`record` puts it in the transcript. Return the paths that stayed after all, and why.

        While the files are half way, the turn is live in the transcript and marked in the vault.
        So after a kill, both an undo and a redo can go on from there.
        """
        if not (plan.changes or (self._vault.halfway / self._name).exists()):
            record()
            return {}
        restoration = Restoration(self._vault, self._name, self.turn, discard=discard)
        restoration.keep(plan.changes.values())
        with deferred():
            if self._redo:
                restoration.begin_redo()
                record()
                restoration.finish_redo(is_whole=not (plan.left or plan.doubtful))
            else:
                restoration.undo()
                record()
            (self._vault.halfway / self._name).unlink(missing_ok=True)
        return restoration.missed


@contextmanager
def open_reversal(vault: WorkspaceVault, turn: str, *, redo: bool) -> Iterator[Reversal | None]:
    """Give None if the turn has no checkpoint. Until the block ends, no copy is pruned."""
    with ExitStack() as stack:
        reversal = None
        try:
            if vault.running.exists():
                stack.enter_context(vault.locked())
                if (name := vault.find(turn)) and (changes := vault.whole_changes(name)):
                    if turn in vault.halfway_turns():
                        remove_drafts(vault.as_in(changes).root, changes)
                    reversal = Reversal(vault, name, changes, redo=redo)
        except BlockingIOError:
            raise Failure("That turn is still running in another agent-repl.") from None
        except (OSError, TooLarge) as error:
            raise Failure(f"Cannot use the checkpoints in {vault.directory}: {error}.") from None
        yield reversal
