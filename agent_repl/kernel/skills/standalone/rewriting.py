"""Changes recorded source so that it can stand in one module with other conversations'."""

from __future__ import annotations

import ast
import copy
from typing import TYPE_CHECKING, Any

from agent_repl.kernel.cells import DEFINITIONS

if TYPE_CHECKING:
    from types import CodeType

    from agent_repl.kernel.cells import Statement

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def renamed(source: str, names: dict[str, str]) -> str:
    """With other names for some globals. If there are none, it keeps its comments and layout."""
    if not (names := {old: new for old, new in names.items() if old != new}):
        return source
    _rename(tree := ast.parse(source), names, names)
    return ast.unparse(tree)


def _rename(node: Any, names: dict[str, str], in_functions: dict[str, str]) -> None:
    """The two differ in a class's body, whose own names its methods do not see."""
    if isinstance(node, ast.Name):
        node.id = names.get(node.id, node.id)
    elif isinstance(node, ast.Global):
        node.names = [names.get(it, it) for it in node.names]
    elif isinstance(node, ast.alias) and (node.asname or node.name) in names:
        node.asname = names[node.asname or node.name]
    elif isinstance(node, DEFINITIONS):
        node.name = names.get(node.name, node.name)
    body: list[Any] = []
    inner = names
    if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
        body = node.body if type(node.body) is list else [node.body]
        parameters = ast.walk(node.args) if isinstance(node, FUNCTIONS) else ()
        local = {it.arg for it in parameters if isinstance(it, ast.arg)} | _bound_in(body)
        inner = {old: new for old, new in in_functions.items() if old not in local}
    for child in ast.iter_child_nodes(node):
        if child in body:
            _rename(child, inner, in_functions if isinstance(node, ast.ClassDef) else inner)
        else:
            _rename(child, names, in_functions)


def _bound_in(body: list[Any]) -> set[str]:
    bound: set[str] = set()
    declared: set[str] = set()
    for node in (pending := list(body)):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.Global):
            declared.update(node.names)
        elif isinstance(node, (*DEFINITIONS, ast.alias, ast.ExceptHandler)):
            bound.add(getattr(node, "asname", None) or node.name or "")
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.comprehension)):
            pending += ast.iter_child_nodes(node)
    return bound - declared


def bare_function(statement: Statement, code: CodeType, name: str) -> str:
    """A definition of `name`, which returns a function with this code of the statement's.

    The function has no decorators, defaults or annotations. `name` takes its free variables.
    """
    spans = [it for it in code.co_positions() if None not in it and it[2:] != (0, 0)]

    def is_it(node: Any) -> bool:
        if not isinstance(node, FUNCTIONS) or getattr(node, "name", "<lambda>") != code.co_name:
            return False
        first = min(it.lineno for it in (node, *getattr(node, "decorator_list", ())))
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        inside = (start <= (it[0], it[2]) and (it[1], it[3]) <= end for it in spans)
        return first == code.co_firstlineno and (code.co_name != "<lambda>" or all(inside))

    node: Any = copy.deepcopy([*filter(is_it, ast.walk(statement.node))][-1])
    node.decorator_list, node.returns = [], None
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for part in ast.walk(node.args):
        if isinstance(part, ast.arg):
            part.annotation = None
    outer: Any = ast.parse(f"def {name}({', '.join(code.co_freevars)}): return function").body[0]
    if isinstance(node, ast.Lambda):
        outer.body[0].value = node
    else:
        if node.name not in code.co_freevars:  # its own name, in its body, means the global
            node.name = "function"
        outer.body[0].value.id = node.name
        outer.body.insert(0, node)
    return ast.unparse(outer)
