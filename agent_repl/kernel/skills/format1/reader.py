"""Brings back format 1 objects, and hands the code among them to the ledger."""

from __future__ import annotations

import io
import math
from contextlib import suppress
from functools import partial

from agent_repl.kernel.cells import statement_of
from agent_repl.kernel.effects import Guard
from agent_repl.kernel.skills import imports, kinds
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import SMALL
from agent_repl.kernel.skills.format1 import files, recipes
from agent_repl.kernel.skills.format1.nodes import Decoder, NotYet
from agent_repl.kernel.skills.inspection import Contents
from agent_repl.kernel.skills.pickling import take
from agent_repl.kernel.skills.places import Made, Variable
from agent_repl.kernel.skills.replay import FAILURES, NotRestored, reason_for

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, Protocol

    from agent_repl.kernel.skills.format1.nodes import Node
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Entry
    from agent_repl.kernel.skills.remaking import Remaker

    class Restoration(Protocol):
        """What the reader needs of the restoration that it serves."""

        entries: dict[Address, Entry]
        remarks: dict[Address, str]
        mates: list[Address]
        remaker: Remaker

        def fetch(self, addresses: Iterable[Address]) -> None: ...
        def entry(self, address: Address) -> Entry: ...
        def load(self, form: dict[str, Any], owner: Address) -> Any: ...


DEEPEST = 3  # objects filled one inside another, before the rest wait their turn
ROOT = "n0"  # the place of an entry's outermost node
REBUILT = "made anew, and only its public attributes are as they last were"


class Reader:
    """The format 1 part of one restoration.

    Format 1 entries never change. Data becomes part of the variables that hold it. An object that
    cannot be pickled becomes a `Made`, at its entry's address followed by its node's `place`; a
    format 2 entry there, if there is one, has its later state.
    """

    def __init__(self, restoration: Restoration, ledger: Ledger) -> None:
        self._restoration = restoration
        self._ledger = ledger
        self._objects: dict[Address, Any] = {}
        self._new: dict[Address, tuple[Any, Address, Node]] = {}  # value, its entry and its node
        self._data: list[Address] = []  # the objects that have just been made, and have no place
        self._failures: dict[Address, NotRestored] = {}
        self._making: set[Address] = set()
        self._waiting: list[tuple[Address, Callable[[], object]]] = []
        self._depth = 0
        self._present = math.inf  # a class waits for those that were made before it

    def origin_files(self, entry: Entry) -> dict[str, str]:
        """The stamp of each file that a variable's value was read from."""
        old = entry["form"]["format1"]
        inside = self._reach([old["at"]] if "at" in old else [])
        entries = [entry, *(self._restoration.entries[it] for it in inside)]
        stamps, remark = files.stamps(entries)
        if remark:
            self._restoration.remarks[Address(entry["address"])] = remark
        self._ledger.format1[Address(entry["address"])] = inside
        return stamps

    def value(self, old: dict[str, Any]) -> Any:
        """What the `format1` part of a form stands for."""
        if "atom" in old:
            return Decoder(self, {"address": ""}).decode(old["atom"])
        inside = self._reach([address := Address(old["at"])])
        classes = [it for it in self._restoration.entries if self._class_time(it) < math.inf]
        for each in [*sorted(classes, key=self._class_time), address]:  # for `__subclasses__()`
            self._attempt(each, partial(self.object_at, each))
        self._catch_up()
        for stuck, _work in self._waiting:
            self._fail(stuck, NotRestored("refers to itself in a way that cannot be made again"))
        self._waiting = []
        made = [it[0] for it in self._new.values()]
        self._hand_over()
        self._place_data(made)
        if failure := self._failure_in(inside):
            raise failure
        return self._objects[address]

    def object_at(self, address: Address) -> Any:
        if address.name == "#":
            self._ledger.namespace(address.scope)
            self._objects[address] = self._ledger.scopes[address.scope]
        elif address.is_from_folder:
            self._objects[address] = imports.imported(
                imports.SCRIPT + address.scope[1:], address.scope[1:]
            )
        if address in self._failures:
            raise self._failures[address]
        if address not in self._objects:
            if address in self._making or self._present < self._class_time(address) < math.inf:
                raise NotYet
            self._making.add(address)
            try:
                self._make(Decoder(self, self._restoration.entry(address)))
            finally:
                self._making.discard(address)
        return self._objects[address]

    def when_possible(self, address: Address, work: Callable[[], object]) -> None:
        try:
            work()
        except NotYet:
            self._waiting.append((address, work))

    def existing(self, place: Address) -> list[Any]:
        """The object at this address, if it has been made."""
        made = self._ledger.places.get(place)
        return [made.value] if isinstance(made, Made) else [*self._new.get(place, ())[:1]]

    def note_made(self, place: Address, value: object, entry: Address, node: Node) -> None:
        self._new[place] = value, entry, node

    def follow_recipe(self, decoder: Decoder, node: Node) -> Any:
        recipe = node.get("class") or node["made"]
        files.require_unchanged(recipe["files"])
        scope = self._ledger.scope_of(vars(decoder.decode(recipe["scope"]))) or ""
        steps = [(text, lazy, decoder.decode(inputs)) for text, lazy, inputs in recipe["steps"]]
        steps.append((f"{recipes.RESULT} = {recipe['result']}", False, {}))
        present, self._present = self._present, min(self._present, recipe["time"] or math.inf)
        try:
            given = self._globals_for(decoder.entry)
            self._catch_up()
        finally:
            self._present = present
        if any(address == decoder.address for address, _work in self._waiting):
            self._waiting = [it for it in self._waiting if it[0] != decoder.address]
            raise NotYet
        return recipes.follow(self._ledger, scope, steps, given, is_checked="digest" in node)

    def _make(self, decoder: Decoder) -> None:
        address, node = decoder.address, decoder.entry["value"]
        if existing := self.existing(Address(address + ROOT)):
            self._objects[address] = existing[0]
            return
        with Guard():
            self._objects[address], is_new = decoder.make(node)
        self._data += [address] * ("place" not in node and "statement" not in node)
        self._restoration.mates += map(Address, decoder.entry.get("holders", ()))
        fill = partial(decoder.fill, self._objects[address], node)
        if is_new and self._depth >= DEEPEST:
            self._waiting.append((address, fill))
        elif is_new:
            self._depth += 1
            self._attempt(address, fill)
            self._depth -= 1

    def _globals_for(self, entry: Entry) -> dict[Address, Any]:
        """Those of the functions that a recipe may call, as format 1 had them if that is known."""
        entries, given = self._restoration.entries, {}
        forms = {it["at"]: it["form"] for it in entry["form"]["format1"].get("globals", ())}
        pending = [Address(it["at"]) for it in entry["form"]["format1"].get("calls", ())]
        for address in pending:
            self._restoration.fetch([address])
            found = entries[address]
            form = forms.get(address) or found.get("form") or {}
            old, live = form.get("format1", {}), self._ledger.places.get(address)
            more = [old.get("at"), found.get("link")]
            more += [*found.get("needs", ()), *found.get("uses", ())] * address.is_object
            pending += [Address(it) for it in dict.fromkeys(more) if it and it not in pending]
            with suppress(NotYet, *FAILURES):  # the recipe may well not need it
                if address.is_object:
                    continue
                if "at" in old:
                    given[address] = self.object_at(Address(old["at"]))
                elif "atom" in old:
                    given[address] = Decoder(self, entry).decode(old["atom"])
                elif isinstance(live, Variable):
                    given[address] = live.value
                elif form and not found.get("needs"):
                    given[address] = self._restoration.load(form, address)
        links = ((it, entries[it].get("link")) for it in pending)
        return {it: given[link] for it, link in links if link in given} | given

    def _attempt(self, address: Address, work: Callable[[], object]) -> None:
        try:
            with Guard():
                self.when_possible(address, work)
        except FAILURES as error:
            self._fail(address, error)

    def _catch_up(self) -> None:
        depth, self._depth = self._depth, 0
        while waiting := self._waiting:
            self._waiting = []
            for address, work in waiting:
                self._attempt(address, work)
            if [it[0] for it in self._waiting] == [it[0] for it in waiting]:
                break
        self._depth = depth

    def _place_data(self, made: list[object]) -> None:
        """Data is a `Made` too if it cannot be pickled, or if a library's object holds it."""
        entries, ledger = self._restoration.entries, self._ledger
        fresh, self._data = self._data, []
        self._restoration.fetch(Address(it + ROOT) for it in fresh)

        def place(address: Address, kind: str) -> None:
            made.append(value := self._objects[address])
            self.note_made(Address(address + ROOT), value, address, {kind: None})
            self._hand_over()

        for address in reversed(fresh):  # the parts before their owners
            if later := entries[Address(address + ROOT)].get("form"):
                place(address, later["kind"])
            elif take(self._objects[address], ledger, SMALL)[0].problem:
                place(address, "library")
        known = (ledger.made_by_id.get(id(it)) for it in made)
        looks = [
            Contents(it.value, ledger.made_by_id) for it in known if it and it.kind == "library"
        ]
        for address, value in list(self._objects.items()) if looks else ():
            if id(value) not in ledger.made_by_id and any(id(value) in it.ids for it in looks):
                if kinds.can_refill(value):
                    place(address, "container")
                elif isinstance(value, io.IOBase):
                    place(address, "library")

    def _hand_over(self) -> None:
        restoration, new, self._new = self._restoration, self._new, {}
        inside = {entry: self._reach([entry]) for entry in {it[1] for it in new.values()}}
        whole = {at: it for at, it in new.items() if not self._failure_in(inside[it[1]])}
        places = {id(it[0]): address for address, it in whole.items()}
        restoration.fetch(whole)
        for address, (value, owner, node) in whole.items():
            if "made" in node and "attributes" in node:
                restoration.remarks[address] = REBUILT
            if not restoration.entries[address]:
                entry = restoration.entries[owner]
                restoration.entries[address] = {
                    "form": self._form(value, owner, node, places),
                    "may_use": [it + ROOT for it in entry.get("subclasses", ())],
                    "files": {} if "options" in node else files.stamps([entry])[0],
                    **{it: entry[it] for it in ("private", "time", "version") if it in entry},
                }
                self._ledger.format1[address] = inside[owner]
        restoration.remaker.take({address: it[0] for address, it in whole.items()})

    def _form(
        self, value: Any, owner: Address, node: Node, places: dict[int, Address]
    ) -> dict[str, Any]:
        """How format 2 makes it again."""
        kind = next(iter(node))
        kind = kind if kind in ("function", "cell", "class", "container") else "library"
        if kind == "cell":
            return {"kind": kind}
        if kind != "function":
            is_backed = "options" in node and bool(node["call"][1])
            return {"kind": kind, "format1": {"at": owner}, "backed": is_backed}
        statement, by_id = statement_of[id(value.__code__)], self._ledger.made_by_id
        cells = map(id, value.__closure__ or ())
        return {
            "kind": kind,
            "source": statement.text,
            "lazy_annotations": bool(statement.flags),
            "code": node["function"][1:3],
            "globals": {"at": Address.of(self._ledger.scope_of(value.__globals__) or "", "#")},
            "closure": [{"at": places.get(it) or by_id[it].address} for it in cells],
        }

    def _reach(self, starts: Iterable[str]) -> list[Address]:
        """These objects and all that they need."""
        found = dict.fromkeys(map(Address, starts))
        level = list(found)
        while level:
            self._restoration.fetch(level)
            needs = (it for at in level for it in self._restoration.entries[at].get("needs", ()))
            level = [Address(it) for it in dict.fromkeys(needs) if it not in found]
            found |= dict.fromkeys(level)
        return list(found)

    def _failure_in(self, addresses: list[Address]) -> NotRestored | None:
        return next(filter(None, map(self._failures.get, addresses)), None)

    def _fail(self, address: Address, error: BaseException) -> None:
        self._failures.setdefault(address, NotRestored(reason_for(error)))

    def _class_time(self, address: Address) -> float:
        match self._restoration.entries.get(address):
            case {"value": {"class": {"time": float(time)}}}:
                return time
        return math.inf
