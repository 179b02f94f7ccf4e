"""Proposes which of a project's skills to merge and to retire, and does what the user agrees to."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from agent_repl.errors import Failure
from agent_repl.kernel.skills.address import ALL_NAMES, Address
from agent_repl.skills import actions
from agent_repl.skills.book import SkillBook
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.forms import addresses_in
from agent_repl.skills.reports import Outcome
from agent_repl.skills.retention import Census


class Proposal(NamedTuple):
    """Skills to retire, and why. In a merge, `kept` does the work of the one that goes."""

    retired: list[Skill]
    reason: str
    kept: Skill | None = None


def tidy(
    book: SkillBook,
    scheduled: Mapping[Address, str],
    agree: Callable[[Proposal], bool],
    tell: Callable[[str], object] = len,
) -> list[Proposal]:
    """Return those that were agreed to and done. `tell` is told why a likely one is not proposed.

    A skill is never retired for being little used, nor if another skill or a routine uses it.
    `scheduled` names the routines, by the skills that they use.
    """
    done = []
    tidying = _Tidying(book, scheduled, tell)
    for proposal in tidying.proposals():
        if agree(proposal):
            why = f"was merged into {proposal.kept.name}" if proposal.kept else "was retired"
            actions.retire(book, [at for it in proposal.retired for at in tidying.homes(it)], why)
            tidying.gone.update(it.name for it in proposal.retired)
            done.append(proposal)
    return done


class _Tidying:
    """One pass over a project's skills. `gone` are the names that it has retired so far."""

    def __init__(
        self, book: SkillBook, scheduled: Mapping[Address, str], tell: Callable[[str], object]
    ) -> None:
        self._book, self._tell = book, tell
        mine = (it for it in book.catalogue.all() if not it.project)
        self._skills = {it.name: it for it in mine if not it.address.is_from_folder}
        self._users = _users(Census(book.index))
        for address, routine in scheduled.items():
            self._users.setdefault(address, set()).add((routine, ""))
        self.gone: set[str] = set()

    def proposals(self) -> Iterator[Proposal]:
        scratch = {name for name, it in self._skills.items() if it.is_scratch}
        while needed := {it for it in scratch if self._used_by(self._skills[it], scratch)}:
            scratch -= needed
        if scratch:
            reason = "Each is scratch, and no other skill uses it."
            yield Proposal([self._skills[it] for it in sorted(scratch)], reason)
        compared = set()
        for skill in (it for it in self._skills.values() if not it.is_scratch):
            for other in self._book.finder.twins_of(skill):
                pair = frozenset([skill.name, other.name])
                if pair not in compared and other.name in self._skills and not pair & self.gone:
                    compared.add(pair)
                    yield from self._merge(skill, other)
        for skill in self._skills.values():
            if skill.keeps_failing and skill.name not in self.gone:
                yield from self._retirement(skill)

    def homes(self, skill: Skill) -> list[Address]:
        """Every skill of its name in this project, or an older one would take its place."""
        scopes = self._book.catalogue.scopes_with(skill.name, in_project=True)
        return [Address.of(scope, skill.name) for scope in scopes]

    def _used_by(self, skill: Skill, leaving: set[str] | None = None) -> list[str]:
        users = {it for address in self.homes(skill) for it in self._users.get(address, ())}
        left = {skill.name, *self.gone, *(leaving or ())}
        here = self._book.index.project
        return sorted({name for name, project in users if name not in left or project != here})

    def _merge(self, one: Skill, other: Skill) -> Iterator[Proposal]:
        def worth(skill: Skill) -> tuple[bool, int, bool, float]:
            return (
                not skill.keeps_failing,
                skill.calls - skill.failures,
                bool(skill.doc),
                skill.time,
            )

        better, worse = sorted([one, other], key=worth, reverse=True)
        objections = []
        for kept, retired in ((better, worse), (worse, better)):
            if users := self._used_by(retired):
                objections.append(f"{users[0]} uses {retired.name}")
                continue
            try:
                reason = self._compare(kept, retired)
            except Failure as error:
                objections.append(str(error).rstrip("."))
                continue
            yield Proposal([retired], reason, kept)
            return
        why = "; ".join(dict.fromkeys(objections))
        self._tell(f"{one.name} and {other.name} are alike, and both stay: {why}.")

    def _compare(self, kept: Skill, retired: Skill) -> str:
        """The evidence that `kept` can stand for `retired`. Raises `Failure` if it cannot."""
        theirs = actions.run_tests(self._book, retired.name, instead=kept)
        own = actions.run_tests(self._book, kept.name)
        # The one that goes may do less, but must not give another answer.
        reverse = actions.run_tests(self._book, kept.name, instead=retired)
        answered = [it for it in reverse if not it.got.startswith("raises ")]
        for skill, outcomes in ((kept, theirs + own), (retired, answered)):
            for it in outcomes:
                if it.status == "changed":
                    raise Failure(
                        f"for {it.example}, {skill.name} gives {it.got}, not {it.expected}"
                    )
        if not _passed(theirs + answered):
            raise Failure("no example or recorded call could compare them")
        unchecked = sum(it.status == "skipped" for it in theirs + own)
        return (
            f"{kept.name} gives the right result for the examples and recorded calls of both: "
            f"{_passed(theirs)} of {retired.name}'s and {_passed(own)} of its own."
        ) + f" {unchecked} more could not be run." * bool(unchecked)

    def _retirement(self, skill: Skill) -> Iterator[Proposal]:
        try:
            outcomes = actions.run_tests(self._book, skill.name)
        except Failure:  # it does not even come back
            outcomes = []
        if users := self._used_by(skill):
            self._tell(f"{skill.name} keeps failing, but stays: {users[0]} uses it.")
        elif _passed(outcomes) and not any(it.status == "changed" for it in outcomes):
            self._tell(f"{skill.name} keeps failing, but stays: its examples pass.")
        else:
            yield Proposal([skill], f"It keeps failing: {skill.keeps_failing}")


def _passed(outcomes: list[Outcome]) -> int:
    return sum(it.status == "passed" for it in outcomes)


def _users(census: Census) -> dict[Address, set[tuple[str, str]]]:
    """For each address, the name and project of every skill that leads to it, by any route."""
    census.find_current()
    current = {
        address: [it for kept in projects.values() for it in kept]
        for address, projects in census.current.items()
    }
    users: dict[Address, set[tuple[str, str]]] = {}
    for skill in (it for versions in current.values() for it in versions if it.entry.skill):
        reached = addresses_in(skill.entry)
        pending = list(reached)
        for address in pending:
            users.setdefault(address, set()).add((skill.entry.place.name, skill.project))
            others = {at for it in current.get(address, ()) for at in addresses_in(it.entry)}
            if address.name == ALL_NAMES:
                others = {it for it in current if it.scope == address.scope}
            pending += (new := others - reached)
            reached |= new
    return users
