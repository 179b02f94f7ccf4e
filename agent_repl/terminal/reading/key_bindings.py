"""The keys of the line editor, on top of the usual Emacs or vi ones."""

from collections.abc import Callable
from typing import NamedTuple

from prompt_toolkit.application import get_app
from prompt_toolkit.buffer import Buffer, CompletionState
from prompt_toolkit.completion import CompleteEvent, get_common_complete_suffix
from prompt_toolkit.filters import Condition, emacs_mode, is_searching
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys

from agent_repl.terminal.reading.own_code import is_code, is_unfinished
from agent_repl.terminal.reading.pasting import SHIFT_ENTER, Pastes


class Draft(NamedTuple):
    """What was typed at the prompt, to be sent or to be opened in the user's editor."""

    text: str
    wants_editor: bool = False


@Condition
def _is_empty() -> bool:
    return not get_app().current_buffer.text


def key_bindings(pastes: Pastes, show_hint: Callable[[str], None]) -> KeyBindings:
    bindings = KeyBindings()
    add = bindings.add

    @add("enter", filter=~is_searching)
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        chosen = buffer.complete_state and buffer.complete_state.current_completion
        if chosen and not buffer.text.startswith("/"):
            buffer.complete_state = None
        elif buffer.document.text_before_cursor.endswith("\\") and not pastes.ends(buffer.text):
            buffer.delete_before_cursor()
            new_line(event)
        elif event.data == SHIFT_ENTER or _is_in_block(buffer, pastes):
            new_line(event)
        elif buffer.text.strip():
            event.app.exit(result=Draft(buffer.text))

    @add("escape", "enter", filter=~is_searching & emacs_mode)  # in vi, that sends
    def new_line(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        opens = is_code(buffer.text) and buffer.document.current_line_before_cursor.endswith(":")
        buffer.newline(copy_margin=is_code(buffer.text))
        buffer.insert_text("    " * opens)

    @add("tab", filter=~is_searching)
    def complete_or_indent(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_next()
        elif buffer.document.current_line_before_cursor.strip():
            _complete(buffer)
        elif buffer.text:
            buffer.insert_text("    ")

    @add("c-c", filter=~is_searching)
    def clear(event: KeyPressEvent) -> None:
        if not event.current_buffer.text:
            show_hint("Ctrl-D or /exit leaves")
        event.current_buffer.reset()

    @add("c-d", filter=_is_empty & ~is_searching)
    def leave(event: KeyPressEvent) -> None:
        event.app.exit(exception=EOFError)

    @add("c-x", "c-e", filter=~is_searching)
    def edit(event: KeyPressEvent) -> None:
        event.app.exit(result=Draft(event.current_buffer.text, wants_editor=True))

    @add("c-z")
    def suspend(event: KeyPressEvent) -> None:
        event.app.suspend_to_background()

    @add(Keys.BracketedPaste)
    def paste(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text(pastes.fold(event.data), fire_event=False)

    return bindings


def _complete(buffer: Buffer) -> None:
    """At once, not in the background, so that the next key finds it done."""
    asked = CompleteEvent(completion_requested=True)
    found = list(buffer.completer.get_completions(buffer.document, asked))
    if len(found) == 1:
        buffer.apply_completion(found[0])
    elif shared := get_common_complete_suffix(buffer.document, found):
        buffer.insert_text(shared)
    elif found:
        buffer.complete_state = CompletionState(buffer.document, found)
        buffer.complete_next()


def _is_in_block(buffer: Buffer, pastes: Pastes) -> bool:
    """As at Python's own prompt, a block typed after /py goes on until an empty line."""
    last = buffer.text.rpartition("\n")[2]
    if not (is_code(buffer.text) and last.strip()):
        return False
    return (last.startswith(" ") and not pastes.ends(buffer.text)) or is_unfinished(buffer.text)
