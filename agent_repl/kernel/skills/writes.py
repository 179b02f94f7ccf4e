"""Which variables a statement changes, going by its form. For values too large to compare."""

from __future__ import annotations

import ast
from functools import lru_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent_repl.kernel.cells import Statement

_MUTATORS = """add append appendleft byteswap clear discard drop_in_place extend fill fit insert
    insert_column isetitem partial_fit partition pop popitem put remove replace_column resize
    reverse setdefault setfield setflags sort update __setitem__ __delitem__"""
MUTATORS = frozenset(_MUTATORS.split())
IN_PLACE = ("inplace", "in_place", "out")
CALLS_BACK = ("pipe", "apply")
READERS = ("print", "len", "type", "repr", "str", "int", "float", "round", "sum", "min", "max")
COMPUTING = (ast.Expr, ast.FormattedValue, ast.BinOp, ast.Compare, ast.UnaryOp)


class Writes:
    """The names that it `changes`, and those that it `may_change` or hands to other code."""

    def __init__(self, statement: Statement) -> None:
        self.changes: set[str] = set()
        self.may_change: set[str] = set()
        nodes = list(ast.walk(statement.node))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        for node in nodes:
            if isinstance(node, ast.Name):
                self._follow(node.id, node)
        self.may_change |= self.changes

    def _follow(self, name: str, node: ast.expr) -> None:
        """Out from a name, through the attributes, items and calls that are taken of it."""
        parent, was_called = self._parents[node], False
        while getattr(parent, "func" if isinstance(parent, ast.Call) else "value", None) is node:
            if not isinstance(parent, ast.Attribute | ast.Subscript | ast.Call):
                break
            if isinstance(parent, ast.Call):
                method, was_called = getattr(node, "attr", ""), True
                if method in MUTATORS or any(it.arg in IN_PLACE for it in parent.keywords):
                    self.changes.add(name)
                elif method in CALLS_BACK:
                    self.may_change.add(name)
            node, parent = parent, self._parents[parent]
        while isinstance(parent, ast.Tuple) and isinstance(parent.ctx, ast.Load):
            parent = self._parents[parent]
        if not isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            self.changes.add(name)
        elif isinstance(parent, ast.Call):
            if getattr(parent.func, "id", "") not in READERS:
                is_procedure = (
                    isinstance(self._parents[parent], ast.Expr) and type(node) is ast.Name
                )
                (self.changes if is_procedure else self.may_change).add(name)
        elif not isinstance(parent, COMPUTING) and not (was_called and type(parent) is ast.Return):
            self.may_change.add(name)


writes_of = lru_cache(1000)(Writes)
