"""What checkpoints and the watch on protected files add to a turn, and how long an undo takes."""

import os
import shutil
import time
from collections import deque
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

from support.cells import value
from support.model_server import ModelServer, cell

from agent_repl import Agent
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.screen import Screen
from benchmarks.measure import Row, median_milliseconds, milliseconds, scratch

FILES_IN_A_FOLDER = 20
MODEL_SECONDS = 0.15


def rows() -> Iterator[Row]:
    for count in (10, 1_000, 10_000):
        with scratch() as root:
            yield from _checkpoints(root / "workspace", count)
    with scratch() as root:
        yield from _protected_files(root / "workspace")
    with scratch() as root:
        yield from _busy_turns(root / "workspace")


def _fill(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / f"part{number // FILES_IN_A_FOLDER}" / f"file{number}.py"
        if not number % FILES_IN_A_FOLDER:
            path.parent.mkdir(parents=True)
        path.write_text(f"value = {number}\n" * 50)
    time.sleep(0.05)  # a file that is this new is always read again


def _checkpoints(workspace: Path, count: int) -> Iterator[Row]:
    _fill(workspace, count)
    files = f"{count:,} files"
    target = 50 if count == 10_000 else None
    with ModelServer() as server, Agent(**server.options) as agent:
        with Agent(checkpoints=False, **server.options) as plain:
            value(plain, "1")
            bare_cell = median_milliseconds(lambda: value(plain, "1"))
            bare_turn = _turn(plain, server)
        agent.session.kernel.ready()
        yield Row(f"First checkpoint, {files}", milliseconds(lambda: value(agent, "1")), "ms")
        added = median_milliseconds(lambda: value(agent, "1")) - bare_cell
        yield Row(f"Added to a /py turn, {files}", added, "ms", at_most=target)
        if count == 10_000:
            added = _turn(agent, server) - bare_turn
            yield Row(f"Added to a model's turn, {files}", added, "ms", at_most=target)
        if count >= 1_000:
            folders = count // 10 // FILES_IN_A_FOLDER
            value(agent, f"import shutil\nfor n in range({folders}): shutil.rmtree(f'part{{n}}')")
            with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
                taken = milliseconds(lambda: COMMANDS["undo"].run(agent, Screen(), ["--yes"]))
            yield Row(f"Undo of {count // 10:,} deleted files", taken, "ms")
            yield Row(f"Redo of {count // 10:,} deleted files", milliseconds(agent.redo), "ms")


def _turn(agent: Agent, server: ModelServer) -> float:
    def slowly(_request: object) -> object:
        time.sleep(MODEL_SECONDS)
        return cell("1")

    def ask() -> None:
        server.add(slowly, "Done.")
        agent.ask("go")

    return median_milliseconds(ask)


def _busy_turns(workspace: Path) -> Iterator[Row]:
    """The agent's own share of a turn whose code makes many files. The warden's comes on top."""
    _fill(workspace / "source", 1_000)
    (workspace / "node_modules").mkdir()
    with Agent() as agent:
        for name, folder in (("the workspace", "."), ("node_modules", "node_modules")):
            seconds = []
            for _run in range(5):
                value(agent, "import os")
                began = time.process_time()
                value(agent, f"os.system('cp -r source {folder}/copy')")
                seconds.append(time.process_time() - began)
                shutil.rmtree(workspace / folder / "copy")
            yield Row(f"Host CPU for 1,000 new files in {name}", min(seconds) * 1000, "ms")


def _protected_files(workspace: Path) -> Iterator[Row]:
    _fill(workspace / ".venv/lib/python3/site-packages", 10_000)
    (workspace / ".git/hooks").mkdir(parents=True)
    (workspace / ".venv/bin").mkdir()
    for name in (".git/config", ".venv/pyvenv.cfg", ".venv/bin/activate", ".venv/bin/python"):
        (workspace / name).touch()
    time.sleep(0.05)
    with Agent() as agent:
        value(agent, "1")
        watch = agent.session.watcher.protected_files

        def around_cells() -> None:
            for _cell in range(1000):
                deque(watch.before_cell("1", []), maxlen=0)
                watch.after_cell({f"{workspace}/other"}, [])

        yield Row("Protected files, around a cell", median_milliseconds(around_cells), "µs", 50)
