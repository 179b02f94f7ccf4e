"""A file that is read masked and written again keeps its keys."""

import json

import pytest
from support.cells import run, value
from support.fake_keys import BRAVE, PLAIN, private_key, token
from support.model_server import cell

from agent_repl import Agent
from agent_repl.keys.marks import stand_in
from agent_repl.keys.restoring import restore

A, B = token(seed="a"), token(seed="b")
MASK = "[masked key]"
ENV = f"DEBUG=0\nA_TOKEN={A}\nURL=postgres://app:p%40ss{B}@db/x\nB={BRAVE}\nODD={PLAIN}\n"


@pytest.mark.parametrize("settings", [{}, {"sandbox": "restricted"}, {"checkpoints": False}])
def test_one_line_changes_and_the_others_keep_their_keys(keys, workspace, settings):
    keys.add("ODD", PLAIN, [])
    (env := workspace / ".env").write_text(ENV)
    env.chmod(0o600)
    with Agent(**settings) as agent:
        shown = run(agent, "print(open('.env').read(), end='')").output
        assert not any(secret in shown for secret in (A, B, BRAVE, PLAIN))
        changed = shown.replace("DEBUG=0", "DEBUG=1")
        result = run(agent, f"with open('.env', 'w') as file: file.write({changed!r})")
    assert result.notes == [".env keeps its real keys where this cell wrote their masks."]
    assert env.read_text() == ENV.replace("DEBUG=0", "DEBUG=1")
    assert env.stat().st_mode & 0o777 == 0o600


def test_the_model_rewrites_a_file_by_a_computed_name_and_it_can_be_undone(server, workspace):
    (workspace / "app").mkdir()
    (env := workspace / "app/.env").write_text(f"A_TOKEN={A}\nN=1\n")
    write = f"open('draft', 'w').write('A_TOKEN={MASK}\\nN=2\\n')"
    server.add(cell(f"import glob, os; {write}; os.replace('draft', glob.glob('*/.e*')[0])"), "Ok.")
    with Agent(base_url=server.url, model="m") as agent:
        agent.ask("set N to 2")
        assert env.read_text() == f"A_TOKEN={A}\nN=2\n"
        agent.undo()
    assert env.read_text() == f"A_TOKEN={A}\nN=1\n"
    assert not any(A in request.text for request in server.requests)


def test_no_key_is_written_that_was_not_in_that_file(keys, workspace):
    keys.add("ODD", PLAIN, [])
    (workspace / ".env").write_text(f"A_TOKEN={A}\n")
    text = f"A_TOKEN={stand_in('ODD')}\nB=[masked ODD]\n"
    with Agent() as agent:
        value(agent, f"open('.env').read(); open('.env.example', 'w').write('A_TOKEN={MASK}')")
        result = run(agent, f"open('.env', 'w').write({text!r})")
    assert (workspace / ".env.example").read_text() == f"A_TOKEN={MASK}"
    assert (workspace / ".env").read_text() == text
    assert "over a real key in .env" in result.notes[0]


SECTIONS = "dev:\n  host: {}\n  password: {}\n", "prod:\n  host: {}\n  password: {}\n"
DEV, PROD = SECTIONS[0].format("a", A), SECTIONS[1].format("b", B)
USERS = [{"user": "ann", "token": A}, {"user": "bob", "token": B}]


@pytest.mark.parametrize(
    ("old", "wanted"),
    [
        (f"A_TOKEN={A}\nB_TOKEN={B}\n", f'export B_TOKEN="{B}"\r\nNEW=1\r\nA_TOKEN={A}'),
        (f"X=1\nDB_PASS={A}\nY=2\n", f"X=1\nDB_PASSWORD={A}\nY=2\n"),
        (f"# A_TOKEN={A}\nA_TOKEN={B}\n", f"A_TOKEN={B}\n"),
        (f"U=mysql://app:{A}@old/db\n", f"U=mysql://app:{A}@new:3307/db\n"),
        (DEV + PROD, PROD + DEV),
        (DEV + PROD, SECTIONS[1].format("a", B)),
        (f"[a]\ntoken = {A}\n[b]\ntoken = {B}\n", f"[b]\nx = 1\ntoken = {B}\n"),
        (json.dumps(USERS), json.dumps(USERS[::-1], indent=2)),
        (f"N=1\nKEY='{private_key()}'\n", f"N=2\nKEY='{private_key()}'\n"),
        (f"db.test:5432:*:app:{A}\n", f"db.test:5433:*:app:{A}\n"),
        (f"A_TOKEN={A}\n", f"A_TOKEN={A}\nB_TOKEN={MASK}\n"),
        (f"A_TOKEN={A}\nB_TOKEN={MASK}\n", f"B_TOKEN={MASK}\nA_TOKEN={A}\n"),
    ],
    ids=range(12),
)
def test_each_key_returns_to_its_own_place(keys, old, wanted):
    written = keys.mask(wanted)
    assert A not in written and B not in written and written != wanted
    assert restore(old, written, keys.masker()) == wanted


def test_a_mask_that_could_be_either_of_two_keys_is_left(keys):
    assert restore(DEV + PROD, f"test:\n  password: {MASK}", keys.masker()).endswith(MASK)
