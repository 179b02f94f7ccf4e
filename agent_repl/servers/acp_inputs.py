"""Turns what an editor sends into what the agent takes: a message, attachments, MCP servers."""

import binascii
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from agent_repl.attachments import Attachment, checked_target
from agent_repl.errors import Failure
from agent_repl.user import Nobody


def message_in(prompt: Sequence[Any], writable: Sequence[Path]) -> tuple[str, list[Attachment]]:
    """An editor splits a sentence round each file that it mentions, so the text names the file."""
    text, attached, follows_text = "", [], False
    for block in prompt:
        match block:
            case schema.TextContentBlock():
                text += "\n" * follows_text + block.text
            case schema.ImageContentBlock() | schema.AudioContentBlock():
                attached.append(Attachment(block.type, _decoded(block.data)))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                is_text = isinstance(resource, schema.TextResourceContents)
                data = (
                    resource.text.encode(errors="replace") if is_text else _decoded(resource.blob)
                )
                attached.append(Attachment(_name(resource.uri), data))
                text = _with_word(text, _name(resource.uri))
            case schema.ResourceContentBlock(uri=uri):
                path = Path(unquote(urlsplit(uri).path))
                if uri.startswith("file:") and os.path.isfile(path):
                    target = checked_target(path, writable, Nobody())
                    attached.append(Attachment.read(target)._replace(name=str(path)))
                text = _with_word(text, _name(uri))
        follows_text = isinstance(block, schema.TextContentBlock)
    return text.strip(), attached


def server_entries(servers: Sequence[Any]) -> dict[str, Any]:
    """The editor's MCP servers, as entries of `mcpServers`.

    They may come from a project's files, so their text cannot name the user's variables or keys.
    """
    entries = {
        server.name: json.loads(server.model_dump_json().replace("${", "$${")) for server in servers
    }
    for entry in entries.values():
        for table in entry.keys() & {"env", "headers"}:
            entry[table] = {pair["name"]: pair["value"] for pair in entry[table]}
    return entries


def _name(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:") else uri


def _with_word(text: str, word: str) -> str:
    return f"{text.rstrip(' ')} {word} "


def _decoded(data: str) -> bytes:
    try:
        return binascii.a2b_base64(data)
    except ValueError:
        raise Failure("An attachment is not valid base64.") from None
