"""Sets the process and its libraries up again, as each conversation had them."""

from __future__ import annotations

import sys
from contextlib import suppress

from agent_repl.kernel.effects import Blocked, Guard
from agent_repl.kernel.skills import code_names, imports, process
from agent_repl.kernel.skills.address import SET_UP, Address
from agent_repl.kernel.skills.origins import Origin, Staleness
from agent_repl.kernel.skills.places import Made
from agent_repl.kernel.skills.quiet_set_up import for_another_conversation
from agent_repl.kernel.skills.set_up_log import MOST_LISTED, SetUpLog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from agent_repl.kernel.skills.default_database import DefaultDatabase
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.own_modules import OwnModules
    from agent_repl.kernel.skills.places import Entry, Place
    from agent_repl.kernel.skills.restoration import Restoration

    Item = dict[str, Any]

RESEEDED = "This was run again, so a generator that it seeds may start from its first number:"
NOT_REPEATED = "This set-up was not repeated. Run again what the code relies on:"
ENDED = "These threads ended with an earlier kernel. Start again those that the code relies on:"
OVERRULED = "This set-up was left out, as this conversation has set the same things itself:"
HIDDEN = (*process.SETTINGS, process.MODULES, SET_UP)


class ScopeSetUp:
    """A scope's set-up is done when its code first comes back, and a library's once it is in use.

    There is one process for all scopes, so what this conversation has set itself always stands.
    """

    def __init__(self, ledger: Ledger, database: DefaultDatabase, modules: OwnModules) -> None:
        self._ledger = ledger
        self._database = database
        self._modules = modules
        self._with_modules: list[str] = []  # the scopes whose modules' state has yet to come back
        self.log = SetUpLog(ledger, modules)
        self._opened: set[str] = set()
        self._waiting: list[Item] = []
        self._started: set[str] = set()  # packages that may have patched others, as mocks do
        self._readings: dict[str, list[Item]] = {}  # each scope's statements that read settings

    def is_due(self, reached: list[Place]) -> bool:
        if "" not in self._opened:
            if any(Address.of("", name) in self._ledger.known for name in HIDDEN):
                return True
            self._opened.add("")
        if not (self._waiting or self._with_modules):
            return False
        names = _mentioned(reached)
        due = self._due(names, _mentioned([it for it in reached if not it.address.is_own]))
        return bool(due or (self._with_modules and self._modules.are_in_use(names)))

    def catch_up(self, restoration: Restoration, reached: list[Place]) -> None:
        """Call it once the entries of what is about to be restored have been fetched."""
        found = (it for it, entry in restoration.entries.items() if entry and not it.is_from_folder)
        for scope in sorted({"", *(it.scope for it in found)} - self._opened):
            self._open(scope, restoration)
        names = _mentioned(reached) | _imported(restoration.entries.values())
        theirs = _mentioned([it for it in reached if not it.address.is_own])
        theirs |= _imported(it for address, it in restoration.entries.items() if not address.is_own)
        due = self._due(names, theirs)
        self._waiting = [it for it in self._waiting if it not in due]
        for address in sorted(
            (it["setting"] for it in due if "setting" in it), key=lambda it: not it.is_own
        ):
            self._apply(address, restoration)
        self._database.before_replay(restoration)
        self._modules.before_replay()
        self._repeat([it for it in due if "setting" not in it], restoration)
        if self._with_modules and self._modules.are_in_use(names):
            scopes, self._with_modules = self._with_modules, []
            for scope in scopes:
                self.log.note_handed(self._modules.restore(scope, restoration))

    def reopen(self) -> None:
        """After an undo or a redo, which may have changed this conversation's set-up."""
        self._opened.discard("")
        own = [*self.log.items, *self.log.quiet.items]
        self._waiting = [it for it in self._waiting if it not in own]
        self.log.items, self.log.quiet.items, self._started = [], [], set()
        self.log.quiet.imported.clear()
        self._with_modules += self._modules.take_back()
        if (holder := self._database.take_back()) and not holder.is_own:
            self._waiting.append({"setting": holder, "package": "duckdb"})

    def _repeat(self, items: list[Item], restoration: Restoration) -> None:
        repeated: list[Item] = []
        left_out: list[Item] = []
        overruled: list[Item] = []
        items = [it for it in items if it.get("at") not in self.log.done]
        restoration.fetch(Address(it["at"]) for it in items if "at" in it)
        for item in sorted(items, key=lambda it: it.get("time", 0)):
            _import(item.get("imports", ()))
            if "unused" in item:
                continue
            if self.log.is_overruled(item):
                lent = {"text": f"# what was set on {item['call']}"} if "variable" in item else {}
                overruled.append(lent | item)
            elif "variable" in item:
                restoration.restore(Address(item["variable"]["at"]))
                self.log.note_handed(self.log.quiet.with_callbacks([item]))
                repeated.append(item)
            elif self._replay(item, restoration):
                repeated.append(item)
            else:
                left_out.append({"text": f"{item.get('call')}(...)"} | item)
        theirs = [it for it in repeated if not Address(it.get("variable", it)["at"]).is_own]
        self._tell("Its conversation's set-up was run again:", theirs)
        self._tell(RESEEDED, [it for it in repeated if "seed(" in it.get("text", "").lower()])
        self._tell(NOT_REPEATED, [it for it in left_out if "thread" not in it])
        self._tell(ENDED, [it for it in left_out if "thread" in it])
        self._tell(OVERRULED, overruled)

    def _open(self, scope: str, restoration: Restoration) -> None:
        self._opened.add(scope)
        addresses = [Address.of(scope, name) for name in HIDDEN]
        restoration.fetch(addresses)
        for address in addresses:
            form = restoration.entries[address].get("form")
            if form and address.name == SET_UP:
                self._waiting += [it for it in form["statements"] if "reads" not in it]
                self._readings[scope] = [it for it in form["statements"] if "reads" in it]
                for item in self._readings[scope]:
                    self.log.note_source(item["reads"], item["keys"], item["files"])
                quiet = [it for it in form.get("quiet", ()) if "unchanged" not in it]
                self._waiting += for_another_conversation(quiet) if scope else quiet
                started = _started(form["statements"])
                if scope:
                    self._waiting += ({"package": "", "text": it} for it in started.values())
                else:
                    self.log.items[:0], self._started = form["statements"], {*started}
                    self.log.quiet.items[:0] = form.get("quiet", ())
            elif address.name == process.MODULES:
                self._with_modules += [scope] * bool(restoration.entries[address])
            elif form or (
                address.name == process.DUCKDB and restoration.entries[address].get("problem")
            ):
                self._waiting.append(
                    {"setting": address, "package": process.SETTINGS[address.name]}
                )

    def _due(self, packages: set[str], theirs: set[str]) -> list[Item]:
        """`theirs` are those of the packages that other conversations' code uses."""

        def is_due(item: Item, package: str) -> bool:
            if "theirs" in item:
                return package in theirs
            if not package or package in packages or package in self._started:
                return True
            if "setting" in item:
                return item["setting"].is_own and package in sys.modules
            is_standard = package in sys.stdlib_module_names and "call" not in item
            return package in sys.modules or is_standard

        return [item for item in self._waiting if any(is_due(item, it) for it in _packages(item))]

    def _apply(self, address: Address, restoration: Restoration) -> None:
        ledger, name = self._ledger, address.name
        if address in ledger.places or (
            name in process.GENERATORS and process.seeded(ledger, name)
        ):
            return
        if name == process.DUCKDB:
            self._database.restore(address, restoration)
            return
        restoration.restore(address)
        if not (values := ledger.namespace(address.scope).get(name)):
            return
        if name == process.FOLDER:
            self._enter(address, values["path"])
            return
        ours = {} if address.is_own else ledger.namespace("").get(name, {})
        before = process.present(name, [*ours, *values])
        stale = [
            (item, why)
            for item in self._readings.get(address.scope, ())
            if item["reads"] == name and (why := Origin(item["files"]).staleness())
        ]
        left_out = {*ours, *(key for item, _why in stale for key in item["keys"])}
        fresh = {key: it for key, it in values.items() if key not in left_out}
        process.apply(name, fresh)
        for item, why in stale:
            self._read_anew(item, why, process.present(name, [*ours, *fresh]), restoration)
        if not address.is_own:
            differ = [key for key in values if key not in before or before[key] != values[key]]
            taken = process.described(name, {key: fresh[key] for key in differ if key in fresh})
            kept = process.described(name, {key: values[key] for key in differ if key in ours})
            if taken:
                ledger.notes[address] = (
                    f"A restored skill has brought its conversation's {taken}, "
                    "now in force for all code in this kernel."
                )
            if kept:
                ledger.notes[f"{address} kept"] = (
                    f"A restored skill had its own {kept}. It gets this conversation's instead."
                )

    def _enter(self, address: Address, folder: str) -> None:
        if address.is_own:
            process.apply(address.name, {"path": folder})
        if folder != "." and address.is_own:
            self._ledger.notes[address.name] = f"The current folder is {folder}, as a cell left it."
        elif folder != ".":  # that would move this conversation's code too
            self._tell(NOT_REPEATED, [{"text": f"os.chdir({folder!r})"}])

    def _read_anew(
        self, item: Item, why: Staleness, standing: dict[str, Any], restoration: Restoration
    ) -> None:
        """The values in `standing` were set later, or by this conversation."""
        if standing.keys() >= {*item["keys"]}:
            return
        if self._replay(item, restoration):
            self._tell(f"A setting {why}, so this was run again:", [item])
        else:
            self._tell(f"A setting {why}, and was not restored. It was set by:", [item])
        process.apply(item["reads"], standing)

    def _replay(self, item: Item, restoration: Restoration) -> bool:
        from agent_repl.kernel.skills.replay import NotRestored, compiled

        if "at" not in item:
            return False
        log = self.log
        log.done.add(item["at"])
        log.note_handed(Address(it["at"]) for it in item.get("holds", ()))
        try:
            replay = restoration.remaker.run_step(step := Address(item["at"]))
            entry = restoration.entry(step)
            if "call" not in item:
                log.note_handed(map(Address, entry.get("needs", ())))
                later = compiled(entry["form"]["source"], False).names.later
                scope = Address(entry["form"]["globals"]["at"]).scope
                log.note_handed(Address.of(scope, it) for it in later)
            return not replay.error
        except NotRestored:
            return False
        finally:
            restoration.finish()

    def _tell(self, heading: str, items: list[Item]) -> None:
        if texts := [item["text"] for item in items if "text" in item]:
            more = f"\n# and {len(texts) - MOST_LISTED} earlier" * (len(texts) > MOST_LISTED)
            self._ledger.notes[heading + texts[0]] = (
                "\n".join([heading, *texts[-MOST_LISTED:]]) + more
            )


def _started(statements: list[Item]) -> dict[str, str]:
    """The packages that were started and not stopped, each with the statement that did it."""
    found: dict[str, str] = {}
    for item in statements:
        if ".start(" in (text := item.get("text", "")) and "thread" not in item:
            found[item["package"]] = text
        elif ".stop(" in text:
            found.pop(item["package"], None)
    return found


def _packages(item: Item) -> list[str]:
    """It is due once any of these is in use."""
    imports = () if "theirs" in item else item.get("imports", ())
    return [item["package"], *item.get("others", ()), *imports]


def _import(modules: Iterable[str]) -> None:
    for module in modules:
        with suppress(Exception, Blocked), Guard():  # one that is gone needs no setting up
            imports.imported(module, "")


def _imported(entries: Iterable[Entry]) -> set[str]:
    """The packages that they are imported from, or that their steps are given."""
    forms = (entry.get("form", {}) for entry in entries)
    parts = (part for form in forms for part in (form, *form.get("inputs", ())))
    return {(it.get("module") or it.get("import") or [""])[0].partition(".")[0] for it in parts}


def _mentioned(places: list[Place]) -> set[str]:
    """The modules that their code may import as it runs, among other names."""
    code = (it for place in places if isinstance(place, Made) for it in place.code)
    return {name.partition(".")[0] for it in code for name in code_names.names_in(it).mentioned}
