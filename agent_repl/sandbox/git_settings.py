"""Gives git in the sandbox those of the user's settings on which its results depend.

They are copied into code's own home. None of them runs a program or holds a credential.
"""

import os
import re
import stat
import subprocess
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from agent_repl.errors import Failure
from agent_repl.kernel.confine import within
from agent_repl.keys import Keys
from agent_repl.safe_files import (
    open_file,
    open_folder,
    open_real_folder,
    replace_file,
    resolve_trusted_links,
)
from agent_repl.sandbox.grants import Grants

# A verbose pattern for names in lower case. They mean the same for a user and for a repository.
HARMLESS_GIT_SETTINGS = r"""
    (advice|color|column|feature|i18n|index|pack|rerere|status|stash|grep|checkout|apply|am)\.[\w.]+
    | (user|author|committer)\.(name|email|useconfigonly) | init\.default\w+
    | core\.(filemode|logallrefupdates|ignorecase|symlinks|abbrev|eol|precomposeunicode|autocrlf
        |safecrlf|whitespace|quotepath|commentchar|compression|untrackedcache|longpaths|trustctime
        |preloadindex|sharedrepository)
    | branch\.(autosetupmerge|autosetuprebase|sort) | pull\.(rebase|ff|autostash)
    | rebase\.(autostash|autosquash|updaterefs|rebasemerges|forkpoint|stat)
    | fetch\.(prune|prunetags|all|parallel|recursesubmodules|fsckobjects) | transfer\.fsckobjects
    | push\.(default|autosetupremote|followtags|recursesubmodules) | submodule\.(recurse|fetchjobs)
    | merge\.(ff|conflictstyle|log|renames|renamelimit|renormalize|autostash)
    | diff\.(algorithm|renames|renamelimit|context|noprefix|mnemonicprefix|colormoved|submodule)
    | log\.(date|decorate|follow|abbrevcommit|mailmap) | commit\.(verbose|cleanup) | tag\.sort
    | gc\.(auto|autodetach) | maintenance\.auto | http\.(postbuffer|version)
"""
# Code may not set these for a repository, but gets them as the user has them. A filter that is
# required and missing makes git stop, where it would otherwise commit the unfiltered file.
ONLY_THE_USERS = r"safe\.(directory|barerepository)|protocol\.file\.allow|filter\..+\.required"
PLAIN_ALIAS = (
    r"(status|log|diff|show|branch|checkout|switch|commit|add)( [\w .%-]*)?"  # runs nothing
)
# The settings that name a file, the file's name in git's own folder, and what such a name holds.
FILES = {
    "core.excludesfile": ("ignore", "ignore|exclude"),
    "core.attributesfile": ("attributes", "attributes"),
}
COPY_PREFIX = ".git-users-"
VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
LISTING = ["git", "config", "--list", "--show-scope", "--show-origin", "--null"]
HELPER = '!f() {{ test "$1" != get || printf "username=oauth2\\npassword=%s\\n" "${}"; }}; f'
TOKEN_NAME = r"(?i)git|^gh_|bitbucket|forgejo|codeberg|(^|_)(token|pat)(_\d+)?$"
SECONDS = 5
LARGEST_COPY = 2**24


class GitSettings:
    """The copy of the user's git settings for one project, which follows their changes."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._sources: list[str] = []
        self._state: object = None

    def share(self, grants: Grants) -> list[str]:
        """Bring the copy up to date. Return warnings."""
        if not grants.own_home or self._state == self._look(grants):
            return []
        self._sources = _usual_sources()
        try:
            files = self._copies(grants)
            with open_folder(grants.own_home, "") as home:
                for name, content in files.items():
                    _put(home, name, content)
        except (OSError, subprocess.SubprocessError) as error:
            return [f"git in the sandbox may lack your settings, and your ignore list: {error}."]
        finally:
            self._state = self._look(grants)
        return []

    def _look(self, grants: Grants) -> object:
        return grants, list(self._credentials()), list(map(_changed_at, self._sources))

    def _copies(self, grants: Grants) -> dict[str, bytes]:
        settings: list[tuple[str, str]] = []
        named = {key: (f"{_git_home()}/{name}", True) for key, (name, _) in FILES.items()}
        for scope, origin, key, value in _listing(grants):
            is_users = scope in ("system", "global") and origin.startswith("/")
            self._sources += [origin] * is_users
            if key in FILES:
                path = os.path.join(grants.workspace, os.path.expanduser(value))
                named[key] = path, is_users and _is_out_of_reach(origin, grants)
            elif is_users and _is_shared(key, value):
                is_path = key == "safe.directory"
                settings.append((key, os.path.expanduser(value) if is_path else value))
        files = {}
        for key, (path, is_users) in named.items():
            name, fitting = FILES[key]
            self._sources.append(path)
            real = Path(os.path.realpath(path))
            # Code may have chosen the path, to be given a copy of some other file.
            is_safe = (is_users and _is_out_of_reach(path, grants)) or re.search(fitting, real.name)
            files[COPY_PREFIX + name] = _content(real) if is_safe else b""
            settings.append((key, f"{grants.own_home}/{COPY_PREFIX}{name}"))
        text = os.fsencode("".join(_line(*it) for it in [*settings, *self._credentials()]))
        return files | {".gitconfig": b"# From the user's settings, %x\n" % zlib.crc32(text) + text}

    def _credentials(self) -> Iterator[tuple[str, str]]:
        """Have git log in with the stand-in of a host's token, which the gate then swaps."""
        offered = self._keys.environment()
        for key in self._keys.all():
            if key.name in offered and key.name.isidentifier() and re.search(TOKEN_NAME, key.name):
                for host in key.hosts:
                    for scheme in ("https", "http"):
                        yield f"credential.{scheme}://{host}.helper", HELPER.format(key.name)


def _listing(grants: Grants) -> Iterator[tuple[str, str, str, str]]:
    """Each setting's scope, file, name and value. Listing them runs no other program."""
    variables = {name: it for name, it in os.environ.items() if name in VARIABLES}
    variables["GIT_CONFIG_NOSYSTEM"] = os.environ.get("GIT_CONFIG_NOSYSTEM", "0")
    folders = [it for it in os.get_exec_path() if within(it, *grants.system)]
    variables["PATH"] = os.pathsep.join([*folders, "/usr/bin"])
    for folder in (grants.workspace, "/"):  # the repository's own settings may be damaged
        try:
            done = subprocess.run(
                LISTING, input=b"", capture_output=True, cwd=folder, env=variables, timeout=SECONDS
            )
        except FileNotFoundError:
            return
        if not done.returncode:
            break
    else:
        raise OSError(done.stderr.decode(errors="replace").strip().partition("\n")[0])
    fields = iter(os.fsdecode(done.stdout).split("\0")[:-1])
    for scope, origin, setting in zip(fields, fields, fields, strict=True):
        key, has_value, value = setting.partition("\n")
        yield scope, origin.removeprefix("file:"), key, value if has_value else "true"


def _is_shared(key: str, value: str) -> bool:
    if key.startswith("alias."):
        return bool(re.fullmatch(PLAIN_ALIAS, value))
    return bool(re.fullmatch(f"{HARMLESS_GIT_SETTINGS}|{ONLY_THE_USERS}", key, re.VERBOSE))


def _line(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    middle, _, name = rest.rpartition(".")
    return f"[{section}{f' {quoted(middle)}' if middle else ''}]\n\t{name} = {quoted(value)}\n"


def _git_home() -> str:
    return (os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) + "/git"


def _usual_sources() -> list[str]:
    chosen = (os.environ.get(name) for name in VARIABLES if name.startswith("GIT_"))
    return [os.path.expanduser("~/.gitconfig"), f"{_git_home()}/config", *filter(None, chosen)]


def _is_out_of_reach(path: str, grants: Grants) -> bool:
    with suppress(Failure):
        writable = [Path(folder) for folder in grants.writable]
        return not grants.can_write(resolve_trusted_links(Path(path), writable))
    return False


def _changed_at(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0


def _content(real: Path) -> bytes:
    with suppress(OSError), open_real_folder(real.parent) as at, open_file(at, real.name) as file:
        return os.read(file, min(os.fstat(file).st_size, LARGEST_COPY))
    return b""


def _put(home: int, name: str, content: bytes) -> None:
    """What code has added with `git config --global` stays, until the user's settings change."""
    with suppress(OSError), open_file(home, name) as file:
        present = os.read(file, len(content) + 1)
        is_settings = name == ".gitconfig"
        if present.startswith(content.partition(b"\n")[0]) if is_settings else present == content:
            return
    replace_file(home, name, stat.S_IFREG | 0o600, [content], (-1, -1))
