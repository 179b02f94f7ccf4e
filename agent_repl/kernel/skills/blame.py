"""Finds the skills that an error came out of. Their calls are not wrapped, and so cost nothing."""

from __future__ import annotations

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.places import Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_repl.kernel.skills.ledger import Ledger

LONGEST_MESSAGE = 20_000  # a longer one is left out: cut here, a key in it might escape masking


def failed_skills(error: BaseException, ledger: Ledger) -> dict[Address, str]:
    """A call with the wrong arguments never enters the skill, so it is not held against it."""
    found, step = [], error.__traceback__ if isinstance(error, Exception) else None
    while step:
        frame, step = step.tb_frame, step.tb_next
        name = frame.f_code.co_qualname.partition(".")[0]
        if frame.f_globals.get("__name__") == f"skill_{name}":
            found.append(Address.of(f"@{name}", name))
        elif (scope := ledger.scope_of(frame.f_globals)) is not None:
            variable = ledger.places.get(Address.of(scope, name))
            if isinstance(variable, Variable) and (variable.skill or variable.link):
                found.append(variable.link or variable.address)
    try:
        message = str(error) if found else ""
    except Exception:
        message = ""
    text = f"{type(error).__name__}: {message * (len(message) <= LONGEST_MESSAGE)}"
    return dict.fromkeys(found, text.removesuffix(": "))
