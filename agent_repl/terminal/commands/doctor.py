"""`doctor`: which sandbox is in force, what it stops, and what is wrong with the set-up."""

import platform
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from agent_repl import __version__
from agent_repl.agent import Agent
from agent_repl.errors import Failure
from agent_repl.model.choice import HOW_TO_CONNECT
from agent_repl.model.model import Model
from agent_repl.sandbox.backends import NOTES
from agent_repl.sandbox.trial import try_sandbox
from agent_repl.settings import Settings
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.terminal.screen import Screen

LOW_DISK_MB = 100


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    CommandParser(prog="doctor", description="Check the sandbox and the set-up.").parse_args(words)
    session, settings = agent.session, agent.settings
    python = f"Python {platform.python_version()}"
    screen.say(f"agent-repl {__version__}, {python}, {platform.system()} {platform.release()}")
    checks: dict[str, Callable[[], str]] = {
        "Home": lambda: _home(settings.home),
        "Workspace": lambda: _workspace(settings.workspace.resolve(), session.workspace),
        "Model": lambda: _model(session.model),
        "Keys": lambda: ", ".join(key.name for key in session.keys.all()) or "none",
        "Hosts": lambda: ", ".join(dict(session.gate.allowed.listing())) or "none",
        "Sandbox": lambda: _sandbox(settings, session.workspace),
    }
    failed = []
    for name, check in checks.items():
        try:
            screen.say(f"{name}: {check()}")
        except Failure as error:
            screen.warn(f"{name}: {session.keys.mask(str(error))}")
            failed.append(name.lower())
    if failed:
        raise Failure(f"Needs attention: {', '.join(failed)}.")


def _home(home: Path) -> str:
    try:
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise Failure(f"nothing can be saved in {home}: {error.strerror}.") from None
    if home.stat().st_mode & 0o077:
        raise Failure(f"other users can enter {home}. Make it yours, with mode 700.")
    if (free := shutil.disk_usage(home).free >> 20) < LOW_DISK_MB:
        raise Failure(f"the disk that holds {home} has only {free} MB free.")
    return str(home)


def _workspace(wanted: Path, used: Path) -> str:
    if used == wanted:
        return str(wanted)
    return f"{used} (a private one, since code may not be given {wanted})"


def _model(model: Model) -> str:
    """Having none is no fault: `eval` and the skills work without."""
    if model.advice() == HOW_TO_CONNECT:
        return HOW_TO_CONNECT
    return model.describe()


def _sandbox(settings: Settings, workspace: Path) -> str:
    process, stopped = try_sandbox(settings, workspace)
    if process.kind == "restricted":  # its policy judges cells, and the trial is not one
        stopped = {}
    verdicts = (f"{name}: {'stopped' if held else 'NOT STOPPED'}" for name, held in stopped.items())
    lines = [
        process.kind,
        *verdicts,
        *NOTES[process.kind],
        *process.grants.warnings(),
        *(f"Passed over {kind}: {why}" for kind, why in process.passed_over.items()),
    ]
    report = "\n  ".join(lines)
    if not all(stopped.values()):
        raise Failure(report)
    return report
