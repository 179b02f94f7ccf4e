"""Tells the changes to `.git/config` that cannot make git run a program, such as `git init`'s."""

import re

SECTION = rb'\[(\w+)(?: "[^"\\]*")?\]'
HARMLESS = {
    b"core": rb"(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks"
    rb"|precomposeunicode|autocrlf) = \w+",
    b"commit": rb"gpgsign = false",
    b"init": rb"defaultBranch = [\w./-]+",
    b"pull": rb"rebase = \w+",
    b"user": rb"(?:name|email) = [^\\\r]*",
    b"branch": rb"(?:remote = [\w-]+|(?:merge|vscode-merge-base) = [\w./-]+)",
    b"remote": rb"fetch = [\w./*+:-]+",
}
# In an older repository, an address diverts pushes.
FIRST_ADDRESS = rb"url = (?:https?://|/|git@\w)[\w./:~-]+"


def is_harmless(before: bytes | None, after: bytes) -> bool:
    if b"\\\n" in after.replace(b"\r", b""):  # a continued line changes what the next one means
        return False
    return _risky(before or b"", is_new=False) == _risky(after, is_new=before is None)


def _risky(config: bytes, *, is_new: bool) -> list[tuple[bytes, bytes]]:
    risky = []
    section = kind = b""
    for line in filter(None, map(bytes.strip, config.split(b"\n"))):
        if line.startswith(b"["):
            header = re.fullmatch(SECTION, line)
            section, kind = line, header[1] if header else b""
            harmless = bool(header)
        elif is_new and kind == b"remote" and re.fullmatch(FIRST_ADDRESS, line):
            harmless = True
        else:
            harmless = kind in HARMLESS and bool(re.fullmatch(HARMLESS[kind], line))
        if not harmless:
            risky.append((section, line))
    return risky
