"""How the host reads and writes where code can plant symlinks and FIFOs at any moment.

Every step goes from one open folder to the next, so no symlink is ever followed. Functions that
take open descriptors raise OSError. Those that take a `Path` from the user raise `Failure`.
"""

import errno
import os
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.user import User, confirm

CHUNK = 2**20
MOST_LINKS = 40
DRAFT_PREFIX = ".agent-repl-"
FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# Enough to pass through a folder that cannot be listed.
PASSAGE_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def opened(name: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Tree(str):
    """The path of a work tree, as a `root`. Paths in a `git_folder` outside it are absolute."""

    git_folder: str

    def __new__(cls, root: str, git_folder: str = "") -> "Tree":
        tree = super().__new__(cls, root)
        tree.git_folder = git_folder
        return tree


@contextmanager
def open_folder(root: str, path: str, *, unlock: bool = False) -> Iterator[int]:
    """Open a folder. With `unlock`, those on the way are writable until the block ends."""
    git_folder = root.git_folder if isinstance(root, Tree) else ""
    if git_folder and f"{path}/".startswith(f"{git_folder}/"):
        root, path = git_folder, path.removeprefix(git_folder)
    with ExitStack() as stack:
        folder = None
        for part in (root, *filter(None, path.split("/"))):
            if part == "..":
                raise OSError(errno.EINVAL, "Not a path in the workspace")
            if unlock:
                mode = os.lstat(part, dir_fd=folder).st_mode
                if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
                    with suppress(OSError):  # another's folder may still let us through
                        set_mode(folder, part, mode | 0o700)
                        stack.callback(set_mode, folder, part, mode)
            folder = stack.enter_context(opened(part, FOLDER_FLAGS, folder))
        assert folder is not None
        yield folder


@contextmanager
def open_parent(root: str, path: str, *, unlock: bool = False) -> Iterator[tuple[int, str]]:
    """Give the open folder that holds `path`, and the last name in it."""
    parent, _, name = path.rpartition("/")
    with open_folder(root, parent, unlock=unlock) as folder:
        yield folder, name


@contextmanager
def open_file(folder: int, name: str) -> Iterator[int]:
    with opened(name, FILE_FLAGS, folder) as file:
        if not stat.S_ISREG(os.fstat(file).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        yield file


def read_chunks(file: int, size: int) -> Iterator[bytes]:
    """At most `size` bytes, since a file can grow as fast as it is read."""
    for start in range(0, size, CHUNK):
        yield os.pread(file, min(CHUNK, size - start), start)


def read_whole(file: int, limit: int, path: Path) -> bytes:
    """All of an open file, which `path` names in errors."""
    status = os.fstat(file)
    if not stat.S_ISREG(status.st_mode):
        raise Failure(f"{path} is not an ordinary file.")
    if status.st_size > limit:
        raise Failure(f"{path} is over the limit of {limit >> 20} MB.")
    return b"".join(read_chunks(file, status.st_size))


def set_mode(folder: int | None, name: str, mode: int) -> None:
    try:
        os.chmod(name, stat.S_IMODE(mode), dir_fd=folder, follow_symlinks=False)
    except (NotImplementedError, ValueError):  # how Python reports that it met a symlink
        raise OSError(errno.ELOOP, "It was replaced by a symlink") from None


def replace_file(
    folder: int,
    name: str,
    mode: int,
    content: Iterable[bytes],
    owner: tuple[int, int],
    mtime: int | None = None,
) -> None:
    """Make `name` a new file or symlink in one step, never writing through what is there."""
    draft = _draft_name()
    try:
        if stat.S_ISLNK(mode):
            os.symlink(b"".join(content), draft, dir_fd=folder)
            set_owner(folder, draft, owner)
        else:
            with opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, folder) as file:
                with open(file, "wb", closefd=False) as writer:
                    writer.writelines(content)
                with suppress(OSError):
                    os.fchown(file, *owner)
                os.fchmod(file, stat.S_IMODE(mode))
                if mtime is not None:
                    os.utime(file, ns=(time.time_ns(), mtime))
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise


def make_folder(folder: int, name: str, mode: int, owner: tuple[int, int]) -> None:
    with suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=folder)
    set_owner(folder, name, owner)
    set_mode(folder, name, mode)


def set_owner(folder: int, name: str, owner: tuple[int, int]) -> None:
    with suppress(OSError):  # only root can give a file away
        os.chown(name, *owner, dir_fd=folder, follow_symlinks=False)


def shown_path(path: str) -> str:
    """A name that code chose, in a form that cannot pass for a line of its own."""
    return path if path.isprintable() else ascii(path)


def resolve_trusted_links(path: Path, writable: Sequence[Path]) -> Path:
    """The real path, if every link on the way lies outside the `writable` folders."""
    real, links = Path("/"), 0
    ahead = list(Path(os.path.expanduser(path)).absolute().parts)
    while ahead:
        step = Path(os.path.normpath(real / ahead.pop(0)))
        if not os.path.islink(step):
            real = step
            continue
        if any(step.is_relative_to(folder) for folder in writable):
            raise Failure(f"{step} is a link that code could have made, so it is not followed.")
        if (links := links + 1) > MOST_LINKS:
            raise Failure(f"{path} leads through too many links.")
        ahead[:0] = step.readlink().parts
    return real


def choose_target(
    path: Path, writable: Sequence[Path], user: User, *, force: bool
) -> tuple[Path, bool]:
    """Where `path` really is, and whether what is there may be replaced."""
    real = resolve_trusted_links(path, writable)
    exists = os.path.lexists(real)
    if exists and not force and not confirm(user, f"Replace {real}?"):
        raise Failure(f"{real} exists, and is left as it is. --force replaces it.")
    return real, exists


@contextmanager
def open_real_folder(real: Path, *, create: bool = False) -> Iterator[int]:
    """Fails if any part of `real` has become a link since it was resolved."""
    folder = os.open("/", PASSAGE_FLAGS)
    try:
        for part in real.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            folder, outer = os.open(part, PASSAGE_FLAGS, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def write_file(real: Path, data: bytes, *, replace: bool) -> None:
    with _drafted(real) as (parent, draft):
        _create(parent, draft, data, 0o666)
        present = _status(parent, real, replace)
        if present and not stat.S_ISREG(present.st_mode):
            raise Failure(f"{real} is not an ordinary file, and is left as it is.")
        os.rename(draft, real.name, src_dir_fd=parent, dst_dir_fd=parent)


def write_folder(
    real: Path, contents: Mapping[str, bytes], executable: set[str], *, replace: bool
) -> None:
    with _drafted(real) as (parent, draft):
        for name, data in contents.items():
            file = real.with_name(draft) / name
            with open_real_folder(file.parent, create=True) as folder:
                _create(folder, file.name, data, 0o777 if name in executable else 0o666)
        with _drafted(real) as (_, old):
            if _status(parent, real, replace):
                os.rename(real.name, old, src_dir_fd=parent, dst_dir_fd=parent)
            os.rename(draft, real.name, src_dir_fd=parent, dst_dir_fd=parent)


def holds_only(real: Path, names: Iterable[str]) -> bool:
    """Whether replacing this folder would lose no file but those of these names."""
    expected = {real / name for name in names}
    files = (path for path in real.rglob("*") if not path.is_dir() or path.is_symlink())
    others = (path for path in files if path not in expected and path.suffix != ".pyc")
    return not (os.path.isfile(real) or any(others))


def remove_all(paths: Iterable[Path]) -> None:
    for path in list(paths):
        try:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise Failure(f"Cannot delete {error.filename}: {error.strerror}.") from None


@contextmanager
def _drafted(real: Path) -> Iterator[tuple[int, str]]:
    """A spare name beside `real`. Whatever has that name at the end is removed."""
    draft = _draft_name()
    try:
        with open_real_folder(real.parent, create=True) as parent:
            try:
                yield parent, draft
            finally:
                shutil.rmtree(draft, ignore_errors=True, dir_fd=parent)
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=parent)
    except OSError as error:
        raise Failure(f"Cannot write {real}: {error.strerror}.") from None


def _status(parent: int, real: Path, replace: bool) -> os.stat_result | None:
    try:
        status = os.lstat(real.name, dir_fd=parent)
    except FileNotFoundError:
        return None
    if not replace:
        raise Failure(f"{real} exists, and is left as it is.")
    return status


def _create(folder: int, name: str, data: bytes, mode: int) -> None:
    with open(
        os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb"
    ) as out:
        out.write(data)


def _draft_name() -> str:
    return DRAFT_PREFIX + os.urandom(6).hex()
