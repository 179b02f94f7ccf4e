"""`/schedule` and `agent-repl schedule`."""

from argparse import Namespace
from typing import Any

from agent_repl.agent import Agent
from agent_repl.agent.routines import manager, times
from agent_repl.agent.routines.manager import Ask, Routines
from agent_repl.agent.routines.saved import Routine, Run
from agent_repl.agent.routines.terms import Terms
from agent_repl.errors import Failure
from agent_repl.settings import load_settings
from agent_repl.terminal.commands.arguments import Actions
from agent_repl.terminal.screen import Screen

OUTCOMES = {"running": "running", "ok": "ok", "failed": "failed", "held": "held for a new yes"}


def run(agent: Agent, screen: Screen, words: list[str]) -> None:
    actions = Actions("schedule", "List, pause and remove the cells that run at set times.")
    actions.add("list", _list, "those of every project (the default)")
    add = actions.add("add", _add, "schedule a cell")
    add("code", metavar="CODE")
    add("when", metavar="WHEN", help='cron, or words such as "every weekday at 8"')
    add("--yes", action="store_true", help="do not ask")
    add = actions.add("run", _run, "run all that are due, or one now")
    add("number", nargs="?", type=int, metavar="NUMBER")
    for name, handler, summary in (
        ("show", _show, "its code, what it may touch, and its last output"),
        ("pause", _pause, "stop running it for now"),
        ("resume", _resume, "run it again from its next time"),
        ("remove", _remove, "delete it"),
        ("mend", _mend, "give its last error to the model, in a new conversation"),
        ("approve", _approve, "agree to it as it is now"),
    ):
        add = actions.add(name, handler, summary)
        add("number", type=int, metavar="NUMBER")
    add("--yes", action="store_true", help="do not ask")
    arguments = actions.parse(words)
    arguments.handler(agent, screen, arguments)


def options_for_mending(number: int, options: dict[str, Any]) -> dict[str, Any]:
    """Those of a REPL in the routine's project, wherever the command was typed."""
    routine = Routines(load_settings(**options)).get(number)
    manager.mending_request(routine)  # it fails if there is nothing to mend
    return options | {name: routine.settings[name] for name in ("workspace", "project")}


def _list(agent: Agent, screen: Screen, _arguments: Namespace) -> None:
    routines = agent.routines
    for it in (listed := routines.all()):
        screen.say(f"{it.number}  {agent.session.keys.mask(it.title)}", "bold")
        project = it.settings["project"]
        parts = [times.describe(it.crons, it.zone), _state(routines, it)]
        parts += [f"last run {_ending(it, it.last)}"] if it.last else []
        screen.note("   " + " · ".join(parts + [project] * (project != agent.session.folder)))
    if not listed:
        screen.say('No routines. Ask for one, as in "run this every weekday at 8".')


def _show(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    routine, mask = agent.routines.get(arguments.number), agent.session.keys.mask
    screen.code(mask(routine.code))
    for line in manager.lines(routine, Terms(routine, agent.settings.home)):
        screen.say(line)
    screen.say(f"State: {_state(agent.routines, routine)}")
    earlier = routine.failure if routine.failure != routine.last else None
    for label, run in (("Last run", routine.last), ("Last failure", earlier)):
        if run:
            place = f", in conversation {run.conversation}" * bool(run.conversation)
            screen.say(f"{label}: {_ending(routine, run)}{place}", "bold")
            _print(screen, mask(_text(run)))


def _add(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    proposals, code = agent.session.proposals, agent.session.keys.admit(arguments.code).text
    routine = proposals.completed(proposals.request(code, arguments.when))
    screen.say(agent.routines.add(routine, _asker(screen, arguments)))


def _approve(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    screen.say(agent.routines.approve(arguments.number, _asker(screen, arguments)))


def _pause(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    agent.routines.pause(arguments.number)
    screen.say(f"Paused routine {arguments.number}.")


def _resume(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    screen.say(agent.routines.resume(arguments.number))


def _remove(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    routine = agent.routines.get(arguments.number)
    agent.routines.remove(routine.number)
    screen.say(f"Removed routine {routine.number} ({agent.session.keys.mask(routine.title)}).")


def _run(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    routines, number = agent.routines, arguments.number
    if number is not None and routines.get(number).agreed is None:
        raise Failure(f"It waits for your yes: agent-repl schedule approve {number}")
    ran = [(it, it.last) for it in routines.run(number) if it.last]
    for routine, run in ran:
        screen.say(f"Routine {routine.number}: {OUTCOMES[run.outcome]}", "bold")
        _print(screen, _text(run))
    if number is not None and not ran:
        raise Failure(f"Routine {number} is running already.")
    advice = {"failed": "mend", "held": "approve"}
    commands = [f"{advice[run.outcome]} {it.number}" for it, run in ran if run.outcome in advice]
    if commands:
        raise Failure(f"Next: {', '.join(f'`agent-repl schedule {it}`' for it in commands)}")


def _mend(agent: Agent, screen: Screen, arguments: Namespace) -> None:
    from agent_repl.terminal.drawing.records import message_lines

    routine = agent.routines.get(arguments.number)
    request = agent.session.keys.mask(manager.mending_request(routine))
    if routine.settings["project"] != agent.session.folder:
        command = f"agent-repl schedule mend {routine.number}"
        raise Failure(f"It is another project's. In a shell, `{command}` opens that one.")
    if agent.session.transcript.live:
        agent.start_conversation()
    screen.write(message_lines(request))
    for host in routine.settings["allow_host"]:  # the model must be able to try what failed
        agent.session.gate.allowed.allow(host)
    screen.play(agent.turn(request), agent.cancel)
    if screen.interactive and agent.routines.changes(agent.routines.get(routine.number)):
        screen.say(agent.routines.approve(routine.number, screen.ask))


def _asker(screen: Screen, arguments: Namespace) -> Ask:
    return (lambda _question: "yes") if arguments.yes else screen.ask


def _state(routines: Routines, routine: Routine) -> str:
    if routine.paused:
        return "paused"
    if routine.agreed is None or routines.changes(routine):
        return f"waits for your yes (schedule approve {routine.number})"
    return f"due {times.shown(routine.due, routine.zone)}"


def _ending(routine: Routine, run: Run) -> str:
    return f"{times.shown(run.time, routine.zone)}, {OUTCOMES[run.outcome]}"


def _text(run: Run) -> str:
    return "\n".join(filter(None, [run.output, run.error]))


def _print(screen: Screen, text: str) -> None:
    from agent_repl.terminal.drawing.records import indented

    screen.write(indented(text))
