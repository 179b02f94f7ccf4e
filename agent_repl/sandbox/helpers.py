"""The functions that cells can call in the host."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from agent_repl.errors import Failure
from agent_repl.sandbox.switchboard import HostCall

if TYPE_CHECKING:
    from agent_repl.agent.session import Session


class Helper(NamedTuple):
    """One whose name starts with `_` serves the kernel itself, and is not in the namespace.

    It runs on the turn's thread unless it is `concurrent`. If it has `members`, cells call
    `name.member(...)`, and the member's name is its first argument.
    """

    call: Callable[..., Any]
    signature: str = ""
    doc: str = ""
    concurrent: bool = False
    members: bool = False


def built_in_helpers(session: "Session") -> dict[str, Helper]:
    def lazy(module: str, function: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            return getattr(import_module(f"agent_repl.{module}"), function)(
                session, *args, **kwargs
            )

        return call

    return {
        "recall": Helper(
            lazy("memory.recall", "recall"),
            "(query, limit=5) -> list[dict]",
            "Find passages in all past conversations.",
        ),
        "install": Helper(
            lazy("sandbox.packages", "install"),
            "(*packages) -> str",
            "Install packages from the package index, if the user agrees.",
            concurrent=True,
        ),
        "ask_key": Helper(
            lazy("keys.ask", "ask_key"),
            "(name, host) -> str",
            "Ask the user for an API key. Returns its stand-in, also put in os.environ[name].",
        ),
        "llm": Helper(
            lazy("model.llm", "llm"),
            "(prompt) -> str",
            "Ask the model one question, with no history. Threads may call it at once.",
            concurrent=True,
        ),
        "read_output": Helper(
            session.cells.long_outputs.read,
            "(number, start=0, length=8000) -> str",
            "Read part of a long output that was cut.",
        ),
        "cite": Helper(
            session.cells.cite, "(url, title='')", "Show the user a link to a source of this cell."
        ),
        "_picture": Helper(session.cells.add_picture),
        "_certificate": Helper(lambda: session.gate.certificate(), concurrent=True),
    }


def answer_call(session: "Session", call: HostCall) -> dict[str, Any]:
    """Run a call from the kernel. Keys are masked on the way in and on the way out."""
    helper = session.helpers.get(call.name)
    if helper is None:
        raise Failure(f"The host has no function {call.name}.")
    if not session.kernel.busy and not call.name.startswith("_"):
        raise Failure(f"{call.name}() works only while a cell runs.")
    mask = session.keys.mask_data
    work = partial(helper.call, *mask(call.args), **mask(call.kwargs))
    try:
        result = work() if helper.concurrent else session.mailbox.call(work)
        reply = {"result": msgspec.to_builtins(result, enc_hook=str, str_keys=True)}
    except Failure as error:
        reply = {"error": str(error)}
    except Exception as error:  # the user's own functions may raise anything
        reply = _described(error)
    # What the kernel restores from must be exact, and was masked by shape when it was recorded.
    masker = session.keys.masker(by_shape=not call.name.startswith("_"))
    return {**masker.mask_data(reply), "environment": session.kernel.environment_changes()}


def _described(error: Exception) -> dict[str, Any]:
    """The cell gets the nearest built-in kind of exception, which it can catch as usual."""
    kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
    text = str(error.args[0]) if kind is KeyError and error.args else str(error)
    named = text if kind is type(error) else f"{type(error).__name__}: {text}"
    return {"error": named, "kind": kind.__name__}
