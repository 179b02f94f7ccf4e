"""Gets the values that come from outside the transcript: from the store, or by an import."""

from __future__ import annotations

from agent_repl.kernel.channel import call_host
from agent_repl.kernel.effects import Guard
from agent_repl.kernel.skills import imports, kinds
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.replay import NotRestored

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Entry
    from agent_repl.kernel.skills.remaking import Remaker


class ValueReader:
    """The reader for one restoration, which has fetched these `entries`.

    It adds to `remarks` what a pickle has dropped, and to `upgrades` each import that has changed.
    """

    def __init__(
        self,
        ledger: Ledger,
        remaker: Remaker,
        entries: dict[Address, Entry],
        remarks: dict[Address, str],
    ) -> None:
        self._ledger = ledger
        self._remaker = remaker
        self._entries = entries
        self._remarks = remarks
        self.upgrades: dict[str, str] = {}

    def imported(self, form: dict[str, Any]) -> Any:
        module, name = form.get("import") or (form["module"][0], "")
        with Guard():
            value = imports.imported(module, name)
            for submodule in form.get("module", ())[1:]:
                imports.imported(submodule, "")
                self._ledger.submodules.setdefault(module, {})[submodule] = None
        if name:
            kinds.note_import(value, module, name)
        if (now := imports.version_form(module)).get("version") != form.get(
            "version", now.get("version")
        ):
            self.upgrades[now.get("file") or module.partition(".")[0]] = form.get("file", "")
        return value

    def read(self, name: str, owner: Address, *, optional: bool = False) -> Any:
        from agent_repl.kernel import stored
        from agent_repl.kernel.skills.unpickling import Unpickler

        def resolve(object_name: str) -> object:
            return self._remaker.get(self._locate(object_name, owner)).value

        try:
            with stored.download(name) as file, Guard():
                value = (reader := Unpickler(file, resolve)).read()
        except stored.StoreError as error:
            if optional:
                return None
            how = "is no longer stored" if isinstance(error, stored.Missing) else "is damaged"
            raise NotRestored(f"has a value that {how}") from None
        if dropped := list(reader.dropped)[:3]:
            self._remarks[owner] = f"its library does not store {', '.join(dropped)}"
        return value

    def _locate(self, name: str, owner: Address) -> Address:
        """A stored value names an object without its scope, as a fork has its own copy of both."""
        needs = [it for it in self._entries.get(owner, {}).get("needs", ()) if it.endswith(name)]
        return Address(needs[0] if needs else call_host("_skill_locate", name, owner.scope))
