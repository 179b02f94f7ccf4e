"""Keeps as data what code has built up in the globals of the user's own modules."""

from __future__ import annotations

import ast
import os
import sys
from contextlib import contextmanager, suppress
from functools import cache, partial

from agent_repl.kernel.effects import Blocked, Guard, is_installed, unguarded
from agent_repl.kernel.skills import clock, imports, kinds
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import Discovery
from agent_repl.kernel.skills.origins import NOWHERE, Origin, is_unchanged, origin_of, stamp
from agent_repl.kernel.skills.places import link_sharers
from agent_repl.kernel.skills.process import MODULES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import ModuleType
    from typing import Any

    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.module_globals import Look, ModuleGlobals
    from agent_repl.kernel.skills.places import Step, Variable
    from agent_repl.kernel.skills.restoration import Restoration
    from agent_repl.kernel.skills.tracker import Tracker

QUICK_LOOK = 0.005  # seconds. A slower look is taken once a cell, and not after each statement


class Module:
    """One of the user's modules that is loaded. The hidden global of `scope` has its changes."""

    def __init__(self, name: str, slots: ModuleGlobals) -> None:
        self.slots = slots
        self.scope = ""
        self.origin = NOWHERE
        self.file = {it: stamp(it) for it in filter(None, [imports.version_form(name).get("file")])}


class OwnModules:
    """The user's modules in this kernel. All scopes share them.

    A scope's hidden global has a record for each module: its `file`, its `changes` and the `files`
    that those came from, or else the `scope` that has them.

    The last statement has `just_changed` some modules. For those in `set_up` it must be replayed
    too: it has imported a plug-in, or has raised a flag that may stand for set-up elsewhere, as
    `_configured = True` does. Those in `reloaded` have lost their changes.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._modules: dict[str, Module] = {}
        self._depth = 0  # of imports inside one another
        self._unseen: Origin | None = None  # of the statements that have run since the last look
        self._used: set[str] = set()  # the names in this cell's code
        self._used_with = NOWHERE  # what that code took in
        self._bound: dict[Variable, None] = {}  # by that code
        self._sources: dict[str, set[str]] = {}  # the names in the code that bound each variable
        self._changed: set[str] = set()
        self._restored: set[str] = set()  # scopes
        self._seconds = 0.0
        self._is_replaying = False
        self._extended: list[str] = []
        self.set_up: list[str] = []
        self.just_changed: list[str] = []
        self.reloaded: set[str] = set()

    @contextmanager
    def importing(self, module: ModuleType) -> Iterator[None]:
        """What imports do to a module is no data: they will do it again."""
        if not (self._depth or self._is_replaying):
            self._look()
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        with suppress(Exception), unguarded():  # looking at an object can run any of its code
            self._add(module)

    def note_use(self, step: Step, watch: Watch, tracker: Tracker) -> None:
        is_import = isinstance(step.statement.node, ast.Import | ast.ImportFrom)
        self.set_up, self._extended, self._is_replaying = self._extended * is_import, [], False
        self.just_changed = []
        if self._modules and step.statement.may_act:
            origin = step.origin | origin_of(watch) if watch.read else step.origin
            self._unseen = (self._unseen or NOWHERE) | origin
            self._note_names(step, origin, tracker)
            if self._seconds < QUICK_LOOK:
                self.just_changed = self._look()

    def note_changes(self) -> Iterable[Address]:
        """At the end of a cell. Return the user's code that the modules now hold."""
        if self._unseen:
            self._look()
        if self._used:
            self._look_closely()
        own, held = Address.of("", MODULES), list[Address]()
        if own in self._ledger.known and own not in self._ledger.places and not self._restored:
            return held  # a record that is written now would replace those that have yet to load
        for name in sorted(self._changed):
            module = self._modules[name]
            record = {"file": module.file, "files": module.origin.files}
            held += self._put(module.scope, name, record | {"changes": dict(module.slots.changes)})
            if module.scope:
                self._put("", name, {"scope": module.scope})
        self._changed.clear()
        return held

    def are_in_use(self, names: set[str]) -> bool:
        """Whether one is loaded, or may be by code that has these names."""
        folders = (it for it in sys.path if not is_installed(it))
        paths = (os.path.join(folder, name) for folder in folders for name in names)
        return bool(self._modules) or any(
            os.path.isdir(it) or os.path.exists(f"{it}.py") for it in paths
        )

    def restore(self, scope: str, restoration: Restoration) -> Iterable[Address]:
        """Return the user's code that the modules then hold."""
        from agent_repl.kernel.skills.replay import FAILURES, reason_for

        if scope in self._restored:
            return ()
        self._restored.add(scope)
        restoration.restore(address := Address.of(scope, MODULES))
        if failure := restoration.failures.pop(address, None):
            self._tell("your own modules", str(failure))
        if not (holder := self._ledger.places.get(address)):
            return ()
        held = [made.address for made in (*holder.snapshot.made, *holder.may_hold)]
        for name, record in list(self._ledger.namespace(scope)[MODULES].items()):
            try:
                if "scope" in record:
                    held += self.restore(record["scope"], restoration)
                elif record["changes"]:
                    self._apply(name, scope, record)
            except FAILURES as error:
                self._tell(name, str(reason_for(error)))
                if not scope:  # this conversation goes on without it
                    self._put(scope, name, {"changes": {}})
        return held

    def before_replay(self) -> None:
        if not self._is_replaying:
            self._look()
            self._is_replaying = True

    def after_replay(self) -> None:
        """A replay repeats changes that the stored globals have had already."""
        if self._is_replaying:
            for module in self._modules.values():
                if module.slots.changes:
                    module.slots.apply(module.slots.changes)
            self._look(counts=False)
            self._is_replaying = False

    def take_back(self) -> list[str]:
        """After an undo or a redo. Return the scopes whose records must be restored again."""
        places = self._ledger.places
        scopes = {it for it in self._restored if Address.of(it, MODULES) not in places}
        self._restored -= scopes
        for name, module in list(self._modules.items()):
            if not all(is_unchanged(*file) for file in module.file.items()):
                self._reload(name)
            elif Address.of(module.scope, MODULES) not in places:
                module.slots.take_back()
                module.scope, module.origin = "", NOWHERE
        return sorted(scopes)

    def _reload(self, name: str) -> None:
        from importlib import reload

        try:
            with Guard():
                members = vars(sys.modules[name])
                for old in [it for it in members if not it.startswith("__")]:
                    del members[old]
                reload(sys.modules[name])
        except (Exception, Blocked):  # the next import runs it, or finds that it has gone
            sys.modules.pop(name, None)
            del self._modules[name]
        self._changed.discard(name)

    def _add(self, module: ModuleType) -> None:
        from agent_repl.kernel.skills.module_globals import ModuleGlobals

        if sys.modules.get(name := module.__name__) is not module:
            return
        if (old := self._modules.pop(name, None)) and old.slots.changes:
            self._changed.add(name)
            self.reloaded.add(name)
        if not (self._depth or self._is_replaying):
            self._extended += self._look(counts=False)
        kinds.note_own_module(module)
        self._modules[name] = Module(name, ModuleGlobals(module, self._ledger))

    def _apply(self, name: str, scope: str, record: dict[str, Any]) -> None:
        """A part of a module's state, such as a flag without its connection, is worse than none."""
        from agent_repl.kernel.skills.replay import NotRestored

        origin, changes = Origin(record["files"]), record["changes"]
        lost = {f"{name}.{slot}": bound for slot, (how, bound) in changes.items() if how == "lost"}
        if edited := [path for path, old in record["file"].items() if not is_unchanged(path, old)]:
            raise NotRestored(f"is from before {edited[0]} changed")
        if why := origin.staleness():
            raise NotRestored(why)
        if any(lost.values()):
            raise NotRestored(f"includes {next(filter(lost.get, lost))}, which cannot be stored")
        with Guard():
            imports.imported(name, "")
        module = self._modules[name]
        if module.slots.changes:
            raise NotRestored("would replace what this conversation has built up there")
        module.slots.apply(changes)
        module.scope, module.origin = scope, origin
        if scope:
            self._ledger.notes[f"brought {name}"] = (
                f"A restored skill has brought what its conversation built up in {name}."
            )
        if lost:
            self._tell(", ".join(list(lost)[:5]), "cannot be stored")

    def _look(self, *, counts: bool = True) -> list[str]:
        """Return the modules in which something has changed."""
        began, found = clock.seconds(), []
        seen: dict[int, Look] = {}
        for name, module in list(self._modules.items()):
            with suppress(Exception):  # looking at an object can run any of its code
                slots = module.slots.look_again(seen, counts=counts)
                found += [name] * bool(slots)
                if slots := [slot for slot in slots if slot in module.slots.changes]:
                    module.origin |= self._unseen or NOWHERE
                    self._changed.add(name)
                if any(vars(sys.modules[name]).get(slot) is True for slot in slots):
                    self.set_up.append(name)
        self._seconds, self._unseen = clock.seconds() - began, None
        return found

    def _note_names(self, step: Step, origin: Origin, tracker: Tracker) -> None:
        """A variable may be a part of any global that the code which bound it could reach."""
        statement, namespace = step.statement, self._ledger.namespace(step.scope)
        if isinstance(statement.node, ast.Import | ast.ImportFrom):
            return
        names = tracker.mentions.union(*(self._sources.get(it, ()) for it in tracker.mentions))
        for place in tracker.written:  # it may have been imported under another name
            names.update((place.snapshot.form or {}).get("import", ()))
            names.update(kind.__name__ for kind in place.snapshot.classes)
        self._used |= names
        self._used_with |= origin
        self._bound |= dict.fromkeys(tracker.bound)
        for name in statement.names.bound:
            self._sources[name] = set() if kinds.is_immutable(namespace.get(name)) else names

    def _look_closely(self) -> None:
        from agent_repl.kernel.skills.hidden_state import names_run

        used = cache(partial(names_run, self._used))
        bound = [it for it in self._bound if self._ledger.places.get(it.address) is it]
        for name, module in self._modules.items():
            with suppress(Exception):  # looking at an object can run any of its code
                if module.slots.look_closely(used, bound):
                    module.origin |= self._used_with
                    self._changed.add(name)
        self._used, self._used_with, self._bound = set(), NOWHERE, {}

    def _put(self, scope: str, name: str, record: dict[str, Any]) -> list[Address]:
        ledger, discovery = self._ledger, Discovery(self._ledger)
        holder = ledger.variable(Address.of(scope, MODULES))
        holder.namespace[MODULES] = holder.namespace.get(MODULES, {}) | {name: record}
        holder.origin, holder.is_huge = Origin(private="was made"), False
        self._restored.add(scope)
        stand_ins = [it for it in ledger.variables() if "import" in (it.snapshot.form or ())]
        for variable in (it for it in stand_ins if not kinds.is_immutable(it.value)):
            if not (kinds.is_code(variable.value) or kinds.import_path(variable.value)):
                variable.fixed_form = None  # it has been changed in place, and is now data
                discovery.refresh(variable)
                ledger.dirty[variable] = None
        discovery.refresh(holder)
        for made in discovery.found:
            discovery.refresh(made)
        link_sharers(ledger.places.values())
        ledger.dirty |= dict.fromkeys([holder, *holder.mates, *discovery.found])
        return [made.address for made in holder.snapshot.made]

    def _tell(self, where: str, reason: str) -> None:
        self._ledger.notes[f"module {where}"] = (
            f"What code had built up in {where} was not restored: it {reason}. "
            "Run again what the code relies on."
        )
