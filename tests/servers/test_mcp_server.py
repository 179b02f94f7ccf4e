"""`agent-repl mcp`, through the official SDK's client."""

import asyncio
import json
import os
import subprocess
import sys
import time

import pytest
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from support.command import AGENT_REPL, agent_repl, with_constants
from support.fake_keys import token
from support.library import files_holding
from support.web_server import WebServer

SKILL = (
    'def to_fahrenheit(c):\n    """Convert a temperature from Celsius."""\n    return c * 1.8 + 32'
)


def using(work, *flags, command=AGENT_REPL, **options):
    async def main():
        program = StdioServerParameters(command=command, args=["mcp", *flags], env=os.environ)
        async with Client(stdio_client(program, sys.__stderr__), **options) as client:
            await work(client)

    asyncio.run(main())


async def text_of(client, code, **more):
    return (await client.call_tool("python_eval", {"code": code, **more})).content[0].text


def fetching(web):
    return f"import urllib.request\nurllib.request.urlopen({web.url!r}).status"


def test_cells_run_in_the_sandbox_and_their_skills_last(tmp_path, workspace):
    (tmp_path / "user" / "diary").write_text("private")
    (tmp_path / "noisy.py").write_text("def noisy():\n    print('stray')\n    return 7")

    async def first(client):
        assert "to_fahrenheit: new" in await text_of(client, SKILL)
        assert "a.txt (new)" in await text_of(client, "open('a.txt', 'w').write('a')")
        assert await text_of(client, "noisy()") == "7"
        assert "private" not in await text_of(client, f"open('{tmp_path}/user/diary').read()")
        for arguments in ({"code": "1 / 0"}, {"code": 5}, {}, {"code": "1", "timeout": -1}):
            assert (await client.call_tool("python_eval", arguments)).is_error
        drawing = "from PIL import Image\nshow(Image.new('RGB', (9, 9)))"
        assert (await client.call_tool("python_eval", {"code": drawing})).content[1].type == "image"
        sums = await asyncio.gather(*(text_of(client, f"{n} + 1") for n in range(3)))
        assert sums == ["1", "2", "3"]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(text_of(client, "kept = 5\nimport time\ntime.sleep(600)"), 3)
        assert await text_of(client, "kept") == "5"

    async def second(client):
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == ["python_eval", "search_skills"]
        assert "to_fahrenheit(c)" in tools[0].description
        found = await client.call_tool("search_skills", {"query": "convert temperature"})
        assert "to_fahrenheit(c)" in found.content[0].text
        assert await text_of(client, "to_fahrenheit(100)") == "212.0"

    using(first, "--tools", str(tmp_path / "noisy.py"))
    assert (workspace / "a.txt").read_text() == "a"
    using(second)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_questions_are_elicited_and_the_cell_runs_once(mode):
    asked, replies = [], [types.ElicitResult(action="decline")]

    async def elicit(_context, form):
        asked.append(form.message)
        agreed = types.ElicitResult(action="accept", content={"answer": "yes"})
        return replies.pop() if replies else agreed

    async def work(client):
        await text_of(client, "runs = []")
        await text_of(client, f"runs.append(1)\n{fetching(web)}")
        assert not web.requests
        assert await text_of(client, f"runs.append(2)\n{fetching(web)}, runs") == "(200, [1, 2])"
        assert "agent-repl keys add" in await text_of(client, "ask_key('A_KEY', 'a.example')")

    with WebServer() as web:
        using(work, mode=mode, elicitation_callback=elicit)
    assert ["Let code connect" in text for text in asked] == [True, True]


def test_a_question_that_the_client_drops_holds_up_no_later_call(tmp_path):
    async def elicit(_context, _form):
        first.cancel()
        await asyncio.Event().wait()

    async def work(client):
        nonlocal first
        first = asyncio.create_task(text_of(client, fetching(web)))
        await asyncio.wait([first])
        assert await text_of(client, "1 + 1") == "2"

    first = None
    command = with_constants(tmp_path, servers__mcp_server__ANSWER_TIME_WITH_QUEUE=0.1)
    with WebServer() as web:
        using(work, command=command, elicitation_callback=elicit)
    assert not web.requests


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_a_second_call_does_not_refuse_the_question_of_the_first(mode):
    asked = asyncio.Event()

    async def elicit(_context, _form):
        asked.set()
        await asyncio.sleep(1)
        return types.ElicitResult(action="accept", content={"answer": "yes"})

    async def work(client):
        first = asyncio.create_task(text_of(client, fetching(web)))
        await asked.wait()
        assert await asyncio.gather(first, text_of(client, "1 + 1")) == ["200", "2"]

    with WebServer() as web:
        using(work, mode=mode, elicitation_callback=elicit)


def test_a_slow_cells_end_withdraws_its_question():
    async def elicit(_context, form):
        asked.append(form.message)
        await asyncio.Event().wait()

    async def work(client):
        slow = text_of(client, "import time\ntime.sleep(1.5)\n7", timeout=0.2)
        assert await asyncio.wait_for(slow, 30) == "7"

    asked = []
    using(work, mode="legacy", elicitation_callback=elicit)
    assert "Wait for it?" in asked[0]


def test_a_later_call_brings_the_news_of_a_job():
    async def work(client):
        told = await text_of(client, "jobs.start('echo built; exit 3')")
        for _try in range(40):
            if "What it printed" not in told:
                told = await text_of(client, "import time; time.sleep(0.1)")
        assert "[What it printed:]\nbuilt" in told

    using(work)


@pytest.mark.parametrize("ending", ["close", "terminate"])
def test_a_client_that_leaves_in_mid_cell_leaves_a_turn_to_undo(ending, workspace):
    code = "open('a.txt', 'w').write('a')\nimport time\ntime.sleep(600)"
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    call = {"name": "python_eval", "arguments": {"code": code}}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([AGENT_REPL, "mcp"], text=True, **pipes) as process:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        send(id=1, method="initialize", params=hello)
        process.stdout.readline()
        send(method="notifications/initialized")
        send(id=2, method="tools/call", params=call)
        while not (workspace / "a.txt").exists() and process.poll() is None:
            time.sleep(0.05)
        process.stdout.close()
        if ending == "close":
            send(id=3, method="ping")  # its answer finds no reader
            process.stdin.close()
        else:
            process.terminate()
        process.wait(30)
        assert not (said := process.stderr.read()), said
    assert agent_repl("undo", "--yes").stderr == ""
    assert not (workspace / "a.txt").exists()


def test_a_call_can_be_undone_from_the_shell(workspace):
    using(lambda client: text_of(client, "open('a.txt', 'w').write('a')"))
    assert (workspace / "a.txt").exists()
    assert agent_repl("undo", "--yes").stderr == ""
    assert not (workspace / "a.txt").exists()


def test_a_stored_key_works_and_other_hosts_are_refused_with_nobody_to_ask(home):
    secret = token()

    async def work(client):
        assert "SHOP_KEY" in (await client.list_tools()).tools[0].description
        for key in ("os.environ['SHOP_KEY']", repr(secret)):
            request = f"Request({shop.url!r}, headers={{'X-Key': {key}}})"
            code = f"import os\nfrom urllib.request import *\nurlopen({request}).read()"
            assert secret not in await text_of(client, code)
        # Typed by the user, this key would be stored, and its host allowed.
        keyed = f"{other.url}/?api_key={token(seed=1)}"
        assert "allow" in await text_of(client, f"urlopen({keyed!r})")

    with WebServer() as shop, WebServer() as other:
        agent_repl("keys", "add", "SHOP_KEY", "--host", shop.url.partition("//")[2], input=secret)
        using(work)
    assert [secret in str(request) for request in shop.requests] == [True, True]
    assert not other.requests
    assert len(files_holding(home, secret)) == 1


def test_a_call_has_the_time_that_it_asks_for():
    async def work(client):
        assert "after 0.2 s" in await text_of(client, "import time; time.sleep(9)", timeout=0.2)

    using(work, "--timeout", "60")


def test_approval_holds_for_another_agents_cells():
    async def work(client):
        assert "did not approve" in await text_of(client, "1")

    using(work, "--approve")


@pytest.mark.parametrize("command", ["mcp", "acp"])
@pytest.mark.parametrize("ending", ["close", "terminate"])
def test_a_server_survives_a_bad_line_and_ends_when_told(command, ending):
    hello = {"protocolVersion": 1 if command == "acp" else "2025-06-18", "capabilities": {}}
    hello["clientInfo"] = {"name": "test", "version": "1"}
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([AGENT_REPL, command], text=True, **pipes) as process:
        print(f"not json\n{json.dumps(request)}", file=process.stdin, flush=True)
        answer = next(it for it in map(json.loads, process.stdout) if it.get("id") == 1)
        assert "agent-repl" in str(answer["result"])
        (process.stdin.close if ending == "close" else process.terminate)()
        assert process.wait(60) == (0 if ending == "close" else 143)


def test_other_commands_load_neither_protocol(server):
    def loaded(*words, **options):
        ran = agent_repl(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, **options)
        names = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
        assert (ran.returncode, "msgspec" in names) == (0, True)
        return names & {"mcp", "acp", "agent_repl.servers", "agent_repl.tools"}

    server.add("Hello.", "Hello.")
    assert not loaded("eval", "1") | loaded("-p", "Hi.", *server.flags)
    agent_repl("mcp", "add", "unused", '{"command": "x"}')
    assert loaded("-p", "Hi.", *server.flags) == {"agent_repl.tools"}
