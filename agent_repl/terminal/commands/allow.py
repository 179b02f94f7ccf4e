"""`/allow`: lets code reach more paths and hosts, and offers the files that a message names."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from agent_repl.errors import Failure, UsageError
from agent_repl.events import Note
from agent_repl.sandbox.grants import Grants, check_grant
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.user import confirm

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.agent.session import Session
    from agent_repl.terminal.screen import Screen

SEARCHED_CHARACTERS = 10_000
MOST_OFFERS = 5
MOST_WORDS_IN_A_PATH = 8
PATH_START = r"""(?<![^\s"'`“‘(\[<=])(?:file://)?(?=[^\s"'`“‘(\[<@]\S*[./]|/\S)"""
PUNCTUATION = "\"'`”’)]>.,;:!?"
# Files are named like this far more often than web sites are.
FILE_ENDINGS = (".csv", ".tsv", ".json", ".txt", ".xlsx", ".pdf", ".png", ".jpg", ".log", ".db")

_declined: WeakKeyDictionary["Agent", set[Path]] = WeakKeyDictionary()


def run(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    from agent_repl.gate.allowed import allow_host, revoke_host

    parser = CommandParser(prog="/allow", description="Let code reach a path or a host.")
    parser.add_argument("target", nargs="*", metavar="PATH|HOST", help="with none: list them")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-w", "--write", action="store_true", help="let code change the path too, with no undo")
    add("--always", action="store_true", help="allow the host in every conversation")
    add("--remove", action="store_true", help="take it back")
    arguments, session = parser.parse_args(words), agent.session
    target = " ".join(arguments.target)  # a path's spaces need no quotes
    if not target:
        if words:
            parser.error("Name a path or a host.")
        screen.table(["Code may", "What", "Why"], list(_listing(session)))
    elif arguments.write or _means_path(session, target):
        if arguments.always:
            config = session.settings.home / "config.toml"
            raise UsageError(f"To allow a path for good, list it under allow_read in {config}.")
        path = _absolute(session, target)
        change = (
            _revoke(session, path) if arguments.remove else _grant(session, path, arguments.write)
        )
        screen.say(change)
    elif arguments.remove:
        screen.say(revoke_host(session, target))
    else:
        screen.say(allow_host(session, target, always=arguments.always))


def offer_paths(agent: "Agent", screen: "Screen", text: str) -> None:
    """Ask about each file that the message names and code cannot read."""
    session = agent.session
    declined = _declined.setdefault(agent, set())
    offers = 0
    for named in _named_paths(session, text):
        path = _real(named)
        if path in declined or not _worth_offering(session, path):
            continue
        what = f"everything in {path}" if path.is_dir() else str(path)
        cost = " Variables will be lost; skills stay." if session.kernel.greeted else ""
        if confirm(screen, f"Let code read {what}?{cost}"):
            screen.note(_grant(session, named, write=False))
        else:
            declined.add(path)
        if (offers := offers + 1) == MOST_OFFERS:
            return


def _listing(session: "Session") -> Iterator[tuple[str, str, str]]:
    from agent_repl.gate.allowed import list_hosts

    yield "write" if session.workspace_writable else "read", str(session.workspace), "the workspace"
    yield from (("write", str(path), "allowed") for path in session.settings.allow_write)
    yield from (("read", str(path), "allowed") for path in session.settings.allow_read)
    yield from (("reach", host, source) for host, source in list_hosts(session))


def _means_path(session: "Session", target: str) -> bool:
    if "://" in target:
        return target.startswith("file://")
    first, slash, _rest = target.partition("/")
    if target.startswith(("~", ".")) or (slash and not {".", ":"} & set(first)):
        return True
    # A folder called example.com in the workspace is no reason to think that: code has it already.
    path = _absolute(session, target)
    is_out_of_reach = os.path.exists(path) and not path.is_relative_to(session.workspace)
    return is_out_of_reach or first.lower().endswith(FILE_ENDINGS)


def _absolute(session: "Session", text: str) -> Path:
    if text.startswith("file://"):
        text = unquote(text.removeprefix("file://"))
    return Path(os.path.abspath(session.settings.workspace / os.path.expanduser(text)))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _grant(session: "Session", named: Path, write: bool) -> str:
    settings, path = session.settings, _real(named)
    check_grant(path, settings, write=write)
    if not os.path.exists(path):
        raise UsageError(f"{path} does not exist.")
    verb = "read and change" if write else "read"
    grants = _grants(session)
    if grants.can_write(path) if write else grants.can_read(path):
        return f"Code may already {verb} {path}."
    (settings.allow_write if write else settings.allow_read).extend(dict.fromkeys([path, named]))
    session.transcript.append(Note(text=f"The user has let code {verb} {path}."))
    return f"Code may {verb} {path} until you leave.{_restart(session)}"


def _revoke(session: "Session", named: Path) -> str:
    path = _real(named)
    lists = (session.settings.allow_read, session.settings.allow_write)
    if not any(path in allowed for allowed in lists):
        raise Failure(f"{path} is not among the allowed paths. /allow lists them.")
    for allowed in lists:
        allowed[:] = [other for other in allowed if _real(other) != path]
    if _grants(session).can_read(path):
        return f"Removed, but code may still read {path} by its folder.{_restart(session)}"
    return f"Code may no longer reach {path}.{_restart(session)}"


def _restart(session: "Session") -> str:
    was_used = session.kernel.greeted
    session.restart_kernel()
    return " The kernel was restarted: variables are lost, skills stay." if was_used else ""


def _grants(session: "Session") -> Grants:
    return Grants(session.settings, session.workspace, writable=session.workspace_writable)


def _worth_offering(session: "Session", path: Path) -> bool:
    if path.is_relative_to(session.workspace) or not (path.is_file() or path.is_dir()):
        return False
    try:
        check_grant(path, session.settings, write=False)
    except UsageError:
        return False
    return not _grants(session).can_read(path)


def _named_paths(session: "Session", text: str) -> Iterator[Path]:
    """Paths as people type, paste or drag them in, with any spaces, quotes and full stop."""
    text = text[:SEARCHED_CHARACTERS].replace("\0", " ")
    for start in re.finditer(PATH_START, text):
        line = text[start.start() : start.start() + 1000].splitlines()[0]
        words = re.sub(r"\\(\W)", r"\1", line).split(" ")[:MOST_WORDS_IN_A_PATH]
        for count in range(len(words), 0, -1):
            name = " ".join(words[:count]).rstrip(PUNCTUATION)
            if name.strip("./") and os.path.exists(path := _absolute(session, name)):
                yield path
                break
