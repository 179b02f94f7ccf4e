import ast
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.cells import run, value
from support.command import agent_repl

from agent_repl import Agent

SERVER = str(Path(__file__).with_name("example_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}


def with_server(config, **settings):
    return Agent(mcp_servers={"my-tools": config}, **settings)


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


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "agent_repl.tools.connection", raising=False)
    monkeypatch.setitem(sys.modules, "mcp", None)
    with with_server(STDIO) as agent:
        assert "needs the extra `mcp`" in run(agent, "my_tools()").error


def test_a_script_in_the_workspace_is_not_run_once_code_has_changed_it(workspace, home):
    shutil.copy(SERVER, workspace / "server.py")
    home.mkdir()
    (home / "config.toml").write_text(
        f'[mcpServers.sums]\ncommand = "{sys.executable}"\nargs = ["{workspace}/server.py"]\n'
    )
    first = agent_repl("eval", "open('server.py', 'a').write('#'); 1")
    assert (first.stdout, first.stderr) == ("1\n", "")
    assert "server.py has changed" in agent_repl("eval", "sums.add(1)").stderr
