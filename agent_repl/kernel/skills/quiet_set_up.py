"""Keeps what may have set a library up, though neither its form nor any look shows that.

That is the calls which `possible_set_up` finds, and each object that stands for state of the
process. Such an object comes back with its library, and not on first use.
"""

from __future__ import annotations

import ast
import gc
import sys
from collections import Counter
from itertools import islice

from agent_repl.kernel.skills import kinds, set_up
from agent_repl.kernel.skills.address import Address
from agent_repl.kernel.skills.discovery import is_declaration
from agent_repl.kernel.skills.places import Made

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger
    from agent_repl.kernel.skills.places import Step
    from agent_repl.kernel.skills.tracker import Tracker

    Item = dict[str, Any]

SECONDS_IN_ALL = 1.0  # by the clock, as a call may sleep
MOST_ITEMS = 50  # steps
MOST_ALIKE = 3  # statements with the same orders, that are only told of
MOST_PARTS = 300  # of an object, that are searched for references to it
ENTERS = frozenset(["__enter__", "enter_context"])  # outside a `with`, so the context stays open
SWITCHES = frozenset(["start", "stop", "stopall"])  # as for a patch or a frozen clock
LEAVES = frozenset(["__exit__", "close", "stop", "stopall"])
CONTEXT_CALLS = ENTERS | SWITCHES | LEAVES
# threadpoolctl limits only the native thread pools that are loaded, and these modules load them.
WITH_POOLS = ("numpy", "scipy.linalg", "sklearn", "torch")
PASSED_OVER = frozenset(["agent_repl", "duckdb", "_duckdb", "matplotlib"])  # data, or drawing


class QuietSetUp:
    """This conversation's `items`, which are recorded and restored with its other set-up.

    Each has the `call` that made it, and the address of a step or of a `variable`. One that is
    known to be set-up has a `text`, and an `unchanged` one need not come back with its library.
    One with no `package` opens a context, which may since have been `left`.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.items: list[Item] = []
        self.imported: set[str] = set()  # the modules that have been looked at as plug-ins
        self.has_news = False

    def find_objects(self, step: Step, mentions: set[str]) -> dict[Address, Item]:
        """For a statement with no effect: open contexts, and objects that a library only lent.

        A copy of either would have no hold on the library, so the step has them made again.
        """
        statement, namespace = step.statement, self._ledger.namespace(step.scope)
        found: dict[str, Item] = {}
        if not statement.makes_calls or is_declaration(statement.node):
            return {}
        if (ENTERS | SWITCHES) & mentions:
            named = (it for it in statement.names.now if _is_context(namespace.get(it)))
            opened = (it for it in named if ENTERS & mentions or f"{it}.start(" in step.source)
            found = {name: {"package": "", "text": step.summary} for name in opened}
            for name in [*statement.names.bound] if found else ():  # such as a patch's mock
                if not kinds.is_light(namespace.get(name)):
                    found.setdefault(name, {"package": "", "unchanged": True})
        match statement.node:
            case ast.Assign([ast.Name(name)], ast.Call(callee)) if name not in found:
                package = set_up.package_called(callee, namespace)
                if package and package not in PASSED_OVER and _is_object(namespace.get(name)):
                    found |= _bound_object(namespace, name, callee, package)
        step.kept = {id(namespace[name]) for name in found}
        return {Address.of(step.scope, name): item for name, item in found.items()}

    def note(
        self, step: Step, tracker: Tracker, objects: dict[Address, Item], call: Item | None
    ) -> None:
        """After each statement, with what `find_objects` and `possible_set_up` have found."""
        replaced = {*objects, *(it.address for it in tracker.bound)}
        items = [it for it in self.items if _variable(it) not in replaced]
        for number, item in enumerate(items):
            if "unchanged" in item and any(it.history for it in self._objects(item)):
                items[number] = {name: it for name, it in item.items() if name != "unchanged"}
        for address, item in objects.items():
            items.append(item | {"variable": {"at": address}, "call": address.name})
        if call:
            items = [*(it for it in items if not _is_replaced(it, call)), call]
        items = [it for it in items if it.get("unused") not in step.statement.names.read]
        items += (it for it in self._plug_ins(step) if all(it["call"] != a["call"] for a in items))
        if LEAVES & tracker.mentions:
            is_switch = bool(call and not call["package"])
            items = [
                it | {"left": True}
                if not it["package"] and (is_switch or it["call"] in tracker.mentions)
                else it
                for it in items
            ]
        if items != self.items:
            self.items = _within_budget([{"time": step.time} | it for it in items])
            self.has_news = True

    def note_set_again(self, options: set[str]) -> None:
        """The model need not be told of orders that later set-up has given again or replaced."""
        for item in [it for it in self.items if "at" not in it and "options" in it]:
            if not options.isdisjoint(item["options"]):
                item["options"], self.has_news = sorted({*item["options"]} - options), True
        self.items = [it for it in self.items if it.get("options") != []]

    def with_callbacks(self, items: list[Item]) -> Iterator[Address]:
        """The variables among these through which a library can run the user's code."""
        for item in items:
            if any(it.code or it.holds or it.may_use for it in self._objects(item)):
                yield Address(item["variable"]["at"])

    def _plug_ins(self, step: Step) -> Iterator[Item]:
        """Until code uses its name, `import janitor` is taken to add to the packages it uses."""
        node = step.statement.node
        for alias in node.names if isinstance(node, ast.Import) and not step.raised else ():
            name = alias.name.partition(".")[0]
            is_installed = name not in sys.stdlib_module_names and name not in kinds.own_modules
            if is_installed and not alias.asname and alias.name not in self.imported:
                self.imported.add(alias.name)
                if hosts := _packages_used_by(name):
                    item = {"package": hosts[0], "others": hosts[1:], "imports": [alias.name]}
                    yield item | {"call": f"import {alias.name}", "unused": name}

    def _objects(self, item: Item) -> list[Made]:
        variable = self._ledger.places.get(Address(_variable(item)))
        return list(variable.snapshot.made) if variable else []


def for_another_conversation(items: list[Item]) -> Iterator[Item]:
    """An open context would hold for all of that conversation's code, so it is only told of."""
    for item in items:
        if item["package"]:
            yield item | {"theirs": True}
        elif "left" not in item and ("text" in item or "variable" not in item):
            yield {"package": "", "text": item.get("text", item["call"])}


def for_package(package: str, result: object) -> Item:
    """The start of an item. It `imports` the modules that must be loaded before its replay."""
    if package == "threadpoolctl" and _is_context(result):
        return {"package": package, "imports": [it for it in WITH_POOLS if it in sys.modules]}
    return {"package": package}


def _packages_used_by(package: str) -> list[str]:
    """Nearly all use NumPy, and none adds to it."""
    modules = (it for name, it in list(sys.modules.items()) if name.partition(".")[0] == package)
    values = (it for module in modules for it in list(kinds.attributes(module).values()))
    used = {kinds.package_of(it) for it in values if issubclass(type(it), type | type(sys))}
    return sorted(
        (used & sys.modules.keys()) - {package, "numpy", "__main__", *sys.stdlib_module_names}
    )


def _is_replaced(old: Item, new: Item) -> bool:
    """Two statements that can give the same orders may each have given other ones among them."""
    is_same = old.get("text") == new.get("text") or not ("at" in old or "at" in new)
    return "fixed" in new and old["call"] == new["call"] and is_same


def _variable(item: Item) -> str:
    return str(item["variable"]["at"]) if "variable" in item else ""


def _within_budget(items: list[Item]) -> list[Item]:
    """Questions go first: the most repeated, then the slowest. Orders go on being told of."""
    while True:
        steps = [it for it in items if "at" in it]
        is_slow = sum(it.get("seconds", 0) for it in steps) > SECONDS_IN_ALL
        if len(steps) <= MOST_ITEMS and not is_slow:
            break
        spare = [it for it in steps if it["package"] and "text" not in it] or steps
        calls = Counter(it["call"] for it in spare)
        item = max(spare, key=lambda it: it.get("seconds", 0) if is_slow else calls[it["call"]])
        told = {name: it for name, it in item.items() if name not in ("at", "seconds")}
        place = items.index(item)
        items[place : place + 1] = [told] * ("text" in item or not item["package"])
    told_calls = Counter(it["call"] for it in items if "at" not in it)
    for item in [it for it in items if "at" not in it and told_calls[it["call"]] > MOST_ALIKE]:
        if told_calls[item["call"]] > MOST_ALIKE:
            told_calls[item["call"]] -= 1
            items.remove(item)
    return items


def _is_object(value: object) -> bool:
    """Whether it is a library's, can change, and is neither a table nor something to import."""
    kind: Any = kinds.kind_of(value)
    is_own = kind.__module__ in ("builtins", *kinds.own_modules) or kinds.is_users_class(kind)
    is_other = is_own or hasattr(kind, "shape") or kinds.is_code(value) or kinds.import_path(value)
    return not is_other and kind.__hash__ in (None, object.__hash__)


def _is_context(value: object) -> bool:
    return hasattr(type(value), "__exit__") and _is_object(value)


def _bound_object(
    namespace: dict[str, Any], name: str, callee: ast.expr, package: str
) -> dict[str, Item]:
    """Some contexts are open as soon as they are made, as `threadpool_limits(1)` is."""
    kind = type(namespace[name])
    if hasattr(kind, "close"):  # a resource, which is opened again when it is used
        return {}
    if not isinstance(set_up.resolved(callee, namespace), type) and _is_lent(namespace, name):
        return {name: {"package": package, "unchanged": True}}
    is_packages = kinds.package_of(kind) not in sys.stdlib_module_names
    is_open = is_packages and hasattr(kind, "__exit__")
    return {name: for_package(package, namespace[name])} if is_open else {}


def _is_lent(namespace: dict[str, Any], name: str) -> bool:
    """Whether something refers to it besides this variable and its own parts."""
    alone = {name: object()}
    others = sys.getrefcount(namespace[name]) - sys.getrefcount(alone[name])
    value = namespace[name]
    pending, seen = [value], {id(value), *map(id, vars(type(value)).values())}
    for item in islice(pending, MOST_PARTS if others else 0):
        for part in gc.get_referents(item)[:MOST_PARTS]:
            others -= part is value
            is_shared = kinds.kind_of(part) in kinds.ATOMS or isinstance(part, type | type(sys))
            is_shared |= type(part) is dict and "__builtins__" in part
            if not (is_shared or id(part) in seen or kinds.import_path(part)):
                seen.add(id(part))
                pending.append(part)
    return others > 0 and len(pending) <= MOST_PARTS
