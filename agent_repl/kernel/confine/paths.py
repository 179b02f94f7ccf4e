"""Finds the file that a path in a held call leads to, and checks that the plan allows it."""

from __future__ import annotations

import errno
import os

from agent_repl.kernel.confine import DEVICES, PROC_FILES, Plan, may_read, within
from agent_repl.kernel.confine.calls import Call, as_int, failure
from agent_repl.kernel.confine.file_calls import AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW
from agent_repl.kernel.confine.own_files import holds_open
from agent_repl.kernel.confine.rules import AT_FDCWD

MOST_SYMLINKS = 40
SHARED_MEMORY = "/dev/shm/"
# To the warden, these paths would mean its own process.
OWN = {
    "/proc/self/": "/",
    "/proc/thread-self/": "/",
    "/dev/fd/": "/fd/",
    "/dev/stdin": "/fd/0",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}


class Paths:
    """The paths of one call. It pins one by opening what it leads to, and checks that.

    The warden then acts on the open file alone, so code gains nothing by changing the path.
    """

    def __init__(self, plan: Plan, call: Call) -> None:
        self._plan = plan
        self._call = call
        self.real: dict[str, str] = {}  # where each pinned path leads

    def locate(self, path: str, folder: int = AT_FDCWD) -> str:
        """The path by which the warden reaches what the caller calls `path`."""
        located = self._locate(path, folder)
        self._call.paths.append(located)
        return located

    def _locate(self, path: str, folder: int) -> str:
        for prefix, meaning in OWN.items() if path.startswith(("/proc/", "/dev/")) else ():
            if path.startswith(prefix):
                return self._call.proc + meaning + path.removeprefix(prefix)
        if path.startswith("/tmp/") and is_there(moved := self._plan.socket_in_tmp(path) or ""):
            return moved
        if path.startswith(SHARED_MEMORY):
            return f"{self._plan.shared_memory}/{path.removeprefix(SHARED_MEMORY)}"
        start = self._call.proc + ("/cwd" if folder == AT_FDCWD else f"/fd/{folder}")
        return path if path.startswith("/") else f"{start}/{path}" if path else start

    def place(self, path: str) -> str:
        """The same name, in a pinned folder that the kernel may write in."""
        folder, _slash, name = path.rstrip("/").rpartition("/")
        pinned = self._existing(folder or "/", follow=True)
        target = f"{pinned}/{name}" + "/" * path.endswith("/")  # `mv a b/` needs a folder
        self.real[target] = f"{self.real[pinned]}/{name}"
        return target

    def follow(self, path: str) -> str:
        """Where a final symlink leads for the caller: perhaps to no file yet, or to /dev/stdout."""
        for _ in range(MOST_SYMLINKS):
            try:
                text = os.readlink(path)
            except OSError:
                break
            if os.lstat(path).st_dev == os.stat(self._call.proc).st_dev:
                break  # a link in /proc leads to an open file, whatever its text says
            path = self.locate(text) if text[0] == "/" else f"{os.path.dirname(path)}/{text}"
        return path

    def new(self, folder: int, address: int) -> str:
        path = self.read(folder, address)
        if is_there(path):  # `mkdir -p` passes through folders that it cannot change
            raise failure(errno.EEXIST)
        return self.place(path)

    def old(self, folder: int, address: int) -> str:
        path = self.read(folder, address)
        os.lstat(path.rstrip("/") or "/")  # a call that must fail is no effect, even under a guard
        return self.place(path)

    def to_open(self, path: str, flags: int) -> str:
        target = self.pin(path, follow=not flags & os.O_NOFOLLOW)
        real = self.real[target]
        if not (self.may_change(real) or self._may_open(path, target, flags)):
            raise self._refusal(real)
        return target

    def read(self, folder: int, address: int, flags: int = 0) -> str:
        path = self._call.text(address) if address else ""
        if not path and not flags & AT_EMPTY_PATH:
            raise failure(errno.ENOENT)
        return self.locate(path, as_int(folder))

    def target(self, folder: int, address: int, flags: int) -> str:
        path = self.read(folder, address, flags)
        is_descriptor = path == self._locate("", as_int(folder))
        return self._existing(path, follow=is_descriptor or not flags & AT_SYMLINK_NOFOLLOW)

    def _existing(self, path: str, *, follow: object) -> str:
        pinned = self.pin(path, follow=follow)
        if not self.may_change(self.real[pinned]):
            raise self._refusal(self.real[pinned])
        return pinned

    def pin(self, path: str, *, follow: object) -> str:
        """A path that leads to this very file whatever is renamed."""
        found = self._call.hold(os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW)))
        pinned = f"/proc/self/fd/{found}"
        self.real[pinned] = os.readlink(pinned)
        return pinned

    def _may_open(self, path: str, pinned: str, flags: int) -> bool:
        """Whether this may be opened so, though it is not where the kernel may write."""
        real = self.real[pinned]
        if real in DEVICES or self._is_own_terminal(real):
            return True
        if real.startswith(("pipe:", "/memfd:")):
            return holds_open(path, pinned, sees_others=self._plan.kind == "container")
        if flags & (os.O_ACCMODE | os.O_TRUNC) or self._plan.kind != "container":
            return False
        if within(real, self._call.proc) or real.removeprefix("/proc/") in PROC_FILES:
            return True
        return may_read(real, self._plan.readable, self._plan.home)

    def may_change(self, real: str) -> bool:
        if self._is_own_terminal(real):
            return os.geteuid() != 0  # root changes no device
        plan = self._plan
        return within(real, *plan.writable, plan.shared_memory) or plan.is_in_own_tmp(real)

    def _is_own_terminal(self, real: str) -> bool:
        return self._plan.kind == "bubblewrap" and real.startswith("/dev/pts/")

    def _refusal(self, real: str) -> OSError:
        is_read_only = self._plan.kind == "bubblewrap" and not real.startswith("/dev/")
        return failure(errno.EROFS if is_read_only else errno.EACCES)

    def is_link_to_users(self, target: str) -> bool:
        real, plan = self.real[target], self._plan
        if not (plan.own_home and within(real, plan.own_home) and os.path.islink(target)):
            return False
        return os.readlink(target) == plan.users_home + real.removeprefix(plan.own_home)


def is_there(path: str) -> bool:
    """`os.path.lexists`, without the cost of an exception for each new file."""
    return os.access(path, os.F_OK, effective_ids=True, follow_symlinks=False)
