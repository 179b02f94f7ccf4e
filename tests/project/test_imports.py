"""Imports go the way that docs/architecture.md says."""

import ast
import sys
from pathlib import Path

import pytest

import agent_repl

SOURCE = Path(agent_repl.__file__).parent
FILES = [path for path in sorted(SOURCE.rglob("*.py")) if "shipped_skills" not in path.parts]


def imports(path):
    """The dotted names that a file imports when it runs, at any depth."""
    pending = [ast.parse(path.read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def edges():
    for path in FILES:
        part = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for name in imports(path):
            yield part, f"{name}.", path


def test_nothing_imports_the_terminal():
    wrong = [
        (path, name)
        for part, name, path in edges()
        if part != "terminal" and name.startswith("agent_repl.terminal.")
    ]
    assert wrong == []


def test_the_kernel_imports_only_the_standard_library_and_restrictedpython():
    allowed = {*sys.stdlib_module_names, "RestrictedPython"}
    wrong = [
        (path, name)
        for part, name, path in edges()
        if part == "kernel"
        and not name.startswith("agent_repl.kernel.")
        and name.partition(".")[0] not in allowed
    ]
    assert wrong == []


def test_only_the_terminal_imports_the_loop():
    wrong = [
        (path, name)
        for part, name, path in edges()
        if part not in ("terminal", "agent", "__init__")
        and name.startswith(("agent_repl.agent.", "agent_repl.agent.session."))
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("library", "owner"),
    [("rich", "terminal"), ("prompt_toolkit", "terminal"), ("openai", "model")],
)
def test_a_library_stays_in_its_part(library, owner):
    assert {part for part, name, _path in edges() if name.startswith(f"{library}.")} <= {owner}
