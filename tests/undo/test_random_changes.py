"""Any run of turns, undone in order, passes back through the very states it came by."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from support.folders import contents

from agent_repl.workspace.plan import Plan
from agent_repl.workspace.recorder import Recorder
from agent_repl.workspace.restore import restore
from agent_repl.workspace.vault import WorkspaceVault

ACTIONS = {
    "write": lambda path, other: path.write_text(other.name),
    "mkdir": lambda path, _other: path.mkdir(parents=True),
    "delete": lambda path, _other: path.unlink(),
    "delete tree": lambda path, _other: shutil.rmtree(path),
    "rename": lambda path, other: path.rename(other),
    "symlink": lambda path, other: path.symlink_to(other),
    "hard link": lambda path, other: os.link(other, path, follow_symlinks=False),
    "chmod": lambda path, _other: path.chmod(path.stat().st_mode ^ 0o011),
}
paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
turns = st.lists(st.tuples(st.sampled_from(list(ACTIONS)), paths, paths), min_size=2, max_size=10)


@settings(max_examples=120)
@given(st.lists(turns, min_size=2, max_size=4))
def test_undo_retraces_the_states(script):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder).resolve() / "workspace"
        (workspace / "a/b").mkdir(parents=True)
        (workspace / "a/a").write_text("a")
        vault = WorkspaceVault(Path(folder), "project", workspace)
        states = []
        for number, actions in enumerate(script):
            states.append(contents(workspace))
            recorder = Recorder(vault, f"{number}-c", budget=1e9)
            recorder.ready.wait()
            recorder.begin_cell([])
            for action, path, other in actions:
                with suppress(OSError):
                    ACTIONS[action](workspace / path, workspace / other)
            recorder.end_cell()
            recorder.finish()
        for number in reversed(range(len(script))):
            plan = Plan(vault, vault.read_history(f"{number}-c"), everything=False)
            assert (plan.left, plan.doubtful, restore(vault, plan)) == ({}, {}, {})
            assert contents(workspace) == states[number]
