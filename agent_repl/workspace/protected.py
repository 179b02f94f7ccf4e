"""Guards the files that the user's other tools run unasked.

A back end that can do so mounts them read-only. What it cannot stop is caught here after the cell.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from agent_repl.events import Event, Notice
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.safe_files import shown_path
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.protected_paths import PROTECTED, VENV
from agent_repl.user import confirm
from agent_repl.workspace.protected_watch import Seen, Watch
from agent_repl.workspace.stamps import SECOND

WATCHED = (
    *(path for path in PROTECTED if path != VENV),
    ".git/modules/*/config",
    ".git/modules/*/hooks",
    ".venv/pyvenv.cfg",
)
# A virtual environment is too large to watch whole. The rest of it is swept once a turn.
IN_A_WRITABLE_VENV = (
    ".venv/bin",
    ".venv/lib/*/site-packages/*.pth",
    ".venv/lib/*/site-packages/*customize.py",
)
IN_A_REPOSITORY = [path for path in WATCHED if path.startswith(".git/")]
MOST_DIFF_LINES = 60
CLOCK_TICK = 0.01


class ProtectedFiles:
    """The check of protected files, in the workspace and in the other folders that code writes.

    `on_write` is told each path that is changed here in taking something back.
    """

    def __init__(
        self, kernel: Kernel, keys: Keys, mailbox: Mailbox, on_write: Callable[[str], None]
    ) -> None:
        self._on_write = on_write
        self._kernel = kernel
        self._keys = keys
        self._mailbox = mailbox
        self._watches: list[Watch] = []
        self._first_cell: int | None = None  # when this turn's began
        self._interrupted = False
        self._to_sweep: list[Watch] = []
        self._first_venvs: dict[str, int] = {}

    def before_cell(self, roots: Sequence[Path], repositories: list[str]) -> Iterator[Event]:
        """The first root is the workspace, and `repositories` are its subfolders with a `.git`."""
        if self._first_cell is not None:
            return
        self._interrupted = False
        began = time.time_ns()
        known = {watch.root: watch for watch in self._watches}
        self._watches = [
            known.get(root) or Watch(root, WATCHED, _is_urgent, self._on_write)
            for root in map(str, dict.fromkeys(roots))
        ]
        changed = []
        for watch in self._watches:
            before = watch.survey_if_touched()
            if watch.root in known and before != watch.seen:
                from agent_repl.workspace.protected_review import Review

                changed += [path for path in Review(watch, before).paths if VENV not in path]
        self._to_sweep = [watch for watch in self._watches if self._needs_sweep(watch)]
        for watch in self._watches:
            watch.follow(self._patterns(watch, repositories))
        if self._to_sweep:  # file times lag the clock, and the cell's must be after `began`
            time.sleep(max(CLOCK_TICK - (time.time_ns() - began) / SECOND, 0))
        self._first_cell = began
        if changed:
            yield Notice(
                level="warning",
                text=f"{', '.join(map(shown_path, changed[:5]))} changed since the last turn. If "
                "that was not you, a cell's background job did it: check before your tools run it.",
            )

    def after_cell(self) -> list[str]:
        changed = [watch for watch in self._watches if not watch.looks_unchanged()]
        notes = [note for watch in changed for note in self._review(watch, watch.survey())]
        if self._interrupted:
            self._mailbox.post(Notice(text=" ".join(notes), level="warning"))
            raise KeyboardInterrupt
        return notes

    def end_turn(self, *, code_wrote: bool) -> list[str]:
        began, self._first_cell = self._first_cell, None
        if began is None:
            return []
        notes = []
        for watch in self._watches:  # a write through a memory map can leave the times as they were
            before = watch.survey() if code_wrote else watch.survey_if_touched()
            notes += self._review(watch, before)
        for watch in self._to_sweep if code_wrote else ():
            from agent_repl.workspace.protected_venv import sweep

            notes += sweep(watch, began, self._keeps)
        return notes

    def forget(self) -> None:
        """Accept the files as they now are, since the user has had them changed."""
        self._watches = []

    def _patterns(self, watch: Watch, repositories: list[str]) -> Iterator[str]:
        yield from WATCHED
        if watch in self._to_sweep:
            yield from IN_A_WRITABLE_VENV
        if watch is self._watches[0]:
            for folder in repositories:
                yield from (f"{folder}/{path}" for path in IN_A_REPOSITORY)

    def _review(self, watch: Watch, before: dict[str, Seen]) -> list[str]:
        if before == watch.seen:
            return []
        from agent_repl.workspace.protected_review import Review

        if watch in self._to_sweep and _venv(before) != _venv(watch.seen):
            self._to_sweep.remove(watch)  # the user is about to judge the new one whole
        notes = Review(watch, before).put_to(self._keeps)
        return [self._keys.mask(note) for note in notes]

    def _keeps(self, names: str, diff: list[str]) -> bool:
        if len(diff) > MOST_DIFF_LINES:
            diff[MOST_DIFF_LINES:] = [f"and {len(diff) - MOST_DIFF_LINES:,} more lines, not shown"]
        text = f"Code changed {names}, which your other tools run outside the sandbox. Keep that?"
        detail = self._keys.mask("\n".join(diff))
        try:
            return not self._interrupted and confirm(self._mailbox, text, detail, "diff")
        except KeyboardInterrupt:  # the change is taken back first
            self._interrupted = True
            return False

    def _needs_sweep(self, watch: Watch) -> bool:
        identity = _venv(watch.seen)
        if identity is None:
            return False
        kernel = self._kernel.ready()
        if not kernel.grants.can_write(Path(watch.root)):
            return False
        # A mount holds only the folder that was there when the kernel started.
        mounted = watch.root == kernel.grants.workspace and VENV in kernel.read_only
        return not mounted or self._first_venvs.setdefault(watch.root, identity) != identity


def _venv(seen: dict[str, Seen]) -> int | None:
    """The inode of the virtual environment's folder."""
    return seen[VENV].stamp[4] if VENV in seen and seen[VENV].is_folder else None


def _is_urgent(path: str) -> bool:
    return not path.startswith(".venv/bin/") or path.endswith(("/activate", "/python"))
