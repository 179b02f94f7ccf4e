"""The folders that one of the user's own programs needs, such as those of nvm, rustup or pyenv."""

import os
from pathlib import Path

# A program in one of these picks a version, and runs it from the folder above.
SHIM_FOLDERS = ("shims", ".volta/bin", ".bun/bin")
# These hold the files of many programs, or credentials.
SHARED_PREFIXES = ("", ".local", ".cargo", ".config", "go")
LONGEST_FIRST_LINE = 256


def folders_for(program: str) -> list[Path]:
    """What code must be able to read to run it, as the user spells those folders."""
    home, named, real = Path.home(), Path(program), Path(os.path.realpath(program))
    folders = [_installation(path, home) for path in (named, real, *_interpreter(real))]
    if (named.parent / "rustup").exists():
        folders.append(Path(os.environ.get("RUSTUP_HOME") or Path.home() / ".rustup"))
    found = [folder for folder in dict.fromkeys(folders) if folder.exists()]
    return [it for it in found if not any(other in it.parents for other in found)]


def _installation(program: Path, home: Path) -> Path:
    folder = program.parent
    if folder in (home, *home.parents):
        return program
    if any(map(folder.match, SHIM_FOLDERS)):
        return folder.parent
    shared = {*home.parents, Path("/opt"), *(home / name for name in SHARED_PREFIXES)}
    prefix = folder.parent
    has_parts = any((prefix / name).is_dir() for name in ("lib", "libexec", "share", "include"))
    return (
        prefix if folder.name in ("bin", "sbin") and has_parts and prefix not in shared else folder
    )


def _interpreter(script: Path) -> list[Path]:
    """The program that a script names on its first line, and the file that this leads to."""
    try:
        with script.open("rb") as file:
            line = file.readline(LONGEST_FIRST_LINE)
    except OSError:
        return []
    words = os.fsdecode(line[2:]).split() if line.startswith(b"#!") and b"\0" not in line else []
    paths = [
        path for word in words[:1] if word[0] == "/" for path in (word, os.path.realpath(word))
    ]
    return list(map(Path, paths))
