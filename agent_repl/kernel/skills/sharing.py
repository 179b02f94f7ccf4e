"""Sees that objects which were one object before a restart are one object after it."""

from __future__ import annotations

import ast
from contextlib import suppress
from itertools import islice

from agent_repl.kernel.skills import kinds, orm, pickle_repair
from agent_repl.kernel.skills.discovery import MOST_OPAQUE, SMALL, Discovery, content_of
from agent_repl.kernel.skills.inspection import Contents, parts_of, paths_to
from agent_repl.kernel.skills.places import Made, Place, Variable
from agent_repl.kernel.skills.snapshot import Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step

TABLES = ("numpy", "pandas", "polars", "pyarrow")
STATELESS = ("builtins", "abc", "collections", "typing")
LARGEST_DOCUMENT = 12 * 2**20  # bytes
QUICK = 0.1  # CPU seconds, for a statement that is replayed only to keep two objects together
MOST_IN_TEXT = 100  # objects in the pickle of a document that is stored as its text
MOST_LOOKED_AT = 300  # parts of a value, in search of an element of a document


def is_table(place: Place) -> bool:
    """Whether it is an array or a table of plain values, whose reading methods change nothing."""
    if not isinstance(place, Variable) or kinds.package_of(place.value) not in TABLES:
        return False
    value = place.value
    return hasattr(type(value), "shape") and str(getattr(value, "dtype", "")) != "object"


def join_inputs(step: Step, ledger: Ledger) -> None:
    """Inputs that share objects must do so in a replay too."""
    inputs = step.inputs
    for place in [it for it in inputs if it.mates]:
        group = [it for it in inputs if it in place.mates and inputs[it].data]
        if len(group) > 1 and not inputs[place].parts:
            from agent_repl.kernel.skills.pickling import take

            values = dict(enumerate(map(content_of, group)))
            joint = take(values, ledger, SMALL * len(group), parts=True)[0]
            joint.parts = group
            inputs |= dict.fromkeys(group if joint.data else (), joint)


def suspect_in_large(places: list[Place], changed: list[Place]) -> None:
    """A value may have come out of a large one, or gone into it. Storing them finds out."""
    for large in [it for it in places if it.snapshot.large and not is_table(it)]:
        others = [it for it in (places if large in changed else changed) if it.snapshot.mutable]
        group = {it for other in (large, *others) for it in (other, *other.mates)}
        for place in group if len(group) > 1 else ():
            place.mates = set(group)


def adopt_held(
    insides: dict[Made, Contents | None],
    discovery: Discovery,
    results: list[Variable],
    places: list[Place],
    step: Step,
) -> list[Place]:
    """Data that lies inside an object that is made again must be the very object that it holds.

    One of the statement's `results` that is not plain would be computed again. That is done only
    if it is quick, and all that went into the object is replayed. Return the places that now refer
    to such data.
    """
    count = len(discovery.found)
    inside = {made: contents.ids for made, contents in insides.items() if contents}
    for variable in [it for it in places if inside and isinstance(it, Variable)]:
        value, snapshot = variable.value, variable.snapshot
        if orm.is_mapped(type(value)):  # its session's state holds it
            continue
        held = {identity for ids in inside.values() for identity in snapshot.mutable & ids}
        for part in _outermost(value, held) if held else ():
            owners = [made for made, ids in inside.items() if id(part) in ids]
            is_handle = step.cpu_seconds < QUICK and not hasattr(type(part), "shape")
            is_handle &= not any(made.skipped or made.problem for made in owners)
            if kinds.can_refill(part):
                discovery.adopt([part], "container")
            elif not snapshot.large and (is_handle or variable not in results):
                discovery.adopt([part], "library")
            for owner in owners:
                owner.holds |= {it: None for it in discovery.found[count:] if it.value is part}
    return holders(discovery, count, places)


def adopt_owners(made: Made, discovery: Discovery, places: list[Place]) -> list[Place]:
    """A new native object may be a handle on data of its package, as a vertex is on its graph.

    No look shows that, and its replay would give it a copy. Return the places that have changed.
    """
    count, package = len(discovery.found), kinds.package_of(made.value)
    for variable in (it for it in places if isinstance(it, Variable) and it.snapshot.data):
        is_given = made.maker and variable in made.maker.inputs and not is_table(variable)
        can_change = id(variable.value) in variable.snapshot.mutable
        if is_given and can_change and kinds.package_of(variable.value) == package:
            discovery.adopt([variable.value], "library")
    made.holds |= dict.fromkeys(discovery.found[count:])
    return holders(discovery, count, places)


def _outermost(value: object, ids: set[int]) -> list[object]:
    """Those of these objects that it is, or that it leads to through plain ones."""
    found, pending = {}, [value]
    for item in islice(pending, MOST_LOOKED_AT):
        if id(item) in ids:
            found[id(item)] = item
        elif kinds.can_refill(item):
            pending += (part for _path, part in parts_of(item) if not orm.is_mapped(type(part)))
    return list(found.values()) if len(found) <= MOST_OPAQUE else []


def note_tables(made: Made, contents: Contents, places: list[Place]) -> list[Place]:
    """A variable's table that lies in the object stays data. Return those that are new to it."""
    found: list[Place] = []
    for variable in (it for it in places if isinstance(it, Variable) and not it.snapshot.form):
        is_known, is_inside = (
            made.address.name in variable.held_by,
            id(variable.value) in contents.ids,
        )
        if is_inside and not is_known and (variable.snapshot.large or is_table(variable)):
            paths = paths_to({id(variable.value)}, {"made": made.value}).values()
            made.tables[variable.address] = next((path for path, _value in paths), "")
            variable.held_by = [*variable.held_by, made.address.name]
            found.append(variable)
        elif is_known and not is_inside:
            made.tables.pop(variable.address, None)
    return found


def put_table(made: Made, variable: Place | None, path: str) -> bool:
    """Return whether the object now holds the variable's own table."""
    if isinstance(variable, Variable) and made.address.name in variable.held_by and path:
        with suppress(Exception):  # the kernel wrote the path, so no policy applies
            exec(
                f"{path} = table", {"__builtins__": {}, "made": made.value, "table": variable.value}
            )
            return True
    return False


def adopt_split(
    step: Step,
    ledger: Ledger,
    discovery: Discovery,
    bound: list[Variable],
    places: list[Place],
    changed: list[Place],
) -> list[Place]:
    """A document that pickles as its text would come back apart from an element in it."""
    count = len(discovery.found)
    documents = [it for it in places if _may_split(it)]
    objects = [
        it
        for it in places
        if documents and isinstance(it, Variable) and not (kinds.is_light(it.value) or is_table(it))
    ]
    for whole in documents:
        parts = [it for it in objects if it in bound and whole not in bound]
        if whole in changed and whole.snapshot.data and step.cpu_seconds < QUICK:
            # The statement may have put an older object into it.
            apart = (it for it in objects if id(it.value) not in whole.snapshot.mutable)
            parts += [it for it in apart if it not in bound and id(it.value) in it.snapshot.mutable]
        document = _value_of(whole)
        is_seen = parts and whole.snapshot.data
        inside = Contents(document, ledger.made_by_id).ids if is_seen else set()
        for part in (it for it in parts if it.value is not document):
            if id(part.value) in inside and isinstance(whole, Variable):
                is_split = not _stays_inside(part.value, document, ledger)
            else:
                is_split = _has_element(part.value, whole, ledger)
            if is_split and _take_as_input(whole, step, ledger):
                discovery.adopt([document, part.value], "library")
            elif is_split:
                part.snapshot = Snapshot(problem="is a part of a document that is stored as text")
    return holders(discovery, count, places)


def _take_as_input(whole: Place, step: Step, ledger: Ledger) -> bool:
    """A large one is taken only now, and so only after a statement that merely picks from it."""
    from agent_repl.kernel.skills.pickling import take

    if whole not in step.large_inputs:
        return True
    has_code = any(it.kind == "function" for given in step.inputs.values() for it in given.made)
    if has_code or not isinstance(step.statement.node, ast.Assign):
        return False
    if not (snapshot := take(_value_of(whole), ledger, LARGEST_DOCUMENT)[0]).data:
        return False
    step.inputs[whole] = snapshot
    del step.large_inputs[whole]
    return True


def _value_of(place: Place) -> object:
    assert isinstance(place, Variable | Made)
    return place.value


def _may_split(place: Place) -> bool:
    """Whether it pickles in a way of its own."""
    kind = type(_value_of(place))
    is_custom = any("__setstate__" in vars(it) for it in kind.__mro__) or (
        kinds.is_from_package(_value_of(place)) and pickle_repair.has_own_way(kind)
    )
    if isinstance(place, Made):
        return is_custom and place.kind == "library"
    return is_custom and bool(place.snapshot.data or place.snapshot.large) and not is_table(place)


def _has_element(value: object, whole: Place, ledger: Ledger) -> bool:
    """Whether it is or holds an element: one that leads to the whole, whose pickle has none."""
    document, stored = _value_of(whole), whole.snapshot.mutable
    if whole.snapshot.large and len(stored) > MOST_IN_TEXT:
        return False  # its pickle is not of a text, and has not been seen to its end
    family = {it for it in type(document).__mro__ if kinds.package_of(it) not in STATELESS}
    pending = [value]
    for item in islice(pending, MOST_LOOKED_AT):
        if family.isdisjoint(type(item).__mro__):
            pending += (it for _path, it in parts_of(item))
        elif item is not document and id(item) not in stored:
            contents = Contents(item, ledger.made_by_id)
            return id(document) in contents.ids or whole in contents.holds
    return False


def _stays_inside(part: object, whole: object, ledger: Ledger) -> bool:
    from agent_repl.kernel.skills.pickling import take
    from agent_repl.kernel.skills.unpickling import copy_of

    copies = copy_of(take((part, whole), ledger, 2 * SMALL)[0])
    return not copies or id(copies[0]) in Contents(copies[1], ledger.made_by_id).ids


def _may_hold(place: Place, ids: set[int]) -> bool:
    is_one = isinstance(place, Variable) and id(place.value) in ids
    return is_one or not place.snapshot.mutable.isdisjoint(ids)


def holders(discovery: Discovery, count: int, places: list[Place]) -> list[Place]:
    """The places that now refer to an object that was found after the first `count`."""
    adopted = {id(it.value) for it in discovery.found[count:]}
    return [it for it in places if _may_hold(it, adopted) and discovery.refresh(it)]
