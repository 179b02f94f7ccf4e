import os
import subprocess
import sys

import pytest
import skills_ref
from support.cells import value
from support.fake_keys import token
from support.library import files_holding, skill_folder
from support.model_server import Http

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.skills.folders.scripts import declared_packages

PRICES = '''
from __future__ import annotations
import re
from dataclasses import dataclass

RATES = {}
AMOUNT = re.compile(r"(\\d+) (\\w+)")

@dataclass
class Money:
    amount: float

def _rate(currency):
    return RATES[currency]

def to_dollars(text: str, digits: int = 2) -> Money:
    """Convert: an amount --- in any "known" currency.

    >>> to_dollars("10 EUR")
    Money(amount=11.0)
    """
    amount, currency = AMOUNT.search(text).groups()
    return Money(round(int(amount) * _rate(currency), digits))

def unrelated():
    return "left behind"
'''


def define(*codes):
    with Agent() as agent:
        for code in codes:
            value(agent, code)


def plain_python(script, *arguments, **environment):
    """With no site-packages, so with no agent."""
    command = [sys.executable, "-IS", script, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_an_export_is_valid_runs_alone_and_comes_back(shell, workspace, tmp_path, monkeypatch):
    define(PRICES, "RATES['EUR'] = 1.1", "to_dollars('confidential 7 EUR')")
    shell("skills", "export", "to_dollars")
    folder = workspace / "to-dollars"
    assert skills_ref.validate(folder) == []
    assert skills_ref.read_properties(folder).description.endswith('any "known" currency.')
    assert files_holding(folder, "confidential") == files_holding(folder, "left behind") == []
    ran = plain_python(folder / "scripts/to_dollars.py", "3 EUR", "digits=0")
    assert (ran.stdout, ran.stderr) == ("Money(amount=3.0)\n", "")
    assert plain_python(folder / "tests/test_to_dollars.py").stdout == "1 of 1 examples pass.\n"

    monkeypatch.setenv("AGENT_REPL_HOME", str(tmp_path / "another home"))
    with Agent() as agent:
        value(agent, "1")
        assert "Imported to_dollars(" in shell("skills", "import", folder)
        assert value(agent, "to_dollars('20 EUR').amount") == "22.0"
    assert "1 passed" in shell("skills", "test", "to_dollars")


@pytest.mark.parametrize(
    ("code", "name", "printed"),
    [
        ("async def Fetch_It(n): return n + 1", "Fetch_It", "3"),
        ("triple = lambda n: 3 * n", "triple", "6"),
        ("def größe(n): yield n", "größe", "[2]"),
        ("def cited(n):\n    cite('https://example.com')\n    return n", "cited", "2"),
        ("def year(n): return n > 0 and bool(get_current_date())", "year", "True"),
        ("A = B = [1]\ndef same(n): return A is B", "same", "True"),
    ],
)
def test_each_kind_of_skill_is_exported(shell, workspace, code, name, printed):
    define(code)
    shell("skills", "export", name, "out")
    (folder,) = (workspace / "out").iterdir()
    assert skills_ref.validate(folder) == []
    assert plain_python(folder / "scripts" / f"{name}.py", "2").stdout == printed + "\n"


def test_a_skill_that_calls_an_imported_one_takes_it_along(shell, workspace):
    define("def inner(n): return n + 1")
    shell("skills", "export", "inner")
    shell("skills", "import", "inner")
    shell("skills", "forget", "inner")
    define("def outer(n): return 10 * inner(n)")
    shell("skills", "export", "outer")
    script = workspace / "outer/scripts/outer.py"
    assert plain_python(script, "1").stdout == "20\n"
    assert script.read_text().count("# /// script") == 1


def test_packages_are_declared_by_their_own_names(shell, workspace):
    define(
        "import json\ndef load(text):\n    import yaml\n    return json.dumps(yaml.safe_load(text))"
    )
    shell("skills", "export", "load")
    script = (workspace / "load/scripts/load.py").read_text()
    assert [name.lower() for name in declared_packages(script)] == ["pyyaml"]
    assert "needs: pyyaml" in shell("skills", "import", "load").lower()


def test_keys_are_looked_up_in_the_environment(shell, workspace):
    secret = token()
    with Agent() as agent:
        stand_in = agent.session.keys.add("SHOP_KEY", secret, ["example.com"]).stand_in
        value(agent, "import os\nHEADERS = {'é': 'Bearer ' + os.environ['SHOP_KEY']}")
        uses = f"[HEADERS['é'], '{stand_in}', f'{{n}}:{stand_in}', b'{stand_in}']"
        value(agent, f"def auth(n):\n    'Uses {stand_in}.'\n    return {uses}")
    shell("skills", "export", "auth")
    assert files_holding(workspace, secret) == files_holding(workspace, "standin_") == []
    assert "`SHOP_KEY`" in (workspace / "auth/SKILL.md").read_text()
    ran = plain_python(workspace / "auth/scripts/auth.py", "1", SHOP_KEY="mine")
    assert ran.stdout == "['Bearer mine', 'mine', '1:mine', b'mine']\n"


def test_what_cannot_run_elsewhere_is_refused(shell, workspace):
    define("def remembers(): return recall('x')")
    with pytest.raises(Failure, match="uses recall"):
        shell("skills", "export", "remembers")
    assert os.listdir(workspace) == []


def test_an_export_replaces_only_an_earlier_export(shell, workspace):
    define("def src(): return 1")
    shell("skills", "export", "src")
    with pytest.raises(Failure, match="--force"):
        shell("skills", "export", "src")
    shell("skills", "export", "src", "--force")
    (workspace / "src" / "main.c").write_text("mine")
    with pytest.raises(Failure, match="not this skill's"):
        shell("skills", "export", "src", "--force")
    assert (workspace / "src" / "main.c").exists()
    assert os.listdir(workspace) == ["src"]


def test_importing_several_goes_on_past_a_broken_one(shell, home, tmp_path):
    downloads = tmp_path / "downloads"
    (skill_folder(downloads, "bad") / "SKILL.md").write_text("no front matter")
    tool = skill_folder(downloads, "notes").rename(downloads / "notes-main") / "scripts" / "go.sh"
    tool.touch(0o755)
    with pytest.raises(Failure, match="front matter"):
        shell("skills", "import", downloads)
    assert os.listdir(home / "skills") == ["notes"]
    assert os.access(home / "skills/notes/scripts/go.sh", os.X_OK)
    with pytest.raises(Failure, match="--force"):
        shell("skills", "import", downloads / "notes-main" / "SKILL.md")
    with pytest.raises(Failure, match="--yes"):
        shell("skills", "forget", "notes")
    shell("skills", "forget", "notes", "--yes")
    assert os.listdir(home / "skills") == []


def test_an_import_follows_no_link_and_has_a_size_limit(shell, home, workspace, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    (skill_folder(workspace, "linked") / "notes.txt").symlink_to(tmp_path / "private.txt")
    with (skill_folder(workspace, "huge") / "data").open("wb") as file:
        file.truncate(2**32)
    with pytest.raises(Failure, match=r"(?s)over the limit of 64 MB.*notes\.txt is a link"):
        shell("skills", "import", ".")
    assert not list(home.glob("skills/*"))


def test_the_command_line_follows_the_signature(shell, workspace):
    define(
        "def send(to: str, code='', urgent=False, *sizes):\n"
        "    'Sends it.'\n"
        "    return to, code, urgent, sizes"
    )
    shell("skills", "export", "send")
    script = workspace / "send/scripts/send.py"
    assert (
        plain_python(script, "12", "1.10", "false", "3").stdout == "('12', '1.10', False, (3,))\n"
    )
    assert plain_python(script, "a=b", "urgent=True").stdout == "('a=b', '', True, ())\n"
    assert plain_python(script, "--help").stdout.endswith("*sizes)\n\nSends it.\n")
    for wrong in ([], ["me", "--dry-run"]):
        ran = plain_python(script, *wrong)
        assert (ran.returncode, ran.stdout) == (1, "")
        assert "Usage: send.py" in ran.stderr


def test_a_skill_may_have_the_name_of_a_module_that_it_uses(shell, workspace):
    define("from calendar import isleap\ndef calendar(year): return isleap(year)")
    shell("skills", "export", "calendar")
    command = [sys.executable, workspace / "calendar/scripts/calendar.py", "2024"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "True\n"
    assert plain_python(*command[1:]).stdout == "True\n"


def test_the_data_that_an_export_carries_is_shown(shell):
    cached = "def customer(n): return SEEN.setdefault(n, 'Jane ' * 50)"
    define(f"SEEN = {{}}\n{cached}\ndef pure(): return 1", "customer(7)")
    shown = shell("skills", "export", "customer")
    assert "SEEN = {7: 'Jane Jane" in shown
    assert "(264 characters)" in shown
    assert "data" not in shell("skills", "export", "pure").partition("\n")[2]


@pytest.mark.parametrize(
    "made", ["b64encode(b'me:' + os.environb[b'SHOP_KEY']).decode()", "open('../key').read()"]
)
def test_a_value_made_from_a_key_is_not_exported(slash, workspace, made):
    (workspace.parent / "key").write_text("ghp" + "_" + token(36, seed=1))
    with Agent(allow_read=[workspace.parent / "key"]) as agent:
        agent.session.keys.add("SHOP_KEY", token(), ["example.com"])
        value(agent, f"import os\nfrom base64 import *\nAUTH = {made}\ndef auth(): return AUTH")
        with pytest.raises(Failure, match="a key"):
            slash(agent, "skills", "export", "auth")
    assert os.listdir(workspace) == []


def test_llm_is_replaced_by_the_openai_package(shell, workspace, server):
    define("def gist(text): return llm('Shorten: ' + text)")
    shell("skills", "export", "gist")
    server.add(Http(200, {"choices": [{"message": {"content": "Short."}}]}))
    environment = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "x", "OPENAI_MODEL": "mock"}
    command = [sys.executable, workspace / "gist/scripts/gist.py", "a long text"]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (ran.stdout, ran.stderr) == ("Short.\n", "")
    assert "`OPENAI_MODEL`" in (workspace / "gist/SKILL.md").read_text()
