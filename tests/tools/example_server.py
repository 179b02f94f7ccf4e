"""An MCP server built with the official SDK. With a transport's name, it serves on loopback."""

import asyncio
import os
import socket
import sys
from typing import Literal
from urllib.parse import parse_qsl, urlencode

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ImageContent, TextContent
from pydantic import BaseModel
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response

server = MCPServer("example", instructions="Sums and other things.")


class Weather(BaseModel):
    city: str
    degrees: float


@server.tool()
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="get-weather")
def weather(city: str, unit: Literal["C", "F"] = "C") -> Weather:
    return Weather(city=city, degrees=21.5 if unit == "C" else 70.7)


@server.tool()
def refuse() -> str:
    raise ToolError("not today")


@server.tool()
def about() -> dict[str, str]:
    return {"pid": str(os.getpid()), "cwd": os.getcwd(), **os.environ}


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
async def wait() -> None:
    await asyncio.sleep(600)


@server.tool()
def crash() -> None:
    print("out of cheese", file=sys.stderr, flush=True)
    os._exit(1)


@server.tool()
def reversed_variable(name: str) -> str:
    return os.environ[name][::-1]


@server.tool()
def drawing() -> CallToolResult:
    dot = ImageContent(type="image", data="PHN2Zy8+", mime_type="image/svg+xml")
    return CallToolResult(content=[TextContent(type="text", text="A dot."), dot])


@server.tool()
def count() -> CallToolResult:
    remark = TextContent(type="text", text="Only the first page.")
    return CallToolResult(content=[remark], structured_content={"rows": 3})


expired, tokens = [], {}


@server.tool()
def expire(context: Context) -> int:
    expired.append(context.request_context.request.headers["mcp-session-id"])
    return len(expired)


async def with_sessions(request):
    """Plays a server from before the protocol dropped sessions."""
    if request.headers.get("mcp-session-id") in expired:
        return Response(status_code=404 if len(expired) % 2 else 400)
    return (
        Response(status_code=400)
        if request.headers.get("mcp-method") == "server/discover"
        else None
    )


async def with_oauth(request):
    """Plays an authorization server whose user agrees at once."""
    base, path, query = str(request.base_url).rstrip("/"), request.url.path, request.query_params
    if "oauth-protected-resource" in path:
        return JSONResponse({"resource": f"{base}/mcp", "authorization_servers": [base]})
    if "oauth-authorization-server" in path:
        pages = {
            f"{it}_endpoint": f"{base}/{it}" for it in ("authorization", "token", "registration")
        }
        supported = {
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }
        return JSONResponse({"issuer": base, **pages, **supported})
    if path == "/registration":
        return JSONResponse(await request.json() | {"client_id": "one"}, 201)
    if path == "/authorization":
        return RedirectResponse(
            f"{query['redirect_uri']}?{urlencode({'code': 'c', 'state': query['state']})}"
        )
    if path == "/token":
        form = dict(parse_qsl((await request.body()).decode()))
        if form["grant_type"] == "refresh_token" and form["refresh_token"] != tokens.get("refresh"):
            return JSONResponse({"error": "invalid_grant"}, 400)
        tokens.update(
            {it: f"plain-word-{it}-{os.urandom(2).hex()}" for it in ("access", "refresh")}
        )
        issued = {f"{it}_token": tokens[it] for it in tokens}
        return JSONResponse(issued | {"token_type": "Bearer", "expires_in": 3600})
    if path == "/revoke":
        return JSONResponse([tokens.pop(it) for it in query])
    if request.headers.get("authorization") != f"Bearer {tokens.get('access')}":
        return Response(status_code=401, headers={"WWW-Authenticate": "Bearer"})
    return None


if sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    inner = server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app()
    guard = {"sessions": with_sessions, "oauth": with_oauth}.get(sys.argv[1])

    async def app(scope, receive, send):
        answer = guard and scope["type"] == "http" and await guard(Request(scope, receive))
        await (answer or inner)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
else:
    server.run()
