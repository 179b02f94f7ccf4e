"""The parent of one job, run as a script: says how it ended, and ends it when the host hangs up.

Its arguments are the descriptor of the line to the host, and then the job's process id, or 0 and
the words of a command to start.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

TIME_TO_LEAVE = 1.0
PR_SET_CHILD_SUBREAPER = 36
EXIT = b'\n{"exit": %d}\n'
NOT_FOUND = 127


class Keeper:
    """The job's parent. On Linux it adopts the job's orphans, so none escapes a cancel."""

    def __init__(self, job: int, line: int) -> None:
        self._job = job
        self._line = line
        self._status: int | None = None
        self._bell, ringer = os.pipe()
        os.set_blocking(ringer, False)
        signal.set_wakeup_fd(ringer, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def run(self) -> None:
        while self._reap() and self._status is None:
            if self._line in self._wait([self._line], None):
                self._cancel()
        with suppress(OSError):
            os.write(self._line, EXIT % (self._status or 0))

    def _cancel(self) -> None:
        self._signal(signal.SIGTERM)
        deadline = time.monotonic() + TIME_TO_LEAVE
        while self._reap() and (left := deadline - time.monotonic()) > 0:
            self._wait([], left)
        while self._signal(signal.SIGKILL) and self._reap():
            self._wait([], 0.01)

    def _signal(self, number: int) -> bool:
        """Return whether there was a process to get it."""
        targets, has_sent = [-self._job], False
        with suppress(OSError), open(f"/proc/self/task/{os.getpid()}/children") as children:
            targets += map(int, children.read().split())
        for target in targets:
            with suppress(OSError):
                os.kill(target, number)
                has_sent = True
        return has_sent

    def _wait(self, descriptors: list[int], seconds: float | None) -> list[int]:
        poller = select.poll()
        for descriptor in (self._bell, *descriptors):
            poller.register(descriptor, select.POLLIN)
        ready = [it for it, _events in poller.poll(seconds and seconds * 1000)]
        if self._bell in ready:
            os.read(self._bell, 4096)
        return ready

    def _reap(self) -> bool:
        """Return whether any child is left."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._job:
                    self._status = os.waitstatus_to_exitcode(ended[1])
            return True
        return False


def start(words: list[str], line: int) -> int:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.set_inheritable(line, False)
    usual = [signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT, signal.SIGTERM]
    try:
        return os.posix_spawnp(words[0], words, os.environ, setpgroup=0, setsigdef=usual)
    except OSError as error:
        print(f"{words[0]}: {error.strerror}", flush=True)
        os.write(line, EXIT % NOT_FOUND)
        sys.exit()


if __name__ == "__main__":
    line, job = map(int, sys.argv[1:3])
    Keeper(job or start(sys.argv[3:], line), line).run()
