"""The text of an exported module, and the names in it."""

from __future__ import annotations

import builtins
import sys
from typing import TYPE_CHECKING, Any

from agent_repl.kernel.cells import compile_restored
from agent_repl.kernel.channel import call_host
from agent_repl.kernel.skills import kinds
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.imports import SCRIPT
from agent_repl.kernel.skills.places import ABSENT
from agent_repl.kernel.skills.standalone.rewriting import renamed
from agent_repl.kernel.skills.standalone.values import Unwritable

if TYPE_CHECKING:
    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.ledger import Ledger


class Module:
    """One module that holds the globals of several scopes. Those that would clash are renamed.

    `bound` has the value of each name at the end of `blocks`. `helpers` are the agent's functions
    that it calls, and `packages` those that the folders' scripts in it declare.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._names: dict[Address, str] = {}
        self._meanings: dict[str, object] = {}
        self._scripts: set[str] = set()
        self.imports: dict[str, None] = {}
        self.blocks: list[str] = []
        self.bound: dict[str, object] = {}
        self.helpers: set[str] = set()
        self.packages: set[str] = set()

    def name(self, address: Address, meaning: object = ABSENT) -> str:
        """Two scopes share a name if it means the same in both."""
        if address not in self._names:
            if address.scope in self._ledger.scopes:
                meaning = self._ledger.namespace(address.scope).get(address.name, meaning)
            if meaning is ABSENT and address.name in vars(builtins):
                return address.name
            self._names[address] = self.new_name(address.name, meaning)
        return self._names[address]

    def new_name(self, wanted: str, meaning: object = ABSENT) -> str:
        name, number = wanted, 1
        # Either scope may rebind a number or a text, so only other things are shared.
        is_shared = meaning is not ABSENT and type(meaning) not in kinds.ATOMS
        while name in self._meanings and not (is_shared and self._meanings[name] is meaning):
            name = f"{wanted}_{(number := number + 1)}"
        self._meanings[name] = meaning
        return name

    def add_statement(self, statement: Statement, scope: str) -> None:
        names = statement.names
        used = names.read | names.bound | names.bound_later
        renames = {it: self.name(Address.of(scope, it)) for it in used}
        self.blocks.append(renamed(statement.text, renames).rstrip())
        self.bound |= {renames[it]: ABSENT for it in names.bound}
        if statement.flags:
            self.imports["from __future__ import annotations"] = None
        for name in names.read.keys() - self._ledger.namespace(scope).keys():
            if str(getattr(vars(builtins).get(name), "__module__", "")).startswith("agent_repl"):
                self.helpers.add(name)

    def add_import(self, name: str, value: object, module: str, member: str = "") -> None:
        if member:
            line = f"from {module} import {member}" + f" as {name}" * (name != member)
        else:
            line = f"import {module}" + f" as {name}" * (name != module)
            for submodule in self._ledger.submodules.get(module, ()):
                self.imports[f"import {submodule}" + f" as _{name}" * (name != module)] = None
        if name in self.bound:
            self.blocks.append(line)
        else:
            self.imports[line] = None
        self.bound[name] = value

    def imported(self, module: str, path: str) -> str:
        """An expression for a dotted name in a module, or with no name for the module itself."""
        if module.startswith("agent_repl"):
            raise Unwritable(f"holds something that only agent-repl provides ({path})")
        member, dot, rest = path.partition(".")
        if module == "builtins" and member:
            return path
        value = getattr(sys.modules[module], member) if member else sys.modules[module]
        if module.startswith(SCRIPT) and self._add_script(module):
            return self.name(Address.of(f"@{module}", member)) + dot + rest
        wanted = member or module.replace(".", "_")
        name = self.new_name(f"{module}_{wanted}" if wanted in vars(builtins) else wanted, value)
        if self.bound.get(name, ABSENT) is not value:
            self.add_import(name, value, _public_home(module, member, value), member)
        return name + dot + rest

    def _add_script(self, module: str) -> bool:
        """A skill from a folder brings all of its script but what only runs as a program."""
        if module not in self._scripts:
            if not (script := call_host("_skill_script", module.removeprefix(SCRIPT))):
                return False
            self._scripts.add(module)
            self.packages.update(script["packages"])
            globals_ = {it: v for it, v in vars(sys.modules[module]).items() if it[:2] != "__"}
            names = {self.name(Address.of(f"@{module}", it), v): v for it, v in globals_.items()}
            for statement in compile_restored(script["source"]):
                if not statement.text.startswith(("if __name__", '"', "__all__")):
                    self.add_statement(statement, f"@{module}")
            self.bound |= names
        return True


def _public_home(module: str, member: str, value: Any) -> str:
    """`pandas`, and not `pandas.core.frame`."""
    package = module.partition(".")[0]
    return package if member and vars(sys.modules[package]).get(member) is value else module
