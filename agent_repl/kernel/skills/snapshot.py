"""What is known of one value at one moment: its pickle, or why there is none."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# A stored value's name ends in "0". With another last digit, it names something about that value.
JOINT = "1"  # the value together with those that share objects with it
UNCHANGED = "2"  # exists if the value was found to equal its last version, and so was not stored
FAILED = "3"  # why the value could not be stored
SAVING = "4"  # never stored: its upload stays open while the value is being saved


def new_name() -> str:
    return os.urandom(12).hex()[:-1] + "0"


def related(name: str, kind: str) -> str:
    return name[:-1] + kind


class Snapshot:
    """A value as it is recorded.

    It has a `form` that fits in an entry, or pickled `data`, or a `problem`, or is `large`: too
    large to pickle after every statement. `made` are the objects that it refers to and does not
    copy, and `mutable` the ids of those that it copies and that other values could share.
    """

    def __init__(self, *, form: dict[str, Any] | None = None, problem: str = "") -> None:
        self.form = form
        self.problem = problem
        self.data: bytes | None = None
        self.digest: str | None = None
        self.large = False
        self.changes_when_read = False  # it holds a defaultdict or an iterator
        self.packages: set[str] = set()  # of the large objects in it
        self.classes: set[type] = set()  # of the objects in it, but for Python's plainest
        self.made: dict[Any, None] = {}
        self.mutable: set[int] = set()
        self.name = ""  # in the store, once it has been sent there
        self.joint = ""  # the name under which it is stored with its mates
        self.background = ""  # "new" or "change", if it was recorded before it was stored
        self.parts: list[Any] = []  # the places whose values it has together, by their numbers
        self.seconds = 0.0

    def copy(self) -> Snapshot:
        """The same value, not yet stored."""
        twin = Snapshot()
        vars(twin).update(vars(self), name="", joint="", background="")
        return twin

    def is_like(self, other: Snapshot) -> bool:
        """Whether the value is known not to have changed between the two."""
        if self.large or other.large:
            return False
        return (self.form, self.data, self.problem) == (other.form, other.data, other.problem)
