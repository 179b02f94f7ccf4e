"""Tells the changes to a repository's settings that cannot make git run a program.

It reads only the plain form that git itself writes. Any other line counts as risky.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from agent_repl.sandbox.git_settings import HARMLESS_GIT_SETTINGS

SECTION = r'\[([\w-]+)(?: "([^"\\]*)")?\]'
SETTING = r"([\w-]+) *= *(.*)"
HARMLESS = rf"""(?x){HARMLESS_GIT_SETTINGS}
    | core\.(repositoryformatversion|bare|sparsecheckout|sparsecheckoutcone)
    | extensions\.(objectformat|refstorage|worktreeconfig|relativeworktrees|partialclone)
    | branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base)
    | remote\..+\.(fetch|push|tagopt|prune|prunetags|mirror|promisor|partialclonefilter)
    | submodule\.(active|.+\.(active|branch|ignore|shallow)) | lfs\.repositoryformatversion
"""
HARMLESS_WITH_VALUE = re.compile(
    r"(commit|tag)\.gpgsign\nfalse|submodule\..+\.update\n(checkout|rebase|merge|none)"
    r"|(branch\..+\.(remote|pushremote)|remote\.pushdefault)\n(\.|\w[\w-]*)"
)
ADDRESS = re.compile(r"(remote|submodule)\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)")
SERVER = re.compile(r"(https?|ssh|git)://\w[^\s\"\\;#]*|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)[\w./~+-]+")
PATH = re.compile(r"(?:file://)?([\w./][\w./ +@,=~-]*)")


def is_harmless(before: bytes, after: bytes, folder: str, can_write: Callable[[str], bool]) -> bool:
    """`folder` holds the file, and `can_write` says whether code can write at a real path."""

    def risky(config: bytes) -> list[tuple[str, str]]:
        return [it for it in _settings(config) if not _runs_nothing(*it, folder, can_write)]

    return risky(before) == risky(after)


class Remotes:
    """The addresses that the user's remotes have had. The user's next push sends their work there.

    They are remembered, so that removing a remote and adding it again counts as a change too.
    """

    def __init__(self) -> None:
        self._users: dict[str, set[tuple[str, str]]] = defaultdict(set)  # by file of settings
        self._codes: dict[str, set[tuple[str, str]]] = defaultdict(set)

    def redirected(self, path: str, before: bytes, after: bytes) -> list[str]:
        """The user's remotes to which this change gives a new address."""
        users, codes, had = self._users[path], self._codes[path], _addresses(before)
        users |= had - codes
        names, new = {name for name, _address in users}, _addresses(after) - had - users
        codes |= {it for it in new if it[0] not in names}
        return sorted(names.intersection(name for name, _address in new))


def _addresses(config: bytes) -> set[tuple[str, str]]:
    """Each remote's name with its address, less a log-in and an ending that change nothing."""
    return {
        (remote[1], re.sub(r"^(https?://)[^/@?#]*@|(?<=[^/])(?:\.git)?/?$", r"\1", value))
        for key, value in _settings(config)
        if (remote := re.fullmatch(r"remote\.(.+)\.(?:push)?url", key))
    }


def named_files(config: bytes) -> list[str]:
    """Where it has git look for hooks and for more settings, relative to the git folder."""
    return [
        value if key != "core.hookspath" else os.path.join("..", value)
        for key, value in _settings(config)
        if re.fullmatch(r"core\.hookspath|include(if\..+)?\.path", key) and "\0" not in value
    ]


def _settings(config: bytes) -> Iterator[tuple[str, str]]:
    """Names and values. A line in another form is the value of the name `?SECTION`."""
    section, may_continue = "?", False
    for line in (it.strip(" \t\r") for it in os.fsdecode(config).split("\n")):
        is_plain = not (may_continue or line.endswith("\\") or "\r" in line or "\0" in line)
        may_continue = line.endswith("\\")
        if is_plain and (header := re.fullmatch(SECTION, line)):
            section = header[1].lower() + ("" if header[2] is None else f".{header[2]}")
        elif is_plain and (setting := re.fullmatch(SETTING, line)):
            yield f"{section}.{setting[1].lower()}", setting[2]
        elif not is_plain or line[:1] not in ("", "#", ";"):
            yield f"?{section}", line
            section = f"?{section}" if "[" in line else section  # it may have begun another


def _runs_nothing(key: str, value: str, folder: str, can_write: Callable[[str], bool]) -> bool:
    if re.fullmatch(HARMLESS, key) or HARMLESS_WITH_VALUE.fullmatch(f"{key}\n{value}"):
        return True
    path = PATH.fullmatch(value)
    if key == "core.worktree":  # a submodule's: git would check files out there
        tree = os.path.realpath(os.path.join(folder, value))
        return bool(path) and "/modules/" in folder and can_write(tree) and "/.git" not in tree
    if not ADDRESS.fullmatch(key):
        return False
    if not path:
        return bool(SERVER.fullmatch(value))
    # A push runs the hooks of a repository on this machine, so they must be protected ones.
    named = os.path.normpath(os.path.join(os.path.dirname(folder), path[1]))
    return all(
        not can_write(it) or it.endswith(".git") or os.path.exists(f"{it}/.git/HEAD")
        for it in (named, os.path.realpath(named))
    )
