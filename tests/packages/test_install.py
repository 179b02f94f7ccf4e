"""`install()`, against wheels made here and an index on loopback."""

import os
import threading

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.package_index import Index

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.events import CellResult, Irreversible, Progress
from agent_repl.sandbox.workspace import packages_folder
from agent_repl.wheels import install_wheels, parse_requirement, versions_in


@pytest.fixture
def index(monkeypatch):
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    with Index() as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", server.url)
        monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
        server.publish("otter", requires=["kelp<2"])
        server.publish("kelp", "1.0")
        server.publish("kelp", "2.0")
        yield server


def test_a_package_is_installed_with_consent_and_lasts(index):
    user = ScriptedUser("yes")
    with Agent(user=user) as agent:
        assert "install(" in run(agent, "import otter").error
        events = list(agent.eval("install('Otter')"))
        assert value(agent, "import otter, kelp; kelp.VERSION") == "'1.0'"
        assert "Already" in value(agent, "install('otter>=1')")
        assert run(agent, "open(otter.__file__, 'a')").status == "error"
    assert [question.text for question in user.questions] == ["Install otter?"]
    assert any(isinstance(event, Progress) for event in events)
    installed = [event.what for event in events if isinstance(event, Irreversible)]
    assert installed == ["kelp==1.0", "otter==1.0"]
    assert agent_repl("eval", "import otter; otter.VERSION").stdout == "'1.0'\n"


def test_nothing_is_fetched_without_consent(index):
    with Agent(user=ScriptedUser("no")) as agent:
        assert "declined" in run(agent, "install('otter')").error
    assert "--allow-install" in agent_repl("eval", "install('otter')").stderr
    assert index.requests == []
    assert "otter==1.0" in agent_repl("--allow-install", "eval", "install('otter')").stdout


def test_a_source_package_is_never_built(index):
    index.publish("clam", source_only=True)
    with Agent(allow_install=True) as agent:
        assert "wheels" in run(agent, "install('clam')").error
    assert [request.path for request in index.requests] == ["/clam/"]


def test_the_name_of_a_standard_module_is_not_looked_up(index):
    with Agent(allow_install=True) as agent:
        assert "Already" in value(agent, "install('sqlite3')")
    assert index.requests == []


def test_the_workspace_cannot_configure_the_installer(index, workspace):
    with Index() as planted, Agent(allow_install=True) as agent:
        planted.publish("otter", "6.6")
        (workspace / "uv.toml").write_text(f'[[index]]\nurl = "{planted.url}"\n')
        assert "otter==1.0" in value(agent, "install('otter')")
        assert planted.requests == []


def test_a_newcomer_does_not_break_what_is_installed(index, home):
    index.publish("urchin", requires=["kelp>=2"])
    with Agent(allow_install=True) as agent:
        value(agent, "install('otter')")
        assert "kelp" in run(agent, "install('urchin')").error
    assert versions_in(packages_folder(home)) == {"otter": "1.0", "kelp": "1.0"}


def test_replacing_a_version_warns_of_the_imported_one(index):
    with Agent(allow_install=True) as agent:
        value(agent, "install('kelp==1.0')")
        assert "old version" in value(agent, "install('kelp>=2')")


def test_a_half_installed_package_is_mended(index, home):
    with Agent(allow_install=True) as agent:
        value(agent, "install('otter')")
        (packages_folder(home) / "kelp.py").unlink()
        assert value(agent, "install('otter'); import kelp; kelp.VERSION") == "'1.0'"


def test_ctrl_c_stops_an_installation(index, home):
    never = threading.Event()
    index.publish("sloth")
    index.routes["/sloth/"] = lambda _request: never.wait(100) and ""
    with Agent(allow_install=True) as agent:
        events = agent.eval("install('sloth')")
        next(event for event in events if isinstance(event, Progress))
        rest = [events.throw(KeyboardInterrupt), *events]
        assert [event.status for event in rest if isinstance(event, CellResult)] == ["interrupted"]
        assert "otter==1.0" in value(agent, "install('otter')")  # it would wait for the first
    assert not any(request.path == "/sloth-1.0-py3-none-any.whl" for request in index.requests)
    never.set()


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Failure, match="Cannot install into"):
        list(install_wheels(tmp_path / "file" / "below", ["otter"], cache=tmp_path))


@pytest.mark.parametrize(
    "text",
    [
        *("", "a b", "-r x", "--index-url=x", ".", "./a", "/a", "a.whl", "a.tar.gz", "a\n-e ."),
        *("a @ http://127.0.0.1/a.whl", "git+http://127.0.0.1/a", "a; python_version>'1'", None),
        *("agent_repl", "Eval.Agent.Repl[mcp]>=0", "a" * 999),
    ],
)
def test_only_names_are_taken(text):
    with pytest.raises(Failure):
        parse_requirement(text)


def test_a_name_may_have_extras_and_versions():
    assert str(parse_requirement(" Ruamel.YAML[x] >= 2 ")) == "ruamel-yaml[x]>=2"
