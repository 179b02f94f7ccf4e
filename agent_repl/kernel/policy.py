"""Compiles cells through RestrictedPython."""

from __future__ import annotations

import ast

from RestrictedPython.transformer import RestrictingNodeTransformer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MACHINERY = frozenset(
    [
        "__builtins__",
        "__globals__",
        "_getframe",
        "_current_frames",
        "currentframe",
        "f_back",
        "f_builtins",
        "f_globals",
        "f_locals",
        "ag_frame",
        "cr_frame",
        "gi_frame",
        "tb_frame",
    ]
)


class Refused(Exception):
    """The policy does not accept this code."""


class ThinPolicy(RestrictingNodeTransformer):
    """A guard rail inside an OS sandbox. It rewrites nothing, so code runs at full speed."""

    def visit(self, tree: ast.AST) -> ast.AST:
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute):
                name = node.attr
            elif isinstance(node, ast.Name) and node.id == "__builtins__":
                name = node.id
            else:
                continue
            if name in MACHINERY:
                self.error(node, f"{name} reaches into the kernel, which cells may not do.")
        return tree

    @staticmethod
    def check_restored(module: str, name: str) -> None:
        """A skill may hold anything that an import gives."""


_policy: Any = ThinPolicy  # or `strict.StrictPolicy`, which also has `check_restored`


def use(policy: type[RestrictingNodeTransformer]) -> None:
    global _policy
    _policy = policy


def checked(tree: ast.Module) -> ast.Module:
    """The tree as the policy in force lets it run. The policy may change it in place."""
    # compile_restricted() does just this, but drops the flag that top-level await needs.
    errors: list[str] = []
    result = _policy(errors, [], {}).visit(tree)
    assert isinstance(result, ast.Module)
    if errors:
        raise Refused("\n".join(dict.fromkeys(errors)))
    return result


def check_restored(module: str, name: str) -> None:
    """Raise `Refused` if a restored skill may not hold this object of a library."""
    _policy.check_restored(module, name)
