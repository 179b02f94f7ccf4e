"""A cell fills the disk that holds both the workspace and the home: a small private tmpfs."""

import shutil
import subprocess
import sys

import pytest
from support.command import AGENT_REPL

SET_UP = """set -e
mount -t tmpfs -o size=4m tmpfs "$1"
export AGENT_REPL_HOME="$1/home"
mkdir "$1/work"; cd "$1/work"; seq 5000 > log; echo b > b
"""
FILL = """
import os; os.remove('b')
with open({!r}, 'ab', buffering=0) as file:
    while True: file.write(b'x' * 4096)
"""
IN_ONE_PROCESS = """
import sys
from agent_repl import Agent
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.screen import Screen
with Agent() as agent:
    # Its result is too long for the room left in the transcript's last block.
    assert list(agent.eval("print('x' * 9000)" + sys.argv[1]))[-1].outcome == "failed"
    COMMANDS["undo"].run(agent, Screen(), ["--yes", "--discard"])
"""
WAYS = {
    "shell": '"$2" eval "$3" || "$2" undo --yes || "$2" undo --yes --discard',
    "one process": '"$4" -c "$5" "$3"',
}


def on_small_disk(folder, script, *arguments):
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", SET_UP + script, "sh", folder]
    return subprocess.run([*command, *arguments], capture_output=True, text=True)


@pytest.mark.parametrize(("way", "filled"), [("shell", "new"), ("one process", "log")])
def test_undo_frees_the_disk_that_a_cell_filled(tmp_path, way, filled):
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or on_small_disk(tmp_path / "disk", "").returncode:
        pytest.skip("needs a mount namespace")
    script = f'{WAYS[way]}\necho "left:" $(ls) $(wc -l < log) $(tail -1 log | head -c 9)'
    arguments = AGENT_REPL, FILL.format(filled), sys.executable, IN_ONE_PROCESS
    done = on_small_disk(tmp_path / "disk", script, *arguments)
    assert done.stdout.endswith("Undone.\nleft: b log 5000 5000\n"), done.stderr
    assert way != "shell" or "Nothing was changed: cannot keep a copy of new" in done.stderr
