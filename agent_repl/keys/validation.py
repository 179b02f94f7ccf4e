"""Checks a key, its name and its hosts as the user gives them. No message here quotes a key."""

from collections.abc import Iterable

from agent_repl.errors import UsageError
from agent_repl.keys.marks import LONGEST_NAME
from agent_repl.keys.service_accounts import on_one_line
from agent_repl.keys.shapes import find_shapes
from agent_repl.keys.tokens import (
    LONGEST_KEY,
    SHORTEST_KEY,
    is_marked,
    looks_random,
    one_byte_each,
    pattern,
)

_RESERVED = r"(?i)PATH|HOME|TMPDIR|LANG|(?:PYTHON|LD_|DYLD_|SSL_CERT_).*|.*(?:_PROXY|_CA_BUNDLE)"
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200c\u200d\u2060"))
_QUOTED = r"""(?s)(?:(["'`])(.*)\1|[“‘](.*)[”’])[;,]?(?:\s+#.*)?"""


def clean_secret(text: str, name: str) -> str:
    """The key itself, from a paste that may have quotes, line ends or `export NAME=` around it."""
    secret = text.translate(_INVISIBLE).replace("\r\n", "\n").strip()
    secret = on_one_line(secret)
    assignment = pattern(r"(export\s+|set\s+|\$env:)?([A-Za-z_]\w*)\s*=(?!=)\s*").match(secret)
    is_line = assignment and (assignment[1] or _is_variable(assignment[2], name))
    if assignment and is_line:
        secret = secret[assignment.end() :]
    if quoted := pattern(_QUOTED).fullmatch(secret):
        secret = (quoted[2] or quoted[3] or "").strip()
    elif is_line:
        secret = pattern(r"[ \t]+#.*$").sub("", secret)
    secret = secret.removeprefix("Bearer ")
    if not secret:
        raise UsageError("No key was given.")
    if not SHORTEST_KEY <= len(secret) <= LONGEST_KEY:
        raise UsageError(f"A key has from {SHORTEST_KEY} to {LONGEST_KEY:,} characters.")
    if is_marked(secret):
        raise UsageError("That is a stand-in or a mask. Give the key itself.")
    if not (secret.replace("\n", "") if secret.startswith("-----BEGIN") else secret).isprintable():
        raise UsageError("That has several lines or a control character. Give only the key.")
    return secret


def _is_variable(word: str, name: str) -> bool:
    return word == name or bool(
        pattern(r"(?i)(?:\w+_|api)?(?:key|token|secret|password)$").match(word)
    )


def check_name(name: str) -> str:
    if not is_name(name):
        raise UsageError(
            "A key's name is a variable such as WEATHER_API_KEY: letters, digits and _, at most "
            f"{LONGEST_NAME} of them, and none that the system uses. The key itself is given later."
        )
    return name


def is_name(name: str) -> bool:
    if not pattern(rf"[A-Za-z_]\w{{0,{LONGEST_NAME - 1}}}").fullmatch(name):
        return False
    is_key = any(find_shapes(name, one_byte_each(name))) or (looks_random(name) and "_" not in name)
    return not (is_key or pattern(_RESERVED).fullmatch(name))


def check_hosts(hosts: Iterable[str]) -> tuple[str, ...]:
    from agent_repl.hosts import parse_host

    return tuple(dict.fromkeys(str(parse_host(host)) for host in hosts))
