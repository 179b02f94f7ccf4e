import tempfile

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.model_server import cell
from support.sandboxes import require
from support.terminal import Terminal

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.sandbox import bubblewrap
from agent_repl.terminal.commands import allow, doctor
from agent_repl.terminal.screen import Screen


@pytest.fixture
def agent():
    with Agent() as agent:
        yield agent


@pytest.fixture
def command(agent, capsys):
    def allow_command(*words):
        allow.run(agent, Screen(), list(map(str, words)))
        return " ".join(capsys.readouterr().out.split())

    return allow_command


def test_a_port_is_published_listed_and_taken_back(command):
    assert "will be open" in command("--always", 8123)
    assert "publish 8123 this project" in command()
    assert "no longer published" in command("--remove", 8123)
    assert "8123" not in command()


def offered(agent, text, *answers):
    screen, user = Screen(), ScriptedUser(*answers)
    screen.ask = user.ask
    allow.offer_paths(agent, screen, text)
    return [question.text for question in user.questions]


def test_allowing_a_path_keeps_skills_and_variables(agent, command, outside):
    value(agent, f"x = 1\ndef peek():\n    return open('{outside}/secret.txt').read()")
    assert run(agent, "peek()").status == "error"
    is_live = agent.session.kernel.ready().kind == "bubblewrap"
    assert ("kernel was restarted" in command(outside)) != is_live
    assert value(agent, "peek()") == "'secret'"
    assert value(agent, "x") == "1"
    assert run(agent, f"open('{outside}/new', 'w')").status == "error"
    assert "already" in command(outside / "secret.txt")

    command("--write", outside)
    value(agent, f"open('{outside}/new', 'w')")
    assert f"write {outside}" in command()

    command("--remove", outside)
    assert run(agent, "peek()").status == "error"


def test_a_path_through_a_symlink_works_as_typed_and_cannot_be_redirected(agent, command, outside):
    link = outside.with_name("link")
    link.symlink_to(outside)
    command(link / "secret.txt")
    assert value(agent, f"open('{link}/secret.txt').read()") == "'secret'"
    link.unlink()
    link.symlink_to(outside.with_name("user"))
    (link / "secret.txt").touch()
    agent.session.restart_kernel()
    assert run(agent, f"open('{link}/secret.txt')").status == "error"


def test_a_path_with_spaces_needs_no_quotes(command, tmp_path):
    (tmp_path / "My data.csv").touch()
    assert f"may read {tmp_path}/My data.csv" in command("../My", "data.csv")


def test_allowing_a_host(command):
    assert "api.example.com in this conversation" in command("https://API.example.com/v1")
    assert "from now on" in command("--always", "localhost:8000")
    assert "reach api.example.com" in command()
    command("--remove", "api.example.com")
    assert "api.example.com" not in command()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["../home"], "keys and transcripts"),
        (["--write", "~"], "whole home folder"),
        (["/proc/self"], "other programs"),
        (["../missing"], "does not exist"),
        (["sales.csv"], "does not exist"),
        (["data/sales"], "does not exist"),
        (["--env", "no-name"], "letters, digits"),
        (["--env", "NOT_SET_HERE"], "not set"),
        (["--remove", "../user"], "not among"),
        (["--write"], "Name a path"),
    ],
)
def test_what_cannot_be_allowed(agent, command, words, message):
    with pytest.raises(Failure, match=message):
        command(*words)
    assert agent.settings.allow_read == agent.settings.allow_write == ()


@pytest.mark.parametrize(
    "text",
    [
        "{path}",
        "Sum up {path}.",
        "what is in '{path}'? thanks",
        "see (`{path}`), please",
        "“{path}”",
        "{escaped} has it",
        "open file://{quoted}",
        "read ~/My data.csv\r\nand tell me",
        "read ../user/My data.csv and/or guess",
    ],
)
def test_a_named_file_is_offered(agent, tmp_path, text):
    path = tmp_path / "user/My data.csv"
    path.write_text("1")
    escaped, quoted = (str(path).replace(" ", space) for space in ("\\ ", "%20"))
    message = text.format(path=path, escaped=escaped, quoted=quoted)
    assert offered(agent, message, "yes") == [f"Let code read {path}?"]
    assert value(agent, f"open('{path}').read()") == "'1'"
    assert offered(agent, message) == []


def test_what_is_not_offered(agent, home, workspace, outside):
    (workspace / "here.txt").touch()
    text = (
        f"6 / 3, and/or ... .. ~ ./here.txt {home} /usr/bin /dev/null /nowhere \0 // {'a/' * 9000}"
    )
    assert offered(agent, text) == []
    assert offered(agent, f"@{outside} https://example.com{outside}") == []


def test_a_declined_offer_is_not_repeated(agent, outside):
    assert len(offered(agent, f"list {outside} and {outside}", "no")) == 1
    assert offered(agent, f"list {outside}") == []
    assert run(agent, f"open('{outside}/secret.txt')").status == "error"


def test_with_a_private_workspace_a_file_in_the_current_folder_is_offered(tmp_path):
    (tmp_path / "user/sales.csv").touch()
    with Agent(workspace=tmp_path / "user") as agent:
        assert offered(agent, "plot sales.csv.") == [f"Let code read {tmp_path}/user/sales.csv?"]


def test_the_repl_offers_a_file_and_the_model_reads_it(server, outside):
    file = outside / "secret.txt"
    server.add(cell(f"open('{file}').read()"), "Read it.")
    with Terminal(*server.flags) as terminal:
        terminal.wait_for_prompt()
        terminal.enter(f"what is in {file}?")
        terminal.answer("Let code read", "y")
        terminal.wait_for("Read it.")
    assert "The user has let code read" in server.requests[0].text
    assert server.requests[1].results == ["'secret'"]


def test_doctor_shows_what_the_sandbox_stops(kind):
    done = agent_repl("--sandbox", kind, "doctor")
    assert done.returncode == 0, done.stderr
    assert f"Sandbox: {kind}" in done.stdout
    assert done.stdout.count(": stopped") == 8


def test_doctor_finds_a_hole(agent, outside, monkeypatch, capsys):
    require("bubblewrap")
    real = bubblewrap.command

    def leaky(grants, pinned, **options):
        grants.readable.append(str(outside))
        return real(grants, pinned, **options)

    monkeypatch.setattr(tempfile, "tempdir", str(outside))
    monkeypatch.setattr(bubblewrap, "command", leaky)
    with pytest.raises(Failure, match="Needs attention: sandbox"):
        doctor.run(agent, Screen(), [])
    assert "Reading a file outside: NOT STOPPED" in capsys.readouterr().err


def test_doctor_names_what_is_wrong(home):
    home.mkdir()
    (home / "hosts.json").write_text("{")
    done = agent_repl("--model", "xai:grok-4.7", "doctor")
    assert done.returncode == 1
    assert "hosts.json is damaged" in done.stderr
    assert "XAI_API_KEY" in done.stderr
    assert "Needs attention: model, hosts." in done.stderr


def test_variables_and_lasting_paths(agent, command, outside, monkeypatch):
    monkeypatch.setenv("STAGE", "test")
    assert "until you leave" in command("GREETING=good", "day")
    assert "in this project" in command("--always", "--env", "STAGE")
    command("--always", outside)
    assert value(agent, "import os; os.environ['GREETING'], os.environ['STAGE']") == (
        "('good day', 'test')"
    )
    assert "get GREETING allowed get STAGE this project" in command()
    assert "no longer gets" in command("--remove", "STAGE")
    command("--remove", outside)
    assert "this project" not in command()
