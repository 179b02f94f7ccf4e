"""The kernel's parent. It runs no cell's code, and ends everything when the host goes away.

The host holds the far end of the lifeline, which so closes however the host ends.
"""

from __future__ import annotations

import json
import os
import resource
import select
import signal
import socket
import sys
import time

from agent_repl.kernel.confine import (
    ALL_ENDED,
    END,
    GATE,
    INTERRUPT,
    RETIRE,
    SOME_LEFT,
    SOME_SPARED,
    SPARE,
    WIDEN,
    Plan,
)
from agent_repl.kernel.confine.board import Board
from agent_repl.kernel.confine.family import Family

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

CHECK_INTERVAL = 0.5
MOST_PROCESSES = 1000
TIME_TO_LEAVE = 0.2
TIME_TO_SAVE = 8.0
TIME_FOR_SPARED = 120.0
INTERRUPT_INTERVAL = 0.005


class Warden:
    """The kernel's parent process.

    `messages` is a pipe from the kernel. On it the kernel names children to spare, and says when it
    has seen the host go.
    """

    def __init__(self, plan: Plan, kernel: int, messages: int) -> None:
        self._family = Family(kernel, os.getpid())
        self._messages = messages
        self._host_is_there = True
        self._keeps_others = True  # when the kernel ends
        self._plan = plan
        self._lifeline = socket.socket(fileno=plan.lifeline)
        self._switchboard = socket.socket(fileno=plan.switchboard)
        self._poller = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._host_left = float("inf")
        self._patience = TIME_TO_LEAVE
        self._ending = ""
        self._wake_held_calls: Callable[[], None] = lambda: None
        self._learn: Callable[[Plan], None] = lambda _plan: None
        bell = _when_children_end()
        self.watch(bell, lambda: os.read(bell, 4096) and self._family.reap())
        self.watch(plan.lifeline, self._obey)
        os.set_blocking(messages, False)
        self.watch(messages, self._hear_kernel)

    def watch(self, descriptor: int, handler: Callable[[], object]) -> None:
        self._handlers[descriptor] = handler
        self._poller.register(descriptor, select.POLLIN)

    def answer_calls(self, from_kernel: socket.socket, board: Board) -> bool:
        """Return whether the kernel sends any."""
        # These load while the kernel starts, which then sends its filter's descriptor.
        from agent_repl.kernel.confine.broker import Broker
        from agent_repl.kernel.confine.protected import Hold
        from agent_repl.kernel.confine.record import Record
        from agent_repl.kernel.confine.witness import Witness

        for listener in socket.recv_fds(from_kernel, 1, 1)[1]:
            witness = Witness(self._plan, board, Record(self._plan.record))
            hold = Hold(self._plan, self._switchboard, self._excess)
            broker = Broker(self._plan, self._family, listener, witness, hold, self._dial_gate)
            self.watch(listener, broker.answer_one)
            self.watch(broker.sockets.waiting.fileno(), broker.sockets.waiting.handle_one)
            self._learn = broker.learn
            self._wake_held_calls = broker.sockets.tunnels.interrupt
            # The warden holds a few descriptors for each connection that is being made.
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            return True
        return False

    def lead_to_gate(self, door: socket.socket) -> None:
        def accept() -> None:
            try:
                with door.accept()[0] as connection:
                    self._to_gate(connection)
            except OSError:
                pass  # the client or the host has gone

        self.watch(door.fileno(), accept)

    def run(self, clean_up: Callable[[], None]) -> None:
        """Return when the kernel and all its descendants are gone."""
        reported = False
        try:
            self._serve()
            self._hear_kernel()
            self._handlers[self._messages] = lambda: self._poller.unregister(self._messages)
            if self._keeps_others:
                self._outlast_kernel()
            self._family.kill()
            if self._family.spared and self._host_is_there:
                reported = True
                self._report(SOME_SPARED)
                self._wait_for_spared()
        finally:
            self._family.spared.clear()
            self._family.kill()
            clean_up()
        if not reported:
            self._report(ALL_ENDED)

    def _report(self, state: bytes) -> None:
        ending = self._ending or _describe(self._family.status or 0)
        try:  # noqa: SIM105  (contextlib is slow to import)
            self._lifeline.sendall(state + ending.encode())
        except OSError:
            pass  # the host is gone

    def _outlast_kernel(self) -> None:
        """Serve jobs, and what earlier cells started, for as long as any of them runs."""
        self._family.kill_kernel()
        if not self._family.reap() or self._excess():
            return
        self._family.is_left = True
        self._report(SOME_LEFT)
        next_check = 0.0
        while self._keeps_others:
            self._handle_events(CHECK_INTERVAL)
            if time.monotonic() > next_check:
                next_check = time.monotonic() + CHECK_INTERVAL
                if not self._family.reap() or self._excess():
                    return

    def _wait_for_spared(self) -> None:
        deadline = time.monotonic() + TIME_FOR_SPARED
        while self._family.spared and self._host_is_there and time.monotonic() < deadline:
            self._handle_events(CHECK_INTERVAL)
            self._family.kill()
            if self._excess():
                return

    def _serve(self) -> None:
        next_check = time.monotonic() + CHECK_INTERVAL
        self._family.reap()
        while self._family.status is None:
            now, deadline = time.monotonic(), self._host_left + self._patience
            if now >= deadline:
                return
            if now >= next_check:
                next_check = now + CHECK_INTERVAL
                self._ending = self._excess()
                if self._ending:
                    return
            wait = min(next_check, deadline) - now
            # Nobody would record what a cell does now, and a finalizer can swallow one interrupt.
            if now >= self._host_left:
                self._family.interrupt()
                wait = min(wait, INTERRUPT_INTERVAL)
            self._handle_events(wait)

    def _handle_events(self, seconds: float) -> None:
        for descriptor, events in self._poller.poll(seconds * 1000):
            if events & select.POLLIN or descriptor == self._plan.lifeline:
                self._handlers[descriptor]()
            else:
                self._poller.unregister(descriptor)

    def _obey(self) -> None:
        try:
            order = self._lifeline.recv(1)
        except OSError:
            order = b""
        if order == WIDEN:
            size = int.from_bytes(self._lifeline.recv(4, socket.MSG_WAITALL))
            self._plan.update(json.loads(self._lifeline.recv(size, socket.MSG_WAITALL)))
            self._learn(self._plan)
            return
        if order == INTERRUPT:
            if self._family.status is None:
                if sys.platform != "linux":  # there the host has signalled the cell's processes
                    self._family.interrupt()
                self._wake_held_calls()
            return
        self._host_left = min(self._host_left, time.monotonic())
        self._keeps_others &= order == RETIRE
        if order not in (END, RETIRE):
            self._poller.unregister(self._lifeline)
            self._host_is_there = False

    def _hear_kernel(self) -> None:
        try:
            messages = os.read(self._messages, 4096)
        except BlockingIOError:
            return
        for start in range(0, len(messages), 8):
            if not messages.startswith(SPARE, start):
                self._patience = TIME_TO_SAVE
            elif len(self._family.spared) < MOST_PROCESSES:
                self._family.spare(int.from_bytes(messages[start + 1 : start + 8]))

    def _dial_gate(self) -> socket.socket:
        near, far = socket.socketpair()
        with far:
            socket.send_fds(self._switchboard, [GATE], [far.fileno()])
        return near

    def _to_gate(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        socket.send_fds(self._switchboard, [GATE], [connection.fileno()])

    def _excess(self) -> str:
        members = self._family.members()
        if len(members) > MOST_PROCESSES:
            return f"it ran over {MOST_PROCESSES:,} processes"
        limit = (self._plan.memory_mb << 20) - self._files_held()
        if sum(member.resident for member in members) <= limit:
            return ""
        # A copy that is saving a value keeps its old pages, which is no fault of the cell's.
        copies = [member for member in members if member.pid in self._family.spared]
        if sum(member.own_memory() for member in copies) > limit:
            self._family.spared.clear()
            copies = []
        if sum(member.own_memory() for member in members if member not in copies) > limit:
            return f"it used over {self._plan.memory_mb} MB (the memory_mb setting)"
        return ""

    def _files_held(self) -> int:
        """Under bubblewrap, temporary files are in memory."""
        if self._plan.kind != "bubblewrap":
            return 0
        disks = map(os.statvfs, ["/dev/shm", *["/tmp"] * (self._plan.in_tmp is not None)])
        return sum((disk.f_blocks - disk.f_bfree) * disk.f_frsize for disk in disks)


def _when_children_end() -> int:
    """A descriptor that can be read then.

    On Linux no handler may run: one that interrupts the warden as it hands a descriptor over makes
    the caller's `open()` or `socket()` fail, or return a wrong one.
    """
    if sys.platform == "linux":
        from agent_repl.kernel.confine import linux

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGINT])
        return linux.signal_descriptor(signal.SIGCHLD)
    bell, ringer = os.pipe()
    os.set_blocking(ringer, False)
    signal.set_wakeup_fd(ringer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return bell


def _describe(status: int) -> str:
    if status >= 0:
        return f"it exited with status {status}"
    return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
