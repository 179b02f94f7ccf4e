"""Works out which of the sandbox's walls a cell ran into.

Stopping every read in the warden would slow builds, so this goes by clues: what the warden did see,
the errors that programs printed, and the paths in the cell's code. Each is checked against the real
files and the grants. Clues come from code, so they lead to a note or a question and nothing more.
"""

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

from agent_repl.kernel.confine import DEVICES, within
from agent_repl.remembered import PROJECTS
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.toolchains import folders_for

NO_LEAK_CHECK = "leaksanitizer does not work under ptrace"
NO_INTERFACES = ("uv_interface_addresses", "netlinkrib", "cannot open netlink")  # Node, Go, ip
COMPLAINTS = (
    *("no such file", "permission denied", "read-only file system", "not found", "not exist"),
    *("enoent", "eacces", "erofs", "cannot open", "can't open", "unable to ", "cannot find"),
    *("could not open", "can't cd", "not permitted", NO_LEAK_CHECK, *NO_INTERFACES),
)
QUOTED = r"""(?<!\w)['"‘“`]([^'"‘’“”`\n]{1,1000})['"’”`]"""
BARE_PATH = r"""(?<![\w.~/$*}])(?:-[IL])?((?:~|\.\.|\$HOME)?/[^\s'"`’”:;,|&<>()\[\]]+)"""
BETWEEN_COLONS = r"(?:^|: )([^:\n]{1,1000})(?=: )"
PATH_IN_CODE = r"""['"]((?:~|\.\.)?/[^'"\n]{1,1000})['"]"""
# These find nothing, and raise no error. The warden does not see them.
LOOKING_IN_CODE = r"(?:exists|is_?file|is_?dir|glob|walk|access|stat)\("
SOUGHT_IN_CODE = r"""(?:\bwhich\(\s*['"]|\bwhich |\bcommand -v )([\w.+-]+)"""
NO_SUCH_PROGRAM = (
    r": ([\w.+-]+): (?:command )?not found|command not found: (\S+)|^make\S*: (\S+): No such"
)
# Programs try these as a matter of course, and do without them.
ROUTINE = (
    r"^/(?:etc|run|usr|var/(?:cache|lib|run|spool))/|^(?:/var)?/[^/]*$|/\.|/node_modules(?:/|$)"
    r"|/hsperfdata_|/(?:snap|flatpak|libuuid)/|\.(?:cnf|conf|crt|pem|so[.\d]*)$"
)
ROUTINE_SOCKETS = (
    r"nscd|dbus|/bus$|systemd|^/dev/log$|X11|wayland|avahi|cups|pulse|pipewire|/sss/|/uuidd/"
)
MAKING = ("open", "creat", "mkdir", "mknod", "symlink", "link", "rename")
MOST_LINES = 40
MOST_CLUES = 500
MOST_FILES_IN_A_FOLDER = 2


class Wall(NamedTuple):
    """Something that code was kept from: a path, a program or a socket, and what would open it."""

    kind: (
        Literal["read", "write", "run", "no program", "socket", "tracing", "leak check"]
        | Literal["other project", "other user", "watching", "interfaces"]
    )
    what: str
    paths: tuple[Path, ...] = ()


FIXED_WALLS: dict[str, Wall] = {
    kind: Wall(kind, "") for kind in ("tracing", "leak check", "watching", "interfaces")
}


class Clues:
    """The clues of one cell. `told` is all that it printed, returned and raised."""

    def __init__(self, grants: Grants, code: str, told: str, *, sees_writes: bool) -> None:
        self._grants = grants
        self._code = code
        self._sees_writes = sees_writes
        lines = told.replace("\\n", "\n").splitlines() if _complains(told) else []
        complaints = dict.fromkeys(line[:2000] for line in lines if _complains(line))
        self._complaints = list(complaints)[-MOST_LINES:]

    def walls(self, sightings: list[tuple[str, str]]) -> list[Wall]:
        found: dict[Wall, None] = {}
        for kind, text in islice(dict.fromkeys([*self._in_text(), *sightings]), MOST_CLUES):
            with suppress(OSError, ValueError):  # it is no path
                found |= dict.fromkeys(filter(None, self._judge(kind, text)))
        return _fewest(list(found)) if found else []

    def _in_text(self) -> Iterator[tuple[str, str]]:
        for line in self._complaints:
            if re.search(r"(?i)ptrace|unshare|namespace", line) and "not permitted" in line:
                yield "tracing", ""
            if NO_LEAK_CHECK in line.lower():
                yield "leak check", ""
            if any(map(line.lower().__contains__, NO_INTERFACES)):
                yield "interfaces", ""
            for pattern in (QUOTED, BARE_PATH, BETWEEN_COLONS):
                for name in re.findall(pattern, line):
                    yield "complaint", name
                    if "denied" in line and os.geteuid() == 0:
                        yield "denied", name
                    if not self._sees_writes and re.search("denied|not permitted", line):
                        yield "open", name
            yield from (("run", "".join(it)) for it in re.findall(NO_SUCH_PROGRAM, line))
        if "/" in self._code and re.search(LOOKING_IN_CODE, self._code):
            yield from (("named", name) for name in re.findall(PATH_IN_CODE, self._code))
        if "which" in self._code or "command -v" in self._code:
            yield from (("run", name) for name in re.findall(SOUGHT_IN_CODE, self._code))

    def _judge(self, kind: str, text: str) -> Iterable[Wall | None]:
        if kind in FIXED_WALLS:
            return [FIXED_WALLS[kind]]
        if kind == "argument":
            names = [text, *re.findall(QUOTED, text), *re.findall(BARE_PATH, text)]
            return [self._reading(name, is_probe=True) for name in names[:MOST_LINES]]
        if kind == "socket":
            is_socket = stat.S_ISSOCK(os.stat(text).st_mode)
            is_meant = self._is_mentioned(text) or not re.search(ROUTINE_SOCKETS, text)
            return [Wall("socket", text)] if is_socket and is_meant else []
        if kind == "run" and "/" not in text:
            return [self._running(shutil.which(text))]
        if kind == "denied":
            return [self._other_users(text)]
        if kind in ("run", "complaint", "read", "named"):
            return [self._reading(text, is_probe=kind in ("read", "named"))]
        return [self._writing(text, may_make=kind.startswith(MAKING))]

    def _reading(self, name: str, *, is_probe: bool) -> Wall | None:
        if not os.path.exists(path := self._meant(name)) and re.search(r"[{*?\[]", name):
            path = self._meant(os.path.dirname(re.split(r"[{*?\[]", name)[0]))
        # With only some of the objects that a clone borrows, git calls the others corrupt.
        path = re.sub(r"(?<=\.git/objects)/.*", "", path)
        grants, real = self._grants, os.path.realpath(path)
        if within(real, f"{grants.home}/{PROJECTS}") and not within(real, grants.own_home):
            return Wall("other project", path) if "/home/" in real[len(grants.home) :] else None
        if self._is_open(real) or within(grants.workspace, real) or not os.path.exists(real):
            return None
        is_program = os.path.isfile(real) and os.access(real, os.X_OK)
        if is_program and re.search(r"/(?:s?bin|shims)/[^/]+$", path):
            return self._running(path)
        if stat.S_ISSOCK(os.stat(real).st_mode):
            return None if is_probe else Wall("socket", path)
        return None if is_probe and self._is_routine(path) else Wall("read", path, (Path(path),))

    def _writing(self, name: str, *, may_make: bool) -> Wall | None:
        path = folder = self._meant(name)
        real = os.path.realpath(path)
        if within(real, "/proc", "/sys", *DEVICES, self._grants.own_home, self._grants.workspace):
            return None
        if within(real, *self._grants.writable) or not (may_make or os.path.lexists(path)):
            return None
        if (self._is_routine(path) or within(real, "/dev")) and not self._is_mentioned(path):
            return None
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        return Wall("write", path, (Path(folder),))

    def _other_users(self, name: str) -> Wall | None:
        """Outside, root could have used it."""
        path = self._meant(name)
        path = path if os.path.lexists(path) else os.path.dirname(path)
        is_given = self._grants.can_write(Path(path)) and "/" in name
        return Wall("other user", path) if is_given and os.lstat(path).st_uid else None

    def _running(self, program: str | None) -> Wall | None:
        """A program that the user's shell would run, where code ran none or another."""
        if not program or within(program, *self._grants.writable):
            return None
        name = os.path.basename(program)
        if os.path.exists(f"{os.path.dirname(sys.executable)}/{name}") and not self._is_named(
            program
        ):
            return None  # the agent's own Python comes first on purpose
        folders = [it for it in folders_for(program) if not self._is_open(os.path.realpath(it))]
        return Wall("run", program, tuple(folders)) if folders else None

    def _meant(self, name: str) -> str:
        """The path outside. To code, `~` is its own home, but it may have meant the user's."""
        grants = self._grants
        name = re.sub(r"^(?:~|\$HOME)(?=/)", lambda _: grants.own_home or grants.users_home, name)
        path = os.path.normpath(os.path.join(grants.workspace, name))
        if grants.own_home and within(path, grants.own_home) and not os.path.exists(path):
            return grants.users_home + path.removeprefix(grants.own_home)
        return path if os.path.exists(path) or not os.path.islink(path) else os.path.realpath(path)

    def _is_open(self, real: str) -> bool:
        """Whether code can read it, or has a file of its own by that name."""
        grants = self._grants
        own = ("/proc", "/sys", "/dev", grants.own_home or "/dev")
        return within(real, *own) or real == "/tmp" or grants.can_read(Path(real))

    def _is_routine(self, path: str) -> bool:
        """Tools look for their settings in hidden files, and in the folders above the workspace."""
        is_above = within(self._grants.workspace, os.path.dirname(path))
        is_settings = is_above and re.search(r"\.(?:toml|json|ini|cfg|ya?ml|work|.?js|py)$", path)
        if any(within(folder, path) for folder in self._grants.system):
            return True
        return bool(is_settings or re.search(ROUTINE, path)) and not self._is_named(path)

    def _is_named(self, path: str) -> bool:
        """Whether the cell's code has this path, or at least its last two parts."""
        short = path.replace(self._grants.users_home, "~", 1)
        spellings = ["/".join(short.split("/")[-2:]), os.path.relpath(path, self._grants.workspace)]
        return path.count("/") > 1 and any(spelling in self._code for spelling in spellings)

    def _is_mentioned(self, path: str) -> bool:
        name = os.path.basename(path)
        return self._is_named(path) or any(name in line for line in self._complaints)


def _complains(text: str) -> bool:
    return any(map(text.lower().__contains__, COMPLAINTS))


def _fewest(walls: list[Wall]) -> list[Wall]:
    """One wall for what one permission would open, and a folder for many files in it."""
    parents = [wall.paths[0].parent for wall in walls if wall.kind == "read"]
    many = {it for it in parents if parents.count(it) > MOST_FILES_IN_A_FOLDER}
    many -= {Path.home(), *Path.home().parents, Path("/etc"), Path("/tmp")}
    kept: list[Wall] = []
    order = {"write": 0, "run": 1, "socket": 1}
    for wall in sorted(walls, key=lambda it: (order.get(it.kind, 2), len(it.what))):
        if wall.kind == "read" and (folder := wall.paths[0].parent) in many:
            wall = Wall("read", str(folder), (folder,))
        opened = [str(path) for it in kept if it.kind in (wall.kind, "run") for path in it.paths]
        is_covered = wall.paths and all(within(str(path), *opened) for path in wall.paths)
        if not is_covered and all(wall.what != it.what for it in kept):
            kept.append(wall)
    return kept
