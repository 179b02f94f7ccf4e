"""Reads the entries of `mcpServers`, in the spellings that other programs' manuals give."""

import os
import re
from typing import Any

import msgspec
from msgspec import Struct

from agent_repl.errors import Failure
from agent_repl.keys import Key, Keys

SPELLINGS = {
    "serverUrl": "url",
    "httpUrl": "url",
    "uri": "url",
    "cmd": "command",
    "environment": "env",
    "envs": "env",
    "http_headers": "headers",
    "transport": "type",
    "transportType": "type",
}
VARIABLE = r"\$\{(env:|key:|input:)?(\w[\w-]*?)(?::-(\$\{key:\w+\}|[^}]*))?\}"


class ServerConfig(Struct, frozen=True, omit_defaults=True):
    """One entry of `mcpServers`: a command to run, or a URL to reach."""

    type: str | None = None
    disabled: bool = False
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}


def parse_entry(key: str, entry: Any) -> ServerConfig:
    """Fields that only other programs know are ignored. No error quotes a value."""
    if not isinstance(entry, dict):
        raise Failure(f"mcpServers.{key} is not a table.")
    if isinstance(inner := entry.get("command"), dict):  # as Zed had it
        entry = entry | inner | {"command": inner.get("path")}
    if isinstance(inner := entry.get("transport"), dict):
        entry = entry | inner | {"transport": None}
    fields = {SPELLINGS.get(name, name): it for name, it in entry.items() if it is not None}
    if isinstance(words := fields.get("command"), list) and words:
        fields["command"], fields["args"] = words[0], fields.get("args") or words[1:]
    if isinstance(args := fields.get("args"), list):
        fields["args"] = list(map(_as_text, args))
    for table in ("env", "headers"):
        if isinstance(values := fields.get(table), dict):
            fields[table] = {name: _as_text(it) for name, it in values.items() if it is not None}
    is_sse = str(fields.get("url")).partition("?")[0].rstrip("/").endswith("/sse")
    fields["type"] = "sse" if fields.get("type", "sse" * is_sse) == "sse" else None
    if fields.get("enabled") is False:
        fields["disabled"] = True
    try:
        config = msgspec.convert(fields, ServerConfig, strict=False)
    except msgspec.ValidationError as error:
        raise Failure(f"mcpServers.{key}: {error}.") from None
    if bool(config.command) == bool(config.url):
        raise Failure(f"mcpServers.{key} needs either a command or a url.")
    if config.url and not config.url.lower().startswith(("http://", "https://", "${")):
        raise Failure(f"mcpServers.{key}: its url must start with https:// or http://.")
    return config


def expanded(key: str, text: str, keys: Keys) -> str:
    """Fill in `${NAME}` and `${NAME:-default}` from the environment, and `${key:NAME}`.

    `$${` stands for `${` itself.
    """

    def value(match: re.Match[str]) -> str:
        source, name, default = match.groups()
        if source != "key:":
            found = os.environ.get("HOME" if name == "userHome" else name)
            if found is None and default is None:
                raise Failure(f"mcpServers.{key} uses ${{{name}}}, which is not set.")
            return expanded(key, default, keys) if found is None else found
        if not (stored := key_for_every_project(name, keys)):
            raise Failure(f"mcpServers.{key} needs a key. Store it: agent-repl keys add {name}")
        return stored.as_typed or stored.secret

    return "${".join(re.sub(VARIABLE, value, piece) for piece in text.split("$${"))


def key_for_every_project(name: str, keys: Keys) -> Key | None:
    """A server serves every project, so a key that was pasted in one is never its key."""
    shared = (key for key in keys.everywhere() if key.project is None)
    return next((key for key in shared if name in (key.name, *key.former_names)), None)


def _as_text(value: Any) -> Any:
    return msgspec.json.encode(value).decode() if isinstance(value, int | float) else value
