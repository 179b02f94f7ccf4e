"""`/keys` and `agent-repl keys`."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from agent_repl.errors import Failure, UsageError
from agent_repl.keys import Key, Keys
from agent_repl.keys.services import BY_NAME
from agent_repl.keys.tokens import LONGEST_KEY
from agent_repl.keys.validation import check_hosts, check_name, clean_secret
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.user import Question

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.terminal.screen import Screen

SWITCH = {"on": True, "off": False}


def run(agent: "Agent", screen: "Screen", words: list[str]) -> None:
    keys = agent.session.keys
    try:
        arguments = _parser().parse_args(words)
    except UsageError as error:
        # These errors would quote a word that may be a key.
        if any(kind in str(error) for kind in ("unrecognized", "invalid choice")):
            raise UsageError(
                "That is not an action or argument of `keys`; `keys --help` lists them. "
                "A key is never an argument: it is read from stdin or a hidden prompt."
            ) from None
        raise
    arguments.action(keys, screen, arguments)


def _parser() -> CommandParser:
    parser = CommandParser(prog="keys", description="Manage the keys that code can use.")
    parser.set_defaults(action=_list)
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    actions.add_parser("list", help="show each key's name, hosts and permissions (the default)")
    named = {}
    for name, action, summary in (
        ("add", _add, "store a key, read from stdin or a hidden prompt, and allow its host"),
        ("rotate", _rotate, "give a key a new value; skills that use it keep working"),
        ("remove", _remove, "delete a key"),
        ("bind", _bind, "let a key go to one more host"),
        ("unbind", _unbind, "stop a key from going to a host"),
        ("body", _body, "let the gate put a key in a request's body"),
        ("hand", _hand, "hand code the real key, as signing needs"),
    ):
        named[name] = actions.add_parser(name, help=summary, description=summary)
        named[name].set_defaults(action=action)
        named[name].add_argument("name", metavar="NAME")
    named["add"].add_argument(
        "--host", metavar="HOST[:PORT]", action="append", default=[], help="where the key may go"
    )
    for name in ("bind", "unbind"):
        named[name].add_argument("host", metavar="HOST[:PORT]")
    for name in ("body", "hand"):
        named[name].add_argument("switch", nargs="?", choices=SWITCH, default="on")
    return parser


def _list(keys: Keys, screen: "Screen", _arguments: Namespace) -> None:
    rows = [
        (
            key.name,
            ", ".join(key.hosts) or "asks at first use",
            _use(key),
            "keys.json" if keys.is_stored(key) else "environment",
        )
        for key in keys.all()
    ]
    if rows:
        screen.table(["Name", "Hosts", "Use", "Kept in"], rows)
    else:
        screen.say("No keys. Paste one in a message, or use: keys add NAME --host HOST")


def _use(key: Key) -> str:
    if key.provider:
        return "model provider"
    if key.in_code:
        return "handed to code"
    return "headers, URLs, bodies" if key.in_body else "headers, URLs"


def _add(keys: Keys, screen: "Screen", arguments: Namespace) -> None:
    name, hosts = check_name(arguments.name), check_hosts(arguments.host)
    service = BY_NAME.get(name)
    provider = None
    if service and hosts in ((), service.hosts):
        hosts, provider = service.hosts, service.provider
    secret = _read_secret(screen, name)
    if not screen.interactive and (old := keys.get(name)) and old.secret != secret:
        raise Failure(f"There is already a key called {name}. `keys rotate {name}` replaces it.")
    key = keys.add(name, secret, hosts, provider)
    screen.say(f"Stored {key.name} {key.purpose}.")


def _rotate(keys: Keys, screen: "Screen", arguments: Namespace) -> None:
    old = keys.named(arguments.name)
    key = keys.add(old.name, _read_secret(screen, old.name), old.hosts, old.provider, replace=True)
    screen.say(f"Replaced {key.name} {key.purpose}.")


def _remove(keys: Keys, screen: "Screen", arguments: Namespace) -> None:
    keys.remove(arguments.name)
    screen.say(f"Removed {arguments.name}.")


def _bind(keys: Keys, screen: "Screen", arguments: Namespace) -> None:
    key = keys.bind(_for_code(keys, arguments.name).name, arguments.host)
    screen.say(f"{key.name} is {key.purpose}.")


def _unbind(keys: Keys, screen: "Screen", arguments: Namespace) -> None:
    key = _for_code(keys, arguments.name)
    (host,) = check_hosts([arguments.host])
    if host not in key.hosts:
        raise Failure(f"{key.name} is not for {host}. It is {key.purpose}.")
    key = keys.update(key.name, hosts=tuple(other for other in key.hosts if other != host))
    screen.say(f"{key.name} is {key.purpose}.")


def _body(keys: Keys, screen: "Screen", arguments: Namespace) -> None:
    key = keys.update(_for_code(keys, arguments.name).name, in_body=SWITCH[arguments.switch])
    screen.say(f"{key.name} {'may' if key.in_body else 'may not'} go in the body of a request.")


def _hand(keys: Keys, screen: "Screen", arguments: Namespace) -> None:
    key = keys.update(_for_code(keys, arguments.name).name, in_code=SWITCH[arguments.switch])
    if key.in_code:
        screen.say(
            f"Code now gets the real {key.name}, and can send it to any host that is allowed. "
            "It is still masked in output."
        )
    else:
        screen.say(
            f"Code now gets a stand-in for {key.name}. A copy that it made lasts until exit."
        )


def _for_code(keys: Keys, name: str) -> Key:
    key = keys.named(name)
    if key.provider:
        raise Failure(
            f"{name} is a model provider's key, which code never gets. "
            "To give code such a key, add it under another name."
        )
    return key


def _read_secret(screen: "Screen", name: str) -> str:
    if sys.stdin and not sys.stdin.isatty():
        try:
            return clean_secret(sys.stdin.buffer.read(4 * LONGEST_KEY + 1).decode(), name)
        except UnicodeDecodeError:
            raise UsageError("The key on stdin is not UTF-8 text. Save it as UTF-8.") from None
    return clean_secret(screen.ask(Question(f"Paste {name}:", hidden=True)) or "", name)
