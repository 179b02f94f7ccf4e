"""Files that the host writes or removes for the user. It follows no link that code could plant."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from agent_repl.errors import Failure
from agent_repl.memory.store import new_id
from agent_repl.user import confirm

if TYPE_CHECKING:
    from agent_repl.agent.session import Session

MOST_LINKS = 40
ENTER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


def resolve_own_links(session: "Session", path: Path) -> Path:
    """The real path, provided that every link on the way lies where code cannot write."""
    writable = [session.workspace, *session.settings.allow_write]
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


def approve(session: "Session", path: Path, *, force: bool) -> tuple[Path, bool]:
    """Where `path` really is, and whether what is there may be replaced."""
    real = resolve_own_links(session, path)
    exists = os.path.lexists(real)
    if exists and not force and not confirm(session.mailbox, f"Replace {real}?"):
        raise Failure(f"{real} exists, and is left as it is. --force replaces it.")
    return real, exists


@contextmanager
def opened_folder(real: Path, *, create: bool = False) -> Iterator[int]:
    """Fails if any part of `real` has become a link since it was resolved."""
    folder = os.open("/", ENTER)
    try:
        for part in real.parts[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            folder, outer = os.open(part, ENTER, dir_fd=folder), folder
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
            with opened_folder(file.parent, create=True) as folder:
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


def remove(paths: Iterable[Path]) -> None:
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
    draft = f".draft-{new_id()}"
    try:
        with opened_folder(real.parent, create=True) as parent:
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
