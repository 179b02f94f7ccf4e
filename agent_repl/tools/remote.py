"""HTTP to remote MCP servers: the user's proxy and certificates, and signing in with OAuth."""

import asyncio
import os
import sys
import threading
import webbrowser
from collections.abc import Callable
from pathlib import Path
from typing import Any

import httpx2
from mcp.client.oauth import (
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from agent_repl.errors import Failure
from agent_repl.events import Notice
from agent_repl.keys import Key, Keys
from agent_repl.keys.tokens import SHORTEST_KEY
from agent_repl.mailbox import Mailbox
from agent_repl.user import confirm

TIMEOUT = httpx2.Timeout(30, read=300)  # a server may hold a reply's stream open
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")
SIGN_INS = "mcp-sign-ins"  # in the home


def http_client(**options: Any) -> httpx2.AsyncClient:
    """It follows the proxy and certificate variables, but reaches this machine directly."""
    direct = dict.fromkeys(f"all://{host}" for host in LOOPBACK)
    options.update(timeout=TIMEOUT, mounts=direct)
    return httpx2.AsyncClient(**options)


class _MaskedStore(FileOAuthStore):
    """The SDK's private file of tokens. Each token that passes is masked from then on."""

    def __init__(self, folder: Path, keys: Keys) -> None:
        super().__init__(folder, encryption_key=None)
        self._keys = keys
        self._seen: set[str | None] = {None}

    async def get(self, key: StoreKey) -> str | None:
        self._hide(key, value := await super().get(key))
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        self._hide(key, value)
        return await super().compare_and_set(key, expected, value, ttl)

    def _hide(self, key: StoreKey, value: str | None) -> None:
        if key.kind == "tokens" and value and value not in self._seen:
            self._seen.add(value)
            if tokens := StoredTokens.model_validate_json(value).tokens:
                for token in (tokens.access_token, tokens.refresh_token):
                    if token and len(token) >= SHORTEST_KEY:
                        self._keys.hide(Key("MCP_TOKEN", token))


class SignIn:
    """The user's sign-in to one server. `key` is the server's name in the config."""

    def __init__(self, key: str, url: str, home: Path, keys: Keys, mailbox: Mailbox) -> None:
        self._key = key
        self._mailbox = mailbox
        app = OAuthApp(
            "agent-repl",
            store=_MaskedStore(home / SIGN_INS, keys),
            authorization_handler=self._offer,
            http_client_factory=http_client,
        )
        self.auth = app.auth(url, user_id="local")

    async def begin(self, tell: Callable[[str], object], challenge: Challenge | None) -> None:
        """Wait while the user signs in with their browser."""

        async def open_url(url: str) -> None:
            tell(f"Sign in to {self._key} in your browser: {url}")
            # With no desktop, Python would start a text browser over the user's screen.
            has_desktop = {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
            if has_desktop or sys.platform == "darwin":
                threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()

        try:
            await authorize_in_browser(self.auth, challenge, open_url=open_url)
        except OAuthError as error:
            raise Failure(f"Cannot sign in to {self._key}: {error}.") from None

    async def end(self) -> None:
        try:
            await self.auth.delete_tokens()
        except OAuthError as error:
            raise Failure(f"Cannot sign out of {self._key}: {error}.") from None

    async def _offer(self, _auth: UserAuth, challenge: Challenge | None) -> None:
        question = f"The MCP server {self._key} wants you to sign in. Do that in your browser?"
        if not await asyncio.to_thread(confirm, self._mailbox, question):
            raise Failure(f"The user must sign in first, with: agent-repl mcp login {self._key}")
        with self._mailbox.paused():
            await self.begin(lambda text: self._mailbox.post(Notice(text=text)), challenge)


def can_sign_in(url: str) -> bool:
    """Tokens never cross a network in the clear, nor replace a password in the address."""
    try:
        address = httpx2.URL(url)
    except httpx2.InvalidURL:
        return False
    is_private = address.scheme == "https" or address.host in (it.strip("[]") for it in LOOPBACK)
    return is_private and not address.userinfo
