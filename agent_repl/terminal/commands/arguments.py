"""Parses a command's words, alike for `/skills ...` and `agent-repl skills ...`."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from agent_repl.errors import UsageError


class HelpShown(Exception):
    """The user asked for `--help`, so the command has nothing more to do."""


class CommandParser(argparse.ArgumentParser):
    """An argument parser that raises instead of exiting, since the process may be a REPL."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown


class Actions:
    """The parser of a command that has actions, as `skills` has `show`. The default is `list`."""

    def __init__(self, command: str, description: str) -> None:
        self._parser = CommandParser(command, description=description)
        self._actions = self._parser.add_subparsers(
            title="actions", metavar="ACTION", required=True
        )

    def add(
        self, name: str, handler: Callable[..., None], summary: str, *, named: bool = False
    ) -> Callable[..., Any]:
        """Return the action's `add_argument`. If it is `named`, its first argument is NAME."""
        action = self._actions.add_parser(name, help=summary, description=summary)
        action.set_defaults(handler=handler)
        if named:
            action.add_argument("name", metavar="NAME")
        return action.add_argument

    def parse(self, words: list[str]) -> argparse.Namespace:
        """The result's `handler` is that of the action."""
        unnamed = not words or (words[0].startswith("-") and words[0] not in ("-h", "--help"))
        return self._parser.parse_args(["list", *words] if unnamed else words)
