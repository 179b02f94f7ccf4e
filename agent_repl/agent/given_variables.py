"""The environment variables that the user gives code."""

import os
from collections.abc import Callable

from agent_repl.errors import Failure, UsageError
from agent_repl.remembered import Remembered
from agent_repl.settings import check_variable


class GivenVariables:
    """The `env` setting, which `keep` changes. `admit` puts stand-ins in place of credentials.

    The variables are sent to a kernel that is confined already, so none can change how it starts.
    """

    def __init__(
        self,
        entries: Callable[[], tuple[str, ...]],
        keep: Callable[[tuple[str, ...]], None],
        admit: Callable[[str, str], str],
        remembered: Remembered,
    ) -> None:
        self._entries = entries
        self._keep = keep
        self._admit = admit
        self._remembered = remembered
        self._admitted: dict[tuple[str, str], str] = {}

    def names(self) -> list[str]:
        return list(dict.fromkeys(map(_name, self._entries())))

    def for_code(self) -> dict[str, str]:
        """A name with no value, here or in the agent's environment, is left out."""
        found = {}
        for name, has_value, typed in (entry.partition("=") for entry in self._entries()):
            if (value := typed if has_value else os.environ.get(name)) is not None:
                if (name, value) not in self._admitted:
                    self._admitted[name, value] = self._admit(name, _as_text(name, value))
                found[name] = self._admitted[name, value]
        return found

    def give(self, entry: str, *, always: bool = False) -> str:
        """`entry` is NAME or NAME=VALUE. Return what to tell the user."""
        name, has_value, value = check_variable(entry).partition("=")
        if not has_value and name not in os.environ:
            raise UsageError(f"{name} is not set. Give it as {name}=VALUE.")
        _as_text(name, value if has_value else os.environ[name])
        if always and has_value and self._admit(name, value) != value:
            raise UsageError(f"{name} holds a credential. To keep it, use `keys add {name}`.")
        if always:
            self._forget(name)
            self._remembered.add("get", entry)
        self._keep((*(other for other in self._entries() if _name(other) != name), entry))
        return f"Code gets {name} {'in this project' if always else 'until you leave'}."

    def revoke(self, entry: str) -> str:
        if (name := _name(check_variable(entry))) not in self.names():
            raise Failure(f"{name} is not among the variables that code gets. /allow lists them.")
        self._forget(name)
        self._keep(tuple(other for other in self._entries() if _name(other) != name))
        return f"Code no longer gets {name}."

    def _forget(self, name: str) -> None:
        for entry in self._remembered.values("get"):
            if _name(entry) == name:
                self._remembered.remove("get", entry)


def _name(entry: str) -> str:
    return entry.partition("=")[0]


def _as_text(name: str, value: str) -> str:
    try:
        return value.encode().decode()
    except UnicodeEncodeError:
        raise UsageError(f"The value of {name} is not UTF-8 text.") from None
