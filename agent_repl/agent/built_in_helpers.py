"""The helpers that every cell has. Each one's module is imported at its first call."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from agent_repl.agent.cells import Exhibits
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.memory.transcript import Transcript
from agent_repl.sandbox.helpers import Helper
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.output import LongOutputs
from agent_repl.sandbox.packages import install_packages
from agent_repl.settings import Settings

if TYPE_CHECKING:
    from agent_repl.gate import Gate
    from agent_repl.model.model import Model


def built_in_helpers(
    *,
    settings: Settings,
    transcript: Transcript,
    kernel: Kernel,
    keys: Keys,
    mailbox: Mailbox,
    exhibits: Exhibits,
    long_outputs: LongOutputs,
    model: Callable[[], "Model"],
    gate: Callable[[], "Gate"],
) -> dict[str, Helper]:
    def recall(query: str, limit: int = 5) -> list[dict[str, str]]:
        from agent_repl.memory.recall import recall

        with mailbox.paused():  # building the index is not the cell's own work
            return recall(settings.home, transcript, query, limit)

    def install(*packages: str | list[str]) -> str:
        return install_packages(packages, settings, mailbox, kernel.request_over)

    def ask_key(name: str, host: str) -> str:
        from agent_repl.keys.ask import ask_key

        return ask_key(keys, name, host)

    def llm(prompt: str) -> str:
        from agent_repl.model.llm import llm

        return llm(prompt, model(), transcript, mailbox, kernel.request_over)

    return {
        "recall": Helper(
            recall, "(query, limit=5) -> list[dict]", "Find passages in all past conversations."
        ),
        "install": Helper(
            install,
            "(*packages) -> str",
            "Install packages from the package index, if the user agrees.",
            concurrent=True,
        ),
        "ask_key": Helper(
            ask_key,
            "(name, host) -> str",
            "Ask the user for an API key. Returns its stand-in, also put in os.environ[name].",
        ),
        "llm": Helper(
            llm,
            "(prompt) -> str",
            "Ask the model one question, with no history. Threads may call it at once.",
            concurrent=True,
        ),
        "read_output": Helper(
            long_outputs.read,
            "(number, start=0, length=None) -> str",
            "Read part of a long output that was cut.",
        ),
        "cite": Helper(
            exhibits.cite, "(url, title='')", "Show the user a link to a source of this cell."
        ),
        "_picture": Helper(exhibits.add_picture),
        "_certificate": Helper(lambda: gate().certificate(), concurrent=True),
    }
