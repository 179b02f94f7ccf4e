"""`/diff`: shows what the last turn did to files."""

import sys
from typing import TYPE_CHECKING

from agent_repl.agent.latest import records_to_diff
from agent_repl.agent.undo import patch_of
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.terminal.drawing.style import Style, paint

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.terminal.screen import Screen

STYLES: dict[str, Style] = {"+": "green", "-": "red", "@": "cyan", " ": "", "\\": "dim"}
PARSER = CommandParser(prog="diff", description="Show the last turn's changes to files.")


def show(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    PARSER.parse_args(words)
    _show(screen, agent.diff())


def show_in_folder(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    """From the shell: this folder's last turn, even if its conversation is open elsewhere."""
    PARSER.parse_args(words)
    session = agent.session
    _show(screen, patch_of(records_to_diff(session.store, session.folder), session.watcher))


def _show(screen: "Screen", patch: str) -> None:
    if not patch:
        (screen.note if sys.stdout.isatty() else screen.warn)("The last turn changed no files.")
    elif sys.stdout.isatty():
        from agent_repl.terminal.drawing.highlight import literal

        lines, in_header = [], False
        for line in patch.replace("\r\n", "\n").removesuffix("\n").split("\n"):
            in_header = line.startswith("diff ") or (in_header and not line.startswith("@"))
            style = "bold" if in_header else STYLES.get(line[0], "dim")
            lines.append(paint(literal(line.replace("\r", "\\r")), style))
        screen.write(lines)
    else:  # a file or a pipe gets a patch that applies
        sys.stdout.flush()
        sys.stdout.buffer.write(patch.encode())
        sys.stdout.buffer.flush()
