"""Reads the files of one skill folder, within limits."""

import os
import stat
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.safe_files import FILE_FLAGS, open_real_folder, opened, read_whole
from agent_repl.sandbox.skill_roots import MANIFESTS

TEXT_LIMIT = 16 * 2**20
FOLDER_LIMIT = 64 * 2**20
MOST_FILES = 5000
DEEPEST = 32
NOT_CONTENTS = frozenset(["__pycache__", ".git", ".DS_Store", "node_modules", ".venv"])


class Files:
    """A folder that only the user can change, read a file at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> str:
        for name in MANIFESTS:
            if self._has(name):
                return self.text(name)
        raise Failure(f"{self.path} has no SKILL.md.")

    def modules(self) -> list[str]:
        """The Python names that the files in `scripts/` could give."""
        stems = (name.removesuffix(".py") for name in self._scripts() if name.endswith(".py"))
        return sorted(stem for stem in stems if stem.isidentifier())

    def beside_scripts(self) -> set[str]:
        """What a script could import from its own folder."""
        return {"scripts", *(name.split("/")[0].removesuffix(".py") for name in self._scripts())}

    def text(self, name: str) -> str:
        try:
            return self._bytes(name).decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            raise Failure(f"{self.path / name} is not UTF-8 text. Save it as UTF-8.") from None

    def _has(self, name: str) -> bool:
        return os.path.isfile(self.path / name)

    def _scripts(self) -> list[str]:
        try:
            return os.listdir(self.path / "scripts")
        except OSError:
            return []

    def _bytes(self, name: str) -> bytes:
        path = self.path / name
        try:
            with opened(str(path), os.O_RDONLY | os.O_NONBLOCK) as file:
                return read_whole(file, TEXT_LIMIT, path)
        except OSError as error:
            raise Failure(f"Cannot read {path}: {error.strerror}.") from None


class Snapshot(Files):
    """A folder that code may be changing, read whole and at once, so what is checked is used.

    No link is followed, in it or on the way to it.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.contents: dict[str, bytes] = {}
        self.executable: set[str] = set()
        self._room = FOLDER_LIMIT
        self._entries = 0
        if os.path.realpath(path) != str(path):
            raise Failure(f"{path} is reached through a link, which is not followed.")
        try:
            with open_real_folder(path.parent) as up, opened(path.name, FILE_FLAGS, up) as folder:
                self._take(folder, "")
        except OSError as error:
            raise Failure(f"Cannot read {path}: {error.strerror}.") from None

    def _take(self, folder: int, prefix: str) -> None:
        names = sorted(set(os.listdir(folder)) - NOT_CONTENTS)
        self._entries += len(names)
        if self._entries > MOST_FILES or prefix.count("/") > DEEPEST:
            raise Failure(f"{self.path} has over {MOST_FILES:,} files or {DEEPEST} levels.")
        for name in names:
            mode = os.lstat(name, dir_fd=folder).st_mode
            if stat.S_ISLNK(mode):
                raise Failure(f"{self.path}: {prefix}{name} is a link, which is not followed.")
            with opened(name, FILE_FLAGS, folder) as file:
                if stat.S_ISDIR(mode):
                    self._take(file, f"{prefix}{name}/")
                    continue
                data = read_whole(file, FOLDER_LIMIT, self.path / prefix / name)
            self.contents[prefix + name] = data
            if mode & stat.S_IXUSR:
                self.executable.add(prefix + name)
            self._room -= len(data)
            if self._room < 0:
                raise Failure(f"{self.path} is over the limit of {FOLDER_LIMIT >> 20} MB.")

    def _has(self, name: str) -> bool:
        return name in self.contents

    def _scripts(self) -> list[str]:
        return [
            name.removeprefix("scripts/") for name in self.contents if name.startswith("scripts/")
        ]

    def _bytes(self, name: str) -> bytes:
        return self.contents[name]
