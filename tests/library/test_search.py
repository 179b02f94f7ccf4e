import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cells import run, value
from support.command import agent_repl
from support.library import add_turn, conversation, start_conversation
from support.model_server import cell

from agent_repl import Agent
from agent_repl.events import Compaction, TurnUndone
from agent_repl.memory.recall import search
from agent_repl.memory.store import Store


def texts(home, query, limit=10):
    return [hit.text for hit in search(home, query, limit)]


def test_messages_code_and_output_are_all_found(home):
    made = conversation(home, "ask walrus", "answer walrus", "code = 'walrus'", output="walrus!\n")
    hits = search(home, "walrus", 10)
    assert sorted(hit.role for hit in hits) == ["assistant", "code", "output", "user"]
    assert {hit.conversation for hit in hits} == {made.header.id}


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ("We deployed the servers", "deploying server"),
        ("Le café de Zoë", "CAFE zoe"),
        ("私は東京に住んでいます", "東京"),
        ("我们的测试服务器叫苍鹭。", "测试服务器叫什么名字\uff1f"),
        ("バックアップは毎晩行います", "バックアップはいつ"),
        ("脚本用pandas处理表格", "怎么用pandas读文件"),
        ("서울에서 만나요", "서울은"),
        ("Привет из Москвы", "москвы"),
        ("call parse_invoice(path)", "parse_invoice"),
        ("mail bob@example.com now", "bob@example.com"),
        ("this AND that, NOT those", "AND NOT"),
        ("before\0after", "after"),
    ],
)
def test_words_are_found_as_people_type_them(home, said, query):
    conversation(home, said)
    conversation(home, "Something else, about 京都.")
    assert texts(home, query) == [said.replace("\0", " ")]


def test_passages_with_every_word_come_first_and_quotes_make_a_phrase(home):
    for said in ["red red red", "a fox that is red", "the red fox"]:
        conversation(home, said)
    assert [hit.partial for hit in search(home, "red fox", 10)] == [False, False, True]
    assert texts(home, '"red fox"') == ["the red fox"]


@pytest.mark.parametrize(
    ("said", "query"),
    [
        ("My puppy is named Biscuit.", "what is the dog called"),
        ("The physician wants to see me on Friday.", "doctor appointment"),
        ("We rent an apartment in Lyon.", "where is our home"),
    ],
)
def test_passages_are_found_by_meaning(home, said, query):
    for other in ("What is the capital of Peru?", "Sort this list.", "Is our build green?", said):
        conversation(home, other)
    assert texts(home, query)[0] == said
    assert texts(home, f'"{query}"') == []


def test_meaning_follows_undo_and_deletion(home):
    transcript = start_conversation(home)
    turn = add_turn(transcript, "My puppy barks.")
    assert texts(home, "dog") == ["My puppy barks."]
    transcript.append(TurnUndone(turn=turn))
    add_turn(transcript, "The physician called.")
    assert (texts(home, "dog"), texts(home, "doctor")) == ([], ["The physician called."])
    transcript.path.unlink()
    assert texts(home, "doctor") == []


def test_any_query_is_safe(home):
    conversation(home, "a needle")
    syntax = st.sampled_from([*"\"'*^:(){}+-\0\ud800\\%_ ", "NEAR(", "OR", "text:", "é", "\u0301"])

    @settings(max_examples=150)
    @given(st.lists(syntax | st.text(max_size=3), max_size=8).map("".join))
    def check(query):
        assert texts(home, f"needle {query}") == ["a needle"]
        assert len(texts(home, query)) <= 2

    check()
    assert texts(home, "needle " + "x " * 1_000_000) == ["a needle"]


def test_the_index_follows_new_turns_compaction_and_undo(home):
    transcript = start_conversation(home)
    add_turn(transcript, "first otter")
    assert texts(home, "otter") == ["first otter"]
    transcript.append(Compaction(summarised_until=4, summary="Nothing much."))
    second = add_turn(transcript, "second otter")
    assert texts(home, "otter") == ["second otter", "first otter"]
    transcript.append(TurnUndone(turn=second))
    add_turn(transcript, "third otter")
    assert texts(home, "otter") == ["third otter", "first otter"]
    transcript.path.unlink()
    assert texts(home, "otter") == []


def test_a_fork_does_not_double_results_and_outlives_its_parent(home):
    parent = conversation(home, "one heron")
    Store(home).fork(parent.header, parent.records).save()
    assert texts(home, "heron") == ["one heron"]
    parent.path.unlink()
    assert texts(home, "heron") == ["one heron"]


def test_many_repeats_do_not_crowd_out_another_passage(home):
    transcript = start_conversation(home)
    add_turn(transcript, "a long sentence that mentions a newt once")
    for _ in range(600):
        add_turn(transcript, "newt")
    assert len(texts(home, "newt")) == 2


def test_a_long_text_gives_only_the_passage_that_matches(home):
    conversation(home, "hay " * 50_000 + "needle " + "hay " * 50_000)
    (hit,) = search(home, "needle", 10)
    assert "needle" in hit.snippet
    assert len(hit.snippet) < len(hit.text) <= 1501


def test_damage_costs_only_itself(home):
    made = conversation(home, "a lynx")
    assert texts(home, "lynx")
    for index in (home / "cache").glob("search-*"):
        index.write_bytes(b"not a database" * 100)
    (home / "memory" / "0-repl-bad.jsonl").write_text("rubbish\n")
    with made.path.open("a") as file:
        file.write('{"type":"UserMes')
    assert texts(home, "lynx") == ["a lynx"]


def test_the_model_recalls_the_past_but_not_its_own_search(home, server):
    past = conversation(home, "My dog is called Biscuit.")
    server.add(cell('recall("dog called")'), "Biscuit.")
    with Agent(**server.options) as agent:
        agent.ask("What is my dog called?")
    (found,) = ast.literal_eval(server.requests[-1].last)
    assert found["text"] == "My dog is called Biscuit."
    assert (found["conversation"], found["role"]) == (past.header.id, "user")
    assert {hit.role for hit in search(home, "dog", 10)} == {"user"}


def test_recall_checks_its_arguments_and_builds_no_index_until_used(home):
    with Agent() as agent:
        value(agent, "1 + 1")
        assert not list(home.glob("cache/search-*"))
        assert "limit from 1 to 100" in run(agent, "recall('x', limit=0)").error
        assert value(agent, "recall('')") == "[]"


def test_search_from_the_shell_shows_text_as_text(home):
    made = conversation(home, "a [red]stoat\x1b[2J\nin winter")
    shown = agent_repl("conversations", "search", "stoat").stdout
    assert made.header.id in shown
    assert "a [red]stoat in winter" in shown
    assert agent_repl("conversations", "search", "weasel").stdout == "Nothing found.\n"
