"""The records from which skills are restored. `memory/skills.md` describes them."""

from typing import Any

from msgspec import Struct

from agent_repl.events import Record


class Definition(Struct):
    """What makes a global a skill."""

    signature: str
    doc: str
    source: str


class Entry(Struct, omit_defaults=True):
    """The state of one global, `SCOPE:NAME`, or of one object, `SCOPE:#ID`.

    It has a `value`, or a `problem` that kept it from being recorded, or is `gone`, or is a `link`
    to another conversation's skill. `base` is the version that it changed.
    """

    address: str
    value: Any = None
    needs: list[str] = []
    uses: list[str] = []
    may_use: list[str] = []
    problem: str | None = None
    gone: bool = False
    link: str | None = None
    skill: Definition | None = None
    files: dict[str, str] = {}
    base: str | None = None


class StateChanging(Record, tag="StateChanging"):
    """Comes just before its `StateChanged`, and shows what was lost if that cannot be read."""

    version: str
    time: float
    addresses: list[str]


class StateChanged(Record, tag="StateChanged", omit_defaults=True):
    """New entries. An empty scope in an address is `scope`, or else this conversation."""

    version: str
    time: float
    entries: list[Entry]
    scope: str | None = None


class RecordedCall(Struct):
    """A call of a skill that had plain arguments and no effects. It is one of the skill's tests."""

    address: str
    source: str
    result: str


class NamesUsed(Record, tag="NamesUsed"):
    """The variables that a cell bound or deleted, and the skills that it called or read."""

    bound: list[str]
    deleted: list[str]
    skills: list[str]
    calls: list[RecordedCall]
