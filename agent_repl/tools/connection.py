"""One run of an MCP server, reached through the official SDK."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TextIO, TypeVar
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import OAuthError
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, CallToolResult, Tool

from agent_repl.errors import Failure
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.tools.program import Program
from agent_repl.tools.remote import SignIn, can_sign_in, http_client
from agent_repl.tools.server_config import ServerConfig, expanded

T = TypeVar("T")
LOG_TAIL = 1500
MOST_PAGES = 100

# With no handler of its own, the SDK would print tracebacks over the screen.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class SessionExpired(Failure):
    """The server no longer knows the session, and so did not act on the request."""


class Connection:
    """A client of one MCP server. It connects when first asked, on the tools' event loop."""

    def __init__(
        self,
        key: str,
        config: ServerConfig,
        program: Program | None,
        home: Path,
        keys: Keys,
        mailbox: Mailbox,
    ) -> None:
        self.is_lost = self._has_expired = False
        self.instructions: str | None = None
        self._refusal = ""  # the SDK's errors leave out the HTTP status
        self._key = key
        self._config = config
        self._program = program
        if self._program:
            self._program.prepare()
        self._headers = {name: expanded(key, text, keys) for name, text in config.headers.items()}
        self._url = expanded(key, config.url or "", keys)
        query, env = parse_qsl(urlsplit(self._url).query), program.env if program else {}
        for name, text in [*env.items(), *self._headers.items(), *query]:
            keys.hide_if_key(name, text)  # the server may echo it
        self._auth = None
        if can_sign_in(self._url) and "authorization" not in map(str.lower, self._headers):
            self._auth = SignIn(key, self._url, home, keys, mailbox).auth
        self._log: TextIO | None = None
        self._tools: list[Tool] | None = None
        self._client: asyncio.Future[Client] | None = None
        self._keeper: asyncio.Task[None] | None = None

    async def tools(self, *, fresh: bool) -> list[Tool]:
        async def list_all(client: Client) -> list[Tool]:
            tools: list[Tool] = []
            cursor = None
            for _page in range(MOST_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
            return tools

        if fresh or self._tools is None:
            self._tools = await self._request(list_all)
        return self._tools

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        return await self._request(lambda client: client.call_tool(tool, arguments))

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        if self._client is None:
            self._client = asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep(self._client))
        client = await asyncio.shield(self._client)
        try:
            return await send(client)
        except MCPError as error:
            if self._has_expired:
                failure: Failure = SessionExpired(f"The MCP server {self._key} answered: {error}")
            elif error.code == CONNECTION_CLOSED:
                failure = self._failure("stopped; the next call starts it again", error)
            else:
                raise Failure(
                    f"The MCP server {self._key} answered: {error}{self._refusal}"
                ) from None
            self.is_lost = True
            assert self._keeper
            self._keeper.cancel()
            raise failure from None
        except (OAuthError, httpx2.HTTPError) as error:
            raise self._failure("cannot be reached", error) from None

    async def _keep(self, opened: "asyncio.Future[Client]") -> None:
        """The SDK needs one task to open and close the client. This one lasts until cancelled."""
        with tempfile.TemporaryFile("a+", errors="replace") as self._log:
            try:
                async with AsyncExitStack() as stack:
                    transport = await self._transport(stack, self._log)
                    client = await stack.enter_async_context(Client(transport, cache=None))
                    self.instructions = client.instructions
                    opened.set_result(client)
                    await asyncio.Event().wait()
            except Exception as error:
                if not opened.done():
                    opened.set_exception(self._failure("did not start", error))
                    opened.exception()  # its caller may have given up
            finally:
                self.is_lost = True

    async def _transport(self, stack: AsyncExitStack, log: TextIO) -> Any:
        if program := self._program:
            parameters = StdioServerParameters(
                command=program.command, args=program.args, env=program.env, cwd=program.folder
            )
            return stdio_client(parameters, errlog=log)
        if self._config.type == "sse":
            factory: Any = http_client
            return sse_client(
                self._url, self._headers, httpx_client_factory=factory, auth=self._auth
            )
        hooks = {"response": [self._watch_session]}
        http = http_client(headers=self._headers, auth=self._auth, event_hooks=hooks)
        return streamable_http_client(self._url, http_client=await stack.enter_async_context(http))

    async def _watch_session(self, response: httpx2.Response) -> None:
        """The protocol has 404 for a session that is over, and many servers answer 400."""
        request = response.request
        if request.method == "POST":
            status = f" (HTTP {response.status_code} {response.reason_phrase})"
            self._refusal = status * response.is_error
        if request.method == "POST" and "mcp-session-id" in request.headers:
            self._has_expired |= response.status_code in (400, 404)

    def _failure(self, what: str, error: BaseException) -> Failure:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error.__cause__, Failure):  # the SDK wraps what a sign-in raises
            return error.__cause__
        log = ""
        if self._log and not self._log.closed:
            size = os.fstat(self._log.fileno()).st_size
            tail = os.pread(self._log.fileno(), LOG_TAIL, max(size - LOG_TAIL, 0))
            log = tail.decode(errors="replace")
            # Half a line could hold half a key, which masking would not know.
            log = log.partition("\n")[2] if size > LOG_TAIL else log
        reason = str(error) or type(error).__name__
        return Failure(f"The MCP server {self._key} {what}: {reason}{self._refusal}\n{log}".strip())
