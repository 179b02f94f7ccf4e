"""Tells whether a statement leaves a large value alone, so that it need not be stored again."""

from __future__ import annotations

from functools import cached_property

from agent_repl.kernel.skills import code_names, kinds, sharing
from agent_repl.kernel.skills.places import ABSENT, Made, Place, Variable
from agent_repl.kernel.skills.uses import uses_in
from agent_repl.kernel.skills.writes import READERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from types import CodeType

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.uses import Use, Uses

PLAIN = kinds.ATOMS | kinds.COLLECTIONS | {dict}
_INERT = """abs all any bool dict enumerate frozenset isinstance list range reversed set sorted
    tuple zip <call>"""
INERT_BUILTINS = frozenset([*READERS, *_INERT.split()])
VARIADIC = 0x4 | 0x8  # the flags of code that takes *args or **kwargs
HARMFUL_TO_PLAIN: set[Use] = {"changes", "runs", "calls", "gives", "gives result", "gives computed"}
HARMFUL_TO_TABLE: set[Use] = {"changes", "gives", "gives result"}
HARMFUL_TO_POLARS: set[Use] = {"changes", "gives"}  # what a method gives is copied when written to


class Reading:
    """Judges one statement before it runs. It can reach these places and these statements' code."""

    def __init__(
        self,
        statement: Statement,
        reached: list[Place],
        statements: Collection[Statement | None],
        mentions: set[str],
    ) -> None:
        self._statement = statement
        self._reached = reached
        self._statements = statements
        self._mentions = mentions
        self._verdicts: dict[Place, bool] = {}

    def leaves_alone(self, place: Place) -> bool:
        """Whether it changes the value under none of its names, and hands no part of it on."""
        if self._hides_uses:
            return False
        if place not in self._verdicts:
            group = {place, *place.mates}
            self._verdicts |= dict.fromkeys(group, all(map(self._only_reads, group)))
        return self._verdicts[place]

    def may_change_by_reading(self, place: Place) -> bool:
        """Whether it may index a defaultdict, or move an iterator on, inside the value."""
        is_unseen = place.is_huge and place.plain_at != place.edits
        is_in_doubt = (is_unseen or place.snapshot.changes_when_read) and not sharing.is_table(
            place
        )
        return is_in_doubt and any(it.goes_deep for it in self._uses)

    @cached_property
    def _hides_uses(self) -> bool:
        """Whether it takes values by the text of their names, or has redefined `len` or such."""
        by_text = {"eval", "exec"} & self._mentions or any(it.takes_by_text for it in self._uses)
        is_unknown = None in self._statements and "globals" in self._mentions
        return bool(by_text or is_unknown or self._values.keys() & READERS)

    @cached_property
    def is_inert(self) -> bool:
        """Whether it changes no object at all. What it binds may still be a part of one."""
        if not all(it.is_inert for it in self._uses) or not all(map(_is_passive, self._reached)):
            return False
        return all(
            self._functions(name) or (name in INERT_BUILTINS and name not in self._values)
            for it in self._uses
            for name in it.callees
        )

    def _only_reads(self, place: Place) -> bool:
        if not isinstance(place, Variable):
            return False
        stores_inside = any(it.stores_inside for it in self._uses)
        if sharing.is_table(place):
            is_polars = kinds.package_of(place.value) == "polars"
            harmful = HARMFUL_TO_POLARS if is_polars else HARMFUL_TO_TABLE
        elif stores_inside or (
            kinds.kind_of(place.value) not in PLAIN and place.name in self._mentions
        ):
            return False
        else:
            harmful = HARMFUL_TO_PLAIN
        # The parameters that it becomes stand for it too, as do calls of what returns it.
        aliases = [(place.name, False)]
        for name, is_function in aliases:
            for uses in self._uses:
                if harmful & (uses.of.get(name, set()) - ({"runs"} if is_function else set())):
                    return False
                returners = uses.returned_by.get(name, ())
                if returners and (stores_inside or self._statement.names.bound):
                    return False
                if not all(map(self._functions, [*returners, *uses.passed_to.get(name, ())])):
                    return False
                found = [(it, True) for it in returners]
                found += [
                    (parameter, False)
                    for callee in uses.passed_to.get(name, ())
                    for code in self._functions(callee)
                    for parameter in code.co_varnames[: code.co_argcount]
                ]
                aliases += [it for it in dict.fromkeys(found) if it not in aliases]
        return True

    def _functions(self, name: str) -> list[CodeType]:
        """What a call of the name runs, if that is sure to be a cell's plain function."""
        values = self._values.get(name, [])
        if name in self._statement.names.bound or not all(map(kinds.is_users_function, values)):
            return []
        found: list[CodeType] = [it.__code__ for it in values]  # type: ignore[attr-defined]
        is_rebound = any(name in code_names.names_in(it).bound for it in self._code)
        return [] if is_rebound or any(it.co_flags & VARIADIC for it in found) else found

    @cached_property
    def _code(self) -> list[CodeType]:
        return [code for it in self._reached if isinstance(it, Made) for code in it.code]

    @cached_property
    def _values(self) -> dict[str, list[object]]:
        """Under each name, in all scopes."""
        found: dict[str, list[object]] = {}
        for place in self._reached:
            if isinstance(place, Variable) and place.value is not ABSENT:
                found.setdefault(place.name, []).append(place.value)
        return found

    @cached_property
    def _uses(self) -> list[Uses]:
        return [uses_in(it) for it in set(self._statements) if it]


def _is_passive(place: Place) -> bool:
    """Whether indexing it, or looping over it, runs no code of its own."""
    if isinstance(place, Made):
        return place.kind == "function"
    assert isinstance(place, Variable)
    value = place.value
    return kinds.kind_of(value) in PLAIN or value is ABSENT or kinds.is_users_function(value)
