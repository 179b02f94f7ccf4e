"""Searching for skills, offering them with each message, and the record of their calls."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import agent_repl
from support.library import skill_folder
from support.model_server import cell

from agent_repl.events import Compaction
from agent_repl.memory import meaning
from agent_repl.memory.skill_records import Definition
from agent_repl.skills import actions
from agent_repl.skills.scratch import is_scratch

EVERYDAY = Path(__file__).parents[2] / "benchmarks" / "everyday_skills.txt"
LATE = "def late(path):\n    'Invoices past due'"
PARSE = "def parse_age(text):\n    'Read an age.'\n    return int(text)"


def others(start=16, stop=56):
    """A cell that defines skills about the weather, travel and mail."""
    lines = [it.split(" | ") for it in EVERYDAY.read_text().splitlines() if it[0] != "#"]
    return "\n".join(f"def {call}:\n    {doc!r}" for call, doc, _request in lines[start:stop])


def names(chat, query, limit=5):
    return [it.name for it in chat.session.skills.finder.search(query, limit)]


def offer(chat, message=""):
    return "\n".join(it.text for it in chat.session.skills.briefing(message) if it.topic)


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    return tmp_path / "other"


def test_skills_and_folders_are_found_by_meaning_and_by_words(start, tmp_path):
    skill_folder(tmp_path / "user/.agents/skills", "tone", description="How we write letters.")
    start()(LATE, others(), "def digest(data):\n    return zqhash(data)")
    start()("def 集計(表):\n    '毎月の売上を合計する'\ndef parseISODate(text): pass")
    chat = start()
    assert "late(path): Invoices past due" in chat("skills.search('unpaid bills', 5)")
    assert names(chat, "zqhash")[0] == "digest"
    assert names(chat, "売上の合計")[0] == "集計"
    assert names(chat, "iso dates")[0] == "parseISODate"
    assert "tone" in names(chat, "style of correspondence")
    assert names(chat, "please run tide_times to plan my flight and hotel")[0] == "tide_times"
    assert names(chat, "xqzj") == []


def test_a_word_that_falls_into_pieces_has_its_meaning(start):
    start()(LATE, others(1, 120))  # among them, many about money and bills
    assert "late" in names(start(), "unpaid bills", 3)


def test_words_are_split_as_the_models_own_tokenizer_splits_them():
    from tokenizers import Tokenizer

    folder = Path(meaning.find_spec("wordllama").origin).parent
    theirs = Tokenizer.from_file(str(folder / meaning.VOCABULARY)).compile()
    lone_space = 29871
    for word in {it for it in EVERYDAY.read_text().lower().split() if it.isalpha()}:
        ids = theirs.encode(word, add_special_tokens=False).ids
        assert meaning.tokens(word) == [it for it in ids if it != lone_space]


def test_any_query_is_safe(start):
    chat = start()
    chat(LATE)
    syntax = st.sampled_from([*"\"'*^:(){}+-\0\ud800\\%_ ", "NEAR(", "OR", "name:", "é", "²", "東"])

    @settings(max_examples=100)
    @given(st.lists(syntax | st.text(max_size=3), max_size=8).map("".join))
    def check(query):
        assert "late" in names(chat, f"invoices {query}")

    check()
    assert "late" in names(chat, "invoices " + "x" * 1_000_000)
    assert names(chat, "invoices", -1) == []


def test_the_index_follows_changes_and_is_only_a_cache(start, home):
    chat, elsewhere = start(), start()
    chat(others())
    assert "chore" not in names(chat, "umbrella for the rain")
    elsewhere("def chore():\n    'Whether rain calls for an umbrella.'")
    assert names(chat, "umbrella for the rain")[0] == "chore"
    for number in range(40):  # old versions must neither match nor crowd others out
        elsewhere(f"def chore():\n    'Whether rain calls for an umbrella, {number}.'")
    elsewhere("def chore():\n    'Tune a guitar.'")
    assert "chore" not in names(chat, "umbrella for the rain", 3)
    assert names(chat, "rain and temperature")[0] == "weather_forecast"
    elsewhere.agent.undo()
    assert "chore" not in names(chat, "guitar")
    for index in (home / "cache").glob("skills-*"):
        index.write_bytes(b"not a database" * 100)
    assert names(chat, "umbrella for the rain")[0] == "chore"
    actions.forget(chat.session.skills, "chore")
    assert "chore" not in names(chat, "umbrella for the rain")


def test_each_message_gets_what_fits_it_and_requests_extend_one_another(start, server):
    start()(others())
    server.default = "Done."
    chat = start(**server.options)
    for message in ("is my flight delayed?", "send an email to Ann", "and the flight's delay now?"):
        chat.agent.ask(message)
    first, second, third = server.requests
    assert "- flight_status(number): Departure" in first.last
    assert "send_email" not in first.last
    assert "There are more" in first.last
    assert "- send_email(" in second.last
    assert "may fit: flight_status" in third.last
    assert third.text.count("flight_status(number)") == 1
    assert third.messages[: len(second.messages)] == second.messages
    chat.restart().agent.ask("thanks")
    assert server.requests[-1].messages[: len(third.messages)] == third.messages
    chat.session.transcript.append(Compaction(summarised_until=4, summary="Flights."))
    assert "- flight_status(" in offer(chat, "is my flight delayed?")


@pytest.mark.parametrize("count", [3, 16, 200])
def test_the_first_request_is_bounded(start, server, count):
    parameters = ", ".join(f"東京{n}='\"\"'" for n in range(30))
    start()("\n".join(f"def 天気_{n}({parameters}):\n '{'天気' * 300}'" for n in range(count)))
    server.add("Done.")
    agent = start(**server.options).agent
    for number in range(30):
        agent.facts.add(f"{number} 天気 is mild.".ljust(45 - number, "."))
    agent.ask("天気")
    assert "- 天気_" in server.requests[0].last
    assert len(server.requests[0].raw) < 6000


def test_the_folder_that_fits_is_offered_and_a_changed_one_is_read_again(start, home):
    for line in EVERYDAY.read_text().splitlines()[20:37]:
        call, doc, _request = line.split(" | ")
        skill_folder(home / "skills", call.partition("(")[0].replace("_", "-"), description=doc)
    pdf = skill_folder(home / "skills", "pdf", description="Read, merge and fill in PDF files.")
    chat = start()
    offered = offer(chat, "fill in the pdf form").splitlines()
    assert offered[1].startswith("- pdf (instructions")
    assert offered[-1].startswith("There are more")
    (pdf / "SKILL.md").write_text("---\ndescription: Sign PDF forms.\n---\n")
    assert "Sign PDF forms." in offer(chat, "fill in the pdf form")


def test_a_skill_is_found_by_the_requests_that_it_served_in_this_project(start, server, other):
    start()(others(), "def qz(x): return x")
    server.add(cell("qz(1)"), "Done.")
    chat, again = start(**server.options), "is there mildew in the cellar"
    assert "qz" not in names(chat, again)
    chat.agent.ask("Check the basement for damp and mildew")
    assert "- qz(x)" in offer(start(), again)
    assert "qz" not in names(start(workspace=other), again)
    chat.agent.undo()
    assert "qz" not in names(chat, again)


def test_a_like_job_takes_one_cell_with_the_skill_that_the_first_left(workspace, monkeypatch):
    monkeypatch.syspath_prepend(EVERYDAY.parents[1])
    from benchmarks.bench_reuse import JOBS, first_and_again

    _first, again = first_and_again(workspace, JOBS[::3])
    assert [(it.was_offered, it.steps) for it in again] == [(True, 2)] * 4


def test_a_much_used_skill_outlasts_throwaway_ones(start):
    start()("def monthly_report(month): return month", "monthly_report(1)", "monthly_report(2)")
    start()("\n".join(f"def piece_{n}(x): return x\ndef test_{n}(): pass" for n in range(40)))
    start()("def main(): return 7")
    chat = start()
    assert "- monthly_report(month)" in offer(chat, "hello")
    assert not {"- main()", "- test_1()"} & set(offer(chat, "main test_1").splitlines())
    assert chat("main()") == "7"
    assert names(chat, "main")[0] == "main"


def test_use_success_and_the_project_decide_among_equals(start, other):
    def define(name):
        return f"def fetch_{name}(x):\n    'Fetch the sales figures.'\n    return 1 / x"

    start(workspace=other)(define(1))
    chat = start()
    chat(define(2), define(3), define(4), "fetch_3(1)", "fetch_3(1)")
    for _ in range(3):
        chat.run("fetch_4(0)")
    assert names(start(), "sales figures", 4) == ["fetch_3", "fetch_2", "fetch_1", "fetch_4"]


@pytest.mark.parametrize(
    ("source", "doc", "expected"),
    [
        ("def main(argv): pass", "Run it.", True),
        ("def test_parse(): pass", "Test the parser.", True),
        ("def check_output(): pass", "", True),
        ("def tmp2(rows): pass", "", True),
        ("def f(x): pass", "", True),
        ("def totals_agree(): assert a == b", "", True),
        ("def test_connection(host): pass", "Whether a host answers.", False),
        ("def check_disk_space(): pass", "Free bytes.", False),
        ("def speed_test(): pass", "Bandwidth.", False),
        ("def check_password(text): pass", "", False),
        ("def temp_to_celsius(degrees): pass", "", False),
        ("def maintenance_window(): pass", "", False),
    ],
)
def test_what_counts_as_scratch(source, doc, expected):
    name, parameters = source[4:].partition(":")[0].split("(")
    assert is_scratch(name, Definition(f"({parameters}", doc, source)) is expected


def test_one_that_keeps_failing_is_marked_until_it_works_or_is_mended(start):
    start()(PARSE, "def oldest(texts): return max(map(parse_age, texts))", "parse_age('1')")
    chat = start()
    chat.run("parse_age()")  # the caller's fault, as is an error after it has returned
    chat.run("parse_age('1') / 0")
    for code in ("parse_age('a')", "oldest(['b'])", "skills.source('parse_age')"):
        chat.run(code)
    assert "failing" not in offer(start())
    chat.run("for text in 'c': parse_age(text)")
    skill = start().session.skills.catalogue.get("parse_age")
    assert (skill.calls, skill.failures) == (6, 3)
    mark = "[keeps failing: ValueError: invalid literal for int() with base 10: 'c']"
    assert mark in offer(start())
    assert "6 (3 failed)" in agent_repl("skills").stdout
    chat("parse_age('4')")
    assert "failing" not in offer(start())
    chat.agent.undo()
    assert mark in offer(start())
    chat(PARSE.replace("int(text)", "len(text)"))
    assert "failing" not in offer(start())


def test_failures_of_methods_decorated_functions_and_scripts_count(start, home):
    skill_folder(home / "skills", "halve", "def halve(x):\n    return x / 2\n")
    chat = start()
    chat("import functools\n@functools.cache\ndef invert(x): return 1 / x")
    chat("class Basket:\n    def first(self): return [][0]")
    for code in ("invert(0)", "Basket().first()", "halve('a')"):
        chat.run(code)
    catalogue = chat.session.skills.catalogue
    assert [catalogue.get(it).failures for it in ("invert", "Basket", "halve")] == [1, 1, 1]


def test_another_projects_data_is_in_no_offer_or_search(start, workspace, other):
    (workspace / "client.txt").write_text("zq7marmalade")
    chat = start()
    chat(
        PARSE,
        "import dataclasses, functools\nclient = open('client.txt').read()",
        "def greet(greeting, name): return greeting + name",
        "greet_client = functools.partial(greet, name=client)",
        "@dataclasses.dataclass\nclass Letter:\n    to: str = client",
        "def maker(name):\n    def sign(text, by=name): pass\n    sign.__doc__ = name\n"
        "    return sign",
        "sign_letter = maker(client)",
    )
    for _ in range(3):
        chat.run("parse_age(client)")
    assert "zq7marmalade" in offer(start())
    there = start(workspace=other)
    shown = offer(there) + there("skills.search('greet client, sign letter, parse age', 20)")
    assert all(name in shown for name in ("parse_age", "greet_client", "sign_letter", "Letter"))
    assert "zq7marmalade" not in shown


def test_few_skills_load_no_search_and_the_search_loads_no_hub(start, server):

    start()(LATE)
    server.add("Done.", cell("skills.search('unpaid bills')"), "Done.")
    script = f"""
import sys
from agent_repl import Agent
with Agent(**{server.options}) as agent:
    agent.ask('hello')
    assert 'numpy' not in sys.modules
    agent.ask('search')
    assert 'numpy' in sys.modules
    assert not {{'wordllama', 'huggingface_hub', 'tokenizers'}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert "- late(path): Invoices past due" in server.requests[0].last
    assert "late(path)" in server.requests[-1].last
