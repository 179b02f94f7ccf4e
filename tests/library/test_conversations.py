import pytest
from support.cells import value
from support.command import agent_repl
from support.library import add_turn, conversation, files_holding, start_conversation
from support.terminal import Terminal

from agent_repl import Agent
from agent_repl.errors import Failure, UsageError
from agent_repl.events import TurnUndone


def continued_by_next_launch():
    with Agent(kind="repl", resume=True) as agent:
        return agent.session.transcript.header.id


def test_the_list_is_newest_first_and_skips_what_was_undone(home, shell):
    assert "no conversations" in shell("conversations")
    conversation(home, "The older one")
    newer = start_conversation(home)
    newer.append(TurnUndone(turn=add_turn(newer, "A mistake")))
    add_turn(newer, "The newer\none")
    (home / "memory" / "0-repl-bad.jsonl").write_text("rubbish\n")
    shown = shell("conversations")
    assert shown.index("The newer one") < shown.index("The older one")
    assert "mistake" not in shown
    assert "0-repl-bad.jsonl has a damaged first line" in shown


def test_a_long_list_is_cut_unless_all_is_asked_for(home, shell):
    for number in range(22):
        conversation(home, f"topic {number}")
    assert shell("conversations").count("topic") == 20
    assert "--all" in shell("conversations")
    assert shell("conversations", "--all").count("topic") == 22


def test_new_is_what_the_next_launch_continues(home, slash):
    old = conversation(home, "hello")
    with Agent(kind="repl", resume=True) as agent:
        slash(agent, "new")
        new = agent.session.transcript.header.id
        slash(agent, "new")
    assert continued_by_next_launch() == new != old.header.id
    assert len(list((home / "memory").iterdir())) == 2


def test_resume_continues_the_other_conversation_from_now_on(home, slash, server, user):
    wanted = conversation(home, "I am Ada.")
    conversation(home, "I am Grace.")
    server.add("Ada.")
    with Agent(kind="repl", resume=True, **server.options) as agent:
        with pytest.raises(UsageError, match="No conversation has the id zz"):
            slash(agent, "resume", "zz")
        user.answers.append(wanted.header.id[:6])
        assert "I am Grace." in slash(agent, "resume")
        assert "That is this conversation" in slash(agent, "resume", wanted.header.id)
        agent.ask("Who am I?")
    assert "I am Ada." in server.requests[0].text
    assert "Grace" not in server.requests[0].text


def test_a_resumed_conversation_is_continued_even_if_nothing_was_said(home, slash):
    wanted = conversation(home, "first")
    conversation(home, "second")
    with Agent(kind="repl", resume=True) as agent:
        slash(agent, "resume", wanted.header.id)
    assert continued_by_next_launch() == wanted.header.id


def test_a_fork_has_the_skills_and_variables_and_leaves_its_parent_alone(slash):
    with Agent(kind="repl") as agent:
        with pytest.raises(Failure, match="nothing to fork"):
            slash(agent, "fork")
        value(agent, "RATE = 2\ndef scale(n): return RATE * n\nloose = 1")
        parent = agent.session.transcript
        slash(agent, "fork")
        before = parent.path.read_bytes()
        assert value(agent, "RATE = 3\nscale(1)") == "3"
        assert value(agent, "loose += 1\nloose") == "2"
        assert parent.path.read_bytes() == before
        slash(agent, "resume", parent.header.id)
        assert value(agent, "scale(1), loose") == "(2, 1)"


@pytest.mark.parametrize(
    "words",
    [
        "conversations",
        "conversations search hello",
        "conversations export last -",
        "skills",
        "skills search web",
        "skills show one",
        "skills history one",
    ],
)
def test_commands_that_read_start_no_kernel_and_write_no_transcript(
    home, shell, monkeypatch, words
):
    with Agent(kind="eval") as busy:
        value(busy, "def one(): return 'hello'")
        monkeypatch.setattr("agent_repl.agent.session.launch", None)
        before = {path: path.read_bytes() for path in (home / "memory").iterdir()}
        assert shell(*words.split())
        assert {path: path.read_bytes() for path in (home / "memory").iterdir()} == before


def test_wrong_usage_from_the_shell():
    assert agent_repl("conversations", "frobnicate").returncode == 2
    assert agent_repl("conversations", "delete", "", "--yes").returncode == 2
    assert "wipe" in agent_repl("conversations", "--help").stdout


def test_the_commands_in_a_terminal(home, workspace, server):
    server.add("Pleased to meet you.")
    with Terminal(*server.flags) as terminal:
        terminal.run("I keep axolotls")
        (first,) = (home / "memory").iterdir()
        first = first.stem.rpartition("-")[2]
        terminal.run("/export notes.md")
        terminal.run("/new")
        terminal.run("/search it's an axolotl")
        terminal.run(f"/resume {first}")
        terminal.wait_for("Pleased to meet you.", count=2)
        terminal.enter(f"/conversations delete {first}")
        terminal.answer("cannot be undone", "y")
        terminal.wait_for(f"Deleted {first}")
        terminal.run("/py 6 * 7")
        terminal.wait_for("42")
        assert terminal.leave() == 0
    assert "I keep axolotls" in (workspace / "notes.md").read_text()
    assert not files_holding(home, "I keep axolotls")
