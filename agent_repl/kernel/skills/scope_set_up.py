"""Records how each conversation set the process and its libraries up, and does that again."""

from __future__ import annotations

import sys

from agent_repl.kernel.skills import code_names, kinds, process
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.origins import Origin, Staleness
from agent_repl.kernel.skills.places import Made, shortened
from agent_repl.kernel.skills.set_up import SET_UP, options_set

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.default_database import DefaultDatabase
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.own_modules import OwnModules
    from agent_repl.kernel.skills.places import Entry, Place, Step
    from agent_repl.kernel.skills.restoration import Restoration

    Item = dict[str, Any]

MOST_STATEMENTS = 100
MOST_LISTED = 12
LONGEST = 200
NOT_REPEATED = "This set-up was not repeated. Run again what the code relies on:"
ENDED = "These threads ended with an earlier kernel. Start again those that the code relies on:"
OVERRULED = "This set-up was left out, as this conversation has set the same things itself:"
HIDDEN = (*process.SETTINGS, process.MODULES, SET_UP)


class ScopeSetUp:
    """A scope's set-up is done when its code first comes back, and a library's once it is in use.

    Each item has the `package` that it is for, and is a `setting` or has the `text` of a statement.
    A statement that can be replayed has the address of its step. `handed` is the user's code that
    libraries were given, with the globals that it reads: any call may run it.

    There is one process for all scopes, so what this conversation has set itself always stands.
    """

    def __init__(self, ledger: Ledger, database: DefaultDatabase, modules: OwnModules) -> None:
        self._ledger = ledger
        self._database = database
        self._modules = modules
        self._with_modules: list[str] = []  # the scopes whose modules' state has yet to come back
        self.handed: dict[Address, None] = {}
        self._own: list[Item] = []
        self.has_news = False
        self._opened: set[str] = set()
        self._waiting: list[Item] = []
        self._readings: dict[str, list[Item]] = {}  # each scope's statements that read settings
        self._done: set[str] = set()

    def add(
        self,
        step: Step,
        packages: list[str],
        held: list[Address],
        *,
        can_repeat: bool,
        crosses: bool,
    ) -> None:
        """With `crosses`, it only registers the user's code, and so serves other projects too.

        The library has `held` on to some objects that it made, so any call may reach those.
        """
        text = shortened(step.source, LONGEST)
        item: Item = {"text": text, "package": packages[0]}
        if held:
            item["holds"] = [{"at": address} for address in held]
            self.note_handed(held)
        if self._modules.just_changed:
            item["modules"] = self._modules.just_changed
        if can_repeat:
            item |= {"at": self._keep(step)} | ({"crosses": True} if crosses else {})
        self.note_handed(it.address for snapshot in step.inputs.values() for it in snapshot.made)
        namespace = self._ledger.namespace(step.scope)
        defined = (it for it in step.statement.names.bound if callable(namespace.get(it)))
        self.note_handed(step.addresses(defined))
        self.note_handed(step.addresses(step.statement.names.later))
        parts = step.statement.parts()
        if options := sorted({it for part in parts for it in options_set(part, namespace)}):
            item["options"] = options
        # With other data, the same text may set something else.
        if all(kinds.is_code(namespace.get(it, len)) for it in step.statement.names.now):
            self._own = [it for it in self._own if it["text"] != text]
        self._own = [*self._own, item][-MOST_STATEMENTS - MOST_LISTED :]
        for old in self._own[:-MOST_STATEMENTS]:
            old.pop("at", None)  # it is only told of
        self.has_news = True

    def add_source(
        self, step: Step, setting: str, keys: set[str], origin: Origin, *, can_repeat: bool
    ) -> None:
        """The step has set these parts of a setting, perhaps from files."""
        self._note_source(setting, keys, origin.files)
        for item in self._own:
            if item.get("reads") == setting and not keys.isdisjoint(item["keys"]):
                item["keys"], self.has_news = sorted({*item["keys"]} - keys), True
        self._own = [it for it in self._own if it.get("keys") != []]
        if origin.files:
            item = {"text": shortened(step.source, LONGEST), "package": ""}
            item |= {"reads": setting, "keys": sorted(keys), "files": origin.files}
            self._own.append(item | ({"at": self._keep(step)} if can_repeat else {}))
            self.has_news = True

    def entries(self, threads: list[str]) -> Iterator[Entry]:
        """At the end of a cell. `threads` describe those that are running."""
        if reloaded := self._modules.reloaded:  # a replay would put back what that has cleared
            self._own = [it for it in self._own if reloaded.isdisjoint(it.get("modules", ()))]
            self._modules.reloaded, self.has_news = set(), True
        if threads != [it["text"] for it in self._own if "thread" in it]:
            self._own = [it for it in self._own if "thread" not in it]
            self._own += [{"text": text, "package": "", "thread": True} for text in threads]
            self.has_news = True
        if self.has_news:
            self.has_news = False
            self._ledger.known.add(address := Address.of("", SET_UP))
            yield {"address": address, "form": {"statements": self._own}}

    def is_due(self, reached: list[Place]) -> bool:
        if "" not in self._opened:
            if any(Address.of("", name) in self._ledger.known for name in HIDDEN):
                return True
            self._opened.add("")
        if not (self._waiting or self._with_modules):
            return False
        names = _mentioned(reached)
        return bool(self._due(names) or (self._with_modules and self._modules.are_in_use(names)))

    def catch_up(self, restoration: Restoration, reached: list[Place]) -> None:
        """Call it once the entries of what is about to be restored have been fetched."""
        found = (it for it, entry in restoration.entries.items() if entry and not it.is_from_folder)
        for scope in sorted({"", *(it.scope for it in found)} - self._opened):
            self._open(scope, restoration)
        forms = (entry.get("form", {}) for entry in restoration.entries.values())
        parts = (part for form in forms for part in (form, *form.get("inputs", ())))
        modules = (it.get("module") or it.get("import") or [""] for it in parts)
        names = _mentioned(reached) | {it[0].partition(".")[0] for it in modules}
        due = self._due(names)
        self._waiting = [it for it in self._waiting if it not in due]
        for address in sorted(
            (it["setting"] for it in due if "setting" in it), key=lambda it: not it.is_own
        ):
            self._apply(address, restoration)
        self._database.before_replay(restoration)
        self._modules.before_replay()
        repeated: list[Item] = []
        left_out: list[Item] = []
        overruled: list[Item] = []
        for item in (it for it in due if "text" in it and it.get("at") not in self._done):
            if not self._is_overruled(item):
                (repeated if self._replay(item, restoration) else left_out).append(item)
            else:
                overruled.append(item)
        theirs = [it for it in repeated if not Address(it["at"]).is_own]
        self._tell("Its conversation's set-up was run again:", theirs)
        self._tell(NOT_REPEATED, [it for it in left_out if "thread" not in it])
        self._tell(ENDED, [it for it in left_out if "thread" in it])
        self._tell(OVERRULED, overruled)
        if self._with_modules and self._modules.are_in_use(names):
            scopes, self._with_modules = self._with_modules, []
            for scope in scopes:
                self.note_handed(self._modules.restore(scope, restoration))

    def reopen(self) -> None:
        """After an undo or a redo, which may have changed this conversation's set-up."""
        self._opened.discard("")
        self._own = []
        self._with_modules += self._modules.take_back()
        if (holder := self._database.take_back()) and not holder.is_own:
            self._waiting.append({"setting": holder, "package": "duckdb"})

    def _note_source(self, setting: str, keys: Iterable[str], files: Iterable[str]) -> None:
        if setting == process.ENVIRONMENT:
            self._ledger.environment_files |= dict.fromkeys(keys, tuple(files))

    def _keep(self, step: Step) -> Address:
        step.is_set_up, self._ledger.steps[step.address] = True, step
        self._done.add(step.address)
        return step.address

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
                    self._note_source(item["reads"], item["keys"], item["files"])
                self._own = self._own if scope else [*form["statements"], *self._own]
            elif address.name == process.MODULES:
                self._with_modules += [scope] * bool(restoration.entries[address])
            elif form or (
                address.name == process.DUCKDB and restoration.entries[address].get("problem")
            ):
                self._waiting.append(
                    {"setting": address, "package": process.SETTINGS[address.name]}
                )

    def _due(self, packages: set[str]) -> list[Item]:
        def is_due(item: Item) -> bool:
            package = item["package"]
            if not package or package in packages:
                return True
            if "setting" in item:
                return item["setting"].is_own and package in sys.modules
            return package in sys.modules or package in sys.stdlib_module_names

        return [item for item in self._waiting if is_due(item)]

    def _is_overruled(self, item: Item) -> bool:
        ours = {option for it in self._own for option in it.get("options", ())}
        return item not in self._own and not ours.isdisjoint(item.get("options", ()))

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
        self._done.add(item["at"])
        self.note_handed(Address(it["at"]) for it in item.get("holds", ()))
        try:
            replay = restoration.remaker.run_step(step := Address(item["at"]))
            entry = restoration.entry(step)
            self.note_handed(map(Address, entry.get("needs", ())))
            later = compiled(entry["form"]["source"], False).names.later
            self.note_handed(
                Address.of(Address(entry["form"]["globals"]["at"]).scope, it) for it in later
            )
            return not replay.error
        except NotRestored:
            return False
        finally:
            restoration.finish()

    def note_handed(self, addresses: Iterable[Address]) -> None:
        self.handed |= dict.fromkeys(addresses)

    def _tell(self, heading: str, items: list[Item]) -> None:
        if texts := [item["text"] for item in items]:
            more = f"\n# and {len(texts) - MOST_LISTED} earlier" * (len(texts) > MOST_LISTED)
            self._ledger.notes[heading + texts[0]] = (
                "\n".join([heading, *texts[-MOST_LISTED:]]) + more
            )


def _mentioned(places: list[Place]) -> set[str]:
    """The modules that their code may import as it runs, among other names."""
    code = (it for place in places if isinstance(place, Made) for it in place.code)
    return {name.partition(".")[0] for it in code for name in code_names.names_in(it).mentioned}
