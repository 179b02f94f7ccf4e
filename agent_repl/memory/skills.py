"""The skills that a conversation can use, and the record of those that it makes."""

import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from agent_repl.errors import Failure
from agent_repl.events import Call, Event, Note, Notice, Record, SkillChanged
from agent_repl.interrupts import deferred
from agent_repl.memory import skill_briefing
from agent_repl.memory.skill_records import (
    Entry,
    NamesUsed,
    RecordedCall,
    StateChanged,
    StateChanging,
)
from agent_repl.memory.skill_reports import Report, checked, describe_outcomes, read_report
from agent_repl.memory.store import new_id
from agent_repl.sandbox.helpers import Helper
from agent_repl.sandbox.kernel import Reply

if TYPE_CHECKING:
    from agent_repl.agent.session import Session
    from agent_repl.memory.catalogue import Catalogue
    from agent_repl.memory.skill_index import SkillIndex
    from agent_repl.skills.folders import SkillFolders

NEW_KERNEL = "A new kernel has the skills and their data as they were before this cell."


class SkillBook:
    """`versions` has the version of each address that the kernel was given or has made."""

    def __init__(self, session: "Session") -> None:
        self.session = session
        self.versions: dict[str, str] = {}
        self._variables: set[str] = set()  # those that this kernel holds
        self._cell_numbers: dict[str, int] = {}
        self._unsaved: dict[str, Entry] = {}
        self._unswept = False
        self._briefed = False
        self._told_of_losses = False
        self._last_time = 0.0

    @cached_property
    def index(self) -> "SkillIndex":
        from agent_repl.memory.skill_index import SkillIndex

        return SkillIndex(self.session.settings.home)

    @cached_property
    def folders(self) -> "SkillFolders":
        from agent_repl.skills.folders import SkillFolders

        return SkillFolders(self.session.settings.home, self.session.workspace)

    @cached_property
    def catalogue(self) -> "Catalogue":
        from agent_repl.memory.catalogue import Catalogue

        def conversation() -> str:
            transcript = self.session.open_transcript
            return transcript.header.id if transcript else ""

        return Catalogue(self.index, self.folders, conversation, self.session.folder)

    @cached_property
    def own(self) -> dict[str, Entry]:
        """The last entry that this conversation wrote for each global."""
        return _globals_in(self.session.transcript.live)

    def helpers(self) -> dict[str, Helper]:
        def answer(question: str, *arguments: Any) -> Any:
            from agent_repl.memory import skill_supply

            return getattr(skill_supply, question)(self, *arguments)

        questions = ("entries", "search", "source", "tests")
        return {f"_skill_{it}": Helper(partial(answer, it)) for it in questions}

    def greeting(self) -> dict[str, Any]:
        self.versions = {}
        records = self.session.transcript.live
        changes = (record for record in records if isinstance(record, StateChanged))
        entries = (entry for record in changes for entry in record.entries)
        wanted = {it for entry in entries for it in (*entry.uses, *entry.may_use) if it[:1] == ":"}
        used = (it for record in records if isinstance(record, NamesUsed) for it in record.skills)
        return {
            "known": [address for address in self.own if address[0] == ":"],
            "wanted": list(wanted),
            "seen": {it.partition(":")[2]: it for it in used if it[:1] != ":"},
        }

    def briefing(self) -> list[Note]:
        records, notes = self.session.transcript.live, []
        if not self._briefed or skill_briefing.was_just_compacted(records):
            self._briefed = True
            notes.append(Note(text=skill_briefing.listing(self), topic="skills"))
        if not self._told_of_losses:
            self._told_of_losses = True
            names = (it for it in skill_briefing.variables_in(records) if it not in self._variables)
            if lost := skill_briefing.losses(names, self.own):
                notes.append(Note(text=f"The kernel is new. {lost}"))
        return notes

    def after_cell(self, call: Call | None, reply: Reply) -> tuple[list[Event], list[str]]:
        if reply.lost:
            lost = skill_briefing.losses(sorted(self._variables), self.own)
            self.kernel_replaced()
            self._told_of_losses = True
            return [], [f"{NEW_KERNEL} {lost}".strip()]
        if "skills" not in reply.body:
            return [], []
        report = read_report(reply)
        if call and report.cell is not None:
            self._cell_numbers[call.id] = report.cell
        return self.record(report)

    def end_turn(self) -> list[Event]:
        """Record what changed unseen, through an alias or in a thread."""
        if not (self._unswept and self.session.kernel.greeted):
            return []
        self._unswept = False
        events, notes = self.after_cell(None, self.exchange("sweep"))
        return [*events, *(Notice(text=note, level="warning") for note in notes)]

    def record(self, report: Report) -> tuple[list[Event], list[str]]:
        self._unswept |= report.unswept
        self._variables.update(report.bound)
        self._variables.difference_update(report.deleted)
        entries = [checked(entry, self.versions.get(entry.address)) for entry in report.entries]
        events: list[Event] = [*_changes(self.own, entries)] if entries else []
        notes = report.notes + self.write(entries)
        calls = [RecordedCall(*call) for call in report.calls]
        for address, outcomes in report.outcomes.items():
            if outcomes:
                notes.append(describe_outcomes(address.partition(":")[2], outcomes))
            answered = (it for it in outcomes if it.recorded and not it.got.startswith("raises "))
            calls += [
                RecordedCall(address, it.example, it.got)
                for it in answered
                if it.status != "skipped"
            ]
        if report.bound or report.deleted or report.used or calls:
            used = NamesUsed(
                bound=report.bound, deleted=report.deleted, skills=report.used, calls=calls
            )
            self.session.transcript.append(used)
        return events, notes

    def write(self, entries: list[Entry]) -> list[str]:
        """Append entries to the transcript. Return what the model should know of them."""
        # The kernel sends a change once, so one that a full disk refused is kept for the next try.
        self._unsaved |= {entry.address: entry for entry in entries}
        if not (entries := list(self._unsaved.values())):
            return []
        transcript, own = self.session.transcript, self.own
        version = new_id()
        now = self._last_time = max(time.time(), self._last_time + 1e-5)
        addresses = [entry.address for entry in entries]
        with deferred():
            transcript.append(StateChanging(version=version, time=now, addresses=addresses))
            record = transcript.append(StateChanged(version=version, time=now, entries=entries))
            self._unsaved = {}
            own |= _globals_in([record])
            self.versions |= dict.fromkeys(addresses, version)
            self.index.announce(transcript.path)
        from agent_repl.memory.skill_supply import conflicts

        return [*_unrecordable(entries), *conflicts(self, entries)]

    def exchange(self, op: str, **fields: Any) -> Reply:
        """Ask the kernel for something outside a cell, and wait for it."""
        return self.session.kernel.ask(op, self.session.settings.timeout, **fields)

    def request(self, op: str, **fields: Any) -> Report:
        reply = self.exchange(op, **fields)
        if reply.lost:
            self.kernel_replaced()
        if reply.stopped == "interrupted" and "skills" not in reply.body:
            raise KeyboardInterrupt
        if reply.lost or "error" in reply.body:
            raise Failure(str(reply.body.get("error", f"The kernel was lost: {reply.lost}.")))
        return read_report(reply)

    def variables(self) -> list[tuple[str, str, str]]:
        """The name, the type and a short look at each live variable."""
        if not self.session.kernel.greeted:
            return []
        return self.request("skills", action="variables").variables

    def changes_in(self, records: Sequence[Record]) -> list[SkillChanged]:
        """What these records, the last of the transcript, did to skills."""
        live = self.session.transcript.live
        is_ours = bool(records) and any(record is records[0] for record in live)
        before = _globals_in(live[: len(live) - len(records)]) if is_ours else {}
        return list(_changes(before, list(_globals_in(records).values())))

    def undone(self, records: Sequence[Record]) -> None:
        """Take out of the namespace what these records, which are no longer live, put there."""
        transcript = self.session.transcript
        vars(self).pop("own", None)
        changes = (record for record in records if isinstance(record, StateChanged))
        addresses = list({entry.address for record in changes for entry in record.entries})
        if addresses:
            self.index.announce(transcript.path)
        numbers = (self._cell_numbers.get(getattr(record, "id", "")) for record in records)
        self.revert(addresses, since=min(filter(None, numbers), default=None))
        self._briefed = False

    def revert(self, addresses: list[str], since: int | None = None) -> None:
        """Have the kernel take up what is now in force at these addresses."""
        if self.session.kernel.greeted and (addresses or since):
            for address in addresses:
                self.versions.pop(address, None)
            known = [address for address in self.own if address[0] == ":"]
            self.record(
                self.request("skills", action="revert", changed=addresses, since=since, known=known)
            )

    def kernel_replaced(self) -> None:
        self._variables, self._cell_numbers = set(), {}
        self._unswept = self._told_of_losses = False

    def close(self) -> None:
        if "index" in vars(self):
            self.index.close()

    def absolute(self, address: str) -> str:
        return self.session.transcript.header.id + address if address[:1] == ":" else address

    def relative(self, address: str) -> str:
        return address.removeprefix(self.session.transcript.header.id)


def _globals_in(records: Sequence[Record]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for record in records:
        if isinstance(record, StateChanging):
            found |= {it: found.get(it) or Entry(it) for it in record.addresses if ":#" not in it}
        elif isinstance(record, StateChanged):
            found |= {entry.address: entry for entry in record.entries if ":#" not in entry.address}
    return found


def _changes(before: dict[str, Entry], entries: list[Entry]) -> Iterator[SkillChanged]:
    replaced = {entry.link for entry in entries if entry.address[0] != ":"}
    for entry in entries:
        name = entry.address.partition(":")[2]
        old = before[entry.address].skill if entry.address in before else None
        if entry.skill and entry.skill != old:
            is_new = not old and entry.address[0] == ":" and entry.address not in replaced
            yield SkillChanged(name=name, change="new" if is_new else "changed")
        elif not entry.skill and (old or (entry.gone and entry.problem)):
            yield SkillChanged(name=name, change="forgotten")


def _unrecordable(entries: list[Entry]) -> Iterator[str]:
    holders = {
        it: entry.address for entry in entries if ":#" not in entry.address for it in entry.needs
    }
    for entry in [entry for entry in entries if entry.problem and not entry.gone][:5]:
        name = holders.get(entry.address, entry.address).partition(":")[2]
        name = "Some data" if name.startswith("#") else name
        yield f"{name} {entry.problem}. A skill that needs it will not be restored after a restart."
