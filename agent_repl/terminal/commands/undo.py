"""`/undo`, `/redo` and `/retry`: show what the agent plans to do, and ask."""

import argparse
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from agent_repl.agent.latest import open_to_redo, open_to_undo
from agent_repl.agent.undo import UndoReport, opening
from agent_repl.errors import Failure, UsageError
from agent_repl.events import CellStarted
from agent_repl.safe_files import shown_path
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.user import Question

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.terminal.screen import Screen

MOST_LINES = 30
WHAT = "messages, skills and changes to files"


def undo(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    _undo(agent, screen, _parse("undo", words))


def undo_in_folder(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    """From the shell: this folder's last turn, whichever conversation it is in."""
    options = _parse("undo", words)
    agent.switch(open_to_undo)
    _undo(agent, screen, options)


def redo(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    _redo(agent, screen, _parse("redo", words))


def redo_in_folder(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    options = _parse("redo", words)
    halfway = agent.session.watcher.checkpoints.halfway_turns()
    agent.switch(partial(open_to_redo, turn=options.turn, halfway=halfway))
    _redo(agent, screen, options)


def retry(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    options = _parse("retry", words)
    first = opening(agent.session.transcript.last_turn())
    if first is None:
        raise Failure("There is no turn to retry.")
    if _undo(agent, screen, options):
        again = agent.eval(first.code) if isinstance(first, CellStarted) else agent.resend(first)
        from agent_repl.terminal.conversing import converse

        converse(agent, screen, again)


def _parse(command: str, words: list[str]) -> argparse.Namespace:
    description = {
        "undo": f"Take back the last turn's {WHAT}.",
        "retry": f"Take back the last turn's {WHAT}, and ask again.",
        "redo": f"Take back the last undo: bring back that turn's {WHAT}.",
    }
    parser = CommandParser(prog=command, description=description[command])
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    if command == "redo":
        parser.add_argument("turn", nargs="?", default="", help="the id of another undone turn")
        parser.add_argument("--all", action="store_true", help="also replace files edited since")
    else:
        doubtful = "also take back the changes that may not be code's"
        parser.add_argument("--all", action="store_true", help=doubtful)
        parser.add_argument("--discard", action="store_true", help="keep no copies for redo")
    return parser.parse_args(words)


def _undo(agent: "Agent", screen: "Screen", options: argparse.Namespace) -> bool:
    review = None if options.yes else partial(_review, screen)
    report = agent.undo(everything=options.all, discard=options.discard, review=review)
    _show_outcome(screen, report, with_plan=options.yes)
    if options.yes and report.doubtful:
        screen.note("To take back the doubtful changes too: redo, and then undo --all.")
    return report.done


def _redo(agent: "Agent", screen: "Screen", options: argparse.Namespace) -> None:
    review = None if options.yes else partial(_review, screen)
    report = agent.redo(options.turn, everything=options.all, review=review)
    _show_outcome(screen, report, with_plan=options.yes)


def _review(screen: "Screen", report: UndoReport) -> str | None:
    _show_plan(screen, report)
    if not screen.interactive:
        raise UsageError("Nothing was changed: there is no terminal to ask. Add --yes to go ahead.")
    offer = {"all": "all, with the doubtful changes"} if report.doubtful else {}
    choices = {"yes": "yes", **offer, "no": "no"}
    return screen.ask(Question(f"{report.action.title()} this turn?", choices))


def _show_plan(screen: "Screen", report: UndoReport) -> None:
    is_undo = report.action == "undo"
    screen.say(f"{'Last' if is_undo else 'Undone'} turn: {report.opening}")
    sections = {
        f"{report.action.title()} will:": report.steps,
        "Left as they are:": _with_reasons(report.left),
        "Doubtful, so left unless you ask for --all:": _with_reasons(report.doubtful),
        f"Cannot be {'taken' if is_undo else 'brought'} back:": report.lasting,
        "Or bring back another in its place:": [
            f"redo {turn}  {text}" for turn, text in report.alternatives.items()
        ],
    }
    for title, lines in sections.items():
        _section(screen, title, lines)


def _show_outcome(screen: "Screen", report: UndoReport, *, with_plan: bool) -> None:
    if with_plan:
        _show_plan(screen, report)
    if not report.done:
        screen.note("Nothing was changed.")
        return
    verb, done = ("take", "Undone.") if report.action == "undo" else ("bring", "Redone.")
    for path, reason in report.missed.items():
        screen.warn(f"Could not {verb} back {shown_path(path)}: {reason}.")
    screen.say(done)


def _with_reasons(paths: dict[str, str]) -> list[str]:
    return [f"{shown_path(path)}: {reason}" for path, reason in sorted(paths.items())]


def _section(screen: "Screen", title: str, lines: Sequence[str]) -> None:
    if lines:
        more = [f"and {len(lines) - MOST_LINES:,} more"] if len(lines) > MOST_LINES else []
        screen.say("\n  ".join([title, *lines[:MOST_LINES], *more]))
