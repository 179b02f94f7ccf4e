"""What the warden does with files on the kernel's behalf, where the plan allows it.

It makes every change itself, so that what it records is what happened.
"""

from __future__ import annotations

import errno
import os
import stat

from agent_repl.kernel.confine import Plan, may_read, within
from agent_repl.kernel.confine.calls import Call, OutOfReach, as_int, failure
from agent_repl.kernel.confine.file_calls import (
    AT_EMPTY_PATH,
    AT_REMOVEDIR,
    AT_SYMLINK_FOLLOW,
    most_general,
)
from agent_repl.kernel.confine.observed import see_reading
from agent_repl.kernel.confine.paths import Paths, is_there
from agent_repl.kernel.confine.protected import DIVERTED, Hold, small_file, write_anew
from agent_repl.kernel.confine.rules import AT_FDCWD, WRITING
from agent_repl.kernel.confine.syscalls import syscall
from agent_repl.kernel.confine.witness import Witness

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

RENAME_EXCHANGE = 2
IN_ACCESS, IN_CLOSE_NOWRITE, IN_OPEN, IN_DONT_FOLLOW = 0x1, 0x10, 0x20, 0x2000000
# Mounts or Landlock confine these, so where there are such the caller may make them itself.
CONFINED = ("open", "mkdir", "mknod", "unlink", "link", "symlink", "rename")


class Files:
    """The handler of one call on files. It acts only on paths that are pinned and checked."""

    def __init__(self, plan: Plan, call: Call, witness: Witness, hold: Hold) -> None:
        self._plan = plan
        self._call = call
        self._witness = witness
        self._hold = hold
        self._paths = Paths(plan, call)
        self._real = self._paths.real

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
        path, flags = self._paths.read(folder, address), as_int(flags)
        if flags & os.O_CREAT and path.endswith("/"):
            os.stat(os.path.dirname(path.rstrip("/")) + "/")
            raise failure(errno.EISDIR)
        exists = is_there(path)
        if exists and not flags & (os.O_NOFOLLOW | os.O_EXCL):
            path = self._paths.follow(path)
            exists = is_there(path)
        own_flags = flags | os.O_NONBLOCK | os.O_NOCTTY  # the warden must never wait
        is_new = flags & os.O_CREAT and not exists
        if is_new or flags & os.O_TMPFILE == os.O_TMPFILE:
            self._adopt_umask()
        if is_new:
            target, own_flags = self._paths.place(path), own_flags | os.O_NOFOLLOW
        elif flags & os.O_CREAT and flags & os.O_EXCL:
            raise failure(errno.EEXIST)
        else:
            target, own_flags = self._paths.to_open(path, flags), own_flags & ~os.O_NOFOLLOW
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
            if is_new:
                self._hold.count_as_codes(inode)
            self._witness.opened_writable(real, opened)
        return self._call.return_descriptor(opened, flags)

    def mkdir(self, folder: int, address: int, mode: int) -> None:
        target = self._paths.new(folder, address)
        if self._plan.kind != "bubblewrap" and within(self._real[target], self._plan.shared_memory):
            raise failure(errno.EACCES)  # stat() would not find it: let them go elsewhere
        self._adopt_umask()
        self._change("mkdir", [target], os.mkdir, target, mode & 0o7777)

    def mknod(self, folder: int, address: int, mode: int) -> None:
        target = self._paths.new(folder, address)
        if stat.S_ISCHR(mode & 0xFFFF) or stat.S_ISBLK(mode & 0xFFFF):
            raise failure(errno.EPERM)
        self._adopt_umask()
        self._change("open", [target], os.mknod, target, mode & 0xFFFF)

    def unlink(self, folder: int, address: int, flags: int) -> None:
        target = self._paths.old(folder, address)
        self._change("remove", [target], os.rmdir if flags & AT_REMOVEDIR else os.unlink, target)

    def link(self, folder: int, address: int, to_folder: int, to_address: int, flags: int) -> None:
        source = self._paths.pin(
            self._paths.read(folder, address), follow=flags & AT_SYMLINK_FOLLOW
        )
        if not self._paths.may_change(self._real[source]):
            raise failure(errno.EXDEV)
        target = self._paths.new(to_folder, to_address)
        if self._is_protected(source) or self._is_protected(target):
            raise failure(errno.EXDEV)  # the other name could change it unasked, so have it copied
        arguments = AT_FDCWD, source, AT_FDCWD, target, AT_SYMLINK_FOLLOW
        self._change("open", [target], syscall, "linkat", *arguments)
        self._witness.changed([], "open", self._real[source])  # the new name can change it

    def symlink(self, text: int, folder: int, address: int) -> None:
        target = self._paths.new(folder, address)
        self._change("open", [target], os.symlink, self._call.text(text), target)

    def rename(self, folder: int, address: int, to_folder: int, to_address: int, how: int) -> None:
        source, target = (
            self._paths.old(folder, address),
            self._paths.place(self._paths.read(to_folder, to_address)),
        )
        if self._paths.is_link_to_users(
            target
        ):  # the user's file would seem to be saved, and not be
            raise failure(errno.EBUSY)
        arguments = AT_FDCWD, source, AT_FDCWD, target, how
        self._witness.will_change(self._real[source], self._real[target])  # a guard refuses first
        self._check_move(source, target, is_swap=bool(how & RENAME_EXCHANGE))
        self._change("move", [source, target], syscall, "renameat2", *arguments)
        if how & RENAME_EXCHANGE:
            self._witness.changed([], "move", self._real[target], self._real[source])

    def chmod(self, folder: int, address: int, mode: int, flags: int) -> None:
        target = self._paths.target(folder, address, flags)
        self._change("attributes", [target], os.chmod, target, mode & 0o7777)

    def chown(self, folder: int, address: int, user: int, group: int, flags: int) -> None:
        target = self._paths.target(folder, address, flags)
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
        target = self._paths.target(folder, address, flags if address else AT_EMPTY_PATH)
        self._change("attributes", [target], syscall, "utimensat", AT_FDCWD, target, given, 0)

    def truncate(self, folder: int, address: int, length: int) -> None:
        target = self._paths.target(folder, address, 0)
        self._change("open", [target], os.truncate, target, length)

    def watch(self, inotify: int, address: int, events: int) -> int:
        """Landlock has no rule for this, and a watch tells the names of the files in a folder."""
        path = self._paths.read(AT_FDCWD, address)
        target = self._paths.pin(path, follow=not events & IN_DONT_FOLLOW)
        if not self._paths.may_change(real := self._real[target]):
            if not may_read(real, self._plan.readable, self._plan.home):
                raise failure(errno.EACCES)
            events &= ~(IN_ACCESS | IN_CLOSE_NOWRITE | IN_OPEN)  # these show what the user runs
        ours = self._call.hold(self._call.copy(as_int(inotify)))
        return syscall("inotify_add_watch", ours, target, as_int(events & ~IN_DONT_FOLLOW))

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
        if status := self._witness.statuses.get(real):
            self._hold.meet(real, status, replaces=replaces, goes=replaces and is_last)

    def _is_protected(self, target: str) -> bool:
        return bool(self._hold.part(self._real[target]))

    def _check(self, kind: str, real: str, content: bytes | None = None) -> bool:
        return self._hold.check(kind, real, self._call.proc, content)

    def _check_move(self, source: str, target: str, *, is_swap: bool) -> None:
        self._check("replace" if is_swap else "remove", self._real[source])
        if self._is_protected(target):
            judged = small_file(source)
            self._check("replace", self._real[target], judged and judged[0])
            if judged:
                write_anew(source, *judged)

    def _adopt_umask(self) -> None:
        os.umask(int(self._call.field("status", b"Umask"), 8))


def _is_pipe(path: str) -> bool:
    return stat.S_ISFIFO(os.stat(path).st_mode)
