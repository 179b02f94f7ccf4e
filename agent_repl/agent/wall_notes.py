"""Tells the model which walls a cell ran into, and asks the user whether to open them."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from agent_repl.agent.allowed_paths import AllowedPaths, real
from agent_repl.errors import Failure
from agent_repl.events import Notice
from agent_repl.mailbox import Mailbox
from agent_repl.remembered import CHOICES
from agent_repl.sandbox.backends import WITH_RECORD
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.sandbox.wall_guesses import Guesses
from agent_repl.sandbox.walls import Clues, Wall
from agent_repl.user import YES_OR_NO, Question

MOST_WALLS = 4
# Code can bring about a question, so none is put about these. The user can still name one.
CREDENTIALS = (
    r"/\.(?:ssh|aws|azure|gnupg|kube|docker|netrc|pgpass|pypirc|npmrc|git-credentials|env)\b"
    r"|/\.config/(?:gcloud|gh)\b|^/etc/(?:g?shadow|ssh|ssl/private)|/credentials\b"
)
FOR_GOOD = {
    "socket": "The sandbox stopped a connection to {}. Other programs' Unix sockets cannot be "
    "allowed. If that server also has a TCP port, connect to the port.",
    "no program": "The sandbox has no program called {}. If the user has one outside it, they "
    "have been told how to allow it.",
    "tracing": "The sandbox allows no tracing of processes and no new namespaces.",
    "leak check": "The sandbox allows no tracing of processes, which a sanitizer's leak check "
    "needs. With ASAN_OPTIONS=detect_leaks=0 its other checks work.",
    "watching": "Programs cannot watch files for changes in this sandbox. Have them poll, as with "
    "CHOKIDAR_USEPOLLING=1 or WATCHFILES_FORCE_POLLING=1, or restart them after a change.",
    "interfaces": "Code cannot list network interfaces. Give a server the host 127.0.0.1. If a "
    "Node program still lists them, preload `require('os').networkInterfaces = () => ({{}})`.",
    "other user": "{} is another user's, and in the sandbox root has no special powers. The user "
    "can change its owner.",
    "other project": "{} is in another project's home folder, which code here cannot reach.",
}
VERBS = {"read": "read", "write": "write to", "run": "run"}
ONLY_LENT = "Programs cannot read {} until the kernel restarts. A cell's own Python can."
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
    user: Mailbox
    declined: set[tuple[Path, ...]] = field(default_factory=set)
    said_once: set[str] = field(default_factory=set)

    def after_cell(self, process: KernelProcess, code: str, told: str, *, ask: bool) -> list[str]:
        """`told` is the cell's output, value and error. If a wall is opened, the kernel may end."""
        sightings, sees_writes = process.take_sightings(), process.kind in WITH_RECORD
        walls = Clues(process.grants, code, told, sees_writes=sees_writes).walls(sightings)
        if process.lent:  # what programs were given, or complained of, by the rules that they have
            given = [it for it in sightings if it[0] == "argument"]
            theirs = Clues(process.first_grants, "", told, sees_writes=True).walls(given)
            walls += [it for it in theirs if self.allowed().is_lent(*map(real, it.paths))]
        notes = [it for it in _misplaced_files(process, code) if it not in self.said_once]
        self.said_once.update(notes)
        if process.kind != "bubblewrap":  # code can see for itself which paths exist
            return notes + [self._offer(it, ask) or self._explain(it) for it in walls[:MOST_WALLS]]
        guesses = Guesses(process.grants, code, told, sees_writes=sees_writes).walls(sightings)
        for wall in walls[:MOST_WALLS]:
            if opened := self._offer(wall, ask):
                notes.append(opened)
                guesses = [guess for guess in guesses if not _opens(wall, guess)]
            elif wall.paths and wall not in guesses and wall.paths not in self.declined:
                self.user.post(Notice(text=self._explain(wall)))
        return notes + [self._explain(it, is_guess=True) for it in guesses[:MOST_WALLS]]

    def _offer(self, wall: Wall, ask: bool) -> str | None:
        """Put the question, if there is one to put. Return a note if the user opens the wall."""
        paths, write = [real(path) for path in wall.paths], wall.kind == "write"
        is_secret = any(re.search(CREDENTIALS, str(path)) for path in paths)
        is_settled = not paths or wall.paths in self.declined or self._obstacle(wall, paths)
        if not ask or is_secret or is_settled:
            return None
        allowed, to_run = self.allowed(), wall.kind == "run"
        cost = allowed.cost(*wall.paths, write=write, to_run=to_run)
        answer = self.user.ask(_question(wall, cost, is_lent=allowed.is_lent(*paths)))
        if answer in ("yes", "always"):
            always = answer == "always" or to_run
            done = allowed.allow(
                *wall.paths, write=write, always=always, tell_model=False, to_run=to_run
            )
            return f"{_stopped(wall)} The user has now allowed it, so try again. {done}"
        if answer is not None:
            self.declined.add(wall.paths)
        return None

    def _explain(self, wall: Wall, *, is_guess: bool = False) -> str:
        """A guess's note is the same whether or not the path exists, and so was asked about."""
        if not wall.paths:
            return FOR_GOOD[wall.kind].format(wall.what)
        stopped, write = _stopped(wall), wall.kind == "write"
        if obstacle := self._obstacle(wall, wall.paths if is_guess else map(real, wall.paths)):
            return f"{stopped} {obstacle}"
        if wall.kind == "read" and self.allowed().is_lent(*map(real, wall.paths)):
            return ONLY_LENT.format(wall.what)
        if is_guess:
            stopped += " It seems missing whether or not it exists." * (not write)
            stopped += " Do not try another way there."
        elif wall.paths in self.declined:
            return f"{stopped} The user declined to allow it. Do not try another way there."
        names = [shlex.quote(str(path)) for path in wall.paths]
        flags = " ".join(f"--allow-{'write' if write else 'read'} {name}" for name in names)
        commands = " and ".join(f"/allow {'--write ' * write}{name}" for name in names)
        return f"{stopped} The user can allow it with {flags} or, in the REPL, {commands}"

    def _obstacle(self, wall: Wall, paths: Iterable[Path]) -> str | None:
        """Why the wall is not to be opened, and what to do instead."""
        if wall.kind == "write" and wall.paths[0] in (Path("/tmp"), Path("/var/tmp")):
            return "Use tempfile or $TMPDIR, or the workspace."
        try:
            for path in paths:
                self.allowed().check(path, write=wall.kind == "write")
        except Failure as error:
            return f"{error}{_other_way(wall)}"
        return None


def _stopped(wall: Wall) -> str:
    return f"The sandbox does not let code {VERBS[wall.kind]} {wall.what}."


def _opens(wall: Wall, guess: Wall) -> bool:
    is_same = guess.what in (wall.what, os.path.basename(wall.what))
    return is_same or any(real(Path(guess.what)).is_relative_to(real(it)) for it in wall.paths)


def _question(wall: Wall, cost: str, *, is_lent: bool) -> Question:
    paths = [real(path) for path in wall.paths]
    what = ", ".join(f"everything in {path}" if path.is_dir() else str(path) for path in paths)
    if wall.kind == "run":
        text = f"Let code run your {os.path.basename(wall.what)}, and read {what}?"
        choices = {"yes": "yes, in this project from now on", "no": "no"}
    elif wall.kind == "read" and is_lent:
        text, choices = f"Let programs too read {what}?", YES_OR_NO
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
        with suppress(OSError):
            yield from _in_own_home(process.grants, code)
    if process.kind == "bubblewrap" and "/tmp/" in code:
        names = re.findall(r"""['"](/tmp/[^/'"]+\.\w+)['"]""", code)
        if not all(process.grants.can_read(Path(name)) for name in names):
            yield OWN_TMP


def _in_own_home(grants: Grants, code: str) -> Iterator[str]:
    """Looks only at what the code names, and passes over tools' hidden folders."""
    for folder, folders, files, _ in os.fwalk(grants.own_home) if grants.own_home else ():
        folders[:] = [name for name in folders if name in code and not name.startswith(".")]
        for name in files[:1000]:
            path = f"{folder}/{name}"
            if name in code and name != ".gitconfig" and not os.path.islink(path):
                yield OWN_HOME.format(os.path.relpath(path, grants.own_home), path)
