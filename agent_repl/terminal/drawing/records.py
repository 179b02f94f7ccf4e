"""How messages and results look, alike when they happen and when a conversation is continued."""

from pathlib import Path

from agent_repl.events import CellResult, Image, SkillChanged, Source, TurnEnded
from agent_repl.terminal.drawing.style import INDENT, PROMPT, Style, counted, link, paint
from agent_repl.terminal.drawing.wrapping import marked, wrapped
from agent_repl.terminal.text import printable

ECHOED_LINES = 60
SHOWN_AT_EACH_END = 4_000
ECHOED_CHARACTERS = 6_000
SKILL_NEWS = {"new": "New skill", "changed": "Changed skill", "forgotten": "Forgot skill"}


def message_lines(text: str, most_lines: int = ECHOED_LINES) -> list[str]:
    shown = "\n".join(text[:ECHOED_CHARACTERS].split("\n")[:most_lines])
    first, *others = wrapped(shown, "bold", INDENT)
    lines = [paint(PROMPT, "cyan") + first.removeprefix(INDENT), *others]
    if len(text) > len(shown):
        lines.append(paint(f"{INDENT}… {counted(len(text) - len(shown), 'more character')}", "dim"))
    return lines


def result_lines(result: CellResult) -> list[str]:
    """All of a result but its output and its pictures."""
    return [
        *indented(_ends_of(result.value or "")),
        *_error_lines(result),
        *(line for note in result.notes for line in marked("!", note, margin=INDENT)),
        *map(_source_line, result.sources),
    ]


def picture_line(image: Image) -> str:
    return INDENT + link(Path(image.path).absolute().as_uri())


def skill_line(event: SkillChanged) -> str:
    news = paint(f"✦ {SKILL_NEWS[event.change]}:", "green")
    return f"{INDENT}{news} {paint(printable(event.name), 'bold')}"


def ending_lines(ended: TurnEnded) -> list[str]:
    if not ended.message:
        return []
    return (
        wrapped(ended.message, "red") if ended.outcome == "failed" else marked("!", ended.message)
    )


def indented(text: str | None) -> list[str]:
    return [INDENT + line for line in printable(text or "").splitlines()]


def _ends_of(text: str) -> str:
    """The model reads more of a result than a user wants to scroll through."""
    if (cut := len(text) - 2 * SHOWN_AT_EACH_END) <= 200:
        return text
    return f"{text[:SHOWN_AT_EACH_END]}\n[{cut:,} characters cut]\n{text[-SHOWN_AT_EACH_END:]}"


def _error_lines(result: CellResult) -> list[str]:
    """A traceback's frames are dim, so that the error itself stands out."""
    style: Style = "" if result.status in ("interrupted", "refused") else "red"
    return [
        INDENT + paint(line, "dim" if line.startswith(("  ", "Traceback (")) else style)
        for line in printable(_ends_of(result.error or "")).splitlines()
    ]


def _source_line(source: Source) -> str:
    title = " ".join(printable(source.title).split())
    return f"{INDENT}{paint('↗', 'dim')} {title}{' ' if title else ''}{link(source.url)}"
