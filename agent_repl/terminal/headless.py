"""`-p`, `eval` and the shell commands: runs for scripts, in which stdout holds only the result."""

import math
import os
import select
import stat
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import msgspec
from msgspec.structs import replace

from agent_repl.agent import Agent, Events
from agent_repl.attachments import ATTACHMENT_LIMIT, Attachment, as_text
from agent_repl.errors import Failure, UsageError
from agent_repl.events import (
    AssistantMessage,
    CellOutput,
    CellResult,
    Event,
    FilesChanged,
    Notice,
    Progress,
    Retrying,
    TurnEnded,
)
from agent_repl.interrupts import on_ctrl_c
from agent_repl.sandbox.launch import KernelProcess
from agent_repl.terminal.commands import Command
from agent_repl.terminal.text import printable
from agent_repl.user import Nobody

EXIT_STATUS = {"done": 0, "failed": 1, "limit": 3, "interrupted": 130}
STDIN_PATIENCE = 0.5
WAITING_FOR_STDIN = "Waiting for piped input to end. If there is none, add </dev/null."


def run_turn(text: str, options: dict[str, Any], *, as_json: bool) -> int:
    show = _show_json if as_json else _show_answer
    with Agent(kind="print", **options) as agent, ExitStack() as temporary:
        _open(agent)
        session, text = agent.session, _argument("TEXT", text)
        _ = session.model  # and so is a wrong --model
        attached = _piped_input(temporary)
        if not (text.strip() or attached):
            raise UsageError("-p needs a message.")
        if "@" in text or "＠" in text:
            from agent_repl.terminal.mentions import attachments_in

            def tell(notice: Notice) -> None:
                session.mailbox.post(replace(notice, text=session.keys.mask(notice.text)))

            folders = [agent.settings.workspace, session.workspace, Path()]
            attached += attachments_in(text, folders, session.writable_folders, Nobody(), tell)
        turns = agent.with_jobs(agent.turn(text, attached))
        return _follow(turns if as_json else _only_last_answer(agent, turns), agent, show)


def _only_last_answer(agent: Agent, turns: Events) -> Events:
    """What the model says before it waits for a job is not the result."""
    with closing(turns):
        for event in turns:
            if isinstance(event, AssistantMessage) and not event.calls and agent.jobs.awaited():
                event = Notice(text=event.text.strip())
            yield event


def run_cell(
    code: str, options: dict[str, Any], launched: KernelProcess | None, *, as_json: bool
) -> int:
    with Agent(kind="eval", **options) as agent:
        agent.session.kernel.adopt(launched, agent.settings)
        _open(agent)
        if code == "-":
            if (piped := as_text(sys.stdin.buffer.read(ATTACHMENT_LIMIT))) is None:
                raise Failure("stdin is not UTF-8 text. Save the code as UTF-8.")
            code = piped
        else:
            code = _argument("CODE", code)
        # Output that goes to a file or a pipe is data, and must not be cut.
        events = agent.eval(code, show_whole=not (as_json or sys.stdout.isatty()))
        return _follow(events, agent, _show_json if as_json else _CellPrinter().show)


def run_command(command: Command, words: list[str], options: dict[str, Any]) -> int:
    from agent_repl.terminal.screen import Screen

    screen = Screen()
    if command.shell_handler and not isinstance(options["resume"], str):
        command = command._replace(handler=command.shell_handler)
    with Agent(kind="eval", user=screen, **options) as agent:
        command.run(agent, screen, words)
    return 0


def _open(agent: Agent) -> None:
    agent.session.kernel.start()
    _ = agent.session.transcript  # a wrong --resume is wrong usage, not a failed turn


def _argument(name: str, text: str) -> str:
    """Python keeps the bytes that the locale could not read, which may still be UTF-8."""
    try:
        return text.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise UsageError(f"{name} is not UTF-8 text.") from None


def _piped_input(temporary: ExitStack) -> list[Attachment]:
    """Input that is too long for memory lies in a file until `temporary` is closed."""
    if sys.stdin.isatty():
        return []
    if not select.select([sys.stdin], [], [], STDIN_PATIENCE)[0]:
        # Some launchers leave a socket on stdin that nobody writes to or closes.
        if stat.S_ISSOCK(os.fstat(sys.stdin.fileno()).st_mode):
            return []
        _write(sys.stderr, f"agent-repl: {WAITING_FOR_STDIN}\n")
    data = sys.stdin.buffer.read(ATTACHMENT_LIMIT + 1)
    if len(data) <= ATTACHMENT_LIMIT:
        return [Attachment("stdin", data)] if data else []
    import tempfile

    from agent_repl.memory.attached_files import COPY_LIMIT, too_large

    file, chunk = temporary.enter_context(tempfile.NamedTemporaryFile()), data  # noqa: SIM115
    while chunk:
        file.write(chunk)
        if file.tell() > COPY_LIMIT:
            raise too_large("Piped input")
        chunk = sys.stdin.buffer.read(2**20)
    file.flush()
    return [Attachment("stdin", data, Path(file.name))]


def _follow(events: Events, agent: Agent, show: Callable[[Event], None]) -> int:
    status = EXIT_STATUS["interrupted"]
    progress, has_ended = "", False
    with on_ctrl_c(agent.cancel), closing(events), closing(agent.finish_saving()) as saving:
        for event in chain(events, saving):
            drawn, progress = progress, _progress_line(event, has_ended=has_ended)
            if drawn or progress:
                print(f"\r{progress.ljust(len(drawn))}\r", end="", file=sys.stderr, flush=True)
            if isinstance(event, TurnEnded):
                status, has_ended = EXIT_STATUS[event.outcome], True
            is_saving = has_ended and isinstance(event, Progress) and not agent.jobs.awaited()
            if not is_saving:  # `TurnEnded` is the last line
                show(event)
    if progress:
        print(f"\r{' ' * len(progress)}\r", end="", file=sys.stderr, flush=True)
    for job in agent.jobs.running() if agent.session.has_jobs() else ():
        title = job.started.title
        _write(sys.stderr, f"agent-repl: Job {job.started.number} ({title}) is cut short.\n")
    return status


def _progress_line(event: Event, *, has_ended: bool) -> str:
    """Long work, such as a download, is shown to someone who is watching."""
    if not (isinstance(event, Progress) and sys.stderr.isatty()):
        return ""
    if event.fraction is None:
        return printable(event.text[:79]) if has_ended else ""
    return printable(f"{event.fraction:.0%} {event.text}"[:79])


def _show_json(event: Event) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(event) + b"\n")
    sys.stdout.buffer.flush()


def _show_answer(event: Event) -> None:
    if isinstance(event, AssistantMessage) and not event.calls:
        _write(sys.stdout, event.text.strip("\n") + "\n")
    elif isinstance(event, FilesChanged):
        _write(sys.stderr, f"agent-repl: {event.text()}\n")
    else:
        _show_aside(event)


class _CellPrinter:
    """The output of `eval`: what the cell prints and its value on stdout, the rest on stderr."""

    def __init__(self) -> None:
        self._line_is_open = False

    def show(self, event: Event) -> None:
        if isinstance(event, CellOutput):
            _write(sys.stdout, event.text)
            self._line_is_open = not event.text.endswith("\n")
        elif isinstance(event, CellResult):
            if event.value is not None:
                _write(sys.stdout, "\n" * self._line_is_open + event.value + "\n")
            links = [image.path for image in event.images] + [page.url for page in event.sources]
            for line in filter(None, [event.error, *event.notes, *links]):
                _write(sys.stderr, line + "\n")
        else:
            _show_aside(event)


def _show_aside(event: Event) -> None:
    match event:
        case Notice(text=text) | TurnEnded(message=text) if text:
            _write(sys.stderr, f"agent-repl: {text}\n")
        case Retrying(reason=reason, seconds=seconds):
            _write(sys.stderr, f"agent-repl: {reason} Trying again in {math.ceil(seconds)} s.\n")


def _write(stream: TextIO, text: str) -> None:
    # A file or a pipe gets the result as it is; only a terminal would act on control codes.
    safe = printable(text) if stream is sys.stderr or stream.isatty() else text
    stream.buffer.write(safe.encode(stream.encoding, "replace"))
    stream.buffer.flush()
