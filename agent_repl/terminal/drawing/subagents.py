"""A live row for each running sub-agent, and the line that it leaves behind."""

import time

from agent_repl import events
from agent_repl.terminal.drawing.canvas import terminal_size
from agent_repl.terminal.drawing.spinner import one_line
from agent_repl.terminal.drawing.style import INDENT, paint
from agent_repl.terminal.drawing.wrapping import wrapped

TASK_WIDTH = 36
OTHER_ROWS = 6  # that the spinner and the like need


class _Row:
    """What is shown of one sub-agent."""

    def __init__(self, started: events.SubagentStarted) -> None:
        task = one_line(started.task)
        task = task if len(task) <= TASK_WIDTH else task[: TASK_WIDTH - 1] + "…"
        self.number = started.number
        self.title = f"Sub-agent {started.number}: {task}"
        self.margin = INDENT * (2 if started.parent else 1)
        self.doing = "thinking"
        self._began = time.monotonic()

    def elapsed(self) -> str:
        return events.duration(time.monotonic() - self._began)


class SubagentRows:
    """The sub-agents that are at work. A job's can be so through several turns."""

    def __init__(self) -> None:
        self._rows: dict[str, _Row] = {}

    def take(
        self, event: events.SubagentStarted | events.SubagentEvent | events.SubagentEnded
    ) -> list[str]:
        """Return the lines that are finished."""
        if isinstance(event, events.SubagentStarted):
            self._rows[event.id] = _Row(event)
        if not (row := self._rows.get(event.id)):
            return []
        match event:
            case events.SubagentEvent(event=events.CellStarted(code=code)):
                row.doing = one_line(code[:500])
            case events.SubagentEvent(event=events.CellResult()):
                row.doing = "thinking"
            case events.SubagentEvent(event=events.Retrying(reason=reason)):
                row.doing = one_line(reason)
            case events.SubagentEnded(outcome=outcome, message=message):
                del self._rows[event.id]
                if outcome == "done":
                    line = paint(f"{row.title} · {row.elapsed()} · {event.id}", "dim")
                    return [f"{row.margin}{paint('✓', 'green')} {line}"]
                text = f"✗ {row.title} · {event.id} · {one_line(message)[:300]}"
                return wrapped(text, "dim" if outcome == "interrupted" else "red", row.margin)
        return []

    def rows(self) -> list[str]:
        size = terminal_size()
        room = max(size.lines - OTHER_ROWS, 1)
        lines = [
            f"{row.margin}◦ {row.title} · {row.elapsed()} · {row.doing}"[: size.columns - 1]
            for row in sorted(self._rows.values(), key=lambda it: it.number)
        ]
        if len(lines) > room:
            lines[room - 1 :] = [f"{INDENT}and {len(lines) - room + 1} more sub-agents"]
        return [paint(line, "dim") for line in lines]
