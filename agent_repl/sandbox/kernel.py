"""Talks to the kernel, which is not trusted: makes requests, and stops those that overrun."""

import socket
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Literal

import msgspec

from agent_repl.cancellation import Cancellation
from agent_repl.events import Event, Notice
from agent_repl.interrupts import deferred
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox, run_to_end
from agent_repl.sandbox.exchange import Exchange
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.sandbox.output import BackgroundOutput, Output
from agent_repl.sandbox.processes import Moment, resume
from agent_repl.sandbox.switchboard import Copy, Switchboard, caller
from agent_repl.sandbox.writes import Write
from agent_repl.settings import Settings

START_TIMEOUT = 60.0


class Reply(msgspec.Struct):
    """The kernel's answer to a request.

    `body` is masked. It is empty if the kernel was lost, and `lost` then says how.
    """

    body: dict[str, Any] = {}
    stopped: Literal["timeout", "interrupted"] | None = None
    lost: str | None = None


class Kernel:
    """The host's handle on the kernel. It starts a process whenever it needs one and has none.

    `greeting` gives what a new process is told first. The sandbox of a kernel that was replaced
    stays for as long as a job or another process runs in it.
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
        self._retired: list[KernelProcess] = []
        self.environment: dict[str, str] = {}
        self._announced = False
        self._widened: list[dict[str, Any]] = []  # what the kernel has not been told of yet
        self._writes: list[Write] | None = []  # those of kernels that have ended
        self._taking_writes = threading.Lock()
        self.background = BackgroundOutput(keys)
        self.greeted = False
        self.variables: Callable[[], dict[str, str]] = dict
        self.while_starting: list[Callable[[], object]] = []  # work that the first cell may need
        self.before_stop: Callable[[], object] = lambda: None
        self.calls_of_copies = threading.Lock()  # for helpers that are not made for threads
        self._request_over = threading.Event()
        self._request_over.set()

    @property
    def request_over(self) -> threading.Event:
        """A helper keeps this event to learn that the cell or the job which called it is over."""
        return copy.over if (copy := caller.get()) else self._request_over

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
            self.replace()
            raise
        if not (self._announced or self.greeted) and process.announcement:
            self._announced = True
            self._mailbox.post(Notice(text=process.announcement, level="warning"))
        return process

    def request(
        self,
        op: str,
        timeout: float,
        output: Output | None = None,
        *,
        may_overrun: bool = False,
        **fields: Any,
    ) -> Generator[Event, None, Reply]:
        """Make a request, and yield what happens while it runs. Only a cell has an `output`.

        A timeout, or cancelling once it is sent, stops it and is reported in the reply.
        """
        while self.while_starting and self.start().is_starting():
            self.while_starting.pop(0)()
        process = self.ready()
        with self.background.reading if output else nullcontext():
            if not self.greeted:
                reply = yield from self._greet(process, output)
                if reply.lost or reply.stopped:
                    return reply
            message = {"op": op, **fields}
            return (yield from self._exchange(process, message, timeout, output, may_overrun))

    def ask(self, op: str, timeout: float, **fields: Any) -> Reply:
        """Make a request outside a cell, and wait for the reply. Posted events stay posted."""
        self._mailbox.claim()
        with self._cancellation.scope(), self._cancellation.on_ctrl_c():
            return run_to_end(self.request(op, timeout, **fields), self._mailbox.post)

    def attend(
        self, line: socket.socket, over: threading.Event, helpers: dict[str, Any] | None = None
    ) -> Copy:
        """Serve a forked copy's own line, in and between cells, until `over` is set."""
        self._switchboard.attend(line, copy := Copy(over, self.environment, helpers or {}))
        return copy

    def environment_changes(self) -> dict[str, str | None]:
        """The user's variables, and stand-ins for keys, that the kernel has not been told of."""
        given = self.variables()  # first, since it can add keys
        told = caller.get() or self
        known, told.environment = told.environment, self._keys.environment() | given
        changed = {name: new for name, new in told.environment.items() if known.get(name) != new}
        return dict.fromkeys(known.keys() - told.environment.keys()) | changed

    def can_widen(self, grants: Grants, *, lend: bool) -> bool:
        from agent_repl.sandbox.widening import additions

        return self.greeted and additions(self.start(), grants, lend=lend) is not None

    def widen(self, settings: Settings, grants: Grants, *, lend: bool) -> bool:
        """Give the running kernel these grants. If that fails, it must be replaced."""
        from agent_repl.sandbox.widening import widen

        if news := self.greeted and widen(self.start(), settings, grants, lend=lend):
            self._widened.append(news)
        return bool(news)

    def take_writes(self) -> list[Write] | None:
        """As `KernelProcess.take_writes`, with those of the kernels that have ended since."""
        with self._taking_writes:
            for ended in [it for it in self._retired if not it.alive()]:
                self._end(ended)
            for process in self._sandboxes():
                self._gather_writes(process)
            writes, self._writes = self._writes, []
            return sorted(writes, key=lambda it: it.time_ns) if writes and self._retired else writes

    def open_for_writing(self) -> set[str] | None:
        held = [process.open_for_writing() for process in self._sandboxes()]
        return None if None in held else set().union(*filter(None, held))

    @contextmanager
    def jobs_paused(self) -> Iterator[None]:
        """For work that must see the workspace at rest."""
        paused: set[int] = set()
        try:
            for process in self._sandboxes():
                if process is not self._process or self.greeted:
                    paused |= process.processes.pause_jobs()
            yield
        finally:
            resume(paused)

    def stop(self) -> None:
        """End the kernel, the jobs, and all that cells have started."""
        self._let_go(lambda _process: None)
        with deferred(), self._taking_writes:
            for process in [*self._retired]:
                self._end(process)

    def replace(self, since: Moment | None = None) -> str:
        """End the kernel, and what it has started `since`. Return how the kernel ended."""

        def retire(process: KernelProcess) -> str | None:
            ending = process.retire()
            if since and ending is not None:
                process.processes.kill(since)
            return ending

        return self._let_go(retire)

    def _let_go(self, retire: Callable[[KernelProcess], str | None]) -> str:
        if self._process:
            self.before_stop()
        with deferred(), self._taking_writes:
            process, self._process = self._process, None
            self.greeted = False
            self.environment, self._widened = {}, []
            if process is None:
                return ""
            self.background.leave_behind()
            self._retired.append(process)
            return retire(process) or self._end(process)

    def _end(self, retired: KernelProcess) -> str:
        ending = retired.kill()
        self._retired.remove(retired)
        self._gather_writes(retired)
        return ending

    def _sandboxes(self) -> list[KernelProcess]:
        return [*filter(None, [*self._retired, self._process])]

    def _gather_writes(self, process: KernelProcess) -> None:
        more = process.take_writes()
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
            self.replace()
            raise

    def _exchange(
        self,
        process: KernelProcess,
        message: dict[str, Any],
        timeout: float,
        output: Output | None,
        may_overrun: bool = False,
    ) -> Generator[Event, None, Reply]:
        if self._cancellation.requested and message["op"] != "start":
            return Reply(stopped="interrupted")
        exchange = Exchange(
            process, self._mailbox, self._cancellation, output, timeout, may_overrun=may_overrun
        )
        if changes := self.environment_changes():
            message["environment"] = changes
        if self._widened:
            message["widened"], self._widened = self._widened, []
        self._request_over = threading.Event()
        try:
            with self._cancellation.on_cancel(self._mailbox.ring):
                yield from exchange.run(msgspec.json.encode(message) + b"\n")
            if exchange.interrupted_at:  # one that was just being started has missed the signal
                process.processes.interrupt_programs(exchange.interrupted_at)
            return self._conclude(exchange)
        except BaseException:
            self.replace(exchange.began)  # its next reply would answer the wrong request
            raise
        finally:
            self._request_over.set()

    def _conclude(self, exchange: Exchange) -> Reply:
        problem = exchange.problem
        if problem is None:
            try:
                body = msgspec.json.decode(exchange.received, type=dict[str, Any])
                # A helper that the cancelling cut short can fail the cell before any signal does.
                was_cut_short = self._cancellation.requested and body.get("error")
                stopped = "interrupted" if was_cut_short else exchange.stopped
                return Reply(self._keys.mask_reply(body), stopped)
            except (ValueError, RecursionError):
                problem = "it sent a message that is not valid"
        ending = self.replace(exchange.began)
        return Reply(stopped=exchange.stopped, lost=problem or ending or "it was stopped")
