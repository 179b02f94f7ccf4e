"""Guards the files that the user's other tools run unasked.

The warden holds a change to them for a verdict, or the back end makes them read-only. What neither
has stopped is caught here after the cell.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from agent_repl.events import Event, Notice
from agent_repl.kernel.confine.protected import REFUSE, VENV
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.remembered import Remembered
from agent_repl.safe_files import shown_path
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.user import YES_OR_NO, Nobody, Question
from agent_repl.workspace.protected_places import Watches
from agent_repl.workspace.protected_watch import Seen, Watch
from agent_repl.workspace.stamps import SECOND

if TYPE_CHECKING:
    from agent_repl.sandbox.held_calls import Request
    from agent_repl.workspace.protected_hold import HeldChanges
    from agent_repl.workspace.protected_review import Review

MOST_DIFF_LINES = 60
CLOCK_TICK = 0.01


class ProtectedFiles:
    """The check of protected files, in all the folders that code writes.

    `on_write` is told each path that is changed here in taking something back.
    """

    def __init__(
        self,
        kernel: Kernel,
        keys: Keys,
        mailbox: Mailbox,
        remembered: Remembered,
        on_write: Callable[[str], None],
    ) -> None:
        self._kernel = kernel
        self._keys = keys
        self._mailbox = mailbox
        self._remembered = remembered
        self._watches = Watches(on_write)
        self._process: KernelProcess | None = None
        self._grants: Grants | None = None
        self._first_cell: int | None = None  # when this turn's began
        self._code: str | None = None  # of the running cell
        self._interrupted = False
        self._unguarded: list[str] = []  # the virtual environments that code can write unasked

    def before_cell(self, code: str, found: Iterable[str]) -> Iterator[Event]:
        """`found` are paths in the turn's checkpoint, among which are all the protected ones."""
        self._process = self._kernel.start()
        grants = self._process.grants
        changed = []
        if self._first_cell is None or grants is not self._grants:
            self._grants, self._interrupted, began = grants, False, time.time_ns()
            self._unguarded = [it for it in self._environments() if not self._is_guarded(it)]
            with self._watches.lock:
                for watch, before in self._watches.begin_turn(grants, found, self._unguarded):
                    changed += [it for it in self._review_of(watch, before).paths if VENV not in it]
                self._watches.written = set()
            if self._unguarded:  # file times lag the clock, and the cell's must be after `began`
                time.sleep(max(CLOCK_TICK - (time.time_ns() - began) / SECOND, 0))
            self._first_cell = self._first_cell or began
        self._watches.begin_cell()
        self._code = code
        if "_held" in vars(self):
            self._held.begin_cell(code)
        if changed:
            yield Notice(
                level="warning",
                text=f"{', '.join(map(shown_path, changed[:5]))} changed since the last turn. If "
                "that was not you, a cell's background job did it: check before your tools run it.",
            )

    def judge(self, request: "Request") -> bytes:
        """The verdict on a change that the warden holds. Any thread may ask."""
        return self._held.judge(request, self._grants) if self._grants else REFUSE

    def after_cell(self, written: set[str] | None, moves: list[tuple[str, str]]) -> list[str]:
        """`written` are the paths that code may have changed, if the sandbox can tell."""
        self._code = None
        notes = list(map(self._keys.mask, self._held.end_cell())) if "_held" in vars(self) else []
        if written is None or written:
            with self._watches.lock:
                self._watches.take_in(written, moves)
                changed = [watch for watch in self._watches.all if not watch.looks_unchanged()]
                notes += [note for watch in changed for note in self._review(watch, watch.survey())]
        if self._interrupted:
            self._mailbox.post(Notice(text=" ".join(notes), level="warning"))
            raise KeyboardInterrupt
        return notes

    def end_turn(
        self,
        written: set[str] | None,
        moves: list[tuple[str, str]],
        changed_files: Callable[[], Iterable[str]],
    ) -> list[str]:
        """`written` is since the last cell. Where that is not known, `changed_files` is asked."""
        began, self._first_cell, self._code = self._first_cell, None, None
        if began is None:
            return []
        notes, watches = [], self._watches
        with watches.lock:
            watches.take_in(written, moves)
            if is_blind := watches.written is None:
                watches.add_new(changed_files())
            for watch in watches.all:  # a write through a memory map can leave the times alone
                wrote = is_blind or watches.written
                notes += self._review(watch, watch.survey() if wrote else watch.survey_if_touched())
            is_held = is_blind and self._process and self._process.holds_changes
            for path in self._environments() if is_held else self._unguarded * is_blind:
                from agent_repl.workspace.protected_venv import sweep

                notes += sweep(*watches.locate(path), began, self._keeps)
        return notes

    def forget(self) -> None:
        """Accept the files as they now are, since the user has had them changed."""
        self._watches.all = []

    @cached_property
    def _held(self) -> "HeldChanges":
        from agent_repl.workspace.protected_hold import HeldChanges

        held = HeldChanges(self._watches, self._ask_in_cell, self._ask_once)
        held.code = self._code
        return held

    def _environments(self) -> list[str]:
        assert self._grants
        paths = (f"{top}/{VENV}" for top in self._grants.tops)
        free = {*self._grants.unprotected, *self._watches.free}
        return [
            it for it in paths if it not in free and os.path.isdir(it) and not os.path.islink(it)
        ]

    def _is_guarded(self, path: str) -> bool:
        kernel = self._kernel.ready()
        return kernel.holds_changes or path in kernel.read_only

    def _review_of(self, watch: Watch, before: dict[str, Seen]) -> "Review":
        from agent_repl.workspace.protected_review import Review

        assert self._grants
        return Review(watch, before, self._watches, self._grants)

    def _review(self, watch: Watch, before: dict[str, Seen]) -> list[str]:
        if before == watch.seen:
            return []
        review = self._review_of(watch, before)
        judged = {f"{watch.root}/{path}" for path in review.paths}  # a new environment, as a whole
        self._unguarded = [path for path in self._unguarded if path not in judged]
        return [self._keys.mask(note) for note in review.put_to(self._keeps)]

    def _keeps(self, names: str, diff: list[str]) -> bool:
        text = f"Code changed {names}, which your other tools run outside the sandbox. Keep that?"
        try:
            return not self._interrupted and bool(self._ask(text, diff, "diff"))
        except KeyboardInterrupt:  # the change is taken back first
            self._interrupted = True
            return False

    def _ask(self, text: str, lines: list[str], lexer: str) -> bool | None:
        lines = self._keys.mask("\n".join(lines)).split("\n")
        if len(lines) > MOST_DIFF_LINES:
            lines[MOST_DIFF_LINES:] = [
                f"and {len(lines) - MOST_DIFF_LINES:,} more lines, not shown"
            ]
        detail = "\n".join(lines).encode(errors="replace").decode()
        answer = self._mailbox.ask(Question(text, YES_OR_NO, detail=detail, lexer=lexer))
        return None if answer is None else answer == "yes"

    def _ask_in_cell(self, text: str, lines: list[str], lexer: str) -> bool | None:
        """Between cells nobody attends to questions, and the warden must not wait."""
        return None if self._code is None else self._ask(text, lines, lexer)

    def _ask_once(self, name: str, text: str, detail: str) -> bool | None:
        user = Nobody() if self._code is None else self._mailbox
        shown = "\n".join(self._keys.mask(detail).split("\n")[:MOST_DIFF_LINES])
        return self._remembered.ask(user, "change", name, text, shown)
