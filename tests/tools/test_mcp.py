import ast
import json
import os
import shutil
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.cells import ScriptedUser, run, value
from support.command import agent_repl
from support.fake_keys import token
from support.library import files_holding
from support.web_server import Reply, as_users_proxy

from agent_repl import Agent
from agent_repl.errors import Failure, UsageError
from agent_repl.events import Notice
from agent_repl.tools.saved_servers import SavedServers, pasted_entries
from agent_repl.tools.server_config import ServerConfig, expanded, parse_entry

SERVER = str(Path(__file__).with_name("example_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}


def with_server(config, **settings):
    return Agent(mcp_servers={"my-tools": config}, **settings)


@contextmanager
def serving(kind):
    with subprocess.Popen([sys.executable, SERVER, kind], stdout=subprocess.PIPE) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


def test_tools_are_listed_and_called_like_functions():
    with with_server(STDIO) as agent:
        listing = run(agent, "print(my_tools())").output
        assert "my_tools.add(a: int, b: int = 1)\n    Add two numbers." in listing
        assert "my_tools.get_weather(city: str, unit: 'C' | 'F' = 'C')" in listing
        assert value(agent, "my_tools.add(2, b=3) + my_tools.add(a=1)") == "7"
        assert value(agent, "my_tools.get_weather('Oslo')['degrees']") == "21.5"
        assert "not today" in run(agent, "my_tools.refuse()").error
        assert "It has: add, get_weather" in run(agent, "my_tools.sum()").error
        assert "it has no argument c" in run(agent, "my_tools.add(1, c=2)").error

        agent.change_settings(timeout=0.3)
        assert run(agent, "my_tools.wait()").status == "timeout"
        agent.change_settings(timeout=60)
        assert "out of cheese" in run(agent, "my_tools.crash()").error
        assert value(agent, "my_tools.add(1)") == "2"


def test_a_server_gets_only_its_own_variables_and_stops_with_the_agent(workspace, monkeypatch):
    monkeypatch.setenv("COLOUR", "blue")
    token = "q8Zr" + "plain7" + "Xw42mK"
    env = {"SHADE": "${COLOUR}", "SIZE": "${UNSET:-big}", "SHOP_TOKEN": token, "COPY": token}
    with with_server(STDIO | {"env": env}) as agent:
        about = ast.literal_eval(value(agent, "my_tools.about()"))
    assert (about["SHADE"], about["SIZE"], about.get("COLOUR")) == ("blue", "big", None)
    assert token not in str(about)
    assert about["cwd"] != str(workspace)
    with pytest.raises(ProcessLookupError):
        os.kill(int(about["pid"]), 0)


@pytest.mark.parametrize(("kind", "path"), [("http", "mcp"), ("sse", "sse")])
def test_over_http_with_headers(kind, path):
    with subprocess.Popen([sys.executable, SERVER, kind], stdout=subprocess.PIPE) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/{path}"
            with with_server({"url": url, "type": kind, "headers": {"X-Team": "red"}}) as agent:
                assert value(agent, "my_tools.add(2), my_tools.header('x-team')") == "(3, 'red')"
                process.kill()
                process.wait()
                assert "The MCP server my-tools" in run(agent, "my_tools.add(2)").error
        finally:
            process.kill()


def test_no_server_starts_before_its_first_use(server, tmp_path):
    server.add("Hello.")
    config = {"command": "touch", "args": [str(tmp_path / "started")]}
    with with_server(config, **server.options) as agent:
        agent.ask("hi")
        value(agent, "1")
    assert "print(my_tools()) lists its tools" in server.requests[0].system
    assert len(server.requests[0].body["tools"]) == 1
    assert not (tmp_path / "started").exists()


def test_a_server_that_cannot_start_says_why():
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        servers = {
            "missing": {"command": "no-such-program"},
            "broken": {"command": "sh", "args": ["-c", "echo bad flag >&2"]},
            "away": {"url": f"http://127.0.0.1:{unserved.getsockname()[1]}/mcp"},
            "unset": {"command": "true", "env": {"A": "${NOT_SET}"}},
        }
        with Agent(mcp_servers=servers) as agent:
            assert "no-such-program" in run(agent, "missing()").error
            assert "bad flag" in run(agent, "broken()").error
            assert "The MCP server away did not start" in run(agent, "away()").error
            assert "${NOT_SET}, which is not set" in run(agent, "unset()").error


def test_a_script_in_the_workspace_is_not_run_once_code_has_changed_it(workspace, home):
    shutil.copy(SERVER, workspace / "server.py")
    home.mkdir()
    (home / "config.toml").write_text(
        f'[mcpServers.sums]\ncommand = "{sys.executable}"\nargs = ["{workspace}/server.py"]\n'
    )
    first = agent_repl("eval", "open('server.py', 'a').write('#'); 1")
    assert (first.stdout, first.stderr) == ("1\n", "")
    assert "server.py has changed" in agent_repl("eval", "sums.add(1)").stderr


def test_every_part_of_a_result_arrives_and_an_import_hides_no_server():
    with Agent(mcp_servers={"time": STDIO}) as agent:
        assert value(agent, "time.add(1)") == "2"
        assert value(agent, "import time\ntime_mcp.add(2), time.time() > 0") == "(3, True)"
        assert value(agent, "time_mcp.drawing()") == "['A dot.', '<svg/>']"
        counted = run(agent, "time_mcp.count()['rows']")
        assert (counted.value, counted.output) == ("3", "Only the first page.\n")
        assert run(agent, "time_mcp.get_weather('Oslo'), time_mcp.add(1)").output == ""


def test_an_expired_session_is_opened_again_and_the_call_runs_once():
    with serving("sessions") as url, with_server({"url": url}) as agent:
        assert value(agent, "[my_tools.expire() for _ in range(3)]") == "[1, 2, 3]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"mcpServers": {"a": {"type": "local", "command": "x", "tools": ["*"]}}}', {}),
        ('{"mcp": {"a": {"command": ["x", "-p", 80], "enabled": true}}}', {"args": ["-p", "80"]}),
        ('"a": {"command": "x", "env": {"N": 1, "B": true},},', {"env": {"N": "1", "B": "true"}}),
        ('```json\n{"mcp": {"servers": {"a": {"command": "x"}}}} // done\n```', {}),
        ('{"a": {"type": "streamableHttp", "url": "https://h/,}"}}', {"url": "https://h/,}"}),
        ('{"servers": {"a": {"httpUrl": "https://h/mcp"}}}', {"url": "https://h/mcp"}),
        ('{"mcpServers": {"a": {"command": "x"}, "url": {}}}', {}),
        ('{"a": {"serverUrl": "https://h/sse"}}', {"url": "https://h/sse", "type": "sse"}),
        ('Add {this}:\n\n```json title="m"\n{"a": {"command": "x"}}\n```\nThen restart.', {}),
        ('```sh\nnpm i x\n```\n1. Add:\n\n   ~~~\n   {"a": {"command": "x"}}\n   ~~~', {}),
        ('`{"a":\xa0{"command": "x", "args": ["\xa0#..."]}}`', {"args": ["\xa0#..."]}),
        ('{\n ...,\n "mcpServers": {"a": {"command": "x"}, # the "a\n ...\n}}', {}),
        ('{"name": "a", "command": "x"}', {}),
        ('{"context_servers": {"a": {"command": {"path": "x", "args": ["y"]}}}}', {"args": ["y"]}),
        ('{"a": {"transport": {"type": "http", "url": "https://h/"}}}', {"url": "https://h/"}),
    ],
)
def test_json_is_read_as_manuals_give_it(text, expected):
    (name, entry), *_others = pasted_entries(text).items()
    command = None if "url" in expected else "x"
    assert (name, parse_entry(name, entry)) == ("a", ServerConfig(command=command, **expected))


@pytest.mark.parametrize(
    "text",
    ["", "[1]", "{", "[" * 10**5, '{"command": "x"}', "/*" * 10**5, '"\\' * 10**6, r'{"\ud800":1}'],
    ids=len,
)
def test_what_names_no_server_is_refused(text):
    with pytest.raises(UsageError, match=r"not JSON|no server|no name"):
        pasted_entries(text)


def test_a_bare_entry_that_is_wrong_says_why():
    with pytest.raises(Failure, match="must start with https"):
        parse_entry("a", pasted_entries('{"url": "h.example", "type": "http"}', "a")["a"])


def test_keys_and_placeholders_are_told_from_other_values(home, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "from the shell")
    keys = {
        "SHOP": token(seed=1),
        "FLAG": f"--key={token(seed=2)}",
        "DB_PASSWORD": "correct horse battery",
    }
    plain = {
        "SHEET_ID": token(seed=3),
        "COMMIT": "9f2c4e71b0a35d68" * 2,
        "PACKAGE": "mcp-server-sequential-thinking",
        "FOLDER": f"/opt/{token(seed=4)}",
    }
    others = {"A_KEY": f"${{UNSET:-{token(seed=5)}}}", "B_KEY": "$SHOP_KEY"}
    blanks = ["xoxb-your-bot-token", "your api key here", "API_KEY_HERE", "sk-...", "ghp_xxxxxxxx"]
    blanks += ["[API_KEY]", "{{API_KEY}}"]
    with Agent() as agent:
        saved = SavedServers(home, agent.session.keys)

        def added(env):
            saved.add("a", {"command": "x", "env": env})
            return saved.entries()["a"]["env"]

        env = added(keys | plain | others)
        assert {name: expanded("a", env[name], agent.session.keys) for name in env} == (
            keys | plain | {"A_KEY": token(seed=5), "B_KEY": "from the shell"}
        )
        assert plain.items() <= env.items()
        assert not any(it in str(env) for it in ["battery", *(token(seed=n) for n in (1, 2, 5))])
        for blank in blanks:
            assert added({"TOKEN": blank}) == {"TOKEN": "${key:MCP_A_TOKEN}"}, blank


def test_pasted_servers_work_and_their_keys_are_stored(home, tmp_path, monkeypatch):
    shutil.copy(SERVER, tmp_path / "user")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    secrets = [token(seed=seed) for seed in range(5)]
    local = {"command": sys.executable, "args": ["~/example_server.py"]}
    servers = {
        "bad": {"args": "x"},
        "shop": local | {"env": {"SHOP_TOKEN": secrets[0]}},
        "flag": {"command": "x", "args": ["--api-key", secrets[1]]},
        "far": {
            "url": f"https://h.example/{secrets[4]}/mcp?api_key={secrets[2]}",
            "headers": {"Authorization": f"Bearer {secrets[3]}"},
        },
        "blank": local | {"env": {"TOKEN": "<YOUR_TOKEN>"}},
    }
    added = agent_repl("mcp", "add", input=json.dumps({"mcpServers": servers}))
    assert (added.returncode, added.stdout.count("Added")) == (1, 4)
    assert "mcpServers.bad" in added.stderr
    for secret in secrets:
        assert [Path(path).name for path in files_holding(home, secret)] == ["keys.json"]

    with Agent(mcp_servers={"wrong": {"url": 5}}) as agent:
        notices = [it.text for it in agent.eval("1") if isinstance(it, Notice)]
        assert any("mcpServers.wrong" in text for text in notices)
        about = ast.literal_eval(value(agent, "shop.about()"))
        assert about["HTTPS_PROXY"] == "http://127.0.0.1:9"
        assert secrets[0] not in str(about)
        assert value(agent, "shop.reversed_variable('SHOP_TOKEN')[:9]") == repr(secrets[0][:-10:-1])
        assert "agent-repl keys add MCP_BLANK_TOKEN" in run(agent, "blank()").error

    assert agent_repl("mcp", "remove", "shop").returncode == 0
    assert not files_holding(home, secrets[0])
    listed = agent_repl("mcp", "list").stdout
    assert "flag" in listed and "shop" not in listed


def test_a_remote_server_is_reached_through_the_users_proxy(monkeypatch, tmp_path):
    servers = {"far": {"url": "https://tools.example/mcp"}}
    with as_users_proxy(monkeypatch, tmp_path) as proxy, Agent(mcp_servers=servers) as agent:
        proxy.routes["/mcp"] = Reply(b"", status=500)
        assert "HTTP 500" in run(agent, "far()").error
        assert any(it.method == "POST" and it.path == "/mcp" for it in proxy.requests)


def test_signing_in_lasts_and_its_tokens_are_renewed_and_masked(home, tmp_path, monkeypatch):
    browser = tmp_path / "browser"
    browser.write_text(
        f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])"
    )
    browser.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(browser))
    monkeypatch.setattr("webbrowser._tryorder", None)
    with serving("oauth") as url:
        assert agent_repl("mcp", "add", "desk", json.dumps({"url": url})).returncode == 0
        with Agent(user=ScriptedUser(None, "yes")) as agent:
            assert "agent-repl mcp login desk" in run(agent, "desk.add(1)").error
            assert value(agent, "desk.add(1)") == "2"
        with Agent() as agent:
            assert "plain-word" not in value(agent, "desk.header('authorization')[7:]")
            for _renewal in range(2):  # each refresh token works once
                urllib.request.urlopen(url.replace("/mcp", "/revoke?access=1")).close()
                header = value(agent, "desk.header('authorization')")
                assert "Bearer" in header and "plain-word" not in header
        (kept,) = files_holding(home, "plain-word")
        assert Path(kept).stat().st_mode & 0o077 == 0

        assert agent_repl("mcp", "logout", "desk").returncode == 0
        assert not files_holding(home, "plain-word")
        assert "Signed in to desk" in agent_repl("mcp", "login", "desk").stdout
        assert files_holding(home, "plain-word")

        with Agent(user=ScriptedUser(None, "yes")) as agent:
            assert value(agent, "desk.add(1)") == "2"
            urllib.request.urlopen(url.replace("/mcp", "/revoke?access=1&refresh=1")).close()
            assert "agent-repl mcp login desk" in run(agent, "desk.add(1)").error
            assert value(agent, "desk.add(1)") == "2"
