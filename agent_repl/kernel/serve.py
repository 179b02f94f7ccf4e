"""The kernel's main loop: one JSON request a line, one JSON reply a line."""

from __future__ import annotations

import io
import os
import select
import socket
import sys
from json import loads  # by name, as a cell may patch the module

from agent_repl.kernel import channel, complaints, display, effects, own_home, tracebacks
from agent_repl.kernel.cells import compile_cell, run_statements
from agent_repl.kernel.helpers import install_helpers
from agent_repl.kernel.libraries import adapt_libraries
from agent_repl.kernel.on_import import on_import
from agent_repl.kernel.signals import Signals
from agent_repl.kernel.skills.service import Service, prepare_while_idle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Reply = dict[str, Any]


class Kernel:
    """Each public method is a request that the host can make."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self.skills_service = self._skills = Service(signals.shielded)
        # A real __main__, so that pickle, multiprocessing and dataclasses find what cells define.
        sys.modules["__main__"] = self._skills.main
        self._cells_run = 0
        self._pid = os.getpid()

    def start(self, helpers: list[list[Any]], skills: dict[str, Any]) -> Reply:
        install_helpers(helpers)
        adapt_libraries()
        on_import("subprocess", complaints.listen)
        self._skills.start(**skills)
        return {}

    def run(self, code: str, scope: str = "") -> Reply:
        """Run a cell, among the globals of this conversation or of another."""
        self._cells_run += 1
        reply: Reply = {}

        def cell() -> None:
            self._skills.begin(scope)
            statements = compile_cell(code, f"<cell {self._cells_run}>")
            value = run_statements(statements, self._skills.keeper.around)
            reply.update(display.fitted("value", display.present(value)))
            display.show_open_figures()

        error = self._signals.attempt(cell)
        if error and not (isinstance(error, SystemExit) and not error.code):
            reply.update(
                display.fitted(
                    "error",
                    tracebacks.describe(error, advise=not self._skills.was_not_restored(error)),
                )
            )
        if os.getpid() != self._pid:  # a cell called fork(), and its child ran to the end
            effects.flush_output()
            os._exit(0)
        reply |= complaints.take()
        report = self._skills.report()
        if self._skills.keeper.cell.redefined and not isinstance(error, KeyboardInterrupt):
            self._signals.attempt(lambda: self._skills.check(report))
        return reply | {"skills": report} if report else reply

    def skills(self, action: str, **fields: Any) -> Reply:
        reply: Reply = {}
        error = self._signals.attempt(lambda: reply.update(getattr(self._skills, action)(**fields)))
        return {"error": str(error) or type(error).__name__} if error else {"skills": reply}


def serve(control: socket.socket, switchboard: socket.socket) -> Service:
    """Answer requests until the host hangs up, and return what is then to be closed.

    The process is already confined.
    """
    channel.connect(switchboard)
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    signals = Signals()
    kernel = Kernel(signals)
    for line in _requests(control, signals):
        request = loads(line)
        for news in request.pop("widened", []):
            own_home.take_in(**news)
        channel.update_environment(request.pop("environment", {}))
        reply = getattr(kernel, request.pop("op"))(**request)
        effects.flush_output()
        control.sendall(channel.encode(reply))
        kernel.skills_service.keeper.saving.start_background()
    return kernel.skills_service


def _requests(control: socket.socket, signals: Signals) -> Iterator[bytes]:
    """Between two, the handlers that cells have set run as they do at Python's own prompt."""
    lines, arrivals = control.makefile("rb"), select.poll()
    arrivals.register(control, select.POLLIN)
    signals.hold()
    while True:
        prepare_while_idle(lambda: bool(arrivals.poll(0)))
        try:
            signals.release()
            arrivals.poll()
            signals.hold()
        except Exception as error:
            signals.hold()
            print(f"A signal handler raised:\n{tracebacks.describe(error)}", file=sys.stderr)
            continue
        if not (line := lines.readline()):
            return
        yield line
