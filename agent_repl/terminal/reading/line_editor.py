"""The prompt: an editor for one message, with completions and the status line under it."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.data_structures import Size
from prompt_toolkit.document import Document
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.history import History
from prompt_toolkit.input.typeahead import get_typeahead, store_typeahead
from prompt_toolkit.layout import BufferControl, FormattedTextControl, HSplit, Layout, Window
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from agent_repl.errors import Failure
from agent_repl.terminal.drawing.canvas import ERASE_DOWN, terminal_size
from agent_repl.terminal.drawing.style import INDENT, PROMPT, is_coloured
from agent_repl.terminal.reading.key_bindings import Draft, key_bindings
from agent_repl.terminal.reading.keyboard import Keyboard
from agent_repl.terminal.reading.own_code import OwnCodeLexer
from agent_repl.terminal.reading.pasting import Pastes

if TYPE_CHECKING:
    from agent_repl.settings import Settings

MENU_ROWS = 8
STYLE = {
    "prompt": "ansicyan",
    "status": "dim",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:default reverse",
    "completion-menu.meta.completion": "bg:default fg:default dim",
    "completion-menu.meta.completion.current": "bg:default fg:default dim",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
    "search": "bg:default fg:default underline",
    "incsearch": "bg:default fg:default underline",
    "incsearch.current": "bg:default fg:default reverse",
}


class _Output(Vt100_Output):
    """prompt_toolkit's output, changed to share the terminal with the canvas and the keyboard."""

    def erase_down(self) -> None:
        self.write_raw(ERASE_DOWN)

    def disable_bracketed_paste(self) -> None:
        """Pastes stay marked between prompts too. The keyboard ends that."""


class _History(History):
    """A read-only history. The REPL stores each line itself, once its keys are masked."""

    def __init__(self, entries: Callable[[], Awaitable[list[str]]]) -> None:
        super().__init__()
        self._entries = entries

    async def load(self) -> AsyncGenerator[str, None]:
        for entry in await self._entries():
            yield entry

    def load_history_strings(self) -> Iterable[str]:
        return ()

    def store_string(self, string: str) -> None:
        pass


class LineEditor:
    """The prompt. What is sent is erased, for the REPL to show it again with keys masked.

    While it is empty and `gives_way`, it ends with no text, so that other work can have the screen.
    """

    def __init__(
        self,
        keyboard: Keyboard,
        settings: Callable[[], "Settings"],
        completer: Completer,
        status: Callable[[], str],
        gives_way: Callable[[], bool],
    ) -> None:
        self._gives_way = gives_way
        self._keyboard = keyboard
        self._load_settings = settings
        self._settings: Settings | None = None
        self._status = cache(status)  # it may read the whole conversation, so not at every key
        self._hint = ""
        self._pastes = Pastes()
        self._buffer = Buffer(
            completer=completer, history=_History(self._recall), complete_while_typing=True
        )
        search = SearchToolbar(
            backward_search_prompt=f"{INDENT}search: ",
            forward_search_prompt=f"{INDENT}search forward: ",
            ignore_case=True,
        )
        typing = Window(
            BufferControl(
                self._buffer,
                lexer=OwnCodeLexer(),
                search_buffer_control=search.control,
                preview_search=True,
            ),
            get_line_prefix=lambda line, wraps: [
                ("class:prompt", INDENT if line or wraps else PROMPT)
            ],
            wrap_lines=True,
            dont_extend_height=True,
        )
        status_line = Window(
            FormattedTextControl(self._status_line), height=1, style="class:status"
        )
        menu = CompletionsMenu(max_height=MENU_ROWS)
        self._app: Application[Draft] = Application(
            Layout(HSplit([typing, search, menu, status_line, Window()]), typing),
            style=Style.from_dict(STYLE),
            include_default_pygments_style=False,
            key_bindings=key_bindings(self._pastes, self._show_hint),
            color_depth=ColorDepth.ANSI_COLORS_ONLY if is_coloured() else ColorDepth.MONOCHROME,
            erase_when_done=True,
            after_render=self._give_way,
            input=keyboard.input,
            output=_Output(sys.stdout, _size, enable_bell=False, enable_cpr=False),
        )

    def read(self, draft: str, once_drawn: Callable[[], object]) -> Draft:
        """Ctrl-D raises EOFError."""

        def start() -> None:
            assert self._app.loop
            self._app.loop.call_soon(once_drawn)

        self._status.cache_clear()
        self._buffer.reset(Document(self._pastes.fold(draft)))
        ahead, self._keyboard.ahead = self._keyboard.ahead, []
        store_typeahead(self._app.input, ahead)
        try:
            typed = self._app.run(start, set_exception_handler=False, handle_sigint=False)
            return typed._replace(text=self._pastes.unfold(typed.text))
        finally:
            self._keyboard.ahead = get_typeahead(self._app.input)

    def above(self, work: Callable[[], object]) -> Callable[[], None]:
        """Give a call for any thread: if this prompt still shows, `work` writes above it."""
        loop = self._app.loop
        assert loop

        def run() -> None:
            if self._app.is_done or not self._app.is_running:
                return
            self._app.renderer.erase()
            try:
                work()
            except Exception as error:
                self._app.exit(exception=error)
            self._status.cache_clear()
            self._app.invalidate()

        def schedule() -> None:
            with suppress(RuntimeError):  # the prompt has ended
                loop.call_soon_threadsafe(run)

        return schedule

    async def _recall(self) -> list[str]:
        """The settings are slow to load, so the first prompt takes typing meanwhile."""
        try:
            self._settings = self._settings or await asyncio.to_thread(self._load_settings)
        except Failure:  # loading the agent reports it
            return []
        from agent_repl.memory.prompt_history import recent_entries

        self._app.editing_mode = EditingMode.VI if self._settings.vi_keys else EditingMode.EMACS
        return recent_entries(self._settings.home)

    def _give_way(self, app: Application[Draft]) -> None:
        if app.future and not (app.is_done or self._buffer.text) and self._gives_way():
            app.exit(result=Draft(""))

    def _show_hint(self, hint: str) -> None:
        self._hint = hint

    def _status_line(self) -> str:
        if self._buffer.text:
            self._hint = ""
        return INDENT + (self._hint or self._status())


def _size() -> Size:
    columns, rows = terminal_size()
    return Size(rows, columns)
