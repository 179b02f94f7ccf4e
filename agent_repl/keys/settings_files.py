"""Reads a project's settings files, so that their keys are known before code prints one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from agent_repl.keys.tokens import pattern
from agent_repl.safe_files import open_file, open_real_folder

LARGEST_FILE = 2**16  # a larger one holds data
MOST_NAMED = 200
_NAMED_FILE = r"""["'\s]([\w.~/@+-]{0,200}[./][\w.@+-]{1,99})(?=["'\s]|\Z)"""
_SETTINGS = (
    r"(?!.*(?i:example|sample|template))"
    r"(?:\.env.*|\.\w+rc|\.pgpass|.*\.(?:env|ya?ml|toml|json|ini|cfg|cnf|conf|properties|tfvars))"
)


def files_named_in(code: str) -> list[str]:
    return list(islice(dict.fromkeys(pattern(_NAMED_FILE).findall(code)), MOST_NAMED))


class SettingsFiles:
    """The settings files in a workspace, which code can read too. It reads no file outside."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = str(workspace)
        self._seen: dict[str, tuple[int, int]] = {}

    def new_texts(self, paths: Iterable[str]) -> Iterator[str]:
        """The texts of those that are settings files, and have changed since they were read."""
        for path in paths:
            if pattern(_SETTINGS).fullmatch(path.rpartition("/")[2]):
                with suppress(OSError):
                    yield self._new_text(os.path.join(self._workspace, path))

    def _new_text(self, path: str) -> str:
        status = os.stat(path)
        stamp = status.st_ino, status.st_ctime_ns
        if self._seen.get(path) == stamp or status.st_size > LARGEST_FILE:
            return ""
        self._seen[path] = stamp
        real = Path(path).resolve()
        if not real.is_relative_to(self._workspace):
            return ""
        with open_real_folder(real.parent) as folder, open_file(folder, real.name) as file:
            return os.read(file, LARGEST_FILE).decode(errors="replace")
