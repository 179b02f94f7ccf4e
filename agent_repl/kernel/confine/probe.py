"""Checks from the inside that the sandbox holds, before any cell runs."""

from __future__ import annotations

import os

from agent_repl.kernel.confine import Plan, Unconfined, within


def probe(plan: Plan) -> None:
    try:
        os.scandir(plan.workspace).close()
        if within(plan.workspace, *plan.writable) and os.access(plan.workspace, os.W_OK):
            _write_in(plan.workspace)
    except OSError as error:
        raise Unconfined(f"the workspace cannot be used in it ({error.strerror})") from None
    if plan.kind == "restricted":  # its limits bind cells, not the process
        return
    for mode in (os.O_RDONLY, os.O_WRONLY):
        try:
            os.close(os.open(plan.canary, mode))
        except OSError:
            continue
        raise Unconfined("a file outside the workspace can be opened in it")


def _write_in(folder: str) -> None:
    try:  # a file with no name leaves the folder as it was
        os.close(os.open(folder, os.O_WRONLY | getattr(os, "O_TMPFILE", 0), 0o600))
    except OSError:
        path = f"{folder}/.agent-repl-{os.urandom(6).hex()}"
        try:
            os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except PermissionError:
            raise
        except OSError:
            return  # a full disk is not the sandbox's doing, and code may be what frees it
        os.unlink(path)
