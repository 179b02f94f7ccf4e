"""The user's own functions and MCP servers, which cells call and the host runs."""

import builtins
import keyword
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct

from agent_repl.errors import Failure, UsageError
from agent_repl.events import Notice
from agent_repl.kernel.names import YIELDING_HELPERS
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.sandbox.helpers import Helper
from agent_repl.settings import Settings
from agent_repl.tools.event_loop import EventLoop
from agent_repl.tools.files import functions_in
from agent_repl.tools.functions import as_helper
from agent_repl.tools.saved_servers import SavedServers
from agent_repl.tools.server_config import parse_entry
from agent_repl.tools.servers import Server, identifier
from agent_repl.tools.trust import TrustedFiles

KERNEL_NAMES = ("show", "skills")


class UserTools(Struct):
    """The maker of helpers from the user's functions, tool files and MCP servers."""

    event_loop: EventLoop
    trusted: TrustedFiles
    keys: Keys
    mailbox: Mailbox
    show_picture: Callable[[str], None]

    def load(
        self, functions: Sequence[Callable[..., Any]], settings: Settings, taken: Iterable[str]
    ) -> dict[str, Helper]:
        """`taken` are the names of the built-in helpers."""
        taken = {*taken, *KERNEL_NAMES, *vars(builtins)} - YIELDING_HELPERS
        tools: dict[str, Helper] = {}
        for name, tool in self._functions(functions, settings):
            if not name.isidentifier() or keyword.iskeyword(name) or name.startswith("_"):
                raise UsageError(
                    f"{name!r} cannot name a tool: use a Python name with no leading _."
                )
            if name in tools or name in taken:
                holder = "another tool" if name in tools else "a built-in function"
                raise UsageError(f"The tool {name} has the name of {holder}. Rename it.")
            tools[name] = tool
        return tools | dict(self._servers(settings, taken | tools.keys()))

    def _functions(
        self, functions: Sequence[Callable[..., Any]], settings: Settings
    ) -> Iterator[tuple[str, Helper]]:
        for function in functions:
            if not callable(function):
                raise UsageError(f"A tool must be a function, not {type(function).__name__}.")
            yield as_helper(function, self.event_loop, self.mailbox)
        for path in dict.fromkeys(settings.tool_files):
            for name, function in functions_in(path, self.trusted).items():
                yield as_helper(function, self.event_loop, self.mailbox, name)

    def _servers(self, settings: Settings, taken: set[str]) -> Iterator[tuple[str, Helper]]:
        entries = settings.mcp_servers
        with self._only_warning():
            if not settings.sealed:
                entries = SavedServers(settings.home, self.keys).entries() | entries
        for key, entry in entries.items():
            with self._only_warning():
                if (config := parse_entry(key, entry)).disabled:
                    continue
                name = identifier(key)
                while name in taken:
                    name += "_mcp"
                taken.add(name)
                server = Server(
                    name,
                    key,
                    config,
                    settings.home,
                    self.trusted,
                    self.event_loop,
                    self.keys,
                    self.mailbox,
                    self.show_picture,
                )
                yield name, server.helper()

    @contextmanager
    def _only_warning(self) -> Iterator[None]:
        try:
            yield
        except Failure as error:
            self.mailbox.post(Notice(text=self.keys.mask(f"Left out: {error}"), level="warning"))
