"""The records from which skills are restored. `memory/skills.md` describes them."""

from typing import Any

from msgspec import Struct, field

from agent_repl.events import Record
from agent_repl.kernel.skills.address import Address


class Definition(Struct, omit_defaults=True):
    """What makes a global a skill."""

    signature: str
    doc: str
    source: str
    python: str = ""


class Entry(Struct, omit_defaults=True):
    """The state of one global, `SCOPE:NAME`, or of one object or statement, `SCOPE:#ID`.

    It has a `form` that says how it comes back, or a `problem` that keeps it from doing so, or is
    `gone`, or is a `link` to a skill. `base` is the version that it changed. Format 1 has a `value`
    in place of a form.
    """

    address: str
    form: dict[str, Any] = {}
    value: Any = None
    needs: list[str] = []
    uses: list[str] = []
    may_use: list[str] = []
    problem: str | None = None
    gone: bool = False
    link: str | None = None
    skill: Definition | None = None
    files: dict[str, str] = {}
    private: str = ""
    base: str | None = None

    @property
    def place(self) -> Address:
        return Address(self.address)

    @property
    def is_format1(self) -> bool:
        """Whether it is as format 1 wrote it, where a `value` of None is a value too."""
        return not (self.form or self.problem or self.gone or self.link)


class StateChanging(Record, tag="StateChanging"):
    """Comes just before its `StateChanged`, and shows what was lost if that cannot be read."""

    version: str
    time: float
    addresses: list[str]


class StateChanged(Record, tag="StateChanged", omit_defaults=True):
    """New entries. An empty scope in an address is `scope`, or else this conversation.

    They count only in this conversation's project, unless the user made them for `everywhere`.
    """

    version: str
    time: float
    entries: list[Entry]
    scope: str | None = None
    everywhere: bool = False


class RecordedCall(Struct, omit_defaults=True):
    """A call of a skill that had plain arguments and no effects. It is one of the skill's tests.

    One that `is_steady` would have given the same result again at the end of its cell.
    """

    address: str
    source: str
    result: str
    is_steady: bool = False


class NamesUsed(Record, tag="NamesUsed", omit_defaults=True):
    """The skills that a cell called or read. Format 1 lists its variables here too.

    Those in `ran` were called, and each has the error that came out of it, if one did. A record
    with no `time` does not tell them apart.
    """

    skills: list[str] = field(default_factory=list)
    calls: list[RecordedCall] = field(default_factory=list)
    bound: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    ran: dict[str, str] = field(default_factory=dict)
    time: float = 0.0
