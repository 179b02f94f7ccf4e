"""Answers a kernel's request for the entries that some names lead to."""

from collections.abc import Container
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from agent_repl.kernel.names import YIELDING_HELPERS
from agent_repl.kernel.skills.address import ALL_NAMES, SET_UP, Address
from agent_repl.keys import Keys
from agent_repl.memory.skill_records import Entry
from agent_repl.skills.forms import read_form, rescoped
from agent_repl.skills.index import Version
from agent_repl.skills.reports import HELD_A_KEY
from agent_repl.skills.resolver import Resolver

if TYPE_CHECKING:
    from agent_repl.skills.catalogue import Catalogue, Skill

Given = dict[str, Any]
LINKS = ("needs", "uses", "may_use", "subclasses")  # format 1 has the last


class Supply:
    """The entries for one request, from the kernel of the conversation `here`.

    The kernel writes its own scope as empty. It has the addresses in `held` already, and the model
    has read the skills in `seen`.
    """

    def __init__(
        self,
        resolver: Resolver,
        catalogue: "Catalogue",
        keys: Keys,
        here: str,
        held: Container[str],
        seen: Container[str],
    ) -> None:
        self._resolver = resolver
        self._catalogue = catalogue
        self._keys = keys
        self._here = here
        self._held = held
        self._seen = seen

    def entries(self, addresses: list[str], anywhere: list[str]) -> list[Given]:
        """A global in `anywhere` that its scope does not have means the skill of that name."""
        found = []
        asked = dict.fromkeys([*addresses, *anywhere])
        pending = list(asked)
        for address in pending:
            if entry := self._entry(Address(address), address in anywhere):
                found.append(entry)
                links = (it for link in LINKS for it in entry.get(link, ()))
                for other in filter(None, (entry.get("link"), *links)):
                    if other not in asked and other not in self._held:
                        asked[other] = None
                        pending.append(other)
        return found

    def _entry(self, address: Address, anywhere: bool) -> Given | None:
        whole = address.moved("", self._here)
        if address.is_from_folder:
            return {
                "address": str(address),
                "form": {"import": [f"skill_{address.name}", address.name]},
            }
        if address.name == ALL_NAMES:
            names = self._resolver.index.globals_of(whole.scope)
            return self._plain(Entry(str(whole), may_use=[*map(str, names)]))
        version = self._resolver.in_force(whole)
        if anywhere and (version is None or version.entry.gone):
            skill = self._catalogue.find(address.name)
            return self._borrowed(whole, skill) if skill else version and self._as_given(version)
        return version and self._as_given(version)

    def _borrowed(self, address: Address, skill: "Skill") -> Given:
        given = self._plain(Entry(str(address), link=str(skill.address)))
        is_helper = skill.name in YIELDING_HELPERS
        if not skill.project:
            note = f"{skill.name} is the user's skill here. The helper is builtins.{skill.name}."
            return given | {"note": note} if is_helper else given
        from agent_repl.skills.standard_names import is_standard

        whose = f"{skill.name} is a skill of another project ({skill.project})"
        if skill.address not in self._seen and (is_helper or is_standard(skill.name)):
            other = "a built-in helper" if is_helper else "a name in Python's library"
            note = f"{whose}, and {other} too. "
            note += f'To use the skill, read it first with skills.source("{skill.name}").'
            return {"address": given["address"], "gone": True, "note": note}
        return given | {"note": f"{whose}. Here it has no data from that project's files or hosts."}

    def _as_given(self, version: Version) -> Given:
        entry, index = version.entry, self._resolver.index
        has_key = not self._keys.is_still_public([entry.form, entry.value])
        if has_key and entry.place.name == SET_UP:  # one statement must not cost all the others
            entry, has_key = replace(entry, form=self._keys.mask_data(entry.form)), False
        if has_key:
            entry = Entry(entry.address, problem=HELD_A_KEY, skill=entry.skill)
        elif version.project != index.project:
            entry = _for_another_project(entry)
        given = self._plain(entry) | {"time": version.time, "version": version.id}
        if "format1" in entry.form:
            from agent_repl.skills.format1.lookups import companions

            for kind, others in companions(entry, self._resolver).items():
                given[kind] = [str(it.moved(self._here, "")) for it in others]
        if remark := self._resolver.remarks.get(entry.place):
            given["remark"] = remark
        if rival := index.rival(version):
            given["note"] = conflict_text(index.name_for(entry.place), rival, version)
        return given

    def _plain(self, entry: Entry) -> Given:
        plain: Given = msgspec.to_builtins(rescoped(replace(entry, base=None), self._here, ""))
        return plain


def conflict_text(name: str, rival: Version, winner: Version) -> str:
    return (
        f"{name} was changed by two conversations at once: "
        f"the change by {winner.conversation} is kept, and that by {rival.conversation} is lost."
    )


def _for_another_project(entry: Entry) -> Entry:
    """Without the set-up that would change that project's results, or data that may be private."""
    form = dict(entry.form)
    if form.get("background"):  # what was stored with it in the background was not looked into
        form.pop("with", None)
    form.pop("linked", None)
    if quiet := read_form(entry).quiet:  # the text of one may have a part of that project's work
        told = (it for it in quiet if it.text and it.package)
        packages = sorted({name for it in told for name in (it.package, *it.others)})
        form["quiet"] = [{"text": f"# a setting of {it}", "package": it} for it in packages]
    if statements := read_form(entry).statements:
        form["statements"] = [
            {"text": it.text, "package": it.package, "others": it.others}
            | ({"at": it.at} if it.crosses else {})
            for it in statements
        ]
    return replace(entry, form=form)
