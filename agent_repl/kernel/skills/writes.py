"""Which variables a statement changes, going by its form. For values too large to compare."""

from __future__ import annotations

import ast
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_repl.kernel.cells import Statement

_MUTATORS = """add append appendleft byteswap clear discard drop_in_place extend fill fit insert
    insert_column isetitem partial_fit partition pop popitem put remove replace_column resize
    reverse scatter setdefault setfield setflags sort update __setitem__ __delitem__"""
MUTATORS = frozenset(_MUTATORS.split())
IN_PLACE = ("inplace", "in_place", "out")
CALLS_BACK = ("pipe", "apply")
READERS = ("print", "len", "type", "repr", "str", "int", "float", "round", "sum", "min", "max")
HARMLESS = (*READERS, "time", "datetime")
COMPUTING = (ast.Expr, ast.FormattedValue, ast.BinOp, ast.Compare, ast.UnaryOp)


class Store:
    """One change to a global's value, or with no `name` to a parameter's, in this `function`.

    What it `takes` is only "constants", those and the function's "arguments", or "anything".
    """

    def __init__(self, name: str | None, function: str, takes: str) -> None:
        self.name = name
        self.function = function
        self.takes = takes


class Writes:
    """What one statement, with the functions in it, does to the values that it names.

    It `changes` some, and hands some or their parts to other code (`escapes`).
    """

    def __init__(self, statement: Statement) -> None:
        self.changes: set[str] = set()
        self.escapes: set[str] = set()
        self.stores: list[Store] = []
        nodes = list(ast.walk(statement.node))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        for node in nodes:
            if isinstance(node, ast.Name):
                self._follow(node.id, node)

    def _follow(self, name: str, node: ast.expr) -> None:
        """Out from a name, through the attributes, items and calls that are taken of it."""
        parent = self._parents[node]
        while getattr(parent, "func" if isinstance(parent, ast.Call) else "value", None) is node:
            if not isinstance(parent, ast.Attribute | ast.Subscript | ast.Call):
                break
            if isinstance(parent, ast.Call):
                method = getattr(node, "attr", "")
                if method in MUTATORS or any(it.arg in IN_PLACE for it in parent.keywords):
                    self._note_store(name, parent, [*parent.args, *parent.keywords])
                elif method in CALLS_BACK:
                    self.escapes.add(name)
            node, parent = parent, self._parents[parent]
        while isinstance(parent, ast.Tuple) and isinstance(parent.ctx, ast.Load):
            parent = self._parents[parent]
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            is_assigned = isinstance(parent, ast.Assign | ast.AugAssign | ast.AnnAssign)
            given = [getattr(parent, "value", None), getattr(node, "slice", None)]
            self._note_store(name, node, [it for it in given if it] if is_assigned else [parent])
        elif isinstance(parent, ast.Call):
            if getattr(parent.func, "id", "") not in READERS:
                is_procedure = (
                    isinstance(self._parents[parent], ast.Expr) and type(node) is ast.Name
                )
                self.escapes.add(name)
                self.changes.update([name] * is_procedure)
        elif not isinstance(parent, (ast.Return, *COMPUTING)):
            self.escapes.add(name)

    def _note_store(self, name: str, place: ast.AST, given: list[ast.AST]) -> None:
        self.changes.add(name)
        function: ast.AST | None = place
        while function and not isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            function = self._parents.get(function)
        inside = list(ast.walk(function)) if function else []
        rebound = {it.id for it in inside if isinstance(it, ast.Name) and type(it.ctx) is ast.Store}
        parameters = {it.arg for it in inside if isinstance(it, ast.arg)} - rebound
        used = {it.id for part in given for it in ast.walk(part) if isinstance(it, ast.Name)}
        used -= {name, *HARMLESS} - parameters
        takes = (
            "anything"
            if used - (parameters - {"self", "cls"})
            else "arguments"
            if used
            else "constants"
        )
        self.stores.append(
            Store(None if name in parameters else name, getattr(function, "name", ""), takes)
        )


writes_of = lru_cache(1000)(Writes)
