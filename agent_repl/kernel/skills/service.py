"""What the host asks of the kernel about skills, and what it is told after each cell."""

from __future__ import annotations

import builtins
import gc
import os
import zlib
from contextlib import suppress
from json import dumps  # by name, as a cell may patch the module
from types import ModuleType

from agent_repl.kernel.channel import call_host
from agent_repl.kernel.effects import Watch
from agent_repl.kernel.skills import describe, kinds, origins, process, state, steady_calls
from agent_repl.kernel.skills.address import ALL_NAMES, Address
from agent_repl.kernel.skills.keeper import Cell, Keeper
from agent_repl.kernel.skills.places import Made, Place, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager
    from typing import Any

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.restoration import Restoration

    Reply = dict[str, Any]

_FOR_SAVING = ["agent_repl.kernel.stored", "agent_repl.kernel.skills.pickling", "hashlib", "pickle"]


class Skills:
    """The user's skills. Call one by its name: it needs no import."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper

    def search(self, query: str = "", limit: int = 10) -> list[str]:
        """Find skills by what they do, in any words."""
        found: list[str] = call_host("_skill_search", query, limit)
        return found

    def source(self, name: Any) -> str:
        """The source of a skill with what it uses, or a skill folder's instructions."""
        source, shown = call_host("_skill_source", getattr(name, "__name__", name))
        for address in map(Address, shown):
            self._keeper.cell.used.add(address)
            if not address.is_own:
                self._keeper.mending.seen[address.name] = address
        return str(source)

    def keep_stale(self, name: str) -> None:
        """Have a variable come back with its old value, though its file has changed."""
        self._keeper.loader.accepted.add(name)
        self._keeper.loader.forget_failures()

    def __repr__(self) -> str:
        return "<skills: call skills.search(query) or skills.source(name)>"


class Service:
    """The kernel's side of skills. `shield` holds Ctrl-C back."""

    def __init__(self, shield: Callable[[], AbstractContextManager[object]]) -> None:
        service = self

        class Main(ModuleType):
            def __getattr__(self, name: str) -> object:
                return service._find(name)

            def __dir__(self) -> list[str]:
                return service._list()

        origins.workspace = os.getcwd()
        self.main = Main("__main__")
        self.keeper = Keeper(self.main, self._on_return, shield)
        self._ledger = self.keeper.ledger
        self._is_checking = False
        self._undying: list[object] = []
        vars(builtins).update({"skills": Skills(self.keeper), "<keeper>": self.keeper})

    def start(self, known: list[str], wanted: list[str], seen: list[str], files: list[str]) -> None:
        self._ledger.known_files = set(files)
        self._ledger.known, self._ledger.wanted = (
            set(map(Address, known)),
            set(map(Address, wanted)),
        )
        self.keeper.mending.seen = {it.name: it for it in map(Address, seen)}

    def begin(self, scope: str) -> None:
        self.keeper.cell = Cell(scope)
        self.keeper.saving.collect()
        self.keeper.loader.forget_failures()

    def report(self) -> Reply:
        """What the cell has changed."""
        keeper, cell = self.keeper, self.keeper.cell
        keeper.threads.note_changes()
        keeper.database.note_changes()
        keeper.set_up.log.note_handed(keeper.modules.note_changes())
        entries = [*keeper.saving.entries(), *keeper.set_up.log.entries(keeper.threads.running())]
        notes, self._ledger.notes = self._ledger.notes, {}
        if data := self._ledger.restored_data:
            from agent_repl.kernel.skills.reporting import restored_data

            notes["data"], self._ledger.restored_data = restored_data(data), {}
        rewritten, self._ledger.rewritten = self._ledger.rewritten, {}
        report = {
            "rewritten": rewritten,
            "has_threads": bool(keeper.threads.shared),
            "entries": [it | {"checksum": checksum(it.get("form"))} for it in entries],
            "used": sorted(cell.used),
            "ran": cell.ran,
            "calls": cell.calls,
            "steady_calls": cell.steady_calls,
            "notes": list(notes.values()),
        }
        return {name: part for name, part in report.items() if part}

    def finish(self) -> Reply:
        """What threads have changed since the last cell."""
        self.begin("")
        return self.report()

    def was_not_restored(self, error: BaseException) -> bool:
        """Whether the error is that a name is missing, and a note on the cell says why."""
        name = error.name if type(error) is NameError else None
        return any(address.name == name for address in self.keeper.loader.failed)

    def check(self, report: Reply) -> None:
        """Add to a report what the examples of the skills that the cell redefined give now."""
        for address, earlier in self.keeper.cell.redefined.items():
            self.keeper.saving.start_background()  # or the host could wait for it in vain
            variable = self._ledger.places.get(address)
            if isinstance(variable, Variable) and variable.skill:
                outcomes = self._examples(address, earlier, [variable.skill["doc"]])
                report.setdefault("outcomes", {})[address] = outcomes

    def test(self, address: str, instead: str = "") -> Reply:
        """Run a skill's examples: on itself, or on the skill at `instead`."""
        swapped = {}
        if instead:
            self._require(other := Address(instead))
            swapped[Address(address).name] = self._ledger.namespace(other.scope)[other.name]
        self._require(skill := Address(address))
        return {"outcomes": {address: self._examples(skill, skill, [], swapped)}}

    def export(self, address: str) -> Reply:
        from agent_repl.kernel.skills.standalone import Standalone

        self._require(Address(address))
        return Standalone(self.keeper).written(Address(address))

    def variables(self) -> Reply:
        names = (it for it in list(vars(self.main).items()) if kinds.is_variable(it[0]))
        return {
            "variables": [[name, type(it).__name__, describe.variable(it)] for name, it in names]
        }

    def revert(self, changed: list[str], known: list[str]) -> Reply:
        """These addresses have other entries now, or none. They come back as that on next use."""
        ledger = self._ledger
        changed += [at for at, parts in ledger.format1.items() if not {*parts}.isdisjoint(changed)]
        stale = {ledger.places[it] for it in map(Address, changed) if it in ledger.places}
        addresses = set(changed)
        while more := {
            it for it in ledger.places.values() if it not in stale and _depends(it, addresses)
        }:
            stale |= more
            addresses |= {place.address for place in more}
        for place in stale:
            if isinstance(place, Variable):
                process.take_back(place.name, place.value)
            ledger.dirty.pop(place, None)
            ledger.drop(place)
        ledger.known = set(map(Address, known))
        ledger.release_unused()
        self.keeper.loader.reset()
        self.keeper.set_up.reopen()
        return {}

    def close(self) -> None:
        """Let open files complete themselves. A stored object lives on, so is not finalised."""
        classes = [it.value for it in self._ledger.made_by_id.values() if it.kind == "class"]
        if mortal := {id(it) for it in classes if hasattr(it, "__del__")}:
            self._undying += [it for it in gc.get_objects() if id(type(it)) in mortal]
        for place in list(self._ledger.made_by_id.values()):
            self._ledger.drop(place)

    def _on_return(self, restoration: Restoration, named: list[Address]) -> None:
        from agent_repl.kernel.skills.reporting import notes_on

        ledger = self._ledger
        ledger.notes |= dict(notes_on(restoration, named, ledger))
        for place in restoration.restored:
            if isinstance(place, Made) and place.kind == "class":
                state.complete_class(place.value, ledger.namespace(place.address.scope))
        for address, failure in restoration.failures.items():
            culprit = failure.culprit or address
            entry = restoration.entries.get(culprit, {})
            if not (culprit.is_own or culprit.is_object or "skill" in entry or "link" in entry):
                self.keeper.mending.note_lack(culprit)
            if link := address.is_own and restoration.entries.get(address, {}).get("link"):
                self.keeper.mending.seen[address.name] = Address(link)  # its source has been shown
        wanted = {*named, *(restoration.entries.get(it, {}).get("link") for it in named)}
        for place in restoration.restored:
            if (
                isinstance(place, Variable)
                and place.skill
                and ledger.places.get(place.address) is place
            ):
                is_other_python = place.skill.get("python", describe.PYTHON) != describe.PYTHON
                changes = [*restoration.upgrades, *["Python"] * is_other_python]
                if changes and not steady_calls.needs_polars(ledger.reach([place])[0]):
                    self._check_on_return(place.address, changes)
                elif changes or place.address in wanted:
                    self._check_steady_calls(place.address, restoration.modules_before)

    def _check_on_return(self, address: Address, changes: list[str]) -> None:
        """Its examples are a cheap net under an upgrade."""
        if self.keeper.running is None and not self._is_checking:
            self._is_checking = True
            try:
                outcomes = self._examples(address, address, [])
            finally:
                self._is_checking = False
            lines = [
                f"\n{it['example']}: was {it['expected'][:200]}, now {it['got'][:200]}"
                for it in outcomes
                if it["status"] == "changed"
            ]
            if lines:
                heading = f"{address.name} gives other results since {', '.join(changes)} changed:"
                self._ledger.notes[heading] = heading + "".join(lines[:10])

    def _check_steady_calls(self, address: Address, in_use: set[str]) -> None:
        if self.keeper.running or self._is_checking or self.keeper.set_up.log.has_news:
            return
        if lines := steady_calls.differences(self._ledger, address, in_use):
            heading = (
                f"{address.name} gives other results than before the restart. State that a "
                "library or a module held may not have come back: run again what set it."
            )
            self._ledger.notes[heading] = "\n".join([heading, *lines])

    def _list(self) -> list[str]:
        """What `unittest.main()` and the like find in `__main__`, other scopes' skills too."""
        scopes = self._ledger.scopes
        self._load_now([Address.of(scope, ALL_NAMES) for scope in scopes], [])
        theirs = (it for scope in scopes.values() for it in list(vars(scope).items()))
        return list({*vars(self.main), *(name for name, it in theirs if kinds.is_skill(it))})

    def _load_now(self, addresses: list[Address], anywhere: list[Address]) -> None:
        """In mid-statement."""
        keeper = self.keeper
        if step := keeper.running:
            keeper.running = None
            try:
                with Watch():  # what it reads is not the statement's doing
                    keeper.found_by_name += keeper.loader.load(addresses, anywhere)
            finally:
                keeper.running = step

    def _find(self, name: str) -> object:
        """What pickle means by `__main__.NAME`, if that is not a live global of this scope."""
        scopes = self._ledger.scopes
        if not name.startswith("__"):
            if not any(name in vars(it) for it in scopes.values()):
                self._load_now([own := Address.of("", name)], [own])
            for scope, module in scopes.items():
                if name in vars(module) and (not scope or kinds.is_skill(vars(module)[name])):
                    return vars(module)[name]
        raise AttributeError(f"module '__main__' has no attribute {name!r}")

    def _examples(
        self,
        address: Address,
        earlier: Address,
        docs: list[str],
        swapped: dict[str, Any] | None = None,
    ) -> list[dict[str, Any]]:
        tests = call_host("_skill_tests", address, earlier)
        from agent_repl.kernel.skills.examples import run_examples

        def prepare(statement: Statement) -> None:  # it runs in the copy of the kernel
            self.keeper.prepare(statement, address.scope)
            namespace.update(swapped or {})

        namespace = self._ledger.namespace(address.scope)
        return run_examples(docs + tests["docs"], tests["calls"], namespace, prepare)

    def _require(self, address: Address) -> None:
        self.begin(address.scope)
        self.keeper.loader.load([address])
        self._ledger.notes, self._ledger.restored_data = {}, {}
        if address not in self._ledger.places:
            raise LookupError(self.keeper.loader.failed.get(address, "It is not recorded."))


def prepare_while_idle(has_request: Callable[[], bool]) -> None:
    """Import what the first save needs, a module at a time, until a request arrives."""
    while _FOR_SAVING and not has_request():
        with suppress(Exception):  # the save will meet the same fault, and report it
            __import__(_FOR_SAVING.pop())


def checksum(form: object) -> int:
    """By which the host sees that masking a key has altered an entry."""
    return zlib.crc32(dumps(form).encode())


def _depends(place: Place, addresses: set[str]) -> bool:
    """Whether it holds one of these, and can be restored with the new one."""
    if place.snapshot.problem or (isinstance(place, Made) and place.problem):
        return False
    held: list[Place] = [*place.snapshot.made, *place.may_hold, *place.mates]
    if isinstance(place, Made):
        held += [*place.cells, *place.holds]
    link = place.link if isinstance(place, Variable) else None
    return link in addresses or any(it.address in addresses for it in held)
