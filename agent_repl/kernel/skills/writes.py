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


class Chain:
    """A name with the attributes, items and calls that are taken of it, as in `a.b[0].c()`.

    `end` is the whole expression, and `user` the node that takes it, alone or `in_tuple`.
    """

    def __init__(self, name: ast.Name, parents: dict[ast.AST, ast.AST]) -> None:
        self.calls: list[ast.Call] = []
        self.end: ast.expr = name
        parent = parents[name]
        while isinstance(parent, ast.Attribute | ast.Subscript | ast.Call):
            if (parent.func if isinstance(parent, ast.Call) else parent.value) is not self.end:
                break
            self.calls += [parent] if isinstance(parent, ast.Call) else []
            self.end, parent = parent, parents[parent]
        self.in_tuple = isinstance(parent, ast.Tuple)
        while isinstance(parent, ast.Tuple) and isinstance(parent.ctx, ast.Load):
            parent = parents[parent]
        self.user = parent
        self.is_assigned = not isinstance(getattr(self.end, "ctx", ast.Load()), ast.Load)


def method_of(call: ast.Call) -> str:
    return getattr(call.func, "attr", "")


def mutates(call: ast.Call) -> bool:
    return method_of(call) in MUTATORS or any(word.arg in IN_PLACE for word in call.keywords)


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
                self._judge(node.id, Chain(node, self._parents))

    def _judge(self, name: str, chain: Chain) -> None:
        for call in chain.calls:
            if mutates(call):
                self._note_store(name, call, [*call.args, *call.keywords])
            elif method_of(call) in CALLS_BACK:
                self.escapes.add(name)
        end, user = chain.end, chain.user
        if chain.is_assigned:
            has_value = isinstance(user, ast.Assign | ast.AugAssign | ast.AnnAssign)
            given = [getattr(user, "value", None), getattr(end, "slice", None)]
            self._note_store(name, end, [*filter(None, given)] if has_value else [user])
        elif isinstance(user, ast.Call):
            if getattr(user.func, "id", "") not in READERS:
                self.escapes.add(name)
                if isinstance(self._parents[user], ast.Expr) and type(end) is ast.Name:
                    self.changes.add(name)  # a call whose result is dropped is made to change it
        elif not isinstance(user, (ast.Return, *COMPUTING)):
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
        takes = "arguments" if used <= parameters - {"self", "cls"} else "anything"
        owner, where = None if name in parameters else name, getattr(function, "name", "")
        self.stores.append(Store(owner, where, takes if used else "constants"))


writes_of = lru_cache(1000)(Writes)
