"""Tells the model which walls a cell ran into, and asks the user whether to open them."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from msgspec import Struct, field

from agent_repl.agent.allowed_paths import AllowedPaths, real
from agent_repl.errors import Failure
from agent_repl.remembered import CHOICES
from agent_repl.sandbox.backends import WITH_RECORD
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.sandbox.walls import Clues, Wall
from agent_repl.user import Question, User

MOST_WALLS = 4
# Code can bring about a question, so none is put about these. The user can still name one.
CREDENTIALS = (
    r"/\.(?:ssh|aws|azure|gnupg|kube|docker|netrc|pgpass|pypirc|npmrc|git-credentials|env)\b"
    r"|/\.config/(?:gcloud|gh)\b|^/etc/(?:g?shadow|ssh|ssl/private)|/credentials\b"
)
FOR_GOOD = {
    "socket": "The sandbox stopped a connection to {}. Other programs' Unix sockets cannot be "
    "allowed. If that server also has a TCP port, connect to the port.",
    "tracing": "The sandbox allows no tracing of processes and no new namespaces.",
    "leak check": "The sandbox allows no tracing of processes, which a sanitizer's leak check "
    "needs. With ASAN_OPTIONS=detect_leaks=0 its other checks work.",
    "other user": "{} is another user's, and in the sandbox root has no special powers. The user "
    "can change its owner.",
    "other project": "{} is in another project's home folder, which code here cannot reach.",
}
VERBS = {"read": "read", "write": "write to", "run": "run"}
OWN_HOME = (
    "To code, ~ is a folder of this project's own, not the user's home: ~/{} is at {}. "
    "Save what is for the user in the workspace."
)
OWN_TMP = (
    "Code's /tmp is its own, and goes with the kernel. Save what is for the user in the workspace."
)


class WallNotes(Struct, kw_only=True):
    """Explains walls after each cell. An answer of no stands until the agent ends."""

    allowed: Callable[[], AllowedPaths]
    user: User
    declined: set[tuple[Path, ...]] = field(default_factory=set)
    said_once: set[str] = field(default_factory=set)

    def after_cell(self, process: KernelProcess, code: str, told: str, *, ask: bool) -> list[str]:
        """`told` is the cell's output, value and error. If a wall is opened, the kernel ends."""
        clues = Clues(process.grants, code, told, sees_writes=process.kind in WITH_RECORD)
        walls = clues.walls(process.take_sightings())
        news = [it for it in _misplaced_files(process, code) if it not in self.said_once]
        self.said_once.update(news)
        return news + [self._explain(wall, ask=ask) for wall in walls[:MOST_WALLS]]

    def _explain(self, wall: Wall, *, ask: bool) -> str:
        if not wall.paths:
            return FOR_GOOD[wall.kind].format(wall.what)
        allowed, write = self.allowed(), wall.kind == "write"
        stopped = f"The sandbox does not let code {VERBS[wall.kind]} {wall.what}."
        if write and wall.paths[0] in (Path("/tmp"), Path("/var/tmp")):
            return f"{stopped} Use tempfile or $TMPDIR, or the workspace."
        try:
            for path in wall.paths:
                allowed.check(real(path), write=write)
        except Failure as error:
            return f"{stopped} {error}{_other_way(wall)}"
        is_secret = any(re.search(CREDENTIALS, str(real(path))) for path in wall.paths)
        if ask and not is_secret and wall.paths not in self.declined:
            answer = self.user.ask(_question(wall, allowed.cost(*wall.paths, write=write)))
            if answer in ("yes", "always"):
                always = answer == "always" or wall.kind == "run"
                done = allowed.allow(*wall.paths, write=write, always=always, tell_model=False)
                return f"{stopped} The user has now allowed it, so try again. {done}"
            if answer is not None:
                self.declined.add(wall.paths)
        if wall.paths in self.declined:
            return f"{stopped} The user declined to allow it. Do not try another way there."
        names = [shlex.quote(str(path)) for path in wall.paths]
        flags = " ".join(f"--allow-{'write' if write else 'read'} {name}" for name in names)
        commands = " and ".join(f"/allow {'--write ' * write}{name}" for name in names)
        return f"{stopped} The user can allow it with {flags} or, in the REPL, {commands}"


def _question(wall: Wall, cost: str) -> Question:
    paths = [real(path) for path in wall.paths]
    what = ", ".join(f"everything in {path}" if path.is_dir() else str(path) for path in paths)
    if wall.kind == "run":
        text = f"Let code run your {os.path.basename(wall.what)}, and read {what}?"
        choices = {"yes": "yes, in this project from now on", "no": "no"}
    else:
        text = f"Let code {'change' if wall.kind == 'write' else 'read'} {what}?"
        text += " Undo does not cover that." * (wall.kind == "write")
        choices = CHOICES
    return Question(text + cost, choices)


def _other_way(wall: Wall) -> str:
    if wall.kind != "write":
        return ""
    if "-packages/" in wall.what:
        return " Use install(), or a virtual environment in the workspace."
    return " Write in the workspace instead."


def _misplaced_files(process: KernelProcess, code: str) -> Iterator[str]:
    """Notes on files that the cell has saved where the user would not find them."""
    if "~" in code or "home()" in code or "HOME" in code:
        yield from _in_own_home(process.grants, code)
    if process.kind == "bubblewrap" and "/tmp/" in code:
        names = re.findall(r"""['"](/tmp/[^/'"]+\.\w+)['"]""", code)
        if not (process.grants.can_read(Path("/tmp")) or all(map(os.path.exists, names))):
            yield OWN_TMP


def _in_own_home(grants: Grants, code: str, folder: str = "") -> Iterator[str]:
    """Looks only in the folders that the user has too, and passes over tools' hidden files."""
    with suppress(OSError):
        for entry in list(islice(os.scandir(f"{grants.own_home or '/dev/null'}/{folder}"), 1000)):
            name, is_visible = folder + entry.name, not entry.name.startswith(".")
            is_users_too = os.path.lexists(f"{grants.users_home}/{name}")
            if entry.is_dir(follow_symlinks=False) and is_visible and is_users_too:
                yield from _in_own_home(grants, code, name + "/")
            elif entry.is_file(follow_symlinks=False) and entry.name in code:
                is_misleading = is_visible or (is_users_too and entry.name != ".gitconfig")
                yield from [OWN_HOME.format(name, entry.path)] * is_misleading
