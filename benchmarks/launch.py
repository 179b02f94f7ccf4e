"""Times a chat program's launch in a pseudo-terminal."""

import os
import select
import signal
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager

from support.model_server import ModelServer

PROMPT = "› "
BARE_PROMPT = [sys.executable, "-c", f"import prompt_toolkit; prompt_toolkit.prompt({PROMPT!r})"]
GREETING = "/help for commands"
PATIENCE = 60


class Launch:
    """A running program. It is spawned, since a fork would add this process's size to its time."""

    def __init__(self, command: list[str]) -> None:
        self._terminal, self._theirs = os.openpty()
        termios.tcsetwinsize(self._theirs, (24, 100))
        streams = [(os.POSIX_SPAWN_OPEN, 0, os.ttyname(self._theirs), os.O_RDWR, 0)]
        streams += [(os.POSIX_SPAWN_DUP2, 0, number) for number in (1, 2)]
        self._shown = b""
        self.began = time.perf_counter()
        self._id = os.posix_spawnp(
            command[0], command, os.environ, file_actions=streams, setsid=True
        )

    def type(self, keys: str) -> None:
        os.write(self._terminal, keys.encode())

    def until(self, text: str) -> float:
        """The milliseconds from the launch until this text has been seen."""
        while text.encode() not in self._shown:
            assert select.select([self._terminal], [], [], PATIENCE)[0], (text, self._shown[-999:])
            self._shown += os.read(self._terminal, 65536)
        return (time.perf_counter() - self.began) * 1000

    def close(self) -> None:
        os.kill(self._id, signal.SIGKILL)
        os.waitpid(self._id, 0)
        os.close(self._terminal)
        os.close(self._theirs)
        time.sleep(0.1)  # its children end before the next program is timed


@contextmanager
def launched(command: list[str]) -> Iterator[Launch]:
    launch = Launch(command)
    try:
        yield launch
    finally:
        launch.close()


def to_editor(command: list[str], prompt: str = PROMPT.strip()) -> float:
    """Until the prompt is drawn, and a key that is then typed is shown."""
    with launched(command) as launch:
        launch.until(prompt)
        launch.type("§")
        return launch.until("§")


def to_greeting(command: list[str]) -> float:
    with launched(command) as launch:
        return launch.until(GREETING)


def to_first_result(command: list[str]) -> float:
    """Until a cell that was typed at once has run."""
    number = time.time_ns()
    with launched(command) as launch:
        launch.type(f"/py {number} + 1\r")
        return launch.until(str(number + 1))


def to_first_request(command: list[str], server: ModelServer) -> float:
    """Until the server has a message that was typed at once."""
    earlier = len(server.requests)
    server.default = answer = f"Answer{earlier}."  # a continued conversation shows its last one
    with launched(command) as launch:
        launch.type("Go\r")
        launch.until(answer)
    return (server.requests[earlier].received - launch.began) * 1000
