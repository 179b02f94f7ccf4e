"""The skills that a conversation can use, and the record of those that it makes."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.events import Event, Note, Notice, Progress, Record, SkillChanged
from agent_repl.interrupts import deferred
from agent_repl.kernel.skills.address import HIDDEN_NAMES, Address
from agent_repl.keys import Keys
from agent_repl.memory.skill_records import (
    Entry,
    NamesUsed,
    RecordedCall,
    StateChanged,
    StateChanging,
)
from agent_repl.memory.store import new_id
from agent_repl.memory.transcript import Transcript
from agent_repl.sandbox.helpers import Helper
from agent_repl.sandbox.kernel import Kernel, Reply
from agent_repl.skills import briefing
from agent_repl.skills.index import SkillIndex
from agent_repl.skills.own_entries import OwnEntries
from agent_repl.skills.reports import Report, checked, describe_outcomes, read_report

if TYPE_CHECKING:
    from agent_repl.memory.values import ValueStore
    from agent_repl.skills.catalogue import Catalogue
    from agent_repl.skills.finder import Finder
    from agent_repl.skills.folders import SkillFolders
    from agent_repl.skills.outlook import Outlook

NEW_KERNEL = "A new kernel has the skills and the variables as they were before this cell."
QUESTIONS = ("entries", "locate", "script", "search", "source", "steady_calls", "tests")
LONGEST_SAVE = 600.0


class SkillBook:
    """One conversation's skills and variables, as the host sees them.

    `versions` has the version of each address that its kernel has written, and `seen` the skills
    that it has called or read. The functions that it is given build their parts on first use.
    """

    def __init__(
        self,
        *,
        home: Path,
        project: str,
        workspace: Path,
        transcript: Callable[[], Transcript],
        open_transcript: Callable[[], Transcript | None],
        values: Callable[[], "ValueStore"],
        kernel: Kernel,
        timeout: Callable[[], float],
        keys: Keys,
    ) -> None:
        self.index = SkillIndex(home, project)
        self.transcript, self.values, self.timeout = transcript, values, timeout
        self.kernel, self.keys = kernel, keys
        self.versions: dict[str, str] = {}
        self.seen: set[str] = set()
        self._home, self._workspace, self._open_transcript = home, workspace, open_transcript
        self._unsaved: dict[str, Entry] = {}
        self._told_of_losses = self._has_stored = self._gave_up_saves = False
        self._has_threads = False
        self._last_time = 0.0

    @cached_property
    def folders(self) -> "SkillFolders":
        from agent_repl.skills.folders import SkillFolders

        return SkillFolders(self._home, self._workspace)

    @cached_property
    def catalogue(self) -> "Catalogue":
        from agent_repl.skills.catalogue import Catalogue

        def conversation() -> str:
            transcript = self._open_transcript()
            return transcript.header.id if transcript else ""

        return Catalogue(self.index, self.folders, conversation)

    @cached_property
    def finder(self) -> "Finder":
        from agent_repl.skills.finder import Finder

        return Finder(self.index, self.catalogue, lambda: self.outlook)

    @cached_property
    def own(self) -> OwnEntries:
        return OwnEntries(self.transcript().live)

    @cached_property
    def outlook(self) -> "Outlook":
        from agent_repl.skills.outlook import Outlook

        return Outlook(self.index, self.values, self._home, self._workspace)

    def helpers(self) -> dict[str, Helper]:
        def answer(question: str, *arguments: Any) -> Any:
            from agent_repl.skills.questions import Questions
            from agent_repl.skills.resolver import Resolver

            questions = Questions(
                here=self.transcript().header.id,
                resolver=Resolver(self.index, self.values, waits=question == "entries"),
                catalogue=self.catalogue,
                folders=self.folders,
                keys=self.keys,
                held=self.versions,
                seen=self.seen,
                finder=self.finder,
            )
            return getattr(questions, question)(*arguments)

        return {f"_skill_{it}": Helper(partial(answer, it)) for it in QUESTIONS}

    def greeting(self) -> dict[str, Any]:
        self.versions = {}
        uses = (it for it in self.transcript().live if isinstance(it, NamesUsed))
        seen = dict.fromkeys(it for use in uses for it in use.skills if not Address(it).is_own)
        self.seen.update(seen)
        known = self.own.known()
        return {
            "known": known,
            "wanted": sorted(self.own.wanted),
            "files": sorted({it for entry in self.own.latest.values() for it in entry.files}),
            "seen": [it for it in seen if not self.own.defines(Address(it).name)],
        }

    def briefing(self, message: str = "") -> list[Note]:
        """What the model should know before it reads this message."""
        from agent_repl.skills.offers import offer

        offered = offer(message, self.transcript().live, self.finder, self.keys.mask)
        notes = [offered] if offered else []
        if not self._told_of_losses:
            self._told_of_losses = True
            if lost := self._losses():
                notes.append(Note(text=f"The kernel is new. {lost} The others are as they were."))
        return notes

    def after_cell(self, reply: Reply) -> tuple[list[Event], list[str]]:
        if reply.lost:
            self.kernel_replaced()
            self._told_of_losses = True
            return [], [f"{NEW_KERNEL} {self._losses()}".strip()]
        return (
            self.record(read_report(reply)) if "skills" in reply.body or self._unsaved else ([], [])
        )

    def end_turn(self) -> list[Event]:
        """Make room in the store of values, if it needs it."""
        has_stored, self._has_stored = self._has_stored, False
        if not (has_stored and self.values().is_over_budget()):
            return []
        from agent_repl.skills.retention import prune_values

        prune_values(self.values(), self.index, self.transcript().header.id)
        text = "Old variables were deleted, as the stored values passed the values_mb setting."
        if self.values().is_over_budget():
            text = "The data of skills and of this conversation is over the values_mb setting."
        return [Notice(text=text, level="warning")]

    def record(self, report: Report) -> tuple[list[Event], list[str]]:
        self._has_threads = report.has_threads
        entries = [checked(entry, self.versions.get(entry.address)) for entry in report.entries]
        events: list[Event] = [*self.own.changes(entries)] if entries else []
        if report.rewritten:
            from agent_repl.skills.own_writes import restamped
            from agent_repl.skills.resolver import Resolver

            reported = {it.address for it in entries}
            entries += restamped(
                [it for at, it in self.own.latest.items() if at not in reported],
                report.rewritten,
                Resolver(self.index, self.values),
                self.transcript().header.id,
            )
        notes = report.notes + self.write(entries)
        new = [it.name for it in events if isinstance(it, SkillChanged) and it.change == "new"]
        if new and self.transcript().header.kind not in ("eval", "routine"):  # no model reads it
            from agent_repl.skills.offers import notes_on_repeats

            with suppress(Failure):  # advice must not cost the cell its result
                notes += notes_on_repeats(new, self.finder)
        calls = [RecordedCall(*it, is_steady=it in report.steady_calls) for it in report.calls]
        for address, outcomes in report.outcomes.items():
            if outcomes:
                notes.append(describe_outcomes(Address(address).name, outcomes))
            answered = (it for it in outcomes if it.recorded and not it.got.startswith("raises "))
            calls += [
                RecordedCall(address, it.example, it.got)
                for it in answered
                if it.status != "skipped"
            ]
        if report.used or report.ran or calls:
            self.seen.update(report.used)
            now = max(time.time(), self._last_time)
            used = NamesUsed(skills=report.used, calls=calls, ran=report.ran, time=now)
            self.transcript().append(used)
            self.index.announce(self.transcript().path)
        return events, notes

    def write(self, entries: list[Entry], *, everywhere: bool = False) -> list[str]:
        """Append entries to the transcript. Return what the model should know of them."""
        # The kernel sends a change once, so one that a full disk refused is kept for the next try.
        self._unsaved |= {entry.address: entry for entry in entries}
        if not (entries := list(self._unsaved.values())):
            return []
        transcript, own, version = self.transcript(), self.own, new_id()
        now = self._last_time = max(time.time(), self._last_time + 1e-5)
        addresses = [entry.address for entry in entries]
        with deferred():
            transcript.append(StateChanging(version=version, time=now, addresses=addresses))
            own.add(
                transcript.append(
                    StateChanged(version=version, time=now, entries=entries, everywhere=everywhere)
                )
            )
            self._unsaved = {}
            self._has_stored |= any("stored" in entry.form for entry in entries)
            self.versions |= dict.fromkeys(addresses, version)
            self.index.announce(transcript.path)
        shared = [
            it
            for it in entries
            if not it.place.is_own or it.place.is_object or it.skill or it.address in own.wanted
        ]
        warnings = (
            self.outlook.warnings(shared, own, transcript.header.id)
            if shared and own.has_trouble
            else ()
        )
        return [*warnings, *self._conflicts(shared)]

    def request(self, action: str, **fields: Any) -> Report:
        """Ask the kernel for something outside a cell, and wait for it."""
        reply = self.kernel.ask("skills", self.timeout(), action=action, **fields)
        if reply.lost:
            self.kernel_replaced()
        if reply.stopped == "interrupted" and "skills" not in reply.body:
            raise KeyboardInterrupt
        if reply.lost or "error" in reply.body:
            raise Failure(str(reply.body.get("error", f"The kernel was lost: {reply.lost}.")))
        return read_report(reply)

    def variables(self) -> list[tuple[str, str, str]]:
        """The name of each variable, and its type and a short look if it is in memory."""
        live = self.request("variables").variables if self.kernel.greeted else []
        names = {name for name, _kind, _look in live}
        stored = (it.name for it in map(Address, self.own.known()) if it.name not in HIDDEN_NAMES)
        return live + [(name, "", "(not loaded yet)") for name in stored if name not in names]

    def changes_in(self, records: Sequence[Record]) -> list[SkillChanged]:
        """What these records, the last to be live or to be redone, do to skills."""
        live = self.transcript().live
        is_live = bool(records) and any(record is records[0] for record in live)
        before = OwnEntries(live[: len(live) - len(records)] if is_live else live)
        return list(before.changes(list(OwnEntries(records).latest.values())))

    def undone(self, records: Sequence[Record]) -> None:
        """Have the namespace follow these records, which have just been undone or redone."""
        vars(self).pop("own", None)
        self.index.announce(self.transcript().path)
        if addresses := list(OwnEntries(records).latest):
            self.revert(addresses)

    def take_up(self, conversations: set[str]) -> None:
        """Have the kernel follow what these have changed of others' globals."""
        sql = "SELECT DISTINCT scope, name FROM entries WHERE conversation = :id AND scope != :id"
        if conversations:
            self.index.refresh()
        rows = {row for it in conversations for row in self.index.query(sql, id=it)}
        if rows:
            self.revert([self.relative(Address.of(*row)) for row in sorted(rows)])

    def revert(self, addresses: list[str]) -> None:
        """Have the kernel take up what is now in force at these addresses."""
        if self.kernel.greeted:
            self.versions = {
                it: version for it, version in self.versions.items() if it not in addresses
            }
            self.request("revert", changed=addresses, known=self.own.known())

    def saving_progress(self, cancellation: Cancellation) -> Generator[Event, None, None]:
        """Ends when no value is being stored. Cancelling gives up on them."""
        deadline = time.monotonic() + LONGEST_SAVE
        while not self.values().wait(0.2) and time.monotonic() < deadline:
            if cancellation.requested:
                self._gave_up_saves = True
                yield Notice(text="The largest variables were not saved.", level="warning")
                return
            yield Progress(text=f"Saving variables ({self.values().progress()[1] >> 20:,} MB)")

    def finish(self) -> None:
        """Before an idle kernel is stopped: record what threads changed after its last cell."""
        if self._has_threads and self.kernel.greeted and not self.kernel.busy:
            with suppress(Failure, KeyboardInterrupt):
                self.record(self.request("finish"))

    def await_saves(self) -> None:
        """Before the kernel is stopped, which would end its copies that are storing values."""
        self.values().wait(LONGEST_SAVE * (not self._gave_up_saves))

    def kernel_replaced(self) -> None:
        self.versions, self._told_of_losses = {}, False

    def close(self) -> None:
        self.index.close()

    def absolute(self, address: str) -> Address:
        return Address(address).moved("", self.transcript().header.id)

    def relative(self, address: Address) -> str:
        return str(address.moved(self.transcript().header.id, ""))

    def unsaved_variables(self) -> list[str]:
        """The variables that a new kernel could not get."""
        known, here = [*map(Address, self.own.known())], self.transcript().header.id
        return list(self.outlook.lost(known, self.own.wanted, here))

    def _losses(self) -> str:
        """The variables that this kernel does not have, and cannot get."""
        old = briefing.unrecorded_variables(self.transcript().live)
        lost = [name for name in old if Address.of("", name) not in self.own.latest]
        if absent := [it for it in reversed(self.own.known()) if it not in self.versions]:
            lost += self.outlook.lost(
                [*map(Address, absent)], self.own.wanted, self.transcript().header.id
            )
        return briefing.losses(lost)

    def _conflicts(self, written: list[Entry]) -> Iterator[str]:
        for entry in [it for it in written if it.base and "background" not in it.form][:100]:
            from agent_repl.skills.supply import conflict_text

            self.index.refresh()
            mine = self.index.latest(address := self.absolute(entry.address))
            if mine and (rival := self.index.rival(mine)):
                yield conflict_text(self.index.name_for(address), rival, mine)
