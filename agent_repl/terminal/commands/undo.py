"""`/undo` and `/retry`: show what taking back the last turn would do, then do it."""

import argparse
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.errors import Failure, UsageError
from agent_repl.events import (
    CellStarted,
    Irreversible,
    Record,
    TurnStarted,
    TurnUndone,
    UserMessage,
)
from agent_repl.interrupts import deferred
from agent_repl.memory.format import live_records, read_transcript
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import InUse, Transcript
from agent_repl.safe_files import printable
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.user import Question
from agent_repl.workspace.changes import TurnChanges
from agent_repl.workspace.plan import Change, Plan, is_cache, repository_of
from agent_repl.workspace.restore import restore
from agent_repl.workspace.scan import TooLarge
from agent_repl.workspace.snapshot import Camera

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.agent.session import Session
    from agent_repl.terminal.screen import Screen

MOST_LINES = 30
NOTHING = "There is no turn to undo."
DEEDS = {"request": "sent", "package": "installed", "function": "called"}
SKILL_VERBS = {"new": "remove", "changed": "restore", "forgotten": "bring back"}


def undo(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    _take_back(agent.session, screen, _parse("undo", words))


def undo_in_folder(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    """From the shell: this folder's last turn, whichever conversation it is in."""
    options = _parse("undo", words)
    agent.switch(_open_with_last_turn)
    _take_back(agent.session, screen, options)


def retry(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    options = _parse("retry", words)
    opening = _opening(agent.session.transcript.last_turn())
    if opening is None:
        raise Failure("There is no turn to retry.")
    if not _take_back(agent.session, screen, options):
        return
    if isinstance(opening, CellStarted):
        screen.play(agent.eval(opening.code), agent.cancel)
    else:
        screen.play(agent.resend(opening), agent.cancel)


def _parse(command: str, words: list[str]) -> argparse.Namespace:
    again = ", and ask again" if command == "retry" else ""
    parser = CommandParser(
        prog=command,
        description=f"Take back the last turn's messages, skills and changes to files{again}.",
    )
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask first")
    parser.add_argument(
        "--all", action="store_true", help="also take back the changes that may not be the turn's"
    )
    return parser.parse_args(words)


def _take_back(session: "Session", screen: "Screen", options: argparse.Namespace) -> bool:
    records = session.transcript.last_turn()
    if not records:
        raise Failure(NOTHING)
    started = records[0]
    assert isinstance(started, TurnStarted)
    with ExitStack() as stack:
        ran_code = any(isinstance(record, CellStarted) for record in records)
        history = _history(session, started.turn, stack) if ran_code else TurnChanges(began=0)
        everything: bool = options.all
        while True:
            plan = None
            if history and history.steps:
                plan = Plan(session.watcher.checkpoints.vault, history, everything=everything)
            _preview(session, screen, records, history, plan)
            answer = "yes" if options.yes else _ask(screen, plan)
            if answer != "all":
                break
            everything = True
        if answer != "yes":
            screen.note("Nothing was changed.")
            return False
        missed = plan.narrow() if plan and not options.yes else {}
        with deferred():
            missed |= restore(session.watcher.checkpoints.vault, plan) if plan else {}
            session.transcript.append(TurnUndone(turn=started.turn))
            session.transcript.save()
    session.watcher.protected_files.forget()
    session.skills.undone(records)
    for path, reason in missed.items():
        screen.warn(f"Could not take back {printable(path)}: {reason}.")
    screen.say("Undone.")
    return True


def _history(session: "Session", turn: str, stack: ExitStack) -> TurnChanges | None:
    """Its copies are safe from pruning until the stack closes."""
    session.watcher.checkpoints.end_turn()  # on a full disk, the turn may never have been ended
    vault = session.watcher.checkpoints.vault
    try:
        if not vault.running.exists():
            return None
        stack.enter_context(vault.locked())
        name = vault.find(turn)
        return vault.whole_history(name, Camera(vault.root, vault.copies)) if name else None
    except BlockingIOError:
        raise Failure("That turn is still running in another agent-repl.") from None
    except (OSError, TooLarge) as error:
        raise Failure(f"Cannot use the checkpoints in {vault.directory}: {error}.") from None


def _ask(screen: "Screen", plan: Plan | None) -> str | None:
    if not screen.interactive:
        raise UsageError("Nothing was changed: there is no terminal to ask. Add --yes to go ahead.")
    offer = {"all": "all, with the doubtful changes"} if plan and plan.doubtful else {}
    return screen.ask(Question("Undo this turn?", {"yes": "yes", **offer, "no": "no"}))


def _preview(
    session: "Session",
    screen: "Screen",
    records: list[Record],
    history: TurnChanges | None,
    plan: Plan | None,
) -> None:
    screen.say(f"Last turn: {_summary(_opening(records))}")
    changes = ["drop its messages and variables"] + [
        f"{SKILL_VERBS[skill.change]} skill {skill.name}"
        for skill in session.skills.changes_in(records)
    ]
    lasting = [
        f"{DEEDS[record.kind]} {record.what}"
        for record in records
        if isinstance(record, Irreversible)
    ]
    _section(screen, "Undo will:", changes + _describe(plan.changes if plan else {}))
    if plan:
        _section(screen, "Left as they are:", _with_reasons(plan.left))
        _section(
            screen, "Doubtful, so left unless you ask for --all:", _with_reasons(plan.doubtful)
        )
    if history is None:
        lasting.append("any change to files: this turn has no checkpoint in this workspace")
    else:
        folders = [os.fsdecode(path) for path in (*history.outside, *history.skipped)]
        if unwatched := [printable(path) for path in folders if not is_cache(path)]:
            more = f" and {len(unwatched) - 5:,} more" if len(unwatched) > 5 else ""
            lasting.append(f"any change in {', '.join(unwatched[:5])}{more}")
    _section(screen, "Cannot be taken back:", lasting)


def _describe(changes: dict[str, Change]) -> list[str]:
    """A repository, or a folder that comes or goes whole, takes one line."""
    inside: Counter[str] = Counter()
    top_of: dict[str, str] = {}
    for path, change in changes.items():
        top = top_of.get(os.path.dirname(path)) or repository_of(path) or path
        inside[top] += top != path
        if not (change.before and change.after) or change.changes_kind or top != path:
            top_of[path] = top
    lines = []
    for path, count in inside.items():
        verb, slash = "restore", "/"
        if path in changes:
            _path, before, after = changes[path]
            verb = "remove" if before is None else "restore" if after else "bring back"
            version = before or after
            slash = "/" if version and version.is_folder else ""
        lines.append(f"{verb} {printable(path)}{slash}" + (f" ({count:,} inside)" if count else ""))
    return lines


def _with_reasons(paths: dict[str, str]) -> list[str]:
    return [f"{printable(path)}: {reason}" for path, reason in sorted(paths.items())]


def _section(screen: "Screen", title: str, lines: Sequence[str]) -> None:
    if lines:
        more = [f"and {len(lines) - MOST_LINES:,} more"] if len(lines) > MOST_LINES else []
        screen.say("\n  ".join([title, *lines[:MOST_LINES], *more]))


def _opening(records: Iterable[Record]) -> UserMessage | CellStarted | None:
    return next((each for each in records if isinstance(each, UserMessage | CellStarted)), None)


def _summary(opening: UserMessage | CellStarted | None) -> str:
    if opening is None:
        return "(empty)"
    text = opening.text if isinstance(opening, UserMessage) else opening.code
    line = " ".join(text[:200].split())
    return line if len(line) <= 66 else f"{line[:65]}…"


def _open_with_last_turn(store: Store, folder: str) -> Transcript:
    latest, found = 0.0, None
    for written, path in sorted(map(_dated, store.in_folder(folder)), reverse=True):
        if written + 2 < latest:  # some file systems round times down to two seconds
            break
        live = live_records(read_transcript(path).records)
        began = max((each.time for each in live if isinstance(each, TurnStarted)), default=0)
        if began > latest:
            latest, found = began, path
    if found is None:
        raise Failure(NOTHING)
    try:
        return Transcript.open(found)
    except InUse:
        raise Failure(
            "This folder's last turn is in a conversation that another agent-repl has open. "
            "Type /undo there, or close it first."
        ) from None


def _dated(path: Path) -> tuple[float, Path]:
    return path.stat().st_mtime, path
