"""Talks to the kernel, which is not trusted: makes requests, and stops those that overrun."""

import os
import select
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from typing import Any, Literal

import msgspec

from agent_repl.events import Event, Notice
from agent_repl.interrupts import deferred
from agent_repl.kernel.channel import MESSAGE_LIMIT
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.sandbox.output import CHUNK, BackgroundOutput, Output
from agent_repl.sandbox.switchboard import Switchboard
from agent_repl.sandbox.writes import Write

INTERRUPTS_BEFORE_KILL = 2
INTERRUPT_PATIENCE = 0.5
START_TIMEOUT = 60.0
PIPE_CAPACITY = 2**20


class Reply(msgspec.Struct):
    """`body` is masked. It is empty if the kernel was lost, and `lost` then says how."""

    body: dict[str, Any] = {}
    stopped: Literal["timeout", "interrupted"] | None = None
    lost: str | None = None


class Kernel:
    """Starts a process when one is needed, also after the last one was lost."""

    def __init__(
        self,
        launch: Callable[[], KernelProcess],
        greeting: Callable[[], dict[str, Any]],
        switchboard: Switchboard,
        mailbox: Mailbox,
        keys: Keys,
    ) -> None:
        self._launch = launch
        self._greeting = greeting
        self._switchboard = switchboard
        self._mailbox = mailbox
        self._keys = keys
        self._process: KernelProcess | None = None
        self._environment: dict[str, str] = {}
        self._announced = False
        self._writes: list[Write] | None = []  # those of kernels that have ended
        self._taking_writes = threading.Lock()
        self.background = BackgroundOutput(keys)
        self.greeted = False
        self.busy = False

    def start(self) -> KernelProcess:
        """Does not wait: the kernel gets ready while the host does other things."""
        if self._process is None:
            with deferred():
                self._process = self._launch()
        return self._process

    def ready(self) -> KernelProcess:
        """Wait until the sandbox has passed its probe."""
        process = self.start()
        try:
            process.wait_ready()
        except Exception:
            self.stop()
            raise
        if process.announcement and not self._announced:
            self._announced = True
            self._mailbox.post(Notice(text=process.announcement, level="warning"))
        return process

    def request(
        self, op: str, timeout: float, output: Output | None = None, **fields: Any
    ) -> Generator[Event, None, Reply]:
        """Ctrl-C stops the request and is reported in the reply, not raised."""
        process = self.ready()
        with self.background.reading if output else nullcontext():
            if not self.greeted:
                reply = yield from self._greet(process, output)
                if reply.lost or reply.stopped:
                    return reply
            return (yield from self._exchange(process, {"op": op, **fields}, timeout, output))

    def environment_changes(self) -> dict[str, str | None]:
        """The stand-ins for keys that the kernel has not been told of yet."""
        known, self._environment = self._environment, self._keys.environment()
        changed = {name: new for name, new in self._environment.items() if known.get(name) != new}
        return dict.fromkeys(known.keys() - self._environment.keys()) | changed

    def take_writes(self) -> list[Write] | None:
        """As `KernelProcess.take_writes`, with those of the kernels that have ended since."""
        with self._taking_writes:
            self._gather_writes(self._process)
            writes, self._writes = self._writes, []
            return writes

    def open_for_writing(self) -> set[str] | None:
        process = self._process
        return process.open_for_writing() if process else set()

    def stop(self) -> str:
        """Kill the kernel and all its children. Return how the kernel ended."""
        with deferred(), self._taking_writes:
            process, self._process = self._process, None
            self.greeted = False
            self._environment = {}
            ending = process.kill() if process else ""
            self._gather_writes(process)
            return ending

    def _gather_writes(self, process: KernelProcess | None) -> None:
        more = process.take_writes() if process else []
        self._writes = None if self._writes is None or more is None else self._writes + more

    def _greet(
        self, process: KernelProcess, output: Output | None
    ) -> Generator[Event, None, Reply]:
        try:
            with deferred():
                self._switchboard.attend(process.switchboard)
                self.background.watch(process.output)
                self.greeted = True
            greeting = {"op": "start", **self._greeting()}
            return (yield from self._exchange(process, greeting, START_TIMEOUT, output))
        except BaseException:
            self.stop()
            raise

    def _exchange(
        self, process: KernelProcess, message: dict[str, Any], timeout: float, output: Output | None
    ) -> Generator[Event, None, Reply]:
        exchange = _Exchange(process, self._mailbox, output, timeout)
        if changes := self.environment_changes():
            message["environment"] = changes
        self.busy = True
        try:
            while True:
                try:
                    yield from exchange.run(msgspec.json.encode(message) + b"\n")
                    return self._conclude(exchange)
                except KeyboardInterrupt:
                    exchange.stop("interrupted")
        except BaseException:
            self.stop()  # it is in mid-request, and its next reply would answer the wrong one
            raise
        finally:
            self.busy = False

    def _conclude(self, exchange: "_Exchange") -> Reply:
        problem = exchange.problem
        if problem is None:
            try:
                body = msgspec.json.decode(exchange.received, type=dict[str, Any])
                return Reply(self._keys.mask_data(body), exchange.stopped)
            except (ValueError, RecursionError):
                problem = "it sent a message that is not valid"
        ending = self.stop()
        return Reply(stopped=exchange.stopped, lost=problem or ending)


class _Exchange:
    """One request's state. `run` can be called again after Ctrl-C cut it short."""

    def __init__(
        self, process: KernelProcess, mailbox: Mailbox, output: Output | None, timeout: float
    ) -> None:
        self._process = process
        self._mailbox = mailbox
        self._output = output
        self._deadline = mailbox.clock() + timeout
        self._interrupts = 0
        self._sent = 0
        self._events: list[Event] = []
        self._poller = select.poll()
        self._poller.register(mailbox.bell, select.POLLIN)
        self._poller.register(process.control, select.POLLIN)
        if output:
            self._poller.register(process.output, select.POLLIN)
        self.received = bytearray()
        self.stopped: Literal["timeout", "interrupted"] | None = None
        self.problem: str | None = None  # empty if the kernel died, and so must say why itself

    def stop(self, why: Literal["timeout", "interrupted"]) -> None:
        if not self.stopped:
            self._deadline = 0
        if self.stopped != "interrupted":
            self.stopped = why

    def run(self, request: bytes) -> Iterator[Event]:
        while self.problem is None and not self.received.endswith(b"\n"):
            self._send(request)
            wait = min(max(self._deadline - self._mailbox.clock(), 0), 1.0)
            ready = dict(self._poller.poll(wait * 1000 + 1))
            with deferred():
                self._receive(ready)
            yield from self._hand_over(mail=self._mailbox.bell in ready)
        with deferred():
            if self._output:
                self._read_output(PIPE_CAPACITY)
        yield from self._hand_over(mail=False)

    def _hand_over(self, *, mail: bool) -> Iterator[Event]:
        while self._events:
            yield self._events.pop(0)
        if mail:
            yield from self._mailbox.drain(serve=not self.stopped)

    def _send(self, request: bytes) -> None:
        if self._sent == len(request):
            return
        with deferred():
            control = self._process.control
            control.setblocking(False)
            try:
                self._sent += control.send(request[self._sent :])
            except BlockingIOError:
                pass
            except OSError:
                self._sent = len(request)  # it has died, which the next read finds
            more = select.POLLOUT if self._sent < len(request) else 0
            self._poller.modify(control, select.POLLIN | more)

    def _receive(self, ready: dict[int, int]) -> None:
        if self._process.output in ready:
            self._read_output(CHUNK)
        if ready.get(self._process.control.fileno(), 0) & ~select.POLLOUT:
            try:
                data = self._process.control.recv(PIPE_CAPACITY)
            except OSError:
                data = b""
            self.received += data
            if not data:
                self.problem = ""
            elif len(self.received) > MESSAGE_LIMIT:
                self.problem = f"it sent a message of over {MESSAGE_LIMIT >> 20} MB"
        if self.received.endswith(b"\n") or self.problem is not None:
            return
        if not ready and not self._process.alive():  # a child of it holds the socket open
            self.problem = ""
        elif self._mailbox.clock() >= self._deadline:
            self._interrupt()

    def _interrupt(self) -> None:
        self.stopped = self.stopped or "timeout"
        if self._interrupts == INTERRUPTS_BEFORE_KILL:
            self.problem = "it did not stop when interrupted"
            return
        self._interrupts += 1
        self._deadline = self._mailbox.clock() + INTERRUPT_PATIENCE
        self._process.interrupt()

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
