"""Answers what a kernel asks about skills. Addresses are as the kernel writes them."""

from typing import TYPE_CHECKING, Any

from agent_repl.kernel.skills.address import Address
from agent_repl.skills.resolver import Resolver
from agent_repl.skills.supply import Supply

if TYPE_CHECKING:
    from agent_repl.skills.book import SkillBook


def entries(book: "SkillBook", addresses: list[str], anywhere: list[str]) -> list[dict[str, Any]]:
    resolver, here = Resolver(book.index, book.values, waits=True), book.transcript().header.id
    supply = Supply(resolver, book.catalogue, book.keys, here, book.versions, book.seen)
    return supply.entries(addresses, anywhere)


def locate(book: "SkillBook", name: str, scope: str) -> str:
    book.index.refresh()
    return book.relative(book.index.locate(str(name), scope or book.transcript().header.id))


def script(book: "SkillBook", name: str) -> dict[str, Any] | None:
    found = book.folders.script(str(name))
    return found and {"source": found.source, "path": str(found.path), "packages": found.packages}


def search(book: "SkillBook", query: str, limit: int) -> list[str]:
    skills = book.catalogue.search(str(query), limit)
    names = {skill.name for skill in skills}
    folders = book.folders.search(str(query), limit)
    others = [it.line() for it in folders if not (it.script and it.script.name in names)]
    room = max(limit - len(others), (limit + 1) // 2)
    return [*book.lines(skills[:room]), *others][:limit]


def source(book: "SkillBook", name: str) -> tuple[str, list[str]]:
    """With the addresses of the definitions that it shows."""
    from agent_repl.skills.source import source_in_context

    skill = book.catalogue.find(name := str(name))
    if (not skill or skill.address.is_from_folder) and (text := book.folders.source(name)):
        return text, [str(skill.address)] if skill else []
    text, shown = source_in_context(book.catalogue.get(name), Resolver(book.index, book.values))
    book.seen.update(shown)
    return text, [*map(book.relative, shown)]


def tests(book: "SkillBook", address: str, earlier: str) -> dict[str, Any]:
    """The docstring and the recorded calls of the version that is on record."""
    book.index.refresh(thorough=True)
    addresses = [book.absolute(it) for it in (address, earlier)]
    if Address(earlier).is_from_folder:
        docs = [book.catalogue.get(Address(earlier).name).doc]
    else:
        versions = filter(None, map(book.index.latest, addresses))
        docs = [version.entry.skill.doc for version in versions if version.entry.skill]
    return {"docs": docs[:1], "calls": book.index.calls(*addresses)}
