"""`agent-repl mcp` and `agent-repl acp`, as a client on their pipes sees them."""

import json
import os
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from support.model_server import ModelServer, Reply

from benchmarks.measure import AGENT_REPL, Row, median_milliseconds, milliseconds, scratch


@contextmanager
def served(*arguments: str) -> Iterator[Callable[..., Any]]:
    def request(method: str, **params: Any) -> Any:
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        print(json.dumps(message), file=process.stdin, flush=True)
        return next(it for it in map(json.loads, process.stdout) if "id" in it)["result"]

    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([AGENT_REPL, *arguments], text=True, **pipes) as process:
        yield request


def rows() -> Iterator[Row]:
    hello = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    with scratch(), served("mcp") as request:
        greet = partial(request, "initialize", protocolVersion="2025-06-18", **hello)
        yield Row("mcp: launch to its first answer", milliseconds(greet), "ms")
        call = partial(request, "tools/call", name="python_eval", arguments={"code": "1 + 1"})
        yield Row("mcp: the first call", milliseconds(call), "ms")
        yield Row("mcp: a later call", median_milliseconds(call), "ms")
    with scratch(), ModelServer() as model, served("acp", *model.flags) as request:
        greet = partial(request, "initialize", protocolVersion=1)
        yield Row("acp: launch to its first answer", milliseconds(greet), "ms")
        session = request("session/new", cwd=os.getcwd(), mcpServers=[])
        say = partial(request, "session/prompt", prompt=[{"type": "text", "text": "Hi"}], **session)
        for pieces in (1, 500, 5_000):
            model.default = Reply(" ".join(f"{number:04}" for number in range(pieces)), piece=5)
            yield Row(f"acp: a reply in {pieces:,} pieces", median_milliseconds(say, 3), "ms")
