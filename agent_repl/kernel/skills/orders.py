"""Finds the orders that a statement gives to libraries, in all the user's code that it may run.

An order is a call to a setter or an assignment, as `set_up` knows them. No look shows what one has
set in native code, so its statement is replayed, or else the model is told of it.
"""

from __future__ import annotations

import ast
import linecache
import re
import sys
from collections import ChainMap
from functools import lru_cache
from itertools import islice
from types import FunctionType

from agent_repl.kernel.cells import DEFINITIONS
from agent_repl.kernel.skills import kinds, set_up
from agent_repl.kernel.skills.library_state import PASSED_OVER
from agent_repl.kernel.skills.places import Variable, shortened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.places import Step
    from agent_repl.kernel.skills.tracker import Tracker

MOST_FUNCTIONS = 40  # that are followed from one statement
LONGEST = 100
GETTERS = r"(get|current|default)_?(?!context)\w+|get_context|instance"
IGNORED = (PASSED_OVER - {*set_up.DRAWERS}) | {"_duckdb", "posix", "builtins", "signal", "heapq"}
FOR_A_WHILE = r"sys\.(std|argv|modules).*"  # code puts these back as soon as it is done


class Order:
    """One call or assignment. Its `options` name what it sets, or else are its text.

    It `is_fixed` if it uses no variable, so that giving it a second time sets nothing else.
    """

    def __init__(self, package: str, node: ast.AST, namespace: Any) -> None:
        self.package = package
        self.text = shortened(ast.unparse(node), LONGEST)
        self.options = list(set_up.options_set(node, namespace, set_up.DEEPEST)) or [self.text]
        self.is_fixed = sum(isinstance(it, ast.Name) for it in ast.walk(node)) == 1


def given_by(step: Step, tracker: Tracker) -> list[Order]:
    """Those of a statement that has just run. It may have passed some of them by."""
    if {"jobs", "subagent"} & step.statement.names.now.keys():  # they run code in another process
        return []
    values = {it.name: it.value for it in tracker.written if isinstance(it, Variable)}
    top = _body(step.statement.program, step.statement)
    found = [] if step.raised else [*top.orders(values)]
    pending: list[tuple[Body, dict[str, Any]]] = [(top, values)]
    seen = set()
    for body, namespace in islice(pending, MOST_FUNCTIONS):
        of_cells = [(it, values) for it in tracker.code if body.may_call(it)]
        of_modules = [(it.__code__, it.__globals__) for it in body.own_functions(namespace)]
        for code, its_globals in (it for it in of_cells + of_modules if it[0] not in seen):
            seen.add(code)
            pending.append((inner := _body(code, tracker.code.get(code)), its_globals))
            found += inner.orders(its_globals)
    if "catch_warnings" in tracker.mentions:
        found = [it for it in found if it.package != "warnings"]
    return list({it.text: it for it in found}.values())


class Body:
    """The code of a statement or of a function, without the definitions in it."""

    def __init__(self, lines: list[ast.stmt], local_names: tuple[str, ...]) -> None:
        nodes: list[ast.AST] = [*lines]
        for node in nodes:
            nodes += () if isinstance(node, DEFINITIONS) else ast.iter_child_nodes(node)
        self._local_names = local_names
        self._lines = [it for it in nodes if isinstance(it, ast.stmt)]
        entered = {it.context_expr for it in nodes if isinstance(it, ast.withitem)}
        self._calls = [it for it in nodes if isinstance(it, ast.Call)]
        self._switches = [
            it
            for it in self._calls
            if re.fullmatch(set_up.SWITCHES, _name(it.func)) and it not in entered
        ]
        given = (it for call in self._calls for it in (call.func, *call.args))
        self._called = {*map(_name, given)}

    def may_call(self, code: CodeType) -> bool:
        owner = code.co_qualname.rpartition(".")[0]
        return code.co_name in self._called or (
            code.co_name == "__init__" and owner in self._called
        )

    def own_functions(self, namespace: dict[str, Any]) -> Iterator[FunctionType]:
        """Those of the user's modules that it calls."""
        for callee in (it.func for it in self._calls) if kinds.own_modules else ():
            value = set_up.resolved(callee, namespace)
            if isinstance(value, type):
                value = vars(value).get("__init__")
            elif value is None and isinstance(callee, ast.Attribute):
                value = vars(type(set_up.resolved(callee.value, namespace))).get(callee.attr)
            for layer in kinds.layers(value):
                if type(layer) is FunctionType and layer.__module__ in kinds.own_modules:
                    yield layer

    def orders(self, its_globals: dict[str, Any]) -> Iterator[Order]:
        namespace: Any = ChainMap(dict.fromkeys(self._local_names), its_globals)
        for line in self._lines:
            _note_aliases(line, namespace)
            if isinstance(line, DEFINITIONS) or _works_on_argument(line, namespace):
                continue
            packages = set_up.library_set_up(line, namespace, set_up.DEEPEST)
            for package in filter(_is_followed, packages):
                if not re.fullmatch(FOR_A_WHILE, (order := Order(package, line, namespace)).text):
                    yield order
        for call in self._switches:
            line = ast.Expr(call)
            package = set_up.package_called(call.func, namespace, through_calls=False)
            is_installed = _is_followed(package) and package not in sys.stdlib_module_names
            if is_installed and not _works_on_argument(line, namespace):
                yield Order(package, line, namespace)


@lru_cache(1000)
def _body(code: CodeType, statement: Statement | None) -> Body:
    if statement and code is statement.program:
        return Body([statement.node], ())
    functions = (
        it
        for it in ast.walk(statement.node if statement else _source_of(code))
        if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef) and it.name == code.co_name
    )
    lines = [line for it in functions for line in it.body]
    return Body(lines, code.co_varnames + code.co_cellvars + code.co_freevars)


def _source_of(code: CodeType) -> ast.AST:
    """Of a function in one of the user's modules."""
    last = max(end or 0 for _start, end, _column, _end_column in code.co_positions())
    text = "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last])
    try:
        return ast.parse("if 1:\n" * text[:1].isspace() + text)
    except (SyntaxError, ValueError):  # the file has been edited since its import
        return ast.Pass()


def _note_aliases(line: ast.stmt, namespace: Any) -> None:
    """A local name stands for the library that it was imported from, or that lent its object."""
    match line:
        case ast.Import(names):
            for it in names:
                module = it.name if it.asname else it.name.partition(".")[0]
                namespace[it.asname or module] = sys.modules.get(module)
        case ast.ImportFrom(str(module), names, 0):
            members = kinds.attributes(sys.modules.get(module))
            namespace |= {it.asname or it.name: members.get(it.name) for it in names}
        case ast.Assign([ast.Name(name)], ast.Call(callee, given)):
            is_lent = _name(callee) == "getLogger" or (
                not given and re.fullmatch(GETTERS, _name(callee))
            )
            if is_lent and (package := set_up.package_called(callee, namespace)):
                namespace[name] = sys.modules.get(package)


def _works_on_argument(line: ast.stmt, namespace: Any) -> bool:
    """As `networkx.set_node_attributes(graph, ...)` does, which leaves its library as it was."""
    call = getattr(line, "value", None)
    if not (isinstance(call, ast.Call) and call.args and len(call.args) + len(call.keywords) > 1):
        return False
    if isinstance(first := call.args[0], ast.Constant | ast.JoinedStr | ast.Dict):
        return False
    value = set_up.resolved(first, namespace)
    return value is None or not kinds.is_light(value) or type(value) in (list, dict, set)


def _is_followed(package: str) -> bool:
    """The globals of the user's modules are data."""
    return bool(package) and package not in IGNORED and package not in kinds.own_modules


def _name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
