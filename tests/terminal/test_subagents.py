"""Sub-agents in the REPL: their live lines, their questions, and Ctrl-C."""

import re

from support.model_server import Stall, cell
from support.subagents import side_by_side, task, with_parent


def test_each_has_a_live_line_and_leaves_one_that_leads_to_its_transcript(repl, server):
    stall = Stall(cell("done(111 * 6)"))
    code = side_by_side(3, "subagent(f'Count \\x1b[2Jpart {n}', int)")
    server.default = with_parent(cell(code), "Merged.", subagents=lambda _: stall)
    repl.enter("go")
    repl.wait_until(lambda: len(re.findall(r"◦ Sub-agent \d: Count .* thinking", repl.screen)) == 3)
    stall.release()
    repl.wait_for("Merged.")
    repl.wait_for_prompt()
    assert "◦" not in repl.text
    ids = re.findall(r"✓ Sub-agent \d: Count .* · (\w{12})", repl.text)
    assert len(set(ids)) == 3
    repl.run(f"/conversations export {ids[0]} -")
    assert "done(111 * 6)" in repl.text


def test_each_cell_is_shown_with_its_question(start, server):
    code = side_by_side(2, f"subagent([{task('done(100)')}, {task('done(200)')}][n], int)")
    server.default = with_parent(cell(code), "Merged.")
    repl = start("--approve")
    repl.enter("go")
    repl.answer("Run this cell?", "y")
    for count in (2, 3):
        repl.wait_for("Run this cell?", count)
        assert len(re.findall(r"(?m)^\W*done\(\d00\)$", repl.text)) == count - 1
        repl.wait_until(lambda count=count: repl.text.count("Run this cell?") == count)
        repl.answer("Run this cell?", "y")
    repl.wait_for("[100, 200]")


def test_ctrl_c_stops_them_wherever_they_are(repl, server):
    stall = Stall()
    server.add(cell(side_by_side(3, f"subagent({task('while True: pass')})")), stall)
    server.default = with_parent("Still here.")
    repl.run("/py kept = 111 * 6")
    repl.enter("go")
    repl.wait_until(lambda: len(re.findall(r"◦ .* · while True", repl.screen)) == 2)
    repl.send("\x03")
    repl.wait_for_prompt()
    assert repl.text.count("✗ Sub-agent") == 3
    assert "◦" not in repl.text
    repl.run("/py kept")
    repl.run("again")
    assert "  666" in repl.text
    assert "Still here." in repl.text
