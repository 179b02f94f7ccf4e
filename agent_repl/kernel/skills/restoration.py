"""Brings back variables and objects from their entries, or finds why it cannot."""

from __future__ import annotations

import ast
import sys
from functools import cached_property
from itertools import chain

from agent_repl.kernel.channel import call_host
from agent_repl.kernel.effects import Guard
from agent_repl.kernel.skills import imports, kinds, sharing, state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import look_inside
from agent_repl.kernel.skills.entries import entry_for
from agent_repl.kernel.skills.histories import public_pickles
from agent_repl.kernel.skills.origins import (
    NAMES,
    Origin,
    after_own_writes,
    origin_of,
)
from agent_repl.kernel.skills.places import Made, Place, Variable, link_sharers
from agent_repl.kernel.skills.program_inputs import may_have_read
from agent_repl.kernel.skills.remaking import Remaker
from agent_repl.kernel.skills.replay import FAILURES, NotRestored, failure_from, reason_for
from agent_repl.kernel.skills.value_reader import ValueReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from agent_repl.kernel.skills.format1.reader import Reader
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.origins import Staleness
    from agent_repl.kernel.skills.places import Entry
    from agent_repl.kernel.skills.saving import Saving

LIGHT = {"literal", "import", "module", "object"}  # the forms that need no stored value


class Restoration:
    """What one statement needs. `restored` is what has come back, and `failures` what has not.

    `remarks` qualify what has come back, and `upgrades` are the imports that are not as they were.
    """

    def __init__(self, ledger: Ledger, saving: Saving, spare: dict[Address, object]) -> None:
        self._ledger = ledger
        self._saving = saving
        self.remaker = Remaker(ledger, self.entry, self.load, spare)
        self.modules_before = set(sys.modules)
        self.entries: dict[Address, Entry] = {}
        self.restored: list[Place] = []
        self.failures: dict[Address, NotRestored] = {}
        self.remarks: dict[Address, str] = {}
        self._values = ValueReader(ledger, self.remaker, self.entries, self.remarks)
        self.upgrades = self._values.upgrades
        self.accepted: set[str] = set()  # names whose old value is wanted, though its file changed
        self._together: dict[str, Any] = {}  # values that were stored with one that has been read
        self.mates: list[Address] = []
        self._binding: set[Address] = set()
        self._filled = 0
        self._refreshed: set[Place] = set()
        self._lenient = False

    @cached_property
    def format1(self) -> Reader:
        from agent_repl.kernel.skills.format1.reader import Reader

        return Reader(self, self._ledger)

    def fetch(self, addresses: Iterable[Address], anywhere: Iterable[Address] = ()) -> None:
        """Those in `anywhere` may mean another conversation's skill."""
        new, free = [it for it in addresses if it not in self.entries], list(anywhere)
        for entry in call_host("_skill_entries", new, free) if new or free else ():
            address = Address(entry["address"])
            if address in free or address not in self.entries:
                self.entries[address] = entry
                if address.is_own and not address.is_object and address not in free:
                    self._ledger.known.add(address)  # one that mended a skill may have added it
        for address in new:
            self.entries.setdefault(address, {})

    def entry(self, address: Address) -> Entry:
        self.fetch([address])
        entry = self.entries[address]
        if not entry or "problem" in entry:
            raise NotRestored(entry.get("problem", "is missing from the transcripts"))
        return entry

    def restore(self, address: Address) -> None:
        """Stale data that no skill reads comes back, with a remark."""
        self._lenient = address.is_own and address not in self._ledger.wanted
        self._lenient &= not (
            address.is_object or {"skill", "link"} & self.entries.get(address, {}).keys()
        )
        self._attempt(address)
        self.finish()

    def finish(self) -> None:
        """Give the objects that were made their state, and note all that has come back."""
        while self.mates or self._filled < len(self.remaker.made):
            if self.mates:
                self._attempt(self.mates.pop())
            else:
                self._fill_objects()
        fresh = [it for it in self.restored if not it.recorded and self._is_live(it)]
        for place in fresh:
            self._saving.note_restored(place, self._form_at(place.address))
        for place in fresh:
            shared = (
                self._ledger.places.get(it["at"])
                for it in self._form_at(place.address).get("with", ())
            )
            if place.is_huge and (mates := {it for it in shared if it in fresh and it}):
                for mate in (*mates, place):
                    mate.mates |= {*mates, place}
        link_sharers(fresh)
        for place in fresh:
            place.stored_with, place.base = (
                set(place.mates),
                self.entries[place.address].get("version"),
            )
            place.recorded = entry_for(place)
            if place.base is None:  # another conversation's skill, which this one has only named
                place.recorded = {"unrecorded": True}
            if place in self._refreshed:
                place.recorded, place.stored.name, place.snapshot.name = {"stale": True}, "", ""
                self._ledger.dirty |= dict.fromkeys([place, *place.mates])

    def _attempt(self, address: Address) -> None:
        if address in self._ledger.places or address in self.failures or address in self._binding:
            return
        self._binding.add(address)
        try:
            (self.remaker.get if address.is_object else self._bind)(address)
        except FAILURES as error:
            self.failures[address] = failure_from(error)
        finally:
            self._binding.discard(address)

    def _bind(self, address: Address) -> None:
        self.fetch([address])
        found = self.entries[address]
        if not found or ("gone" in found and "problem" not in found):
            return
        ledger, entry = self._ledger, self.entry(address)
        form, link = entry.get("form", {}), entry.get("link")
        if "format1" in form:
            entry["files"] = self.format1.origin_files(entry)
        files = after_own_writes(entry.get("files", {}), ledger.rewritten if address.is_own else {})
        origin, is_reread = _origin(entry, files), False
        may_reread = "reread" in form and not (self._lenient or address.name in self.accepted)
        if link:
            value = self._linked(Address(link))
        elif (why := origin.staleness()) and may_reread:
            (value, origin), is_reread = self._reread(address, origin, why), True
        else:
            origin = self._tolerate(address, origin, why) if why else origin
            value = self._value(form, address, entry.get("needs", ()))
        variable = ledger.variable(address)
        variable.namespace[address.name] = value
        kinds.keep_quick(value)
        variable.link, variable.skill = link and Address(link), entry.get("skill")
        variable.origin, variable.source = origin, form.get("source", "")
        variable.reread = Address(form["reread"]["at"]) if "reread" in form else None
        if "literal" in form or "import" in form:
            fixed = {it: form[it] for it in ("literal", "import") if it in form}
            version = imports.version_form(form["import"][0]) if "import" in form else {}
            variable.fixed_form = fixed | version, value
        variable.held_by, variable.was_linked_to = form.get("held_by", []), form.get("linked", [])
        self._hold(variable, form)
        self.restored.append(variable)
        if is_reread or origin.files != entry.get("files", {}):
            self._refreshed.add(variable)

    def _linked(self, origin: Address) -> object:
        self._attempt(origin)
        if isinstance(variable := self._ledger.places.get(origin), Variable):
            return variable.value
        raise self.failures.get(origin) or NotRestored("is missing from the transcripts")

    def _reread(self, address: Address, old: Origin, why: Staleness) -> tuple[object, Origin]:
        form = self.entries[address]["form"]
        try:
            replay = self.remaker.run_step(Address(form["reread"]["at"]), [address.name])
        except NotRestored:
            raise NotRestored(why) from None
        if replay.error or address.name not in replay.results:
            origin = self._tolerate(address, old, why)
            return self._value(form, address, ()), origin
        self.remarks[address] = why.mended
        settings = old.files.keys() & chain(*self._ledger.environment_files.values())
        origin = origin_of(replay.watch, settings, lists=why.path == f".{NAMES}")
        return replay.results[address.name], origin | Origin(private=why.source)

    def _tolerate(self, address: Address, origin: Origin, why: Staleness) -> Origin:
        if address.name in self.accepted or (address.is_object and self.accepted):
            return origin.as_now()
        if not self._lenient:
            raise NotRestored(why)
        self.remarks[address] = f"it {why} since"
        return origin

    def _value(self, form: dict[str, Any], owner: Address, needs: Iterable[str]) -> Any:
        objects = [self.remaker.get(Address(it)) for it in needs if "stored" in form]
        if any(made.kind == "class" for made in objects):  # an instance's hash may need both
            self._fill_objects()
            for used in (it for made in objects for it in made.uses):
                if self.entries.get(used, {}).get("form", {}).keys() & LIGHT:
                    self._attempt(used)
        if "joint" in form and form["stored"] not in self._together:
            self._together |= self._values.read(form["joint"], owner, optional=True) or {}
            if form["stored"] in self._together:
                self.mates += [Address(it["at"]) for it in form.get("with", ())]
        if form.get("stored") in self._together:
            return self._together[form["stored"]]
        return self.load(form, owner)

    def load(self, form: dict[str, Any], owner: Address) -> Any:
        """The value that a form stands for, as a copy of its own if it is stored."""
        if "stored" in form:
            return self._values.read(form["stored"], owner)
        if form.get("format1", {}).keys() & {"at", "atom"}:
            return self.format1.value(form["format1"])
        if "object" in form:
            return self.remaker.get(Address(form["object"]["at"])).value
        if "literal" in form:
            return ast.literal_eval(form["literal"])
        if "import" not in form and "module" not in form:
            raise NotRestored("was recorded by a newer version")
        return self._values.imported(form)

    def _fill_objects(self) -> None:
        while self._filled < len(self.remaker.made):
            made = self.remaker.made[self._filled]
            self._filled += 1
            try:
                if self._is_live(made):
                    self._fill(made)
                    self.restored.append(made)
            except FAILURES as error:
                self._ledger.drop(made)
                self.remaker.fail(made.address, error)
                self.failures[made.address] = NotRestored(reason_for(error))

    def _fill(self, made: Made) -> None:
        entry = self.entry(made.address)
        form, made.origin = entry["form"], _origin(entry, entry.get("files", {}))
        made.uses = dict.fromkeys(map(Address, entry.get("uses", ())))
        made.may_use = {
            Address(it): None for it in entry.get("may_use", ()) if it not in made.history
        }
        made.cells = [self.remaker.get(Address(it["at"])) for it in form.get("closure", ())]
        if not made.is_backed and (why := made.origin.staleness()):
            if "stored" in form or made.skipped or made.has_old_inputs:
                made.origin = self._tolerate(made.address, made.origin, why)
            else:
                made.origin, self.remarks[made.address] = made.origin.as_now(), why.mended
        if "stored" in form:
            objects = (it for it in entry.get("needs", ()) if it != form.get("step", {}).get("at"))
            stored_state = self._value(form, made.address, objects)
            with Guard():
                if remark := state.set_state(made, stored_state):
                    self.remarks[made.address] = remark
            made.overlaid = set(stored_state)
        for table in form.get("tables", ()):
            self._share(made, Address(table["at"]), table["path"])
        if contents := look_inside(made, self._ledger):
            made.fingerprint = contents.fingerprint
        if made.kind == "library":
            made.as_made = public_pickles(made, self._ledger)
        self._hold(made, form)
        if left_out := [*self.remaker.left_out.get(made, ()), *made.skipped]:
            statements = ", ".join(f"`{it}`" for it in left_out[:3])
            self.remarks[made.address] = f"made anew, and may lack what {statements} changed in it"

    def _share(self, made: Made, address: Address, path: str) -> None:
        """Its replay was given a copy of this variable's table."""
        made.tables[address] = path
        self.fetch([address])
        if address not in self._ledger.places and made.address.name in self._form_at(address).get(
            "held_by", ()
        ):
            self._attempt(address)
        if not sharing.put_table(made, self._ledger.places.get(address), path):
            self.remarks[made.address] = (
                f"has a copy of its own of {address.name}, as it was first given"
            )

    def _hold(self, place: Place, form: dict[str, Any]) -> None:
        held = (self._ledger.places.get(it["at"]) for it in form.get("may_hold", ()))
        place.may_hold = {it for it in held if isinstance(it, Made)}
        if remark := self.entries[place.address].get("remark"):
            self.remarks[place.address] = remark
        elif not self._lenient and (files := may_have_read(place.origin)):
            self.remarks.setdefault(place.address, f"a program gave it, and may have read {files}")

    def _form_at(self, address: Address) -> dict[str, Any]:
        form: dict[str, Any] = self.entries[address].get("form", {})
        return form

    def _is_live(self, place: Place) -> bool:
        return self._ledger.places.get(place.address) is place


def _origin(entry: Entry, files: dict[str, str]) -> Origin:
    return Origin(files, entry.get("private", ""), entry.get("form", {}).get("program", 0.0))
