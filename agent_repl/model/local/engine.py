"""Installs, starts and stops the engine's process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path

import msgspec

from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.events import Event, Notice, Progress
from agent_repl.model.endpoint import Endpoint
from agent_repl.providers import LOCAL
from agent_repl.settings import Settings

PACKAGES = ("xllamacpp>=2026.10", "huggingface-hub>=2")
PROGRAM = Path(__file__).with_name("serve.py")


class _Report(msgspec.Struct):
    """One line from the engine."""

    notice: str = ""
    doing: str = ""
    fraction: float | None = None
    url: str = ""
    error: str = ""


class Engine:
    """The process that serves a local model. It ends with its stdin, and so with the agent."""

    def __init__(self, model: str, settings: Settings, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._model = model
        self._settings = settings
        self._packages = settings.home / "engine" / f"{sys.implementation.cache_tag}{sys.abiflags}"
        self._process: subprocess.Popen[bytes] | None = None

    def serves(self, model: str) -> bool:
        return model == self._model and bool(self._process and self._process.poll() is None)

    def start(self) -> Generator[Event, None, None]:
        try:
            with self._cancellation.on_cancel(self._kill):
                yield from self._cancellation.checked(self._install())
                yield from self._cancellation.checked(self._launch())
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise Failure(f"Cannot start the local engine: {error}.") from None
            raise

    def close(self) -> None:
        if process := self._process:
            with process:
                process.kill()

    def _kill(self) -> None:
        if self._process:
            self._process.kill()

    def _install(self) -> Generator[Event, None, None]:
        done = self._packages / "installed.txt"
        if done.exists() and done.read_text() == " ".join(PACKAGES):
            return
        from agent_repl.wheels import install_wheels

        yield Notice(text=f"Installing the local engine into {self._packages.parent}.")
        yield from install_wheels(
            self._packages,
            PACKAGES,
            cache=self._settings.home / "cache/uv",
            stop=lambda: self._cancellation.requested,
        )
        done.write_text(" ".join(PACKAGES))

    def _launch(self) -> Generator[Event, None, None]:
        key = os.urandom(16).hex()  # other users of this machine can reach its port
        orders = {
            "packages": str(self._packages),
            "models": str(self._settings.home / "models"),
            "model": self._model,
            "window": self._settings.context_window,
            "key": key,
        }
        yield Progress(text="Starting the local engine")
        with tempfile.TemporaryFile() as log:
            process = self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", PROGRAM],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                start_new_session=True,  # Ctrl-C ends a turn, not the engine
            )
            self._cancellation.check()
            assert process.stdin and process.stdout
            os.write(process.stdin.fileno(), msgspec.json.encode(orders) + b"\n")
            for line in process.stdout:
                report = msgspec.json.decode(line, type=_Report)
                if report.url:
                    self.endpoint = Endpoint(LOCAL, self._model, report.url, key, "the engine")
                    return
                if report.error:
                    raise Failure(report.error)
                if report.notice:
                    yield Notice(text=report.notice)
                yield Progress(text=report.doing, fraction=report.fraction)
            log.seek(0)
            said = log.read(2**16).decode(errors="replace").strip().splitlines()
        why = "\n".join(said[-6:]) or "It may have run out of memory."
        raise Failure(f"The local engine could not load {self._model}.\n{why}")
