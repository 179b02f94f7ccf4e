"""Gives the system's scheduler one entry for a home, which looks each minute for what is due.

The entry holds no routine's code or times, and no other entry is ever changed.
"""

import hashlib
import os
import plistlib
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from agent_repl.agent.routines.saved import scheduler_command
from agent_repl.errors import Failure
from agent_repl.sandbox.workspace import in_image

PATIENCE = 30
BY_HAND = "Have a scheduler call `agent-repl schedule run` each minute."


def choose(setting: str) -> str:
    if setting != "auto":
        return setting
    if sys.platform == "darwin":
        return "launchd"
    if in_image():
        return "none"
    with suppress(Failure):
        _run("systemctl", "--user", "show-environment")
        return "systemd"
    return "cron" if shutil.which("crontab") else "none"


def install(scheduler: str, home: Path) -> str:
    """Return what the user should know, if anything."""
    name, command = entry_name(home), scheduler_command(home)
    if scheduler == "none":
        return f"No scheduler is set up to start it. {BY_HAND}"
    if not "".join(command).isprintable():
        raise Failure("The path of the home or of Python has a character that is not printable.")
    if scheduler == "cron":
        _change_crontab(name, cron_line(name, command))
        return "" if _cron_is_running() else "Cron does not seem to be running: start it."
    files = _files(scheduler, name)
    texts = systemd_units(command) if scheduler == "systemd" else [launchd_job(name, command)]
    changed = False
    try:
        for path, text in zip(files, texts, strict=True):
            if not path.exists() or path.read_text(encoding="utf-8") != text:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8")
                changed = True
    except OSError as error:
        raise Failure(f"Cannot write {error.filename}: {error.strerror}.") from None
    if scheduler == "systemd":
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", "--now", files[1].name)
        return "systemd runs it while you are logged in, or always after `loginctl enable-linger`."
    with suppress(Failure):  # it is not loaded
        _run("launchctl", "bootout" if changed else "print", f"gui/{os.getuid()}/{name}")
        if not changed:
            return ""
    _run("launchctl", "bootstrap", f"gui/{os.getuid()}", str(files[0]))
    return ""


def uninstall(scheduler: str, home: Path) -> None:
    name = entry_name(home)
    if scheduler == "cron":
        _change_crontab(name, "")
    elif scheduler in ("systemd", "launchd"):
        with suppress(Failure):  # it was not loaded
            if scheduler == "systemd":
                _run("systemctl", "--user", "disable", "--now", f"{name}.timer")
            else:
                _run("launchctl", "bootout", f"gui/{os.getuid()}/{name}")
        for path in _files(scheduler, name):
            path.unlink(missing_ok=True)


def entry_name(home: Path) -> str:
    return f"agent-repl-{hashlib.sha256(os.fsencode(home)).hexdigest()[:12]}"


def cron_line(name: str, command: list[str]) -> str:
    """Cron reads the line before the shell does.

    To it `%` is a new line, and some crons halve a pair of backslashes, so each ends its quotes.
    """
    escapes = str.maketrans({"'": "'\\''", "%": "'\\%'", "\\": "\\''"})
    words = (f"'{word.translate(escapes)}'" for word in command)
    return f"* * * * * {' '.join(words)} # {name}"


def with_line(crontab: bytes, name: str, line: str) -> bytes:
    """The crontab with this as the home's only line, or with none. All else stays as it is."""
    mark = f" # {name}".encode()
    lines = crontab.removesuffix(b"\n").split(b"\n") if crontab else []
    kept = [it for it in lines if not it.rstrip().endswith(mark)]
    return b"".join(it + b"\n" for it in kept + [os.fsencode(line)] * bool(line))


def systemd_units(command: list[str]) -> list[str]:
    """The service and its timer. `:` switches off the expansion of `$`."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "%": "%%"})
    # systemd takes no quote or backslash in a program's own path, but does in an argument.
    words = " ".join(f'"{word.translate(escapes)}"' for word in command)
    start = f""":/bin/sh -c 'exec "$@"' sh {words}"""
    unit = "[Unit]\nDescription=Run agent-repl's routines that are due\n\n"
    timer = "[Timer]\nOnCalendar=minutely\nAccuracySec=5s\n\n[Install]\nWantedBy=timers.target\n"
    service = f"[Service]\nType=oneshot\nLogLevelMax=notice\nSyslogLevel=err\nExecStart={start}\n"
    return [unit + service, unit + timer]


def launchd_job(name: str, command: list[str]) -> str:
    """An empty calendar interval is each minute."""
    job = {"Label": name, "ProgramArguments": command, "StartCalendarInterval": {}}
    return plistlib.dumps(job).decode()


def _files(scheduler: str, name: str) -> list[Path]:
    if scheduler == "launchd":
        return [Path.home() / "Library" / "LaunchAgents" / f"{name}.plist"]
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "systemd" / "user"
    return [folder / f"{name}.service", folder / f"{name}.timer"]


def _change_crontab(name: str, line: str) -> None:
    try:
        before = _run("crontab", "-l")
    except Failure as error:
        # After any other error there may be entries, which a new crontab would replace.
        if not any(it in str(error) for it in ("no crontab for", "No such file or directory")):
            raise
        before = b""
    if (after := with_line(before, name, line)) != before:
        _run("crontab", "-", feed=after)


def _cron_is_running() -> bool:
    """True too where other users' processes cannot be seen."""
    for path in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            if b"cron" in path.read_bytes():
                return True
    return not os.path.exists("/proc/1/comm")


def _run(*command: str, feed: bytes = b"") -> bytes:
    english = os.environ | {"LC_ALL": "C"}
    try:
        done = subprocess.run(
            command, input=feed, capture_output=True, env=english, timeout=PATIENCE, cwd="/"
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"Cannot run {command[0]}: {error}.") from None
    if done.returncode:
        raise Failure(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
