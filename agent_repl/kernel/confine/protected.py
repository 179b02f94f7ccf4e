"""The files that the user's other tools run unasked, and the warden's hold on changes to them.

While the warden waits for the host's verdict it serves no other call, so no file is made, renamed
or removed between the question and the change.
"""

from __future__ import annotations

import errno
import json
import os
import re
import select
import socket
import stat
import time

from agent_repl.kernel.confine import PROTECTED_CHANGE, Plan, within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

VENV = ".venv"
# Other files in these folders are ordinary, but the folder itself must not be swapped.
IN_AN_EDITORS_FOLDER = {
    ".vscode": ("tasks.json", "mcp.json"),
    ".cursor": ("mcp.json",),
    ".zed": ("settings.json",),
    ".claude": ("settings.json", "settings.local.json"),
}
IN_A_WORK_TREE = (
    *(".githooks", ".husky", ".envrc", ".mcp.json"),
    *(f"{folder}/{name}" for folder, names in IN_AN_EDITORS_FOLDER.items() for name in names),
)
PROTECTED_FOLDERS = (".git", *IN_AN_EDITORS_FOLDER)
IN_A_GIT_FOLDER = ("hooks", "config", "config.worktree", "commondir")
AT_THE_TOP = (*(f".git/{name}" for name in IN_A_GIT_FOLDER), *IN_A_WORK_TREE, VENV)
PROTECTED_ENDINGS = (".git", *(f"/{name}" for name in IN_A_WORK_TREE + IN_A_GIT_FOLDER))
SET_ASIDE = ".refused"
DIVERTED = ".new" + SET_ASIDE
INERT = (SET_ASIDE, ".sample")
DEPENDENCIES = ("/node_modules/", "/site-packages/")
LARGEST_JUDGED = 2**18
# The host's verdicts. ALWAYS covers all of that protected folder, for this kernel's life.
ONCE, ALWAYS, DIVERT, REFUSE = b"1", b"a", b"d", b"0"
KEEP = "keep"  # a request that needs no verdict
PATIENCE_MS = 500
CODE_WRITES_FOR = 10**8  # nanoseconds after its call, in which a change to the file counts as its
MOST_REMEMBERED = 100_000

_IN_A_GIT_FOLDER = (
    r"(?:/(?:modules|worktrees)(?:/(?!refs/|logs/)[^/]+)+?)?"
    r"/(?:(?:config|config\.worktree|commondir)\Z|hooks(?![^/]))"
)
_NAMES = "|".join(map(re.escape, IN_A_WORK_TREE))
_EDITORS = "|".join(map(re.escape, IN_AN_EDITORS_FOLDER))
_PROTECTED = rf"/(?:{_NAMES})(?![^/])|/(?:{_EDITORS})\Z|\.git(?:\Z|{_IN_A_GIT_FOLDER})"


class ProtectedNames:
    """Which paths are protected in the `folders` that code can write.

    `tops` are those of projects, and `git_folders` hold the history of one that lies elsewhere.
    """

    def __init__(self, folders: list[str], tops: list[str], git_folders: list[str]) -> None:
        self._folders = [folder.rstrip("/") + "/" for folder in folders]
        self._git_folders = [folder + "/" for folder in git_folders]
        self._environments = tuple(f"{top}/{VENV}/" for top in tops)
        self.at_the_top = {
            *(f"{top}/{name}" for top in tops for name in AT_THE_TOP + PROTECTED_FOLDERS),
            *(f"{folder}/{name}" for folder in git_folders for name in IN_A_GIT_FOLDER),
        }

    def part(self, path: str) -> str | None:
        """The protected file or folder that this real path is, or lies in."""
        for folder in self._environments:
            if path.startswith(folder) or path == folder[:-1]:
                return None if path == folder + ".lock" else folder[:-1]  # uv's, even to run
        for folder in self._folders:
            if path.startswith(folder):
                rest = path[len(folder) - 1 :]
                text = "/.git" + rest if folder in self._git_folders else rest
                could_be = "/." in text or ".git" in text
                if not (could_be and (found := re.search(_PROTECTED, text))):
                    return None
                if path.endswith(INERT) or any(it in text[: found.end()] for it in DEPENDENCIES):
                    return None
                return path[: len(path) - len(text) + found.end()]
        return None


class Hold:
    """The warden's line to the host, for a change that must wait. `must_end` can end the wait.

    That is a change to a protected file, or one that would lose what someone else has just saved.
    """

    def __init__(self, plan: Plan, line: socket.socket, must_end: Callable[[], object]) -> None:
        self._line = line
        self._lifeline = plan.lifeline
        self._must_end = must_end
        self._free: list[str] = []
        self._began = time.time_ns()
        self._codes_until: dict[int, int] = {}  # by inode
        self.learn(plan)

    def learn(self, plan: Plan) -> None:
        self._names = ProtectedNames(*plan.protected_names)
        self._free += plan.unprotected
        self._folders = tuple(f"{folder}/" for folder in plan.protected_names[0])

    def count_as_codes(self, inode: int) -> None:
        if len(self._codes_until) > MOST_REMEMBERED:
            self._codes_until.clear()
        self._codes_until[inode] = time.time_ns() + CODE_WRITES_FOR

    def meet(self, path: str, status: os.stat_result, *, replaces: bool, goes: bool) -> None:
        """Code is about to change this file. Have it copied, if the checkpoint may be older."""
        if stat.S_ISDIR(status.st_mode) or not path.startswith(self._folders):
            return
        if status.st_ctime_ns > self._codes_until.get(status.st_ino, self._began):
            if not replaces:
                return
            if not any(name in path for name in (*DEPENDENCIES, "/__pycache__/")):
                try:  # noqa: SIM105  (contextlib is slow to import)
                    self._ask([KEEP, path, [], None])
                except OSError:
                    pass  # the host has hung up, and a library is completing its file
        if goes:  # the next file that anyone makes may get its inode
            self._codes_until.pop(status.st_ino, None)
        else:
            self.count_as_codes(status.st_ino)

    def part(self, path: str) -> str | None:
        part = self._names.part(path)
        return None if part is None or within(path, *self._free) else part

    def check(self, kind: str, path: str, caller: str, content: bytes | None = None) -> bool:
        """Raise if the change is refused. Return whether it is to go to the `DIVERTED` name.

        `caller` is the process's folder in /proc, and `content` what the file would get.
        """
        if (part := self.part(path)) is None:
            return False
        if "/__pycache__" in path[len(part) :]:  # Python does without that, in silence
            verdict = ONCE if kind == "remove" else REFUSE
        else:
            with open(caller + "/cmdline", "rb") as file:
                command = file.read(2000).decode(errors="replace").split("\0")[:-1]
            text = None if content is None else content.decode("latin-1")
            verdict = self._ask([kind, path, command, text])
        if verdict == ALWAYS:
            self._free.append(part)
        elif verdict not in (ONCE, DIVERT):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM))
        return verdict == DIVERT

    def _ask(self, request: list[object]) -> bytes:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                socket.send_fds(self._line, [PROTECTED_CHANGE], [theirs.fileno()])
            ours.sendall(json.dumps(request).encode() + b"\n")
            poller = select.poll()
            for descriptor in (ours.fileno(), self._lifeline):
                poller.register(descriptor, select.POLLIN)
            while not (ready := dict(poller.poll(PATIENCE_MS))):
                if self._must_end():
                    return REFUSE
            return ours.recv(1) if ours.fileno() in ready else REFUSE


def small_file(path: str) -> tuple[bytes, int, int] | None:
    """The contents, mode and mtime of an ordinary file that is small enough to be judged."""
    status = os.lstat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST_JUDGED:
        return None
    with open(path, "rb") as file:
        return file.read(LARGEST_JUDGED), stat.S_IMODE(status.st_mode), status.st_mtime_ns


def write_anew(path: str, content: bytes, mode: int, mtime: int) -> None:
    """Put a new file in its place: code may hold the old one open, and write after the verdict."""
    with open(draft := f"{os.path.dirname(path)}/{os.urandom(6).hex()}{SET_ASIDE}", "xb") as file:
        try:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.utime(file.fileno(), ns=(mtime, mtime))
            os.rename(draft, path)
        except OSError:
            os.unlink(draft)
            raise
