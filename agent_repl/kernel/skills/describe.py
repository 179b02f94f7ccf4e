"""Reads from a statement what skill it defines, what it imports and which calls it makes."""

from __future__ import annotations

import ast
import sys
from functools import partial

from agent_repl.kernel.skills import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from agent_repl.kernel.cells import Statement

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
LONGEST_SIGNATURE = 200
LONGEST_CONSTANT = 3_000
LONGEST_LITERAL = 500


def skill(name: str, value: Any, statement: Statement) -> dict[str, str] | None:
    """What the catalogue shows of a value that the statement has bound, if it is a skill."""
    if name.startswith("_") or kinds.kind_of(value) in kinds.ATOMS:
        return None
    nodes = [node for node in statement.definitions() if node.name == name]
    if not (
        callable(value) if nodes else kinds.is_skill(value) and not _loops_over(statement, name)
    ):
        return None
    function = kinds.users_function(value)
    if len(nodes) > 1 and function:
        line = function.__code__.co_firstlineno
        nodes = [node for node in nodes if line <= (node.end_lineno or 0)][:1]
    source = statement.text_of(nodes[0]) if len(nodes) == 1 else statement.text
    doc = ast.get_docstring(nodes[0]) if len(nodes) == 1 else None
    described = value.func if type(value) is partial else value
    doc = doc or getattr(described, "__doc__", None) if not nodes else doc
    return {
        "signature": _signature(value, nodes[0] if len(nodes) == 1 else None),
        "doc": doc if isinstance(doc, str) else "",
        "source": source,
        "python": PYTHON,
    }


def literal_form(value: object, statement: Statement) -> dict[str, str] | None:
    """A constant that the statement spells out is in the transcript already, and is not stored."""
    if statement.names.read or not isinstance(statement.node, ast.Assign | ast.AnnAssign):
        return None
    items = value if type(value) is tuple else (value,)
    if len(items) > 1000 or not all(
        kinds.kind_of(it) in {str, bytes, int, bool, type(None)} for it in items
    ):
        return None
    size = sum(
        len(it) if isinstance(it, str | bytes) else (it or 0).bit_length() // 4 for it in items
    )
    return {"literal": repr(value)} if size <= min(len(statement.text), LONGEST_CONSTANT) else None


def plain_calls(statement: Statement, namespace: dict[str, Any]) -> dict[int, str]:
    """The source of each call of a skill whose arguments are plain data, with them written out."""
    found = {}
    for number, (name, call) in enumerate(statement.calls):
        if name in namespace and kinds.is_skill(namespace[name]):
            given = [("", it) for it in call.args] + [
                (f"{it.arg}=", it.value) for it in call.keywords
            ]
            texts = [(prefix, _argument(node, namespace)) for prefix, node in given]
            if all(text and prefix != "None=" for prefix, text in texts):
                found[number] = f"{name}({', '.join(f'{prefix}{text}' for prefix, text in texts)})"
    return found


def literal(value: object) -> str | None:
    if not kinds.is_small_and_plain(value) or len(text := repr(value)) > LONGEST_LITERAL:
        return None
    if kinds.kind_of(value) in {int, str, bool}:
        return text
    try:  # a set's order differs from one kernel to the next
        tree = ast.parse(text)
    except (SyntaxError, RecursionError):
        return None
    return None if any(isinstance(it, ast.Set | ast.Name) for it in ast.walk(tree)) else text


def variable(value: Any) -> str:
    """A short look at a value, in bounded time."""
    if kinds.is_light(value):
        text = repr(value)
    elif kinds.kind_of(value) in {str, bytes}:
        text = repr(value[:100])
    elif kinds.kind_of(value) in kinds.COLLECTIONS or type(value) is dict:
        text = f"{len(value):,} items"
    elif type(value).__module__.startswith(("numpy", "pandas")):
        text = f"shape {getattr(value, 'shape', '()')}"
    else:
        is_brief = type(value).__module__ in ("datetime", "decimal", "pathlib", "re", "uuid")
        text = repr(value) if is_brief else ""
    return text if len(text) <= 80 else text[:79] + "…"


def _argument(node: ast.expr, namespace: dict[str, Any]) -> str | None:
    try:
        return literal(namespace[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node))
    except (KeyError, ValueError, TypeError):
        return None


def _loops_over(statement: Statement, name: str) -> bool:
    targets = (node.target for node in ast.walk(statement.node) if isinstance(node, ast.For))
    return any(getattr(it, "id", None) == name for target in targets for it in ast.walk(target))


def _signature(value: Any, node: ast.AST | None) -> str:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        text = f"({ast.unparse(node.args)})" + (
            f" -> {ast.unparse(node.returns)}" if node.returns else ""
        )
        text += " (async)" * isinstance(node, ast.AsyncFunctionDef)
    else:
        import inspect

        try:
            text = str(inspect.signature(value))
        except Exception:
            text = "(...)"
    return text if len(text) <= LONGEST_SIGNATURE else text[:LONGEST_SIGNATURE] + "…)"
