"""Tells the host what code tried that a wall may have stopped. The host picks what to explain.

Nothing is allowed or refused here, and the warden never waits for the host.
"""

from __future__ import annotations

import errno
import os
import select

from agent_repl.kernel.confine import Plan
from agent_repl.kernel.confine.calls import Call
from agent_repl.kernel.confine.rules import AT_FDCWD

REFUSALS = (errno.EACCES, errno.EROFS, errno.ENOENT)
MOST_SIGHTINGS = 400
MOST_ARGUMENTS = 32
LONGEST_SIGHTING = 2000


class Lookout:
    """The writing end of a pipe of sightings. Each is a kind, a space, a text and a zero byte.

    The kinds are "read", "run", "argument", "socket", "watching", and the names of calls that
    change files.
    """

    def __init__(self, plan: Plan) -> None:
        reader, self._writer = plan.sightings
        os.set_blocking(self._writer, False)
        self._unread = select.poll()
        self._unread.register(reader, select.POLLIN)
        self._sent: set[str] = set()
        self._home = plan.own_home + "/" if plan.own_home else "\0"
        self.learn(plan)

    def learn(self, plan: Plan) -> None:
        self._writable = tuple(
            it + "/" for it in (*plan.writable, plan.scratch) if it != plan.own_home
        )
        readable = (it.rstrip("/") + "/" for it in plan.readable)
        # The starts of the paths that need no attention. Those in code's home may mean the user's.
        self.readable = ("/bin/", "/lib/", "/lib64/", self._home + ".", *readable, *self._writable)
        self._unremarkable = ("/proc/", "/sys/", "/dev/", *self.readable)

    def see(self, call: Call, error: int, *, by_kernel: bool) -> None:
        try:
            if call.is_reading:
                self._see_reading(call)
            elif call.name == "execve":
                self._see_program(call, by_kernel=by_kernel)
            elif call.name == "inotify_add_watch":
                if error in (errno.EPERM, errno.ENOSYS):  # the warden could not add it
                    self._send("watching", "")
            elif error in REFUSALS:
                self._see_refusal(call, error)
        except (OSError, ValueError):
            pass  # the call's arguments are wrong, or the pipe is full

    def _see_reading(self, call: Call) -> None:
        folder, address, _flags = call.opening
        path = call.text(address)
        if path.startswith("..") and folder == AT_FDCWD:
            path = os.path.normpath(f"{os.readlink(call.proc + '/cwd')}/{path}")
        if path.startswith("/") and not (path + "/").startswith(self._unremarkable):
            self._send("read", path)

    def _see_program(self, call: Call, *, by_kernel: bool) -> None:
        pointers = call.read(call.arguments[1], 8 * (MOST_ARGUMENTS if by_kernel else 1))
        addresses = list(memoryview(pointers[: len(pointers) // 8 * 8]).cast("Q"))
        name, *words = map(call.text, addresses[: [*addresses, 0].index(0) or 1])
        path = call.text(call.arguments[0])
        was_looked_up = "/" not in name and not path.startswith(self._writable)
        if was_looked_up or (path[:1] == "/" and not path.startswith(self._unremarkable)):
            self._send("run", name if was_looked_up else path)
        for word in words:
            if "/" in word:
                self._send("argument", word)

    def _see_refusal(self, call: Call, error: int) -> None:
        if call.name == "connect" and call.paths:
            self._send("socket", os.path.realpath(call.paths[0]))
            return
        for path in call.paths:
            is_plain = error == errno.ENOENT and ".." not in path
            if is_plain and path.startswith((call.proc, self._home + ".", *self._writable)):
                continue  # as when `rm -f` finds nothing
            if not (real := os.path.realpath(path)).startswith(self._writable):
                self._send(call.name, real)

    def _send(self, kind: str, text: str) -> None:
        if not self._unread.poll(0):
            self._sent.clear()
        sighting = f"{kind} {text[:LONGEST_SIGHTING]}\0"
        is_routine = "/__pycache__" in text
        if not is_routine and sighting not in self._sent and len(self._sent) < MOST_SIGHTINGS:
            self._sent.add(sighting)
            os.write(self._writer, os.fsencode(sighting))
