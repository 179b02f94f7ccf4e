"""What the user can do to a skill: test, roll back, forget, edit, export and keep it."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from agent_repl.errors import Failure
from agent_repl.events import Record, TurnEnded, TurnStarted
from agent_repl.memory.catalogue import Skill
from agent_repl.memory.format import live_records, read_transcript
from agent_repl.memory.skill_index import rescoped
from agent_repl.memory.skill_records import Entry, StateChanged
from agent_repl.memory.skill_reports import Outcome
from agent_repl.memory.store import Store, new_id

if TYPE_CHECKING:
    from agent_repl.agent.session import Session


class Bundle(NamedTuple):
    """`source` runs by itself, given its `packages`, unless it calls some of the `helpers`."""

    skill: Skill
    source: str
    modules: list[str]
    packages: list[str]
    helpers: list[str]


def run_tests(session: "Session", name: str) -> list[Outcome]:
    book = session.skills
    address = book.relative(book.catalogue.get(name).address)
    return book.request("skills", action="test", address=address).outcomes.get(address, [])


def bundle(session: "Session", name: str) -> Bundle:
    book = session.skills
    skill = book.catalogue.get(name)
    made = book.request("skills", action="export", address=book.relative(skill.address))
    return Bundle(skill, made.source, made.modules, made.packages, made.helpers)


def roll_back(session: "Session", name: str, version: int | None = None) -> Skill:
    """Versions count from 1. With none, take the one before, or bring a forgotten skill back."""
    book = session.skills
    versions = book.catalogue.versions(name)
    current = book.catalogue.find(name)
    if not versions:
        _recorded(session, name)
    if version is None:
        earlier = [it for it in versions if not current or it.time < current.time]
        if not earlier:
            raise Failure(f"{name} has no earlier version.")
        chosen = earlier[-1]
    elif 1 <= version <= len(versions):
        chosen = versions[version - 1]
    else:
        raise Failure(f"{name} has no version {version}. Its versions are 1 to {len(versions)}.")
    is_recorded = current and not current.scope.startswith("@")
    address = current.address if current and is_recorded else chosen.entry.address
    _impose(session, [replace(chosen.entry, address=address, base=None)])
    return book.catalogue.get(name)


def forget(session: "Session", name: str) -> None:
    _recorded(session, name)
    addresses = [f"{scope}:{name}" for scope in session.skills.catalogue.scopes_with(name)]
    _impose(session, [Entry(it, gone=True, problem="was forgotten") for it in addresses])


def redefine(session: "Session", name: str, source: str) -> list[str]:
    """Run new source among the skill's own globals. Return what became of its examples."""
    book = session.skills
    scope = book.relative(_recorded(session, name).address).partition(":")[0]
    source = session.keys.admit(source, is_code=True).code
    _require_definition(name, source)
    with _own_turn(session):
        reply = book.exchange("run", code=source, scope=scope)
        _events, notes = book.after_cell(None, reply)
        if scope:  # the name may be live here too, as the old skill
            book.revert([f"{scope}:{name}"])
    if problem := reply.body.get("error") or reply.lost:
        raise Failure(f"The new source of {name} failed.\n{problem}")
    return notes


def carry_over(store: Store, conversation: str) -> None:
    """Copy a conversation's skills, and nothing else, to a transcript that outlives it."""
    path = store.find(conversation)
    header, records, _damaged = read_transcript(path)
    changes: list[Record] = [
        replace(record, scope=record.scope or header.id)
        for record in live_records(records)
        if isinstance(record, StateChanged)
    ]
    if changes:
        kept = store.fork(replace(header, kind="api"), changes)
        try:
            kept.save()
            os.utime(kept.path, (header.created, header.created))  # it is not one to continue
        finally:
            kept.close()


def _recorded(session: "Session", name: str) -> Skill:
    skill = session.skills.catalogue.get(name)
    if skill.scope.startswith("@"):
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


def _impose(session: "Session", entries: list[Entry]) -> None:
    book = session.skills
    entries = [rescoped(entry, session.transcript.header.id, "") for entry in entries]
    with _own_turn(session):
        book.write(entries)
        book.revert([entry.address for entry in entries])


@contextmanager
def _own_turn(session: "Session") -> Iterator[None]:
    """So that undoing the turn before it does not take the change back too."""
    transcript = session.transcript
    transcript.append(TurnStarted(turn=new_id(), time=time.time()))
    try:
        yield
    finally:
        transcript.append(TurnEnded(outcome="done"))
        transcript.save()
