"""`doctor`: which sandbox is in force, what it stops, and what is wrong with the set-up."""

import platform
import shutil
import tempfile
from collections.abc import Callable

from agent_repl import __version__
from agent_repl.agent import Agent
from agent_repl.agent.session import Session
from agent_repl.errors import Failure
from agent_repl.model.choice import HOW_TO_CONNECT
from agent_repl.sandbox.backends import NOTES
from agent_repl.sandbox.trial import try_sandbox
from agent_repl.terminal.commands.arguments import CommandParser
from agent_repl.terminal.screen import Screen

LOW_DISK_MB = 100


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    CommandParser(prog="doctor", description="Check the sandbox and the set-up.").parse_args(words)
    session = agent.session
    python = f"Python {platform.python_version()}"
    screen.say(f"agent-repl {__version__}, {python}, {platform.system()} {platform.release()}")
    checks: dict[str, Callable[[Session], str]] = {
        "Home": _home,
        "Workspace": _workspace,
        "Model": _model,
        "Keys": lambda _: ", ".join(key.name for key in session.keys.all()) or "none",
        "Hosts": lambda _: ", ".join(dict(session.gate.allowed.listing())) or "none",
        "Sandbox": _sandbox,
    }
    failed = []
    for name, check in checks.items():
        try:
            screen.say(f"{name}: {check(session)}")
        except Failure as error:
            screen.warn(f"{name}: {session.keys.mask(str(error))}")
            failed.append(name.lower())
    if failed:
        raise Failure(f"Needs attention: {', '.join(failed)}.")


def _home(session: Session) -> str:
    home = session.settings.home
    try:
        tempfile.TemporaryFile(dir=home).close()
    except OSError as error:
        raise Failure(f"nothing can be saved in {home}: {error.strerror}.") from None
    if home.stat().st_mode & 0o077:
        raise Failure(f"other users can enter {home}. Make it yours, with mode 700.")
    if (free := shutil.disk_usage(home).free >> 20) < LOW_DISK_MB:
        raise Failure(f"the disk that holds {home} has only {free} MB free.")
    return str(home)


def _workspace(session: Session) -> str:
    wanted = session.settings.workspace.resolve()
    if session.workspace == wanted:
        return str(wanted)
    return f"{session.workspace} (a private one, since code may not be given {wanted})"


def _model(session: Session) -> str:
    """Having none is no fault: `eval` and the skills work without."""
    if session.model.advice() == HOW_TO_CONNECT:
        return HOW_TO_CONNECT
    return session.model.describe()


def _sandbox(session: Session) -> str:
    process, stopped = try_sandbox(session.settings, session.workspace)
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
