"""What code reads in every project, in order to run: the system's programs and Python."""

import os
import sys

from agent_repl.kernel.confine import within
from agent_repl.kernel.confine.protected import VENV
from agent_repl.sandbox.workspace import PACKAGE, libraries
from agent_repl.settings import Settings

PROGRAMS = """
    /usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /sys/devices/system/cpu
    /var/cache/fontconfig /var/lib/ghostscript /var/lib/libreoffice /var/lib/texmf
    /var/spool/libreoffice /opt/pyca/cryptography/openssl
"""
MAC_PROGRAMS = """
    /usr /bin /sbin /System/Library /System/Volumes/Preboot/Cryptexes /Library/Apple /Library/Fonts
    /Library/Frameworks /Library/Developer/CommandLineTools /private/var/db/timezone
    /opt/homebrew/bin /opt/homebrew/lib /opt/homebrew/opt /opt/homebrew/Cellar /opt/homebrew/share
    /private/var/db/dyld /private/var/select /private/etc/hosts
"""
# Not all of /etc, which also holds passwords and private keys.
CONFIGURATION = """
    alternatives ca-certificates crypto-policies fonts group ld.so.cache localtime mime.types
    nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs pki/tls/openssl.cnf protocols
    services ssl/cert.pem ssl/certs ssl/openssl.cnf timezone magic apache2/mime.types
    httpd/conf/mime.types debian_version chromium chromium.d libreoffice ghostscript groff texmf
    ld.so.conf ld.so.conf.d locale.alias lsb-release papersize shells terminfo perl R sgml xml
    manpath.config maven/m2.conf maven/logging
"""
VERSIONED_CONFIGURATION = ("java", "ImageMagick", "python3")
# Not the whole of a prefix, which can be a folder of the user's such as ~/.local.
PYTHON_PARTS = "bin lib lib64 include ssl share/zoneinfo pyvenv.cfg Python Resources"
MOST_LINKS = 40


def system_paths() -> list[str]:
    mac = sys.platform == "darwin"
    etc = "/private/etc/" if mac else "/etc/"
    prefixes = {sys.prefix, sys.base_prefix}
    prefixes |= {os.path.realpath(prefix) for prefix in prefixes}
    python = [f"{prefix}/{part}" for prefix in prefixes for part in PYTHON_PARTS.split()]
    python += map(os.path.dirname, _chain(sys.executable))
    return [
        *(MAC_PROGRAMS if mac else PROGRAMS).split(),
        *(etc + name for name in CONFIGURATION.split()),
        *(etc + name for name in _names(etc) if name.startswith(VERSIONED_CONFIGURATION)),
        *outermost([*python, *libraries(), str(PACKAGE)]),
    ]


def project_python(tops: list[str], settings: Settings) -> tuple[list[str], list[str]]:
    """The Python behind the workspace's `.venv`, and the links that lead to it.

    Code may have made those links, so they count only if they end in a real installation.
    """
    program = next(filter(os.path.lexists, (f"{top}/{VENV}/bin/python" for top in tops)), "/")
    prefix = os.path.dirname(os.path.dirname(os.path.realpath(program)))
    versions = [name for name in _names(f"{prefix}/lib") if name.startswith("python")]
    is_python = any(os.path.isfile(f"{prefix}/lib/{name}/os.py") for name in versions)
    if not is_python or settings.sandbox == "restricted" or within(prefix, str(settings.home)):
        return [], []
    parts = (os.path.join(prefix, part) for part in PYTHON_PARTS.split())
    return [path for path in parts if os.path.realpath(path) == path], _chain(program)


def _chain(program: str) -> list[str]:
    """A program and every link on the way from it to the real file."""
    chain = [program]
    while os.path.islink(program) and len(chain) < MOST_LINKS:
        program = os.path.normpath(os.path.join(os.path.dirname(program), os.readlink(program)))
        chain.append(program)
    return chain


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def outermost(paths: list[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths, key=len):
        if not within(path, *kept):
            kept.append(path)
    return kept
