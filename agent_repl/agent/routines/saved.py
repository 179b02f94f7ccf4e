"""The home's routines as they are stored, and the starting of those that are due."""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from agent_repl.errors import Failure, UsageError
from agent_repl.json_file import JsonFile
from agent_repl.settings import ENVIRONMENT_PREFIX, ROUTINES

LATE = 600  # seconds
CUT_SHORT = "The run was ended from outside, as by a shutdown. It may have done part of its work."


class Run(Struct):
    """How one run went. It is `held` if it did not start, since something needs a new yes."""

    time: float
    outcome: Literal["running", "ok", "failed", "held"]
    output: str = ""
    error: str = ""
    conversation: str = ""


class Routine(Struct, kw_only=True):
    """A cell with its times, and all that it may touch.

    `settings` are those of its agent, and `environment` what a scheduler's bare one lacks. `agreed`
    is what the user said yes to, if they have: see `terms.py`. `failure` is its latest, which the
    user may have been `told` of. `conversations` are those of its recent runs.
    """

    number: int = 0
    code: str
    crons: list[str]
    zone: str
    settings: dict[str, Any]
    environment: dict[str, str] = {}
    agreed: dict[str, str] | None = None
    paused: bool = False
    due: float = 0.0
    last: Run | None = None
    failure: Run | None = None
    told: bool = True
    conversations: list[str] = []

    @property
    def is_active(self) -> bool:
        return self.agreed is not None and not self.paused

    @property
    def title(self) -> str:
        line = " ".join(self.code.split())
        return line if len(line) <= 40 else line[:39] + "…"

    def finish(self, run: Run) -> None:
        self.last = run
        if run.outcome == "failed":
            self.failure, self.told = run, False


class Contents(Struct):
    """The whole file. `scheduler` is the one that has this home's entry."""

    routines: list[Routine] = []
    last_number: int = 0
    scheduler: str = ""


def scheduler_command(home: Path) -> list[str]:
    """-P keeps the current folder, where code may have written, out of Python's path."""
    return [sys.executable, "-P", "-m", "agent_repl.agent.routines", str(home)]


class SavedRoutines:
    """The routines of every project in one home."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.file = JsonFile(home / ROUTINES, Contents)

    def all(self) -> list[Routine]:
        for routine in self.file.read().routines:
            if routine.last and routine.last.outcome == "running":
                with self.locked(routine.number) as has_ended:
                    if has_ended:
                        self.note_cut_short(routine.number)
        return self.file.read().routines

    def conversations_in(self, project: str) -> set[str]:
        """Those of the runs that have ended."""
        with suppress(Failure):  # a damaged file is reported at the start, and must not end a turn
            here = (it for it in self.file.read().routines if it.settings["project"] == project)
            return {name for it in here for name in it.conversations}
        return set()

    def get(self, number: int) -> Routine:
        return _numbered(self.all(), number)

    @contextmanager
    def edit(self, number: int) -> Iterator[Routine]:
        with self.file.edit() as contents:
            yield _numbered(contents.routines, number)

    @contextmanager
    def locked(self, number: int) -> Iterator[bool]:
        """Give whether no run holds the routine. The lock ends with its process, however ended."""
        with open(self.lock_path(number), "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_free = True
            except BlockingIOError:
                is_free = False
            yield is_free

    def lock_path(self, number: int) -> Path:
        return self.file.path.with_name(f"{number}.lock")

    def note_cut_short(self, number: int) -> None:
        """Hold its lock for this."""
        with self.edit(number) as routine:
            if routine.last and routine.last.outcome == "running":
                routine.finish(Run(routine.last.time, "failed", error=CUT_SHORT))

    def run(self, number: int | None = None) -> list[Routine]:
        """Run all that are due, or this one now. Return those that had a run, once they end."""
        before = {it.number: it for it in self.all()}
        due = (it for it in before.values() if it.is_active and it.due <= time.time())
        chosen = list(due) if number is None else [self.get(number)]
        if not chosen:
            return []
        import subprocess

        own = (f"{ENVIRONMENT_PREFIX}{it}" for it in ("WORKSPACE", "PROJECT"))
        plain = {name: os.environ[name] for name in os.environ.keys() - set(own)}
        processes = [
            subprocess.Popen(
                [*scheduler_command(self.home), str(it.number), "due" if number is None else "now"],
                env=plain | it.environment,
                stdin=subprocess.DEVNULL,
                cwd="/",
            )
            for it in chosen
        ]
        statuses = [process.wait() for process in processes]
        numbers = {it.number for it in chosen}
        ran = [it for it in self.all() if it.number in numbers and it.last]
        ran = [it for it in ran if it.last != before[it.number].last]
        if any(statuses) and not ran:
            raise Failure("A routine's process could not start its run.")
        return ran

    def news(self) -> list[str]:
        """What to tell the user at a start. A failure is told once."""
        lines = []
        for routine in self.all():
            name, number = f"Routine {routine.number} ({routine.title})", routine.number
            if routine.failure and not routine.told:
                when = time.strftime("%a %H:%M", time.localtime(routine.failure.time))
                reason = routine.failure.error.strip().rpartition("\n")[2][:200]
                lines.append(
                    f"{name} failed on {when}: {reason}\n"
                    f"`agent-repl schedule mend {number}` gives the error to the model."
                )
                with self.edit(number) as saved:
                    saved.told = True
            last = routine.last.outcome if routine.last else ""
            if not routine.paused and (routine.agreed is None or last == "held"):
                lines.append(f"{name} waits for your yes: /schedule approve {number}")
            elif routine.is_active and last != "running" and routine.due < time.time() - LATE:
                lines.append(f"{name} is overdue. `/schedule resume {number}` sets its timer anew.")
        return lines


def _numbered(routines: list[Routine], number: int) -> Routine:
    if found := [it for it in routines if it.number == number]:
        return found[0]
    raise UsageError(f"There is no routine {number}. `agent-repl schedule` lists them.")
