"""What a release stored opens, whole, in every later one.

Run this file to write `schema.json` anew, and a sample of the current format if there is none:
`PYTHONPATH=tests python tests/project/test_stored_data.py`.
"""

import json
import shutil
import tempfile
from pathlib import Path

import jsonschema
import msgspec
import pytest
from support.cells import run, value
from support.model_server import ModelServer, cell

from agent_repl import Agent
from agent_repl.encryption import SECRET_FILE
from agent_repl.memory.format import VERSION, AnyRecord, Conversation, read_transcript

MEMORY = Path(__file__).parents[2] / "memory"
SAMPLES = [MEMORY / f"v{version}" for version in range(1, VERSION + 1)]

OWN_CELLS = [
    'import re\nWORD = re.compile(r"\\w+")\ndef words(text):\n    return WORD.findall(text)',
    "from dataclasses import dataclass\n@dataclass\nclass Point:\n    x: int\n    y: int",
    "HANDLERS = {}\ndef handler(function):\n    HANDLERS[function.__name__] = function\n"
    "    return function\n@handler\ndef greet(name):\n    return f'Hello, {name}'\n"
    "def dispatch(name, *args):\n    return HANDLERS[name](*args)",
    "issued = 0\ndef ticket():\n    global issued\n    issued += 1\n    return issued\n"
    "ticket(), ticket()",
    "route = [Point(0, 0)]\nplans = {'main': route}\nblob = bytes(range(256)) * 4000",
    "import sqlite3\ndb = sqlite3.connect(':memory:')\n"
    "db.executescript('create table t(x); insert into t values (7)')",
]


def current_schema():
    return msgspec.json.schema(Conversation | AnyRecord)


def without_prose(schema):
    if isinstance(schema, dict):
        return {key: without_prose(part) for key, part in schema.items() if key != "description"}
    return sorted(map(without_prose, schema), key=str) if isinstance(schema, list) else schema


def unpack(sample, home):
    shutil.copytree(sample, home, ignore=shutil.ignore_patterns("*.jsonl"))
    shutil.copytree(sample, home / "memory", ignore=shutil.ignore_patterns("values", SECRET_FILE))


def test_the_schema_describes_the_records():
    published = json.loads((MEMORY / "schema.json").read_text())
    assert without_prose(published) == without_prose(current_schema()), "run this file with python"


def test_the_newest_sample_fits_the_schema():
    validator = jsonschema.Draft202012Validator(json.loads((MEMORY / "schema.json").read_text()))
    lines = [
        line for path in SAMPLES[-1].glob("*.jsonl") for line in path.read_bytes().splitlines()
    ]
    assert lines
    for line in lines:
        validator.validate(json.loads(line))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_frozen_store_opens_whole(sample, home, server):
    unpack(sample, home)
    stored = [read_transcript(path) for path in home.glob("memory/*.jsonl")]
    assert [contents.damaged_lines for contents in stored] == [[], []]
    [chat] = [contents.header.id for contents in stored if contents.header.kind == "repl"]

    with Agent(project="sample") as agent:
        assert value(agent, "convert(10, 'EUR')") == "11.0"
        assert value(agent, "words('to be'), Point(1, 2)") == "(['to', 'be'], Point(x=1, y=2))"
        assert value(agent, "dispatch('greet', 'Ada')") == "'Hello, Ada'"
        assert value(agent, "ticket(), ticket()") == "(3, 4)"
        assert "NameError" in run(agent, "taken_back").error

    server.add("Ada.")
    with Agent(**server.options, resume=chat) as agent:
        assert agent.ask("What is my name?") == "Ada."
    assert "My name is Ada" in server.requests[0].text


@pytest.mark.parametrize("sample", SAMPLES[1:], ids=lambda sample: sample.name)
def test_frozen_variables_come_back(sample, home):
    unpack(sample, home)
    with Agent(project="sample", kind="eval", resume=True) as agent:
        assert value(agent, "route, plans['main'] is route") == "([Point(x=0, y=0)], True)"
        assert value(agent, "blob == bytes(range(256)) * 4000") == "True"
        assert value(agent, "db.execute('select x from t').fetchall()") == "[(7,)]"


def freeze(sample):
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        home, workspace = Path(folder, "home"), Path(folder, "workspace")
        workspace.mkdir()
        settings = {"home": home, "workspace": workspace, "project": "sample", "discover": False}
        convert = "RATES = {}\ndef convert(amount, currency):\n    return amount * RATES[currency]"
        server.add("Hello, Ada.", cell(convert, "RATES['EUR'] = 1.1", "1 / 0"), "About $110.")
        server.add(cell("def taken_back():\n    pass"), "Defined.")
        with Agent(**server.options, **settings, kind="repl") as agent:
            for text in ("My name is Ada.", "What are 100 euros?", "Define an empty function."):
                agent.ask(text)
            agent.undo()
        with Agent(**settings, kind="eval") as agent:
            for code in OWN_CELLS:
                value(agent, code)
        shutil.copytree(home / "memory", sample)
        for part in ("values/names", "values/blocks"):
            shutil.copytree(home / part, sample / part)
        shutil.copy(home / SECRET_FILE, sample)


if __name__ == "__main__":
    (MEMORY / "schema.json").write_text(json.dumps(current_schema(), indent=1) + "\n")
    if not SAMPLES[-1].exists():
        freeze(SAMPLES[-1])
