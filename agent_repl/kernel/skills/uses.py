"""What a statement does with each name in it, going by its form."""

from __future__ import annotations

import ast
from collections import defaultdict
from functools import lru_cache

from agent_repl.kernel.skills.writes import (
    CALLS_BACK,
    COMPUTING,
    READERS,
    Chain,
    method_of,
    mutates,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    from agent_repl.kernel.cells import Statement

    # It changes the value, runs it, or calls a method that is not known to only read. Or it hands
    # on: the value or a part of it, what a method gives, or what an operator or `max` gives.
    Use = Literal["changes", "runs", "calls", "gives", "gives result", "gives computed"]

_READING = """get keys values items index count find startswith endswith lower upper strip split
    splitlines join format"""
READING_METHODS = frozenset(_READING.split())
KEEP_PARTS = ("sum", "min", "max")
SHALLOW_READERS = set(READERS) - set(KEEP_PARTS)
NAMESPACES = ("globals", "locals", "vars")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# Each runs code, or changes an object, with no call or assignment to show it.
HIDDEN_WORK = (
    *(ast.AugAssign, ast.ClassDef, ast.Nonlocal, ast.With, ast.Import, ast.ImportFrom),
    *(ast.Await, ast.AsyncFor, ast.AsyncWith),
)


class Uses:
    """The uses of names in one statement, with the functions in it.

    For each name, `of` has its uses, `passed_to` the names that are called with it, and
    `returned_by` the functions that return it or a part. The statement `stores_inside` if it
    changes a part of any object at all. If it `is_inert`, only its `callees` could change one.
    It `goes_deep` if it may index or loop over something that is not a global itself.
    """

    def __init__(self, statement: Statement) -> None:
        self.of: dict[str, set[Use]] = defaultdict(set)
        self.passed_to: dict[str, set[str]] = defaultdict(set)
        self.returned_by: dict[str, set[str]] = defaultdict(set)
        self.callees: set[str] = set()
        self.stores_inside = self.goes_deep = self.takes_by_text = False
        self.is_inert = True
        nodes = list(ast.walk(statement.node))
        self._parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
        self._unknown = {name for it in nodes if (name := _bound_by(it, statement.node))}
        for node in nodes:
            self.goes_deep |= not all(map(self._is_shallow, _opened_by(node)))
            if isinstance(node, ast.Name):
                self.takes_by_text |= node.id in NAMESPACES and not self._is_asked(node)
                self._judge(node, Chain(node, self._parents))
            elif isinstance(node, ast.Call):
                self._note_call(node)
            elif isinstance(node, ast.Attribute | ast.Subscript):
                self.stores_inside |= not isinstance(node.ctx, ast.Load)
            elif isinstance(node, HIDDEN_WORK) or getattr(node, "decorator_list", None):
                self.stores_inside |= isinstance(node, ast.AugAssign)
                self.is_inert = False
        self.is_inert &= not self.stores_inside

    def _is_shallow(self, node: ast.expr) -> bool:
        if isinstance(node, ast.Name):
            return node.id not in self._unknown
        # What a comprehension opens is judged where it does so.
        is_new = isinstance(node, ast.Constant | ast.GeneratorExp | ast.ListComp)
        return is_new or getattr(getattr(node, "func", None), "id", "") in ("range", *NAMESPACES)

    def _is_asked(self, name: ast.Name) -> bool:
        """As in `"x" in globals()`."""
        match self._parents.get(call := self._parents[name]):
            case ast.Compare(_, [ast.In() | ast.NotIn()], [right]):
                return right is call
        return False

    def _note_call(self, call: ast.Call) -> None:
        self.stores_inside |= mutates(call)
        self.is_inert &= all(it.arg for it in call.keywords)
        for callee in (call.func, *(it.value for it in call.keywords if it.arg == "key")):
            if isinstance(callee, ast.Name) and callee.id not in self._unknown:
                self.callees.add(callee.id)
            elif not isinstance(callee, ast.Lambda):
                self.is_inert &= getattr(callee, "attr", "") in READING_METHODS

    def _judge(self, name: ast.Name, chain: Chain) -> None:
        uses, user = self.of[name.id], chain.user
        for call in chain.calls:
            if mutates(call):
                uses.add("changes")
            elif method_of(call) in CALLS_BACK:
                uses.add("gives")
            elif method_of(call) not in READING_METHODS:
                uses.add("runs" if call.func is name else "calls")
        is_result = any(map(method_of, chain.calls))
        callee = getattr(getattr(user, "func", None), "id", "")
        callee *= callee not in self._unknown
        if chain.is_assigned:
            uses.add("changes")
        elif callee in KEEP_PARTS or isinstance(user, ast.BinOp):
            uses.add("gives computed")
        elif callee in READERS or isinstance(user, COMPUTING):
            pass
        elif isinstance(user, ast.Return):
            self.returned_by[name.id].add(self._function_around(user))
        elif callee and not (chain.in_tuple or is_result):
            self.passed_to[name.id].add(callee)
        else:
            uses.add("gives result" if is_result else "gives")

    def _function_around(self, node: ast.AST) -> str:
        while not isinstance(node, FUNCTIONS):
            node = self._parents[node]
        return node.name


def _opened_by(node: ast.AST) -> list[ast.expr]:
    """What it may index or loop over."""
    match node:
        case ast.Subscript(value) | ast.Starred(value) | ast.YieldFrom(value):
            return [value]
        case ast.For(iter=value) | ast.comprehension(iter=value):
            return [value]
        case ast.Compare(_, [*_, ast.In() | ast.NotIn()], [*_, value]):
            return [value]
        case ast.Assign([ast.Tuple() | ast.List(), *_], value):
            return [value]
        case ast.Call(func, arguments) if getattr(func, "id", "") not in SHALLOW_READERS:
            return arguments
    return []


def _bound_by(node: ast.AST, root: ast.stmt) -> str | None:
    """The name that it gives a value which is known only when the code runs."""
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name
    if isinstance(node, ast.arg):
        return node.arg
    return None if node is root else getattr(node, "name", None)


uses_in = lru_cache(1000)(Uses)
