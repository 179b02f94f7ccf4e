"""The table of slash commands. Those marked `shell` also work as `agent-repl NAME`.

A handler is `def handler(agent: Agent, screen: Screen, words: list[str]) -> None`. It raises
`Failure` or `UsageError` to report a problem. Its module loads on first use.
"""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from agent_repl.terminal.commands.arguments import HelpShown

if TYPE_CHECKING:
    from agent_repl.agent import Agent
    from agent_repl.terminal.screen import Screen


class Command(NamedTuple):
    """One slash command. `handler` is `MODULE.FUNCTION` in this package."""

    handler: str
    arguments: str
    summary: str
    shell: bool = False
    verbatim: bool = False  # the rest of the line is one word, not split as a shell would
    shell_handler: str = ""  # takes the place of `handler` when no conversation is named

    def run(self, agent: "Agent", screen: "Screen", words: list[str]) -> None:
        module, _, function = self.handler.partition(".")
        with suppress(HelpShown):
            getattr(import_module(f"{__name__}.{module}"), function)(agent, screen, words)


COMMANDS = {
    "help": Command("basics.show_help", "[COMMAND]", "List the commands and keys"),
    "py": Command("basics.run_python", "CODE", "Run a cell yourself", verbatim=True),
    "vars": Command("basics.show_variables", "", "List the conversation's variables"),
    "jobs": Command("jobs.run", "[N|stop N]", "List jobs, show one's output, or stop it"),
    "later": Command("basics.later", "TEXT", "Typed in a turn: send this after it", verbatim=True),
    "approve": Command("basics.approve", "[on|off]", "Confirm each cell before it runs"),
    "skills": Command("skills.run", "[ACTION]", "List, test, edit and share skills", shell=True),
    "memory": Command("memory.run", "[ACTION]", "List, edit and forget lasting facts", shell=True),
    "schedule": Command("schedule.run", "[ACTION]", "List, pause and remove routines", shell=True),
    "keys": Command("keys.run", "[ACTION]", "List, add, rotate and remove keys", shell=True),
    "allow": Command("allow.run", "[PATH|HOST]", "Let code reach a path or a host"),
    "model": Command("model.choose", "[PROVIDER:ID]", "List models, or switch to one"),
    "effort": Command("model.set_effort", "[LEVEL]", "Show or change how hard the model thinks"),
    "cost": Command("model.show_cost", "", "Show tokens and money spent"),
    "compact": Command("model.compact", "", "Summarise older turns to free the window"),
    "new": Command("conversations.new", "", "Start another conversation"),
    "conversations": Command(
        "conversations.run", "[ACTION]", "List, export and delete conversations", shell=True
    ),
    "resume": Command("conversations.resume", "[ID]", "Continue another conversation"),
    "fork": Command("conversations.fork", "", "Go on in a copy of this conversation"),
    "search": Command("conversations.search", "WORDS", "Search all conversations", verbatim=True),
    "export": Command("conversations.export", "[FILE]", "Save as Markdown or as a notebook"),
    "copy": Command("basics.copy", "[code]", "Copy the last reply, or its last code block"),
    "diff": Command(
        "diff.show",
        "",
        "Show the last turn's changes to files",
        shell=True,
        shell_handler="diff.show_in_folder",
    ),
    "undo": Command(
        "undo.undo",
        "[--yes] [--all]",
        "Take back the last turn",
        shell=True,
        shell_handler="undo.undo_in_folder",
    ),
    "redo": Command(
        "undo.redo",
        "[--yes] [--all]",
        "Take back the last undo",
        shell=True,
        shell_handler="undo.redo_in_folder",
    ),
    "retry": Command("undo.retry", "[--yes] [--all]", "Take back the last turn and ask again"),
    "doctor": Command("doctor.run", "", "Check the sandbox and the set-up", shell=True),
    "exit": Command("basics.leave", "", "Leave (also Ctrl-D)"),
}
