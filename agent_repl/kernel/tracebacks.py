"""Describes a cell's exception by the cell's own lines."""

from __future__ import annotations

import os

from agent_repl.kernel.policy import Refused

TYPE_CHECKING = False
if TYPE_CHECKING:
    from traceback import StackSummary

OWN_FILES = ("<cell ", "<skill ")


class CommandFailed(Exception):
    """A shell command's failure, which has no Python lines to show."""


def describe(error: BaseException, *, advise: bool = True) -> str:
    import traceback

    if isinstance(error, Refused):
        return f"Refused: {error}"
    if isinstance(error, CommandFailed):
        return str(error)
    report = traceback.TracebackException.from_exception(error)
    pending = [report]
    while pending:
        link = pending.pop()
        link.stack[:] = [frame for frame in link.stack if frame.filename.startswith(OWN_FILES)]
        # A library's internal chain of exceptions says nothing about the cell.
        if link.__context__ and not _touches_cell(link.__context__.stack):
            link.__suppress_context__ = True
        cause = link.__cause__
        if cause and str(cause) == str(link) and not _touches_cell(cause.stack):
            link.__cause__ = None
        pending += filter(None, (link.__cause__, link.__context__, *(link.exceptions or ())))
    text = "".join(report.format()).rstrip().replace("agent_repl.kernel.jobs.", "")
    return text.replace("agent_repl.kernel.channel.", "") + _advice(error) * advise


def _touches_cell(stack: StackSummary) -> bool:
    return any(frame.filename.startswith(OWN_FILES) for frame in stack)


def _advice(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return "\nIf it is a package, install(NAME) adds it."
    if isinstance(error, SyntaxError) and "pip install " in (error.text or ""):
        return '\nA cell is Python, not a shell. Call install("NAME").'
    if type(error) is NameError and error.name:
        keys = [name for name, stand_in in os.environ.items() if stand_in == error.name]
        if keys:
            return f'\nThat is a key: write os.environ["{keys[0]}"].'
        return f"\nDefine or import {error.name} first."
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return "\nCells have no input. Ask the user in your reply instead."
    if isinstance(error, MemoryError):
        return "\nThe cell reached the memory limit (the memory_mb setting)."
    return ""
