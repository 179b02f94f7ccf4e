"""Lets a conversation mend another's skill in place, among that skill's own globals."""

from __future__ import annotations

import ast

from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import Discovery, is_declaration
from agent_repl.kernel.skills.places import ABSENT, Variable, link_sharers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.loader import Loader


LACKING = Address.of("", "__lacking__")


class Mending:
    """What this conversation knows of others' skills, and has given them.

    `seen` are those that it has called or read, by name. The variable at `LACKING` lists the
    globals that their code needs and does not have. Each gets the next value that this
    conversation binds to its name, and then what the same cell or a refinement makes of that.
    """

    def __init__(self, ledger: Ledger, loader: Loader) -> None:
        self._ledger = ledger
        self._loader = loader
        self.seen: dict[str, Address] = {}
        self._given: set[Address] = set()
        self._lent: set[str] = set()

    def note_lack(self, address: Address) -> None:
        self._set_lacking(self._lacking() | {address})

    def target(self, statement: Statement) -> Address | None:
        """The skill that the statement defines anew, if it is another conversation's."""
        node = statement.node
        is_lambda = isinstance(node, ast.Assign) and isinstance(node.value, ast.Lambda)
        if len(statement.names.bound) != 1 or not (is_lambda or is_declaration(node)):
            return None
        [name] = statement.names.bound
        own = self._ledger.places.get(Address.of("", name))
        has_own = isinstance(own, Variable) and not own.link and own.value is not ABSENT
        origin = self.seen.get(name)
        return origin if origin and not (origin.is_from_folder or has_own) else None

    def lend(self, statement: Statement, scope: str, bound_in_cell: Container[str]) -> None:
        """The new code gets what this cell has bound, and what else its own scope lacks."""
        for name in statement.names.read.keys() - statement.names.bound.keys():
            own, theirs = Address.of("", name), Address.of(scope, name)
            self._ledger.notes.pop(f"lent {name}", None)
            if name in bound_in_cell or not self._loader.has(theirs):
                self._loader.load([own])
                source = self._ledger.places.get(own)
                if isinstance(source, Variable) and source.value is not ABSENT:
                    self.share(source, theirs)
                    self._lent.add(name)
                else:
                    self.note_lack(theirs)

    def follow(self, variable: Variable, *, refines: bool) -> Address | None:
        """Pass a new binding on to those that stand for it. Return the skill that it replaces."""
        ledger, replaced = self._ledger, None
        if variable.value is ABSENT:
            self.seen.pop(variable.name, None)
            return None
        if variable.address.is_own:
            self._give(variable, refines=refines)
            replaced = self.seen.pop(variable.name, None) if variable.skill else None
            if replaced and not replaced.is_from_folder:
                self.share(variable, replaced)
        for follower in ledger.variables() if variable.skill else ():
            if follower.link and follower.link in (variable.address, replaced):
                self.share(variable, follower.address)
        return replaced

    def share(self, source: Variable, address: Address) -> None:
        """Bind another global to the same value. If that is a skill, it follows the skill."""
        ledger = self._ledger
        if address in (source.address, source.link):
            return
        target = ledger.variable(address)
        if target.value is source.value and not source.skill:
            return
        if not address.is_own:
            ledger.wanted.add(address)
        target.namespace[target.name] = source.value
        target.link = source.link or (source.address if source.skill else None)
        target.skill, target.reread, target.is_huge = None, None, False
        target.origin, target.source, target.fixed_form = (
            source.origin,
            source.source,
            source.fixed_form,
        )
        Discovery(ledger).refresh(target)
        link_sharers([source, target])
        ledger.dirty |= dict.fromkeys([target, *target.mates])

    def _give(self, variable: Variable, *, refines: bool) -> None:
        name, lacking = variable.name, self._lacking()
        if name in self._lent and not variable.skill:
            self._lent.remove(name)
            self._ledger.notes[f"lent {name}"] = (
                f"A skill that was mended here keeps its own {name}. "
                f"To change that, define the skill again in the cell that binds {name}."
            )
        self._given = {it for it in self._given if refines or it.name != name}
        self._given |= {it for it in lacking if it.name == name}
        self._set_lacking(lacking - self._given)
        for address in (it for it in self._given if it.name == name):
            self.share(variable, address)
            self._loader.forget_failures()
            self._ledger.notes[address] = f"The skills that lacked {name} have this value now."

    def _lacking(self) -> set[Address]:
        if LACKING in self._ledger.known and LACKING not in self._ledger.places:
            self._loader.load([LACKING])
        return set(map(Address, self._ledger.namespace("").get(LACKING.name, ())))

    def _set_lacking(self, addresses: set[Address]) -> None:
        if addresses != self._lacking():
            variable = self._ledger.variable(LACKING)
            variable.namespace[LACKING.name] = sorted(map(str, addresses))
            Discovery(self._ledger).refresh(variable)
            self._ledger.dirty[variable] = None
