"""Makes an MCP server an object in the namespace: `name.tool(...)` calls, and `name()` lists.

The prompt names only the server, so it needs no server running and never changes.
"""

import keyword
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from agent_repl.errors import Failure
from agent_repl.events import Irreversible
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox
from agent_repl.sandbox.helpers import Helper
from agent_repl.tools.event_loop import EventLoop
from agent_repl.tools.program import Program
from agent_repl.tools.results import value_and_remarks
from agent_repl.tools.server_config import ServerConfig, expanded
from agent_repl.tools.trust import TrustedFiles

if TYPE_CHECKING:
    from mcp.types import Tool

    from agent_repl.tools.connection import Connection

PYTHON_TYPES = {
    "string": "str",
    "integer": "int",
    "number": "float",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "None",
}


def identifier(name: str) -> str:
    word = re.sub(r"\W", "_", name, flags=re.ASCII).lstrip("_")
    word = word if word[:1].isalpha() else f"mcp_{word}"
    return word + "_" * keyword.iskeyword(word)


class Server(Struct):
    """An MCP server as cells see it: `name` in the namespace, and `key` in the config.

    The kernel also calls it `name_mcp`, since an import or a variable may take `name`.
    """

    name: str
    key: str
    config: ServerConfig
    home: Path
    trusted: TrustedFiles
    event_loop: EventLoop
    keys: Keys
    mailbox: Mailbox
    show_picture: Callable[[str], None]
    _lock: "threading.Lock" = field(default_factory=threading.Lock)
    _connection: "Connection | None" = None

    def __post_init__(self) -> None:
        if self.config.command:
            with suppress(Failure):  # reported at its first use
                self._program().vouch()

    @property
    def _known_as(self) -> str:
        return self.name + "_mcp" * (self.name in sys.stdlib_module_names)

    def helper(self) -> Helper:
        name = self._known_as
        doc = f"An MCP server. print({name}()) lists its tools; {name}.TOOL(...) calls one."
        doc += f" If an import hides it, use {name}_mcp." * (not name.endswith("_mcp"))
        return Helper(self._call, "()", doc, concurrent=True, members=True)

    def _call(self, member: str | None = None, /, *args: Any, **kwargs: Any) -> tuple[Any, str]:
        """The call's value, and what the cell is to print."""
        from agent_repl.tools.connection import SessionExpired

        with suppress(SessionExpired):
            return self._try_call(member, args, kwargs)
        return self._try_call(member, args, kwargs)

    def _try_call(
        self, member: str | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Any, str]:
        connection = self._connected()
        if member is None:
            return self._listing(connection, self.event_loop.run(connection.tools(fresh=True))), ""
        tool = self._find(connection, member)
        arguments = self._arguments(tool, args, kwargs)
        if not (tool.annotations and tool.annotations.read_only_hint):
            what = f"{self.name}.{identifier(tool.name)}()"
            self.mailbox.post(Irreversible(kind="function", what=what))
        result = self.event_loop.run(connection.call(tool.name, arguments))
        return value_and_remarks(result, self.show_picture)

    def _program(self) -> Program:
        expand = partial(expanded, self.key, keys=self.keys)
        return Program(self.config, expand, self.home, self.trusted)

    def _connected(self) -> "Connection":
        """The connection to the server. One that has stopped is started again."""
        from agent_repl.tools.connection import Connection

        with self._lock:
            if self._connection is None or self._connection.is_lost:
                program = self._program() if self.config.command else None
                self._connection = Connection(
                    self.key, self.config, program, self.home, self.keys, self.mailbox
                )
            return self._connection

    def _find(self, connection: "Connection", member: str) -> "Tool":
        for fresh in (False, True):
            tools = self.event_loop.run(connection.tools(fresh=fresh))
            named = {identifier(tool.name): tool for tool in tools}
            if tool := (named | {tool.name: tool for tool in tools}).get(member):
                return tool
        raise AttributeError(f"{self.name} has no tool {member}. It has: {', '.join(named)}.")

    def _arguments(self, tool: "Tool", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        names = list(_parameters(tool))
        spelled = {identifier(name): name for name in names} | {name: name for name in names}
        by_name = {spelled.get(key, key): value for key, value in kwargs.items()}
        by_position = dict(zip(names, args, strict=False))
        unknown = by_name.keys() - set(names)
        if unknown and not tool.input_schema.get("additionalProperties", not names):
            problem = f"it has no argument {min(unknown)}"
        elif len(args) > len(names) or by_name.keys() & by_position.keys():
            problem = "too many arguments"
        else:
            return by_position | by_name
        raise TypeError(f"{self._signature(tool)}: {problem}")

    def _listing(self, connection: "Connection", tools: list["Tool"]) -> str:
        lines = [connection.instructions] if connection.instructions else []
        for tool in tools:
            lines.append(self._signature(tool))
            notes = [(tool.description or "").strip()] + [
                f"{identifier(name)}: {schema['description']}"
                for name, schema in _parameters(tool).items()
                if "description" in schema
            ]
            lines += [f"    {line}" for note in notes for line in note.splitlines()]
        return "\n".join(lines) or f"{self.name} has no tools."

    def _signature(self, tool: "Tool") -> str:
        required = tool.input_schema.get("required", ())
        parameters = (
            f"{identifier(name)}: {_type(schema, tool.input_schema.get('$defs', {}))}"
            + ("" if name in required else f" = {schema.get('default')!r}")
            for name, schema in _parameters(tool).items()
        )
        return f"{self._known_as}.{identifier(tool.name)}({', '.join(parameters)})"


def _parameters(tool: "Tool") -> dict[str, dict[str, Any]]:
    """The required ones come first, as in Python."""
    schemas = tool.input_schema.get("properties") or {}
    names = sorted(schemas, key=lambda name: name not in tool.input_schema.get("required", ()))
    return {name: schemas[name] if isinstance(schemas[name], dict) else {} for name in names}


def _type(schema: Any, definitions: dict[str, Any], depth: int = 0) -> str:
    def inner(part: Any) -> str:
        return _type(part, definitions, depth + 1)

    if not isinstance(schema, dict) or depth > 6:
        return "Any"
    if "$ref" in schema:
        return inner(definitions.get(schema["$ref"].rpartition("/")[2]))
    if "enum" in schema:
        return " | ".join(map(repr, schema["enum"]))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(map(inner, options))
    if "items" in schema:
        return f"list[{inner(schema['items'])}]"
    if fields := schema.get("properties"):
        return "{" + ", ".join(f"{name!r}: {inner(part)}" for name, part in fields.items()) + "}"
    kinds = schema.get("type")
    kinds = kinds if isinstance(kinds, list) else [kinds]
    return " | ".join(PYTHON_TYPES.get(kind, "Any") for kind in kinds)
