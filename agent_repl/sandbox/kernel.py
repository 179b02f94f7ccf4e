"""Talks to the kernel, which is not trusted: makes requests, and stops those that overrun."""

import os
import select
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import nullcontext
from typing import Any, Literal

import msgspec

from agent_repl.cancellation import Cancellation
from agent_repl.events import Event, Notice
from agent_repl.interrupts import deferred
from agent_repl.kernel.confine import MESSAGE_LIMIT
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox, run_to_end
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.sandbox.output import CHUNK, BackgroundOutput, Output
from agent_repl.sandbox.switchboard import Switchboard
from agent_repl.sandbox.writes import Write
from agent_repl.settings import Settings

INTERRUPTS_BEFORE_KILL = 2
INTERRUPT_PATIENCE = 0.5
START_TIMEOUT = 60.0
PIPE_CAPACITY = 2**20


class Reply(msgspec.Struct):
    """The kernel's answer to a request.

    `body` is masked. It is empty if the kernel was lost, and `lost` then says how.
    """

    body: dict[str, Any] = {}
    stopped: Literal["timeout", "interrupted"] | None = None
    lost: str | None = None


class Kernel:
    """The host's handle on the kernel. It starts a process whenever it needs one and has none.

    `greeting` gives what a new process is told first. `request_over` is an event of the present
    request, set when that ends: a helper keeps it to learn that its cell is over.
    """

    def __init__(
        self,
        launch: Callable[[], KernelProcess],
        greeting: Callable[[], dict[str, Any]],
        switchboard: Switchboard,
        mailbox: Mailbox,
        keys: Keys,
        cancellation: Cancellation,
    ) -> None:
        self._launch = launch
        self._greeting = greeting
        self._switchboard = switchboard
        self._mailbox = mailbox
        self._keys = keys
        self._cancellation = cancellation
        self._process: KernelProcess | None = None
        self._environment: dict[str, str] = {}
        self._announced = False
        self._widened: list[dict[str, Any]] = []  # what the kernel has not been told of yet
        self._writes: list[Write] | None = []  # those of kernels that have ended
        self._taking_writes = threading.Lock()
        self.background = BackgroundOutput(keys)
        self.greeted = False
        self.variables: Callable[[], dict[str, str]] = dict
        self.before_stop: Callable[[], object] = lambda: None
        self.request_over = threading.Event()
        self.request_over.set()

    @property
    def busy(self) -> bool:
        return not self.request_over.is_set()

    def adopt(self, process: KernelProcess | None, settings: Settings) -> None:
        """Use a process that was launched ahead, if it is confined by these very settings."""
        if process and process.settings == settings and not self._process:
            self._process = process
        elif process:
            process.kill()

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
            process.wait_ready(self._cancellation.check)
        except Exception:
            self.stop()
            raise
        if not (self._announced or self.greeted) and process.announcement:
            self._announced = True
            self._mailbox.post(Notice(text=process.announcement, level="warning"))
        return process

    def request(
        self, op: str, timeout: float, output: Output | None = None, **fields: Any
    ) -> Generator[Event, None, Reply]:
        """Make a request, and yield what happens while it runs. Only a cell has an `output`.

        A timeout, or cancelling once it is sent, stops it and is reported in the reply.
        """
        process = self.ready()
        with self.background.reading if output else nullcontext():
            if not self.greeted:
                reply = yield from self._greet(process, output)
                if reply.lost or reply.stopped:
                    return reply
            return (yield from self._exchange(process, {"op": op, **fields}, timeout, output))

    def ask(self, op: str, timeout: float, **fields: Any) -> Reply:
        """Make a request outside a cell, and wait for the reply. Posted events stay posted."""
        self._mailbox.claim()
        with self._cancellation.scope(), self._cancellation.on_ctrl_c():
            return run_to_end(self.request(op, timeout, **fields), self._mailbox.post)

    def environment_changes(self) -> dict[str, str | None]:
        """The user's variables, and stand-ins for keys, that the kernel has not been told of."""
        given = self.variables()  # first, since it can add keys
        known, self._environment = self._environment, self._keys.environment() | given
        changed = {name: new for name, new in self._environment.items() if known.get(name) != new}
        return dict.fromkeys(known.keys() - self._environment.keys()) | changed

    def can_widen(self, grants: Grants) -> bool:
        from agent_repl.sandbox.widening import additions

        return self.greeted and additions(self.start(), grants) is not None

    def widen(self, settings: Settings, grants: Grants) -> bool:
        """Give the running kernel these grants. If that fails, it must be replaced."""
        from agent_repl.sandbox.widening import widen

        if news := self.greeted and widen(self.start(), settings, grants):
            self._widened.append(news)
        return bool(news)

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
        if self._process:
            self.before_stop()
        with deferred(), self._taking_writes:
            process, self._process = self._process, None
            self.greeted = False
            self._environment, self._widened = {}, []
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
        if self._cancellation.requested and message["op"] != "start":
            return Reply(stopped="interrupted")
        exchange = _Exchange(process, self._mailbox, self._cancellation, output, timeout)
        if changes := self.environment_changes():
            message["environment"] = changes
        if self._widened:
            message["widened"], self._widened = self._widened, []
        self.request_over = threading.Event()
        try:
            with self._cancellation.on_cancel(self._mailbox.ring):
                yield from exchange.run(msgspec.json.encode(message) + b"\n")
            return self._conclude(exchange)
        except BaseException:
            self.stop()  # it is in mid-request, and its next reply would answer the wrong one
            raise
        finally:
            self.request_over.set()

    def _conclude(self, exchange: "_Exchange") -> Reply:
        problem = exchange.problem
        if problem is None:
            try:
                body = msgspec.json.decode(exchange.received, type=dict[str, Any])
                # A helper that the cancelling cut short can fail the cell before any signal does.
                was_cut_short = self._cancellation.requested and body.get("error")
                stopped = "interrupted" if was_cut_short else exchange.stopped
                return Reply(self._keys.mask_data(body), stopped)
            except (ValueError, RecursionError):
                problem = "it sent a message that is not valid"
        ending = self.stop()
        return Reply(stopped=exchange.stopped, lost=problem or ending or "it was stopped")


class _Exchange:
    """One request on its way: sends it, reads output, serves calls, and enforces its deadline."""

    def __init__(
        self,
        process: KernelProcess,
        mailbox: Mailbox,
        cancellation: Cancellation,
        output: Output | None,
        timeout: float,
    ) -> None:
        self._process = process
        self._mailbox = mailbox
        self._cancellation = cancellation
        self._output = output
        self._shows_events = output is not None
        self._deadline = mailbox.clock() + timeout
        self._interrupts = 0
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
        while self.problem is None and not self.received.endswith(b"\n"):
            self._send(request)
            wait = 0 if self._is_due() else min(self._deadline - self._mailbox.clock(), 1.0)
            ready = dict(self._poller.poll(max(wait, 0) * 1000 + 1))
            if self._process.control.fileno() < 0:  # `Kernel.stop` has closed its descriptors
                self.problem = ""
                break
            self._receive(ready)
            yield from self._take_output()
            if self._mailbox.bell in ready:
                yield from self._serve_mailbox()
        if self._output and self._process.control.fileno() >= 0:
            self._read_output(PIPE_CAPACITY)
        yield from self._take_output()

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
        if self.received.endswith(b"\n") or self.problem is not None:
            return
        if not ready and not self._process.alive():  # a child of it holds the socket open
            self.problem = ""
        elif self._is_due():
            self._interrupt()

    def _interrupt(self) -> None:
        self.stopped = "interrupted" if self._cancellation.requested else "timeout"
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
