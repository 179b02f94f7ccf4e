"""Parses a command's words, alike for `/skills ...` and `agent-repl skills ...`."""

import argparse
from typing import NoReturn

from agent_repl.errors import UsageError


class HelpShown(Exception):
    """The user asked for `--help`, so the command has nothing more to do."""


class CommandParser(argparse.ArgumentParser):
    """An argument parser that raises instead of exiting, since the process may be a REPL."""

    def parse_with_default(self, action: str, words: list[str]) -> argparse.Namespace:
        """With no action named, as in `skills` or `skills --all`, take this one."""
        unnamed = not words or (words[0].startswith("-") and words[0] not in ("-h", "--help"))
        return self.parse_args([action, *words] if unnamed else words)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n{self.format_usage().rstrip()}")

    def exit(self, status: int = 0, message: str | None = None) -> NoReturn:
        raise HelpShown
