"""One request to the kernel, from its sending to its reply."""

import math
import os
import select
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, Protocol

from agent_repl.cancellation import Cancellation
from agent_repl.events import Event
from agent_repl.kernel.confine import MESSAGE_LIMIT
from agent_repl.mailbox import Mailbox
from agent_repl.sandbox import processes
from agent_repl.sandbox.output import CHUNK, Output
from agent_repl.user import YES_OR_NO, Question

INTERRUPTS_BEFORE_KILL = 2
INTERRUPT_PATIENCE = 0.5
TIME_TO_FINISH = 10.0  # for a stopped cell's import to end, and its variables to be saved
PIPE_CAPACITY = 2**20
READS_WHILE_ASKING = 64  # each time that the question checks whether it is still open


class Peer(Protocol):
    """The kernel, or a sub-agent's copy of it."""

    control: socket.socket
    output: int

    def alive(self) -> bool: ...
    def is_finishing(self) -> bool: ...
    def interrupt(self, since: processes.Moment, /) -> None: ...


class Exchange:
    """One request on its way: sends it, reads output, serves calls, and enforces its deadline.

    If it `may_overrun`, the user is asked at the deadline whether to wait.
    """

    def __init__(
        self,
        process: Peer,
        mailbox: Mailbox,
        cancellation: Cancellation,
        output: Output | None,
        timeout: float,
        *,
        may_overrun: bool,
    ) -> None:
        self.began = processes.now()
        self.interrupted_at: processes.Moment | None = None
        self._timeout = timeout
        self._may_overrun = may_overrun
        self._process = process
        self._mailbox = mailbox
        self._cancellation = cancellation
        self._output = output
        self._shows_events = output is not None
        self._deadline = mailbox.clock() + timeout
        self._interrupts = 0
        self._finishes_by = 0.0
        self._sent = 0
        self._events: list[Event] = []
        self._poller = select.poll()
        self._poller.register(mailbox.bell, select.POLLIN)
        self._control = process.control.fileno()
        self._poller.register(self._control, select.POLLIN)
        if output:
            self._poller.register(process.output, select.POLLIN)
        self.received = bytearray()
        self.stopped: Literal["timeout", "interrupted"] | None = None
        self.problem: str | None = None  # empty if the kernel died, and so must say why itself

    def run(self, request: bytes) -> Iterator[Event]:
        while not self._is_over():
            self._send(request)
            wait = 0 if self._is_due() else min(self._deadline - self._mailbox.clock(), 1.0)
            ready = self._poll(max(wait, 0) * 1000 + 1)
            yield from self._take_output()
            if self._mailbox.bell in ready:
                yield from self._serve_mailbox()
            if self._is_due() and not self._is_over() and not self._user_waits():
                self._interrupt()
        if self._output and self._process.control.fileno() >= 0:
            self._read_output(PIPE_CAPACITY)
        yield from self._take_output()

    def _is_over(self) -> bool:
        return self.problem is not None or self.received.endswith(b"\n")

    def _poll(self, milliseconds: float) -> dict[int, int]:
        ready = dict(self._poller.poll(milliseconds))
        if self._process.control.fileno() < 0:  # `Kernel.stop` has closed its descriptors
            self.problem = ""
            return {}
        self._receive(ready)
        return ready

    def _user_waits(self) -> bool:
        """The cell goes on meanwhile. Its end withdraws the question, as does one of its own."""
        if not self._may_overrun or self.stopped or self._cancellation.requested:
            return False
        is_withdrawn, thread = False, threading.get_ident()

        def is_moot() -> bool:
            nonlocal is_withdrawn
            if is_withdrawn or threading.get_ident() != thread:  # only the turn's may read
                return is_withdrawn
            for _read in range(READS_WHILE_ASKING):
                if self._is_over() or self._process.output not in self._poll(0):
                    break
            self._mailbox.serve_work()
            is_withdrawn = self._is_over() or self._mailbox.has_calls
            return is_withdrawn

        text = f"This cell has run for {self._timeout:g} s, and goes on. Wait for it?"
        with suppress(KeyboardInterrupt):  # the turn is cancelled, which stops the cell
            answer = self._mailbox.ask(Question(text, YES_OR_NO, is_moot=is_moot))
            if answer == "yes":
                self._deadline = math.inf
            self._poll(0)
            return answer == "yes" or is_withdrawn or self._is_over()
        return False

    def _is_due(self) -> bool:
        """Whether it is time to interrupt the kernel, or to do so again."""
        newly_cancelled = self._cancellation.requested and not self.stopped
        return newly_cancelled or self._mailbox.clock() >= self._deadline

    def _take_output(self) -> list[Event]:
        events, self._events = self._events, []
        return events

    def _serve_mailbox(self) -> Iterator[Event]:
        self._mailbox.answer_bell()
        while True:
            if self._shows_events:
                yield from self._mailbox.take_events()
            is_stopping = bool(self.stopped) or self._cancellation.requested
            if not self._mailbox.serve_call(refuse=is_stopping):
                return

    def _send(self, request: bytes) -> None:
        if self._sent == len(request):
            return
        control = self._process.control
        try:
            control.setblocking(False)
            self._sent += control.send(request[self._sent :])
        except BlockingIOError:
            pass
        except OSError:
            self._sent = len(request)  # it has died, which the next read finds
        more = select.POLLOUT if self._sent < len(request) else 0
        self._poller.modify(self._control, select.POLLIN | more)

    def _receive(self, ready: dict[int, int]) -> None:
        if self._process.output in ready:
            self._read_output(CHUNK)
        if ready.get(self._control, 0) & ~select.POLLOUT:
            try:
                data = self._process.control.recv(PIPE_CAPACITY)
            except OSError:
                data = b""
            self.received += data
            if not data:
                self.problem = ""
            elif len(self.received) > MESSAGE_LIMIT:
                self.problem = f"it sent a message of over {MESSAGE_LIMIT >> 20} MB"
        if not (ready or self._is_over() or self._process.alive()):
            self.problem = ""  # a child of it holds the socket open

    def _interrupt(self) -> None:
        self.stopped = "interrupted" if self._cancellation.requested else "timeout"
        now = self._mailbox.clock()
        self._deadline = now + INTERRUPT_PATIENCE
        if not self._interrupts:
            self._finishes_by = now + TIME_TO_FINISH
        elif now < self._finishes_by and self._process.is_finishing():
            return
        if self._interrupts == INTERRUPTS_BEFORE_KILL:
            self.problem = "it did not stop when interrupted"
        else:
            self._interrupts += 1
            self.interrupted_at = processes.now()
            self._process.interrupt(self.began)

    def _read_output(self, size: int) -> None:
        assert self._output
        try:
            data = os.read(self._process.output, size)
        except BlockingIOError:
            return
        self._events += self._output.feed(data)
        if not data:  # the cell closed it, and polling it again would spin
            self._poller.unregister(self._process.output)
            self._output = None
