"""What the user can do to a skill: test, roll back, forget, edit and export it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from agent_repl.errors import Failure
from agent_repl.events import TurnEnded, TurnStarted
from agent_repl.kernel.skills.address import Address
from agent_repl.memory.skill_records import Entry
from agent_repl.memory.store import new_id
from agent_repl.skills.book import SkillBook
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.forms import rescoped
from agent_repl.skills.reports import Outcome


class Bundle(NamedTuple):
    """A skill as one module. It runs by itself, given its `packages`, unless it calls `helpers`."""

    skill: Skill
    source: str
    modules: list[str]
    packages: list[str]
    helpers: list[str]
    left_out: list[str]  # statements that changed what it uses, and are not in it


def run_tests(book: SkillBook, name: str, instead: Skill | None = None) -> list[Outcome]:
    """With `instead`, that skill answers this one's examples and recorded calls."""
    address = book.relative(book.catalogue.get(name).address)
    other = book.relative(instead.address) if instead else ""
    return book.request("test", address=address, instead=other).outcomes.get(address, [])


def bundle(book: SkillBook, name: str) -> Bundle:
    skill = book.catalogue.get(name)
    made = book.request("export", address=book.relative(skill.address))
    return Bundle(skill, made.source, made.modules, made.packages, made.helpers, made.left_out)


def roll_back(book: SkillBook, name: str, version: int | None = None) -> Skill:
    """Versions count from 1. With none, take the one before, or bring a forgotten skill back."""
    versions = book.catalogue.versions(name)
    current = book.catalogue.find(name)
    if not versions:
        _recorded(book, name)
    own = [it for it in versions if it.project == book.index.project]
    if version is None and own and not book.catalogue.scopes_with(name, in_project=True):
        # If its name now means another project's skill, that one must stay as it is.
        ending = book.index.latest(own[-1].entry.place)
        everywhere = bool(not ending or ending.everywhere)
        _impose(book, [replace(own[-1].entry, base=None)], everywhere=everywhere)
        return book.catalogue.get(name)
    if version is None:
        earlier = [it for it in versions if not current or it.time < current.time]
        if not earlier:
            raise Failure(f"{name} has no earlier version.")
        chosen = earlier[-1]
    elif 1 <= version <= len(versions):
        chosen = versions[version - 1]
    else:
        raise Failure(f"{name} has no version {version}. Its versions are 1 to {len(versions)}.")
    is_recorded = current and not current.address.is_from_folder
    address = current.address if current and is_recorded else chosen.entry.place
    _impose(book, [replace(chosen.entry, address=str(address), base=None)])
    return book.catalogue.get(name)


def forget(book: SkillBook, name: str) -> None:
    _recorded(book, name)
    addresses = [Address.of(scope, name) for scope in book.catalogue.scopes_with(name)]
    _impose(book, [Entry(str(it), gone=True, problem="was forgotten") for it in addresses])


def retire(book: SkillBook, addresses: list[Address], why: str) -> None:
    """Of a copy of another project's skill, only the copy goes."""
    _impose(book, [Entry(str(it), gone=True, problem=why) for it in addresses], everywhere=False)


def redefine(book: SkillBook, name: str, source: str) -> list[str]:
    """Run new source among the skill's own globals. Return what became of its examples."""
    scope = Address(book.relative(_recorded(book, name).address)).scope
    source = book.keys.admit(source, is_code=True).code
    _require_definition(name, source)
    with _own_turn(book):
        reply = book.kernel.ask("run", book.timeout(), code=source, scope=scope)
        _events, notes = book.after_cell(reply)
    if problem := reply.body.get("error") or reply.lost:
        raise Failure(f"The new source of {name} failed.\n{problem}")
    return notes


def _recorded(book: SkillBook, name: str) -> Skill:
    skill = book.catalogue.get(name)
    if skill.address.is_from_folder:
        raise Failure(f"{name} comes from a skill folder. Change or remove it there.")
    return skill


def _require_definition(name: str, source: str) -> None:
    import symtable

    try:
        symbols = symtable.symtable(source, name, "exec").get_symbols()
    except (SyntaxError, ValueError) as error:
        raise Failure(f"The new source is not valid Python: {error}.") from None
    if not any(it.get_name() == name and it.is_assigned() for it in symbols):
        raise Failure(f"The new source does not define {name}.")


def _impose(book: SkillBook, entries: list[Entry], *, everywhere: bool = True) -> None:
    entries = [rescoped(entry, book.transcript().header.id, "") for entry in entries]
    with _own_turn(book):
        book.write(entries, everywhere=everywhere)
        book.revert([entry.address for entry in entries])


@contextmanager
def _own_turn(book: SkillBook) -> Iterator[None]:
    """So that undoing the turn before it does not take the change back too."""
    transcript = book.transcript()
    transcript.append(TurnStarted(turn=new_id(), time=time.time()))
    try:
        yield
    finally:
        transcript.append(TurnEnded(outcome="done"))
        transcript.save()
