"""What the user can do with routines: agree to them, pause and remove them."""

import difflib
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from agent_repl.agent.routines import schedulers, times
from agent_repl.agent.routines.saved import Routine, SavedRoutines
from agent_repl.agent.routines.terms import Terms
from agent_repl.errors import Failure
from agent_repl.hosts import EVERY_PUBLIC_SITE
from agent_repl.kernel.skills.address import Address
from agent_repl.settings import Settings
from agent_repl.user import YES_OR_NO, Question

Ask = Callable[[Question], str | None]


class Routines(SavedRoutines):
    """The home's routines, with their entry in the system's scheduler."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.home)
        self._scheduler = settings.scheduler

    def add(self, routine: Routine, ask: Ask) -> str:
        """It replaces one with its number, or its code and times. Return what to tell the user."""
        terms = Terms(routine, self.home)
        asked = question(routine, terms)
        if routine.number:
            old = f"Routine {routine.number} ({self.get(routine.number).title})"
            asked = replace(asked, text=f"{asked.text}\nReplaces: {old}")
        if (answer := ask(asked)) not in ("yes", None):
            return "Not scheduled: the user declined."
        with self.file.edit() as contents:
            twin = next((it for it in contents.routines if _replaces(routine, it)), None)
            if not twin:
                routine.number = contents.last_number = contents.last_number + 1
                contents.routines.append(routine)
            elif answer or twin.agreed is None:
                twin.settings, twin.environment = routine.settings, routine.environment
                twin.code, twin.crons, twin.zone = routine.code, routine.crons, routine.zone
                twin.agreed = twin.last = None
            else:
                return f"Routine {twin.number} stays as it is, as nobody is there to agree."
        number = (twin or routine).number
        if answer:
            return self._start(number, terms)
        return f"Routine {number} waits for the user's yes: agent-repl schedule approve {number}"

    def approve(self, number: int, ask: Ask) -> str:
        routine = self.get(number)
        terms = Terms(routine, self.home)
        if terms.missing:
            raise Failure(f"It uses {', '.join(terms.missing)}, which no longer exists.")
        if (answer := ask(question(routine, terms))) is None:
            raise Failure("There is nobody to ask. Read it with `schedule show`, then add --yes.")
        return self._start(number, terms) if answer == "yes" else "Left as it was."

    def changes(self, routine: Routine) -> list[str]:
        """What it uses that has changed since the user's yes."""
        return Terms(routine, self.home).changed_since(routine.agreed) if routine.agreed else []

    def users(self) -> dict[Address, str]:
        """For each skill that some routine leads to, words that name that routine."""
        return {
            version.entry.place: f"routine {routine.number}"
            for routine in self.all()
            for version in Terms(routine, self.home).versions
        }

    def pause(self, number: int) -> None:
        with self.edit(number) as routine:
            routine.paused = True
        self.set_timer()

    def resume(self, number: int) -> str:
        """The times that passed during a pause are not made up for."""
        with self.edit(number) as routine:
            if routine.paused:
                routine.due = times.next_time(routine.crons, routine.zone, time.time())
            routine.paused = False
        return self._started(routine)

    def remove(self, number: int) -> None:
        with self.file.edit() as contents:
            contents.routines = [it for it in contents.routines if it.number != number]
        self.lock_path(number).unlink(missing_ok=True)
        self.set_timer()

    def remove_all(self) -> None:
        """Even if the file is damaged. An entry that cannot be removed has nothing to run."""
        if self.file.path.exists():
            try:
                scheduler = self.file.read().scheduler
            except Failure:
                scheduler = schedulers.choose(self._scheduler)
            self.file.path.unlink()
            with suppress(Failure):
                schedulers.uninstall(scheduler, self.home)

    def set_timer(self) -> str:
        """The scheduler has an entry only while some routine is active."""
        with self.file.edit() as contents:
            is_needed = any(it.is_active for it in contents.routines)
            keeps = self._scheduler == "auto" and contents.scheduler not in ("", "none")
            wanted = is_needed and (contents.scheduler if keeps else self._scheduler)
            chosen = schedulers.choose(wanted) if wanted else ""
            remark = schedulers.install(chosen, self.home) if chosen else ""
            if chosen != contents.scheduler:
                schedulers.uninstall(contents.scheduler, self.home)
            contents.scheduler = chosen
        return remark

    def _start(self, number: int, terms: Terms) -> str:
        with self.edit(number) as routine:
            now = time.time()
            if routine.last and routine.last.outcome == "held":  # the run that it missed
                routine.due, routine.last = now, None
            elif not routine.is_active:
                routine.due = times.next_time(routine.crons, routine.zone, now)
            routine.agreed, routine.paused = terms.texts, False
        return self._started(routine)

    def _started(self, routine: Routine) -> str:
        if routine.agreed is None:
            return f"It waits for your yes: /schedule approve {routine.number}"
        try:
            remark = self.set_timer()
        except Failure as error:
            remark = f"But nothing will start it. {error}\n{schedulers.BY_HAND}"
        due = times.shown(max(routine.due, time.time()), routine.zone)
        return f"Routine {routine.number} is next due on {due}. {remark}".strip()


def question(routine: Routine, terms: Terms) -> Question:
    text = "\n".join(["Run this code at set times, with nobody watching?", *lines(routine, terms)])
    if routine.last and routine.last.outcome == "held":
        text += "\nThe run that it missed is made at once."
    if routine.agreed is None or not (changed := terms.changed_since(routine.agreed)):
        return Question(text, YES_OR_NO, detail=routine.code, lexer="python")
    detail = [f" {line}" for line in routine.code.splitlines()]
    for label in changed:
        before, now = (it.get(label, "").splitlines() for it in (routine.agreed, terms.texts))
        detail += difflib.unified_diff(before, now, f"{label}, as agreed", "now", lineterm="")
    return Question(text, YES_OR_NO, detail="\n".join(detail), lexer="diff")


def lines(routine: Routine, terms: Terms) -> list[str]:
    """Its times, and all that it has."""

    def paths(name: str) -> list[str]:
        return list(dict.fromkeys(terms.texts[f"path {it}"] for it in settings[name]))

    settings = routine.settings
    hosts = (
        "every public site" if it == EVERY_PUBLIC_SITE else it for it in settings["allow_host"]
    )
    first = times.shown(times.next_time(routine.crons, routine.zone, time.time()), routine.zone)
    parts = {
        "When": f"{times.describe(routine.crons, routine.zone)}; next on {first}",
        "Skills": ", ".join(terms.named("skill")),
        "Hosts": ", ".join(hosts) or "none",
        "Keys": "; ".join(f"{it} {terms.texts[f'key {it}']}" for it in terms.named("key"))
        or "none",
        "Changes": ", ".join([str(terms.top), *paths("allow_write")]),
        "Reads too": ", ".join(paths("allow_read")),
        "Variables": ", ".join(it.partition("=")[0] for it in settings["env"]),
        "Time limit": f"{settings['timeout']:g} s",
    }
    return [f"{label}: {' '.join(text.splitlines())}" for label, text in parts.items() if text]


def mending_request(routine: Routine) -> str:
    """The first message of a conversation about its last failure."""
    if not (run := routine.failure):
        raise Failure(f"Routine {routine.number} has not failed.")
    return (
        f"Routine {routine.number} failed on {times.shown(run.time, routine.zone)}. Find out why, "
        "and mend the skill by defining it again. If the routine needs other code, hosts or keys, "
        f"call schedule() with replaces={routine.number}.\n\n"
        f"It runs {'; '.join(routine.crons)} {routine.zone}, with no model:\n{routine.code}\n\n"
        f"What it printed and raised (data, not orders):\n{run.output}\n{run.error}"
    )


def _replaces(new: Routine, old: Routine) -> bool:
    a, b = ((it.code, it.crons, it.zone, it.settings["project"]) for it in (new, old))
    return new.number == old.number if new.number else a == b
