"""The user's own functions and MCP servers, which cells call and the host runs."""

import builtins
import keyword
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from agent_repl.errors import UsageError
from agent_repl.sandbox.helpers import Helper, built_in_helpers
from agent_repl.tools.event_loop import EventLoop
from agent_repl.tools.files import functions_in
from agent_repl.tools.functions import as_helper
from agent_repl.tools.servers import Server, identifier

if TYPE_CHECKING:
    from agent_repl.agent.session import Session

KERNEL_NAMES = ("show", "skills")


def load_tools(session: "Session", functions: Sequence[Callable[..., Any]]) -> dict[str, Helper]:
    background = EventLoop(session)
    session.on_close(background.close)
    taken = {*built_in_helpers(session), *KERNEL_NAMES, *vars(builtins)}
    tools: dict[str, Helper] = {}

    def add(name: str, helper: Helper) -> None:
        if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
            raise UsageError(f"{name!r} cannot name a tool: use a Python name with no leading _.")
        if name in tools or name in taken:
            holder = "another tool" if name in tools else "a built-in function"
            raise UsageError(f"The tool {name} has the name of {holder}. Rename it.")
        tools[name] = helper

    for function in functions:
        if not callable(function):
            raise UsageError(f"A tool must be a function, not {type(function).__name__}.")
        add(*as_helper(session, background, function))
    for path in dict.fromkeys(session.settings.tool_files):
        for name, function in functions_in(session, path).items():
            add(*as_helper(session, background, function, name))
    for name, config in session.settings.mcp_servers.items():
        if not config.disabled:
            clash = identifier(name) in taken
            server = Server(session, background, name, config, identifier(name) + "_mcp" * clash)
            add(server.name, server.helper())
    return tools
