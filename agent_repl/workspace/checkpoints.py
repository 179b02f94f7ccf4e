"""Copies of the workspace as it was before each turn, so that the turn can be undone."""

import math
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.events import Event, Notice, Progress
from agent_repl.kernel.confine import within
from agent_repl.mailbox import run_to_end
from agent_repl.safe_files import Tree
from agent_repl.sandbox.grants import Reach
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.repository import Repository
from agent_repl.user import Question, User
from agent_repl.workspace.changes import TurnChanges
from agent_repl.workspace.code_writes import CodeWrites
from agent_repl.workspace.recorder import LateThread, Recorder
from agent_repl.workspace.scan import TooLarge, scan
from agent_repl.workspace.snapshot import OverBudget, Snapshot
from agent_repl.workspace.vault import WorkspaceVault

PATIENCE = 0.2


class Checkpoints:
    """The checkpoints of one conversation's turns, of at most `megabytes` each. None takes none.

    They cover `root`: the workspace's `repository` with its git folder, or the workspace alone if
    that is too large. No cell may write where there is no checkpoint, unless the user has agreed:
    `set_writable` is called to start a kernel that cannot, or can again.
    """

    def __init__(
        self,
        open_vault: Callable[[Path], WorkspaceVault],
        repository: Repository,
        workspace: Path,
        megabytes: float | None,
        kernel: Kernel,
        user: User,
        set_writable: Callable[[Reach], None],
    ) -> None:
        self._open_vault = open_vault
        self._kernel = kernel
        self.root = Tree(str(repository.top), str(repository.git_folder or ""))
        self._repository, self.workspace = repository, workspace
        self._reach: Reach = "repository"
        self.writes = CodeWrites(self.root, kernel)
        self._user = user
        self._set_writable = set_writable
        self._writable: Reach = "repository"
        self._budget = self._budget_for_old_copies = (megabytes or 0) * 2**20
        self._vault: WorkspaceVault | None = None
        self._turn: str | None = None  # None once the turn needs no more preparing
        self.recorder: Recorder | None = None
        self._last: tuple[str, TurnChanges] | None = None  # of the last turn that ran code
        self.follows_jobs = False  # the recorder is that turn's, opened again
        self._late_thread = LateThread()
        self._turns_that_wrote: list[str] = []
        self._problem: Exception | None = None
        self._decision = "write" if megabytes is None else None
        self._notes: list[str] = []

    @property
    def vault(self) -> WorkspaceVault:
        if self._vault is None:
            self._vault = self._open_vault(Path(self.root))
            self._vault.root = self.root
        return self._vault

    def vault_of(self, turn: str) -> WorkspaceVault:
        """The workspace may have had another top then: a repository can be made, or grow."""
        roots = [Path(self.root), self.workspace, *self.workspace.parents]
        for vault in (self._open_vault(it) if it != roots[0] else self.vault for it in roots):
            if vault.turns.exists() and vault.find(turn):
                return vault
        return self.vault

    @property
    def snapshot(self) -> Snapshot | None:
        """The workspace at the last look, if this turn has a checkpoint."""
        return self.recorder.snapshot if self.recorder else None

    def halfway_turns(self) -> set[str]:
        """The turns whose files an undo or a redo did not finish with."""
        return self.vault.halfway_turns() | self._open_vault(self.workspace).halfway_turns()

    def changed_files(self) -> list[str]:
        """Those that may differ from the snapshot now."""
        with suppress(OSError, TooLarge):
            if last := self.snapshot:
                stamps = scan(self.vault.root, last.covers)
                changed = (path for path, stamp in stamps.items() if last.stamps.get(path) != stamp)
                return [path for path in changed if not path.startswith("/")]
        return []

    def begin_turn(self, turn: str, conversation: str) -> None:
        self.end_turn()  # on a full disk, the last turn may never have been ended
        self.writes.begin_turn()
        if self._decision != "write":
            self._turn = f"{turn}-{conversation}"
            self._start()

    def before_cell(self) -> Iterator[Event]:
        if self._turn:
            yield from self._prepare()
            self._turn = None
        elif self.recorder:
            self.recorder.begin_cell(self._outside())

    def after_cell(self) -> list[str]:
        if self.recorder:
            self.recorder.end_cell()
        notes, self._notes = self._notes, []
        return notes

    def end_turn(self) -> list[str]:
        recorder, self.recorder, self._turn = self.recorder, None, None
        self._last, self.follows_jobs = None, False
        try:
            if recorder and recorder.finish():
                self._last = recorder.name, recorder.changes
            if recorder and (self._last or recorder.camera.bytes_read):
                self._prune_if_due(recorder.camera.bytes_read)
        except (OSError, TooLarge) as error:
            return [f"Undo may miss some of this turn's changes to files: {_reason(error)}."]
        if recorder and recorder.changes.steps:
            self._turns_that_wrote.append(recorder.name)
        return []

    def follow_jobs(self) -> None:
        """Go on recording the turn that has just ended, until the next `end_turn`."""
        if (last := self._last) is None:
            return
        self.writes.begin_turn()
        self._turn, changes = last
        self._start()
        self._turn = None
        if recorder := self.recorder:
            recorder.changes, recorder.has_jobs = changes, True
            self.follows_jobs = not run_to_end(self._checkpoint(), lambda _event: None)
            recorder.end_cell()

    def go_back_to(self, turn: str) -> None:
        """After an undo or a redo: go on recording this turn, which is now the last with code."""
        with suppress(OSError):
            if (name := self.vault.find(turn)) and (changes := self.vault.whole_changes(name)):
                self._last = name, changes
                self.follow_jobs()
                if self.recorder:
                    changes.catch_up(self.recorder.snapshot)

    def close(self) -> None:
        self.end_turn()
        if self._vault:
            self._vault.drop_spare_marker()
        if self._turns_that_wrote:
            self.stop_kernel()

    def stop_kernel(self) -> None:
        """What a file gets as the kernel closes it belongs to the last turn that changed it."""
        held = self._kernel.open_for_writing() if self._turns_that_wrote else set()
        if held is None or held:
            from agent_repl.workspace.flushes import record_flushes

            with suppress(OSError):  # undo then leaves such a file, and says so
                record_flushes(self.vault, self._turns_that_wrote, held, self._kernel.stop)
        self._kernel.stop()

    def _outside(self) -> list[bytes]:
        """The other folders that code can write."""
        grants = self._kernel.start().grants
        covered = self.root, self.root.git_folder or self.root
        return [os.fsencode(path) for path in grants.writable if not within(path, *covered)]

    def _start(self) -> None:
        assert self._turn
        try:
            self.recorder, self._problem = (
                Recorder(self.vault, self.writes, self._turn, self._budget, self._late_thread),
                None,
            )
        except Failure as error:
            self._problem = error

    def _prepare(self) -> Iterator[Event]:
        problem = yield from self._checkpoint()
        is_wider = self.root.git_folder or self.root != str(self.workspace)
        if isinstance(problem, TooLarge) and is_wider:
            yield from self._narrow(problem)
            return
        if problem and not self._decision:
            self._decision = self._ask(problem)
            if self._decision == "copy":
                self._budget, self._decision = math.inf, None
                self._start()
                yield from self._prepare()
                return
        writable = self._reach if not problem or self._decision == "write" else "nothing"
        if writable != self._writable:
            self._writable = writable
            self._set_writable(writable)
            if writable != "nothing":
                yield Notice(text="The workspace has a checkpoint again, so code can write in it.")
        if problem and writable == "nothing":
            self._notes = [
                f"The workspace is read-only, as it has no checkpoint for undo: "
                f"{_reason(problem)}. The user can lift that with --no-checkpoints."
            ]

    def _narrow(self, problem: TooLarge) -> Iterator[Event]:
        """Go on with the workspace alone."""
        self.root, self._vault = Tree(str(self.workspace)), None
        self._reach = self._writable = "workspace"
        self._set_writable("workspace")
        self.writes = CodeWrites(self.root, self._kernel)
        self.writes.begin_turn()
        self._start()
        yield from self._prepare()
        flags = (f"--allow-write {it}" for it in self._repository if it and it != self.workspace)
        self._notes.append(
            f"Outside the workspace the repository is read-only, so git cannot commit or switch. "
            f"It has no checkpoint for undo: {_reason(problem)}. The user can lift that with "
            f"{' '.join(flags)}."
        )

    def _checkpoint(self) -> Generator[Event, None, Exception | None]:
        """Wait for the snapshot. Return why there is none."""
        recorder = self.recorder
        if recorder is None:
            return self._problem
        while not recorder.ready.wait(PATIENCE):
            yield Progress(text="Taking a checkpoint", fraction=recorder.camera.progress)
        try:
            if recorder.problem:
                raise recorder.problem
            recorder.begin_cell(self._outside())
        except (OSError, TooLarge) as error:
            self.recorder = None
            recorder.finish()
            return error
        return None

    def _ask(self, problem: Exception) -> str:
        choices = {"read-only": "keep it read-only", "write": "write with no undo"}
        if isinstance(problem, OverBudget):
            choices["copy"] = "copy it anyway"
        text = f"The workspace has no checkpoint: {_reason(problem)}. May code write in it?"
        return self._user.ask(Question(text, choices)) or "read-only"

    def _prune_if_due(self, bytes_read: int) -> None:
        if self.vault.count_turn(bytes_read):
            from agent_repl.workspace.pruning import prune

            prune(self.vault, self._budget_for_old_copies)


def _reason(error: Exception) -> str:
    text = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return text[:1].lower() + text[1:].rstrip(".")
