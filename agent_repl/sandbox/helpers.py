"""Helpers: the functions that cells call and the host runs, such as `install` and `llm`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import msgspec

from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox, NotServed
from agent_repl.sandbox.kernel import Kernel
from agent_repl.sandbox.switchboard import HostCall, caller

IN_A_ROUTINE = ("cite", "jobs", "read_output", "show", "skills")  # all other helpers refuse


class Helper(NamedTuple):
    """A function of the host, and how cells see it.

    One whose name starts with `_` serves the kernel itself, and is not in the namespace.
    It runs on the turn's thread unless it is `concurrent` or a job calls it. If it has `members`,
    cells call `name.member(...)`, and the member's name is its first argument.
    """

    call: Callable[..., Any]
    signature: str = ""
    doc: str = ""
    concurrent: bool = False
    members: bool = False


def describe_helpers(helpers: Mapping[str, Helper]) -> list[list[object]]:
    """What a new kernel needs in order to put the helpers in the namespace."""
    visible = (item for item in helpers.items() if not item[0].startswith("_"))
    return [[name, helper.signature, helper.doc, helper.members] for name, helper in visible]


def answer_call(
    call: HostCall,
    helpers: Mapping[str, Helper],
    kernel: Kernel,
    keys: Keys,
    mailbox: Mailbox,
    cancellation: Cancellation,
) -> dict[str, Any]:
    """Run a call from the kernel. Keys are masked on the way in and on the way out."""
    own = copy.helpers if (copy := caller.get()) else {}
    helper, is_internal = own.get(call.name) or helpers.get(call.name), call.name.startswith("_")
    if helper is None:
        raise Failure(f"The host has no function {call.name}.")
    if not (kernel.busy or is_internal):
        raise Failure(f"{call.name}() works only while a cell runs.")
    work = partial(helper.call, *keys.mask_data(call.args), **keys.mask_data(call.kwargs))
    try:
        if helper.concurrent:
            result = work()
        elif copy:  # there may be no turn, and so no thread to wait for
            with kernel.calls_of_copies:
                result = work()
        else:
            result = mailbox.call(
                work if is_internal else partial(cancellation.interruptible, work)
            )
        reply = {"result": msgspec.to_builtins(result, enc_hook=str, str_keys=True)}
    except KeyboardInterrupt:
        reply = {"error": str(NotServed())}
    except Failure as error:
        reply = {"error": str(error)}
    except Exception as error:  # the user's own functions may raise anything
        reply = _described(error)
    # What the kernel restores from must be exact, and was masked by shape when it was recorded.
    masker = keys.masker(by_shape=not is_internal)
    return {**masker.mask_data(reply), "environment": kernel.environment_changes()}


def _described(error: Exception) -> dict[str, Any]:
    """The cell gets the nearest built-in kind of exception, which it can catch as usual."""
    kind = next(base for base in type(error).__mro__ if base.__module__ == "builtins")
    text = str(error.args[0]) if kind is KeyError and error.args else str(error)
    named = text if kind is type(error) else f"{type(error).__name__}: {text}"
    return {"error": named, "kind": kind.__name__}
