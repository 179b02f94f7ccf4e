"""What the kernel reports about skills. It is not trusted, so all of it is checked here."""

import json
import zlib
from typing import Literal

import msgspec
from msgspec import Struct

from agent_repl.kernel.skills.address import SET_UP
from agent_repl.memory.skill_records import Entry
from agent_repl.sandbox.kernel import Reply
from agent_repl.skills.forms import read_form

HELD_A_KEY = "held a key, which is masked and so not recorded (keep keys in os.environ)"
MOST_NOTES = 20
LONGEST_ERROR = 200
LONGEST_NOTE = 4_000


class Outcome(Struct):
    """What an example gave. For one that is skipped, `got` says why."""

    example: str
    expected: str
    got: str
    status: Literal["passed", "changed", "skipped"]
    recorded: bool


class ReportedEntry(Entry):
    checksum: int = 0


class Report(Struct):
    """The kernel's answer to a cell, or to a request about skills."""

    entries: list[ReportedEntry] = []
    rewritten: dict[str, tuple[int, str]] = {}
    has_threads: bool = False
    used: list[str] = []
    ran: dict[str, str] = {}
    calls: list[tuple[str, str, str]] = []
    steady_calls: list[tuple[str, str, str]] = []
    notes: list[str] = []
    outcomes: dict[str, list[Outcome]] = {}
    variables: list[tuple[str, str, str]] = []
    source: str = ""
    modules: list[str] = []
    packages: list[str] = []
    helpers: list[str] = []
    left_out: list[str] = []


def read_report(reply: Reply) -> Report:
    try:
        report = msgspec.convert(reply.body.get("skills", {}), Report)
    except (msgspec.ValidationError, RecursionError):
        return Report(notes=["The kernel's report on skills was not valid, and is not recorded."])
    report.entries = [entry for entry in report.entries if _is_valid(entry)]
    report.notes = [note[:LONGEST_NOTE] for note in report.notes[:MOST_NOTES]]
    report.ran = {at: " ".join(it.split())[:LONGEST_ERROR] for at, it in report.ran.items()}
    return report


def checked(reported: ReportedEntry, base: str | None) -> Entry:
    """Code or a constant that masking has altered must not come back as if it were the same.

    The texts in the list of set-up are only shown: each step that is replayed has its own entry.
    """
    entry = Entry(*msgspec.structs.astuple(reported)[:-1])
    entry.base = entry.base or base
    is_altered = zlib.crc32(json.dumps(entry.form or None).encode()) != reported.checksum
    if is_altered and entry.place.name != SET_UP:
        return Entry(entry.address, problem=HELD_A_KEY, skill=entry.skill, base=entry.base)
    return entry


def describe_outcomes(name: str, outcomes: list[Outcome]) -> str:
    changed = [
        f"\n{it.example}: was {_short(it.expected)}, now {_short(it.got)}"
        for it in outcomes
        if it.status == "changed"
    ]
    skipped = [f"{_short(it.example)} {it.got}" for it in outcomes if it.status == "skipped"]
    run = len(outcomes) - len(skipped)
    text = f"Examples of {name}: {len(changed)} of {run} changed" if run else f"Examples of {name}"
    text += f"; not checked: {'; '.join(skipped[:3])}" * bool(skipped)
    return text + "." + "".join(changed[:10])


def _short(text: str) -> str:
    return (text if len(text) <= 200 else text[:200] + "…") or "nothing"


def _is_valid(entry: Entry) -> bool:
    address, name = entry.place, entry.place.name
    is_name = name.isidentifier() or (name[:1] == "#" and name[1:].isalnum())
    if not is_name or len(address) > 300 or address.is_from_folder:
        return False
    try:
        read_form(entry)
    except msgspec.ValidationError:
        return False
    return entry.value is None
