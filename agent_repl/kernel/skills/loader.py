"""Gets a statement the skills and the data that it names, and says what became of them."""

from __future__ import annotations

import builtins

from agent_repl.kernel.names import YIELDING_HELPERS
from agent_repl.kernel.skills import code_names, kinds
from agent_repl.kernel.skills.address import ALL_NAMES, NAMES_IN_TEXT, Address
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Variable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.restoration import Restoration
    from agent_repl.kernel.skills.saving import Saving
    from agent_repl.kernel.skills.scope_set_up import ScopeSetUp

MOST_WORDS = 1000  # of a text, that the host is asked about


class Loader:
    """The restorer of names on their first use. `on_return` is told of each restoration."""

    def __init__(
        self,
        ledger: Ledger,
        saving: Saving,
        set_up: ScopeSetUp,
        on_return: Callable[[Restoration, list[Address]], object],
    ) -> None:
        self._ledger = ledger
        self._saving = saving
        self._set_up = set_up
        self._on_return = on_return
        self._spare: dict[Address, object] = {}
        self._nothing_at: set[Address] = set()
        self._everything_in: dict[str, list[Address]] = {}
        self.failed: dict[Address, str] = {}  # in this cell, each with a sentence that says why
        self.accepted: set[str] = set()

    def load(
        self,
        named: list[Address],
        anywhere: Iterable[Address] = (),
        words: Callable[[], Iterable[str]] = tuple,
        *,
        makes_calls: bool = False,
    ) -> list[Place]:
        """Restore what is recorded of these, and return all that they lead to.

        Those in `anywhere` may mean another conversation's skill. `words` are those in the
        statement's strings, for code that looks names up by text.
        """
        free = [address for address in anywhere if self._is_free(address)]
        starts, tried = list(named), set(self.failed)
        restoration: Restoration | None = None
        try:
            while True:
                starts += [it for it in self._set_up.log.handed if makes_calls and it not in starts]
                reached, absent = self._ledger.reach(starts)
                present = set(starts)
                if wider := [
                    it for it in self._widened(absent, reached, words) if it not in present
                ]:
                    starts += wider
                    continue
                absent = [it for it in absent if it not in tried and self._may_exist(it)]
                if not (absent or free or self._set_up.is_due(reached)):
                    break
                restoration = restoration or self._new_restoration()
                self._restore(restoration, absent, free, reached)
                tried.update(absent)
                free = []
        except BaseException:  # such as Ctrl-C, which must leave nothing half made
            if restoration:
                for place in [*restoration.restored, *restoration.remaker.made]:
                    self._ledger.drop(place)
            raise
        if restoration:
            self._withdraw_users_of_failures(restoration)
            self._on_return(restoration, named)
            reached = self._ledger.reach(starts)[0]
        return reached

    def has(self, address: Address) -> bool:
        """Whether a scope has a global, in memory or on record."""
        if isinstance(variable := self._ledger.places.get(address), Variable):
            return variable.value is not ABSENT
        restoration = self._new_restoration()
        restoration.fetch([address] * self._may_exist(address))
        return bool(entry := restoration.entries.get(address)) and "gone" not in (entry or ())

    def forget_failures(self) -> None:
        self.failed.clear()

    def reset(self) -> None:
        """After what is on record has changed."""
        self._spare.clear()
        self._nothing_at.clear()
        self._everything_in.clear()

    def _new_restoration(self) -> Restoration:
        from agent_repl.kernel.skills.restoration import Restoration

        restoration = Restoration(self._ledger, self._saving, self._spare)
        restoration.accepted = self.accepted
        return restoration

    def _restore(
        self,
        restoration: Restoration,
        absent: list[Address],
        free: list[Address],
        reached: list[Place],
    ) -> None:
        restoration.fetch(absent, free)
        found = [it for it in dict.fromkeys([*absent, *free]) if restoration.entries.get(it)]
        self._nothing_at.update(it for it in absent if it not in found)
        self._set_up.catch_up(restoration, reached)
        for address in found:
            if address in free and (deleted := self._ledger.places.get(address)):
                if "link" not in restoration.entries[address]:
                    continue
                self._ledger.drop(deleted)
            if address.name == ALL_NAMES:
                listed = restoration.entries[address].get("may_use", ())
                self._everything_in[address.scope] = [*map(Address, listed)]
            else:
                restoration.restore(address)

    def _widened(
        self, absent: list[Address], reached: list[Place], words: Callable[[], Iterable[str]]
    ) -> list[Address]:
        ledger, found = self._ledger, []
        for address in absent:
            if address.name in (ALL_NAMES, NAMES_IN_TEXT):
                found += self._named_by(words(), address.scope)
            if address.name == NAMES_IN_TEXT:
                values = (it.value for it in reached if isinstance(it, Variable))
                texts = (code_names.words_in_value(it) for it in values)
                found += self._named_by((it for text in texts for it in text), address.scope)
            if address.name == ALL_NAMES:
                recorded = (
                    ledger.known if address.is_own else self._everything_in.get(address.scope, ())
                )
                loaded = (
                    it.address for it in ledger.variables() if it.address.scope == address.scope
                )
                found += [it for it in (*sorted(recorded), *loaded) if kinds.is_variable(it.name)]
        return list(dict.fromkeys(found))

    def _named_by(self, words: Iterable[str], scope: str) -> list[Address]:
        """Only the host can tell which of these words another scope has recorded."""
        ledger = self._ledger
        found = [Address.of(scope, it) for it in dict.fromkeys(words) if kinds.is_variable(it)]
        if scope:
            return found[:MOST_WORDS]
        return [it for it in found if it in ledger.places or it in ledger.known]

    def _may_exist(self, address: Address) -> bool:
        if address in self._nothing_at or address.name == NAMES_IN_TEXT:
            return False
        if address.is_own and not address.is_object:
            return address in self._ledger.known
        return address.name != ALL_NAMES or address.scope not in self._everything_in

    def _is_free(self, address: Address) -> bool:
        """Whether nothing that is live, and no built-in, has the name."""
        namespace = self._ledger.namespace(address.scope)
        is_built_in = address.name in vars(builtins) and address.name not in YIELDING_HELPERS
        is_taken = address.name in namespace or is_built_in
        is_deleted_just_now = self._ledger.places.get(address) in self._ledger.dirty
        return not (is_taken or is_deleted_just_now or address in self.failed)

    def _withdraw_users_of_failures(self, restoration: Restoration) -> None:
        """A skill that would fail halfway through, for lack of its data, is not offered at all."""
        from agent_repl.kernel.skills.replay import NotRestored
        from agent_repl.kernel.skills.reporting import why_not_restored

        failures = restoration.failures
        users: dict[Address, list[Place]] = {}
        for place in restoration.restored if failures or self.failed else ():
            needed: list[Any] = [it.address for it in (*place.snapshot.made, *place.stored.made)]
            needed += restoration.entries[place.address].get("needs", ())
            if isinstance(place, Made):
                needed += [*place.uses, *(it.address for it in place.cells)]
            elif isinstance(place, Variable):
                needed.append(place.link)
            for address in needed:
                users.setdefault(address, []).append(place)
        failed = [*failures, *self.failed]
        for address in failed:
            cause = failures.get(address) or NotRestored("was not restored")
            culprit = cause.culprit or (None if address.is_object else address)
            for user in users.get(address, ()):
                if user.address not in failures:
                    failures[user.address] = NotRestored(cause.reason, culprit)
                    failed.append(user.address)
                    if isinstance(user, Variable):
                        self._ledger.dirty.pop(user, None)
                        self._ledger.drop(user)
        for address in failures.keys() - self._ledger.places.keys():
            self.failed[address] = why_not_restored(address, restoration)
