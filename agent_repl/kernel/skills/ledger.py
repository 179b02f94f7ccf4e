"""All that this kernel has in memory under an address, and what each thing leads to."""

from __future__ import annotations

import builtins
from types import ModuleType
from weakref import WeakKeyDictionary

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.kinds import is_comparable
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Step, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class Ledger:
    """The scopes and the places in memory. `dirty` may have changed since their last entries."""

    def __init__(self, main: ModuleType) -> None:
        self.scopes: dict[str, ModuleType] = {"": main}
        vars(main)["__builtins__"] = builtins  # C code imports through it
        self.places: dict[Address, Place] = {}
        self.made_by_id: dict[int, Made] = {}
        # A class that no variable leads to may live on in a library, and turn up again.
        self.released: WeakKeyDictionary[type, Made] = WeakKeyDictionary()
        self.dirty: dict[Place, None] = {}
        self.steps: dict[Address, Step] = {}  # those that are kept, until they are recorded
        self.known: set[Address] = set()  # this conversation's globals that have an entry
        self.wanted: set[Address] = set()  # the globals that code reads
        self.known_files: set[str] = set()  # those that its entries came from
        # Each of those that this cell wrote: its time of change before, and its stamp afterwards.
        self.rewritten: dict[str, tuple[int, str]] = {}
        self.environment_files: dict[str, tuple[str, ...]] = {}  # where each variable was read from
        self.submodules: dict[str, dict[str, None]] = {}
        # The places that have no format 2 entry yet, each with the objects that it was read from.
        self.format1: dict[Address, list[Address]] = {}
        self.notes: dict[str, str] = {}  # for the model
        self.restored_data: dict[str, bool] = {}  # for the model too, as one note

    def namespace(self, scope: str) -> dict[str, Any]:
        if scope not in self.scopes:
            self.scopes[scope] = ModuleType("__main__")
            vars(self.scopes[scope])["__builtins__"] = builtins
        return vars(self.scopes[scope])

    def scope_of(self, namespace: dict[str, Any]) -> str | None:
        return next((name for name, it in self.scopes.items() if vars(it) is namespace), None)

    def variable(self, address: Address) -> Variable:
        """It is added if it is new."""
        place = self.places.get(address)
        if not isinstance(place, Variable):
            place = self.places[address] = Variable(address, self.namespace(address.scope))
        return place

    def variables(self) -> list[Variable]:
        return [place for place in self.places.values() if isinstance(place, Variable)]

    def global_values(self) -> list[object]:
        return [it for scope in self.scopes.values() for it in list(vars(scope).values())]

    def add(self, made: Made) -> Made:
        self.places[made.address] = self.made_by_id[id(made.value)] = made
        return made

    def drop(self, place: Place) -> None:
        """Let go of it. If it is needed again, it is restored from its entry."""
        if self.places.get(place.address) is place:
            del self.places[place.address]
        for mate in place.mates - {place}:
            mate.mates = mate.mates - {place} if len(mate.mates) > 2 else set()
        if isinstance(place, Variable):
            place.namespace.pop(place.name, None)
        elif isinstance(place, Made) and self.made_by_id.get(id(place.value)) is place:
            del self.made_by_id[id(place.value)]
            place.value, place.as_made = ABSENT, {}

    def reach(self, starts: Iterable[Place | Address]) -> tuple[list[Place], list[Address]]:
        """The places that these lead to, and the addresses on the way that are not in memory."""
        found: dict[Place, None] = {}
        absent: dict[Address, None] = {}
        pending = list(starts)
        for item in pending:
            place = self.places.get(item if isinstance(item, str) else item.address)
            if place is None:
                if isinstance(item, str):
                    absent[item] = None
            elif place not in found:
                found[place] = None
                pending += place.links()
        return list(found), list(absent)

    def release_unused(self) -> None:
        """An open file must close, and a large value be freed, when its last variable goes."""
        used = set(self.reach(self.variables())[0])
        for made in [it for it in self.made_by_id.values() if it not in used]:
            if made.kind == "class" and is_comparable(made.value):
                self.released[made.value] = made
            self.drop(made)
