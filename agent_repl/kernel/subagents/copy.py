"""A sub-agent's kernel: a copy of its caller, which runs cells in a namespace of its own."""

from __future__ import annotations

import _thread
import builtins
import gc
import io
import os
import select
import signal
import socket
import sys
from contextlib import contextmanager, suppress
from json import loads
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

import cloudpickle  # type: ignore[import-untyped]

from agent_repl.kernel import cells, channel, display, effects, tracebacks
from agent_repl.kernel.fork_safety import stop_sharing
from agent_repl.kernel.jobs import Jobs
from agent_repl.kernel.signals import Signals
from agent_repl.kernel.subagents import skill_lookup
from agent_repl.kernel.subagents.returns import Returns

if TYPE_CHECKING:
    from collections.abc import Iterator

    from agent_repl.kernel.new_python import Unpack


class Done(BaseException):
    """Ends the cell that has called `done`."""


class Copy:
    """The kernel of one sub-agent. It records nothing, so what its cells define ends with it.

    `classes` are those that the caller has too, by the ids that they have there.
    """

    def __init__(self, returns: Returns, values: dict[str, Any], classes: dict[int, type]) -> None:
        self._returns = returns
        self._classes = classes
        self._main = ModuleType("__main__")
        self._names = vars(self._main)
        self._names |= returns.classes | values | {"done": self.done, "__builtins__": builtins}
        self._result: bytes | None = None
        self._excuse: str | None = None

    def done(self, value: object = None) -> NoReturn:
        """Return this value to your caller, or give up with an exception. It ends your work."""
        if isinstance(value, Exception) and type(value) not in self._returns.classes.values():
            self._excuse = str(value)
            raise Done
        value = self._returns.checked(value)
        callers_ids = {id(kind): number for number, kind in self._classes.items()}

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def persistent_id(self, part: object) -> int | None:
                return callers_ids.get(id(part))

        Pickler(data := io.BytesIO()).dump(value)
        self._result = self._result or data.getvalue()
        raise Done

    def serve(
        self,
        control: socket.socket,
        line: socket.socket,
        output: socket.socket,
        results: socket.socket,
    ) -> None:
        """Call in the forked child. It runs cells until the host hangs up."""
        stop_sharing([control, line, output, results])
        self._inherited = self._settle_in(control, line, output)
        own_id, signals = os.getpid(), Signals()
        for number, request in enumerate(map(loads, control.makefile("rb")), 1):
            channel.update_environment(request["environment"])
            reply = self._run(request["code"], f"<cell {own_id}.{number}>", signals)
            effects.flush_output()
            if os.getpid() != own_id:  # a cell called fork(), and its child ran to the end
                os._exit(0)
            if self._result:
                results.sendall(self._result)
            reply |= {"done": bool(self._result), "gave_up": self._excuse}
            with suppress(Exception):  # of a cell's handler
                signals.release()  # or a late interrupt would stop the next cell
            control.sendall(channel.encode(reply))
        os.killpg(0, signal.SIGKILL)

    def _settle_in(
        self, control: socket.socket, line: socket.socket, output: socket.socket
    ) -> list[object]:
        """Return the caller's objects that are replaced here, and must not be finalised."""
        gc.freeze()  # a collection would copy every page that holds an object
        inherited = [sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__, cells.disown_loop()]
        channel.connect(line)
        output.setblocking(True)
        for number, name in enumerate(("stdout", "stderr"), 1):
            os.dup2(output.fileno(), number)
            # The old one may hold the caller's text, or be locked by a thread that is not here.
            stream = open(number, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
            vars(sys).update({name: stream, f"__{name}__": stream})
        self._names["__getattr__"] = self._callers_definition
        self._callers, sys.modules["__main__"] = sys.modules["__main__"], self._main
        skill_lookup.leave_callers_cell()
        vars(builtins)["done"] = self.done
        Jobs.start = _no_jobs  # type: ignore[method-assign]
        _thread.start_new_thread(_end_with_host, (control,))
        return inherited

    def _callers_definition(self, name: str) -> object:
        """For pickle, which looks for the class of a value that was passed in `__main__`."""
        return getattr(self._callers, name)

    def _run(self, code: str, filename: str, signals: Signals) -> dict[str, Any]:
        reply: dict[str, Any] = {}

        def cell() -> None:
            value = cells.run_statements(cells.compile_cell(code, filename), self._around)
            reply.update(display.fitted("value", display.present(value)))
            display.show_open_figures()

        error = signals.attempt(cell)
        is_exit = isinstance(error, Done) or (isinstance(error, SystemExit) and not error.code)
        if error and not is_exit:
            reply |= display.fitted("error", tracebacks.describe(error))
        return reply | {"notes": skill_lookup.take_notes()}

    @contextmanager
    def _around(self, statement: cells.Statement) -> Iterator[cells.Run]:
        borrowed = statement.names.borrowed
        self._names |= skill_lookup.find([it for it in borrowed if it not in self._names])
        with effects.Watch():  # its end flushes the files that are left open
            yield cells.Run(self._names)


def serve_in_new_python(unpack: Unpack, *lines: socket.socket) -> None:
    (kind, values), classes = unpack()
    Copy(Returns(kind), values, classes).serve(*lines)


def _no_jobs(*_arguments: Any, **_options: Any) -> NoReturn:
    raise RuntimeError("A sub-agent has no jobs. Run it in a cell, with a longer timeout.")


def _end_with_host(control: socket.socket) -> None:
    """The caller ends this copy and its programs, unless it has been killed itself."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    poller = select.poll()
    poller.register(control, select.POLLHUP)
    poller.poll()
    os.killpg(0, signal.SIGKILL)
