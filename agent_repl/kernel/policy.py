"""Compiles cells through RestrictedPython."""

from __future__ import annotations

import ast

from RestrictedPython.transformer import RestrictingNodeTransformer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Refused(Exception):
    """The policy does not accept this code."""


class ThinPolicy(RestrictingNodeTransformer):
    """The policy inside an OS sandbox, which is the boundary. It refuses and rewrites nothing."""

    def visit(self, tree: ast.AST) -> ast.AST:
        return tree

    @staticmethod
    def check_restored(module: str, name: str) -> None:
        """A skill may hold anything that an import gives."""


_policy: Any = ThinPolicy  # or `strict.StrictPolicy`, which also has `check_restored`


def use(policy: type[RestrictingNodeTransformer]) -> None:
    global _policy
    _policy = policy


def is_strict() -> bool:
    return _policy is not ThinPolicy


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
