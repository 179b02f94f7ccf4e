"""Gives what a statement has made or changed the origin of what the statement took in."""

from __future__ import annotations

import ast
import os

from agent_repl.kernel.skills import code_names, imports, process, state
from agent_repl.kernel.skills.discovery import is_declaration
from agent_repl.kernel.skills.origins import (
    ANY,
    NAMES,
    NOWHERE,
    Origin,
    origin_of,
    relative,
    saved_to,
    stamp,
)
from agent_repl.kernel.skills.places import Made, Place, Variable
from agent_repl.kernel.skills.writes import writes_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step

ASKS_IF_THERE = frozenset(["exists", "is_file", "isfile"])
LISTS = frozenset(["glob", "iglob", "rglob", "iterdir", "listdir", "scandir", "walk"])
SAVES = frozenset(["dump", "safe_dump", "writerows", "writelines"])
APPENDING = frozenset(["a", "ab", "at", "a+"])
SLOWEST_REREAD = 5.0


class Provenance:
    """The origin of one statement that has just run, and could reach these places and this code."""

    def __init__(
        self,
        ledger: Ledger,
        step: Step,
        reached: list[Place],
        code: dict[CodeType, Statement | None],
    ) -> None:
        self._ledger = ledger
        self._step = step
        self._reached = reached
        self._code = code
        self._mentions = {it for one in code for it in code_names.names_in(one).mentioned}
        self._inherited = NOWHERE
        self._own_files: set[str] = set()
        if is_declaration(step.statement.node):  # a function's body has not run
            program = step.statement.program
            bodies = [
                it
                for it in program.co_consts
                if step.statement.has_class and hasattr(it, "co_names")
            ]
            self._mentions = {name for it in (program, *bodies) for name in it.co_names}

    def origin(self, watch: Watch, *, is_kept: bool) -> Origin:
        """Unless something of it `is_kept`, the files that it read are not looked at."""
        more: list[str] = []
        for place in self._sources():
            if isinstance(place, Made) and place.is_backed:  # it reads its file as that is now
                self._inherited |= place.origin.without_files()
                more += [it for it in place.origin.files if "*" not in it]
            else:
                self._inherited |= place.origin
        if not is_kept:
            return self._inherited
        if ASKS_IF_THERE & self._mentions:
            more += self._missing_files()
        if {"environ", "getenv"} & self._mentions and process.has_own_environment(self._ledger):
            self._inherited |= Origin(private="was read from the environment")
            if not watch.effects:  # or it has only used a key or an address to fetch something
                names = (it for code in self._code for it in code_names.constants_in(code))
                more += [
                    it
                    for name in names
                    if type(name) is str
                    for it in self._ledger.environment_files.get(name, ())
                ]
        listed = self._inherited.listings()
        own = origin_of(watch, more, listed, lists=not LISTS.isdisjoint(self._mentions))
        self._own_files = set(own.files)
        # Of a listing, only the kind of file that was then read matters.
        narrowed = {it.rpartition(ANY)[0] + NAMES for it in own.files if ANY in it}
        files = {it: old for it, old in self._inherited.files.items() if it not in narrowed}
        if files != self._inherited.files:
            return own | Origin(
                files, self._inherited.private if files else "", self._inherited.program
            )
        return self._inherited | own

    def spread(
        self, watch: Watch, bound: list[Variable], changed: list[Place], found: list[Made]
    ) -> None:
        step = self._step
        can_reread = not (watch.effects or step.raised or step.problem or step.large_inputs)
        can_reread &= step.seconds < SLOWEST_REREAD
        can_reread &= not any(it.origin.files or it in changed for it in self._reached)
        for place in changed:
            form = place.snapshot.form if isinstance(place, Variable) else None
            if form and not (
                "literal" in form and isinstance(place, Variable) and not place.fixed_form
            ):
                place.origin = imports.origin_of_module(form)
            elif place in self._reached and self._only_counts(place):
                place.origin |= self._given()
            elif isinstance(place, Made) and place.kind == "library":
                place.origin |= step.origin if state.is_sqlite(place.value) else NOWHERE
            else:
                place.origin = step.origin if place in bound else place.origin | step.origin
            if isinstance(place, Variable):
                place.reread = None
                if can_reread and place in bound and place.origin.files:
                    place.reread, self._ledger.steps[step.address] = step.address, step
        for made in found:
            has_data = (
                made.kind != "function" or made.value.__defaults__ or made.value.__kwdefaults__
            )
            origin = step.origin if has_data or vars(made.value) else step.origin.without_files()
            made.loaded_from = self._own_files
            made.origin = origin | imports.origin_of_code(made.code.values())
        for made in (it for it in (*found, *self._reached) if isinstance(it, Made)):
            if made.maker is step or step.address in made.history:
                made.has_old_inputs |= bool(
                    self._inherited.files or (step.has_constants and step.origin.files)
                )
        if watch.written:
            self._note_writing(watch, changed, found)

    def _note_writing(self, watch: Watch, changed: list[Place], found: list[Made]) -> None:
        written = {relative(it) for it in watch.written}
        for path, mtime in watch.before.items():
            if (name := relative(path)) in written and name in self._ledger.known_files:
                first = self._ledger.rewritten.get(name, (mtime, ""))[0]
                self._ledger.rewritten[name] = first, stamp(name)
        for place in self._ledger.places.values():
            is_reached = place in self._reached
            if isinstance(place, Made) and place.kind == "library" and not place.is_backed:
                # Its replay would read what was saved, and make the same changes to that again.
                if is_reached and place.history and (paths := place.loaded_from & written):
                    place.problem = f"was loaded from {min(paths)}, changed, and saved over it"
                    self._ledger.dirty[place] = None
                keeps_its_state_there = place in found or (is_reached and place.skipped)
                if place.loaded_from & written and not keeps_its_state_there:
                    continue
            is_ours = place.address.scope == self._step.scope or is_reached or place in found
            if is_ours and (origin := place.origin.restamped(watch)) is not place.origin:
                place.origin = origin
                self._ledger.dirty[place] = None
        for variable, path in self._saved(watch, changed):
            if relative(path) not in variable.origin.files:
                variable.origin = saved_to(path) | variable.origin
                self._ledger.dirty[variable] = None

    def _saved(self, watch: Watch, changed: list[Place]) -> Iterator[tuple[Variable, str]]:
        """Each collection that a function keeps in a file of its own choosing, with that file.

        The next call would write it there again, over an edit or in another project.
        """
        program = self._step.statement.program
        functions = [it for it in self._code if it is not program]
        strings = {it for code in functions for it in code_names.strings_in(code)}
        given = {os.path.basename(it) for it in code_names.strings_in(program)}
        paths = [it for it in watch.written - watch.held if os.path.isfile(it)]
        if len(paths) != 1 or strings & APPENDING or os.path.basename(paths[0]) in given:
            return
        writes = [writes_of(it) for it in map(self._code.get, functions) if it]
        for place in self._reached:
            if isinstance(place, Variable) and isinstance(place.value, list | dict | set):
                is_handed_on = any(place.name in it.escapes for it in writes)
                if is_handed_on and (place in changed or not SAVES.isdisjoint(self._mentions)):
                    yield place, paths[0]

    def _sources(self) -> list[Place]:
        """A definition takes in what its defaults and its body use, not what its code will."""
        step, node = self._step, self._step.statement.node
        if not is_declaration(node):
            return self._reached
        wrappers = [*getattr(node, "decorator_list", ()), *getattr(node, "bases", ())]
        callees = (it.func if isinstance(it, ast.Call) else it for it in wrappers)
        skipped = {
            it.id for callee in callees for it in ast.walk(callee) if isinstance(it, ast.Name)
        }
        skipped |= step.statement.annotation_names
        return self._ledger.reach(step.addresses(step.statement.names.now.keys() - skipped))[0]

    def _only_counts(self, place: Place) -> bool:
        """Whether all that was put in it is constants, or the arguments that the cell gave.

        So a count of calls, or a list of queries, does not go stale with the file that they read.
        """
        node = self._step.statement.node
        name = place.name if isinstance(place, Variable) else None
        writes = [writes_of(it) for it in set(self._code.values()) if it]
        calls = [it for it in ast.walk(node) if isinstance(it, ast.Call)]
        calls = [it for it in calls if getattr(it.func, "id", "") != "print"]
        has_aliases = place.snapshot.mutable and any(name in it.escapes for it in writes)
        if len(calls) != 1 or has_aliases:
            return False
        called = getattr(calls[0].func, "id", None) or getattr(calls[0].func, "attr", "")
        others = (code for code in self._code if code is not self._step.statement.program)
        is_only_called_here = not any(called in code_names.names_in(it).mentioned for it in others)
        stores = [
            store
            for it in writes
            for store in it.stores
            if store.name in (name, None)
            and (store.function in self._mentions or not store.function)
        ]
        return bool(stores) and all(
            it.takes == "constants"
            or (it.takes == "arguments" and it.function == called and is_only_called_here)
            for it in stores
        )

    def _given(self) -> Origin:
        """That of the variables which the statement names itself."""
        found = NOWHERE
        for address in self._step.addresses(self._step.statement.names.read):
            if place := self._ledger.places.get(address):
                found |= place.origin
        return found

    def _missing_files(self) -> Iterator[str]:
        """`load(PATH) if exists(PATH) else []` depends on that file, though it opened none."""
        values: Iterable[object] = (it.value for it in self._reached if isinstance(it, Variable))
        texts = [os.fspath(it) for it in values if type(it) is str or isinstance(it, os.PathLike)]
        for text in [*texts, *(it for code in self._code for it in code_names.strings_in(code))]:
            is_name = len(text) < 200 and text.isprintable() and "://" not in text
            if is_name and os.path.splitext(text)[1][1:].isalnum() and not os.path.exists(text):
                yield os.path.abspath(text)
