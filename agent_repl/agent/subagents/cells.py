"""Runs a sub-agent's cells in its forked copy of the kernel."""

import os
import socket
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any, Literal

import msgspec

from agent_repl.agent.cells import Cells
from agent_repl.errors import Failure
from agent_repl.events import Call, CellResult, CellStarted, Event
from agent_repl.kernel.confine import INTERRUPT
from agent_repl.sandbox.exchange import Exchange
from agent_repl.sandbox.helpers import Helper
from agent_repl.sandbox.kernel import Kernel, Reply
from agent_repl.sandbox.output import Output
from agent_repl.sandbox.processes import Moment
from agent_repl.sandbox.switchboard import caller


class ForkedKernel:
    """The host's lines to a sub-agent's kernel. The process that forks it signals it, on `line`.

    `helpers` replace those of the conversation's `kernel`. `over` is set when it is closed.
    """

    control: socket.socket
    output: int

    def __init__(self, line: socket.socket, kernel: Kernel, helpers: dict[str, Helper]) -> None:
        self.over = threading.Event()
        self._caller = line
        self._kernel = kernel
        self._helpers = helpers
        self._lines: list[socket.socket] = []

    def connect(self) -> None:
        """Wait for the fork, which takes place while the model writes the first cell."""
        if self._lines:
            return
        with suppress(OSError):
            for descriptor in socket.recv_fds(self._caller, 1, 3)[1]:
                os.set_inheritable(descriptor, False)
                self._lines.append(socket.socket(fileno=descriptor))
        if len(self._lines) != 3:
            raise Failure("Its kernel did not start.")
        self.control, switchboard, output = self._lines
        output.setblocking(False)
        self.output = output.fileno()
        # This thread then speaks for the copy, as when it asks for changes to the environment.
        caller.set(self._kernel.attend(switchboard, self.over, self._helpers))

    def close(self) -> None:
        self.over.set()
        for line in self._lines:
            line.close()

    def alive(self) -> bool:
        return True  # or else `control` is hung up on

    def is_finishing(self) -> bool:
        return False

    def interrupt(self, _since: Moment) -> None:
        with suppress(OSError):
            self._caller.send(INTERRUPT)


class SubagentCells(Cells, kw_only=True):
    """Cells that run within the caller's cell or job, whose checkpoint and checks cover them.

    `has_returned` is set once one has called `done` with a value that fits.
    """

    forked: ForkedKernel
    has_returned: bool = False
    told: set[str] = msgspec.field(default_factory=set)

    def _run(
        self, call: Call, by: Literal["model", "user"], runs: str, show_whole: bool
    ) -> Generator[Event, None, CellResult]:
        self.forked.connect()
        self.keys.note_code(call.code)
        yield self.transcript.append(CellStarted(id=call.id, code=call.code))
        self.exhibits.clear()
        output, began = Output(self.keys), time.perf_counter()
        reply = yield from self._request(call, output)
        yield from output.finish()
        result = self._result(call, reply, output, time.perf_counter() - began)
        notes = reply.body.get("notes")
        result.notes = [*map(str, notes)] if isinstance(notes, list) else []
        result.notes += [it for it in self.gate_notes() if it not in self.told]
        self.told.update(result.notes)
        excuse = reply.body.get("gave_up")
        self.has_returned = bool(reply.body.get("done")) and excuse is None
        yield self.transcript.append(result)
        self.cancellation.check()
        if reply.lost:
            raise Failure(f"Its kernel was lost: {reply.lost}.")
        if excuse is not None:
            raise Failure(f"It gave up: {str(excuse)[:2000]}")
        return result

    def _request(self, call: Call, output: Output) -> Generator[Event, None, Reply]:
        limit, request = self.settings().cell_limit(call.timeout), {"code": call.code}
        exchange = Exchange(
            self.forked, self.mailbox, self.cancellation, output, limit, may_overrun=False
        )
        line = (
            msgspec.json.encode(request | {"environment": self.kernel.environment_changes()})
            + b"\n"
        )
        with self.cancellation.on_cancel(self.mailbox.ring):
            yield from exchange.run(line)
        if exchange.problem is None:
            with suppress(ValueError, RecursionError):
                body = msgspec.json.decode(exchange.received, type=dict[str, Any])
                return Reply(self.keys.mask_reply(body), exchange.stopped)
        stopped = "interrupted" if self.cancellation.requested else exchange.stopped
        return Reply(stopped=stopped, lost=exchange.problem or "it crashed or was killed")
