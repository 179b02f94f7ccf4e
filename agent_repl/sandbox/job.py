"""The host's end of one job: its output, masked and kept, and the reports of how it ended."""

import codecs
import os
import select
import signal
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import msgspec

from agent_repl.events import JobEnded, JobStarted, JobStatus
from agent_repl.keys import Keys
from agent_repl.sandbox.exchange import PIPE_CAPACITY
from agent_repl.sandbox.output import CHUNK, READABLE, as_drawn

LONGEST_REPORT = 2**17
RECORDED_VALUE, RECORDED_ERROR = 2_000, 8_000
RECORDED_OUTPUT = 2_000  # characters, from its end
FLOOD_PAUSE = 0.002  # so that a flood cannot slow the prompt down
CUT = "[earlier output cut]\n"


class _Report(msgspec.Struct):
    """A function says what it gave or raised, and then the keeper how its process ended."""

    value: str | None = None
    error: str | None = None
    exit: int | None = None


class Job:
    """One job. `ended` is its last record, and `over` is set once it has that.

    `wakes` says that the model is waiting for it.
    """

    def __init__(self, started: JobStarted, ended: JobEnded | None = None) -> None:
        self.started = started
        self.ended = ended
        self.over = threading.Event()
        self.wakes = self.is_server = False
        self._line: socket.socket | None = None
        self._is_cancelled = False
        self._lock = threading.Lock()
        self._parts = deque([ended.output] if ended else [])
        self._length = 0
        self._is_cut = False
        if ended:
            self.over.set()

    @property
    def status(self) -> JobStatus | str:
        return self.ended.status if self.ended else "running"

    @property
    def seconds(self) -> float:
        return self.ended.seconds if self.ended else time.time() - self.started.time

    def output(self) -> str:
        """Its last few million characters."""
        with self._lock:
            return CUT * self._is_cut + as_drawn("".join(self._parts))

    def cancel(self) -> None:
        """It does not wait."""
        self._is_cancelled, self.wakes = True, False
        if self._line:
            with suppress(OSError):
                self._line.shutdown(socket.SHUT_WR)

    def end(
        self, status: JobStatus, value: str = "", error: str = "", exit: int | None = None
    ) -> JobEnded:
        output = self.output()
        self.ended = JobEnded(
            id=self.started.id,
            number=self.started.number,
            title=self.started.title,
            status=status,
            seconds=round(self.seconds, 1) if self._line else 0,
            output=CUT * (len(output) > RECORDED_OUTPUT) + output[-RECORDED_OUTPUT:],
            value=value,
            error=error,
            exit=exit,
        )
        return self.ended

    def follow(
        self,
        line: socket.socket,
        pipe: int,
        keys: Keys,
        is_command: bool,
        on_end: Callable[[], object],
    ) -> None:
        """Return when nothing can print any more, which may be long after the job's end."""
        self._line = line
        decode, masker = codecs.getincrementaldecoder("utf-8")("replace").decode, keys.stream()
        poller, heard = select.poll(), b""

        def read(size: int) -> bool:
            with suppress(BlockingIOError):
                data = os.read(pipe, size)
                self._keep(masker.feed(decode(data)))
                return bool(data)
            return True

        try:
            os.set_blocking(pipe, False)
            for source in (line, pipe):
                poller.register(source, select.POLLIN)
            while len(heard) < LONGEST_REPORT and not (b'\n{"exit"' in heard and heard[-1] == 10):
                ready = dict(poller.poll())
                if pipe in ready and not read(CHUNK):
                    poller.unregister(pipe)
                if line.fileno() in ready:
                    if not (more := line.recv(CHUNK)):
                        break
                    heard += more
                time.sleep(FLOOD_PAUSE)
            read(PIPE_CAPACITY)
        except OSError:
            pass  # its sandbox has ended
        finally:
            line.close()
            self._keep(masker.flush())
            self._conclude(heard, keys, is_command)
            on_end()
        with suppress(OSError):
            os.set_blocking(pipe, True)
            while read(CHUNK):
                time.sleep(FLOOD_PAUSE)
        os.close(pipe)

    def _keep(self, text: str) -> None:
        with self._lock:
            self._parts.append(text)
            self._length += len(text)
            while self._length - len(self._parts[0]) > READABLE:
                self._length -= len(self._parts.popleft())
                self._is_cut = True

    def _conclude(self, heard: bytes, keys: Keys, is_command: bool) -> None:
        reports = [_Report()]
        for text in heard.splitlines():
            with suppress(ValueError, RecursionError):
                reports.append(msgspec.json.decode(text, type=_Report))
        own, code = reports[min(1, len(reports) - 1)], reports[-1].exit
        if own.value is not None:
            self.end("done", value=keys.output_masker().mask(own.value)[:RECORDED_VALUE])
        elif own.error is not None:
            self.end("failed", error=keys.output_masker().mask(own.error)[-RECORDED_ERROR:])
        elif self._is_cancelled:
            self.end("cancelled")
        elif code is None:
            self.end("cut short", error="Its sandbox was ended, or it could not start.")
        elif is_command and not code:
            self.end("done", exit=0)
        else:
            self.end("failed", error=_ending(code), exit=code if is_command else None)


def _ending(code: int) -> str:
    if -signal.NSIG < code < 0:
        return f"It was ended by signal {-code} ({signal.strsignal(-code)})."
    return f"Exit status {code}."
