"""The helpers that every cell has. Each one's module is imported at its first call."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from agent_repl.agent.cells import Exhibits
from agent_repl.errors import Failure
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.memory.transcript import Transcript
from agent_repl.sandbox.helpers import IN_A_ROUTINE, Helper
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.output import LongOutputs
from agent_repl.sandbox.packages import install_packages
from agent_repl.settings import Settings

if TYPE_CHECKING:
    from agent_repl.agent.facts import Facts
    from agent_repl.agent.routines.proposals import Proposals
    from agent_repl.gate import Gate
    from agent_repl.model.model import Model

REMEMBER = """Keep a short, lasting fact about the user or this project, for later conversations.
`everywhere` is for a fact about the user, who is asked first. To correct a fact, give words of the
old one as `replaces`; with an empty text, that forgets it."""
SCHEDULE = """Run `code`, a text such as "report()", at set times with no model, if the user agrees.
`when` is cron, or words such as "every weekday at 8", with an optional time zone. The code runs in
a new conversation: it has the skills, but no variables, imports or llm(). Try it first, and have it
write or send its result. It gets the hosts allowed now and the keys that it names, unless you list
`hosts` or `keys`. `replaces` is the number of a routine to change. The user has /schedule."""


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
    facts: Callable[[], "Facts"],
    proposals: Callable[[], "Proposals"],
    job: Callable[..., object],
) -> dict[str, Helper]:
    def recall(query: str, limit: int = 5) -> list[dict[str, str]]:
        from agent_repl.memory.recall import recall

        with mailbox.paused():  # building the index is not the cell's own work
            passages = recall(settings.home, transcript, query, limit)
            return [*facts().recalled(query, (limit + 1) // 2), *passages][:limit]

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
        "remember": Helper(
            lambda *args, **options: facts().remember(*args, **options),
            "(text, everywhere=False, replaces='') -> str",
            REMEMBER,
        ),
        "schedule": Helper(
            lambda *args, **options: proposals().schedule(*args, **options),
            "(code, when, *, hosts=None, keys=None, replaces=0) -> str",
            SCHEDULE,
        ),
        "read_output": Helper(
            long_outputs.read,
            "(number, start=0, length=None) -> str",
            "Read part of a long output that was cut.",
        ),
        "cite": Helper(
            exhibits.cite, "(url, title='')", "Show the user a link to a source of this cell."
        ),
        "_job": Helper(job, concurrent=True),
        "_picture": Helper(exhibits.add_picture),
        "_certificate": Helper(lambda: gate().certificate(), concurrent=True),
    }


def for_a_routine(helpers: dict[str, Helper]) -> dict[str, Helper]:
    """Those that need a model or the user, or reach beyond what the user agreed to, refuse."""

    def refuse(name: str, /, *_arguments: object, **_options: object) -> None:
        raise Failure(f"A routine cannot call {name}(): it runs with no model and nobody to ask.")

    refused = (name for name in helpers if name not in IN_A_ROUTINE and not name.startswith("_"))
    return helpers | {name: helpers[name]._replace(call=partial(refuse, name)) for name in refused}
