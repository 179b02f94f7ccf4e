"""The names under which variables and objects are recorded."""

from __future__ import annotations

import os

# As the name in an address: every global of the scope, and those that a text mentions.
ALL_NAMES, NAMES_IN_TEXT = "*", "?"
SET_UP = "__set_up__"  # the name under which the list of a scope's set-up is recorded
# The globals under which the kernel records a scope's settings and set-up, in either format.
_HIDDEN = """os_environ sys_path decimal_context random numpy_random folder set_up setup duckdb
    lacking modules"""
HIDDEN_NAMES = frozenset(f"__{it}__" for it in _HIDDEN.split())


class Address(str):
    """`SCOPE:NAME` for a global, or `SCOPE:#ID` for an object or a statement.

    A scope is one conversation's globals. It is named by the conversation's id, or is empty for
    the conversation that holds the address, or is `@NAME` for a skill from a folder.
    """

    __slots__ = ()

    @classmethod
    def of(cls, scope: str, name: str) -> Address:
        return cls(f"{scope}:{name}")

    @classmethod
    def new(cls) -> Address:
        """For an object or a statement of this conversation. No other has its name."""
        return cls.of("", f"#{os.urandom(6).hex()}")

    @property
    def scope(self) -> str:
        return self.partition(":")[0]

    @property
    def name(self) -> str:
        return self.partition(":")[2]

    @property
    def is_object(self) -> bool:
        return ":#" in self

    @property
    def is_own(self) -> bool:
        return self.startswith(":")

    @property
    def is_from_folder(self) -> bool:
        return self.startswith("@")

    def moved(self, old: str, new: str) -> Address:
        """The same address, where the scope `old` is called `new`."""
        return Address.of(new, self.name) if self.scope == old else self
