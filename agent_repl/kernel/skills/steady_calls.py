"""Checks a skill that has come back against the calls that it last answered.

A library or a module can keep state where no look finds it. A call is steady if it changed nothing
that can be seen, and ended its cell. While no record that it depends on is newer, it must give the
same result after a restart.
"""

from __future__ import annotations

import ast
import sys

from agent_repl.kernel.channel import call_host
from agent_repl.kernel.skills import chance, code_names, kinds, state
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.places import Made, Variable
from agent_repl.kernel.skills.scope_set_up import HIDDEN

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from agent_repl.kernel.effects import Watch
    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Place, Step
    from agent_repl.kernel.skills.tracker import Tracker

# Code that names one of these may rightly give another result, though it opens no file.
_SURROUNDINGS = """environ getenv exists is_file isfile is_dir isdir stat getsize getmtime which
    getpid getcwd cwd id psutil sample shuffle default_rng"""
UNSTEADY = chance.NAMES | {*_SURROUNDINGS.split()}
WITHOUT_HIDDEN_STATE = frozenset(["__main__", "numpy", "pandas", "polars", "pyarrow"])
SLOWEST = 0.5  # seconds, as a call may sleep


def is_steady(step: Step, tracker: Tracker, watch: Watch) -> bool:
    """Whether the calls in a statement that had no effect are steady, and worth checking."""
    return (
        isinstance(step.statement.node, ast.Expr | ast.Assign | ast.Assert)
        and step.seconds < SLOWEST
        and not (step.is_set_up or step.changed_an_object)
        and not (watch.listed or UNSTEADY & tracker.mentions)
        and step.inputs.keys().isdisjoint(tracker.changed)
        and all(state.is_duckdb(it.value) for it in tracker.changed if isinstance(it, Made))
        and _may_hide_state(tracker.written)
        and not ("duckdb" in sys.modules and tracker.may_fill_table())
    )


def differences(ledger: Ledger, skill: Address, in_use: Container[str]) -> list[str]:
    """A line for each steady call of a skill that now gives another result.

    The modules `in_use` were loaded before it came back.
    """
    reached, absent = ledger.reach([skill])
    if not (_may_hide_state(reached) and ledger.dirty.keys().isdisjoint(reached)):
        return []
    settings = [Address.of(scope, name) for scope in {"", skill.scope} for name in HIDDEN]
    if any(ledger.places.get(it) in ledger.dirty for it in settings):
        return []
    forks = not needs_polars(reached)
    others = _packages(reached) - sys.stdlib_module_names - WITHOUT_HIDDEN_STATE
    if not forks and any(it in in_use for it in others):
        return []  # a call in this kernel could move on a counter that other code relies on
    records = [*(place.address for place in reached), *absent, *settings]
    if not (calls := call_host("_skill_steady_calls", skill, records)):
        return []
    from agent_repl.kernel.skills.examples import changed_calls

    return changed_calls(calls, ledger.namespace(skill.scope), forks=forks)


def needs_polars(places: list[Place]) -> bool:
    """Whether they may use its pool of native threads, which a forked copy does not have."""
    if "polars" not in sys.modules:
        return False
    return not _packages(places).isdisjoint(["polars", *kinds.own_modules])


def _packages(places: list[Place]) -> set[str]:
    """Those that they may use, among other names."""
    values = [it.value for it in places if isinstance(it, Variable | Made)]
    values += (kind for it in places for kind in it.snapshot.classes)
    packages = {*map(kinds.package_of, values), *_mentioned(places)}
    return packages.union(*(it.snapshot.packages for it in places))


def _may_hide_state(places: list[Place]) -> bool:
    """Whether they include a library's object, or anything of a package's or a module's."""
    for place in places:
        if isinstance(place, Made) and place.kind == "library":
            return True
        packages = {*map(kinds.package_of, place.snapshot.classes)}
        if isinstance(place, Variable):
            packages.add(kinds.package_of(place.value))
        if packages - sys.stdlib_module_names - {"__main__", "agent_repl"}:
            return True
    return False


def _mentioned(places: list[Place]) -> set[str]:
    code = (it for place in places if isinstance(place, Made) for it in place.code)
    return {name for it in code for name in code_names.names_in(it).mentioned}
