"""The command that starts an MCP server, which runs outside the sandbox."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.errors import Failure
from agent_repl.settings import McpServer
from agent_repl.tools.trust import is_writable, read_trusted, vouch_for

if TYPE_CHECKING:
    from agent_repl.agent.session import Session

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")


class Program:
    def __init__(self, session: "Session", key: str, config: McpServer) -> None:
        self._session = session
        # Not the workspace, where `npx` or `python -m` would pick up what code left there.
        self._neutral = session.settings.home / "cache" / "mcp"
        self.folder = self._neutral / os.path.expanduser(expanded(key, config.cwd or ""))
        self.command = os.path.expanduser(expanded(key, config.command or ""))
        self.args = [expanded(key, text) for text in config.args]

    def vouch(self) -> None:
        """Note its files as they are before any cell has run."""
        for path in self._exposed_files():
            vouch_for(self._session, path)

    def prepare(self) -> None:
        self._neutral.mkdir(parents=True, exist_ok=True)
        for path in self._exposed_files():
            read_trusted(self._session, path)

    def _exposed_files(self) -> Iterator[Path]:
        scripts = [text for text in self.args if text.endswith(SCRIPTS)]
        for text in [self.command] * ("/" in self.command) + scripts:
            named = Path(os.path.abspath(self.folder / text))
            path = Path(os.path.realpath(named))
            if os.path.isfile(path) and any(is_writable(self._session, p) for p in (named, path)):
                yield path


def expanded(key: str, text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the agent's environment."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[2])
        if found is None:
            raise Failure(f"mcpServers.{key} uses ${{{match[1]}}}, which is not set.")
        return found

    return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", value, text)
