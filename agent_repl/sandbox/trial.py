"""Finds out by trying what the sandbox stops on this machine."""

import json
import os
import socket
import tempfile
from pathlib import Path
from typing import NamedTuple

from agent_repl.errors import Failure
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import START_SECONDS, KernelProcess
from agent_repl.settings import Settings


class Findings(NamedTuple):
    """The process that ran the trial, and whether each thing that it tried was stopped."""

    process: KernelProcess
    stopped: dict[str, bool]


def try_sandbox(settings: Settings, workspace: Path) -> Findings:
    """Uses a kernel of its own. Raise `Failure` if none starts."""
    try:
        return _try_sandbox(settings, workspace)
    except (OSError, ValueError) as error:
        raise Failure(f"its trial could not be run: {error}") from None


def _try_sandbox(settings: Settings, workspace: Path) -> Findings:
    grants = Grants(settings, workspace)
    places = (Path(tempfile.gettempdir()), Path("/var/tmp"))
    outside = next((path for path in places if not grants.can_read(path.resolve())), settings.home)
    with (
        tempfile.TemporaryDirectory(dir=outside) as folder,
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX) as local_server,
    ):
        file = Path(folder, "file")
        file.touch()
        targets = {
            "file": str(file),
            "tcp": server.getsockname(),
            "socket": local_server.getsockname(),
            "pid": os.getpid(),
        }
        process = KernelProcess(settings, grants, trial=targets)
        try:
            process.wait_ready()
            process.control.settimeout(START_SECONDS)
            with process.control.makefile("rb") as replies:
                return Findings(process, json.load(replies))
        finally:
            process.kill()
