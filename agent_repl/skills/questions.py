"""Answers what a kernel asks about skills."""

from collections.abc import Container
from typing import Any

from msgspec import Struct

from agent_repl.kernel.skills.address import Address
from agent_repl.keys import Keys
from agent_repl.skills.catalogue import Catalogue
from agent_repl.skills.finder import Finder
from agent_repl.skills.folders import SkillFolders
from agent_repl.skills.resolver import Resolver
from agent_repl.skills.supply import Supply


class Questions(Struct, kw_only=True):
    """The host's side of one question, from the kernel of the conversation `here`.

    The kernel writes its own scope as empty. It has the addresses in `held` already, and the model
    has read the skills in `seen`.
    """

    here: str
    resolver: Resolver
    catalogue: Catalogue
    folders: SkillFolders
    keys: Keys
    held: Container[str]
    seen: set[str]
    finder: Finder

    def entries(self, addresses: list[str], anywhere: list[str]) -> list[dict[str, Any]]:
        supply = Supply(self.resolver, self.catalogue, self.keys, self.here, self.held, self.seen)
        return supply.entries(addresses, anywhere)

    def locate(self, name: str, scope: str) -> str:
        return str(self.resolver.index.locate(str(name), scope or self.here).moved(self.here, ""))

    def script(self, name: str) -> dict[str, Any] | None:
        it = self.folders.script(str(name))
        return it and {"source": it.source, "path": str(it.path), "packages": it.packages}

    def search(self, query: str, limit: int) -> list[str]:
        found = self.finder.search(str(query), int(limit))
        return [self.keys.mask(line) for line in self.finder.lines(found)]

    def source(self, name: str) -> tuple[str, list[str]]:
        """With the addresses of the definitions that it shows."""
        from agent_repl.skills.source import source_in_context

        skill = self.catalogue.find(name := str(name))
        if (not skill or skill.address.is_from_folder) and (text := self.folders.source(name)):
            return text, [str(skill.address)] if skill else []
        text, shown = source_in_context(self.catalogue.get(name), self.resolver)
        self.seen.update(shown)
        return text, [str(it.moved(self.here, "")) for it in shown]

    def tests(self, address: str, earlier: str) -> dict[str, Any]:
        """The docstring and the recorded calls of the version that is on record."""
        index = self.resolver.index
        index.refresh(thorough=True)
        addresses = [Address(it).moved("", self.here) for it in (address, earlier)]
        if Address(earlier).is_from_folder:
            docs = [self.catalogue.get(Address(earlier).name).doc]
        else:
            versions = filter(None, map(index.latest, addresses))
            docs = [version.entry.skill.doc for version in versions if version.entry.skill]
        return {"docs": docs[:1], "calls": index.calls(*addresses)}

    def steady_calls(self, address: str, records: list[str]) -> list[tuple[str, str]]:
        skill, *others = (Address(it).moved("", self.here) for it in (address, *records))
        return self.resolver.index.steady_calls(skill, others)
