"""The command that starts an MCP server, which runs outside the sandbox."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.settings import McpServer
from agent_repl.tools.trust import TrustedFiles

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")


class Program:
    """An MCP server's command line. Its files must be trusted, if a cell could rewrite them."""

    def __init__(self, key: str, config: McpServer, home: Path, trusted: TrustedFiles) -> None:
        self._trusted = trusted
        # Not the workspace, where `npx` or `python -m` would pick up what code left there.
        self._neutral = home / "cache" / "mcp"
        self.folder = self._neutral / os.path.expanduser(expanded(key, config.cwd or ""))
        self.command = os.path.expanduser(expanded(key, config.command or ""))
        self.args = [expanded(key, text) for text in config.args]

    def vouch(self) -> None:
        """Note its files as they are before any cell has run."""
        for path in self._exposed_files():
            self._trusted.vouch_for(path)

    def prepare(self) -> None:
        self._neutral.mkdir(parents=True, exist_ok=True)
        for path in self._exposed_files():
            self._trusted.read(path)

    def _exposed_files(self) -> Iterator[Path]:
        scripts = [text for text in self.args if text.endswith(SCRIPTS)]
        for text in [self.command] * ("/" in self.command) + scripts:
            named = Path(os.path.abspath(self.folder / text))
            path = Path(os.path.realpath(named))
            if os.path.isfile(path) and any(map(self._trusted.is_writable, (named, path))):
                yield path


def expanded(key: str, text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the agent's environment."""

    def value(match: re.Match[str]) -> str:
        found = os.environ.get(match[1], match[2])
        if found is None:
            raise Failure(f"mcpServers.{key} uses ${{{match[1]}}}, which is not set.")
        return found

    return re.sub(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}", value, text)
