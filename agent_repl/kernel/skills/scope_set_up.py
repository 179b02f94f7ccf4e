"""Records how each conversation set the process and its libraries up, and does that again."""

from __future__ import annotations

import os
import sys

from agent_repl.kernel.skills import code_names, process
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.places import Made, shortened
from agent_repl.kernel.skills.set_up import SET_UP

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Entry, Place, Step
    from agent_repl.kernel.skills.restoration import Restoration

    Item = dict[str, Any]

MOST_STATEMENTS = 100
MOST_LISTED = 12
LONGEST = 200
NOT_REPEATED = "This set-up was not repeated. Run again what the code relies on:"
HIDDEN = (*process.SETTINGS, SET_UP)


class ScopeSetUp:
    """A scope's set-up is done when its code first comes back, and a library's once it is in use.

    Each item has the `package` that it is for, and is a `setting` or has the `text` of a statement.
    A statement that can be replayed has the address of its step. `handed` is the user's code that
    libraries were given, with the globals that it reads: any call may run it.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.handed: dict[Address, None] = {}
        self._own: list[Item] = []
        self._has_news = False
        self._opened: set[str] = set()
        self._waiting: list[Item] = []
        self._done: set[str] = set()

    def add(self, step: Step, packages: list[str], *, can_repeat: bool, crosses: bool) -> None:
        """With `crosses`, it only registers the user's code, and so serves other projects too."""
        text = shortened(step.source, LONGEST)
        item: Item = {"text": text, "package": packages[0]}
        if can_repeat:
            step.is_set_up, self._ledger.steps[step.address] = True, step
            item |= {"at": step.address} | ({"crosses": True} if crosses else {})
            self._done.add(step.address)
        self._note_handed(it.address for snapshot in step.inputs.values() for it in snapshot.made)
        namespace = self._ledger.namespace(step.scope)
        self._note_handed(
            step.addresses(it for it in step.statement.names.bound if it in namespace)
        )
        self._note_handed(step.addresses(step.statement.names.later))
        self._own = [*(it for it in self._own if it["text"] != text), item][-MOST_STATEMENTS:]
        self._has_news = True

    def entries(self) -> Iterator[Entry]:
        if self._has_news:
            self._has_news = False
            self._ledger.known.add(address := Address.of("", SET_UP))
            yield {"address": address, "form": {"statements": self._own}}

    def is_due(self, reached: list[Place]) -> bool:
        if "" not in self._opened:
            if any(Address.of("", name) in self._ledger.known for name in HIDDEN):
                return True
            self._opened.add("")
        return bool(self._waiting) and bool(self._due(_mentioned(reached)))

    def catch_up(self, restoration: Restoration, reached: list[Place]) -> None:
        """Call it once the entries of what is about to be restored have been fetched."""
        found = (it for it, entry in restoration.entries.items() if entry and not it.is_from_folder)
        for scope in {"", *(it.scope for it in found)} - self._opened:
            self._open(scope, restoration)
        forms = (entry.get("form", {}) for entry in restoration.entries.values())
        parts = (part for form in forms for part in (form, *form.get("inputs", ())))
        modules = (it.get("module") or it.get("import") or [""] for it in parts)
        due = self._due(_mentioned(reached) | {it[0].partition(".")[0] for it in modules})
        self._waiting = [it for it in self._waiting if it not in due]
        repeated: list[Item] = []
        left_out: list[Item] = []
        for item in due:
            if "setting" in item:
                self._apply(item["setting"], restoration)
            elif item.get("at") not in self._done:
                (repeated if self._replay(item, restoration) else left_out).append(item)
        theirs = [it for it in repeated if not Address(it["at"]).is_own]
        self._tell("Its conversation's set-up was run again:", theirs)
        self._tell(NOT_REPEATED, left_out)

    def reopen(self) -> None:
        """After an undo or a redo, which may have changed this conversation's set-up."""
        self._opened.discard("")
        self._own = []

    def _open(self, scope: str, restoration: Restoration) -> None:
        self._opened.add(scope)
        addresses = [Address.of(scope, name) for name in HIDDEN]
        restoration.fetch(addresses)
        for address in addresses:
            form = restoration.entries[address].get("form")
            if form and address.name == SET_UP:
                self._waiting += form["statements"]
                self._own = self._own if scope else [*form["statements"], *self._own]
            elif form:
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

    def _apply(self, address: Address, restoration: Restoration) -> None:
        name = address.name
        if address in self._ledger.places or (
            name in process.GENERATORS and process.seeded(self._ledger, name)
        ):
            return
        ours = {
            it: os.environ.get(it)
            for scope in self._ledger.scopes.values()
            for it in vars(scope).get(process.ENVIRONMENT, ())
        }
        restoration.restore(address)
        values = self._ledger.namespace(address.scope).get(name)
        if values and name == process.FOLDER and values["path"] != ".":
            if not address.is_own:  # that would move this conversation's code too
                self._tell(NOT_REPEATED, [{"text": f"os.chdir({values['path']!r})"}])
                return
            self._ledger.notes[name] = f"The current folder is {values['path']}, as a cell left it."
        if values and (address.is_own or name != process.FOLDER):
            process.apply(name, values)
        if replaced := [it for it, value in ours.items() if os.environ.get(it) != value]:
            self._ledger.notes[name] = (
                f"A restored skill has its own os.environ values for {', '.join(replaced)}. "
                "They replace those that were set before, for all code in this kernel."
            )

    def _replay(self, item: Item, restoration: Restoration) -> bool:
        from agent_repl.kernel.skills.replay import NotRestored, compiled

        if "at" not in item:
            return False
        self._done.add(item["at"])
        try:
            replay = restoration.remaker.run_step(step := Address(item["at"]))
            entry = restoration.entry(step)
            self._note_handed(map(Address, entry.get("needs", ())))
            later = compiled(entry["form"]["source"], False).names.later
            self._note_handed(
                Address.of(Address(entry["form"]["globals"]["at"]).scope, it) for it in later
            )
            return not replay.error
        except NotRestored:
            return False
        finally:
            restoration.finish()

    def _note_handed(self, addresses: Iterable[Address]) -> None:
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
