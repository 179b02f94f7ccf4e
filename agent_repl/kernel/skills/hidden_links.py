"""Finds what a library has kept out of sight: in native code, or in a table of one of its modules.

The count of references to a variable's object shows that, if nothing in sight accounts for it.
"""

from __future__ import annotations

import gc
import sys
from itertools import islice

from agent_repl.kernel.skills import kinds, set_up, sharing
from agent_repl.kernel.skills.places import Made, Place, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from agent_repl.kernel.skills.discovery import Discovery
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Kind, Step

MOST_LOOKED_AT = 3000  # objects, in search of a reference
BLOCKS_A_SECOND = 3_000_000  # of the heap: a collection gets through about five times as many


class HiddenLinks:
    """The references to a statement's data, counted just before it runs and just after.

    `gained` are then the variables whose objects have more.
    """

    def __init__(self, ledger: Ledger, step: Step, reached: list[Place]) -> None:
        self._ledger = ledger
        self._step = step
        self._reached = reached
        self._before: dict[Variable, int] = {}
        self._collections = 0
        self.gained: list[Variable] = []

    def count(self) -> None:
        """Call it last of all before the statement runs."""
        if self._step.statement.makes_calls:
            mutable = (it for it in self._reached if it.identity in it.snapshot.mutable)
            self._before = {it: _count(it) for it in mutable if isinstance(it, Variable)}
            self._collections = _older_collections() if self._before else 0

    def count_again(self) -> None:
        """Call it before anything else takes hold of the values."""
        self.gained = list(filter(self._has_gained, self._before))

    def follow(
        self,
        discovery: Discovery,
        bound: list[Variable],
        changed: list[Place],
        places: list[Place],
        *,
        can_replay: bool,
    ) -> list[Place]:
        """Have a replay link them again, and return the places that this has changed.

        An array is never made again by a replay, so its links are only noted.
        """
        step, count = self._step, len(discovery.found)
        can_replay &= step.cpu_seconds < sharing.QUICK
        results = [it for it in bound if self.gained and _may_hold(it)]
        filled = [it for it in changed if isinstance(it, Variable) and it not in self.gained]
        natives = [made for it in results for made in it.snapshot.made if made.maker is step]
        for variable in self.gained:
            if variable in changed and not self._is_hidden(variable, places):
                continue  # it has only been given a part that refers back to it
            if sharing.is_table(variable):
                holders = results or [*filter(_may_hold, filled)]
                is_shared = holders and self._is_hidden(variable, places)
                if is_shared and self._is_held_by_more_than_garbage(variable):
                    self._link(variable, holders)
            elif can_replay and not variable.snapshot.large:
                is_registered = id(variable.value) in step.registered
                if is_registered or (natives and self._is_hidden(variable, places)):
                    discovery.adopt([variable.value], _kind_for(variable.value))
                    for made in natives:
                        made.holds |= dict.fromkeys(discovery.found[count:])
        return sharing.holders(discovery, count, places)

    def tell_of_broken(self, changed: list[Place], is_written: Callable[[Place], bool]) -> None:
        """A link that a restart has broken makes no difference until one side is changed.

        An object that wraps an array can also change as it is read, by caching what it works out.
        """
        for variable in (it for it in changed if isinstance(it, Variable) and it.was_linked_to):
            if not (sharing.is_table(variable) or is_written(variable)):
                continue
            others, variable.was_linked_to = ", ".join(variable.was_linked_to), []
            self._ledger.notes[f"{variable.address} linked"] = (
                f"Before the restart, {variable.name} shared data with {others}. "
                f"They came back as separate copies, so this change is not in {others}."
            )

    def _has_gained(self, variable: Variable) -> bool:
        return variable.identity == id(variable.value) and _count(variable) > self._before[variable]

    def _is_held_by_more_than_garbage(self, variable: Variable) -> bool:
        """Garbage may refer to it, such as the frames of an error that a library caught.

        The young objects are enough, unless some that the statement made have been moved out of
        them. A full collection takes as long as the heap is large, so only slow statements get one.
        """
        is_young = _older_collections() == self._collections
        if not is_young and sys.getallocatedblocks() > self._step.cpu_seconds * BLOCKS_A_SECOND:
            return False
        gc.collect(1 if is_young else 2)
        self._collections = _older_collections()
        return self._has_gained(variable)

    def _is_hidden(self, variable: Variable, places: list[Place]) -> bool:
        others = [it for it in places if it is not variable]
        if any(id(variable.value) in it.snapshot.mutable for it in others):
            return False
        values = [it.value for it in others if isinstance(it, Variable | Made)]
        parts = gc.get_referents(variable.value)
        return not _may_lead_to(variable.value, [*values, *parts, self._step.value])

    def _link(self, variable: Variable, results: list[Variable]) -> None:
        for result in results:
            variable.linked.add(result)
            result.linked.add(variable)
        self._ledger.dirty |= dict.fromkeys([variable, *results])


def _count(variable: Variable) -> int:
    return sys.getrefcount(variable.value)


def _kind_for(value: object) -> Kind:
    """What a container holds is stored. What was done to any other object is replayed."""
    return "container" if kinds.can_refill(value) or type(value) in kinds.BUFFERS else "library"


def _older_collections() -> int:
    return sum(it["collections"] for it in gc.get_stats()[1:])


def _may_hold(result: Variable) -> bool:
    is_figure = kinds.package_of(result.value) in set_up.DRAWERS
    return not (kinds.is_light(result.value) or result.snapshot.form == {"gone": True} or is_figure)


def _may_lead_to(target: object, pending: list[object]) -> bool:
    seen: set[int] = set()
    for item in islice(pending, MOST_LOOKED_AT):
        if item is target:
            return True
        is_globals = type(item) is dict and "__builtins__" in item
        is_shared = kinds.is_code(item) and not kinds.is_skill(item)
        if not (is_globals or is_shared or id(item) in seen):
            seen.add(id(item))
            parts = gc.get_referents(item)[:MOST_LOOKED_AT]
            pending += (it for it in parts if kinds.kind_of(it) not in kinds.ATOMS)
    return len(pending) > MOST_LOOKED_AT
