"""Turns an MCP tool's result into what the cell gets."""

import binascii
import json
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agent_repl.errors import Failure

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock

SHOWN = "(a picture, shown with this cell)"


def value_and_remarks(result: "CallToolResult", show: Callable[[str], None]) -> tuple[Any, str]:
    """What the call returns, and what it prints: the parts that a structured result lacks."""
    parts = [_part(block, show) for block in result.content]
    value = structured = result.structured_content
    if result.is_error:
        details = [] if structured is None else [structured]
        raise Failure("\n".join(map(str, parts + details)) or "The tool failed.")
    if structured is None:
        return parts[0] if len(parts) == 1 else parts or None, ""
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        value = structured["result"]  # how servers wrap a value that is not an object
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    known = [structured, value, *inside]
    extra = (part for part in parts if part not in known and _parsed(part) not in known)
    return value, "\n".join(map(str, extra))


def _part(block: "ContentBlock", show: Callable[[str], None]) -> Any:
    if block.type == "text":
        return block.text
    if block.type == "image":
        with suppress(Failure, ValueError):  # one that cannot be shown arrives as data
            if block.mime_type.startswith("image/svg"):
                return binascii.a2b_base64(block.data).decode()
            show(block.data)
            return SHOWN
    return block.model_dump(mode="json", by_alias=True, exclude_none=True)


def _parsed(part: Any) -> Any:
    try:
        return json.loads(part)
    except (TypeError, ValueError, RecursionError):
        return part
