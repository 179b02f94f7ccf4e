"""Plays the model's turns, and steers them with what the user sends meanwhile."""

from contextlib import closing
from pathlib import Path

from agent_repl.agent import Agent, Events
from agent_repl.agent.messages import admit
from agent_repl.attachments import Attachment
from agent_repl.errors import Failure
from agent_repl.events import CellResult
from agent_repl.memory.prompt_history import remember
from agent_repl.terminal.mentions import attachments_in
from agent_repl.terminal.reading.steering import take_messages
from agent_repl.terminal.screen import Screen


def converse(agent: Agent, screen: Screen, events: Events) -> None:
    """Typing is taken only when a request is about to follow, so Ctrl-C leaves it a draft."""

    def steered() -> Events:
        with closing(events):
            for event in events:
                yield event
                if isinstance(event, CellResult) and not agent.session.cancellation.requested:
                    _steer(agent, screen)

    screen.play(steered(), agent.cancel)


def attached(agent: Agent, screen: Screen, text: str) -> list[Attachment]:
    """The files that a message mentions."""
    folders = [agent.settings.workspace, agent.session.workspace, Path()]
    return attachments_in(text, folders, agent.session.writable_folders, screen, screen.tell)


def _steer(agent: Agent, screen: Screen) -> None:
    session = agent.session
    with screen.canvas.lock:  # the spinner reads the keyboard too
        messages = take_messages(screen.keyboard)
    for typed in messages:
        try:
            text = admit(session.keys, session.transcript, typed)
            remember(agent.settings.home, session.transcript.header.id, text)
            agent.steer(text, attached(agent, screen, text))
        except Failure as error:
            screen.warn(session.keys.mask(f"Not sent: {error}"))
