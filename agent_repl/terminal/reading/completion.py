"""Completes commands, their arguments, skills and `@path`."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from agent_repl.errors import Failure
from agent_repl.providers import EFFORTS
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.text import printable

if TYPE_CHECKING:
    from agent_repl.settings import Settings

LAST_WORD = re.compile(r"(?:\\ |\S)*\Z")
LAST_NAME = re.compile(r"\w*\Z")
MOST_COMPLETIONS = 200
ACTIONS = {"approve": ("on", "off"), "effort": (*EFFORTS, "default")}
TAKE_PATHS = ("allow", "export")
NameKind = Literal["model", "conversation", "key", "skill", "variable"]


class Completions(Completer):
    """The prompt's completer. Commands and `@` complete as they are typed, the rest on Tab.

    `names` is given a kind and what has been typed, and may return names that do not match.
    """

    def __init__(
        self, settings: Callable[[], "Settings"], names: Callable[[NameKind, str], Iterable[str]]
    ) -> None:
        self._settings = settings
        self._names = names

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        text = document.text_before_cursor
        word = _last(LAST_WORD, text)
        if text == word and word.startswith("/") and "/" not in word[1:]:
            for name, command in COMMANDS.items():
                if name.startswith(word[1:]):
                    yield Completion(f"/{name}", -len(word), display_meta=command.summary)
        elif word.startswith("@"):
            yield from self._paths(word[1:])
        elif complete_event.completion_requested:
            with suppress(Failure):  # the next command that needs the same thing will say why
                yield from self._on_request(text, word)

    def _on_request(self, text: str, word: str) -> Iterable[Completion]:
        name, *before = text[: len(text) - len(word)].split(maxsplit=2) or [""]
        command = name[1:] if name.startswith("/") else None
        if command in ACTIONS and not before:
            return _matching(word, ACTIONS[command])
        if command == "model":
            models = list(self._names("model", word))
            return _matching(word, models) or _matching(word, models, anywhere=True)
        if command in ("resume", "keys"):
            return _matching(
                word, self._names("key" if command == "keys" else "conversation", word)
            )
        if command in TAKE_PATHS or (command != "py" and "/" in word):
            return self._paths(word)
        prefix = _last(LAST_NAME, word)
        if not (prefix or command == "skills"):
            return ()
        names = self._names("skill", prefix)
        if command == "py":
            names = sorted({*names, *self._names("variable", prefix)})
        return _matching(prefix, names)

    def _paths(self, word: str) -> Iterator[Completion]:
        folder, start = os.path.split(word.replace("\\ ", " "))
        typed = len(word.rpartition("/")[2])
        with suppress(OSError, ValueError, Failure):
            directory = self._settings().workspace / os.path.expanduser(folder)
            names = sorted(name for name in os.listdir(directory) if name.startswith(start))
            visible = [name for name in names if start or not name.startswith(".")]
            for name in visible[:MOST_COMPLETIONS]:
                if name.isprintable():
                    shown = name + "/" * os.path.isdir(directory / name)
                    yield Completion(shown.replace(" ", "\\ "), -typed, display=shown)


def _last(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.search(text[-300:])
    return found[0] if found else ""


def _matching(word: str, names: Iterable[str], *, anywhere: bool = False) -> list[Completion]:
    found = [name for name in names if (word in name if anywhere else name.startswith(word))]
    return [Completion(printable(name), -len(word)) for name in found[:MOST_COMPLETIONS]]
