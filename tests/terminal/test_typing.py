"""The line editor: pasting, history, completion, attachments and keys."""

import sys

import pytest
from support.model_server import Stall, cell
from support.terminal import Terminal

from agent_repl.terminal.reading.keyboard import MARK_PASTES

UP, CTRL_C, CTRL_R, ALT_ENTER, OPEN_EDITOR = "\x1b[A", "\x03", "\x12", "\x1b\r", "\x18\x05"


def files_holding(text, folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_a_paste_with_exit_in_it_is_one_message_sent_on_enter(repl, server):
    server.add("Got it.")
    repl.paste("first\r/exit\rthird\r")
    repl.wait_for("› first\n  /exit\n  third")
    assert not server.requests
    repl.enter("")
    repl.wait_for("Got it.")
    assert server.requests[0].last.endswith("first\n/exit\nthird")


def test_typing_several_lines(repl, server):
    server.add("Got it.")
    repl.run(f"one{ALT_ENTER}two\\\rthree")
    assert server.requests[0].last.endswith("one\ntwo\nthree")
    repl.run("/py for n in (6, 7):\rprint(n * 111)\r")
    assert "  666\n  777" in repl.text
    repl.run("/py sum([400,\r44])  # in all:")
    assert "  444" in repl.text


def test_typing_is_kept_and_not_echoed_before_the_editor_has_loaded(server, key, tmp_path):
    go = tmp_path / "go"
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys, time\n"
        "def hold(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'prompt_toolkit':\n"
        f"        while not os.path.exists({str(go)!r}): time.sleep(0.01)\n"
        "sys.addaudithook(hold)"
    )
    server.add("Got it.")
    with Terminal(*server.flags, env={"PYTHONPATH": str(tmp_path)}) as repl:
        repl.wait_until(lambda: MARK_PASTES in repl.raw)
        repl.send("my 語x\x7f ")
        repl.paste(f"Brave key\ris {key}")
        repl.enter(" ok")
        go.touch()
        repl.wait_for("Got it.")
        assert "my 語 Brave key\nis " in server.requests[0].last
        assert key not in repl.text + server.requests[0].text


def test_own_code_is_highlighted_as_it_is_typed(repl):
    repl.send("/py import os")
    repl.wait_for_prompt("/py import os")
    assert repl.emulator.buffer[repl.emulator.cursor.y][6].fg == "magenta"


def test_vi_keys(start):
    repl = start(env={"AGENT_REPL_VI_KEYS": "true"})
    repl.run("/py 1")
    repl.run("/py 111 * 27\x1bx")
    assert "  222" in repl.text


def test_a_long_paste_is_folded_and_sent_whole(repl, server):
    server.add("Got it.")
    text = "\n".join(f"line {number}" for number in range(3000))
    repl.paste(text)
    repl.wait_for_prompt("[paste 1: 3,000 lines]")
    repl.enter(" and more")
    repl.wait_for("Got it.")
    assert server.requests[0].last.endswith(text + " and more")
    assert len(repl.text.splitlines()) < 100


def test_history_outlasts_a_restart_and_can_be_searched(start):
    first = start()
    first.run("/py 'walrus'")
    first.run("/py 'seal'")
    first.leave()
    second = start("--new")
    second.run("/vars")
    second.send(UP + UP)
    second.wait_for_prompt("/py 'seal'")
    second.send(CTRL_C)
    second.wait_for_prompt()
    second.send(CTRL_R + "walr\r")
    second.wait_for_prompt("/py 'walrus'")


def test_completion(repl, workspace):
    (workspace / "my notes.txt").touch()
    repl.run("/py def triple_it(n): return 3 * n")
    repl.run("/py sales_by_region = 1")
    repl.send("/con")
    repl.wait_for("List, export and delete conversations")
    for typed, completed in [
        ("/con", "/conversations"),
        ("read @my", "read @my\\ notes.txt"),
        ("/py 1 + trip", "/py 1 + triple_it"),
        ("/py sal", "/py sales_by_region"),
        ("/approve of", "/approve off"),
        ("/model xa", "/model xai:"),
    ]:
        repl.send(CTRL_C + typed)
        repl.wait_for_prompt(typed)
        repl.send("\t")
        repl.wait_until(lambda: repl.cursor_row().startswith(f"› {completed}"), completed)  # noqa: B023


@pytest.mark.parametrize("enter", ["\x1b[13;2u", "\x1b[27;2;13~", "\x1b[13;5u"])
def test_keys_reported_with_their_modifiers_type_no_codes(repl, server, enter):
    server.add("Read.")
    repl.send(f"one\x1b[32;2utwo!\x1b[127;2u{enter}three")
    repl.run("")
    assert server.requests[0].last.endswith("one two\nthree")


def test_ctrl_c_that_comes_with_the_enter_keeps_the_message_unsent(repl, server):
    server.add("Read.")
    repl.send("hello\r\x03")
    repl.run(" again")
    assert server.requests[0].last.endswith("hello again")


def test_at_path_attaches_a_file(repl, server, workspace):
    server.add("Read.")
    (workspace / "my notes.txt").write_text("the walrus sleeps")
    repl.run("what does @my\\ notes.txt, with @dataclass and @gone.csv, say?")
    assert "the walrus sleeps" in server.requests[0].last
    assert "There is no file gone.csv" in repl.text
    assert "no file dataclass" not in repl.text


def test_a_link_out_of_the_workspace_is_not_attached_unasked(repl, server, workspace, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    (workspace / "report.txt").symlink_to(tmp_path / "private.txt")
    repl.enter("read @report.txt")
    repl.answer("report.txt leads to", "n")
    repl.wait_for("Not sent")
    assert not server.requests


@pytest.mark.parametrize("lines_after", [0, 40])
def test_a_pasted_key_is_on_no_screen_and_in_no_history(repl, server, key, home, lines_after):
    server.add("Stored.")
    repl.paste("filler\n" * lines_after + f"my Brave key is {key}")
    repl.wait_for(key)
    repl.enter("")
    repl.wait_for("Stored.")
    repl.wait_for_prompt()
    repl.send(UP)
    repl.wait_for("my Brave key is", count=2)
    assert key not in repl.text
    assert key not in server.requests[0].text
    assert files_holding(key, home) == ["keys.json"]


def test_what_is_typed_during_a_turn_is_kept_and_masked(repl, server, key):
    stall = Stall("First.")
    server.add(stall, "Second.")
    repl.enter("go")
    stall.reached.wait()
    repl.send(f"my Brave key is {key}\rand a draft")
    repl.wait_for("⏎ and a draft")
    stall.release()
    repl.wait_for("Second.")
    repl.wait_for_prompt("and a draft")
    assert "my Brave key is" in server.requests[1].last
    assert key not in repl.text


def test_typing_ahead_answers_no_question(repl, server, workspace):
    stall = Stall(cell("open('ran', 'w')"))
    server.add(stall, "Why?")
    repl.run("/approve on")
    repl.enter("go")
    stall.reached.wait()
    repl.enter("y")
    repl.wait_for("› y ⏎")
    stall.release()
    repl.answer("Run this cell?", "")
    repl.answer("then Enter", "n")
    repl.wait_for("Why?")
    assert server.requests[1].last.endswith("\ny")
    assert not (workspace / "ran").exists()
    assert repl.text.count("open('ran'") == 1


def test_the_editor_gets_no_key_and_leaves_no_file(start, server, key, tmp_path):
    editor = tmp_path / "editor.py"
    editor.write_text(
        "import pathlib, sys\n"
        "path = pathlib.Path(sys.argv[1])\n"
        "pathlib.Path('seen').write_text(f'{path.parent}\\n{path.read_text()}')\n"
        "path.with_suffix('.swp').touch()\n"
        "path.write_text(input('Text? ') + '\\n')\n"
    )
    repl = start(env={"VISUAL": f"{sys.executable} {editor}"})
    repl.send(f"my Brave key is {key}{OPEN_EDITOR}")
    repl.wait_for("Text?")
    repl.enter("edited")
    repl.wait_for_prompt("edited")
    folder, seen = (tmp_path / "workspace" / "seen").read_text().split("\n")
    assert seen.startswith("my Brave key is ")
    assert key not in seen + repl.text
    assert not (tmp_path / folder).exists()
    assert not server.requests


def test_a_hidden_answer_is_never_shown(repl, key):
    repl.enter("/py ask_key('SHOP_KEY', 'example.org')")
    repl.answer("example.org", key)
    repl.wait_for("standin_SHOP_KEY")
    assert key not in repl.raw


def test_deleting_a_conversation_deletes_its_history(repl, server, home):
    server.add("Noted.")
    repl.run("remember the walrus")
    (history,) = (home / "history").iterdir()
    repl.run("/new")
    repl.run(f"/conversations delete {history.stem} --yes")
    assert files_holding("walrus", home) == []
    repl.send(UP + UP + "!")
    repl.wait_until(lambda: "!" in repl.cursor_row())
    assert "walrus" not in repl.cursor_row()
