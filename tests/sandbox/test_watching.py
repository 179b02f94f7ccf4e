"""Dev servers and test runners watch files with inotify, which must show nothing outside."""

import pytest
from support.cells import run, value

WATCHING = """
import ctypes, os, struct
libc = ctypes.CDLL(None, use_errno=True)
OPENED, CLOSED, CREATED, DONT_FOLLOW = 0x20, 0x8, 0x100, 0x2000000
inotify = libc.inotify_init1(os.O_NONBLOCK)
def watch(path, events=CREATED):
    return libc.inotify_add_watch(inotify, os.fsencode(path), events)
def events():
    data, found = os.read(inotify, 2**16), []
    while data:
        number, event, _cookie, size = struct.unpack_from("iIII", data)
        found.append((number, event, data[16 : 16 + size].rstrip(b"\\0").decode()))
        data = data[16 + size :]
    return found
"""


def test_a_watch_sees_the_changes_of_code_and_of_the_user(agent, workspace):
    (workspace / "src").mkdir()
    assert value(agent, WATCHING + "watch('.'), watch(os.path.abspath('src'), CLOSED)") == "(1, 2)"
    (workspace / "src/users").write_text("text")
    code = "open('codes', 'w').close(); events() == [(2, CLOSED, 'users'), (1, CREATED, 'codes')]"
    assert value(agent, code) == "True"


def test_what_code_cannot_read_it_cannot_watch(start, workspace, outside, home):
    (workspace / "link").symlink_to(outside)
    agent = start()
    run(agent, WATCHING)
    paths = [str(outside), "link", "../outside/secret.txt", str(home / "cache/canary"), "missing"]
    assert value(agent, f"{{watch(path) for path in {paths}}}") == "{-1}"
    assert value(agent, "watch('link', CREATED | DONT_FOLLOW)") == "1"
    (outside / "new").touch()
    assert "BlockingIOError" in run(agent, "events()").text()


def test_a_folder_that_is_only_readable_shows_changes_but_not_use(start, kind, outside):
    if kind == "bubblewrap":
        pytest.skip("the warden does not add its watches")
    agent = start(allow_read=[outside])
    assert value(agent, WATCHING + f"watch('{outside}', OPENED | CREATED)") == "1"
    (outside / "secret.txt").read_text()
    (outside / "new").touch()
    assert value(agent, "events() == [(1, CREATED, 'new')]") == "True"
