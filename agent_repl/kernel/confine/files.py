"""What the warden does with files on the kernel's behalf, where the plan allows it.

It makes every change itself, so that what it records is what happened.
"""

from __future__ import annotations

import errno
import os
import stat

from agent_repl.kernel.confine import DEVICES, PROC_FILES, Plan, may_read, within
from agent_repl.kernel.confine.calls import Call, OutOfReach, as_int, failure
from agent_repl.kernel.confine.file_calls import (
    AT_EMPTY_PATH,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    AT_SYMLINK_NOFOLLOW,
    most_general,
)
from agent_repl.kernel.confine.observed import see_reading
from agent_repl.kernel.confine.own_files import holds_open
from agent_repl.kernel.confine.protected import DIVERTED, Hold, small_file, write_anew
from agent_repl.kernel.confine.rules import AT_FDCWD, WRITING
from agent_repl.kernel.confine.syscalls import syscall
from agent_repl.kernel.confine.witness import Witness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

RENAME_EXCHANGE = 2
MOST_SYMLINKS = 40
# Mounts or Landlock confine these, so where there are such the caller may make them itself.
CONFINED = ("open", "mkdir", "mknod", "unlink", "link", "symlink", "rename")
SHARED_MEMORY = "/dev/shm/"
# To the warden, these paths would mean its own process.
OWN = {
    "/proc/self/": "/",
    "/proc/thread-self/": "/",
    "/dev/fd/": "/fd/",
    "/dev/stdin": "/fd/0",
    "/dev/stdout": "/fd/1",
    "/dev/stderr": "/fd/2",
}


class Files:
    """The handler of one call on files. It opens what a path leads to, and checks that.

    It then acts on the open file alone, so code gains nothing by changing the path meanwhile.
    """

    def __init__(self, plan: Plan, call: Call, witness: Witness, hold: Hold | None = None) -> None:
        self._plan = plan
        self._call = call
        self._witness = witness
        self._hold = hold
        self._real: dict[str, str] = {}  # where each pinned path leads

    def serve(self) -> int | None:
        method, arguments = most_general(self._call.name, self._call.arguments)
        is_confined = self._plan.kind != "container" and method in CONFINED
        if method == "open" and arguments[2] & os.O_ACCMODE != os.O_WRONLY:
            if not arguments[2] & (os.O_TRUNC | os.O_EXCL):
                see_reading(self._call, self._witness, *arguments[:3])
            if is_confined and not arguments[2] & WRITING:
                return None
        try:
            return getattr(self, method)(*arguments) or 0
        except OutOfReach:
            if not is_confined or Call.has_read_memory:
                raise
        if self._witness.guarding:
            self._witness.effect("file")
        self._witness.lose_sight()
        return None

    def open(self, folder: int, address: int, flags: int, mode: int) -> int:
        path, flags = self._path(folder, address), as_int(flags)
        if flags & os.O_CREAT and path.endswith("/"):
            os.stat(os.path.dirname(path.rstrip("/")) + "/")
            raise failure(errno.EISDIR)
        is_there = _is_there(path)
        if is_there and not flags & (os.O_NOFOLLOW | os.O_EXCL):
            path = self._follow(path)
            is_there = _is_there(path)
        own_flags = flags | os.O_NONBLOCK | os.O_NOCTTY  # the warden must never wait
        is_new = flags & os.O_CREAT and not is_there
        if is_new or flags & os.O_TMPFILE == os.O_TMPFILE:
            self._adopt_umask()
        if is_new:
            target, own_flags = self.place(path), own_flags | os.O_NOFOLLOW
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            raise failure(errno.EEXIST)
        else:
            target, own_flags = self._to_open(path, flags), own_flags & ~os.O_NOFOLLOW
        real = self._real[target]
        is_change = flags & WRITING and (is_new or os.path.isfile(target))
        if is_change and not is_new:
            self._witness.note_mtimes(real)
        counted = (
            self._witness.will_change(real) if is_change and (is_new or flags & os.O_TRUNC) else []
        )
        if is_change and not is_new:
            self._meet(real, replaces=bool(flags & os.O_TRUNC))
        if is_change and self._check("open", real):
            if not is_new:  # git makes anew each file that it checks out
                raise failure(errno.EPERM)
            target, real = target + DIVERTED, real + DIVERTED
            own_flags = own_flags & ~os.O_EXCL | os.O_TRUNC
        try:
            opened = self._call.hold(os.open(target, own_flags, mode & 0o7777))
        except OSError as error:
            if error.errno == errno.ENXIO and not flags & os.O_NONBLOCK and _is_pipe(target):
                return self._call.return_descriptor(target, flags)
            raise
        if is_change:
            self._witness.changed(counted, "open", real, inode=(inode := os.fstat(opened).st_ino))
            if is_new and self._hold:
                self._hold.count_as_codes(inode)
            self._witness.opened_writable(real, opened)
        return self._call.return_descriptor(opened, flags)

    def mkdir(self, folder: int, address: int, mode: int) -> None:
        target = self._new(folder, address)
        if self._plan.kind != "bubblewrap" and within(self._real[target], self._plan.shared_memory):
            raise failure(errno.EACCES)  # stat() would not find it: let them go elsewhere
        self._adopt_umask()
        self._change("mkdir", [target], os.mkdir, target, mode & 0o7777)

    def mknod(self, folder: int, address: int, mode: int) -> None:
        target = self._new(folder, address)
        if stat.S_ISCHR(mode & 0xFFFF) or stat.S_ISBLK(mode & 0xFFFF):
            raise failure(errno.EPERM)
        self._adopt_umask()
        self._change("open", [target], os.mknod, target, mode & 0xFFFF)

    def unlink(self, folder: int, address: int, flags: int) -> None:
        target = self._old(folder, address)
        self._change("remove", [target], os.rmdir if flags & AT_REMOVEDIR else os.unlink, target)

    def link(self, folder: int, address: int, to_folder: int, to_address: int, flags: int) -> None:
        source = self._pin(self._path(folder, address), follow=flags & AT_SYMLINK_FOLLOW)
        if not self._may_change(self._real[source]):
            raise failure(errno.EXDEV)
        target = self._new(to_folder, to_address)
        if self._is_protected(source) or self._is_protected(target):
            raise failure(errno.EXDEV)  # the other name could change it unasked, so have it copied
        arguments = AT_FDCWD, source, AT_FDCWD, target, AT_SYMLINK_FOLLOW
        self._change("open", [target], syscall, "linkat", *arguments)
        self._witness.changed([], "open", self._real[source])  # the new name can change it

    def symlink(self, text: int, folder: int, address: int) -> None:
        target = self._new(folder, address)
        self._change("open", [target], os.symlink, self._call.text(text), target)

    def rename(self, folder: int, address: int, to_folder: int, to_address: int, how: int) -> None:
        source, target = self._old(folder, address), self.place(self._path(to_folder, to_address))
        if self._is_link_to_users(target):  # the user's file would seem to be saved, and not be
            raise failure(errno.EBUSY)
        arguments = AT_FDCWD, source, AT_FDCWD, target, how
        self._witness.will_change(self._real[source], self._real[target])  # a guard refuses first
        self._check_move(source, target, is_swap=bool(how & RENAME_EXCHANGE))
        self._change("move", [source, target], syscall, "renameat2", *arguments)
        if how & RENAME_EXCHANGE:
            self._witness.changed([], "move", self._real[target], self._real[source])

    def chmod(self, folder: int, address: int, mode: int, flags: int) -> None:
        target = self._target(folder, address, flags)
        self._change("attributes", [target], os.chmod, target, mode & 0o7777)

    def chown(self, folder: int, address: int, user: int, group: int, flags: int) -> None:
        target = self._target(folder, address, flags)
        try:
            self._change("attributes", [target], os.chown, target, as_int(user), as_int(group))
        except OSError as error:
            # Tar and cp expect that root can give files away, and fail if it cannot.
            is_roots = os.geteuid() == 0 == os.stat(target).st_uid
            is_held = self._witness.guarding or self._is_protected(target)
            if is_held or not (is_roots and error.errno in (errno.EPERM, errno.EINVAL)):
                raise

    def touch(self, folder: int, address: int, times: int, flags: int) -> None:
        given = self._call.read(times, 32).ljust(32) if times else None
        target = self._target(folder, address, flags if address else AT_EMPTY_PATH)
        self._change("attributes", [target], syscall, "utimensat", AT_FDCWD, target, given, 0)

    def truncate(self, folder: int, address: int, length: int) -> None:
        target = self._target(folder, address, 0)
        self._change("open", [target], os.truncate, target, length)

    def locate(self, path: str, folder: int = AT_FDCWD) -> str:
        """The path by which the warden reaches what the caller calls `path`."""
        located = self._locate(path, folder)
        self._call.paths.append(located)
        return located

    def _locate(self, path: str, folder: int) -> str:
        for prefix, meaning in OWN.items() if path.startswith(("/proc/", "/dev/")) else ():
            if path.startswith(prefix):
                return self._call.proc + meaning + path.removeprefix(prefix)
        if path.startswith("/tmp/") and _is_there(moved := self._plan.socket_in_tmp(path) or ""):
            return moved
        if path.startswith(SHARED_MEMORY):
            return f"{self._plan.shared_memory}/{path.removeprefix(SHARED_MEMORY)}"
        start = self._call.proc + ("/cwd" if folder == AT_FDCWD else f"/fd/{folder}")
        return path if path.startswith("/") else f"{start}/{path}" if path else start

    def place(self, path: str) -> str:
        """The same name, in a pinned folder that the kernel may write in."""
        folder, _slash, name = path.rstrip("/").rpartition("/")
        pinned = self._existing(folder or "/", follow=True)
        target = f"{pinned}/{name}" + "/" * path.endswith("/")  # `mv a b/` needs a folder
        self._real[target] = f"{self._real[pinned]}/{name}"
        return target

    def _follow(self, path: str) -> str:
        """Where a final symlink leads for the caller: perhaps to no file yet, or to /dev/stdout."""
        for _ in range(MOST_SYMLINKS):
            try:
                text = os.readlink(path)
            except OSError:
                break
            if os.lstat(path).st_dev == os.stat(self._call.proc).st_dev:
                break  # a link in /proc leads to an open file, whatever its text says
            path = self.locate(text) if text[0] == "/" else f"{os.path.dirname(path)}/{text}"
        return path

    def _change(
        self, kind: str, targets: list[str], make: Callable[..., object], *arguments: object
    ) -> None:
        paths = [self._real[target] for target in targets]
        self._witness.note_mtimes(*paths)
        counted = self._witness.will_change(*paths)
        if kind != "move" and make is not os.rmdir:  # git tries that on folders that are not empty
            self._check("replace" if kind == "open" else kind, paths[0])
        for path in paths:
            self._meet(path, replaces=kind != "attributes", is_last=path == paths[-1])
        make(*arguments)
        self._witness.changed(counted, kind, *paths)

    def _meet(self, real: str, *, replaces: bool, is_last: bool = False) -> None:
        if self._hold and (status := self._witness.statuses.get(real)):
            self._hold.meet(real, status, replaces=replaces, goes=replaces and is_last)

    def _is_link_to_users(self, target: str) -> bool:
        real, plan = self._real[target], self._plan
        if not (plan.own_home and within(real, plan.own_home) and os.path.islink(target)):
            return False
        return os.readlink(target) == plan.users_home + real.removeprefix(plan.own_home)

    def _is_protected(self, target: str) -> bool:
        return bool(self._hold and self._hold.part(self._real[target]))

    def _check(self, kind: str, real: str, content: bytes | None = None) -> bool:
        return bool(self._hold and self._hold.check(kind, real, self._call.proc, content))

    def _check_move(self, source: str, target: str, *, is_swap: bool) -> None:
        self._check("replace" if is_swap else "remove", self._real[source])
        if self._is_protected(target):
            judged = small_file(source)
            self._check("replace", self._real[target], judged and judged[0])
            if judged:
                write_anew(source, *judged)

    def _new(self, folder: int, address: int) -> str:
        path = self._path(folder, address)
        if _is_there(path):  # `mkdir -p` passes through folders that it cannot change
            raise failure(errno.EEXIST)
        return self.place(path)

    def _old(self, folder: int, address: int) -> str:
        path = self._path(folder, address)
        os.lstat(path.rstrip("/") or "/")  # a call that must fail is no effect, even under a guard
        return self.place(path)

    def _to_open(self, path: str, flags: int) -> str:
        target = self._pin(path, follow=not flags & os.O_NOFOLLOW)
        real = self._real[target]
        if not (self._may_change(real) or self._may_open(path, target, flags)):
            raise self._refusal(real)
        return target

    def _path(self, folder: int, address: int, flags: int = 0) -> str:
        path = self._call.text(address) if address else ""
        if not path and not flags & AT_EMPTY_PATH:
            raise failure(errno.ENOENT)
        return self.locate(path, as_int(folder))

    def _target(self, folder: int, address: int, flags: int) -> str:
        path = self._path(folder, address, flags)
        is_descriptor = path == self._locate("", as_int(folder))
        return self._existing(path, follow=is_descriptor or not flags & AT_SYMLINK_NOFOLLOW)

    def _existing(self, path: str, *, follow: object) -> str:
        pinned = self._pin(path, follow=follow)
        if not self._may_change(self._real[pinned]):
            raise self._refusal(self._real[pinned])
        return pinned

    def _pin(self, path: str, *, follow: object) -> str:
        """A path that leads to this very file whatever is renamed."""
        found = self._call.hold(os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW)))
        pinned = f"/proc/self/fd/{found}"
        self._real[pinned] = os.readlink(pinned)
        return pinned

    def _may_open(self, path: str, pinned: str, flags: int) -> bool:
        """Whether this may be opened so, though it is not where the kernel may write."""
        real = self._real[pinned]
        if real in DEVICES or self._is_own_terminal(real):
            return True
        if real.startswith(("pipe:", "/memfd:")):
            return holds_open(path, pinned, sees_others=self._plan.kind == "container")
        if flags & (os.O_ACCMODE | os.O_TRUNC) or self._plan.kind != "container":
            return False
        if within(real, self._call.proc) or real.removeprefix("/proc/") in PROC_FILES:
            return True
        return may_read(real, self._plan.readable, self._plan.home)

    def _may_change(self, real: str) -> bool:
        if self._is_own_terminal(real):
            return os.geteuid() != 0  # root changes no device
        plan = self._plan
        return within(real, *plan.writable, plan.shared_memory) or plan.is_in_own_tmp(real)

    def _is_own_terminal(self, real: str) -> bool:
        return self._plan.kind == "bubblewrap" and real.startswith("/dev/pts/")

    def _refusal(self, real: str) -> OSError:
        is_read_only = self._plan.kind == "bubblewrap" and not real.startswith("/dev/")
        return failure(errno.EROFS if is_read_only else errno.EACCES)

    def _adopt_umask(self) -> None:
        os.umask(int(self._call.field("status", b"Umask"), 8))


def _is_there(path: str) -> bool:
    """`os.path.lexists`, without the cost of an exception for each new file."""
    return os.access(path, os.F_OK, effective_ids=True, follow_symlinks=False)


def _is_pipe(path: str) -> bool:
    return stat.S_ISFIFO(os.stat(path).st_mode)
