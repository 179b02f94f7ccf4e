"""What the model is told of the skills and the variables, before it reads a message."""

from collections.abc import Iterable, Sequence

from agent_repl.events import Compaction, Record, UserMessage
from agent_repl.memory.skill_records import NamesUsed

LISTED_BYTES = 2_200
LISTED_SKILLS = 40
LISTED_VARIABLES = 30


def listing(folder_lines: Iterable[str], skill_lines: list[str]) -> str:
    folders = _within(LISTED_BYTES // 3, folder_lines)
    listed = _within(LISTED_BYTES - sum(map(_size, folders)), skill_lines[:LISTED_SKILLS])
    if not (listed or folders):
        return ""
    more = "\nThere are more: use skills.search(query)." * (len(listed) < len(skill_lines))
    return "Skills, ready to call:" + "".join(f"\n- {line}" for line in listed + folders) + more


def was_just_compacted(records: Sequence[Record]) -> bool:
    """If so, the cells that made the newest skills may be out of the model's sight."""
    latest = (it for it in reversed(records) if isinstance(it, Compaction | UserMessage))
    return isinstance(next(latest, None), Compaction)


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


def _within(budget: int, lines: Iterable[str]) -> list[str]:
    return [line for line in lines if (budget := budget - _size(line)) >= 0]


def _size(line: str) -> int:
    return len(line.encode()) + len("\\n- ")
