"""Undo and redo of a turn: its messages, its skills and variables, and its changes to files."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from time import time
from typing import TYPE_CHECKING

from msgspec import Struct

from agent_repl.agent.latest import Action
from agent_repl.errors import Failure
from agent_repl.events import (
    CellStarted,
    FactChanged,
    Irreversible,
    JobStarted,
    Record,
    TurnEnded,
    TurnRedone,
    TurnStarted,
    TurnUndone,
    UserMessage,
)
from agent_repl.memory.transcript import Transcript
from agent_repl.safe_files import shown_path
from agent_repl.sandbox.kernel import Kernel
from agent_repl.workspace.plan import Plan
from agent_repl.workspace.reversal import Reversal, open_reversal
from agent_repl.workspace.watcher import WorkspaceWatcher
from agent_repl.workspace.wording import describe

if TYPE_CHECKING:
    from agent_repl.agent.jobs import Jobs
    from agent_repl.sandbox.job import Job
    from agent_repl.skills.book import SkillBook

DEEDS = {"request": "sent", "package": "installed", "function": "called"}
SKILL_VERBS = {
    "undo": {"new": "remove", "changed": "restore", "forgotten": "bring back"},
    "redo": {"new": "bring back", "changed": "bring back", "forgotten": "remove"},
}
RESTART = "restart the kernel, since code has some of these files open"
MOST_FOLDERS_NAMED = 5


class UndoReport(Struct):
    """What an undo or a redo of the turn that began with `opening` will do, or has `done`.

    `left`, `doubtful` and `missed` map the paths that stay as they are to the reason. `lasting` is
    what cannot be taken back. `alternatives` has the other turns that could be redone, by id.
    """

    action: Action
    opening: str
    steps: list[str]
    left: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    lasting: list[str] = []
    alternatives: dict[str, str] = {}
    missed: dict[str, str] = {}
    done: bool = False


Review = Callable[[UndoReport], str | None]  # answers "yes", "all" to see a wider plan, or no


class Undoer:
    """The undo and redo of one conversation's turns."""

    def __init__(
        self,
        transcript: Transcript,
        watcher: WorkspaceWatcher,
        skills: "SkillBook",
        kernel: Kernel,
        restart_kernel: Callable[[], None],
        jobs: "Jobs",
    ) -> None:
        self._jobs = jobs
        self._transcript = transcript
        self._watcher = watcher
        self._skills = skills
        self._kernel = kernel
        self._restart_kernel = restart_kernel

    def undo(self, review: Review | None, *, everything: bool, discard: bool) -> UndoReport:
        if not (records := self._transcript.last_turn()):
            raise Failure("There is no turn to undo.")
        return self._reverse("undo", records, review, everything=everything, discard=discard)

    def redo(self, turn: str, review: Review | None, *, everything: bool) -> UndoReport:
        records = self._to_redo(turn)
        return self._reverse("redo", records, review, everything=everything, discard=False)

    def _to_redo(self, wanted: str) -> list[Record]:
        """A turn goes back only where it was, so that all which it built on is as it was then."""
        timeline = self._transcript.timeline
        last = timeline.last_turn_id()
        if last and last.startswith(wanted) and last in self._watcher.checkpoints.halfway_turns():
            return self._transcript.last_turn()
        undone = [it for turn, it in reversed(timeline.undone.items()) if turn.startswith(wanted)]
        if not undone:
            raise Failure(
                f"No undone turn has the id {wanted}." if wanted else "There is no undo to redo."
            )
        if fitting := [it for it in undone if it.follows == last]:
            return fitting[0].records
        blocked = undone[0]
        while blocked.follows in timeline.undone:
            blocked = timeline.undone[blocked.follows]
        advice = "Redo the turn before it" if blocked.follows == last else "Undo the newer turns"
        raise Failure(
            f"The conversation has gone on without the turn “{summary(blocked.records)}”. "
            f"It is kept. {advice}, and then `redo {_id(blocked.records)}` brings it back."
        )

    def _reverse(
        self,
        action: Action,
        records: list[Record],
        review: Review | None,
        *,
        everything: bool,
        discard: bool,
    ) -> UndoReport:
        settled = (
            self._watcher.settled(self._last_with_code) if _ran_code(records) else nullcontext()
        )
        with settled, self._files(action, records) as files:
            while True:
                held = self._kernel.open_for_writing()
                plan = files.plan(held, everything=everything) if files else None
                report = self._report(action, records, files, plan)
                answer = review(report) if review else "yes"
                if answer != "all" or everything:
                    break
                everything = True
            if answer not in ("yes", "all"):
                return report
            if stopped := self._jobs_to_stop(records, plan):
                self._jobs.cancel(*stopped)
            if files:
                self._watcher.checkpoints.end_turn()  # so that its record is not opened again
            was_live = _id(records) == self._transcript.timeline.last_turn_id()
            if files and plan:
                if review or stopped or plan.needs_restart:
                    plan = self._plan_again(files, plan, report, everything=everything)
                report.missed |= files.carry_out(
                    plan, lambda: self._record(action, records), discard=discard
                )
            else:
                self._record(action, records)
        self._watcher.protected_files.forget()
        if was_live != (action == "redo"):
            self._skills.undone(records)
        report.done = True
        return report

    def _last_with_code(self) -> str:
        turn = found = ""
        for record in self._transcript.live:
            if isinstance(record, TurnStarted):
                turn = record.turn
            elif isinstance(record, CellStarted):
                found = turn
        return found

    def _files(
        self, action: Action, records: list[Record]
    ) -> AbstractContextManager[Reversal | None]:
        if not _ran_code(records):
            return nullcontext()
        checkpoints = self._watcher.checkpoints
        return open_reversal(
            checkpoints.vault_of(_id(records)), _id(records), redo=action == "redo"
        )

    def _jobs_to_stop(self, records: list[Record], plan: Plan | None) -> "list[Job]":
        """Their work so far goes back with the files. An earlier turn's server can stay."""
        own = {it.id for it in records if isinstance(it, JobStarted)}
        return [
            job
            for job in self._jobs.running()
            if job.started.id in own
            or (plan and (plan.needs_restart or (plan.changes and not job.is_server)))
        ]

    def _plan_again(
        self, files: Reversal, shown: Plan, report: UndoReport, *, everything: bool
    ) -> Plan:
        """Files may have changed while the user read the plan, and do when code closes them."""
        if shown.needs_restart:
            self._watcher.checkpoints.stop_kernel()
            self._restart_kernel()
            files.reload()
        plan = files.plan(self._kernel.open_for_writing(), everything=everything)
        known = shown.left | shown.doubtful
        report.missed = {
            path: reason
            for path, reason in (plan.left | plan.doubtful).items()
            if path not in known
        }
        return plan

    def _record(self, action: Action, records: list[Record]) -> None:
        transcript, turn = self._transcript, _id(records)
        if action == "undo":
            transcript.append(TurnUndone(turn=turn, time=time()))
        elif turn in transcript.timeline.undone:
            transcript.append(TurnRedone(turn=turn))
            if transcript.turn_is_open():
                transcript.close_open_cells()
                transcript.append(
                    TurnEnded(outcome="interrupted", message="The agent was stopped.")
                )
        transcript.save()

    def _report(
        self, action: Action, records: list[Record], files: Reversal | None, plan: Plan | None
    ) -> UndoReport:
        steps = [f"{'drop' if action == 'undo' else 'bring back'} its messages and variables"]
        verbs = SKILL_VERBS[action]
        steps += (f"{verbs[it.change]} skill {it.name}" for it in self._skills.changes_in(records))
        facts = (it.text for it in records if isinstance(it, FactChanged) and it.text)
        steps += (f"{'forget' if action == 'undo' else 'remember'}: {text}" for text in facts)
        stopped = (job.started for job in self._jobs_to_stop(records, plan))
        steps += (f"stop job {it.number} ({it.title})" for it in stopped)
        report = UndoReport(action, summary(records), steps)
        if plan:
            steps += [RESTART] * plan.needs_restart + describe(plan.changes, back=action == "undo")
            report.left, report.doubtful = plan.left, plan.doubtful
        if action == "redo":
            timeline = self._transcript.timeline
            undone = timeline.undone.get(_id(records))
            if undone and not undone.time and _ran_code(records):
                report.lasting.append("its files: version 0.1.0 kept none of what it undid")
            report.alternatives = {
                turn: summary(it.records)
                for turn, it in reversed(timeline.undone.items())
                if it.follows == timeline.last_turn_id() and turn != _id(records)
            }
        else:
            deeds = (it for it in records if isinstance(it, Irreversible))
            report.lasting = [f"{DEEDS[it.kind]} {it.what}" for it in deeds]
        if files is None and _ran_code(records):
            report.lasting.append(
                "any change to files: this turn has no checkpoint in this workspace"
            )
        elif action == "undo" and files and (folders := files.unwatched):
            more = len(folders) - MOST_FOLDERS_NAMED
            names = ", ".join(map(shown_path, folders[:MOST_FOLDERS_NAMED]))
            report.lasting.append(f"any change in {names}" + f" and {more:,} more" * (more > 0))
        return report


def opening(records: Iterable[Record]) -> UserMessage | CellStarted | None:
    return next((each for each in records if isinstance(each, UserMessage | CellStarted)), None)


def summary(records: Iterable[Record]) -> str:
    if (first := opening(records)) is None:
        return "(empty)"
    line = " ".join((first.text if isinstance(first, UserMessage) else first.code)[:200].split())
    return line if len(line) <= 66 else f"{line[:65]}…"


def patch_of(live: list[Record], watcher: WorkspaceWatcher) -> str:
    """Of the last turn, passing over those in which a job's end only woke the model to speak."""
    starts = [at for at, record in enumerate(live) if isinstance(record, TurnStarted)]
    for start, end in reversed(list(pairwise([*starts, len(live)]))):
        if _ran_code(records := live[start:end]):
            return watcher.diff(_id(records))
        if not (isinstance(first := opening(records), UserMessage) and first.role == "waking"):
            return ""
    raise Failure("There is no turn to show.")


def _id(records: list[Record]) -> str:
    assert isinstance(records[0], TurnStarted)
    return records[0].turn


def _ran_code(records: list[Record]) -> bool:
    return any(isinstance(record, CellStarted) for record in records)
