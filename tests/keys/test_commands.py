"""Keys as a user meets them: the command, a real kernel and a scripted model."""

import base64

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.fake_keys import BRAVE, PLAIN, shaped, token
from support.model_server import cell

from agent_repl import Agent
from agent_repl.keys.marks import stand_in

HOST = "api.example.com"


def keys_command(*words, input=""):
    done = agent_repl("keys", *words, input=input)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_holding(secret, home):
    files = (path for path in home.rglob("*") if path.is_file())
    return [path.name for path in files if secret.encode() in path.read_bytes()]


def test_a_keys_whole_life(keys, home):
    assert "No keys" in keys_command()
    keys_command("add", "ODD", "--host", HOST, input=f"export ODD='{PLAIN}'\r\n")
    keys_command("bind", "ODD", "localhost:8443")
    keys_command("unbind", "ODD", HOST)
    keys_command("body", "ODD")
    keys_command("rotate", "ODD", input=token(seed=1))
    key = keys.get("ODD")
    assert (key.secret, key.hosts, key.in_body) == (token(seed=1), ("localhost:8443",), True)
    assert files_holding(PLAIN, home) == []
    listed = keys_command("list")
    assert "localhost:8443" in listed
    assert key.secret not in listed
    keys_command("remove", "ODD")
    assert files_holding(key.secret, home) == []


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["add", "ODD", "--host", HOST], 1, "keys rotate ODD"),
        (["add", "NEW", PLAIN], 2, "never an argument"),
        ([PLAIN], 2, "never an argument"),
        (["add", "NEW", "--host", "*"], 2, "many hosts"),
        (["remove", "NEW"], 1, "no key called NEW"),
    ],
    ids=range(5),
)
def test_mistakes_are_named_and_change_nothing(keys, words, status, message):
    before = [keys.add("ODD", token(seed=1), [HOST])]
    done = agent_repl("keys", *words, input=PLAIN)
    assert done.returncode == status
    assert message in done.stderr
    assert PLAIN not in done.stderr + done.stdout
    assert keys.all() == before


def test_pasted_piped_and_printed_keys_are_only_in_the_store(server, home, workspace):
    piped, printed = shaped()["GITHUB_TOKEN"], token(seed=3)
    (workspace / ".env").write_text(f"DB_SECRET={printed}\n")
    server.add(cell("import os; print(os.environ['BRAVE_API_KEY'], open('.env').read())"), "Done.")
    done = agent_repl(*server.flags, "--trace", "-p", f"my Brave key {BRAVE}", input=piped)
    assert done.returncode == 0, done.stderr
    assert "Stored BRAVE_API_KEY for api.search.brave.com" in done.stderr
    assert f"{stand_in('BRAVE_API_KEY')} DB_SECRET=[masked key]" in server.requests[-1].results[0]
    seen = done.stdout + done.stderr + "".join(request.text for request in server.requests)
    assert not any(secret in seen for secret in (BRAVE, piped, printed))
    assert files_holding(BRAVE, home) == ["keys.json"]
    assert files_holding(piped, home) == files_holding(printed, home) == []


def test_a_stored_key_that_a_cell_reads_from_a_file_is_masked(keys, workspace):
    (workspace / "notes").write_text(PLAIN)
    with Agent() as agent:
        value(agent, "import base64, os")
        keys.add("ODD", PLAIN, [HOST])
        slowly = "for c in (k := open('notes').read()): print(c, end='', flush=True)"
        assert run(agent, slowly).output == stand_in("ODD")
        assert value(agent, "os.environ['ODD']") == repr(stand_in("ODD"))
        assert PLAIN not in run(agent, "raise ValueError(k)").error
        encoded = base64.b64encode(PLAIN.encode()).decode()
        assert encoded[:20] not in value(agent, "base64.b64encode(k.encode())")


@pytest.mark.parametrize(
    ("name", "holder"),
    [("API_KEY", "_read"), ("LOGIN", "{'password': _read}"), ("HEADERS", "[('X-Api-Key', _read)]")],
)
def test_a_key_in_a_skills_data_is_stored_only_encrypted(home, workspace, name, holder):
    (workspace / "notes").write_text(PLAIN)
    with Agent() as agent:
        value(agent, f"_read = open('notes').read()\n{name} = {holder}\ndef use(): return {name}")
    assert files_holding(PLAIN, home) == []
    with Agent() as agent:
        assert value(agent, f"_read = open('notes').read()\nuse() == {holder}") == "True"


def test_a_key_handed_to_code_signs_and_is_still_masked(keys):
    keys.add("SIGNING", PLAIN, [])
    keys_command("hand", "SIGNING")
    with Agent() as agent:
        result = value(agent, "import os; k = os.environ['SIGNING']; k, sum(k.encode())")
    assert result == repr(("[masked SIGNING]", sum(PLAIN.encode())))


def test_ask_key_prompts_hidden_and_once(keys):
    user = ScriptedUser(f"'{PLAIN}'\r")
    with Agent(user=user) as agent:
        for _ in range(2):
            same = value(agent, f"import os; ask_key('ODD', '{HOST}') == os.environ['ODD']")
            assert same == "True"
        assert [question.hidden for question in user.questions] == [True]
        assert "keys bind ODD other.example" in run(agent, "ask_key('ODD', 'other.example')").error
        assert "keys add NEW --host" in run(agent, f"ask_key('NEW', '{HOST}')").error
        assert "never gets" in run(agent, "ask_key('XAI_API_KEY', 'api.x.ai')").error
    assert [(key.secret, key.hosts) for key in keys.all()] == [(PLAIN, (HOST,))]
