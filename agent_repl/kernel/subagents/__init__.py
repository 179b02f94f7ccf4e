"""`subagent`, as cells see it. The rest of this package is imported at its first call."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def subagent(task: str, returns: Any = str, **values: Any) -> Any:
    """Have a fresh agent do `task`, and return its result, checked against the type `returns`.

    It has the skills, the same files, and `values` as its variables. Pass data that way, whatever
    its size: the agent is told only each one's name, type and size. It sees neither this
    conversation nor your other variables, and changes only its own copies of the values.

    `returns` may be int, list[str], Literal["a", "b"], a dataclass, a pydantic model and so on.
    A string given as `model` names a cheaper model of the same provider. A failure raises
    RuntimeError. Call it from threads or jobs to run up to 16 at once:

        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(lambda it: subagent("List errors.", list[str], log=it), parts))
    """
    from agent_repl.kernel.subagents.caller import call

    return call(task, returns, values)
