"""`/new`, `/resume`, `/fork`, `/search`, `/export` and `/conversations`."""

import os
from argparse import Namespace
from collections.abc import Callable
from itertools import islice
from pathlib import Path

from agent_repl import safe_files
from agent_repl.agent import Agent
from agent_repl.agent.conversations import documents
from agent_repl.agent.conversations.manager import Deletion
from agent_repl.errors import Failure, UsageError
from agent_repl.memory.format import live_records, read_transcript
from agent_repl.memory.recall import local_time
from agent_repl.terminal.commands.arguments import Actions, CommandParser
from agent_repl.terminal.screen import Screen
from agent_repl.terminal.text import printable
from agent_repl.user import Question, confirm

LISTED = 20
FOUND = 10
MOST_NAMED = 30


def new(agent: Agent, screen: Screen, words: list[str]) -> None:
    CommandParser("/new", description="Start another conversation.").parse_args(words)
    if agent.session.transcript.records:
        agent.start_conversation()
    else:
        screen.note("This conversation is already new.")
    agent.session.transcript.make_latest()


def resume(agent: Agent, screen: Screen, words: list[str]) -> None:
    parser = CommandParser("/resume", description="Continue another conversation.")
    parser.add_argument("id", nargs="?", metavar="ID", help="its id, or the start of that")
    wanted = parser.parse_args(words).id
    if wanted is None:
        _list(agent, screen, Namespace(all=False))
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


def fork(agent: Agent, screen: Screen, words: list[str]) -> None:
    CommandParser("/fork", description="Go on in a copy of this conversation.").parse_args(words)
    parent = agent.session.transcript
    agent.fork_conversation()
    agent.session.transcript.make_latest()
    screen.note(f"Forked {parent.header.id}. Skills and variables come along.")


def search(agent: Agent, screen: Screen, words: list[str]) -> None:
    _search(agent, screen, Namespace(words=words, limit=FOUND))


def export(agent: Agent, screen: Screen, words: list[str]) -> None:
    parser = CommandParser("/export", description="Save this conversation.")
    _add_export_arguments(parser.add_argument)
    arguments = parser.parse_args(words)
    transcript = agent.session.transcript
    if not transcript.live:
        raise Failure("This conversation is empty, so there is nothing to export.")
    _save(agent, screen, transcript.path, arguments)


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    actions = Actions("conversations", "List, export and delete conversations.")
    which = "a conversation's id, the start of one, or `last`"
    add = actions.add("list", _list, "the newest first (the default)")
    add("--all", action="store_true", help=f"not only the newest {LISTED} with messages")
    add = actions.add("search", _search, "find passages in all of them")
    add("words", nargs="+", metavar="WORD")
    add("--limit", type=int, default=FOUND, metavar="N", help=f"how many (default: {FOUND})")
    add = actions.add("export", _export, "save one as Markdown or as a notebook")
    add("id", metavar="ID", help=which)
    _add_export_arguments(add)
    add = actions.add("delete", _delete, "remove their text from the disk")
    add("ids", nargs="+", metavar="ID", help=which)
    add("--skills", choices=["keep", "forget"], help="what becomes of the skills that it made")
    add("--yes", action="store_true", help="do not ask")
    add = actions.add("wipe", _wipe, "remove all conversations, skills, keys and packages")
    add("--keep-keys", action="store_true", help="leave the stored keys")
    add("--yes", action="store_true", help="do not ask")
    arguments = actions.parse(words)
    arguments.handler(agent, screen, arguments)


def _add_export_arguments(add: Callable[..., object]) -> None:
    add("file", nargs="?", metavar="FILE", help="NAME.md, NAME.ipynb, or - to print Markdown")
    add("--force", action="store_true", help="replace the file without asking")


def _list(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    conversations = agent.conversations
    transcript = conversations.current()
    current = transcript and transcript.header.id
    entries = (
        entry
        for entry in conversations.summaries()
        if isinstance(entry, Failure) or arguments.all or entry.title or entry.header.id == current
    )
    rows = []
    for entry in islice(entries, None if arguments.all else LISTED):
        if isinstance(entry, Failure):
            screen.warn(str(entry))
            continue
        header = entry.header
        fork = "(fork) " if header.forked_from else ""
        rows.append(
            [
                header.id + (" *" if header.id == current else ""),
                local_time(entry.last_used),
                str(entry.turns),
                "." if header.folder == conversations.folder else Path(header.folder).name,
                fork + entry.title if entry.title else "(no messages)",
            ]
        )
    if not rows:
        screen.note("There are no conversations yet.")
        return
    screen.table(["id", "last turn", "turns", "folder", "begins"], rows)
    if next(entries, None):
        screen.note("There are older ones: --all lists them.")


def _search(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    hits = agent.conversations.search(" ".join(arguments.words), arguments.limit)
    if not hits:
        screen.note("Nothing found.")
    elif hits[0].partial:
        screen.note("No passage has all the words. These are the nearest.")
    for hit in hits:
        screen.note(f"{hit.conversation}  {local_time(hit.time)}  {hit.role}")
        screen.say("  " + " ".join(hit.snippet.split()))


def _export(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    _save(agent, screen, agent.conversations.find_to_read(arguments.id), arguments)


def _save(agent: Agent, screen: Screen, transcript: Path, arguments: Namespace) -> None:
    header, records, damaged = read_transcript(transcript)
    if damaged:
        screen.warn(f"{len(damaged)} damaged line(s) of {transcript} are left out.")
    file = Path(os.path.expanduser(arguments.file or "."))
    if arguments.file != "-" and (os.path.isdir(file) or (arguments.file or "").endswith("/")):
        file /= f"conversation-{header.id}.md"
    session = agent.session
    text = documents.render(header, live_records(records), file.suffix, session.keys, printable)
    if arguments.file == "-":
        screen.say(text.rstrip("\n"))
        return
    real, replace = safe_files.choose_target(
        file, session.writable_folders, session.mailbox, force=arguments.force
    )
    safe_files.write_file(real, text.encode(), replace=replace)
    screen.say(f"Saved {real}")


def _delete(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    def review(plan: Deletion) -> bool:
        title = "" if plan.title is None else f" ({plan.title})"
        _confirm(screen, f"Delete conversation {plan.id}{title}?", arguments)
        fate, named = arguments.skills, _named(plan.skills)
        if plan.skills and fate is None:
            choices = {"keep": "keep", "forget": "forget", "cancel": "cancel"}
            fate = screen.ask(Question(f"It made or changed: {named}. Keep these skills?", choices))
            if fate not in ("keep", "forget"):
                raise Failure(
                    f"Nothing is deleted. {plan.id} made or changed {named}: "
                    "choose --skills keep or --skills forget."
                )
        return bool(fate == "keep")

    def show(done: Deletion) -> None:
        screen.say(f"Deleted {done.id}.{_fate_of_skills(done)}")
        if done.relatives:
            screen.warn(
                f"Forking left a copy of its earlier turns in: {', '.join(done.relatives)}."
            )

    agent.conversations.delete(arguments.ids, review, show)


def _fate_of_skills(done: Deletion) -> str:
    if done.kept_skills:
        return f" Kept {_named(done.skills)}."
    gone = _named([name for name in done.skills if name not in done.remaining])
    left = _named(done.remaining)
    return f" Forgot {gone}." * bool(gone) + f" Still there from elsewhere: {left}." * bool(left)


def _named(skills: list[str]) -> str:
    return ", ".join(skills[:MOST_NAMED]) + ", …" * (len(skills) > MOST_NAMED)


def _wipe(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    what = "conversation, skill, fact, routine, package" + ("" if arguments.keep_keys else ", key")
    _confirm(screen, f"Remove every {what} and permission from {agent.settings.home}?", arguments)
    agent.conversations.wipe(keep_keys=arguments.keep_keys)
    screen.say("Wiped.")


def _confirm(screen: Screen, question: str, arguments: Namespace) -> None:
    if arguments.yes:
        return
    if not screen.interactive:
        raise UsageError(f"{question} This cannot be undone: add --yes to go on.")
    if not confirm(screen, f"{question} This cannot be undone."):
        raise Failure("Nothing is deleted.")
