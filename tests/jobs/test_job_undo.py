"""What jobs write belongs to the last turn that ran code."""

import pytest
from support.cells import value
from support.turns import Turn

WORK = """
def work():
    with open("log", "w") as log:
        hold("../go")
        log.write("a line")
    open("old", "w").write("new")
    os.mkdir("made"); open("made/file", "w").close()
job = jobs.start(work)
"""


@pytest.fixture
def agent(start, server, tmp_path, workspace):
    (workspace / "old").write_text("old")
    (tmp_path / "signs").mkdir()
    return start(allow_read=[tmp_path / "signs"], **server.options)


@pytest.fixture
def finish(agent, tmp_path, until):
    value(agent, WORK.replace("../go", "../signs/go"))

    def finish():
        (tmp_path / "signs/go").touch()
        until(lambda: not agent.jobs.running())

    return finish


def files(workspace):
    return {it.name: it.is_file() and it.read_text() for it in workspace.iterdir()}


def test_changes_after_the_turn_are_undone_but_not_the_users(agent, finish, workspace):
    (workspace / "mine").write_text("mine")
    finish()
    assert "+new" in agent.diff()
    report = agent.undo()
    assert files(workspace) == {"old": "old", "mine": "mine"}, report
    agent.redo()
    assert files(workspace) == {"old": "new", "mine": "mine", "log": "a line", "made": False}


def test_a_turn_with_no_code_and_a_declined_undo_change_nothing(agent, finish, server, workspace):
    assert not agent.undo(review=lambda report: "no").done
    server.add(lambda _request: finish() or "Still going.")
    Turn(agent)
    agent.undo()
    assert files(workspace)["old"] == "new"
    agent.undo()
    assert files(workspace) == {"old": "old"}


def test_a_busy_job_is_stopped_and_no_file_slips_between_turns(agent, workspace, until):
    value(agent, "jobs.start('for n in $(seq 100000); do : > file$n; sleep 0.002; done')")
    for _ in range(3):
        count = len(files(workspace))
        until(lambda count=count: len(files(workspace)) > count + 5)
        value(agent, "1")
    until(lambda count=len(files(workspace)): len(files(workspace)) > count + 5)  # noqa: B008
    assert any(step.startswith("stop job 1") for step in agent.undo().steps)
    assert not agent.jobs.running()
    for _ in range(3):
        agent.undo()
    assert files(workspace) == {"old": "old"}


def test_an_earlier_turns_server_stays(agent, workspace):
    value(agent, "job = jobs.start(hold, wake=False)")
    value(agent, "open('new', 'w').close()")
    agent.undo()
    assert (files(workspace), value(agent, "job.done")) == ({"old": "old"}, "False")


@pytest.mark.parametrize("then", ["nothing", "redo", "edit"])
def test_what_it_writes_after_an_undo_can_be_undone(agent, workspace, tmp_path, until, then):
    work = "lambda: (hold('../signs/go'), os.system('echo -n job | tee old > log'))"
    value(agent, f"open('old', 'w').write('first'); job = jobs.start({work}, wake=False)")
    value(agent, "open('new', 'w').close()")
    if then == "edit":
        (workspace / "old").write_text("mine")
    agent.undo()
    if then == "redo":
        agent.redo()
    (tmp_path / "signs/go").touch()
    until(lambda: not agent.jobs.running())
    assert "+job" in agent.diff()
    agent.undo()
    assert files(workspace) == {"old": {"nothing": "old", "redo": "first", "edit": "mine"}[then]}
