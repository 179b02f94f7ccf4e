"""One run of an MCP server, reached through the official SDK."""

import asyncio
import logging
import os
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any, TextIO, TypeVar
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CONNECTION_CLOSED, CallToolResult, Tool

from agent_repl.errors import Failure
from agent_repl.keys import Keys
from agent_repl.settings import McpServer
from agent_repl.tools.program import Program, expanded

T = TypeVar("T")
LOG_TAIL = 1500
MOST_PAGES = 100
HTTP_TIMEOUT = httpx2.Timeout(30, read=300)  # a server may hold a reply's stream open

# With no handler of its own, the SDK would print tracebacks over the screen.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Connection:
    """A client of one MCP server. It connects when first asked, on the tools' event loop."""

    def __init__(self, key: str, config: McpServer, program: Program | None, keys: Keys) -> None:
        self.is_lost = False
        self.instructions: str | None = None
        self._key = key
        self._config = config
        self._program = program
        if self._program:
            self._program.prepare()
        self._env, self._headers = (
            {name: expanded(key, text) for name, text in table.items()}
            for table in (config.env, config.headers)
        )
        self._url = expanded(key, config.url or "")
        query = parse_qsl(urlsplit(self._url).query)
        for name, text in [*self._env.items(), *self._headers.items(), *query]:
            keys.hide_if_key(name, text)  # the server may echo it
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
            if error.code != CONNECTION_CLOSED:
                raise Failure(f"The MCP server {self._key} answered: {error}") from None
            failure = self._failure("stopped; the next call starts it again", error)
            self.is_lost = True
            assert self._keeper
            self._keeper.cancel()
            raise failure from None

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
                command=program.command, args=program.args, env=self._env, cwd=program.folder
            )
            return stdio_client(parameters, errlog=log)
        if self._config.type == "sse":
            return sse_client(self._url, self._headers)
        http = httpx2.AsyncClient(headers=self._headers, timeout=HTTP_TIMEOUT)
        return streamable_http_client(self._url, http_client=await stack.enter_async_context(http))

    def _failure(self, what: str, error: BaseException) -> Failure:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        log = ""
        if self._log and not self._log.closed:
            size = os.fstat(self._log.fileno()).st_size
            tail = os.pread(self._log.fileno(), LOG_TAIL, max(size - LOG_TAIL, 0))
            log = tail.decode(errors="replace")
            # Half a line could hold half a key, which masking would not know.
            log = log.partition("\n")[2] if size > LOG_TAIL else log
        reason = str(error) or type(error).__name__
        return Failure(f"The MCP server {self._key} {what}: {reason}\n{log}".strip())
