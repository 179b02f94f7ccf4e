"""`/keys` and `agent-repl keys`."""

import sys
from argparse import Namespace
from functools import partial

from agent_repl.agent import Agent
from agent_repl.errors import Failure, UsageError
from agent_repl.keys import Key, Keys
from agent_repl.keys.services import BY_NAME
from agent_repl.keys.tokens import LONGEST_KEY
from agent_repl.keys.validation import check_hosts, check_name, clean_secret
from agent_repl.terminal.commands.arguments import Actions
from agent_repl.terminal.screen import Screen
from agent_repl.user import Question

SWITCH = {"on": True, "off": False}


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    try:
        arguments = _actions().parse(words)
    except UsageError as error:
        # These errors would quote a word that may be a key.
        if any(kind in str(error) for kind in ("unrecognized", "invalid choice")):
            raise UsageError(
                "That is not an action or argument of `keys`; `keys --help` lists them. "
                "A key is never an argument: it is read from stdin or a hidden prompt."
            ) from None
        raise
    arguments.handler(agent.session.keys, screen, arguments)


def _actions() -> Actions:
    actions = Actions("keys", "Manage the keys that code can use.")
    actions.add("list", _list, "show each key's name, hosts and permissions (the default)")
    action = partial(actions.add, named=True)
    add = action("add", _add, "store a key, read from stdin or a hidden prompt, and allow its host")
    add("--host", metavar="HOST[:PORT]", action="append", default=[], help="where the key may go")
    action("rotate", _rotate, "give a key a new value; skills that use it keep working")
    add = action(
        "rename", _rename, "give a key a new name; skills that use the old one keep working"
    )
    add("new", metavar="NEW")
    action("remove", _remove, "delete a key")
    add = action("bind", _bind, "let a key go to one more host")
    add("host", metavar="HOST[:PORT]")
    add("--tokens", action="store_true", help="only the tokens issued to it, and not the key")
    add = action("unbind", _unbind, "stop a key from going to a host")
    add("host", metavar="HOST[:PORT]")
    add = action("body", _body, "let the gate put a key in a request's body")
    add("switch", nargs="?", choices=SWITCH, default="on")
    add = action("plain", _plain, "let a password cross a network without verified TLS")
    add("switch", nargs="?", choices=SWITCH, default="on")
    add = action("hand", _hand, "hand this project's code the real key, as signing needs")
    add("switch", nargs="?", choices=SWITCH, default="on")
    return actions


def _list(keys: Keys, screen: Screen, _arguments: Namespace) -> None:
    rows = [
        (
            key.name,
            ", ".join([*key.hosts, *(f"{it} (its tokens)" for it in key.token_hosts)])
            or "asks at first use",
            _use(key),
            _owner(keys, key),
            "keys.json" if keys.is_stored(key) else "environment",
        )
        for key in keys.everywhere()
    ]
    if rows:
        screen.table(["Name", "Hosts", "Use", "Project", "Kept in"], rows)
    else:
        screen.say("No keys. Paste one in a message, or use: keys add NAME --host HOST")


def _owner(keys: Keys, key: Key) -> str:
    if key.project in (None, keys.project):
        return "every" if key.project is None else "this"
    return f"{key.project}, and this" if keys.may_use(key) else str(key.project)


def _use(key: Key) -> str:
    if key.provider:
        return "model provider"
    if key.in_code:
        return "handed to code" if key.handed_to else "handed to code in every project"
    if key.scheme and not key.in_body:
        return "log-ins"
    return "headers, URLs, bodies" if key.in_body else "headers, URLs"


def _add(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    name, hosts = check_name(arguments.name), check_hosts(arguments.host)
    service = BY_NAME.get(name)
    provider = None
    if service and hosts in ((), service.hosts):
        hosts, provider = service.hosts, service.provider
    secret = _read_secret(screen, name)
    if not screen.interactive and (old := keys.replaceable(name)) and old.secret != secret:
        raise Failure(f"There is already a key called {name}. `keys rotate {name}` replaces it.")
    key = keys.add(name, secret, hosts, provider)
    screen.say(f"Stored {key.name} {key.purpose}.")


def _rotate(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    old = keys.named(arguments.name)
    key = keys.rotate(old.name, _read_secret(screen, old.name))
    screen.say(f"Replaced {key.name} {key.purpose}.")


def _rename(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    key = keys.rename(arguments.name, arguments.new)
    screen.say(f"{arguments.name} is now {key.name}. Code that uses the old name keeps working.")


def _remove(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    keys.remove(arguments.name)
    screen.say(f"Removed {arguments.name}.")


def _bind(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    key = keys.bind(arguments.name, arguments.host, tokens_only=arguments.tokens)
    tokens = f" Its tokens are also for {', '.join(key.token_hosts)}." if key.token_hosts else ""
    screen.say(f"{key.name} is {key.purpose}.{tokens}")


def _unbind(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    key = keys.unbind(arguments.name, arguments.host)
    screen.say(f"{key.name} is {key.purpose}.")


def _body(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    key = keys.update(arguments.name, in_body=SWITCH[arguments.switch])
    screen.say(f"{key.name} {'may' if key.in_body else 'may not'} go in the body of a request.")


def _plain(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    key = keys.update(arguments.name, in_clear=SWITCH[arguments.switch])
    may = "may" if key.in_clear else "may not"
    screen.say(f"{key.name} {may} cross a network without verified TLS.")


def _hand(keys: Keys, screen: Screen, arguments: Namespace) -> None:
    key = keys.update(arguments.name, in_code=SWITCH[arguments.switch])
    if key.in_code:
        screen.say(
            f"Code now gets the real {key.name} in this project, and can send it to any host that "
            "is allowed. It is still masked in output."
        )
    else:
        screen.say(
            f"Code now gets a stand-in for {key.name}. A copy that it made lasts until exit."
        )


def _read_secret(screen: Screen, name: str) -> str:
    if sys.stdin and not sys.stdin.isatty():
        try:
            return clean_secret(sys.stdin.buffer.read(4 * LONGEST_KEY + 1).decode(), name)
        except UnicodeDecodeError:
            raise UsageError("The key on stdin is not UTF-8 text. Save it as UTF-8.") from None
    return clean_secret(screen.ask(Question(f"Paste {name}:", hidden=True)) or "", name)
