"""What the model is told of the variables that it has lost."""

from collections.abc import Sequence

from agent_repl.events import Record
from agent_repl.memory.skill_records import NamesUsed

LISTED_VARIABLES = 30


def unrecorded_variables(records: Sequence[Record]) -> list[str]:
    """Those that cells in format 1 have left bound. It stored only the data of skills."""
    bound: dict[str, None] = {}
    for record in records:
        if isinstance(record, NamesUsed):
            bound |= dict.fromkeys(record.bound)
            for name in record.deleted:
                bound.pop(name, None)
    return list(bound)[::-1]


def losses(names: Sequence[str]) -> str:
    more = f" and {len(names) - LISTED_VARIABLES} more" * (len(names) > LISTED_VARIABLES)
    return f"These variables are gone: {', '.join(names[:LISTED_VARIABLES])}{more}." * bool(names)
