"""Finds the orders that a statement gives to libraries, in all the user's code that it may run.

An order is a call to a setter or an assignment, as `set_up` knows them. No look shows what one has
set in native code, so its statement is replayed, or else the model is told of it.
"""

from __future__ import annotations

import ast
import builtins
import linecache
import re
import sys
from collections import ChainMap
from functools import lru_cache
from types import FunctionType, ModuleType

from agent_repl.kernel.cells import DEFINITIONS
from agent_repl.kernel.skills import code_names, kinds, set_up
from agent_repl.kernel.skills.library_state import PASSED_OVER, reaches_state
from agent_repl.kernel.skills.places import Made, Variable, shortened

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType
    from typing import Any

    from agent_repl.kernel.cells import Statement
    from agent_repl.kernel.skills.places import Step
    from agent_repl.kernel.skills.tracker import Tracker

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


def given_by(step: Step, tracker: Tracker, loose: list[Any]) -> list[Order]:
    """Those of a statement that has just run. It may have passed some of them by.

    `loose` are the setters and the modules that lie inside its variables.
    """
    if {"jobs", "subagent"} & step.statement.names.now.keys():  # they run code in another process
        return []
    values = {it.name: it.value for it in tracker.written if isinstance(it, Variable)}
    top = _body(step.statement.program, step.statement)
    bodies = {top: values}
    for code in _may_run(step, tracker):
        if loose or kinds.own_modules or set_up.may_set(code) or _names_setter(code, values):
            bodies[_body(code, tracker.code[code])] = values
    pending = list(bodies.items())
    for body, namespace in pending:
        for function in body.own_functions(namespace):
            if (inner := _body(function.__code__, None)) not in bodies:
                bodies[inner] = function.__globals__
                pending.append((inner, function.__globals__))
    loose = loose + [it for body, names in pending for it in body.modules_passed(names)]
    found = [it for body, names in pending[bool(step.raised) :] for it in body.orders(names, loose)]
    if "catch_warnings" in tracker.mentions:
        found = [it for it in found if it.package != "warnings"]
    return list({it.text: it for it in found}.values())


def _may_run(step: Step, tracker: Tracker) -> list[CodeType]:
    """A function within reach may run under any name, as from a table. A method must be named."""
    made = (it for it in tracker.written if isinstance(it, Made) and it not in step.bystanders)
    waiting = {code: it.kind == "class" for it in made for code in it.code}
    found, names = [step.statement.program], {""}
    for code in found:
        names |= code_names.names_in(code).mentioned
        for other, is_method in list(waiting.items()):
            is_named = other.co_name in names or other.co_name[:2] == "__" or "getattr" in names
            if is_named or not is_method:
                del waiting[other]
                found.append(other)
    return found[1:]


def _names_setter(code: CodeType, values: dict[str, Any]) -> bool:
    return any(set_up.setter_name(values.get(it)) for it in code_names.names_in(code).read)


class Body:
    """The code of a statement or of a function, without the definitions in it."""

    def __init__(self, lines: list[ast.stmt], local_names: tuple[str, ...]) -> None:
        nodes: list[ast.AST] = [*lines]
        for node in nodes:
            # A function's inner functions are its own code. A statement's are only defined.
            is_apart = isinstance(node, DEFINITIONS) and not local_names
            nodes += () if is_apart else ast.iter_child_nodes(node)
        self._local_names = local_names
        self._lines = [it for it in nodes if isinstance(it, ast.stmt)]
        entered = {it.context_expr for it in nodes if isinstance(it, ast.withitem)}
        self._calls = [it for it in nodes if isinstance(it, ast.Call) and it not in entered]
        self._dotted = [it for it in nodes if isinstance(it, ast.Name | ast.Attribute)]

    def own_functions(self, namespace: dict[str, Any]) -> Iterator[FunctionType]:
        """Those of the user's modules that it names, or that lie in what it names."""
        for node in self._dotted if kinds.own_modules else ():
            value = set_up.resolved(node, namespace)
            if isinstance(value, type):
                value = vars(value).get("__init__")
            elif value is None and isinstance(node, ast.Attribute):
                value = vars(type(set_up.resolved(node.value, namespace))).get(node.attr)
            for layer in (it for part in kinds.contents(value) for it in kinds.layers(part)):
                if type(layer) is FunctionType and layer.__module__ in kinds.own_modules:
                    yield layer

    def modules_passed(self, namespace: dict[str, Any]) -> Iterator[ModuleType]:
        given = (it for call in self._calls for it in call.args)
        values = (set_up.resolved(it, namespace) for it in given)
        return (it for it in values if type(it) is ModuleType)

    def orders(self, its_globals: dict[str, Any], loose: list[Any]) -> Iterator[Order]:
        """`loose` are setters and modules that the code may have got hold of under any name."""
        namespace: Any = ChainMap(dict.fromkeys(self._local_names), its_globals)
        for line in self._lines:
            _note_aliases(line, namespace)
            if isinstance(line, DEFINITIONS):
                continue
            packages = set_up.library_set_up(line, namespace, set_up.DEEPEST)
            for package in filter(_is_followed, packages):
                order = Order(package, line, namespace)
                if not (re.fullmatch(FOR_A_WHILE, order.text) or _on_argument(line, namespace)):
                    yield order
        for call in self._calls:
            for package in filter(_is_followed, _switched_by(call, namespace, loose)):
                yield Order(package, ast.Expr(call), namespace)


def _switched_by(call: ast.Call, namespace: Any, loose: list[Any]) -> Iterator[str]:
    """The packages whose setters it may call, wherever in an expression it stands."""
    callee, name = call.func, set_up.name_called(call.func, namespace)
    package = set_up.package_called(callee, namespace, through_calls=False)
    is_switch = _is_switch(name)
    if is_switch and package not in sys.stdlib_module_names and package:
        yield from [package] * (not _on_argument(ast.Expr(call), namespace))
    setters: list[Any] = []
    if name != "partial":  # as in `map(np.seterr, modes)`
        setters += (set_up.resolved(it, namespace) for it in call.args)
        setters = [it for it in setters if _is_switch(set_up.setter_name(it))]
    match callee:
        case ast.Call(ast.Name("getattr"), [owner, wanted, *_]):
            text = "".join(str(it.value) for it in ast.walk(wanted) if type(it) is ast.Constant)
            if _is_switch(text) or text.startswith("set"):  # as in f"set_{option}"
                yield set_up.package_called(owner, namespace)
        case ast.Attribute() if is_switch and not package:
            setters += (vars(it).get(name) for it in loose if type(it) is ModuleType)
        case ast.Attribute():
            setters += [set_up.resolved(callee, namespace)] * (not package)
        case _ if not (kinds.is_code(set_up.resolved(callee, namespace)) or name in vars(builtins)):
            setters += loose  # it calls an item of a table, a local variable or a partial
    yield from (set_up.package_for(it) for it in setters if set_up.setter_name(it))


@lru_cache(1000)
def _body(code: CodeType, statement: Statement | None) -> Body:
    if statement and code is statement.program:
        return Body([statement.node], ())
    lines: list[ast.stmt] = []
    for it in ast.walk(statement.node if statement else _source_of(code)):
        if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef) and it.name == code.co_name:
            lines += it.body
        elif isinstance(it, ast.Lambda) and code.co_name == "<lambda>":
            lines.append(ast.Return(it.body))
    return Body(lines, ("", *code.co_varnames, *code.co_cellvars, *code.co_freevars))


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
        case ast.Assign([ast.Name(name)], ast.Attribute() | ast.Name() as other):
            if set_up.is_librarys(value := set_up.resolved(other, namespace)):
                namespace[name] = value
        case ast.Assign([ast.Name(name)], ast.Call(callee, given)):
            is_lent = _name(callee) == "getLogger" or (
                not given and re.fullmatch(GETTERS, _name(callee))
            )
            if is_lent and (package := set_up.package_called(callee, namespace)):
                namespace[name] = sys.modules.get(package)


def _on_argument(line: ast.stmt, namespace: Any) -> bool:
    """As `networkx.set_node_attributes(graph, ...)` works, which leaves its library as it was.

    A local variable may be an option's name instead, if the function can reach its library's state.
    """
    call = getattr(line, "value", None)
    match line:
        case ast.Assign([ast.Attribute(ast.Call() as owner)]):  # `SubElement(root, "a").text = ...`
            call = owner
    if not (isinstance(call, ast.Call) and call.args and len(call.args) + len(call.keywords) > 1):
        return False
    if isinstance(first := call.args[0], ast.Constant | ast.JoinedStr | ast.Dict):
        return False
    if (value := set_up.resolved(first, namespace)) is None:
        return not reaches_state(set_up.resolved(call.func, namespace))
    return not kinds.is_light(value) or type(value) in (list, dict, set)


def _is_switch(name: str) -> bool:
    return bool(re.fullmatch(set_up.SWITCHES, name))


def _is_followed(package: str) -> bool:
    """The globals of the user's modules are data."""
    return bool(package) and package not in IGNORED and package not in kinds.own_modules


def _name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")
