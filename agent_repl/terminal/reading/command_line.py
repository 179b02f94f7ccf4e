"""Tells a slash command from a message, which may also start with a slash."""

import os
import re

from agent_repl.errors import UsageError
from agent_repl.terminal.commands import COMMANDS, Command

SLASH_WORD = re.compile(r"/([\w?-]*)(?:\s|\Z)")
SHELL_COMMAND = re.compile(r"! *[^\s!?=\[]")  # not "!!!", nor a picture in Markdown
OTHER_NAMES = {"": "help", "?": "help", "quit": "exit", "q": "exit"}
FAREWELLS = ("exit", "quit", "exit()", "quit()")
HABITS = {"clear": "new", "reset": "new", "history": "conversations", "python": "py"}


def parse_command(text: str) -> tuple[Command, list[str]] | None:
    """Return None for a message. Raise `UsageError` for what must be a mistyped command."""
    if text in FAREWELLS:
        return COMMANDS["exit"], []
    if SHELL_COMMAND.match(text):
        return COMMANDS["py"], [f"!{text[1:].lstrip()}"]
    if not (start := SLASH_WORD.match(text)):
        return None
    name, rest = start[1].lower(), text[start.end() :]
    command = COMMANDS.get(name if rest else OTHER_NAMES.get(name, name))
    if command and command.verbatim:
        return command, [rest] if rest.strip() else []
    if "\n" in text or (not command and os.path.lexists("/" + start[1])):
        return None
    if command:
        return command, _split(rest)
    import difflib

    close = [known for known in COMMANDS if known.startswith(name)]
    close = (
        [HABITS[name]] if name in HABITS else close or difflib.get_close_matches(name, COMMANDS, 1)
    )
    if close:
        guesses = " or ".join(f"/{known}" for known in close)
        raise UsageError(f"There is no command /{name}. Did you mean {guesses}?")
    if not rest:
        raise UsageError(f"There is no command /{name}. /help lists them.")
    return None


def _split(arguments: str) -> list[str]:
    import shlex

    try:
        return shlex.split(arguments)
    except ValueError as error:
        raise UsageError(f"{error}. Put a word that has a quote in it in other quotes.") from None
