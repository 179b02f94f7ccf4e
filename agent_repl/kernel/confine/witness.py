"""Tells the host and the kernel what a system call does, and refuses it during a replay."""

from __future__ import annotations

import errno
import os
import resource
import signal
import struct
import time

from agent_repl.kernel.confine import Plan, board, is_sqlite_scratch
from agent_repl.kernel.confine.calls import Call, failure
from agent_repl.kernel.confine.record import Record

FIELDS = struct.Struct("8Q")
WARDENS_FIELDS = struct.Struct("5Q")
MOST_NOTES = 30_000
MOST_CONNECTIONS = 10_000


class Witness:
    """The warden's side of the record and of the board. It attends to one call at a time."""

    def __init__(self, plan: Plan, kernels_board: board.Board, record: Record) -> None:
        self._board = kernels_board
        self.libc = kernels_board.libc
        self._record = record
        self.learn(plan)
        self._caches = tuple(path + "/" for path in plan.caches)
        self._own_home = (plan.own_home + "/",) if plan.own_home else ()
        self._writes_by_file = plan.kind == "container"
        self._noted: set[str] = set()
        self._noted_in = 0
        self._connections: dict[int, None] = {}  # the inodes of the latest, oldest first

    def learn(self, plan: Plan) -> None:
        self._users = tuple(path + "/" for path in plan.writable if path != plan.temporary)

    def begin(self, call: Call) -> None:
        self._call = call
        self._time = time.time_ns()
        self._fields = [0] * 8
        self._notes = b""
        self._mtimes: dict[str, int] = {}
        self.statuses: dict[str, os.stat_result] = {}
        self._has_news = False
        self._signal = 0
        if call.address in self._board.libc:
            try:
                fields = list(FIELDS.unpack(call.read(self._board.address, FIELDS.size)))
            except (OSError, struct.error):
                return
            if fields[board.TOKEN] == self._board.token:
                self._fields = fields
            if fields[board.SEEN_IN] != fields[board.PERIOD]:
                fields[board.SEEN_IN : board.OPENED] = fields[board.PERIOD], 0, 0

    def end(self) -> None:
        """Put the findings on the caller's board, before it goes on."""
        if not self._has_news:
            return
        address, fields = self._board.address, self._fields
        try:
            if self._notes:
                self._write(address + board.HEADER + fields[board.LENGTH], self._notes)
                fields[board.LENGTH] += len(self._notes)
            self._write(address + 8 * board.SEEN_IN, WARDENS_FIELDS.pack(*fields[board.SEEN_IN :]))
            if self._signal:
                os.kill(self._call.pid, self._signal)
        except OSError:
            pass  # the caller has gone

    @property
    def watching(self) -> bool:
        return self._fields[board.MODE] != board.OFF

    @property
    def is_kernel(self) -> bool:
        """Whether the caller is the kernel or a fork of it, and not a program that it started."""
        return bool(self._fields[board.TOKEN])

    @property
    def guarding(self) -> bool:
        return self._fields[board.MODE] == board.GUARDING

    def effect(self, name: str) -> None:
        """The call has this effect. Under a guard it fails, and a signal stops the code."""
        if self.watching:
            self._fields[board.EFFECTS] |= board.EFFECT_BITS[name]
            self._has_news = True
        if self.guarding:
            self._signal = signal.SIGXFSZ
            raise failure(errno.EPERM)

    def note(self, letter: str, path: str, prefix: str = "") -> None:
        if not self.watching:
            return
        if self._noted_in != self._fields[board.PERIOD]:
            self._noted, self._noted_in = set(), self._fields[board.PERIOD]
        note = os.fsencode(f"{letter}{prefix}{path}\0")
        fits = board.HEADER + self._fields[board.LENGTH] + len(self._notes + note) <= board.SIZE
        if fits and letter + path not in self._noted and len(self._noted) < MOST_NOTES:
            self._noted.add(letter + path)
            self._notes += note
            self._has_news = True

    def note_mtimes(self, *paths: str) -> None:
        """Call before the change. From these, undo can tell if someone else has edited a file."""
        for path in filter(self.is_users, paths):
            try:
                self.statuses[path] = os.lstat(path)
                self._mtimes[path] = self.statuses[path].st_mtime_ns
            except OSError:
                pass

    def will_change(self, *paths: str) -> list[str]:
        """Call before the change, which a guard refuses. Give the result to `changed`."""
        if not self.watching:
            return []
        counted = [path for path in paths if self.is_users(path) and not is_sqlite_scratch(path)]
        if counted and self.guarding:
            self.effect("file")
        return counted

    def changed(
        self, counted: list[str], kind: str, path: str, to: str = "", *, inode: int = 0
    ) -> None:
        if self._is_recorded(path) or (to and self._is_recorded(to)):
            mtimes = self._mtimes.get(path, 0), self._mtimes.get(to, 0)
            self._record.add(kind, path, to, self._time, *mtimes, inode)
        for each, mtime in self._mtimes.items():
            self.note(board.BEFORE, each, f"{mtime} ")
        self.count(counted)

    def count(self, counted: list[str]) -> None:
        for each in counted:
            self.effect("file")
            self.note(board.WRITTEN, each)

    def opened_writable(self, path: str, descriptor: int) -> None:
        """Writes do not come here: the kernel compares the file later, and a limit stops them."""
        if not (self._fields[board.TOKEN] and self.is_users(path)):
            return
        self._fields[board.OPENED] += 1
        self._has_news = True
        status = os.fstat(descriptor)
        self.note(board.WRITABLE, path, f"{status.st_size} {status.st_mtime_ns} ")
        if self.guarding:
            _soft, hard = resource.prlimit(self._call.pid, resource.RLIMIT_FSIZE)
            resource.prlimit(self._call.pid, resource.RLIMIT_FSIZE, (0, hard))

    def mapped_writable(self, path: str) -> None:
        """Under a guard, the signal has the kernel make the mapping private before it is used."""
        if self._fields[board.TOKEN] and self.is_users(path) and not is_sqlite_scratch(path):
            self._fields[board.MAPPED] += 1
            self._has_news = True
            self._signal = signal.SIGURG if self.guarding else 0

    def connected(self, descriptor: int) -> None:
        if self._fields[board.TOKEN]:
            self._connections[os.fstat(descriptor).st_ino] = None
            if len(self._connections) > MOST_CONNECTIONS:
                del self._connections[next(iter(self._connections))]

    def sending(self, file: str) -> None:
        """Only what the warden connected is the network. A line to the host is a socket pair."""
        if os.stat(file).st_ino in self._connections:
            self.effect("network")

    def lose_sight(self) -> None:
        """The caller makes a call itself that could change any file."""
        self._record.add_gap()

    def is_users(self, path: str) -> bool:
        if not (path + "/").startswith(self._users) or (path + "/").startswith(self._caches):
            return False
        return not path.endswith(" (deleted)") or os.path.lexists(path)

    def _is_recorded(self, path: str) -> bool:
        return self.is_users(path) and not path.startswith(self._own_home)

    def _write(self, address: int, data: bytes) -> None:
        self._call.write(address, data, by_file=self._writes_by_file)
