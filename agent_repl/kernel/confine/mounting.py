"""A program that adds mounts to a running bubblewrap sandbox. The host starts it.

Whoever made a user namespace has every capability in it, which code inside has given up.
"""

from __future__ import annotations

import fcntl
import os
import struct

from agent_repl.kernel.confine import Unconfined, linux
from agent_repl.kernel.confine.rules import AT_FDCWD, CLONE_NEWUSER
from agent_repl.kernel.confine.syscalls import syscall

CLONE_NEWNS = 0x20000
NS_GET_USERNS = 0xB701
COPY_OF_TREE, AT_EMPTY_PATH, AT_RECURSIVE = 1, 0x1000, 0x8000
READ_ONLY, NO_SETUID, NO_DEVICES = 1, 2, 4
PRIVATE = 1 << 18
FROM_DESCRIPTOR, TO_DESCRIPTOR = 4, 0x40
MS_NOSUID_NODEV = 6


def add(namespace: int, paths: dict[str, bool], links: dict[str, str], in_tmp: list[str]) -> None:
    """`namespace` is a descriptor of the sandbox's mount namespace.

    `paths` says whether each is to be writable. `in_tmp` are new names in code's own /tmp.
    """
    linux.call("setns", fcntl.ioctl(namespace, NS_GET_USERNS), CLONE_NEWUSER)
    linux.call("unshare", CLONE_NEWNS)  # only mounts of a namespace that it owns can be copied
    trees = {path: _copy(path, is_writable=paths[path]) for path in sorted(paths)}
    linux.call("setns", namespace, CLONE_NEWNS)
    for path in in_tmp:
        _mount_in_tmp(path, trees.pop(path, None))
    for path, tree in trees.items():
        if not os.path.lexists(path):
            folder, name = _writable_parent(path)
            (os.mkdir if os.path.isdir(tree) else os.mknod)(name, dir_fd=folder)
        if os.path.realpath(path) != path:
            raise Unconfined(f"{path} is a link in the sandbox")
        syscall("move_mount", tree, "", AT_FDCWD, path, FROM_DESCRIPTOR)
    for link, target in links.items():
        if not os.path.lexists(link):
            folder, name = _writable_parent(link)
            os.symlink(target, name, dir_fd=folder)


def _mount_in_tmp(path: str, tree: int | None) -> None:
    """With no `tree`, mount an empty read-only folder. Code may swap names here meanwhile."""
    (os.mkdir if tree is None or os.path.isdir(tree) else os.mknod)(path)
    place = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    if tree is None:
        os.fchdir(place)
        linux.call("mount", b"tmpfs", b".", b"tmpfs", MS_NOSUID_NODEV, None)
    else:
        syscall("move_mount", tree, "", place, "", FROM_DESCRIPTOR | TO_DESCRIPTOR)
    if os.lstat(path).st_dev == os.stat("/tmp").st_dev:  # a mount point cannot be renamed
        raise Unconfined(f"{path} was replaced")
    if tree is None:
        _set_flags(os.open(path, os.O_PATH), READ_ONLY, 0)


def _copy(path: str, *, is_writable: bool) -> int:
    pinned = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{pinned}") != path:
        raise Unconfined(f"{path} was replaced")
    tree = syscall("open_tree", pinned, "", COPY_OF_TREE | AT_EMPTY_PATH | AT_RECURSIVE)
    _set_flags(tree, READ_ONLY * (not is_writable) | NO_SETUID | NO_DEVICES, 0)
    return tree


def _writable_parent(path: str) -> tuple[int, str]:
    """Make the folders above a path. Return a descriptor, and the path from there.

    They go in one of bubblewrap's own folders, in memory, which code cannot change meanwhile.
    """
    above = os.path.dirname(path)
    while not os.path.lexists(above):
        above = os.path.dirname(above)
    if os.path.realpath(above) != above or not os.statvfs(above).f_flag & os.ST_RDONLY:
        raise Unconfined(f"{above} is not one of the sandbox's own folders")
    folder = syscall("open_tree", AT_FDCWD, above, COPY_OF_TREE | AT_RECURSIVE)
    _set_flags(folder, 0, READ_ONLY, depth=0)
    parts = os.path.relpath(path, above).split("/")
    for count in range(1, len(parts)):
        os.mkdir("/".join(parts[:count]), dir_fd=folder)
    return folder, "/".join(parts)


def _set_flags(mount: int, on: int, off: int, depth: int = AT_RECURSIVE) -> None:
    flags = struct.pack("4Q", on, off, PRIVATE, 0)
    syscall("mount_setattr", mount, "", AT_EMPTY_PATH | depth, flags, len(flags))
