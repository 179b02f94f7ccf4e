"""Lists a workspace with the stamp of each entry, reading no file."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from agent_repl.safe_files import FOLDER_FLAGS, Tree, open_folder, opened
from agent_repl.workspace.stamps import Stamp, stamp_of

MOST_ENTRIES = 250_000
DEEPEST = 100
SKIPPED = 1 << 20  # in the mode of a folder whose contents are not looked at, or cannot be
SKIPPED_NAMES = frozenset(
    [
        "node_modules",
        "bower_components",
        "__pycache__",
        ".venv",
        ".tox",
        ".nox",
        ".cache",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        ".gradle",
        ".next",
        ".nuxt",
        ".turbo",
        ".parcel-cache",
        ".pnpm-store",
    ]
)
SKIP_MARKERS = frozenset(["pyvenv.cfg", "CACHEDIR.TAG", "conda-meta"])


class TooLarge(Exception):
    """The message says which budget the workspace is past."""


def scan(
    root: str, covered: Callable[[str], bool] | None, check: Callable[[], None] = lambda: None
) -> dict[str, Stamp]:
    """`check` is called for each folder, and stops the scan by raising.

    A folder that is `covered` stays so: a marker that code plants in it hides nothing.
    With None, dependency and cache folders are listed too.
    """
    stamps: dict[str, Stamp] = {}

    def add_folder(folder: int, prefix: str, names: list[str]) -> None:
        check()
        if len(stamps) + len(names) > MOST_ENTRIES:
            raise TooLarge(f"it has over {MOST_ENTRIES:,} files")
        for name in names:
            try:
                stamp = stamp_of(os.lstat(name, dir_fd=folder))
            except FileNotFoundError:
                continue
            if stat.S_ISDIR(stamp[0]) and not enter(folder, name, prefix + name):
                stamp = (stamp[0] | SKIPPED, *stamp[1:])
            stamps[prefix + name] = stamp

    def enter(parent: int, name: str, path: str) -> bool:
        if (covered and name in SKIPPED_NAMES) or path.count("/") >= DEEPEST or path == root:
            return False
        with suppress(OSError), opened(name, FOLDER_FLAGS, parent) as folder:
            names = os.listdir(folder)
            if covered and not SKIP_MARKERS.isdisjoint(names) and not covered(path):
                return False
            add_folder(folder, path + "/", names)
            return True
        return False

    with opened(root, FOLDER_FLAGS) as top:
        add_folder(top, "", os.listdir(top))
    if isinstance(root, Tree) and root.git_folder:
        with opened(root.git_folder, FOLDER_FLAGS) as top:
            add_folder(top, f"{root.git_folder}/", os.listdir(top))
        stamps.pop(root, None)  # a bare repository can hold its work trees
    return stamps


def list_folder(root: str, path: str) -> list[str]:
    try:
        with open_folder(root, path) as folder:
            return os.listdir(folder)
    except OSError:
        return []


class Fingerprint:
    """Shows that nothing has changed since a scan, at little over the cost of the system calls.

    It need not list any folder but the top ones, since a new name changes its folder's times.
    """

    def __init__(self, stamps: dict[str, Stamp]) -> None:
        self._folders: dict[str, tuple[list[str], list[int]]] = defaultdict(lambda: ([], []))
        for path, (_mode, _size, mtime, ctime, _inode) in stamps.items():
            folder, _, name = path.rpartition("/")
            names, times = self._folders[folder or "."]
            names.append(name)
            times.append(mtime + ctime)
        self._git_folder = min((it for it in self._folders if it.startswith("/")), default="")
        self._tops = {it: set(self._folders[it][0]) for it in (".", self._git_folder) if it}

    def matches(self, root: Tree, check: Callable[[], None]) -> bool:
        with suppress(OSError), opened(root, FOLDER_FLAGS) as top:
            if root.git_folder != self._git_folder or any(
                set(os.listdir(top if path == "." else path)) != names
                for path, names in self._tops.items()
            ):
                return False
            for path, (names, times) in self._folders.items():
                check()
                folder = os.open(path, FOLDER_FLAGS, dir_fd=top)
                try:
                    found = [os.lstat(name, dir_fd=folder) for name in names]
                finally:
                    os.close(folder)
                if times != [each.st_mtime_ns + each.st_ctime_ns for each in found]:
                    return False
            return True
        return False
