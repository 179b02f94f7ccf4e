"""Carries a job's value or exception through the host's store, to whichever kernel asks."""

from __future__ import annotations

import os
import pickle
import socket
import sys
from collections.abc import Callable
from reprlib import Repr
from typing import Any

from agent_repl.kernel import channel, effects, stored, tracebacks

# Well over what the host keeps of a value or an error: a key that was cut here could not be masked.
LONGEST_TEXT = 16_000


def run_function(
    work: Callable[[], Any],
    name: str,
    line: socket.socket,
    switchboard: socket.socket,
    flush: Callable[[], object] = lambda: None,
) -> None:
    """In the job's own process: call it, keep what it gives or raises, and report on the `line`."""
    channel.connect(switchboard)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    job, report = os.getpid(), {}
    try:
        value = work()
        if type(value).__name__ == "coroutine":
            import asyncio

            value = asyncio.run(value)
        if threading := sys.modules.get("threading"):
            threading._shutdown()  # waits for its threads and ends its pools, as a script does
    except BaseException as error:
        has_failed = not (isinstance(error, SystemExit) and not error.code)
        value = error if has_failed else None
        report = {"error": tracebacks.describe(error)[-LONGEST_TEXT:]} if has_failed else {}
    flush()
    effects.flush_output()
    if os.getpid() == job:  # and not a child that it forked
        try:
            store_result(name, value)
        except Exception as error:
            report = report or {"error": f"Its result could not be kept: {error}"[:LONGEST_TEXT]}
        brief = Repr()
        brief.maxstring = brief.maxother = LONGEST_TEXT
        brief.maxlist = brief.maxdict = brief.maxtuple = 20
        line.sendall(channel.encode(report or {"value": brief.repr(value)[:LONGEST_TEXT]}))


def run_in_new_python(
    unpack: Callable[[], Any], name: str, line: socket.socket, switchboard: socket.socket
) -> None:
    run_function(lambda: unpack()[0](), name, line, switchboard)


def store_result(name: str, value: object) -> None:
    """By name where it can be, so that an instance comes back with the cell's own class."""
    try:
        with stored.Upload([name]) as upload:
            pickle.dump(value, upload, protocol=5)
            upload.finish()
    except (pickle.PicklingError, AttributeError):
        import cloudpickle  # type: ignore[import-untyped]

        with stored.Upload([name]) as upload:
            cloudpickle.dump(value, upload, protocol=5)
            upload.finish()


def load_result(name: str, state: dict[str, Any], failure: type[Exception]) -> Any:
    has_value = state["status"] == "done"
    problem = f"{state['summary']}\n{state['error']}".strip()
    try:
        with stored.download(name) as file:
            value = pickle.load(file)
    except Exception as error:
        lost = f"Its result cannot be read: {error}"
        raise failure(f"{problem}. {lost}" if has_value else problem) from None
    if has_value:
        return value
    if state["status"] != "failed" or not isinstance(value, Exception):
        raise failure(problem)
    value.add_note(f"It was raised in {problem}")
    raise value
