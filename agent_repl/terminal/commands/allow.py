"""`/allow`: lets code reach more paths and hosts, and offers the files that a message names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from agent_repl.agent import Agent
from agent_repl.agent.allowed_paths import real
from agent_repl.remembered import Remembered
from agent_repl.sandbox.workspace import SETTING_FOR_TOPIC
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.terminal.screen import Screen
from agent_repl.user import confirm

SEARCHED_CHARACTERS = 10_000
MOST_OFFERS = 5
MOST_WORDS_IN_A_PATH = 8
PATH_START = r"""(?<![^\s"'`“‘(\[<=])(?:file://)?(?=[^\s"'`“‘(\[<@]\S*[./]|/\S)"""
PUNCTUATION = "\"'`”’)]>.,;:!?"
# Files are named like this far more often than web sites are.
FILE_ENDINGS = (".csv", ".tsv", ".json", ".txt", ".xlsx", ".pdf", ".png", ".jpg", ".log", ".db")

_declined: WeakKeyDictionary[Agent, set[Path]] = WeakKeyDictionary()


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    parser = CommandParser(prog="/allow", description="Let code reach a path or a host.")
    parser.add_argument("target", nargs="*", metavar="PATH|HOST|PORT", help="with none: list them")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-w", "--write", action="store_true", help="let code change the path too, with no undo")
    add("--env", action="store_true", help="give code a variable: NAME or NAME=VALUE")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--always", action="store_true", help="for good: a host everywhere, else in this project")
    add("--remove", action="store_true", help="take it back")
    arguments, session = parser.parse_args(words), agent.session
    target = " ".join(arguments.target)  # a path's spaces need no quotes
    folder = agent.settings.workspace
    if not target:
        if words:
            parser.error("Name a path or a host.")
        screen.table(["Code may", "What", "Why"], list(_listing(agent)))
    elif arguments.env or _means_variable(target, session.variables.names(), arguments.remove):
        given = session.variables
        screen.say(
            given.revoke(target)
            if arguments.remove
            else given.give(target, always=arguments.always)
        )
    elif target.isdigit() and not arguments.write:
        ports = session.publisher
        screen.say(
            ports.revoke(target)
            if arguments.remove
            else ports.allow(target, always=arguments.always)
        )
    elif arguments.remove and (topic := _other_topic(session.remembered, target)):
        session.remembered.remove(topic, target)
        session.restart_kernel()
        screen.say(f"Code may no longer {topic} {target}.")
    elif not arguments.write and target.isidentifier() and session.keys.get(target):
        screen.say(session.keys.allow(target, remove=arguments.remove))
    elif arguments.write or _means_path(target, folder, session.workspace):
        path, paths = _absolute(folder, target), session.allowed_paths
        if arguments.remove:
            screen.say(paths.revoke(path))
        else:
            screen.say(paths.allow(path, write=arguments.write, always=arguments.always))
    elif arguments.remove:
        screen.say(session.gate.allowed.revoke(target))
    else:
        screen.say(session.gate.allowed.allow(target, always=arguments.always))


def offer_paths(agent: Agent, screen: Screen, text: str) -> None:
    """Ask about each file that the message names and code cannot read."""
    session = agent.session
    declined = _declined.setdefault(agent, set())
    offers = 0
    for named in _named_paths(agent.settings.workspace, text):
        path = real(named)
        is_settled = path in declined or path.is_relative_to(session.workspace)
        if is_settled or not session.allowed_paths.is_worth_offering(path):
            continue
        what = f"everything in {path}" if path.is_dir() else str(path)
        cost = session.allowed_paths.cost(named, write=False)
        if confirm(screen, f"Let code read {what}?{cost}"):
            screen.note(session.allowed_paths.allow(named, write=False))
        else:
            declined.add(path)
        if (offers := offers + 1) == MOST_OFFERS:
            return


def _listing(agent: Agent) -> Iterator[tuple[str, str, str]]:
    session = agent.session
    yield "write" if session.workspace_writable else "read", str(session.workspace), "the workspace"
    settings = session.settings
    allowed = [("write", str(path)) for path in settings.allow_write]
    allowed += [("read", str(path)) for path in settings.allow_read]
    allowed += [("get", name) for name in session.variables.names()]
    allowed += [("publish", str(port)) for port in settings.publish]
    lasting = dict.fromkeys(allowed, False)
    for topic, value, always in session.remembered.listing():
        lasting[topic, value.partition("=")[0] if topic == "get" else value] = always
    yield from ((*it, "this project" if always else "allowed") for it, always in lasting.items())
    yield from (("reach", host, source) for host, source in session.gate.allowed.listing())


def _means_variable(target: str, given: list[str], removing: bool) -> bool:
    name, has_value, _value = target.partition("=")
    return name.isidentifier() and (bool(has_value) or (removing and name in given))


def _other_topic(remembered: Remembered, value: str) -> str | None:
    """What else than reading, writing or getting it the user has allowed by this name."""
    topics = (topic for topic, known, _always in remembered.listing() if known == value)
    return next((topic for topic in topics if topic not in SETTING_FOR_TOPIC), None)


def _means_path(target: str, folder: Path, workspace: Path) -> bool:
    if "://" in target:
        return target.startswith("file://")
    first, slash, _rest = target.partition("/")
    if target.startswith(("~", ".")) or (slash and not {".", ":"} & set(first)):
        return True
    # A folder called example.com in the workspace is no reason to think that: code has it already.
    path = _absolute(folder, target)
    is_out_of_reach = os.path.exists(path) and not path.is_relative_to(workspace)
    return is_out_of_reach or first.lower().endswith(FILE_ENDINGS)


def _absolute(folder: Path, text: str) -> Path:
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    return Path(os.path.abspath(folder / os.path.expanduser(text)))


def _named_paths(folder: Path, text: str) -> Iterator[Path]:
    """Paths as people type, paste or drag them in, with any spaces, quotes and full stop."""
    text = text[:SEARCHED_CHARACTERS].replace("\0", " ")
    for start in re.finditer(PATH_START, text):
        line = text[start.start() : start.start() + 1000].splitlines()[0]
        words = re.sub(r"\\(\W)", r"\1", line).split(" ")[:MOST_WORDS_IN_A_PATH]
        for count in range(len(words), 0, -1):
            name = " ".join(words[:count]).rstrip(PUNCTUATION)
            if name.strip("./") and os.path.exists(path := _absolute(folder, name)):
                yield path
                break
