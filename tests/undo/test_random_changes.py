"""Any run of turns, undone and redone in order, passes through the very states it came by."""

import os
import shutil

from hypothesis import given, settings
from hypothesis import strategies as st
from support.cells import value
from support.folders import contents, write

ACTIONS = [
    # The sandbox cannot follow a file that is made through a dangling link.
    "Path(os.path.realpath({0!r})).write_text({1!r})",
    "os.makedirs({0!r})",
    "os.remove({0!r})",
    "shutil.rmtree({0!r})",
    "os.rename({0!r}, {1!r})",
    "os.symlink({1!r}, {0!r})",
    "os.link({1!r}, {0!r}, follow_symlinks=False)",
    "os.chmod({0!r}, os.stat({0!r}).st_mode ^ 0o011)",
]
paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
actions = st.builds(str.format, st.sampled_from(ACTIONS), paths, paths)
turns = st.lists(actions, min_size=2, max_size=10)


@settings(max_examples=120)
@given(script=st.lists(turns, min_size=2, max_size=4))
def test_undo_and_redo_retrace_the_states(agent, workspace, script):
    for name in os.listdir(workspace):
        path = workspace / name
        (shutil.rmtree if path.is_dir() and not path.is_symlink() else os.unlink)(path)
    write(workspace, {"a/a": "a"})
    (workspace / "a/b").mkdir()
    states = [contents(workspace)]
    for lines in script:
        code = "".join(f"try: {line}\nexcept OSError: pass\n" for line in lines)
        value(agent, "import os, shutil\nfrom pathlib import Path\n" + code)
        states.append(contents(workspace))
    backwards = [(agent.undo, state) for state in reversed(states[:-1])]
    for step, state in [*backwards, *((agent.redo, state) for state in states[1:]), *backwards]:
        report = step()
        assert (report.left, report.doubtful, report.missed) == ({}, {}, {})
        assert contents(workspace) == state
