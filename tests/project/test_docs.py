"""The manual's examples run, and its links lead somewhere."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agent_repl.settings import Settings

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("memory/*.md"))]
# What a Python example prints is in a text block straight after it.
EXAMPLE = re.compile(
    r"^```(console|python)\n(.*?)^```$(?:\n\n```text\n(.*?)^```$)?", re.MULTILINE | re.DOTALL
)
# A command goes on over lines that start with "> ".
COMMAND = re.compile(r"^\$ (.*\n(?:>(?: .*)?\n)*)((?:(?!\$ ).*\n)*)", re.MULTILINE)


def page_name(page):
    return str(page.relative_to(ROOT))


def run(*command):
    done = subprocess.run(
        command, input="", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0, f"{command[-1]}\n{done.stdout}"
    return done.stdout


def is_shown(printed, shown):
    """`...` stands for any text. An example that shows no output must print none."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(shown, printed, flags)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=page_name
)
def test_examples_run(page, server, monkeypatch):
    server.default = "Hello."
    monkeypatch.setenv("AGENT_REPL_BASE_URL", server.url)
    monkeypatch.setenv("AGENT_REPL_MODEL", "scripted")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for language, block, output in EXAMPLE.findall(page.read_text()):
        if language == "python":
            assert is_shown(printed := run(sys.executable, "-c", block), output), block + printed
            continue
        for command, shown in COMMAND.findall(block):
            printed = run("bash", "-c", re.sub(r"(?m)^> ?", "", command))
            assert is_shown(printed, shown), f"$ {command}{printed}"


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if page_name(page) not in readme] == []


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    names = set(Settings.__struct_encode_fields__) - {"home"}
    assert [name for name in names if f"`{name}`" not in page] == []
