"""`agent-repl acp`, through the official SDK's client and through acpx."""

import asyncio
import base64
import io
import os
import subprocess
import sys
from pathlib import Path

import acp
import pytest
from acp import schema
from PIL import Image
from support.command import AGENT_REPL, with_constants
from support.fake_keys import token
from support.library import files_holding
from support.model_server import Reply, Stall, cell, error
from support.package_index import Index
from support.web_server import WebServer

ACPX = os.environ.get("AGENT_REPL_TEST_ACPX")  # a folder with acpx and Node 22
EXAMPLE_SERVER = str(Path(__file__).parents[1] / "tools" / "example_server.py")


class Editor:
    """Keeps what it is sent. It picks the first option of each kind in `picks`, then waits."""

    def __init__(self, *picks):
        self.picks = list(picks)
        self.updates = []
        self.questions = []

    async def session_update(self, session_id, update, **_rest):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_rest):
        self.questions.append(tool_call.title)
        if not self.picks:
            await asyncio.Event().wait()
        kind = self.picks.pop(0)
        chosen = next(option.option_id for option in options if option.kind == kind)
        outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen)
        return schema.RequestPermissionResponse(outcome=outcome)

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(getattr(update.content, "text", "") for update in self.of(kind))

    async def say(self, *blocks):
        blocks = [schema.TextContentBlock(text=it) if isinstance(it, str) else it for it in blocks]
        return (await self.agent.prompt(session_id=self.session, prompt=blocks)).stop_reason

    async def cancel_when(self, condition, message, delay=0):
        turn = asyncio.create_task(self.say(message))
        while not (condition() or turn.done()):
            await asyncio.sleep(0.02)
        await asyncio.sleep(delay)
        await self.agent.cancel(session_id=self.session)
        return await turn

    def run(self, work, *flags, servers=(), load=None, program=AGENT_REPL):
        async def main():
            options = {"env": os.environ, "cwd": "/", "transport_kwargs": {"stderr": None}}
            async with acp.spawn_agent_process(self, program, "acp", *flags, **options) as it:
                self.agent, place = it[0], {"cwd": os.getcwd(), "mcp_servers": list(servers)}
                await self.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
                if load:
                    await self.agent.load_session(session_id=load, **place)
                self.session = load or (await self.agent.new_session(**place)).session_id
                await work(self)

        asyncio.run(main())
        return self


def test_a_bug_is_mended_and_the_conversation_loads_again(server, workspace, tmp_path):
    source = workspace / "my sums.py"
    source.write_text("def total(xs):\n    return sum(xs[1:])\n")
    mend = (
        "from pathlib import Path\nfile = Path('my sums.py')\n"
        "file.write_text(file.read_text().replace('xs[1:]', 'xs'))\n"
        "print('```', noisy())\nanswer = 42"
    )
    (tmp_path / "noisy.py").write_text("def noisy():\n    print('stray', flush=True)\n    return 7")
    server.add(Reply("Looking.", (mend, "1 / 0"), "An off-by-one.", piece=4), "Mended.")
    picture = io.BytesIO()
    Image.new("RGB", (9, 9)).save(picture, "png")

    async def first(editor):
        link = schema.ResourceContentBlock(name="my sums.py", uri=source.as_uri())
        unsaved = schema.EmbeddedResourceContentBlock(
            resource=schema.TextResourceContents(uri="file:///notes.md", text="Not saved.")
        )
        image = schema.ImageContentBlock(
            data=base64.b64encode(picture.getvalue()).decode(), mime_type="image/png"
        )
        assert await editor.say("Mend ", link, unsaved, image) == "end_turn"
        (listed,) = (await editor.agent.list_sessions(cwd=str(workspace))).sessions
        assert listed.session_id == editor.session

    editor = Editor().run(first, *server.flags, "--tools", str(tmp_path / "noisy.py"))
    assert all(it in server.requests[0].text for it in ("xs[1:]", "Not saved.", "data:image/png"))
    assert editor.text("agent_thought_chunk") == "An off-by-one."
    assert editor.text() == "Looking.Mended."
    done, failed = (
        it for it in editor.of("tool_call_update") if it.status in ("completed", "failed")
    )
    assert (done.status, done.content[1].content.text) == ("completed", "````\n``` 7\n````")
    assert "ZeroDivisionError" in failed.content[1].content.text
    (diff,) = editor.of("tool_call")[-1].content
    assert (diff.path, diff.new_text) == (str(source), "def total(xs):\n    return sum(xs)\n")
    assert "xs[1:]" in diff.old_text

    server.add(cell("answer + 1"), "Done.")
    again = Editor().run(lambda it: it.say("Go on."), *server.flags, load=editor.session)
    assert again.text("user_message_chunk").startswith(f"Mend {source}")
    assert again.text().startswith("Looking.Mended.")
    assert again.of("tool_call")[0].raw_input == {"code": mend}
    assert server.requests[-1].results[-1] == "43"


def test_a_turn_is_undone_and_redone(server, workspace):
    server.add(cell("open('a.txt', 'w').write('a')"), "Written.")

    async def work(editor):
        await editor.say("Write it.")
        assert editor.of("available_commands_update")[0].available_commands[0].name == "undo"
        await editor.say("/undo")
        assert "Undone: Write it." in editor.text()
        assert not (workspace / "a.txt").exists()
        await editor.say("/redo")

    Editor().run(work, *server.flags)
    assert (workspace / "a.txt").read_text() == "a"


def test_each_turn_that_a_job_leads_to_has_its_diffs(server, workspace):
    waits = "jobs.start('until [ -e go ]; do sleep 0.1; done')"
    server.add(cell(f"open('a.txt', 'w').write('a')\n{waits}"), "Started.")
    server.add(cell("open('b.txt', 'w').write('b')"), "Finished.")

    async def work(editor):
        turn = asyncio.create_task(editor.say("Go."))
        while len(editor.of("tool_call")) < 2 and not turn.done():
            await asyncio.sleep(0.02)
        (workspace / "go").touch()
        assert await turn == "end_turn"

    edits = [it for it in Editor().run(work, *server.flags).of("tool_call") if it.kind == "edit"]
    assert [[diff.new_text for diff in it.content] for it in edits] == [["a"], ["b"]]


def test_a_reply_a_cell_and_a_question_can_be_cancelled(server):
    async def work(editor):
        server.add(stall := Stall())
        assert await editor.cancel_when(stall.reached.is_set, "One.") == "cancelled"
        server.add(cell("import time\nprint('beg' + 'un')\ntime.sleep(600)"))
        assert (
            await editor.cancel_when(lambda: "begun" in str(editor.updates), "Two.") == "cancelled"
        )
        server.add(cell(f"import urllib.request\nurllib.request.urlopen({web.url!r})"))
        assert await editor.cancel_when(lambda: editor.questions, "Three.") == "cancelled"
        server.add(cell("jobs.start('sleep 600')"), "Waiting.")
        assert (
            await editor.cancel_when(lambda: "Waiting." in editor.text(), "Wait.", 1) == "cancelled"
        )
        server.add(error(400, "Out of credit."), "Fine.")
        with pytest.raises(acp.RequestError, match="Out of credit"):
            await editor.say("Four.")
        assert await editor.say("Five.") == "end_turn"

    with WebServer() as web:
        Editor().run(work, *server.flags)
    assert not web.requests


def test_hosts_are_asked_about_and_a_pasted_key_is_masked(server, home):
    secret, doubtful = token(), token(seed=1)

    async def work(editor):
        request = f"Request({web.url!r}, headers={{'X-Key': os.environ['SHOP_API_KEY']}})"
        code = f"import os\nfrom urllib.request import *\nurlopen({request}).read()"
        server.add(cell(code), "Refused.", cell(code), "Sent.")
        await editor.say(f"SHOP_API_KEY={secret}")
        assert not web.requests
        await editor.say(f"Again. For later, here is the key {doubtful}")

    with WebServer() as web:
        editor = Editor("reject_once", "allow_once").run(work, *server.flags)
    assert ["Let code connect" in text for text in editor.questions] == [True, True]
    assert secret in str(web.requests[0])
    for hidden in (secret, doubtful):
        assert hidden not in server.requests[-1].text + str(editor.updates)
    assert len(files_holding(home, secret)) == 1


def test_an_install_and_a_keys_use_are_asked_about(server, monkeypatch):
    async def work(editor):
        server.add(cell("install('otter')"), "Refused.", cell("install('otter')"), "Installed.")
        await editor.say("Install it.")
        assert not index.requests
        await editor.say("Again.")
        assert "otter==1.0" in server.requests[-1].results[-1]
        request = f"Request({web.url!r}, headers={{'X-Key': os.environ['SHOP_API_KEY']}})"
        code = f"import os\nfrom urllib.request import *\nurlopen({request}).read()"
        server.add(cell(code), "Refused.", cell(code), "Sent.")
        await editor.say(f"SHOP_API_KEY={token()}")
        await editor.say("Again.")

    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    with Index() as index, WebServer() as web:
        monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
        index.publish("otter")
        editor = Editor(*["reject_once", "allow_once"] * 2)
        editor.run(work, *server.flags, "--allow-host", web.url.partition("//")[2])
    assert editor.questions[:2] == ["Install otter?"] * 2
    assert ["SHOP_API_KEY" in text for text in editor.questions[2:]] == [True, True]
    assert [token() in str(it) for it in web.requests] == [False, True]


def test_a_key_in_a_mentioned_page_or_its_address_reaches_nobody(server, home, workspace):
    secrets = [token(seed=seed) for seed in range(3)]
    text, blob = (f"https://shop.example/a?api_key={it}" for it in secrets[:2])
    resources = [
        schema.TextResourceContents(uri=text, text=f"SHOP_TOKEN={secrets[2]}"),
        schema.BlobResourceContents(uri=blob, blob="AAAA"),
    ]
    blocks = [schema.EmbeddedResourceContentBlock(resource=it) for it in resources]
    server.add("Read.")
    first = Editor().run(lambda it: it.say("Read ", *blocks), *server.flags)
    again = Editor().run(lambda _: asyncio.sleep(0), *server.flags, load=first.session)
    sent = [server.requests[0].text, first.updates, again.updates, list(home.rglob("*"))]
    for secret in secrets:
        assert secret not in str(sent)
        assert {Path(it).name for it in files_holding(home, secret)} <= {"keys.json"}


def test_a_slow_cell_goes_on_under_its_question_and_its_end_withdraws_it(server, tmp_path):
    server.add(cell("import time\ntime.sleep(1)\nprint('x' * 3_000_000)\n'over'"), "Done.")
    program = with_constants(tmp_path, settings__USUAL_TIMEOUT=0.2)
    editor = Editor()
    editor.run(lambda it: asyncio.wait_for(it.say("Go."), 40), *server.flags, program=program)
    assert "Wait for it?" in editor.questions[0]
    assert "'over'" in server.requests[-1].results[-1]


def test_the_editors_servers_are_in_the_namespace_and_bad_requests_say_why(server, workspace):
    shade = [schema.EnvVariable(name="SHADE", value="${HOME}")]
    sums = schema.McpServerStdio(
        name="sums", command=sys.executable, args=[EXAMPLE_SERVER], env=shade
    )
    server.add(cell("sums.add(2), sums.about()['SHADE']"), "Done.")
    (workspace / "link").symlink_to(EXAMPLE_SERVER)

    async def work(editor):
        await editor.say("Add.")
        for request, reason in [
            (editor.say(""), "empty"),
            (editor.say(schema.ImageContentBlock(data="abcde", mime_type="image/png")), "base64"),
            (
                editor.say(
                    schema.ResourceContentBlock(name="link", uri=(workspace / "link").as_uri())
                ),
                "leads out",
            ),
            (editor.agent.new_session(cwd=str(workspace / "no"), mcp_servers=[]), "not a folder"),
            (editor.agent.load_session(cwd=str(workspace), session_id="zz", mcp_servers=[]), "zz"),
        ]:
            with pytest.raises(acp.RequestError, match=reason):
                await request

    Editor().run(work, *server.flags, servers=[sums])
    assert server.requests[-1].results == ["(3, '${HOME}')"]


@pytest.mark.programs
@pytest.mark.skipif(not ACPX, reason="AGENT_REPL_TEST_ACPX is not set")
@pytest.mark.parametrize(("policy", "requests"), [("--approve-all", 1), ("--deny-all", 0)])
def test_acpx_runs_a_turn(server, workspace, policy, requests, monkeypatch):
    monkeypatch.setenv("PATH", ACPX, prepend=os.pathsep)
    with WebServer() as web:
        code = f"open('a.txt', 'w').write('a')\nimport urllib.request as r\nr.urlopen({web.url!r})"
        server.add(cell(code), "All done.")
        agent = " ".join([AGENT_REPL, "acp", *server.flags])
        command = ["acpx", "--agent", agent, policy, "exec", "Go."]
        ran = subprocess.run(command, input="", capture_output=True, text=True)
    assert "All done." in ran.stdout, ran
    assert "a.txt" in ran.stdout
    assert (len(web.requests), (workspace / "a.txt").read_text()) == (requests, "a")
