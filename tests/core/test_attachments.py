"""Any file can be attached. What the model cannot read, its code can open."""

import os
import re
import subprocess
import unicodedata
from pathlib import Path

import pytest
from support.command import AGENT_REPL, agent_repl
from support.model_server import cell
from support.turns import Turn

from agent_repl import Agent, run_agent
from agent_repl.attachments import ATTACHMENT_LIMIT, Attachment
from agent_repl.terminal.mentions import attachments_in
from agent_repl.user import Nobody

NOT_TEXT = {
    "report.pdf": (b"%PDF-1.7\n\xe2\xe3\xcf\xd3\n", "application/pdf"),
    "prices.csv": ("café;3\n".encode("cp1252"), "text/csv"),
    "notes.txt": ("wide".encode("utf-16"), "text/plain"),
    "no ending": (b"\0\1", "unknown"),
}


def path_in(request):
    return re.search(r"path='([^']+)'", request.last)[1]


def read_it(request):
    return cell(f"open({path_in(request)!r}, 'rb').read()[:50]")


@pytest.mark.parametrize("name", NOT_TEXT)
@pytest.mark.parametrize("inside", [True, False])
def test_code_can_open_a_file_that_is_not_text(server, workspace, tmp_path, name, inside):
    data, kind = NOT_TEXT[name]
    file = (workspace if inside else tmp_path) / name
    file.write_bytes(data)
    server.add(read_it, "Done.")
    done = agent_repl(*server.flags, "-p", f'read @"{file}"')
    assert (done.returncode, done.stdout) == (0, "Done.\n"), done.stderr
    assert f"type='{kind}' bytes={len(data)}" in server.requests[0].last
    assert (path_in(server.requests[0]) == str(file)) == inside
    assert server.requests[1].results == [repr(data)]


@pytest.mark.parametrize("data", [b"line\n\xff\n", b"x" * (ATTACHMENT_LIMIT + 5)], ids=len)
def test_code_can_open_piped_input_that_cannot_go_in_the_message(server, data):
    server.add(lambda it: cell(f"len(open({path_in(it)!r}, 'rb').read())"), "Done.")
    subprocess.run([AGENT_REPL, *server.flags, "-p", "read"], input=data, check=True)
    assert server.requests[1].results == [str(len(data))]


def test_text_that_the_window_cannot_hold_goes_as_a_path(server):
    server.add(read_it, "Done.")
    files = [Attachment("big.log", b"error\n" * 20_000), Attachment("small.txt", b"the walrus")]
    with Agent(**server.options, context_window=8_000) as agent:
        assert Turn(agent, "Read", files).answer == "Done."
    assert "too long to show" in server.requests[0].last
    assert "the walrus" in server.requests[0].last
    assert server.requests[1].results[0].startswith(r"b'error\n")


def test_a_copy_lasts_stays_in_its_project_and_goes_with_its_last_conversation(server, tmp_path):
    server.add("Done.")
    with Agent(**server.options) as agent:
        Turn(agent, "Keep", [Attachment("../../x.bin", b"\xff")])
        parent = agent.session.transcript.header.id
        agent.fork_conversation()
        list(agent.eval("1"))
        fork = agent.session.transcript.header.id
    copy = Path(path_in(server.requests[0]))
    assert copy.name == "x.bin"
    assert agent_repl("eval", f"open('{copy}', 'rb').read()").stdout == "b'\\xff'\n"
    assert agent_repl("eval", f"open('{copy}', 'wb')").returncode == 1
    (tmp_path / "other").mkdir()
    assert agent_repl("eval", f"open('{copy}', 'rb')", cwd=tmp_path / "other").returncode == 1
    assert agent_repl("conversations", "delete", parent, "--yes").returncode == 0
    assert copy.exists()
    assert agent_repl("conversations", "delete", fork, "--yes").returncode == 0
    assert not copy.parent.parent.exists()


def test_nothing_in_the_home_is_copied_for_code(server, home):
    home.mkdir()
    (home / "secret.bin").write_bytes(b"\xff")
    done = agent_repl(*server.flags, "-p", f"read @{home}/secret.bin")
    assert (done.returncode, server.requests) == (1, [])
    assert "keys and transcripts" in done.stderr


@pytest.mark.parametrize(
    ("sentence", "names"),
    [
        ("sum up @notes.txt.", "notes.txt"),
        ("请总结@notes.txt的内容", "notes.txt"),
        ("比较@notes.txt和@Makefile的区别", "notes.txt Makefile"),
        ("＠notes.txtを要約して", "notes.txt"),
        ("@notes.txt를 요약해", "notes.txt"),
        ("（@报告.txt）是什么？", "报告.txt"),
        ("看@报告.txt吧", "报告.txt"),
        ("lies „@notes.txt“, «@Makefile»", "notes.txt Makefile"),
        ("¿@notes.txt?", "notes.txt"),
        ("mi van a @notes.txt-ben", "notes.txt"),
        ("@notes.txt'yi oku, [@Makefile:12]", "notes.txt Makefile"),
        ("لخص @notes.txt، من فضلك", "notes.txt"),
        ("see @icon@2x.txt", "icon@2x.txt"),
        ("lis @résumé.txt", unicodedata.normalize("NFD", "résumé.txt")),
        ("write to ann@notes.txt about `@notes.txt`", ""),
        ("@notes.txt.bak, @notes.txt2, @Makefiles and @Makefile-old", ""),
    ],
)
def test_a_name_is_found_in_any_language(workspace, sentence, names):
    decomposed = unicodedata.normalize("NFD", "résumé.txt")
    for name in ("notes.txt", "Makefile", "报告.txt", "icon@2x.txt", decomposed):
        (workspace / name).write_text(name)
    found = attachments_in(sentence, [workspace], [workspace], Nobody(), lambda _notice: None)
    assert [attachment.data.decode() for attachment in found] == names.split()


def test_a_name_is_found_in_an_ascii_locale(server, workspace):
    (workspace / "売上 é.csv").write_text("the figures")
    server.add("Done.")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    agent_repl(*server.flags, "-p", '合計して@"売上 é.csv"。', env=os.environ | locale)
    assert "the figures" in server.requests[0].last


def test_an_idle_pipe_is_named_while_it_is_awaited(server):
    server.add("Done.")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([AGENT_REPL, *server.flags, "-p", "go"], text=True, **pipes) as process:
        assert "Waiting for piped input" in process.stderr.readline()
        assert process.communicate("late words")[0] == "Done.\n"
    assert "late words" in server.requests[0].last


def test_claude_md_is_read_only_where_there_is_no_agents_md(server, workspace):
    server.add("One.", "Two.")
    (workspace / "CLAUDE.md").write_text("Use tabs.")
    run_agent("Hi", **server.options)
    (workspace / "AGENTS.md").write_text("Use spaces.")
    run_agent("Hi", **server.options)
    first, second = (request.system for request in server.requests)
    assert ("Use tabs." in first, "Use tabs." in second) == (True, False)
    assert "Use spaces." in second


def test_a_subfolder_gets_the_instructions_of_its_repository_too(server, workspace):
    server.add("Hello.")
    for folder in (".git/objects", ".git/refs", "lib/deep"):
        (workspace / folder).mkdir(parents=True)
    (workspace / ".git/HEAD").write_text("ref: refs/heads/main\n")
    (workspace.parent / "AGENTS.md").write_text("Not ours.")
    (workspace / "AGENTS.md").write_text("For all.")
    (workspace / "lib/deep/CLAUDE.md").write_text("For here.")
    run_agent("Hi", **server.options, workspace=workspace / "lib/deep")
    system = server.requests[0].system
    assert system.index("For all.") < system.index("For here.")
    assert "Not ours." not in system


@pytest.mark.parametrize("data", ["Précis".encode("cp1252"), b"long " * 30_000], ids=len)
def test_instructions_that_cannot_be_shown_are_named(server, workspace, data):
    server.add("Hello.")
    (workspace / "AGENTS.md").write_bytes(data)
    assert run_agent("Hi", **server.options) == "Hello."
    assert f"path='{workspace}/AGENTS.md'" in server.requests[0].system
