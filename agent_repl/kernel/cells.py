"""Compiles a cell into its top-level statements, and runs them."""

from __future__ import annotations
import __future__

import ast
import linecache
import sys
import warnings
from contextlib import nullcontext
from functools import cached_property

from agent_repl.kernel import policy
from agent_repl.kernel.names import Names, nested_code

TYPE_CHECKING = False
if TYPE_CHECKING:
    from asyncio import AbstractEventLoop
    from collections.abc import Callable, Coroutine, Iterator
    from contextlib import AbstractContextManager
    from types import CodeType
    from typing import Any

    Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

CO_COROUTINE = 0x80
LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
CLASS_HOOK = "<class>"
CALL_HOOK = "<call>"
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
BLOCKS = ("body", "cases", "handlers", "orelse", "finalbody")
REPEATED = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

# The statement that each function was compiled from, by the id of its code.
statement_of: dict[int, Statement] = {}
_loop: AbstractEventLoop | None = None
_restored = 0


class Statement:
    """One top-level statement. It reports its class and its simple `calls` to two hooks."""

    def __init__(
        self, node: ast.stmt, copy: ast.stmt, lines: list[str], filename: str, flags: int
    ) -> None:
        self.node = node
        self.flags = flags
        self._lines = lines
        self.text = self.text_of(node)
        defined = self.definitions() if "class" in self.text else ()
        self.has_class = any(isinstance(it, ast.ClassDef) for it in defined)
        self.calls: list[tuple[str, ast.Call]] = []
        self._add_hooks(copy)  # `node` stays as it was written
        tree: ast.Module | ast.Expression = policy.checked(ast.Module([copy], []))
        assert isinstance(tree, ast.Module)
        if len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr):
            tree = ast.Expression(tree.body[0].value)
        mode = "eval" if isinstance(tree, ast.Expression) else "exec"
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.program: CodeType = compile(tree, filename, mode, flags, dont_inherit=True)
        self.names = Names(self.program)
        self.annotation_names = set(_annotated_with(node) if self.has_class else ())
        for name in sorted(self.annotation_names):
            self.names.now[name] = self.names.read[name] = None
        self.awaits = bool(self.program.co_flags & CO_COROUTINE)
        self.inner_code = list(nested_code(self.program))[1:]
        statement_of.update(dict.fromkeys(map(id, self.inner_code), self))

    @cached_property
    def makes_calls(self) -> bool:
        return "(" in self.text and any(isinstance(it, ast.Call) for it in ast.walk(self.node))

    @cached_property
    def may_act(self) -> bool:
        """Whether it does more than name a value or define a plain function."""
        node = self.node
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return bool(node.decorator_list)
        targets = [*getattr(node, "targets", ()), getattr(node, "value", node)]
        return not all(isinstance(it, ast.Name) for it in targets)

    @cached_property
    def passed(self) -> list[str]:
        """The variables that it gives to a call as they are."""
        calls = (it for it in ast.walk(self.node) if isinstance(it, ast.Call))
        given = (it for call in calls for it in (*call.args, *(it.value for it in call.keywords)))
        return [it.id for it in given if isinstance(it, ast.Name)]

    def parts(self, root: ast.stmt | None = None) -> Iterator[ast.AST]:
        """Itself and the statements under its `if`, `try` and the like, not in a definition."""
        pending: list[ast.AST] = [root or self.node]
        while pending:
            yield (node := pending.pop())
            if not isinstance(node, DEFINITIONS):
                pending += reversed([it for block in BLOCKS for it in getattr(node, block, ())])

    def definitions(self, root: ast.stmt | None = None) -> Iterator[Definition]:
        """Those that bind a global."""
        return (node for node in self.parts(root) if isinstance(node, DEFINITIONS))

    def text_of(self, node: ast.stmt) -> str:
        """The source of this statement or of a definition in it, fit to stand by itself."""
        decorators = getattr(node, "decorator_list", ())
        first = decorators[0].lineno if decorators else node.lineno
        while decorators and not self._lines[first - 1].lstrip().startswith("@"):
            first -= 1
        lines = self._lines[first - 1 : node.end_lineno]
        rest = lines[-1].encode()[node.end_col_offset :].decode()
        lines[-1] = lines[-1].rstrip() if rest.lstrip()[:1] == "#" else lines[-1].removesuffix(rest)
        if node is self.node:
            lines[0] = lines[0].encode()[node.col_offset :].decode()
            return "".join(lines)
        in_strings = {
            line
            for part in ast.walk(node)
            if isinstance(part, ast.Constant | ast.JoinedStr)
            for line in range(part.lineno + 1, (part.end_lineno or 0) + 1)
        }
        margin = self._lines[node.lineno - 1][: node.col_offset]
        return "".join(
            line if number in in_strings else line.removeprefix(margin)
            for number, line in enumerate(lines, first)
        )

    def _add_hooks(self, root: ast.stmt) -> None:
        if isinstance(root, ast.ClassDef):
            root.decorator_list.append(_hook(CLASS_HOOK, root))
        if isinstance(root, ast.Expr | ast.Assign | ast.Assert) and "(" in self.text:
            self._hook_calls(root)

    def _hook_calls(self, node: ast.AST, depth: int = 0) -> None:
        def hooked(part: Any) -> Any:
            if not isinstance(part, ast.AST) or isinstance(part, REPEATED):
                return part
            self._hook_calls(part, depth + 1)
            if not (isinstance(part, ast.Call) and isinstance(part.func, ast.Name)):
                return part
            call = _hook(CALL_HOOK, part, len(self.calls))
            call.args.append(part)
            self.calls.append((part.func.id, part))
            return call

        for field, value in ast.iter_fields(node) if depth < 5 else ():
            setattr(node, field, [*map(hooked, value)] if type(value) is list else hooked(value))


def compile_cell(code: str, filename: str, flags: int = 0) -> list[Statement]:
    nodes = ast.parse(code, filename).body
    with warnings.catch_warnings(action="ignore") if "\\" in code else nullcontext():
        copies = ast.parse(code, filename).body  # a wrong escape has been warned of once
    *whole, last = code.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    lines = [*(line + "\n" for line in whole), last + "\n"]
    linecache.cache[filename] = (len(code), None, lines, filename)
    statements = []
    for node, copy in zip(nodes, copies, strict=True):
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            flags |= LAZY_ANNOTATIONS * any(alias.name == "annotations" for alias in node.names)
        statements.append(Statement(node, copy, lines, filename, flags))
    return statements


def compile_restored(code: str, lazy_annotations: bool = False) -> list[Statement]:
    global _restored
    _restored += 1
    with warnings.catch_warnings(action="ignore"):
        return compile_cell(code, f"<skill {_restored}>", LAZY_ANNOTATIONS * lazy_annotations)


class Run:
    """One statement's run: the globals that it runs among, and then its value."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self.namespace = namespace
        self.value: object = None


def run_statements(
    statements: list[Statement], around: Callable[[Statement], AbstractContextManager[Run]]
) -> object:
    """Return the value of the last statement, if it is an expression."""

    async def run_all() -> object:
        run = Run({})
        for statement in statements:
            run.value = None  # a large one must not live on while the next is made
            with around(statement) as run:
                run.value = eval(statement.program, run.namespace)
                if statement.awaits:
                    run.value = await run.value
        return run.value

    if any(statement.awaits for statement in statements):
        return _await(run_all)
    run = Run({})
    for statement in statements:  # a coroutine would turn StopIteration into RuntimeError
        run.value = None
        with around(statement) as run:
            run.value = eval(statement.program, run.namespace)
    return run.value


def run_among(statements: list[Statement], namespace: dict[str, Any]) -> object:
    return run_statements(statements, lambda _statement: nullcontext(Run(namespace)))


def has_tasks() -> bool:
    """Whether a task that a cell started is waiting to go on during a later cell."""
    return bool(_loop and sys.modules["asyncio"].all_tasks(_loop))


def disown_loop() -> object:
    """For a forked copy, which must neither use nor close its parent's event loop."""
    global _loop
    inherited, _loop = _loop, None
    return inherited


def _annotated_with(node: ast.stmt) -> Iterator[str]:
    """The names in a class's annotations, which a library may look up even if they are text."""
    import re

    for part in ast.walk(node):
        if isinstance(part, ast.AnnAssign):
            yield from re.findall(r"(?<![\w.])[^\W\d]\w*", ast.unparse(part.annotation))


def _hook(name: str, place: ast.stmt | ast.expr, *arguments: int) -> ast.Call:
    call = ast.Call(ast.Name(name, ast.Load()), [ast.Constant(it) for it in arguments], [])
    for part in (call, call.func, *call.args):
        ast.copy_location(part, place)
    return call


def _await(work: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    # One loop for all cells, so that a client or task made in one still works in the next.
    import asyncio

    global _loop
    if _loop is None or _loop.is_closed():
        _loop = asyncio.new_event_loop()
    task = _loop.create_task(work())
    try:
        return _loop.run_until_complete(task)
    finally:
        if task.cancel():
            _loop.run_until_complete(asyncio.wait([task]))
        elif not task.cancelled():
            task.exception()
