"""Decides what becomes of a statement that calls a library, and is not known to be set-up.

Native code keeps state where nothing can see it. So a quick call that gives a package only
constants is replayed in any case: if it was merely a question, asking it again does no harm.
A statement that gives a library an order is replayed on the same terms, or else is told of.
"""

from __future__ import annotations

import sys
from functools import partial
from types import MethodType

from agent_repl.kernel.skills import kinds, set_up
from agent_repl.kernel.skills.discovery import is_declaration
from agent_repl.kernel.skills.places import Made, Variable
from agent_repl.kernel.skills.quiet_set_up import PASSED_OVER, SECONDS_IN_ALL, SWITCHES, for_package

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from agent_repl.kernel.skills.orders import Order
    from agent_repl.kernel.skills.places import Place, Step
    from agent_repl.kernel.skills.tracker import Tracker

    Item = dict[str, Any]

SLOWEST = 0.25  # seconds of CPU time
MOST_SHOWN = 3  # orders of one statement
TABLES = (dict, list, tuple, partial)  # of functions, which are constants too


def orders_of(step: Step, tracker: Tracker) -> list[Order]:
    """A statement is spared the search if it can reach no library, or nothing like an order."""
    if not step.statement.makes_calls or is_declaration(step.statement.node):
        return []
    reached = (it for it in tracker.written if it not in step.bystanders)
    variables = [it for it in reached if isinstance(it, Variable)]
    parts = (it for variable in variables for it in _libraries_parts_in(variable))
    loose = [it for it in parts if type(it) is type(sys) or set_up.setter_name(it)]
    values = [it.value for it in variables]
    if not (loose or any(map(set_up.setter_name, values))):
        if not (kinds.own_modules or any(map(set_up.may_set, tracker.code))):
            return []
        if tracker.mentions.isdisjoint(sys.modules) and not any(map(set_up.is_librarys, values)):
            return []
    from agent_repl.kernel.skills.orders import given_by

    return given_by(step, tracker, loose)


def _libraries_parts_in(variable: Variable) -> list[Any]:
    """Its pickle has shown whether it holds any function or module, so most need no search."""
    may_hold = not variable.snapshot.classes.isdisjoint([*kinds.CODE[:2], MethodType, type(sys)])
    return kinds.contents(variable.value)[1:] if may_hold else []


def possible_set_up(
    step: Step,
    tracker: Tracker,
    namespace: dict[str, Any],
    orders: list[Order],
    *,
    may_repeat: bool,
) -> Item | None:
    """An item for `QuietSetUp`. It has the step's address if that is to be replayed."""
    if not step.statement.makes_calls or is_declaration(step.statement.node):
        return None
    reached = {*tracker.written} - step.bystanders
    is_slow = step.cpu_seconds > SLOWEST or step.seconds > SECONDS_IN_ALL
    may_repeat &= not (is_slow or step.large_inputs or set_up.has_figures())
    # A replay would change that very object a second time.
    may_repeat &= not any(isinstance(it, Made) and it.kind == "library" for it in reached)
    may_repeat &= reached.isdisjoint({*tracker.changed} - {*tracker.bound})
    may_repeat = may_repeat and all(map(_is_constant, reached))
    replay = {"at": step.address, "seconds": round(step.seconds, 3)} if may_repeat else {}
    call = _call(step, tracker, namespace) if may_repeat else None
    if orders and (not call or call["package"]):
        item = (call or {}) | _for_orders(orders, step) | replay
        if replay and not all(
            kinds.is_code(it.value) for it in step.inputs if type(it) is Variable
        ):
            item.pop("fixed", None)  # with other data, it may take another branch
        return item
    return call and call | replay


def _for_orders(orders: list[Order], step: Step) -> Item:
    """Its text has the orders themselves, so that the model need not do the work again."""
    texts = "; ".join(it.text for it in orders[:MOST_SHOWN]) + "; ..." * (len(orders) > MOST_SHOWN)
    is_alone = texts.replace('"', "'") == step.source.replace('"', "'")
    first, *others = dict.fromkeys(it.package for it in orders)
    item = {
        "package": first,
        "others": others,
        "call": texts,
        "text": texts if is_alone else f"{texts}  # in `{step.summary}`",
        "options": sorted({option for it in orders for option in it.options}),
        "fixed": len(orders) <= MOST_SHOWN and all(it.is_fixed for it in orders),
    }
    return {name: it for name, it in item.items() if it}


def _call(step: Step, tracker: Tracker, namespace: dict[str, Any]) -> Item | None:
    statement = step.statement
    if "__enter__" in tracker.mentions:
        return {"package": "", "call": step.summary}
    if any(it.snapshot.large or hasattr(type(it.value), "shape") for it in tracker.bound):
        return None
    results = [step.value, *(it.value for it in tracker.bound)]
    # A match of a regular expression has a `start()` too.
    asks = "print" in statement.names.now or any(type(it) is int for it in results)
    for callee, package in set_up.library_calls(statement.node, namespace):
        name = getattr(callee, "attr", None) or getattr(callee, "id", "")
        is_installed = package not in sys.stdlib_module_names and package not in PASSED_OVER
        if name in SWITCHES and not asks and (is_installed or package == "unittest"):
            return {"package": "", "call": step.summary}
        constructs = tracker.bound and isinstance(set_up.resolved(callee, namespace), type)
        if is_installed and not constructs:
            return for_package(package, step.value) | {"call": f"{package}.{name}"}
    return None


def _is_constant(place: Place) -> bool:
    if not isinstance(place, Variable):
        return True  # the user's code
    value = place.value
    if kinds.is_light(value) or kinds.import_path(value):
        return True
    is_table = kinds.kind_of(value) in TABLES and 0 < len(place.snapshot.data or ()) < kinds.SMALL
    return is_table and all(
        kinds.kind_of(it) in TABLES or kinds.is_light(it) for it in kinds.contents(value)
    )
