"""Stores what a cell has changed, and gives the entries that record it."""

from __future__ import annotations

from agent_repl.kernel.skills.discovery import SMALL, Discovery, content_of
from agent_repl.kernel.skills.entries import entry_for, step_entry
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Step, Variable, link_sharers
from agent_repl.kernel.skills.snapshot import JOINT, Snapshot, new_name, related

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from agent_repl.kernel.skills.background import BackgroundSave
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Entry

# Bytes. Up to this, a value is on disk before its cell's result is shown.
LARGEST_AT_ONCE = 12 * 2**20
MOST_SAVES = 3  # in the background at once


class Saving:
    """The saves of one kernel: it turns changed places into stored values and entries."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._values: list[tuple[str, bytes, str | None]] = []
        self._saves: list[BackgroundSave] = []

    def entries(self) -> list[Entry]:
        """For all that has changed since the last call. Follow it with `start_background`."""
        ledger = self._ledger
        self.collect()
        if not (ledger.dirty or ledger.steps):
            return []
        places, steps = self._worth_recording(self._measure(list(ledger.dirty)))
        while old := self._leave_format1(places):
            places, steps = self._worth_recording(self._measure([*dict.fromkeys(places + old)]))
        ledger.dirty, ledger.steps = {}, {}
        self._store_inputs(steps)
        self._store(places)
        failures = self._send()
        found = [
            *filter(None, (self._news(it, failures) for it in places)),
            *map(step_entry, steps),
        ]
        for step in steps:
            step.is_recorded, step.inputs, step.large_inputs = True, {}, {}
        return found

    def note_restored(self, place: Place, form: dict[str, Any]) -> None:
        """What it is now counts as what is stored, under the names that its entry gives."""
        discovery = Discovery(self._ledger)
        discovery.was_just_read = True
        discovery.refresh(place)
        self._take_whole(place, discovery)
        self._ledger.dirty |= dict.fromkeys(discovery.found)
        place.snapshot.name, place.snapshot.joint = form.get("stored", ""), form.get("joint", "")
        self._keep(place)

    def note_digests(self, places: Iterable[Place]) -> None:
        """Before a restored value is first written to, so that a save can tell if it has been."""
        if unknown := [it for it in places if it.is_huge and not (it.stored.digest or it.pending)]:
            from agent_repl.kernel.skills.background import BackgroundSave

            if restored := [it for it in unknown if it.base]:
                self._saves.append(BackgroundSave(self._ledger, restored))
                self.start_background()

    def start_background(self) -> None:
        for save in self._saves:
            save.start()
        while len(self._saves) > MOST_SAVES:
            self._saves.pop(0).apply()

    def collect(self) -> None:
        while self._saves and self._saves[0].is_done():
            self._saves.pop(0).apply()

    def _measure(self, places: list[Place]) -> list[Place]:
        """Pickle whole those that were too large to follow statement by statement."""
        discovery = Discovery(self._ledger)
        for place in places:
            self._take_whole(place, discovery)
        for made in discovery.found:
            discovery.refresh(made)
        places += discovery.found
        link_sharers(places, exactly=True)
        return places

    def _leave_format1(self, places: list[Place]) -> list[Place]:
        """Those of these and their mates that have only format 1 entries. They move on together."""
        related = (it for place in places for it in (place, *place.mates))
        old = [it for it in related if self._ledger.format1.pop(it.address, None) is not None]
        for place in old:
            place.stored_with = set()
            if isinstance(place, Made):
                place.recorded = place.base = None
        return old

    def _take_whole(self, place: Place, discovery: Discovery) -> None:
        if place.snapshot.large and not place.is_huge and _has_value(place):
            discovery.refresh(place, LARGEST_AT_ONCE)
            place.is_huge = place.snapshot.large
            if not place.is_huge:
                place.may_hold = set()

    def _store(self, places: list[Place]) -> None:
        later: list[Place] = []
        done: set[Place] = set()
        for place in places:
            if place in done or not (place.snapshot.data or place.is_huge):
                continue
            group = [it for it in (place, *place.mates - {place}) if it.snapshot.data or it.is_huge]
            done.update(group)
            if any(it.is_huge for it in group):
                later += filter(_has_value, group)
            elif any(self._differs(it) for it in group):
                self._store_group(group)
            else:
                for member in group:
                    member.snapshot.name, member.snapshot.joint = (
                        member.stored.name,
                        member.stored.joint,
                    )
                    self._keep(member)
        if later:
            self._store_later(later)

    def _store_later(self, places: list[Place]) -> None:
        """Small ones that may share objects with a huge one are stored now too, by themselves."""
        from agent_repl.kernel.skills.background import BackgroundSave

        save = BackgroundSave(self._ledger, places)
        self._saves.append(save)
        for place in places:
            is_known = place.recorded is not None and place.stored_identity == place.identity
            place.snapshot = place.snapshot.copy()
            self._store_one(place.snapshot, place.stored.name)
            place.snapshot.name = place.snapshot.name or new_name()
            place.snapshot.joint = related(place.snapshot.name, JOINT) * (len(places) > 1)
            if place.is_huge or save.may_keep(place):
                place.snapshot.background = "change" if is_known else "new"
            if isinstance(place, Variable) and (place.is_huge or not save.may_keep(place)):
                place.reread = None
            self._keep(place)
        save.name_values()

    def _differs(self, place: Place) -> bool:
        new, old = place.snapshot, place.stored
        if place.mates and new.mutable != old.mutable:
            return True
        return new.digest != old.digest or place.mates != place.stored_with or not old.name

    def _store_group(self, group: list[Place]) -> None:
        """Each by itself, and if they share objects, once more all together."""
        like = next(filter(None, (place.stored.joint for place in group)), None)
        for place in group:
            is_changed = (
                place.stored_identity == place.identity
                and place.snapshot.digest != place.stored.digest
            )
            if isinstance(place, Variable) and is_changed:
                place.reread = None
            place.snapshot = place.snapshot.copy()
            self._store_one(place.snapshot, place.stored.name)
        if len(group) > 1:
            from agent_repl.kernel.skills.pickling import take

            together = {place.snapshot.name: content_of(place) for place in group}
            limit = LARGEST_AT_ONCE * len(group)
            if data := take(together, self._ledger, limit, parts=True)[0].data:
                self._values.append((joint := related(min(together), JOINT), data, like))
                for place in group:
                    place.snapshot.joint = joint
        for place in group:
            self._keep(place)

    def _store_one(self, snapshot: Snapshot, like: str = "") -> None:
        if snapshot.data and not snapshot.name:
            snapshot.name = new_name()
            self._values.append((snapshot.name, snapshot.data, like or None))

    def _keep(self, place: Place) -> None:
        """A large pickle is not worth its memory: its digest tells whether the value changes."""
        snapshot = place.stored = place.snapshot
        place.stored_with, place.stored_identity = set(place.mates), place.identity
        if snapshot.data and len(snapshot.data) > SMALL:
            snapshot.data, snapshot.large, snapshot.seconds = None, True, 0.0
            place.may_hold = set(snapshot.made)

    def _store_inputs(self, steps: list[Step]) -> None:
        for step in steps:
            for place, value in step.large_inputs.items():
                held = Variable(place.address, {place.address.name: value})
                held.snapshot.large = True
                self._take_whole(held, Discovery(self._ledger))
                if held.is_huge:
                    self._store_later([held])
                step.inputs[place] = held.snapshot
            step.inputs = {place: it for place, it in step.inputs.items() if not it.problem}
            for snapshot in step.inputs.values():
                self._store_one(snapshot)

    def _worth_recording(self, places: list[Place]) -> tuple[list[Place], list[Step]]:
        """An object that came and went within the cell is not, nor are its steps."""
        ledger = self._ledger
        pending: list[Place | Step | None] = [it for it in ledger.steps.values() if it.is_set_up]
        pending += [it for it in places if ledger.places.get(it.address) is it or it.recorded]
        found: dict[Place | Step, None] = {}
        for item in pending:
            if item is None or item in found:
                continue
            found[item] = None
            if isinstance(item, Step):
                pending += [it for it in item.inputs if isinstance(it, Made)]
                pending += [it for snapshot in item.inputs.values() for it in snapshot.made]
                continue
            pending += item.snapshot.made
            if isinstance(item, Variable) and item.reread:
                pending.append(ledger.steps.get(item.reread))
            elif isinstance(item, Made):
                pending += [
                    item.maker,
                    *item.cells,
                    *item.holds,
                    *map(ledger.steps.get, item.history),
                ]
        changed = {*places, *(it for it in found if it.address in ledger.format1)}
        kept = [it for it in found if isinstance(it, Place) and (it in changed or not it.recorded)]
        return kept, [it for it in found if isinstance(it, Step) and not it.is_recorded]

    def _send(self) -> dict[str, str]:
        """Return the names that could not be stored, each with the reason."""
        values, self._values = self._values, []
        if not values:
            return {}
        from agent_repl.kernel import stored

        try:
            stored.put(values)
        except stored.StoreError as error:
            return {name: f"could not be stored ({str(error).rstrip('.')})" for name, *_ in values}
        return {}

    def _news(self, place: Place, failures: dict[str, str]) -> Entry | None:
        """Its entry, unless the last one says the same."""
        ledger, address = self._ledger, place.address
        if isinstance(place, Variable):
            if place.value is ABSENT and address.is_own and address not in ledger.known:
                return None
            if place.link and address not in ledger.wanted and address not in ledger.known:
                return None  # a skill that was only called is looked up anew each time
        entry = entry_for(place)
        if problem := failures.get(place.stored.name):
            entry["problem"], place.stored, place.snapshot.name = problem, Snapshot(), ""
            ledger.dirty[place] = None  # it is tried again after the next cell
        if entry == place.recorded:
            return None
        place.recorded, base, place.base = entry, place.base, None
        if address.is_own and isinstance(place, Variable):
            ledger.known.add(address)
        return entry | {"base": base} if base else entry


def _has_value(place: Place) -> bool:
    return not isinstance(place, Made) or place.value is not ABSENT
