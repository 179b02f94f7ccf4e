"""How any part of the agent puts a question to the person who runs it."""

from collections.abc import Callable
from typing import Protocol

from msgspec import Struct

YES_OR_NO = {"yes": "yes", "no": "no"}


class Question(Struct, frozen=True):
    """A choice, or with no `choices` a request for text, which `hidden` keeps off the screen.

    `choices` maps each answer to its label; its first letter selects it, so those must differ.
    `detail` is shown above the question, as `lexer` highlights it. If there is `is_moot`, call it
    several times a second while you wait, and answer None once it is true.
    """

    text: str
    choices: dict[str, str] = {}
    hidden: bool = False
    detail: str = ""
    lexer: str = "text"
    is_moot: Callable[[], bool] | None = None


class User(Protocol):
    """Whoever answers the agent's questions."""

    def ask(self, question: Question) -> str | None:
        """Return the answer, or None if there is nobody to give one."""


class Nobody:
    """The user of a headless run."""

    def ask(self, question: Question) -> str | None:
        return None


def confirm(user: User, text: str, detail: str = "", lexer: str = "text") -> bool:
    return user.ask(Question(text, YES_OR_NO, detail=detail, lexer=lexer)) == "yes"
