"""Finds the names that code only asks about, as in `try: rows` with `except NameError: ...`.

Such code wants to know whether it has a variable, and does not mean another conversation's skill.
"""

from __future__ import annotations

import ast

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from agent_repl.kernel.cells import Statement

CATCH_ALL = frozenset(["Exception", "BaseException"])


def probed_names(statement: Statement) -> set[str]:
    """One that the statement also calls, with nothing to catch a `NameError`, is not among them."""
    if "except" not in statement.text and "suppress" not in statement.text:
        return set()
    nodes = list(ast.walk(statement.node))
    probes = {name for node in nodes for name in _probes(node)}
    called = (it.func for it in nodes if isinstance(it, ast.Call) and it.func not in probes)
    needed = {it.id for it in called if isinstance(it, ast.Name)}
    needed -= {*statement.names.bound, *statement.names.bound_later}
    return {it.id for it in probes} - needed


def _probes(node: ast.AST) -> Iterable[ast.Name]:
    """All that is tried for a `NameError`, or what stands alone where all errors are caught."""
    if isinstance(node, ast.Try | ast.TryStar):
        types = [it.type or ast.Name("BaseException") for it in node.handlers]
    elif isinstance(node, ast.With):
        types = [it.context_expr for it in node.items if "suppress(" in ast.unparse(it)]
    else:
        return ()
    caught = {it.id for it in _names(types)}
    if "NameError" in caught:
        return _names(node.body)
    values = (getattr(it, "value", None) for it in node.body if caught & CATCH_ALL)
    parts = (part for it in values for part in (it.elts if isinstance(it, ast.Tuple) else [it]))
    return [it for it in parts if isinstance(it, ast.Name)]


def _names(nodes: Iterable[ast.AST]) -> Iterator[ast.Name]:
    return (it for node in nodes for it in ast.walk(node) if isinstance(it, ast.Name))
