"""The home's `mcp.json`, which holds the MCP servers that the user has pasted."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from agent_repl.errors import Failure, UsageError
from agent_repl.json_file import JsonFile
from agent_repl.keys import Key, Keys
from agent_repl.keys.marks import LONGEST_NAME
from agent_repl.keys.naming import spelled
from agent_repl.keys.tokens import Found, is_hash, looks_random
from agent_repl.settings import SAVED_SERVERS
from agent_repl.tools.server_config import (
    SPELLINGS,
    VARIABLE,
    ServerConfig,
    key_for_every_project,
    parse_entry,
)

TABLES = ("mcpServers", "servers", "mcp", "context_servers", "mcp_servers")
LONGEST_PASTE = 2**22
STRING = r'("(?:[^"\\]|\\.)*+"?)'
NOT_JSON = (
    r"(?://|#).*|/\*(?s:.*?)(?:\*/|\Z)|(?:\.\.\.|…),?|[^\S\n]",  # comments, ellipses, odd spaces
    r",(?=\s*+(?:[\]}]|\Z))",
)
PLACEHOLDER = (
    r"(?i)<[\w -]+>|\$\{input:[\w-]+\}|^your [a-z ]+$|^(?-i:\[[A-Z_]+\]|\{\{[A-Z_]+\}\})$"
    r"|(?<![\w-])(?:[a-z]{1,12}[_-]){0,3}(?:your[_-][\w-]+|x{6,}\b|(?<=[_-])(?:here\b|\.\.\.))"
)
SHELL_VARIABLE = r"(?<!\S)\$([A-Z]+(?:_[A-Z0-9]+)+)$"


class SavedServers:
    """The servers in `mcp.json`. Their keys are in the key store, and the file only names them."""

    def __init__(self, home: Path, keys: Keys) -> None:
        self._file = JsonFile(home / SAVED_SERVERS, dict[str, Any])
        self._keys = keys

    def entries(self) -> dict[str, Any]:
        return _table_in(self._file.read())

    def add(self, name: str, entry: Any) -> list[str]:
        """Save a server, in place of any of that name. Return what to tell the user."""
        config, told = parse_entry(name, entry), list[str]()
        self.entries()  # no key is stored for a file that cannot be read
        used: set[str] = set()

        def key_name(label: str) -> str:
            stem = re.sub(r"[^A-Z0-9]+", "_", f"MCP_{name}_{label}".upper())[: LONGEST_NAME - 4]
            names = (stem + f"_{number}" * (number > 1) for number in range(1, len(used) + 2))
            used.add(chosen := next(it for it in names if it not in used))
            return chosen

        def without_keys(label: str, value: str, before: str = "", after: str = "") -> str:
            text = before + re.sub(VARIABLE, without_default_key, value) + after
            variables = [it.span() for it in re.finditer(VARIABLE, text)]
            unlabelled = _random_tokens(text, len(before), len(text) - len(after))
            for found in reversed(self._keys.masker().find(text, list(unlabelled))):
                is_variable = any(
                    found.start < end and start < found.end for start, end in variables
                )
                if found.start >= len(before) and not is_variable:
                    key = spelled(Key(key_name(label), found.secret), text, found)
                    key = self._keys.store(key, ask=False, replace=self._is_own(name, key.name))
                    text = f"{text[: found.start]}${{key:{key.name}}}{text[found.end :]}"
                    told.append(f"Stored its key as {key.name}.")
            value = text[len(before) :].removesuffix(after)
            return re.sub(PLACEHOLDER, lambda it: blank(label, it[0]), value)

        def without_default_key(variable: re.Match[str]) -> str:
            source, label, default = variable.groups("")
            if not default or "${" in default:
                return variable[0]
            default = without_keys(label, default, f'{label}="', '"')
            return f"${{{source}{label}:-{default}}}"

        def blank(label: str, placeholder: str) -> str:
            if not re.search("(?i)key|token|secret|password|auth", label + placeholder):
                told.append(f"Fill in {placeholder} in {self._file.path}.")
                return placeholder
            told.append(f"It needs a key: agent-repl keys add {(wanted := key_name(label))}")
            return f"${{key:{wanted}}}"

        def table(values: dict[str, str], sign: str, end: str = "") -> dict[str, str]:
            return {
                it: without_keys(it, re.sub(SHELL_VARIABLE, r"${\1}", text), it.upper() + sign, end)
                for it, text in values.items()
            }

        options = zip(["", *config.args], config.args, strict=False)
        config = replace(
            config,
            command=config.command and without_keys("command", config.command),
            args=[without_keys("argument", text, f"{option} ") for option, text in options],
            env=table(config.env, '="', '"'),
            headers=table(config.headers, ": "),
            url=config.url and without_keys("url", config.url),
        )
        self._change(name, config)
        return told

    def remove(self, name: str) -> None:
        if name not in self.entries():
            raise Failure(f"{self._file.path} has no server called {name}.")
        self._change(name, None)

    def _change(self, name: str, config: ServerConfig | None) -> None:
        """The keys that were stored for the old entry go with it."""
        with self._file.edit() as saved:
            servers = _table_in(saved) if saved else saved.setdefault("mcpServers", {})
            old = servers.pop(name, None)
            if config:
                servers[name] = msgspec.to_builtins(config)
        for unused in _keys_named_in(old) - _keys_named_in(servers):
            if key_for_every_project(unused, self._keys):
                with suppress(Failure):
                    self._keys.remove(unused)

    def _is_own(self, server: str, key: str) -> bool:
        others = {name: entry for name, entry in self.entries().items() if name != server}
        return key not in _keys_named_in(others)


def _random_tokens(text: str, start: int, end: int) -> Iterator[Found]:
    """Keys with no telling name: a part of an address, or the whole of a value that is no id."""
    if "://" in text:
        for it in re.finditer(r"(?<=/)[\w=-]{24,}", text):
            if looks_random(it[0]):
                yield Found(*it.span(), it[0])
    elif whole := re.compile(r"(?:[\w-]+=)?([\w+/-]{24,}=*)").fullmatch(text, start, end):
        label, token = text[: whole.start(1)].lower(), whole[1]
        is_id = re.search(r"(?<![a-z])(?:ids?|ref)\W*$", label) or token.startswith("/")
        if looks_random(token) and not is_id and ("key" in label or not is_hash(token)):
            yield Found(*whole.span(1), token)


def pasted_entries(text: str, name: str | None = None) -> dict[str, Any]:
    """The servers in JSON as manuals give it: perhaps with comments, or with no outer braces."""
    if len(text) > LONGEST_PASTE:
        raise UsageError(f"That is over the limit of {LONGEST_PASTE >> 20} MB.")
    text = _without_markdown(text.lstrip("\ufeff"))
    for extra in NOT_JSON:
        text = re.sub(f"{STRING}|{extra}", lambda it: it[1] or " ", text).strip()
    try:
        pasted = json.loads(f"{{{text}}}" if text.startswith('"') else text)
        msgspec.json.encode(pasted)  # half of a surrogate pair could not be saved
    except (ValueError, RecursionError) as error:
        raise UsageError(f"That is not JSON: {error}.") from None
    entries = _table_in(pasted) if isinstance(pasted, dict) else {}
    if _is_server(entries):  # one server, with no name round it
        entries = {str(entries.get("name") or ""): entries}
    if not entries:
        raise UsageError("That JSON names no server. Paste the part with mcpServers.")
    if name and len(entries) > 1:
        raise UsageError("That JSON names several servers, so leave out the name.")
    if not name and "" in entries:
        raise UsageError("That server has no name. Give one: agent-repl mcp add NAME JSON")
    return {name or key: entry for key, entry in entries.items()}


def _without_markdown(text: str) -> str:
    if "```" in text or "~~~" in text:
        from markdown_it import MarkdownIt

        fenced = (it.content for it in MarkdownIt().parse(text) if it.type == "fence")
        text, *others = [it for it in fenced if re.search(r'"\s*:', it)] or [text]
        if others:
            raise UsageError("That has several blocks of JSON. Paste one at a time.")
    return text.strip().strip("`")


def _table_in(pasted: dict[str, Any]) -> dict[str, Any]:
    for _depth in range(2):  # VS Code's settings have `servers` inside `mcp`
        tables = (pasted[it] for it in TABLES if isinstance(pasted.get(it), dict))
        pasted = next((it for it in tables if not _is_server(it)), pasted)
    return pasted


def _is_server(table: dict[str, Any]) -> bool:
    fields = (SPELLINGS.get(name, name) for name in table if isinstance(table[name], str | list))
    return not {"command", "url"}.isdisjoint(fields)


def _keys_named_in(entries: object) -> set[str]:
    return set(re.findall(r"\$\{key:(MCP_\w+)\}", json.dumps(entries)))
