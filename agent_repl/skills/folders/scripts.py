"""Looks at a folder's script without running it."""

import ast
import re
import warnings
from pathlib import Path

from agent_repl.errors import Failure

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
DECLARATIONS = (*DEFINITIONS, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.Pass)
REQUIREMENTS_BLOCK = r"(?m)^# /// script\n((?:#.*\n)+?)# ///$"


def offered_signature(source: str, name: str, path: Path, siblings: set[str]) -> str | None:
    """The signature of `name`, or None unless this is a module that defines it.

    A script that does things at its top level is a program, unless its `__all__` says otherwise.
    So is one that imports its `siblings`, which only a process of its own would find.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
            statements = _run_on_import(tree.body)
    except SyntaxError as error:
        raise Failure(f"{path}, line {error.lineno}: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError):
        raise Failure(f"{path} is not valid Python.") from None
    if _imports_any(tree, siblings):
        return None
    definitions = [
        node for node in statements if isinstance(node, DEFINITIONS) and node.name == name
    ]
    is_module = definitions and all(map(_only_declares, statements))
    if not is_module and not any(_exports(node, name) for node in statements):
        return None
    if definitions and not isinstance(last := definitions[-1], ast.ClassDef):
        return f"({ast.unparse(last.args)})"
    return "(...)"


def declared_packages(source: str) -> list[str]:
    """The dependencies in a script's PEP 723 block."""
    import tomllib

    block = re.search(REQUIREMENTS_BLOCK, source)
    try:
        declared = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])) if block else {}
    except tomllib.TOMLDecodeError:
        return []
    packages = declared.get("dependencies")
    return [str(package) for package in packages] if isinstance(packages, list) else []


def is_main_block(node: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and ast.unparse(node.test) in tests


def _run_on_import(body: list[ast.stmt]) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    for node in body:
        if isinstance(node, ast.If):
            found += _run_on_import(node.orelse if is_main_block(node) else node.body + node.orelse)
        elif isinstance(node, ast.Try):
            handling = [line for handler in node.handlers for line in handler.body]
            found += _run_on_import(node.body + handling + node.orelse + node.finalbody)
        else:
            found.append(node)
    return found


def _imports_any(tree: ast.Module, modules: set[str]) -> bool:
    imported: list[str] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            if node.level:
                return True
            imported.append(node.module or "")
    return any(name.partition(".")[0] in modules for name in imported)


def _only_declares(node: ast.stmt) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, DECLARATIONS)


def _exports(node: ast.stmt, name: str) -> bool:
    match node:
        case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)):
            return any(isinstance(item, ast.Constant) and item.value == name for item in items)
    return False
