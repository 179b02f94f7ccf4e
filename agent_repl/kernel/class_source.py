"""Lets `inspect` find the source of a cell's class, which it would look for in a module's file."""

from __future__ import annotations

import ast
import linecache
from types import FunctionType

from agent_repl.kernel.tracebacks import OWN_FILES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def adapt_inspect(inspect: Any) -> None:
    find_in_file, file_of = inspect.findsource, inspect.getfile

    def findsource(object: Any) -> Any:
        place = _definition(object)
        return (linecache.getlines(place[0]), place[1] - 1) if place else find_in_file(object)

    def getfile(object: Any) -> Any:
        return place[0] if (place := _definition(object)) else file_of(object)

    inspect.findsource, inspect.getfile = findsource, getfile


def _definition(cls: Any) -> tuple[str, int] | None:
    """The cell and the first line of the class: those round its methods, or else the latest."""
    if not (isinstance(cls, type) and cls.__module__ == "__main__"):
        return None
    members = (getattr(member, "__func__", member) for member in list(vars(cls).values()))
    codes = [member.__code__ for member in members if type(member) is FunctionType]
    methods = [
        code
        for code in codes
        if code.co_filename.startswith(OWN_FILES)
        and code.co_qualname == f"{cls.__qualname__}.{code.co_name}"
    ]
    cells = [name for name in list(linecache.cache) if name.startswith(OWN_FILES)]
    for cell in [methods[0].co_filename] if methods else reversed(cells):
        text = "".join(linecache.getlines(cell))
        found = _classes(ast.parse(text), "") if cls.__name__ in text else ()
        for name, node in reversed(list(found)):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            lines = range(first, (node.end_lineno or 0) + 1)
            if name == cls.__qualname__ and (not methods or methods[0].co_firstlineno in lines):
                return cell, first
    return None


def _classes(node: ast.AST, prefix: str) -> Iterator[tuple[str, ast.ClassDef]]:
    """Each class below the node, with its qualified name."""
    for child in ast.iter_child_nodes(node):
        inner = prefix
        if isinstance(child, ast.ClassDef):
            yield prefix + child.name, child
            inner = f"{prefix}{child.name}."
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            inner = f"{prefix}{child.name}.<locals>."
        yield from _classes(child, inner)
