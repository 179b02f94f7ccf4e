"""Keeps track of which watch and which guard are in force, and gives them what was seen."""

from __future__ import annotations

import os
import resource
from _thread import RLock, get_ident

from agent_repl.kernel.confine import board
from agent_repl.kernel.effects import held, paths
from agent_repl.kernel.effects.findings import Findings
from agent_repl.kernel.effects.mapped import MappedFiles

DEEDS = {
    "file": "changes a file",
    "process": "starts a process",
    "thread": "starts a thread",
    "network": "uses the network",
    "host": "calls a helper",
}


class Blocked(BaseException):
    """Code tried to have an effect under a guard. The text says what it tried.

    It is not an `Exception`, so that code which retries or falls back does not catch it.
    """


class Scope:
    """A stretch of code: the `watch` that gets its findings, and the `guard` that stops it.

    While an installed package is imported it has neither, and `paused` is the scope to go back to
    if that package imports a module of the user's.
    """

    def __init__(
        self, watch: Findings | None, guard: Findings | None, paused: Scope | None = None
    ) -> None:
        self.watch = watch
        self.guard = guard
        self.paused = paused
        self.thread = get_ident()

    def __enter__(self) -> None:
        tracker.enter(self)

    def __exit__(self, *_error: object) -> None:
        tracker.leave(self)


class Tracker:
    """The scopes of this process. The innermost one holds for all its threads."""

    def __init__(self) -> None:
        self.scope = Scope(None, None)
        self.scopes = [self.scope]
        self.opened: set[str | bytes] = set()  # what Python has opened to read in this period
        self.writable: dict[str, paths.Stamp | None] = {}  # as each was when opened to write
        self.files = held.WritableFiles()
        self.mapped = MappedFiles(self.files)
        self.buffers = held.Buffers()
        self.has_warden = False
        self.fields = memoryview(bytearray(board.HEADER)).cast("Q")
        self._notes = memoryview(b"")
        self._opens_seen = 0
        self._size_limit: tuple[int, int] | None = None
        self._inherited_buffers = False
        self._lock = RLock()

    def use(self, kernels_board: board.Board) -> None:
        """Sets `has_warden` if the warden does write on the board: some systems forbid it."""
        memory = kernels_board.memory
        self.fields, self._notes = memory[: board.HEADER].cast("Q"), memory[board.HEADER :]
        self.fields[board.TOKEN] = kernels_board.token
        self.fields[board.PERIOD] = os.getpid() << 40
        with Scope(Findings(), None):
            os.scandir().close()
            self.has_warden = self.fields[board.SEEN_IN] == self.fields[board.PERIOD]

    def enter(self, scope: Scope) -> None:
        with self._lock:
            self._end_period()
            self.scopes.append(scope)
            self._begin_period()

    def leave(self, scope: Scope) -> None:
        with self._lock:
            if scope in self.scopes:  # a forked child has left its parent's
                try:
                    self._end_period()
                finally:
                    self.scopes.remove(scope)
                    self._begin_period()

    def start_afresh(self) -> None:
        """For a forked child, which its parent's watch and guard do not concern."""
        self._lock = RLock()
        self._inherited_buffers = True
        self.fields[board.PERIOD] = os.getpid() << 40
        self.opened.clear()
        self.writable.clear()
        del self.scopes[1:]
        self._begin_period()

    def settle_names(self) -> None:
        """Call before the current folder changes."""
        if self.opened:
            names, self.opened = self.opened, set()
            if watch := self.scope.watch:
                watch.opened.append((paths.current_folder(), names))

    def guard_new_mappings(self, *_signal: object) -> None:
        """Handles SIGURG, by which the warden says that a file was mapped under a guard."""
        if self.scope.guard:
            self.files.look_again()
            self.mapped.make_private()

    def seen_by_warden(self) -> list[str]:
        fields = self.fields
        bits = fields[board.EFFECTS] if fields[board.SEEN_IN] == fields[board.PERIOD] else 0
        return [effect for effect, bit in board.EFFECT_BITS.items() if bits & bit]

    def _end_period(self) -> None:
        fields, watch, guard = self.fields, self.scope.watch, self.scope.guard
        if self.buffers.files:
            if not (guard or self._inherited_buffers):
                self.buffers.flush()
            elif any(it is not guard for it in self.buffers.discard()) and guard:
                guard.effects.add("file")
        self._inherited_buffers = False
        if guard and self.mapped.private and self.mapped.share_again():
            guard.effects.add("file")
        if self.opened:
            self.settle_names()
        if watch and fields[board.SEEN_IN] == fields[board.PERIOD]:
            for findings in (watch, guard or watch):
                findings.effects.update(self.seen_by_warden())
            self._take_notes(watch)
        changed = self.files.changed() if self.files.by_descriptor else []
        while self.writable:
            path, before = self.writable.popitem()
            if held.has_changed(path, before, paths.stamp(path)):
                changed.append(path)
            if watch and before:
                watch.before.setdefault(path, before[1])
        if watch and not (guard and self.has_warden):  # or else it was another process's change
            for path in changed:
                watch.wrote(path)
        if fields[board.OPENED] != self._opens_seen:
            self._opens_seen = fields[board.OPENED]
            self.files.look_again()
        if changed and fields[board.MAPPED]:
            self.mapped.notice_next_store()

    def _begin_period(self) -> None:
        self.scope = scope = self.scopes[-1]
        self.fields[board.PERIOD] += 1
        mode = board.GUARDING if scope.guard else board.WATCHING if scope.watch else board.OFF
        self.fields[board.MODE] = mode
        if self.mapped.private:  # in a fork, or after a late signal
            self.mapped.share_again()
        if self._size_limit:
            resource.setrlimit(resource.RLIMIT_FSIZE, self._size_limit)
            self._size_limit = None
        if scope.guard:
            self._size_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
            # The limit stops writes to temporary files too, so it waits until there is a need.
            if self.files.by_descriptor or not self.has_warden:
                resource.setrlimit(resource.RLIMIT_FSIZE, (0, self._size_limit[1]))
            if self.fields[board.MAPPED]:
                self.mapped.make_private()

    def _take_notes(self, watch: Findings) -> None:
        read: set[str | bytes] = set()
        for note in os.fsdecode(bytes(self._notes[: self.fields[board.LENGTH]])).split("\0"):
            letter, text = note[:1], note[1:]
            if letter == board.READ:
                read.add(text)
            elif letter == board.WRITTEN:
                watch.written.add(text)
            elif letter == board.LISTED and paths.is_users(folder := os.path.normpath(text)):
                watch.listed.add(folder)
            elif letter == board.WRITABLE:
                size, time, path = text.split(" ", 2)
                self.writable.setdefault(path, (int(size), int(time)))
            elif letter == board.BEFORE:
                time, path = text.split(" ", 1)
                watch.before.setdefault(path, int(time))
            elif letter == board.ARGUMENT:
                folder, _, argument = text.partition("\n")
                watch.arguments.append((folder, argument))
        if read:
            watch.opened.append(("/", read))


tracker = Tracker()


def note(effect: str) -> None:
    """The calling code is about to have this effect. Under a guard, this raises."""
    scope = tracker.scope
    if scope.watch:
        scope.watch.effects.add(effect)
    if scope.guard:
        scope.guard.effects.add(effect)
        if scope.thread == get_ident():
            raise Blocked(DEEDS[effect])
        raise PermissionError(f"While a skill is restored, no code runs that {DEEDS[effect]}.")


def sees_native_code() -> bool:
    """False where only Python's audit events tell what code does."""
    return tracker.has_warden
