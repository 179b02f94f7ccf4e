"""Puts a question to the user. Only what is typed after it appears can answer it."""

import sys
import time

from agent_repl.terminal.drawing.canvas import Canvas
from agent_repl.terminal.drawing.style import INDENT, paint
from agent_repl.terminal.drawing.wrapping import marked
from agent_repl.terminal.reading.keyboard import Keyboard
from agent_repl.terminal.reading.plain_input import read_line
from agent_repl.terminal.text import printable
from agent_repl.user import Question

TYPING_PAUSE = 1.0


def put_question(
    canvas: Canvas, keyboard: Keyboard, question: Question, *, show_detail: bool
) -> str | None:
    def show(lines: list[str]) -> None:
        if sys.stdout.isatty():
            canvas.add(lines)
        else:
            print(*lines, sep="\n", file=sys.stderr)

    _let_typing_end(keyboard)
    if question.detail and show_detail:
        from agent_repl.terminal.drawing.highlight import highlighted

        show([INDENT + line for line in highlighted(question.detail, question.lexer)])
    show(marked("?", question.text, "bold"))
    try:
        if not question.choices:
            label = "Hidden" if question.hidden else "Answer"
            return read_line(keyboard, f"{INDENT}{label}: ", hidden=question.hidden).strip()
        labels = {name: printable(label) for name, label in question.choices.items()}
        show([f"{INDENT}{paint(name[0], 'cyan')}  {label}" for name, label in _long(labels)])
        answer = _choose(keyboard, labels, question)
    except EOFError:
        if question.is_moot:
            show([paint(f"{INDENT}→ no answer needed", "dim")])
        return None
    show([paint(f"{INDENT}→ {labels[answer]}", "dim")])
    return answer


def _long(labels: dict[str, str]) -> list[tuple[str, str]]:
    """Choices that their names explain need no list."""
    return [] if all(name == label for name, label in labels.items()) else list(labels.items())


def _choose(keyboard: Keyboard, labels: dict[str, str], question: Question) -> str:
    offer = "/".join(name[0] if _long(labels) else name for name in labels)
    prompt = f"{INDENT}{offer}: "
    while True:
        typed = read_line(keyboard, prompt, is_moot=question.is_moot).strip().lower()
        for name, label in labels.items():
            if typed and (name.lower().startswith(typed) or typed == label.lower()):
                return name
        prompt = f"{INDENT}Type {offer}, then Enter: "


def _let_typing_end(keyboard: Keyboard) -> None:
    """Someone in mid-sentence is writing their next message, not an answer."""
    keyboard.collect()
    while keyboard.ahead and time.monotonic() < keyboard.last_typed + TYPING_PAUSE:
        time.sleep(0.05)
        keyboard.collect()
