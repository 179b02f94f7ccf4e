"""One run of a routine, in a conversation of its own."""

import os
import time
from contextlib import suppress
from pathlib import Path

from agent_repl.agent import Agent
from agent_repl.agent.conversations import deletion
from agent_repl.agent.routines.saved import Routine, Run, SavedRoutines
from agent_repl.agent.routines.terms import VALUE, Terms
from agent_repl.agent.routines.times import next_time
from agent_repl.errors import Failure
from agent_repl.events import CellResult, Notice, TurnEnded, TurnStarted
from agent_repl.memory.format import read_transcript
from agent_repl.skills.retention import Census

KEPT_RUNS = 10
KEPT_CHARACTERS = 8_000


def run_routine(home: Path, number: int, *, only_if_due: bool) -> None:
    """The next time is set first, so a run that is killed is not repeated."""
    saved = SavedRoutines(home)
    with saved.locked(number) as is_free:
        if not is_free:
            return
        saved.note_cut_short(number)
        with saved.edit(number) as routine:
            now = time.time()
            is_due = routine.is_active and routine.due <= now
            if routine.agreed is None or (only_if_due and not is_due):
                return
            routine.due = next_time(routine.crons, routine.zone, now)
            routine.last = Run(now, "running")
        agreed, run = dict(routine.agreed), Run(now, "failed")
        try:
            _run(routine, home, run)
        except Exception as error:  # nobody is watching, so every fault must reach the user later
            is_known = isinstance(error, Failure)
            run.outcome, run.error = "failed", str(error) if is_known else f"Unexpected {error!r}."
        with saved.file.edit() as contents:
            for current in (it for it in contents.routines if it.number == number):
                current.finish(run)
                current.conversations = routine.conversations
                if current.agreed == agreed:
                    current.agreed = routine.agreed


def _run(routine: Routine, home: Path, run: Run) -> None:
    assert routine.agreed is not None
    if not os.path.isdir(workspace := routine.settings["workspace"]):
        raise Failure(f"Its folder, {workspace}, is gone.")
    if changed := Terms(routine, home).changed_since(routine.agreed):
        run.outcome, run.error = "held", f"Changed since your yes: {', '.join(changed)}."
        return
    keys = [it for it in routine.settings["allow_key"] if f"key {it}" in routine.agreed]
    routine.settings["allow_key"] = keys  # the user has agreed to a key's removal
    with Agent(kind="routine", home=home, sealed=True, **routine.settings) as agent:
        run.conversation = agent.session.transcript.header.id
        output, notes, error = list[str | None](), list[str](), ""
        for event in agent.eval(routine.code):
            if isinstance(event, CellResult):
                output += [
                    event.output.rstrip("\n"),
                    event.value,
                    *(it.path for it in event.images),
                ]
                notes, error = notes + event.notes, event.error or ""
            elif isinstance(event, Notice):
                notes.append(event.text)
            elif isinstance(event, TurnEnded):
                run.outcome = "ok" if event.outcome == "done" else "failed"
                run.error = (error or event.message)[-KEPT_CHARACTERS:]
        output += (f"[{note}]" for note in notes if not note.startswith("Restored data"))
        run.output = "\n".join(filter(None, output))[-KEPT_CHARACTERS:]
        list(agent.finish_saving())
        _accept_own_changes(routine, home, run)
        routine.conversations.append(run.conversation)
        if len(routine.conversations) >= 2 * KEPT_RUNS:
            _delete_old_runs(routine, agent)


def _accept_own_changes(routine: Routine, home: Path, run: Run) -> None:
    """A counter or a bookmark that a run moves is no reason to ask again."""
    terms, agreed = Terms(routine, home), routine.agreed or {}
    if all(it.conversation == run.conversation for it in terms.versions if it.time >= run.time):
        values = {it: text for it, text in terms.texts.items() if it.startswith(VALUE)}
        routine.agreed = {it: agreed[it] for it in agreed if not it.startswith(VALUE)} | values


def _delete_old_runs(routine: Routine, agent: Agent) -> None:
    """But not those that hold a skill's data, or in which the user has gone on."""
    session, book = agent.session, agent.session.skills
    census = Census(book.index)
    census.find_current(book.values())
    needed = {it.conversation for it in census.needed_by_skills()}
    old, recent = routine.conversations[:-KEPT_RUNS], routine.conversations[-KEPT_RUNS:]
    for conversation in (it for it in old if it not in needed):
        with suppress(Failure):
            path = session.store.find(conversation)
            if sum(isinstance(it, TurnStarted) for it in read_transcript(path).records) <= 1:
                deletion.delete(agent.settings.home, path, book, keep_skills=False)
    routine.conversations = [it for it in old if it in needed] + recent
