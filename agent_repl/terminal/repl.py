"""The REPL: read a line, mask its keys, run it as a command or a turn, and survive its faults."""

import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from agent_repl.errors import Failure
from agent_repl.interrupts import CtrlC
from agent_repl.terminal.drawing.style import can_redraw
from agent_repl.terminal.opening import Opening
from agent_repl.terminal.screen import Leaving, Screen

if TYPE_CHECKING:
    from agent_repl.terminal.reading.completion import NameKind
    from agent_repl.terminal.reading.line_editor import LineEditor

SWITCHING = ("conversations.new", "conversations.resume", "conversations.fork")


def run_repl(options: dict[str, Any], first: str = "") -> int:
    """`first` is taken as if it had been typed."""
    # Loading goes on behind the prompt, and must not hold up a key.
    sys.setswitchinterval(0.001)
    screen = Screen()
    with screen.keyboard.held(), closing(Opening(screen, options)) as opening:
        return Repl(screen, opening, first).run()


class Repl:
    """Only what the first prompt needs is imported before it is drawn."""

    def __init__(self, screen: Screen, opening: Opening, first: str = "") -> None:
        self._first = first
        self._screen = screen
        self._opening = opening
        self._editor: LineEditor | None = None
        self._draft = ""
        self._ctrl_c = CtrlC(on_raise=screen.keyboard.hold_back)
        self._exit_status = 0

    def run(self) -> int:
        """A script is told of its last failure. A user has seen it already."""
        self._ctrl_c.enabled = False
        self._ctrl_c.install()
        signal.signal(signal.SIGTSTP, self._suspend)
        if self._screen.interactive and can_redraw():
            self._editor = self._make_editor()
        while not self._step_or_leave():
            pass
        if self._opening.loaded.is_set() and (agent := self._opening.agent_if_open):
            self._screen.play(agent.finish_saving(), agent.cancel)
        return 0 if self._screen.interactive else self._exit_status

    def _step_or_leave(self) -> bool:
        try:
            try:
                self._step()
            except (EOFError, Leaving) as request:
                if not self._opening.session():
                    return True
                self._ctrl_c.enable()
                if isinstance(request, EOFError) and not self._screen.interactive:
                    self._attend_to_jobs(block=True)  # as -p does
                    self._note_outcome()
                return self._may_end_jobs()
            finally:
                self._ctrl_c.enabled = False
        except KeyboardInterrupt:
            if not self._screen.interactive:
                raise
        return False

    def _step(self) -> None:
        try:
            self._ctrl_c.enable()
            if self._opening.loaded.is_set() or not self._editor:
                with self._screen.working():
                    self._catch_up()
                if self._jobs_need_screen() and not (self._draft or self._screen.keyboard.ahead):
                    self._attend_to_jobs(block=False)
                    return
            self._draft, wants_editor = self._read()  # it stays a draft until it is taken in
            with self._screen.working():
                self._catch_up()
                self._take_draft(wants_editor=wants_editor)
        finally:
            self._ctrl_c.enabled = False

    def _jobs_need_screen(self) -> bool:
        """Whether one has a question, or has ended while the model was waiting for it."""
        session = self._opening.session()
        return bool(session and (session.jobs.due() or session.mailbox.has_calls))

    def _attend_to_jobs(self, *, block: bool) -> None:
        from agent_repl.terminal.conversing import converse

        agent = self._opening.agent
        converse(agent, self._screen, agent.wait(block=block))

    def _may_end_jobs(self) -> bool:
        if not self._opening.agent.session.has_jobs():
            return True
        from agent_repl.terminal.commands.jobs import may_end_jobs

        return may_end_jobs(self._opening.agent, self._screen)

    def _listen(self, notify: Callable[[], object]) -> None:
        """The prompt is drawn. From now on, any thread's news shows above it."""
        self._opening.begin(notify)
        if session := self._opening.session():
            session.mailbox.on_ring = notify
            if session.jobs.has_news:
                notify()

    def _show_news(self) -> None:
        self._opening.greet()
        if self._opening.loaded.is_set():
            self._catch_up()

    def _catch_up(self) -> None:
        self._opening.show()
        with suppress(Failure):  # a transcript that cannot be written ends the next turn
            self._show_mail()
        self._screen.canvas.gap()

    def _read(self) -> tuple[str, bool]:
        if first := self._first:
            self._first = ""
            return first, False
        draft, self._draft = self._draft, ""
        if editor := self._editor:
            self._ctrl_c.enabled = False  # here it is a key: a signal is left over from the turn
            typed = editor.read(draft, lambda: self._listen(editor.above(self._show_news)))
            if self._screen.keyboard.drop_ctrl_c():  # it came with the Enter, too soon for a signal
                self._draft = typed.text
                raise KeyboardInterrupt
            self._ctrl_c.enable()
            return typed
        from agent_repl.terminal.reading.plain_input import read_message

        return read_message(self._screen.keyboard), False

    def _take_draft(self, *, wants_editor: bool) -> None:
        from agent_repl.agent.messages import admit

        try:
            session = self._opening.agent.session
            text, self._draft = admit(session.keys, session.transcript, self._draft), ""
            if wants_editor:
                self._draft = text  # in case the editor fails
                self._draft = self._screen.edit(text, ".md").rstrip("\n")
            elif text.strip():
                self._submit(text.strip("\n").rstrip())
        except Failure as error:
            self._complain(str(error), error.exit_status)
        except KeyboardInterrupt:
            self._screen.warn("Interrupted.")
            raise
        except Exception as error:
            if isinstance(error, BrokenPipeError) and not sys.stdout.isatty():
                raise
            import traceback

            place = traceback.extract_tb(error.__traceback__)[-1]
            self._complain(f"Unexpected {error!r} at {place.filename}:{place.lineno}.", 1)

    def _submit(self, text: str) -> None:
        from agent_repl.memory.prompt_history import remember
        from agent_repl.terminal.drawing.records import message_lines
        from agent_repl.terminal.reading.command_line import parse_command

        agent, screen = self._opening.agent, self._screen
        screen.write(message_lines(text))
        if screen.interactive:
            remember(agent.settings.home, agent.session.transcript.header.id, text)
        self._show_mail()
        if parsed := parse_command(text):
            command, words = parsed
            if command.handler not in SWITCHING or self._may_end_jobs():
                command.run(agent, screen, words)
        else:
            from agent_repl.terminal.commands.allow import offer_paths
            from agent_repl.terminal.conversing import attached, converse

            files = attached(agent, screen, text)
            offer_paths(agent, screen, text)
            converse(agent, screen, agent.turn(text, files))
        if not screen.interactive:
            self._note_outcome()

    def _note_outcome(self) -> None:
        from agent_repl.terminal.headless import EXIT_STATUS

        outcome, self._screen.last_outcome = self._screen.last_outcome, "done"
        if outcome == "interrupted":  # the lines after it must not run
            sys.exit(EXIT_STATUS[outcome])
        self._exit_status = EXIT_STATUS[outcome] or self._exit_status

    def _show_mail(self) -> None:
        from agent_repl.events import JobEnded, Notice

        session = self._opening.agent.session
        for event in [*session.mailbox.collect(), *session.jobs.news()]:
            if isinstance(event, Notice):
                self._screen.tell(event)
            elif isinstance(event, JobEnded):
                self._screen.note(event.summary())
        if session.has_built("watcher"):
            session.watcher.after_jobs()

    def _complain(self, text: str, exit_status: int) -> None:
        self._exit_status = exit_status
        with suppress(Failure):
            text = self._opening.agent.session.keys.mask(text)
        self._screen.warn(text)

    def _make_editor(self) -> "LineEditor":
        from agent_repl.terminal.reading.completion import Completions
        from agent_repl.terminal.reading.line_editor import LineEditor

        settings = self._opening.settings
        completer = Completions(settings, self._names)
        return LineEditor(
            self._screen.keyboard, settings, completer, self._status, self._jobs_need_screen
        )

    def _names(self, kind: "NameKind", prefix: str) -> Iterable[str]:
        """What the completer can offer. There is nothing while the conversation is loading."""
        if not (session := self._opening.session()):
            return ()
        match kind:
            case "model":
                return session.model.known_models()
            case "conversation":
                from agent_repl.agent.conversations.listing import id_of, newest_first

                return map(id_of, newest_first(session.store))
            case "key":
                return (key.name for key in session.keys.all())
            case "skill":
                return session.skills.catalogue.names(prefix)
            case "variable":
                return (name for name, _, _ in session.skills.variables())

    def _status(self) -> str:
        if not (session := self._opening.session()):
            return "…"
        from agent_repl.terminal.reading.status import status_line

        status = session.model.status(session.transcript)
        return status_line(
            status,
            self._opening.sandbox,
            approve=session.settings.approve,
            jobs=len(session.jobs.running()),
        )

    def _suspend(self, number: int, _frame: object) -> None:
        with self._screen.handed_over():
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
            signal.signal(number, self._suspend)
