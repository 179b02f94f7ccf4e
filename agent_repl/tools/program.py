"""The command that starts an MCP server, which runs outside the sandbox."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from agent_repl.tools.server_config import ServerConfig
from agent_repl.tools.trust import TrustedFiles

SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb")
# Without these, a server could not reach the network from behind the user's proxy.
NETWORK_VARIABLES = (
    r"(?i:(?:https?|all|no)_proxy)|SSL_CERT_(?:FILE|DIR)|(?:REQUESTS|CURL|AWS)_CA_BUNDLE"
    r"|NODE_EXTRA_CA_CERTS|NODE_USE_(?:ENV_PROXY|SYSTEM_CA)|UV_(?:NATIVE_TLS|SYSTEM_CERTS)"
)


class Program:
    """An MCP server's command line. Its files must be trusted, if a cell could rewrite them."""

    def __init__(
        self, config: ServerConfig, expand: Callable[[str], str], home: Path, trusted: TrustedFiles
    ) -> None:
        self._trusted = trusted
        # Not the workspace, where `npx` or `python -m` would pick up what code left there.
        self._neutral = home / "cache" / "mcp"
        self.folder = self._neutral / os.path.expanduser(expand(config.cwd or ""))
        words = [config.command or "", *config.args]
        if len(words) == 1 and not os.path.exists(os.path.expanduser(expand(words[0]))):
            with suppress(ValueError):  # some manuals put the whole command line in `command`
                words = shlex.split(words[0]) or words
        self.command, *self.args = (expand(os.path.expanduser(word)) for word in words)
        self.env = {
            name: text for name, text in os.environ.items() if re.fullmatch(NETWORK_VARIABLES, name)
        } | {name: expand(os.path.expanduser(text)) for name, text in config.env.items()}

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
