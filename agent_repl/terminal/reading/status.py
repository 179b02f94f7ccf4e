"""The line under the prompt: the model, the sandbox, the share of the window in use, the cost."""

from prompt_toolkit.utils import get_cwidth

from agent_repl.model.model import Status
from agent_repl.model.spending import money
from agent_repl.terminal.drawing.canvas import terminal_size
from agent_repl.terminal.drawing.style import INDENT, counted
from agent_repl.terminal.text import printable


def status_line(status: Status, sandbox: str, *, approve: bool, jobs: int = 0) -> str:
    parts = [sandbox, "approval on" if approve else "", counted(jobs, "job") if jobs else ""]
    if status.window_share is not None:
        parts.append(f"{status.window_share:.0%} of context")
    elif status.tokens:
        parts.append(f"{status.tokens:,} tokens of context")
    if status.total.input_tokens:
        parts.append("cost unknown" if status.total.cost is None else money(status.total.cost))
    facts = "".join(f" · {part}" for part in parts if part)
    model = printable(status.model or "no model")
    room = max(terminal_size().columns - len(INDENT) - get_cwidth(facts) - 1, 12)
    return (model if len(model) <= room else "…" + model[1 - room :]) + facts
