"""Which entry counts at an address, and whether this project may have it."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.snapshot import FAILED, SAVING, UNCHANGED, related
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.forms import read_form
from agent_repl.skills.index import SkillIndex, Version

if TYPE_CHECKING:
    from agent_repl.memory.values import ValueStore

LONGEST_SAVE = 600.0
UNFINISHED = "was still being stored when its kernel ended"
FELL_BACK = "as it was before its last cell, which was still being stored when the kernel ended"


class Resolver:
    """A view of the entries in force, fixed for one request. Addresses spell their scopes out.

    `remarks` qualify some of those answers. Unless it `waits`, a value that is still being stored
    is taken to be there.
    """

    def __init__(
        self, index: SkillIndex, values: Callable[[], "ValueStore"], *, waits: bool = False
    ) -> None:
        self.index = index
        self.values = values
        self.remarks: dict[Address, str] = {}
        self._waits = waits
        self._found: dict[Address, Version | None] = {}
        index.refresh()

    def in_force(self, address: Address) -> Version | None:
        """A link leads straight to a skill, or is replaced by the last skill that it led to."""
        if address not in self._found:
            version = self._stored(address)
            version = self._followed(version) if version and version.entry.link else version
            if version and version.entry.form.get("format1", {}).get("visitor"):
                from agent_repl.skills.format1.visitors import with_origin

                version = with_origin(version, self.index)
            self._found[address] = version and self._for_this_project(version)
        return self._found[address]

    def _stored(self, address: Address) -> Version | None:
        """An entry that was written before its value counts only if that was then stored."""
        unfinished = None
        for version in self.index.versions(address):
            if "background" not in version.entry.form or self._has_value(version):
                if unfinished:
                    self.remarks[address] = FELL_BACK
                return version
            form = read_form(version.entry)
            if self.values().has(related(form.stored, FAILED)):
                return _with_problem(version, "could not be stored")
            if not self.values().has(related(form.stored, UNCHANGED)):
                unfinished = unfinished or version
                if form.background == "new":
                    break
        return unfinished and _with_problem(unfinished, UNFINISHED)

    def _has_value(self, version: Version) -> bool:
        form, values = read_form(version.entry), self.values()
        if not values.has_settled(related(form.stored, SAVING), LONGEST_SAVE * self._waits):
            return True
        if values.has(related(form.stored, UNCHANGED)):
            return False
        return values.has(form.stored) or values.has(form.joint)

    def _followed(self, link: Version) -> Version:
        target, seen = link, {link.entry.place}
        while (address := Address(target.entry.link or "")) and not address.is_from_folder:
            found = None if address in seen else self._stored(address)
            seen.add(address)
            if not found or not (found.entry.link or found.entry.skill or found.entry.problem):
                return self._last_skill(link, address)
            target = found
        return link._replace(
            entry=replace(link.entry, link=target.entry.link or target.entry.address)
        )

    def _last_skill(self, link: Version, address: Address) -> Version:
        """Its maker has deleted or rebound it, which must not break others' skills."""
        versions = (*self.index.versions(link.entry.place), *self.index.versions(address))
        if found := max(
            (it for it in versions if it.entry.skill), key=lambda it: it.time, default=None
        ):
            return found._replace(entry=replace(found.entry, address=link.entry.address, base=None))
        return _with_problem(link, "was defined in a conversation that is deleted or undone")

    def _for_this_project(self, version: Version) -> Version:
        entry = version.entry
        if version.project == self.index.project or not entry.private:
            return version
        return _with_problem(version, f"{entry.private} in another project ({version.project})")


def _with_problem(version: Version, problem: str) -> Version:
    entry = version.entry
    return version._replace(entry=Entry(entry.address, problem=problem, skill=entry.skill))
