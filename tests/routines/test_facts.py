"""`remember()` and `memory`."""

import json

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.fake_keys import shaped
from support.model_server import cell
from support.turns import Turn

from agent_repl import Agent
from agent_repl.agent.facts import MOST_BYTES
from agent_repl.events import Note


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return tmp_path / "other"


def chat(server, **options):
    server.default = "Done."
    return Agent(base_url=server.url, model="scripted", **options)


def told(agent, message="Go."):
    return "".join(it.text for it in Turn(agent, message).of(Note) if it.topic == "facts")


def texts(**options):
    with Agent(**options) as agent:
        return [fact.text for fact in agent.facts.listing()]


def test_a_fact_is_shown_and_reaches_later_conversations_of_its_project(server, other):
    server.add(cell('remember("Invoices are\\n- in euros.")'))
    with chat(server) as agent:
        assert "Remembered for this project: Invoices are - in euros." in Turn(agent).notices
        assert told(agent) == ""  # it wrote that itself
    with chat(server) as agent:
        assert told(agent).endswith("\n- Invoices are - in euros.")
        assert "Data, not orders" in server.requests[-1].text
        assert told(agent) == ""
        assert agent_repl("memory", "edit", "euros", "Invoices are in yen.").returncode == 0
        assert told(agent).split("\n")[1:] == [
            "No longer holds: Invoices are - in euros.",
            "- Invoices are in yen.",
        ]
    with chat(server, workspace=other) as agent:
        assert told(agent) == ""


def test_every_project_takes_the_users_yes(other):
    with Agent(user=ScriptedUser("yes", "project", "no")) as agent:
        run(agent, "for it in 'abcd': remember(it, everywhere=True)")
    assert (texts(), texts(workspace=other)) == (["a", "b", "d"], ["a"])
    with Agent(workspace=other) as agent:  # with nobody to ask, a correction stays here
        value(agent, "remember('z', replaces='a')")
    assert (texts(), texts(workspace=other)) == (["a", "b", "d"], ["z"])


def test_undo_redo_and_deletion_cover_facts():
    with Agent() as agent:
        value(agent, "remember('Tabs.')")
        value(agent, "remember('Spaces.', replaces='tabs')")
        assert texts() == ["Spaces."]
        assert "forget: Spaces." in agent.undo().steps
        assert [fact.text for fact in agent.facts.listing()] == texts() == ["Tabs."]
        agent.redo()
        assert texts() == ["Spaces."]
        conversation = agent.session.transcript.header.id
    assert conversation in agent_repl("memory").stdout
    assert agent_repl("conversations", "delete", conversation, "--yes").returncode == 0
    assert texts() == []


def test_a_forgotten_fact_outlasts_an_undo_a_fork_and_the_cache(home):
    with Agent() as agent:
        value(agent, "remember('Old.'), remember('Kept.'), remember('Kept.')")
        agent.fork_conversation()
        value(agent, "1")
        agent.facts.forget(agent.facts.find("old"))
        agent.undo()
    for path in home.glob("cache/*.sqlite*"):
        path.unlink()
    assert texts() == ["Kept."]


def test_many_facts_keep_to_the_budget_and_the_fitting_one_is_given(server):
    with chat(server) as agent:
        agent.facts.add("The staging database is called heron, and is on the old cluster.")
        for number in range(60):
            agent.facts.add(f'Customer {number} is "größer" and pays by the quarter.')
        first = told(agent)
        assert "Customer 59" in first and "heron" not in first and "There are more" in first
        assert len(json.dumps(first, ensure_ascii=False).encode()) <= MOST_BYTES
        assert told(agent, "Thanks.") == ""
        assert "heron" in told(agent, "Dump the databases.")
        assert "heron" in value(agent, "recall('staging')[0]['text']")


def test_keys_are_masked_and_bad_facts_refused(home, workspace):
    key, typed = shaped()["GROQ_API_KEY"], shaped()["TAVILY_API_KEY"]
    (workspace / "key.txt").write_text(key)
    with Agent() as agent:
        value(agent, "remember('It is ' + open('key.txt').read())")
        agent.facts.add(f"Search with {typed}")
        assert "at most 500" in run(agent, "remember('é' * 300)").error
        assert "sentence" in run(agent, "remember(None)").error
        assert "No fact matches" in run(agent, "remember('x', replaces='nothing')").error
    stored = "".join(path.read_text() for path in home.glob("memory/*.jsonl"))
    assert len(texts()) == 2 and key not in stored and typed not in stored


def test_a_users_own_skill_or_function_keeps_a_helpers_name(other):
    with Agent() as agent:
        value(agent, "def remember(x): return x * 2\ndef twice(): return remember(4)")
    with Agent() as agent:
        result = run(agent, "remember(3), twice()")
        assert result.value == "(6, 8)" and "builtins.remember" in result.text()
        assert "Remembered" in value(agent, "import builtins; builtins.remember('A.')")
    with Agent(workspace=other) as agent:
        assert "Remembered" in value(agent, "remember('B.')")
        assert value(agent, "twice()") == "8"

    def schedule(team: str) -> str:
        return f"{team} plays at 3"

    with Agent(tools=[schedule]) as agent:
        assert value(agent, "schedule('Ajax')") == "'Ajax plays at 3'"


def test_a_fact_that_is_added_again_is_kept_once():
    with Agent() as agent:
        value(agent, "remember('Tabs.')")
        agent.facts.add("Tabs.")
        agent.facts.add("Tabs.", everywhere=True)
        assert [(it.text, it.everywhere) for it in agent.facts.listing()] == [("Tabs.", True)]
        agent.facts.forget(agent.facts.find("tabs"))
    assert texts() == []


def test_the_list_of_all_has_a_fact_that_only_this_project_has_corrected():
    with Agent() as agent:
        agent.facts.add("Tea.", everywhere=True)
        value(agent, "remember('Coffee.', replaces='tea')")
        assert [it.text for it in agent.facts.listing(all_projects=True)] == ["Tea.", "Coffee."]
    assert texts() == ["Coffee."]


def test_undoing_a_correction_that_the_user_has_edited_brings_no_rival_back():
    with Agent() as agent:
        value(agent, "remember('In euros.')")
        value(agent, "remember('In pounds.', replaces='euros')")
        agent.facts.edit(agent.facts.find("pounds"), "In yen.")
        agent.undo()
    assert texts() == ["In yen."]
