"""Tells the model what has been restored, and what has not."""

from __future__ import annotations

from agent_repl.kernel.effects import is_in_own_tmp
from agent_repl.kernel.skills import clock, kinds
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.origins import Staleness
from agent_repl.kernel.skills.places import Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Entry
    from agent_repl.kernel.skills.restoration import Restoration

LONGEST_SOURCE = 3_000
MOST_LISTED = 12
UNITS = (("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1))


def notes_on(
    restoration: Restoration, named: list[Address], ledger: Ledger
) -> Iterator[tuple[str, str]]:
    """Each with its topic. A later note on the same topic replaces it."""
    failures, entries = restoration.failures, restoration.entries
    blamed = {failure.culprit for address, failure in failures.items() if address in named}
    for address, failure in failures.items():
        is_the_cause = failure.culprit in (None, address) and address not in blamed
        is_untold = is_the_cause and not _is_linked(address, restoration)
        if not address.is_object and (address in named or is_untold):
            yield address, why_not_restored(address, restoration) + _source(address, entries)
    for place in restoration.restored:
        if isinstance(place, Variable) and ledger.places.get(place.address) is place:
            is_skills = place.address in ledger.wanted and place.address not in named
            ledger.restored_data |= _data(place, restoration, with_age=is_skills)
    if paths := _in_tmp(restoration):
        yield paths[0], f"/tmp is emptied at a restart, and restored code uses {', '.join(paths)}."
    for name, file in restoration.upgrades.items():
        if file:
            yield name, f"{name} has changed since a restored skill first imported it."
    for address, entry in entries.items():
        is_in_use = address in named or address in ledger.places
        if "note" in entry and is_in_use and address not in failures:
            yield entry["note"], entry["note"]


def restored_data(has_remark: dict[str, bool]) -> str:
    """One note for a whole cell, from each variable's text. What is different comes first."""
    texts = sorted(has_remark, key=lambda text: not has_remark[text])
    more = f" and {len(texts) - MOST_LISTED} more" * (len(texts) > MOST_LISTED)
    return f"Restored data: {', '.join(texts[:MOST_LISTED])}{more}."


def why_not_restored(address: Address, restoration: Restoration) -> str:
    failure, entries = restoration.failures[address], restoration.entries
    culprit = failure.culprit or address
    is_itself = culprit.name == address.name
    note = f"{address.name} was not restored: {'it' if is_itself else culprit.name} {failure}."
    if not entries.get(culprit, {}).get("skill") and not culprit.name.startswith("__"):
        source = entries.get(culprit, {}).get("form", {}).get("source")
        if source:
            note += f" {culprit.name} was made by `{source}`."
        if not is_itself or source:
            note += f" Bind {culprit.name} again to mend that"
            if isinstance(failure.reason, Staleness):
                note += f', or take its old value with skills.keep_stale("{culprit.name}")'
            note += "."
    return note


def _in_tmp(restoration: Restoration) -> list[str]:
    """The paths there that are spelled out in the source of what has come back."""
    forms = (entry.get("form", {}) for entry in restoration.entries.values())
    sources = [it["source"] for it in forms if "/tmp/" in it.get("source", "")]
    if not sources:
        return []
    import re

    paths = re.findall(r"""(?:["']|:///)(/tmp/[^"'\s]*)""", "\n".join(sources))
    return list(dict.fromkeys(filter(is_in_own_tmp, paths)))[:3]


def _source(address: Address, entries: dict[Address, Entry]) -> str:
    entry = entries.get(Address(entries[address].get("link", address)), {})
    source = entry.get("skill", {}).get("source", "")
    more = "\n..." * (len(source) > LONGEST_SOURCE)
    return f" Its source:\n{source[:LONGEST_SOURCE]}{more}" if source else ""


def _is_linked(address: Address, restoration: Restoration) -> bool:
    return any(entry.get("link") == address for entry in restoration.entries.values())


def _data(variable: Variable, restoration: Restoration, *, with_age: bool) -> dict[str, bool]:
    """A text with its age and what is different about it, and whether anything is."""
    entries, value = restoration.entries, variable.value
    if variable.link or variable.name.startswith("__"):
        return {}
    inside = [
        variable.address,
        *(it.address for it in (*variable.snapshot.made, *variable.stored.made)),
    ]
    remarks = [restoration.remarks[it] for it in dict.fromkeys(inside) if it in restoration.remarks]
    form = entries[variable.address].get("form", {})
    is_fixed = "import" in form or ("literal" in form and "(" not in (variable.source or "("))
    if not remarks and (kinds.is_code(value) or variable.skill or is_fixed or not with_age):
        return {}
    recorded = max(entries.get(it, {}).get("time", 0) for it in inside)
    details = "; ".join([f"{_age(clock.now() - recorded)} old", *remarks[:2]])
    return {f"{variable.name} ({details})": bool(remarks)}


def _age(seconds: float) -> str:
    unit, length = next((it for it in UNITS if seconds >= it[1]), UNITS[-1])
    count = max(int(seconds // length), 0)
    return f"{count} {unit}{'s' * (count != 1)}"
