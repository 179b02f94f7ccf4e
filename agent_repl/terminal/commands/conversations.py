"""`/new`, `/resume`, `/fork`, `/search`, `/export` and `/conversations`."""

import argparse
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl import safe_files
from agent_repl.agent.conversations import deletion, documents
from agent_repl.agent.conversations.listing import Summary, summaries, summarise
from agent_repl.errors import Failure, UsageError
from agent_repl.memory import recall
from agent_repl.memory.format import live_records, read_transcript
from agent_repl.skills.retention import skills_at_stake
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.terminal.history import forget_history
from agent_repl.terminal.text import printable
from agent_repl.user import Question, confirm

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.agent.session import Session
    from agent_repl.terminal.screen import Screen

LISTED = 20
FOUND = 10
MOST_NAMED = 30


def new(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    CommandParser("/new", description="Start another conversation.").parse_args(words)
    if agent.session.transcript.records:
        agent.start_conversation()
    else:
        screen.note("This conversation is already new.")
    agent.session.transcript.make_latest()


def resume(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    parser = CommandParser("/resume", description="Continue another conversation.")
    parser.add_argument("id", nargs="?", metavar="ID", help="its id, or the start of that")
    wanted = parser.parse_args(words).id
    if wanted is None:
        _show_list(agent.session, screen, LISTED)
        wanted = (screen.ask(Question("The id to resume, or nothing to stay:")) or "").strip()
        if not wanted:
            return
    if agent.session.store.find(wanted) == agent.session.transcript.path:
        screen.note("That is this conversation.")
        return
    agent.resume_conversation(wanted)
    session = agent.session
    session.transcript.make_latest()
    header = session.transcript.header
    if header.folder != session.folder:
        screen.warn(f"It began in {header.folder}. Code now works in {session.workspace}.")


def fork(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    CommandParser("/fork", description="Go on in a copy of this conversation.").parse_args(words)
    parent = agent.session.transcript
    agent.fork_conversation()
    agent.session.transcript.make_latest()
    screen.note(f"Forked {parent.header.id}. Skills and variables come along.")


def search(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    _show_hits(agent.session, screen, " ".join(words), FOUND)


def export(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    parser = CommandParser("/export", description="Save this conversation.")
    _add_export_arguments(parser)
    arguments = parser.parse_args(words)
    transcript = agent.session.transcript
    if not transcript.live:
        raise Failure("This conversation is empty, so there is nothing to export.")
    _export(agent.session, screen, transcript.path, arguments)


def run(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    arguments = _parser().parse_with_default("list", words)
    session = agent.session
    match arguments.action:
        case "list":
            _show_list(session, screen, None if arguments.all else LISTED)
        case "search":
            _show_hits(session, screen, " ".join(arguments.words), arguments.limit)
        case "export":
            _export(session, screen, _find(session, arguments.id), arguments)
        case "delete":
            paths = dict.fromkeys(_find(session, wanted) for wanted in arguments.ids)
            try:
                for path in paths:
                    _delete(agent, screen, path, arguments)
            finally:
                if not all(path.exists() for path in paths):
                    deletion.clear_indexes(agent.settings.home, agent.session.skills)
        case "wipe":
            _wipe(agent, screen, arguments)


def _parser() -> CommandParser:
    parser = CommandParser("conversations", description="List, export and delete conversations.")
    action = parser.add_subparsers(dest="action", required=True).add_parser
    which = "a conversation's id, the start of one, or `last`"

    add = action("list", help="the newest first (the default)").add_argument
    add("--all", action="store_true", help=f"not only the newest {LISTED} with messages")

    add = action("search", help="find passages in all of them").add_argument
    add("words", nargs="+", metavar="WORD")
    add("--limit", type=int, default=FOUND, metavar="N", help=f"how many (default: {FOUND})")

    exporting = action("export", help="save one as Markdown or as a notebook")
    exporting.add_argument("id", metavar="ID", help=which)
    _add_export_arguments(exporting)

    add = action("delete", help="remove their text from the disk").add_argument
    add("ids", nargs="+", metavar="ID", help=which)
    add("--skills", choices=["keep", "forget"], help="what becomes of the skills that it made")
    add("--yes", action="store_true", help="do not ask")

    add = action("wipe", help="remove all conversations, skills, keys and packages").add_argument
    add("--keep-keys", action="store_true", help="leave the stored keys")
    add("--yes", action="store_true", help="do not ask")
    return parser


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE", help="NAME.md, NAME.ipynb, or - to print Markdown")
    add("--force", action="store_true", help="replace the file without asking")


def _find(session: "Session", wanted: str) -> Path:
    if wanted != "last":
        if not wanted:
            raise UsageError("The id is empty.")
        return session.store.find(wanted)
    for entry in summaries(session.store):
        if isinstance(entry, Summary) and entry.title and entry.header.folder == session.folder:
            return entry.path
    raise Failure("This folder has no conversation.")


def _show_list(session: "Session", screen: "Screen", limit: int | None) -> None:
    current = session.open_transcript and session.open_transcript.header.id
    entries = (
        entry
        for entry in summaries(session.store)
        if not isinstance(entry, Summary) or entry.title or not limit or entry.header.id == current
    )
    rows = []
    for entry in islice(entries, limit):
        if isinstance(entry, Failure):
            screen.warn(str(entry))
            continue
        header = entry.header
        fork = "(fork) " if header.forked_from else ""
        rows.append(
            [
                header.id + (" *" if header.id == current else ""),
                recall.local_time(entry.last_used),
                str(entry.turns),
                "." if header.folder == session.folder else Path(header.folder).name,
                fork + session.keys.mask(entry.title) if entry.title else "(no messages)",
            ]
        )
    if not rows:
        screen.note("There are no conversations yet.")
        return
    screen.table(["id", "last turn", "turns", "folder", "begins"], rows)
    if next(entries, None):
        screen.note("There are older ones: --all lists them.")


def _show_hits(session: "Session", screen: "Screen", query: str, limit: int) -> None:
    if not query.strip() or limit < 1:
        raise UsageError("Give some words to search for, and a limit of 1 or more.")
    hits = recall.search(session.settings.home, query, limit)
    if not hits:
        screen.note("Nothing found.")
    elif hits[0].partial:
        screen.note("No passage has all the words. These have some.")
    for hit in hits:
        if hit.partial == hits[0].partial:
            screen.note(f"{hit.conversation}  {recall.local_time(hit.time)}  {hit.role}")
            screen.say("  " + " ".join(session.keys.mask(hit.snippet).split()))


def _export(
    session: "Session", screen: "Screen", transcript: Path, arguments: argparse.Namespace
) -> None:
    header, records, damaged = read_transcript(transcript)
    if damaged:
        screen.warn(f"{len(damaged)} damaged line(s) of {transcript} are left out.")
    file = Path(os.path.expanduser(arguments.file or "."))
    if arguments.file != "-" and (os.path.isdir(file) or (arguments.file or "").endswith("/")):
        file /= f"conversation-{header.id}.md"
    text = documents.render(header, live_records(records), file.suffix, session.keys, printable)
    if arguments.file == "-":
        screen.say(text.rstrip("\n"))
        return
    real, replace = safe_files.choose_target(
        file, session.writable_folders, session.mailbox, force=arguments.force
    )
    safe_files.write_file(real, text.encode(), replace=replace)
    screen.say(f"Saved {real}")


def _delete(agent: "Agent", screen: "Screen", path: Path, arguments: argparse.Namespace) -> None:
    session = agent.session
    name = deletion.id_of(path)
    about = name
    with suppress(Failure):  # one that cannot be read can still be deleted
        about += f" ({session.keys.mask(summarise(path).title)})"
    _confirm(screen, f"Delete conversation {about}?", arguments)
    skills = skills_at_stake(session.skills.catalogue, session.skills.index, name)
    named = _named(skills)
    fate = arguments.skills
    if skills and fate is None:
        choices = {"keep": "keep", "forget": "forget", "cancel": "cancel"}
        fate = screen.ask(Question(f"It made or changed: {named}. Keep these skills?", choices))
        if fate not in ("keep", "forget"):
            raise Failure(
                f"Nothing is deleted. {name} made or changed {named}: "
                "choose --skills keep or --skills forget."
            )
    if session.open_transcript and session.open_transcript.path == path:
        agent.start_conversation()
        agent.session.transcript.make_latest()
    keep = bool(skills) and fate == "keep"
    copies = deletion.delete(agent.settings.home, path, agent.session.skills, keep_skills=keep)
    forget_history(agent.settings.home, name)
    screen.say(f"Deleted {name}.{_outcome(agent.session, skills, kept=fate == 'keep')}")
    if copies:
        screen.warn(f"Forking left a copy of its earlier turns in: {', '.join(copies)}.")


def _outcome(session: "Session", skills: list[str], *, kept: bool) -> str:
    if not skills:
        return ""
    if kept:
        return f" Kept {_named(skills)}."
    session.skills.catalogue.refresh(thorough=True)
    remaining = set(session.skills.catalogue.names())
    gone = _named([name for name in skills if name not in remaining])
    left = _named([name for name in skills if name in remaining])
    return f" Forgot {gone}." * bool(gone) + f" Still there from elsewhere: {left}." * bool(left)


def _named(skills: list[str]) -> str:
    return ", ".join(skills[:MOST_NAMED]) + ", …" * (len(skills) > MOST_NAMED)


def _wipe(agent: "Agent", screen: "Screen", arguments: argparse.Namespace) -> None:
    home = agent.settings.home
    what = "conversation, skill, package" + ("" if arguments.keep_keys else ", key")
    _confirm(screen, f"Remove every {what} and permission from {home}?", arguments)
    current = agent.session.open_transcript
    deletion.require_closed(agent.session.store, current.path if current else None)
    agent.start_conversation()
    deletion.wipe(home, keep_keys=arguments.keep_keys)
    forget_history(home)
    screen.say("Wiped.")


def _confirm(screen: "Screen", question: str, arguments: argparse.Namespace) -> None:
    if arguments.yes:
        return
    if not screen.interactive:
        raise UsageError(f"{question} This cannot be undone: add --yes to go on.")
    if not confirm(screen, f"{question} This cannot be undone."):
        raise Failure("Nothing is deleted.")
