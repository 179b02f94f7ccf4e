"""The parts of an entry's form that the host reads. The rest is for the kernel alone."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.snapshot import FAILED, JOINT, UNCHANGED, related
from agent_repl.memory.skill_records import Entry


class Reference(Struct):
    """A part of a form that names an address."""

    at: str = ""
    stored: str = ""
    joint: str = ""
    text: str = ""
    package: str = ""
    others: list[str] = []
    crosses: bool = False


class Form(Struct):
    """`memory/skills.md` describes the fields."""

    stored: str = ""
    joint: str = ""
    background: str = ""
    literal: str | None = None
    module: list[str] = []
    imported: list[str] = field(default_factory=list, name="import")
    file: str = ""
    source: str = ""
    kind: str = ""
    doubt: str = ""
    backed: bool = False
    old_inputs: bool = False
    reread: Reference | None = None
    step: Reference | None = None
    inputs: list[Reference] = []
    statements: list[Reference] = []
    quiet: list[Reference] = []


def read_form(entry: Entry) -> Form:
    return msgspec.convert(entry.form, Form)


def value_names(entry: Entry) -> Iterator[str]:
    """Every name under which the store may hold something for it."""
    form = read_form(entry)
    values: list[Form | Reference] = [form, *form.inputs]
    for value in values:
        yield from filter(None, (value.stored, value.joint))
        if value.stored and (form.background or value is not form):
            yield from (related(value.stored, kind) for kind in (JOINT, UNCHANGED, FAILED))


def addresses_in(entry: Entry) -> set[Address]:
    """All that it leads to, by any route."""
    found: set[Address] = set()

    def note(address: str) -> str:
        found.add(Address(address))
        return address

    _with_addresses(entry, note)
    return found - {entry.place}


def rescoped(entry: Entry, old: str, new: str) -> Entry:
    """The entry with one scope's name changed, in all its addresses."""
    return _with_addresses(entry, lambda address: str(Address(address).moved(old, new)))


def _with_addresses(entry: Entry, change: Callable[[str], str]) -> Entry:
    def inside(part: Any) -> Any:
        if isinstance(part, dict):
            return {
                name: change(it) if name == "at" and isinstance(it, str) else inside(it)
                for name, it in part.items()
            }
        return [*map(inside, part)] if isinstance(part, list) else part

    return replace(
        entry,
        address=change(entry.address),
        form=inside(entry.form),
        link=entry.link and change(entry.link),
        needs=[*map(change, entry.needs)],
        uses=[*map(change, entry.uses)],
        may_use=[*map(change, entry.may_use)],
    )
