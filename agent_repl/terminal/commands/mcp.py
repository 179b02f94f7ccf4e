"""`agent-repl mcp ACTION`: the MCP servers that cells can call."""

import asyncio
import os
import shlex
import sys
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from agent_repl.agent import Agent
from agent_repl.attachments import Attachment, as_text
from agent_repl.errors import Failure, UsageError
from agent_repl.terminal.commands.arguments import Actions
from agent_repl.terminal.screen import Screen
from agent_repl.tools.saved_servers import LONGEST_PASTE, SavedServers, pasted_entries
from agent_repl.tools.server_config import expanded, parse_entry

if TYPE_CHECKING:
    from agent_repl.tools.remote import SignIn


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    actions = Actions("mcp", "Manage MCP servers. With no action, serve python_eval over MCP.")
    actions.add("list", _list, "show the servers")
    add = actions.add("add", _add, "add the servers in mcpServers JSON, and store their keys")
    add("words", nargs="*", metavar="[NAME] JSON|FILE", help="with neither, JSON comes from stdin")
    actions.add("remove", _remove, "remove a server, its keys and its sign-in", named=True)
    actions.add("login", _login, "sign in to a remote server, in your browser", named=True)
    actions.add("logout", _logout, "forget a sign-in", named=True)
    try:
        arguments = actions.parse(words)
    except UsageError as error:
        raise UsageError(agent.session.keys.mask(str(error))) from None
    arguments.handler(agent, screen, arguments)


def _saved(agent: Agent) -> SavedServers:
    return SavedServers(agent.settings.home, agent.session.keys)


def _entries(agent: Agent) -> dict[str, Any]:
    return _saved(agent).entries() | agent.settings.mcp_servers


def _list(agent: Agent, screen: Screen, _arguments: Namespace) -> None:
    def described(name: str, entry: Any) -> str:
        try:
            config = parse_entry(name, entry)
        except Failure as error:
            return f"left out: {error}"
        place = config.url or shlex.join([config.command or "", *config.args])
        return agent.session.keys.mask(place) + " (disabled)" * config.disabled

    if rows := [(name, described(name, entry)) for name, entry in _entries(agent).items()]:
        screen.table(["Name", "Server"], rows)
    else:
        screen.say("No MCP servers. Paste one's JSON into: agent-repl mcp add")


def _add(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    words = list(arguments.words)
    last = words[-1] if words else ""
    is_source = len(words) > 1 or os.path.exists(last) or any(map(last.__contains__, '{"/.'))
    source = words.pop() if is_source or last == "-" else "-"
    if len(words) > 1:
        raise UsageError("add takes a NAME and one JSON or FILE. Put the JSON in single quotes.")
    problems = []
    for name, entry in pasted_entries(_read(source, screen), *words).items():
        try:
            for line in [f"Added {name}.", *_saved(agent).add(name, entry)]:
                screen.say(line)
        except Failure as error:
            problems.append(f"Not added: {error}")
        if name in agent.settings.mcp_servers:
            screen.warn(f"config.toml also has a server called {name}, and that one is used.")
    if problems:
        raise Failure("\n".join(problems))


def _read(source: str, screen: Screen) -> str:
    if source != "-" and "{" in source and not os.path.exists(source):
        return source
    if source == "-" and sys.stdin.isatty():
        screen.say("Paste the JSON, then press Enter and Ctrl-D.")
    if source != "-" and not os.path.exists(os.path.expanduser(source)):
        raise UsageError("That is neither JSON nor the name of a file.")
    is_piped = source == "-"
    data = sys.stdin.buffer.read(4 * LONGEST_PASTE) if is_piped else Attachment.read(source).data
    if (text := as_text(data)) is None:
        raise UsageError("That is not UTF-8 text. Save it as UTF-8.")
    return text


def _remove(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    name = arguments.name
    if name in agent.settings.mcp_servers and name not in _saved(agent).entries():
        raise Failure(f"{name} is in {agent.settings.home}/config.toml. Remove it there.")
    try:
        sign_in = _sign_in(agent, name)
    except Failure:
        sign_in = None
    _saved(agent).remove(name)
    if sign_in:
        asyncio.run(sign_in.end())
    screen.say(f"Removed {name}.")


def _login(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    def tell(text: str) -> None:
        screen.say(text)
        sys.stdout.flush()

    asyncio.run(_sign_in(agent, arguments.name).begin(tell, None))
    screen.say(f"Signed in to {arguments.name}.")


def _logout(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    asyncio.run(_sign_in(agent, arguments.name).end())
    screen.say(f"Signed out of {arguments.name}.")


def _sign_in(agent: Agent, name: str) -> "SignIn":
    if name not in (entries := _entries(agent)):
        raise Failure(f"There is no server called {name}. `agent-repl mcp list` shows them.")
    session = agent.session
    if not (url := parse_entry(name, entries[name]).url):
        raise Failure(f"{name} is a program on this machine, so it has no sign-in.")
    from agent_repl.tools.remote import SignIn, can_sign_in

    if not can_sign_in(url := expanded(name, url, session.keys)):
        raise Failure(f"Signing in to {name} needs an https address with no password in it.")
    return SignIn(name, url, agent.settings.home, session.keys, session.mailbox)
