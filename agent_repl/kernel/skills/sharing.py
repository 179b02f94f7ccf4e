"""Sees that objects which were one object before a restart are one object after it."""

from __future__ import annotations

from agent_repl.kernel.effects import Blocked, Guard
from agent_repl.kernel.skills import kinds, orm
from agent_repl.kernel.skills.discovery import SMALL, Discovery, content_of
from agent_repl.kernel.skills.inspection import Contents
from agent_repl.kernel.skills.places import Place, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step

TABLES = ("numpy", "pandas", "polars", "pyarrow")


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
    inside: list[set[int]], discovery: Discovery, results: list[Variable], places: list[Place]
) -> list[Place]:
    """Data that lies `inside` an object that is made again must be the very object that it holds.

    Of the statement's `results`, only plain ones are: they are not computed again. Return the
    places that now refer to such data.
    """
    count = len(discovery.found)
    for variable in [it for it in places if inside and isinstance(it, Variable)]:
        value, snapshot = variable.value, variable.snapshot
        if orm.is_mapped(type(value)):  # its session's state holds it
            continue
        if id(value) in snapshot.mutable and any(id(value) in ids for ids in inside):
            if kinds.can_refill(value):
                discovery.adopt([value], "container")
            elif not (snapshot.large or variable in results):
                discovery.adopt([value], "library")
    return _holders(discovery, count, places)


def adopt_split(
    ledger: Ledger, discovery: Discovery, bound: list[Variable], places: list[Place]
) -> list[Place]:
    """A document that pickles as its text would come back apart from an element taken from it."""
    count = len(discovery.found)
    parts = [it for it in bound if it.snapshot.data and id(it.value) in it.snapshot.mutable]
    for whole in [it for it in places if parts and isinstance(it, Variable) and it not in bound]:
        is_custom = any("__setstate__" in vars(it) for it in type(whole.value).__mro__)
        if whole.snapshot.data and is_custom and not is_table(whole):
            inside = Contents(whole.value, ledger.made_by_id).ids
            for part in (it.value for it in parts if id(it.value) in inside):
                if not _stays_inside(part, whole.value, ledger):
                    discovery.adopt([whole.value, part], "library")
    return _holders(discovery, count, places)


def _stays_inside(part: object, whole: object, ledger: Ledger) -> bool:
    from io import BytesIO

    from agent_repl.kernel.skills.pickling import Unpickler, take

    snapshot = take((part, whole), ledger, 2 * SMALL)[0]
    made = {it.address.name: it.value for it in snapshot.made}
    try:
        with Guard():
            part, whole = Unpickler(BytesIO(snapshot.data or b""), made.__getitem__).read()
    except (Exception, Blocked):
        return True
    return id(part) in Contents(whole, ledger.made_by_id).ids


def _holders(discovery: Discovery, count: int, places: list[Place]) -> list[Place]:
    adopted = {id(it.value) for it in discovery.found[count:]}
    return [it for it in places if it.snapshot.mutable & adopted and discovery.refresh(it)]
