"""What the model is told of its skills: those that fit a message, and those that it repeats."""

import json
from collections.abc import Callable, Sequence

from agent_repl.events import Compaction, Note, Record
from agent_repl.memory.skill_records import StateChanged
from agent_repl.skills.catalogue import Skill
from agent_repl.skills.finder import Finder, Found

TOPIC = "skills"
MOST_BYTES = 1_600
LONGEST_LINE = 480  # bytes
MOST_COMPARED = 8
HEADING = "Skills, ready to call:"
CHOSEN = "Skills that may fit, ready to call:"
REMINDER = "Listed earlier, and may fit: "
MORE = "There are more: use skills.search(query)."


def offer(
    message: str, records: Sequence[Record], finder: Finder, mask: Callable[[str], str]
) -> Note | None:
    """Each line is sent once, so a long conversation does not pay for it at every message."""
    told, sources = _in_sight(records)

    def lines_of(found: list[Found]) -> dict[str, str]:
        unseen = [it for it in found if not _has_just_written(it, sources)]
        lines = (_cut(f"- {' '.join(mask(it).split())}") for it in finder.lines(unseen))
        return dict(zip(lines, (_name(it) for it in unseen), strict=True))

    if (few := finder.all_if_few()) is not None:
        new = [line for line in lines_of(few) if line not in told]
        if sum(map(_size, new)) <= MOST_BYTES:
            return Note(text="\n".join([HEADING, *new]), topic=TOPIC) if new else None
    fitting = lines_of(finder.fitting(message))
    used = {} if MORE in told else lines_of(finder.most_used())
    room, new = MOST_BYTES, []
    for line in dict.fromkeys([*list(fitting)[:3], *used, *fitting]):
        if line not in told and _size(line) <= room:
            room -= _size(line)
            new.append(line)
    earlier = ", ".join([name for line, name in fitting.items() if line in told][:3])
    parts = [CHOSEN, *new] * bool(new) + [REMINDER + earlier] * bool(earlier)
    if MORE not in told or new:
        parts = [*(parts or ["No skill seems to fit this message."]), MORE]
    return Note(text="\n".join(parts), topic=TOPIC) if parts else None


def notes_on_repeats(new: list[str], finder: Finder) -> list[str]:
    """For the result of the cell that defined these skills. Those of one cell may well be alike."""
    notes = []
    for name in new[:MOST_COMPARED]:
        if older := [it for it in finder.repeated_by(name) if it.name not in new]:
            line = _cut(finder.lines(older[:1])[0]).rstrip(".")
            notes.append(f"{name} nearly repeats the skill {line}. If that serves, `del {name}`.")
    return notes


def _in_sight(records: Sequence[Record]) -> tuple[set[str], set[str]]:
    """The lines that were offered since the last compaction, and the skills' sources written."""
    told: set[str] = set()
    sources: set[str] = set()
    for record in reversed(records):
        if isinstance(record, Compaction):
            break
        if isinstance(record, Note) and record.topic == TOPIC:
            told.update(record.text.split("\n"))
        elif isinstance(record, StateChanged) and not record.everywhere:
            sources.update(it.skill.source for it in record.entries if it.skill)
    return told, sources


def _has_just_written(found: Found, sources: set[str]) -> bool:
    return isinstance(found, Skill) and found.source in sources and not found.keeps_failing


def _name(found: Found) -> str:
    return found.name if isinstance(found, Skill) or not found.script else found.script.name


def _cut(line: str) -> str:
    """In the middle, as a remark comes last."""
    whole, half = line.encode(errors="replace"), LONGEST_LINE // 2
    if len(whole) <= LONGEST_LINE:
        return whole.decode()
    return f"{whole[:half].decode(errors='ignore')}…{whole[-half:].decode(errors='ignore')}"


def _size(line: str) -> int:
    """As it is sent."""
    return len(json.dumps(line, ensure_ascii=False).encode())
