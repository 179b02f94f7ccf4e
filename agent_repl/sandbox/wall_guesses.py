"""The walls that a cell may have run into, judged only by what code can see for itself.

Under bubblewrap, code cannot learn whether an outside path exists. What the model is told must not
give that away, so nothing here looks at a file that code was not given.
"""

import os
import re
import stat
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from agent_repl.kernel.confine import DEVICES, within
from agent_repl.remembered import PROJECTS
from agent_repl.sandbox.bubblewrap import links_on_the_way, mounted_in_tmp
from agent_repl.sandbox.system_paths import MOST_LINKS
from agent_repl.sandbox.walls import (
    FIXED_WALLS,
    MAKING,
    ROUTINE_SOCKETS,
    SOUGHT_IN_CODE,
    Clues,
    Wall,
)

T = TypeVar("T")
# Text that starts with a slash may be a pattern or part of a URL. Below these it is a path, but
# in the second kind libraries also try paths of their own accord.
DATA_FOLDERS = ("/data", "/media", "/mnt", "/srv")
SYSTEM_FOLDERS = ("/etc", "/home", "/opt", "/root", "/run", "/tmp", "/var")
CHANGING_FOLDER = r"\bcd |\bcwd\b|chdir| -C "


class Guesses(Clues):
    """Takes each outside path that code seems to have meant as one that exists."""

    def _judge(self, kind: str, text: str) -> Iterable[Wall | None]:
        if kind in (*FIXED_WALLS, "argument"):
            return super()._judge(kind, text)
        if kind == "run" and "/" not in text:
            return [self._missing_program(text)]
        if kind == "socket":
            return [self._socket(self._meant(text))]
        if kind == "denied":
            status = self._status(path := self._meant(text))
            status = status or self._status(path := os.path.dirname(path))
            is_given = self._grants.can_write(Path(path)) and "/" in text
            return [Wall("other user", path)] if is_given and status and status.st_uid else []
        if kind in ("run", "complaint", "read", "named"):
            return [self._reading(text, is_probe=kind != "complaint")]
        return [self._changing(self._meant(text), kind)]

    def _reading(self, name: str, *, is_probe: bool) -> Wall | None:
        if name.startswith("..") and re.search(CHANGING_FOLDER, self._code):
            return None  # it may start from a subfolder, and so stay in the workspace
        grants, (plain, *pattern) = self._grants, re.split(r"[{*?\[]", name)
        path = self._meant(os.path.dirname(plain) if pattern else name)
        if within(path, f"{grants.home}/{PROJECTS}") and not within(path, grants.own_home):
            return Wall("other project", path) if "/home/" in path[len(grants.home) :] else None
        if self._is_open(path) or within(grants.workspace, path) or self._is_routine(path):
            return None
        has_failed = any(name in line and "such file" in line for line in self._complaints)
        if is_probe and self._is_own_tmp(path):
            return None
        beside = os.path.dirname(grants.workspace)
        near = [grants.users_home, grants.home, *[beside] * (beside != "/"), *DATA_FOLDERS]
        is_meant = within(path, *near, *SYSTEM_FOLDERS * self._is_mentioned(path))
        return Wall("read", path, (Path(path),)) if has_failed or is_meant else None

    def _changing(self, path: str, call: str) -> Wall | None:
        grants, may_make = self._grants, call.startswith(MAKING)
        own = ("/proc", "/sys", *DEVICES, grants.own_home, grants.workspace, *grants.writable)
        if within(path, *filter(None, own)) or self._is_own_tmp(path):
            return None
        if (self._is_routine(path) or within(path, "/dev")) and not self._is_mentioned(path):
            return None
        if not self._is_visible(folder := path):
            is_in_folder = may_make and not call.startswith("mkdir")
            return Wall("write", path, (Path(path).parent if is_in_folder else Path(path),))
        while not self._status(folder) and folder != "/":
            folder = os.path.dirname(folder)
        return Wall("write", path, (Path(folder),)) if may_make or folder == path else None

    def _socket(self, path: str) -> Wall | None:
        if self._is_visible(path):
            status = self._status(path)
            return Wall("socket", path) if status and stat.S_ISSOCK(status.st_mode) else None
        is_routine = self._is_own_tmp(path) or re.search(rf"^/dev/|{ROUTINE_SOCKETS}", path)
        return Wall("socket", path) if self._is_mentioned(path) or not is_routine else None

    def _missing_program(self, name: str) -> Wall | None:
        failed = (
            rf"{re.escape(name)}(?:: (?:command )?not found|: No such)|: '?{re.escape(name)}'?$"
        )
        has_failed = any(re.search(failed, line) for line in self._complaints)
        if not (has_failed or name in re.findall(SOUGHT_IN_CODE, self._code)):
            return None
        places = (f"{it}/{name}" for it in (os.path.dirname(sys.executable), *os.get_exec_path()))
        is_found = any(self._status(self._followed(place)) for place in places)
        return None if is_found else Wall("no program", name)

    def _meant(self, name: str) -> str:
        grants = self._grants
        name = re.sub(r"^(?:~|\$HOME)(?=/)", lambda _: grants.own_home or grants.users_home, name)
        path = self._followed(os.path.join(grants.workspace, name))
        if grants.own_home and within(path, grants.own_home) and not self._status(path):
            return self._followed(grants.users_home + path.removeprefix(grants.own_home))
        return path

    def _followed(self, path: str) -> str:
        """The path, after the symlinks on its way that code can see."""
        reached, names, links = "/", path.split("/"), 0
        while names and links < MOST_LINKS:
            step = os.path.normpath(os.path.join(reached, names.pop(0)))
            if target := self._look(step, os.readlink) or self._given_links.get(step):
                step, links = "/" if target[0] == "/" else reached, links + 1
                names[:0] = target.split("/")
            reached = step
        return reached

    def _status(self, path: str) -> os.stat_result | None:
        return self._look(path, os.lstat)

    def _look(self, path: str, function: Callable[..., T]) -> T | None:
        """The folder is pinned and checked, since code could swap it for a link to the outside."""
        folder, name = os.path.split(path)
        if self._is_visible(path):
            with suppress(OSError):
                pinned = os.open(folder, os.O_PATH)
                try:
                    if os.readlink(f"/proc/self/fd/{pinned}") == folder:
                        return function(name, dir_fd=pinned)
                finally:
                    os.close(pinned)
        return None

    def _is_visible(self, path: str) -> bool:
        own_home = self._grants.own_home
        return self._grants.can_read(Path(path)) or bool(own_home and within(path, own_home))

    def _is_own_tmp(self, path: str) -> bool:
        return within(path, "/tmp") and self._in_tmp is not None and not within(path, *self._in_tmp)

    @cached_property
    def _in_tmp(self) -> list[str] | None:
        return mounted_in_tmp(self._grants)

    @cached_property
    def _given_links(self) -> dict[str, str]:
        return dict(link for it in self._grants.spellings for link in links_on_the_way(it))
