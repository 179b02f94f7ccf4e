"""Records the statements by which this conversation has set libraries and the process up."""

from __future__ import annotations

import ast

from agent_repl.kernel.skills import kinds, process
from agent_repl.kernel.skills.address import SET_UP, Address
from agent_repl.kernel.skills.places import shortened
from agent_repl.kernel.skills.quiet_set_up import QuietSetUp
from agent_repl.kernel.skills.set_up import options_set

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.origins import Origin
    from agent_repl.kernel.skills.own_modules import OwnModules
    from agent_repl.kernel.skills.places import Entry, Step

    Item = dict[str, Any]

MOST_STATEMENTS = 100
MOST_LISTED = 12
LONGEST = 200


class SetUpLog:
    """This conversation's set-up. `done` are the steps, of any scope, that this kernel has run.

    Each of `items` has the `package` that it is for, and the `text` of a statement. One that can be
    replayed has the address of its step. `handed` is the user's code that libraries were given,
    with the globals that it reads: any call may run it.
    """

    def __init__(self, ledger: Ledger, modules: OwnModules) -> None:
        self._ledger = ledger
        self._modules = modules
        self.items: list[Item] = []
        self.quiet = QuietSetUp(ledger)
        self.handed: dict[Address, None] = {}
        self.done: set[str] = set()
        self.has_news = False

    def was_last(self, step: Step) -> bool:
        return any(it.get("time") == step.time for it in self.items[-1:])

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
        item: Item = {"text": text, "package": packages[0], "time": step.time}
        if others := sorted({*packages} - {packages[0]}):
            item["others"] = others
        if held:
            item["holds"] = [{"at": address} for address in held]
            self.note_handed(held)
        if self._modules.just_changed:
            item["modules"] = self._modules.just_changed
        if can_repeat:
            item |= {"at": self.keep(step)} | ({"crosses": True} if crosses else {})
        self.note_handed(it.address for snapshot in step.inputs.values() for it in snapshot.made)
        namespace = self._ledger.namespace(step.scope)
        defined = (it for it in step.statement.names.bound if callable(namespace.get(it)))
        self.note_handed(step.addresses(defined))
        self.note_handed(step.addresses(step.statement.names.later))
        parts = step.statement.parts()
        if options := sorted({it for part in parts for it in options_set(part, namespace)}):
            item["options"] = options
        if can_repeat:
            self.quiet.note_set_again({*options, ast.unparse(step.statement.node)})
        # With other data, the same text may set something else.
        if all(kinds.is_code(namespace.get(it, len)) for it in step.statement.names.now):
            self.items = [it for it in self.items if it["text"] != text]
        self.items = [*self.items, item][-MOST_STATEMENTS - MOST_LISTED :]
        for old in self.items[:-MOST_STATEMENTS]:
            old.pop("at", None)  # it is only told of
        self.has_news = True

    def add_source(
        self, step: Step, setting: str, keys: set[str], origin: Origin, *, can_repeat: bool
    ) -> None:
        """The step has set these parts of a setting, perhaps from files."""
        self.note_source(setting, keys, origin.files)
        for item in self.items:
            if item.get("reads") == setting and not keys.isdisjoint(item["keys"]):
                item["keys"], self.has_news = sorted({*item["keys"]} - keys), True
        self.items = [it for it in self.items if it.get("keys") != []]
        if origin.files:
            item = {"text": shortened(step.source, LONGEST), "package": ""}
            item |= {"reads": setting, "keys": sorted(keys), "files": origin.files}
            self.items.append(item | ({"at": self.keep(step)} if can_repeat else {}))
            self.has_news = True

    def entries(self, threads: list[str]) -> Iterator[Entry]:
        """At the end of a cell. `threads` describe those that are running."""
        if reloaded := self._modules.reloaded:  # a replay would put back what that has cleared
            self.items = [it for it in self.items if reloaded.isdisjoint(it.get("modules", ()))]
            self._modules.reloaded, self.has_news = set(), True
        if threads != [it["text"] for it in self.items if "thread" in it]:
            self.items = [it for it in self.items if "thread" not in it]
            self.items += [{"text": text, "package": "", "thread": True} for text in threads]
            self.has_news = True
        self.note_handed(self.quiet.with_callbacks(self.quiet.items))
        if self.has_news or self.quiet.has_news:
            self.has_news = self.quiet.has_news = False
            self._ledger.known.add(address := Address.of("", SET_UP))
            quiet = {"quiet": self.quiet.items} if self.quiet.items else {}
            yield {"address": address, "form": {"statements": self.items} | quiet}

    def note_source(self, setting: str, keys: Iterable[str], files: Iterable[str]) -> None:
        if setting == process.ENVIRONMENT:
            self._ledger.environment_files |= dict.fromkeys(keys, tuple(files))

    def keep(self, step: Step) -> Address:
        step.is_set_up, self._ledger.steps[step.address] = True, step
        self.done.add(step.address)
        return step.address

    def is_overruled(self, item: Item) -> bool:
        if "call" in item and item in self.quiet.items:
            return False
        if "variable" in item:
            own = (*self.items, *self.quiet.items)
            changed = (it for it in own if it.keys().isdisjoint(["unchanged", "unused"]))
            packages = {it["package"] for it in changed if "at" not in it or "text" in it}
            packages |= {"decimal"} if process.DECIMAL in self._ledger.namespace("") else set()
            return item["package"] in packages - {""}
        if any(it["call"] == item.get("call") for it in self.quiet.items):
            return True
        ours = {
            option for it in (*self.items, *self.quiet.items) for option in it.get("options", ())
        }
        return item not in self.items and not ours.isdisjoint(item.get("options", ()))

    def note_handed(self, addresses: Iterable[Address]) -> None:
        self.handed |= dict.fromkeys(addresses)
