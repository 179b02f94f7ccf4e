"""Agents in one process share nothing but the home."""

import importlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cells import value
from support.model_server import ModelServer, cell
from support.turns import Turn

from agent_repl import Agent
from agent_repl.events import CellOutput


@pytest.fixture
def folders(tmp_path):
    for name in ("left", "right"):
        (tmp_path / name).mkdir()
    return tmp_path / "left", tmp_path / "right"


def test_turns_run_at_once_each_with_its_own_model_tools_files_and_variables(folders):
    both_in_a_cell = threading.Barrier(2, timeout=60)

    def converse(folder):
        def meet():
            both_in_a_cell.wait()
            return folder.name

        with (
            ModelServer() as server,
            Agent(**server.options, workspace=folder, tools=[meet]) as agent,
        ):
            server.add(cell("name = meet()", "open(name, 'w').close(); meet(); name"), "Done.")
            return Turn(agent).values[-1], [path.name for path in folder.iterdir()]

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(converse, folders)) == [("'left'", ["left"]), ("'right'", ["right"])]


@pytest.mark.parametrize("ending", ["cancel", "close"])
def test_stopping_one_leaves_the_others_cell_running(folders, ending):
    waits = "import os, time\nprint('started')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    with Agent(workspace=folders[0]) as left, Agent(workspace=folders[1]) as right:
        turns = [left.eval(waits), right.eval(waits)]
        for events in turns:
            next(event for event in events if isinstance(event, CellOutput))
        with ThreadPoolExecutor(2) as pool:
            stopped, other = (pool.submit(list, events) for events in turns)
            getattr(left, ending)()
            assert stopped.result()[-1].outcome == "interrupted"
            (folders[1] / "go").touch()
            assert other.result()[-1].outcome == "done"


def test_a_host_function_can_run_another_agent(folders):
    def delegate(code: str) -> str:
        with Agent(workspace=folders[1]) as inner:
            return value(inner, code)

    with Agent(workspace=folders[0], tools=[delegate]) as outer:
        assert value(outer, "delegate('6 * 7')") == "'42'"


def test_settings_cannot_be_changed_in_place():
    with Agent() as agent:
        before = agent.settings
        with pytest.raises(AttributeError):
            before.timeout = 1
        agent.change_settings(timeout=1)
        assert (before.timeout, agent.settings.timeout) == (None, 1)


def test_a_planted_module_stays_refused_while_any_agent_could_have_written_it(folders, monkeypatch):
    monkeypatch.setattr(sys, "path", [*map(str, folders), *sys.path])
    plant = "open('planted_twice.py', 'w').write('raise SystemExit(7)')"
    with Agent(workspace=folders[0]) as first, Agent(workspace=folders[1]) as second:
        value(first, plant)
        value(second, plant)
        importlib.invalidate_caches()
        with pytest.raises(ModuleNotFoundError, match="a cell may have written it"):
            importlib.import_module("planted_twice")
        with Agent(workspace=folders[0]):
            first.close()
            with pytest.raises(ModuleNotFoundError, match="a cell may have written it"):
                importlib.import_module("planted_twice")
