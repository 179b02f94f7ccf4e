"""Infers the origin of data that one conversation changed by calling another's skills.

Neither transcript has all the code, so this cannot be done as one is indexed.
"""

import re

from msgspec.structs import replace

from agent_repl.kernel.skills.address import Address
from agent_repl.skills.format1.cells import NOWHERE, Cells, Moment
from agent_repl.skills.index import SkillIndex, Version

MOST_NAMES = 200


def with_origin(version: Version, index: SkillIndex) -> Version:
    """Its form has the code of the cell that made the change, as `visitor`."""
    entry, cells, moment = version.entry, Cells(), Moment(version.time)
    old = entry.form["format1"]
    names = _words(old["visitor"])
    for name in names:
        source = _definition(Address.of(entry.place.scope, name), index)
        cells.add(source, moment, made_requests=False)
        names += [it for it in _words(source) if it not in names][: MOST_NAMES - len(names)]
    cells.taken_in = NOWHERE
    cells.add(old["visitor"], moment, made_requests=False)
    if not (taken := cells.taken_in).private:
        return version
    read = dict.fromkeys(taken.read, version.time) | old.get("read", {})
    form = entry.form | {"format1": old | {"read": read, "unnamed": taken.unnamed}}
    return version._replace(entry=replace(entry, form=form, private=entry.private or taken.private))


def _definition(address: Address, index: SkillIndex) -> str:
    """The statement that bound a global."""
    if not (version := index.latest(address)):
        return ""
    entry = version.entry
    if entry.skill:
        return entry.skill.source
    held = index.latest(Address(entry.needs[0])) if entry.needs else None
    return str((held and held.entry.form.get("source")) or entry.form.get("source", ""))


def _words(code: str) -> list[str]:
    return list(dict.fromkeys(re.findall(r"[^\W\d]\w*", code)))[:MOST_NAMES]
