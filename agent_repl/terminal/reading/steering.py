"""Takes the messages that were sent with Enter during a turn out of what was typed ahead."""

from agent_repl.errors import UsageError
from agent_repl.terminal.commands import COMMANDS
from agent_repl.terminal.reading.command_line import parse_command
from agent_repl.terminal.reading.keyboard import ENTER, Keyboard, typed_text
from agent_repl.terminal.reading.pasting import SHIFT_ENTER


def take_messages(keyboard: Keyboard) -> list[str]:
    """A command waits for the turn's end. So does all that follows it, unless it is /later."""
    keyboard.collect()
    keys, messages, start = keyboard.ahead, [], 0
    while (end := _end_of_line(keyboard, start)) is not None:
        line = [
            press
            for press, following in zip(keys[start:end], keys[start + 1 : end + 1], strict=True)
            if not (press.key == "\\" and following.key in ENTER)
        ]
        text = typed_text(line).strip("\n").rstrip()
        try:
            parsed = parse_command(text)
        except UsageError:  # the prompt reports it
            break
        if parsed and parsed[0] is not COMMANDS["later"]:
            break
        if parsed:
            start = end + 1
        else:
            del keys[start : end + 1]
            messages += [text] * bool(text)
    return messages


def _end_of_line(keyboard: Keyboard, start: int) -> int | None:
    """As at the prompt, Enter after a backslash or with Alt or Shift only starts a new line."""
    keys = keyboard.ahead
    for at in range(start, len(keys)):
        goes_on = at > start and keys[at - 1].key in ("\\", "escape")
        if keys[at].key in ENTER and keys[at].data != SHIFT_ENTER and not goes_on:
            return at
    return None
