"""The slash commands of an editor: those that the shell cannot run in an open conversation."""

from acp import schema

from agent_repl.agent import Agent
from agent_repl.errors import UsageError
from agent_repl.safe_files import shown_path

MOST_LINES = 30
COMMANDS = {
    "undo": "Take back the last turn's messages, skills and changes to files",
    "redo": "Take back the last undo",
}


def available() -> schema.AvailableCommandsUpdate:
    commands = [schema.AvailableCommand(name=it, description=COMMANDS[it]) for it in COMMANDS]
    return schema.AvailableCommandsUpdate(available_commands=commands)


def is_command(text: str) -> bool:
    return text.startswith("/") and text[1:].partition(" ")[0] in COMMANDS


def run_command(agent: Agent, text: str) -> str:
    """Return what to tell the user. Nothing is asked first, as each takes the other back."""
    name, *words = text[1:].split()
    if words not in ([], ["--all"]):
        raise UsageError(f"/{name} takes only --all.")
    report = (agent.undo if name == "undo" else agent.redo)(everything=bool(words))
    left = report.left | report.missed
    sections = {
        "Steps:": report.steps,
        "Left as they are:": [f"{shown_path(path)}: {why}" for path, why in left.items()],
        "Doubtful, so left unless you add --all:": list(map(shown_path, report.doubtful)),
        "Cannot be taken back:": report.lasting,
    }
    lines = [f"{name.title()}ne: {report.opening}" if report.done else "Nothing was changed."]
    for title, items in sections.items():
        more = [f"and {len(items) - MOST_LINES:,} more"] * (len(items) > MOST_LINES)
        lines += ["", title, *(f"- {it}" for it in items[:MOST_LINES] + more)] * bool(items)
    return agent.session.keys.mask("\n".join(lines))
