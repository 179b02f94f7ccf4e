"""Writes places and steps as the entries that `memory/skills.md` describes."""

from __future__ import annotations

import sys

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.code_names import words_in_value
from agent_repl.kernel.skills.places import Made, Place, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from agent_repl.kernel.skills.places import Entry, Step
    from agent_repl.kernel.skills.snapshot import Snapshot


def entry_for(place: Place) -> Entry:
    snapshot = place.stored if place.snapshot.large else place.snapshot
    entry: Entry = {"needs": [it.address for it in snapshot.made]}
    form = value_form(snapshot)
    if place.mates:
        form["with"] = _references(sorted(it.address for it in place.mates - {place}))
    if unseen := place.may_hold - snapshot.made.keys():
        form["may_hold"] = _references(sorted(it.address for it in unseen))
    if place.origin.program:
        form["program"] = place.origin.program
    problem = place.snapshot.problem
    if isinstance(place, Variable):
        if "gone" in form:
            return {"address": place.address, "gone": True}
        if place.link:
            return {"address": place.address, "link": place.link}
        entry["skill"] = place.skill
        if place.source and not place.skill:
            form["source"] = place.source
        entry["may_use"] = _tables_named_in(place)
        if place.held_by:
            form["held_by"] = place.held_by
        if linked := {*place.was_linked_to, *(it.name for it in place.linked)}:
            form["linked"] = sorted(linked)
        if place.reread:
            form["reread"] = {"at": place.reread}
    else:
        assert isinstance(place, Made)
        problem = place.problem or problem
        form = _made_form(place, form)
        entry["needs"] += [it.address for it in place.cells]
        entry["needs"] += [place.form["step"]["at"]] if "step" in place.form else []
        entry["uses"] = list(place.uses)
        optional = [*place.may_use, *(it.address for it in place.holds), *place.history]
        entry["may_use"] = list(dict.fromkeys(optional))
    entry |= {"address": place.address, "form": form, "problem": problem}
    entry |= {"files": place.origin.files, "private": place.origin.private}
    return {name: value for name, value in entry.items() if value}


def step_entry(step: Step) -> Entry:
    inputs = [
        {"at": place.address}
        | value_form(it)
        | ({"part": it.parts.index(place)} if it.parts else {})
        for place, it in step.inputs.items()
    ]
    form = {
        "source": step.source,
        "lazy_annotations": bool(step.statement.flags),
        "globals": {"at": step.addresses(["#"])[0]},
        "time": step.time,
        "folder": step.folder * (step.folder != "."),
        "inputs": inputs,
        "raised": step.raised is not None,
        "makes": [
            {"at": address, "globals": {"at": f"{scope}:#"}, "path": path}
            for address, (scope, path) in step.makes.items()
        ],
    }
    needs = {it.address: None for snapshot in step.inputs.values() for it in snapshot.made}
    needs |= {place.address: None for place in step.inputs if isinstance(place, Made)}
    entry = {"address": step.address, "form": {name: it for name, it in form.items() if it}}
    entry |= {"needs": list(needs), "problem": step.problem, "private": step.origin.private}
    return {name: value for name, value in entry.items() if value}


def value_form(snapshot: Snapshot) -> dict[str, Any]:
    if snapshot.form is not None or snapshot.problem:
        return dict(snapshot.form or {})
    form = {"stored": snapshot.name, "joint": snapshot.joint, "background": snapshot.background}
    return {name: value for name, value in form.items() if value}


def _tables_named_in(variable: Variable) -> list[Address]:
    """A query in it may name them, which keeps them for as long as a skill needs the query."""
    if not {"pandas", "polars", "pyarrow"} & sys.modules.keys() or variable.skill:
        return []
    names = (it for it in words_in_value(variable.value) if it in variable.namespace)
    tables = (it for it in names if hasattr(type(variable.namespace[it]), "shape"))
    return [Address.of(variable.address.scope, name) for name in tables]


def _made_form(made: Made, state: dict[str, Any]) -> dict[str, Any]:
    history = [{"at": at} | ({"defines": it} if it else {}) for at, it in made.history.items()]
    form = {
        "kind": made.kind,
        **made.form,
        "closure": _references(it.address for it in made.cells),
        "history": history,
        "tables": [{"at": address, "path": path} for address, path in made.tables.items()],
        "skipped": made.skipped,
        "doubt": made.doubt,
        "backed": made.is_backed,
        "old_inputs": made.has_old_inputs,
        "seconds": round(made.replay_seconds, 1),
        **state,
    }
    return {name: value for name, value in form.items() if value}


def _references(addresses: Iterable[Address]) -> list[dict[str, Address]]:
    return [{"at": address} for address in addresses]
