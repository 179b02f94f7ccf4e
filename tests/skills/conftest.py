import ast
import asyncio
import decimal
import os
import subprocess
import sys
from textwrap import dedent
from types import ModuleType
from unittest.mock import patch

import pytest
from support.cells import run, value

from agent_repl import Agent


class Conversation:
    """An agent that can be restarted."""

    def __init__(self, **settings):
        self.settings = settings
        self.agent = Agent(**settings)

    @property
    def session(self):
        return self.agent.session

    @property
    def id(self):
        return self.session.transcript.header.id

    def __call__(self, *cells):
        """Run cells that must succeed, and return the last one's value."""
        return [value(self.agent, cell) for cell in cells][-1]

    def run(self, cell):
        return run(self.agent, cell)

    def notes(self, cell):
        return "\n".join(self.run(cell).notes)

    def restart(self):
        resume = self.id if self.session.transcript.records else False
        self.agent.close()
        self.agent = Agent(**self.settings | {"resume": resume})
        return self


@pytest.fixture
def start():
    """Starts a new conversation on the test's home."""
    started = []

    def start(**settings):
        started.append(Conversation(**settings))
        return started[-1]

    yield start
    for conversation in started:
        conversation.agent.close()


@pytest.fixture
def package(workspace, request):
    """Makes the test module's `SHELF` an installed package, and gives the cell that imports it."""
    (folder := workspace / "site-packages").mkdir()
    (folder / "shelf.py").write_text(request.module.SHELF)
    return f"import sys; sys.path.append({str(folder)!r}); import shelf"


@pytest.fixture
def plain_python(monkeypatch):
    """Makes an interpreter that never restarts. It gives a cell's value as a kernel does."""

    def interpreter():
        main = ModuleType("__main__")

        def run_cell(cell):
            monkeypatch.setitem(sys.modules, "__main__", main)
            tree = ast.parse(cell)
            last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
            exec(compile(tree, "plain", "exec"), vars(main))
            if last is None:
                return None
            code = compile(ast.Expression(last), "plain", "eval", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            result = eval(code, vars(main))
            result = asyncio.run(result) if asyncio.iscoroutine(result) else result
            return None if result is None else repr(result)

        return run_cell

    with patch.dict(os.environ), decimal.localcontext():
        yield interpreter


@pytest.fixture
def same_after_restarts(start, tmp_path, workspace):
    """Checks a program against plain Python, with a restart before each of its cells.

    Cells are separated by `---`. The last prints, and is run twice. Both sides get the `files`.
    """

    def check(program, files=()):
        *cells, question = dedent(program).split("---\n")
        (plain := tmp_path / "plain").mkdir()
        for name, text in dict(files).items():
            for folder in (plain, workspace):
                (folder / name).write_text(dedent(text))
        whole = "\n".join([*cells, question, question])
        expected = subprocess.check_output([sys.executable, "-c", whole], cwd=plain, text=True)
        chat = start()
        for cell in cells:
            chat.restart()(cell)
        results = [chat.restart().run(question) for _again in range(2)]
        assert "".join(it.output for it in results) == expected, [it.text() for it in results]
        return results

    return check
