"""The policy of `--sandbox restricted`, for a host where the operating system confines nothing."""

from __future__ import annotations

import ast
import builtins

from RestrictedPython.transformer import RestrictingNodeTransformer

from agent_repl.kernel import policy, strict_guards, strict_modules
from agent_repl.kernel.strict_effects import confine_effects

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# No identifiers, so that a cell can neither name nor rebind them.
READ, WRITE, VET = "<read>", "<write>", "<vet>"
MACHINERY_NAMES = ("__builtins__", "__import__", "__build_class__", "__loader__", "__spec__")

# RestrictedPython refuses these or guards them for a web server's needs. It still refuses any
# syntax that it does not know, such as that of a later Python.
_ACCEPTED_AS_WRITTEN = """
    Module Constant Call Subscript Assign AugAssign AnnAssign NamedExpr Nonlocal For comprehension
    With TryStar ExceptHandler FunctionDef ClassDef Lambda AsyncFunctionDef AsyncFor AsyncWith Await
    Match match_case MatchSingleton MatchSequence MatchStar MatchAs MatchOr
    TypeAlias TypeVar TypeVarTuple ParamSpec
"""
ACCEPTED_AS_WRITTEN = frozenset(_ACCEPTED_AS_WRITTEN.split())


def enable(workspace: str, readable: list[str], writable: list[str]) -> None:
    """Cannot be undone. The workspace can be changed only if it is among `writable`."""
    guards = {READ: strict_guards.read, WRITE: strict_guards.write, VET: strict_guards.vet}
    vars(builtins).update(guards)
    policy.use(StrictPolicy)
    confine_effects([workspace, *readable], writable)


class StrictPolicy(RestrictingNodeTransformer):
    """The policy of `restricted` mode, which checks every attribute that code reads.

    It turns `a.b` into `vet(read(a, "b").b)`. Python still does the look-up, name mangling too.
    """

    check_restored = staticmethod(strict_modules.check_restored)

    def visit(self, node: ast.AST) -> ast.AST:
        for field in ("id", "name", "asname", "arg", "rest"):
            if (name := getattr(node, field, None)) in MACHINERY_NAMES:
                self.error(node, f"{name} reaches into the kernel, which cells may not do.")
        plain = type(node).__name__ in ACCEPTED_AS_WRITTEN
        result: ast.AST = self.node_contents_visit(node) if plain else super().visit(node)
        return result

    def visit_Name(self, node: ast.Name) -> ast.expr:
        # A cell may bind `vars` or `compile` itself, so it is the value that is judged.
        if isinstance(node.ctx, ast.Load) and node.id in strict_guards.GUARDED_BUILTINS:
            return _call(VET, node)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self._check(node, strict_guards.check_name, node.attr)
        name = ast.copy_location(ast.Constant(node.attr), node)
        loads = isinstance(node.ctx, ast.Load)
        owner = self.visit(node.value)
        assert isinstance(owner, ast.expr)
        node.value = _call(READ if loads else WRITE, owner, name)
        return _call(VET, node) if loads else node

    def visit_Import(self, node: ast.Import) -> ast.AST:
        for alias in node.names:
            self._check(node, strict_modules.check_module, alias.name)
            self.visit(alias)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        module = "." * node.level + (node.module or "")
        for alias in node.names:
            self._check(node, strict_guards.check_import, module, alias.name)
            self.visit(alias)
        return node

    # A pattern cannot hold a call, so its names are checked here and now.
    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        return self._check_pattern(node, [node.value], [])

    def visit_MatchMapping(self, node: ast.MatchMapping) -> ast.AST:
        return self._check_pattern(node, node.keys, node.patterns)

    def visit_MatchClass(self, node: ast.MatchClass) -> ast.AST:
        for name in node.kwd_attrs:
            self._check(node, strict_guards.check_name, name)
        return self._check_pattern(node, [node.cls], [*node.patterns, *node.kwd_patterns])

    def _check_pattern(
        self, node: ast.AST, names: list[ast.expr], patterns: list[ast.pattern]
    ) -> ast.AST:
        for part in (part for name in names for part in ast.walk(name)):
            if isinstance(part, ast.Attribute):
                self._check(node, strict_guards.check_name, part.attr)
        for inner in patterns:
            self.visit(inner)
        return node

    def _check(self, node: ast.AST, check: Callable[..., None], *arguments: str) -> None:
        try:
            check(*arguments)
        except policy.Refused as refusal:
            self.error(node, str(refusal))


def _call(guard: str, value: ast.expr, *more: ast.expr) -> ast.expr:
    function = ast.copy_location(ast.Name(guard, ast.Load()), value)
    return ast.copy_location(ast.Call(function, [value, *more], []), value)
