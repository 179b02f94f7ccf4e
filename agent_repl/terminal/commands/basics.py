"""`/help`, `/py`, `/vars`, `/approve`, `/later`, `/copy` and `/exit`."""

import base64
import textwrap

from agent_repl.agent import Agent
from agent_repl.errors import Failure, UsageError
from agent_repl.events import AssistantMessage
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.terminal.drawing.canvas import emit
from agent_repl.terminal.drawing.style import can_redraw, counted
from agent_repl.terminal.screen import Leaving, Screen
from agent_repl.terminal.text import printable

KEYS = (
    ("@path", "Attach a file or a picture"),
    ("!COMMAND", "Run a shell command in the sandbox"),
    ("Enter", "During a turn: steer it, from the model's next request"),
    ("Alt-Enter", "Start a new line (also Shift-Enter, or \\ then Enter)"),
    ("Tab", "Complete a command, a skill, a model or a path"),
    ("Up, Ctrl-R", "Recall or search what you typed before"),
    ("Ctrl-X Ctrl-E", "Go on in your editor"),
    ("Ctrl-C", "End the turn, or clear the line"),
)


def show_help(agent: Agent, screen: Screen, words: list[str]) -> None:
    if words and (command := COMMANDS.get(name := words[0].removeprefix("/"))):
        if command.arguments == "[ACTION]":
            command.run(agent, screen, ["--help"])
        else:
            screen.table(("", ""), [(f"/{name} {command.arguments}", command.summary)])
        return
    commands = [(f"/{name} {it.arguments}".rstrip(), it.summary) for name, it in COMMANDS.items()]
    screen.table(("", ""), [*commands, ("", ""), *KEYS])
    screen.note("/help COMMAND lists a command's actions, as in /help skills.")


def run_python(agent: Agent, screen: Screen, words: list[str]) -> None:
    if not words:
        raise UsageError("/py needs code, as in /py 6 * 7.")
    screen.play(agent.eval(textwrap.dedent(words[0])), agent.cancel)


def show_variables(agent: Agent, screen: Screen, words: list[str]) -> None:
    CommandParser(prog="/vars", description=COMMANDS["vars"].summary).parse_args(words)
    if variables := agent.session.skills.variables():
        screen.table(("name", "type", "value"), variables)
    else:
        screen.note("There are no variables yet. A skill loads when a cell names it.")


def approve(agent: Agent, screen: Screen, words: list[str]) -> None:
    parser = CommandParser(prog="/approve", description=COMMANDS["approve"].summary)
    parser.add_argument("state", nargs="?", choices=("on", "off"), help="default: switch it")
    state = parser.parse_args(words).state
    settings = agent.settings
    if settings.sandbox == "restricted" and state != "on":
        raise UsageError("With --sandbox restricted, every cell needs your approval.")
    agent.change_settings(approve=state == "on" if state else not settings.approve)
    screen.note("Each cell waits for your yes." if agent.settings.approve else "Cells run unasked.")


def copy(agent: Agent, screen: Screen, words: list[str]) -> None:
    parser = CommandParser(prog="/copy", description=COMMANDS["copy"].summary)
    parser.add_argument("part", nargs="?", choices=("code",), help="its last code block or cell")
    wants_code = parser.parse_args(words).part
    records = reversed(agent.session.transcript.live)
    replies = (record for record in records if isinstance(record, AssistantMessage))
    texts = (_last_code(reply) if wants_code else reply.text for reply in replies)
    if not (text := printable(next(filter(None, texts), "")).strip("\n")):
        raise Failure(f"There is no {wants_code or 'reply'} to copy yet.")
    import pyperclip

    size = counted(len(text.splitlines()), "line")
    try:
        pyperclip.copy(text)
        screen.note(f"Copied {size}.")
    except pyperclip.PyperclipException:  # over SSH, only the terminal can reach the clipboard
        if not can_redraw():
            raise Failure("There is no clipboard here. /export saves to a file.") from None
        emit(f"\x1b]52;c;{base64.b64encode(text.encode()).decode()}\x07")
        screen.note(f"Asked the terminal to copy {size}. If it does not, use /export.")


def _last_code(reply: AssistantMessage) -> str:
    from markdown_it import MarkdownIt

    blocks = [token.content for token in MarkdownIt().parse(reply.text) if token.type == "fence"]
    return ["", *blocks, *(call.code for call in reply.calls)][-1]


def later(agent: Agent, screen: Screen, words: list[str]) -> None:
    """Like any command that is typed during a turn, it runs after that."""
    if not words:
        raise UsageError("/later needs a message.")
    from agent_repl.terminal.conversing import attached, converse

    converse(agent, screen, agent.turn(words[0].strip(), attached(agent, screen, words[0])))


def leave(_agent: Agent, _screen: Screen, _words: list[str]) -> None:
    raise Leaving
