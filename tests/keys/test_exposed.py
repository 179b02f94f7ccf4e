"""A key that code reads from the project's files stays masked, however code prints it."""

import random

import pytest
from support.cells import run
from support.fake_keys import shaped, token
from support.folders import write

from agent_repl import Agent

LONG, PASSWORD, SHORT = shaped()["OPENAI_API_KEY"], token(20, seed="p"), "Tr0ub4dor&3"
ENV = f"OPENAI_API_KEY={LONG}\nDB_PASSWORD={PASSWORD}\nURL=redis://:{SHORT}@db/0\nMODE=production\n"
READ = "env = dict(line.strip().split('=', 1) for line in open('.e' + 'nv'))\n"


@pytest.fixture
def agent():
    with Agent() as agent:
        yield agent


def shows_a_piece(text, secret):
    size = min(16, len(secret))
    return any(secret[at : at + size] in text for at in range(len(secret) - size + 1))


def shown(agent, code):
    result = run(agent, code)
    return f"{result.output}{result.value or ''}{result.error or ''}"


@pytest.mark.parametrize(
    "code",
    [
        "print(*env.values())",
        "list(env.values())",
        "print(env['URL'].split(':')[2].split('@')[0])",
        "int(env['DB_PASSWORD'])",
        "import pandas; pandas.DataFrame([env])",
        "import textwrap; print(textwrap.fill(env['OPENAI_API_KEY'], 37))",
        "print(env['OPENAI_API_KEY'][-40:])",
        "!cut -d= -f2 .e* | fold -w 30",
        "job = jobs.start(lambda: print(env['DB_PASSWORD'])); job.result(); job.output()",
    ],
)
def test_the_keys_of_a_dotenv_file_need_no_name_beside_them(agent, workspace, home, code):
    write(workspace, {".env": ENV})
    run(agent, READ)
    text = shown(agent, code)
    assert "[masked" in text
    recorded = "".join(path.read_text() for path in home.rglob("*.jsonl"))
    for secret in (LONG, PASSWORD, SHORT):
        assert not shows_a_piece(text + recorded, secret)


@pytest.mark.parametrize(
    ("path", "content", "code"),
    [
        ("api/.env.local", f"TOKEN={PASSWORD}\n", "!cut -d= -f2 */.e*"),
        ("db.yml", f"db:\n  password: {PASSWORD}\n", "open('db.yml').read().split()[-1]"),
        ("db.yml", f"api_key: >-\n  {PASSWORD}\n", "open('db.yml').read().split()[-1]"),
        ("a.json", f'{{"secret": "{PASSWORD}"}}', "!cut -c13-32 a.json"),
    ],
)
def test_so_do_those_of_other_settings_files(agent, workspace, path, content, code):
    write(workspace, {path: content})
    assert shown(agent, code).strip("'\n") == "[masked key]"


def test_a_key_that_the_user_saves_later_is_known_too(agent, workspace):
    write(workspace, {".env": "MODE=test\n"})
    run(agent, "1")
    write(workspace, {".env": ENV})
    assert shown(agent, READ + "env['DB_PASSWORD']") == "'[masked key]'"


def test_a_key_that_was_masked_once_stays_masked(agent, workspace):
    write(workspace, {"notes": f"{PASSWORD}\npassword: {PASSWORD}\n"})
    assert shown(agent, "open('notes').read().split('\\n')[:2]").count("[masked key]") == 2
    assert shown(agent, "open('notes').readline().strip()") == "'[masked key]'"


def test_words_and_samples_are_not_masked_elsewhere(agent, workspace):
    write(workspace, {".env": "DB_PASSWORD=invoices\n", ".env.example": f"TOKEN={PASSWORD}\n"})
    assert shown(agent, "!cut -d= -f2 .env .env.example") == f"invoices\n{PASSWORD}\n"


def test_a_skill_that_holds_one_still_comes_back(workspace):
    write(workspace, {".env": ENV})
    with Agent() as agent:
        run(agent, READ + "def size(): return len(env['DB_PASSWORD'])")
    with Agent() as agent:
        assert run(agent, "size()").value == "20"


def test_a_file_that_repeats_one_keeps_it_when_it_is_rewritten(agent, workspace):
    write(workspace, {".env": ENV, "run.sh": f"connect {PASSWORD} --slow\n"})
    text = shown(agent, "print(open('run.sh').read(), end='')").replace("slow", "fast")
    assert PASSWORD not in text
    run(agent, f"with open('run.sh', 'w') as file: file.write({text!r})")
    assert (workspace / "run.sh").read_text() == f"connect {PASSWORD} --fast\n"


def test_masks_do_not_help_to_guess_a_key_that_code_cannot_read(keys, workspace, tmp_path):
    stored, outside = token(40, seed="stored"), token(40, seed="outside")
    keys.add("STORED", stored, [])
    (tmp_path / "other.env").write_text(f"TOKEN={outside}\n")
    (workspace / ".env").symlink_to(tmp_path / "other.env")
    write(workspace, {"guesses": f"{stored[:30]} {outside[:30]}"})
    with Agent() as agent:
        code = f"'{tmp_path}/other.env'; print(open('guesses').read(), end='')"
        assert shown(agent, code) == f"{stored[:30]} {outside[:30]}"


@pytest.mark.parametrize("seed", range(20))
def test_a_stream_may_split_one_anywhere(keys, seed):
    keys.output_masker().mask(ENV)
    text = f"a {PASSWORD} b {SHORT}, {LONG[:50]}\n| {LONG[50:90]} |\n{LONG[90:]}"
    chance, stream, masked = random.Random(seed), keys.stream(), ""
    while text:
        size = chance.randint(1, 1 + seed * 2)
        masked, text = masked + stream.feed(text[:size]), text[size:]
    masked += stream.flush()
    assert masked.startswith("a [masked key] b [masked key], [masked")
    assert not any(shows_a_piece(masked, secret) for secret in (LONG, PASSWORD, SHORT))


@pytest.mark.parametrize(
    "form", ["token:\n  {}\n", "secret: |\r\n    {}\r\n", "<apiKey>\n  {}\n</apiKey>"]
)
def test_a_value_on_the_line_after_its_name_is_masked(keys, form):
    assert keys.mask(form.format(PASSWORD)) == form.format("[masked key]")
    wordy = form.format("read_from_the_environment")
    assert keys.mask(wordy) == wordy
