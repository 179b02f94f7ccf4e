"""Installs wheels into a folder with uv. No package's own code is run for it."""

import csv
import fcntl
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from agent_repl.errors import Failure
from agent_repl.events import Progress

OWN_NAMES = ("agent-repl", "eval-agent-repl")
ARCHIVE_ENDINGS = (".whl", ".zip", ".gz", ".tgz", ".tar", ".bz2", ".xz", ".egg", ".txt", ".toml")
LONGEST_REQUIREMENT = 200
POLL_SECONDS = 0.05


def parse_requirement(text: object) -> Requirement:
    """A name, with any extras and versions. uv would take much else for a file or an option."""
    try:
        if not isinstance(text, str) or len(text) > LONGEST_REQUIREMENT:
            raise InvalidRequirement
        wanted = Requirement(text.strip())
        is_file = wanted.name.lower().endswith(ARCHIVE_ENDINGS)
        is_literal = any(version.operator == "===" for version in wanted.specifier)
        if wanted.url or wanted.marker or is_file or is_literal:
            raise InvalidRequirement
    except InvalidRequirement:
        raise Failure(
            f"{text!r:.{LONGEST_REQUIREMENT}} is not a package's name. Give each as its own "
            "argument, such as 'pandas' or 'pandas>=2', with no URL, path or option."
        ) from None
    wanted.name = canonicalize_name(wanted.name)
    if wanted.name in OWN_NAMES:
        raise Failure(f"{wanted.name} is this program's own name, which is never installed.")
    return wanted


def versions_in(folder: Path) -> dict[str, str]:
    return dict(map(_name_and_version, folder.glob("*.dist-info")))


def install_wheels(
    folder: Path, requirements: Iterable[str], *, cache: Path, stop: Callable[[], bool] = bool
) -> Generator[Progress, None, list[str]]:
    """Return what was added or changed, as `name==version`. Closing the generator ends uv."""
    wanted = [str(parse_requirement(text)) for text in requirements]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        try:
            yield from _wait_for_turn(lock, stop)
            # Naming what is there already keeps a newcomer from breaking its dependencies.
            wanted += versions_in(folder)
            for record in unfinished_in(folder):
                shutil.rmtree(record)
            before = versions_in(folder)
            yield from _run_uv(_command(folder, wanted, cache), stop)
            changed = versions_in(folder).items() - before.items()
        finally:
            os.close(lock)
    except OSError as error:
        raise Failure(f"Cannot install into {folder}: {error.strerror or error}.") from None
    return sorted(f"{name}=={version}" for name, version in changed)


def unfinished_in(folder: Path) -> list[Path]:
    """The records of packages that lack files: uv was killed, and would take them for whole."""
    return [record for record in folder.glob("*.dist-info") if not _is_whole(record)]


def _is_whole(record: Path) -> bool:
    try:
        with open(record / "RECORD", encoding="utf-8", newline="") as file:
            paths = [row[0] for row in csv.reader(file) if row]
    except FileNotFoundError:
        return False
    code = (path for path in paths if path.endswith((".py", ".so", "/METADATA")))
    # A path under NAME.data is moved elsewhere as it is installed.
    return all(os.path.exists(f"{record.parent}/{path}") or ".data/" in path for path in code)


def _name_and_version(record: Path) -> tuple[str, str]:
    name, _, version = record.stem.rpartition("-")
    return canonicalize_name(name), version


def _wait_for_turn(lock: int, stop: Callable[[], bool]) -> Generator[Progress, None, None]:
    while True:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        _check(stop)
        yield Progress(text="Waiting for another installation")
        time.sleep(5 * POLL_SECONDS)


def _command(folder: Path, wanted: list[str], cache: Path) -> list[str]:
    return [
        *(find_uv_bin(), "pip", "install", "--only-binary=:all:", "--compile-bytecode"),
        *("--color=never", "--link-mode=hardlink", "--no-python-downloads"),
        *(f"--python={sys.executable}", f"--target={folder}", f"--cache-dir={cache}", "--"),
        *wanted,
    ]


def _run_uv(command: list[str], stop: Callable[[], bool]) -> Generator[Progress, None, None]:
    yield Progress(text="Looking for packages")
    said = b""
    with subprocess.Popen(
        command,
        bufsize=0,
        cwd="/",  # uv reads settings from the current folder, and code can write in the workspace
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as uv:
        assert uv.stderr
        poller = select.poll()
        poller.register(uv.stderr, select.POLLIN)
        try:
            while True:
                _check(stop)
                if not poller.poll(POLL_SECONDS * 1000):
                    continue
                if not (data := uv.stderr.read(2**16)):
                    break
                said += data
                line = said.rpartition(b"\n")[0].rpartition(b"\n")[2].decode(errors="replace")
                if line.strip().startswith(("Resolved", "Download", "Prepared", "Installed")):
                    yield Progress(text=line.strip())
        except BaseException:
            with suppress(OSError):
                os.killpg(uv.pid, signal.SIGKILL)
            raise
    if uv.returncode:
        lines = said.decode(errors="replace").splitlines()
        why = "\n".join(line for line in lines if not line.startswith("Using "))
        raise Failure(f"The installation failed.\n{why[-2000:]}")


def _check(stop: Callable[[], bool]) -> None:
    if stop():
        raise Failure("The installation was stopped.")
