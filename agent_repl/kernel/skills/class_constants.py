"""What a class's body computes is data. A replay is given it, and does not compute it again."""

from __future__ import annotations

import ast

from agent_repl.kernel.skills import kinds

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CONSTANT_MODULES = ("datetime", "decimal", "pathlib", "uuid")


def with_constants(source: str, made: type) -> tuple[str, dict[str, object]]:
    """The source with a name in place of each computed constant, and the values of those names.

    `made` is the class before any decorator has seen it.
    """
    tree: Any = ast.parse(source).body[0]
    values = {**vars(made), **vars(made).get("_field_defaults", {})}
    values |= {name: it._value_ for name, it in values.get("_member_map_", {}).items()}
    targets = [_assigned_name(node) for node in tree.body]
    constants: dict[str, object] = {}
    for node, name in zip(tree.body, targets, strict=True):
        if name in values and targets.count(name) == 1 and _computes(node):
            value = values[name]
            if kinds.is_small_and_plain(value) or type(value).__module__ in CONSTANT_MODULES:
                constants[stand_in := f"computed_{name}_"] = value
                node.value = ast.Name(stand_in)
    return ast.unparse(tree) if constants else source, constants


def _assigned_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        return getattr(node.targets[0], "id", None)
    return getattr(node.target, "id", None) if isinstance(node, ast.AnnAssign) else None


def _computes(node: ast.AST) -> bool:
    calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
    return any(getattr(it.func, "attr", getattr(it.func, "id", "")) != "auto" for it in calls)
