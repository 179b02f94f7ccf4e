import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.cells import run, value
from support.command import AGENT_REPL, agent_repl
from support.sandboxes import require
from support.web_server import WebServer

from agent_repl import Agent
from agent_repl.errors import Failure
from agent_repl.kernel.confine import Plan, seatbelt
from agent_repl.sandbox import bubblewrap, launch
from agent_repl.sandbox.grants import Grants
from agent_repl.sandbox.launch import BOOT
from agent_repl.sandbox.preparation import plan
from agent_repl.settings import load_settings

NO_LANDLOCK = 'rule("landlock_create_ruleset", FAIL_WITH + 38)'
ALREADY_SUPERVISED = 'rule("seccomp", FAIL_WITH + 16, has(1, NEW_LISTENER))'
NO_NAMESPACES = 'rule("clone unshare", FAIL_WITH + 1, has(0, 0x20000))'


def on_a_host_with(rules, *arguments):
    """Runs the command under a filter that takes a feature of Linux away."""
    wrapper = f"""
import os, sys
from agent_repl.kernel.confine import linux
from agent_repl.kernel.confine.seccomp import *
linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
install([{", ".join(rules)}])
os.execv(sys.argv[1], sys.argv[1:])"""
    command = [sys.executable, "-c", wrapper, AGENT_REPL, *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


@pytest.fixture
def fake_bubblewrap(tmp_path, monkeypatch):
    def install(script):
        program = tmp_path / "bwrap"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(bubblewrap, "PLACES", (str(program),))

    return install


def test_auto_prefers_bubblewrap():
    require("bubblewrap")
    with Agent() as agent:
        assert agent.session.kernel.ready().kind == "bubblewrap"


def test_without_bubblewrap_auto_takes_landlock(monkeypatch):
    require("landlock")
    monkeypatch.setattr(bubblewrap, "PLACES", ())
    with Agent() as agent:
        assert value(agent, "1 + 1") == "2"
        assert agent.session.kernel.ready().kind == "landlock"


def test_without_namespaces_auto_takes_landlock():
    require("landlock")
    report = on_a_host_with([NO_NAMESPACES], "doctor")
    assert "Sandbox: landlock" in report.stdout
    assert "Passed over bubblewrap" in report.stdout


def test_a_sandbox_that_lets_files_out_fails_its_probe(monkeypatch):
    require("bubblewrap")
    real = bubblewrap.command

    def leaky(grants, pinned, **_mounts):
        return [*real(grants, pinned)[:-3], "--bind", grants.home, grants.home, "--"]

    monkeypatch.setattr(bubblewrap, "command", leaky)
    with Agent(sandbox="bubblewrap") as agent, pytest.raises(Failure, match="a file outside"):
        agent.session.kernel.ready()


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_symlink_planted_during_the_start_is_not_mounted(moment, workspace, outside, monkeypatch):
    require("bubblewrap")
    (workspace / ".venv").mkdir()
    real = bubblewrap.command

    def plant():
        (workspace / ".venv").rmdir()
        (workspace / ".venv").symlink_to(outside)

    def raced(grants, pinned, **_mounts):
        if moment == "before":
            plant()
            return real(grants, pinned, read_only=True)
        words = real(grants, pinned, read_only=True)
        plant()
        return words

    monkeypatch.setattr(bubblewrap, "command", raced)
    with Agent(sandbox="bubblewrap") as agent, pytest.raises(Failure, match="does not start"):
        agent.session.kernel.ready()


def test_a_named_sandbox_has_no_fallback(fake_bubblewrap):
    fake_bubblewrap("echo no room >&2; exit 1")
    with Agent(sandbox="bubblewrap") as agent, pytest.raises(Failure, match="start: no room"):
        agent.session.kernel.ready()


def test_with_no_sandbox_no_code_runs(workspace):
    require("container")
    done = on_a_host_with([NO_NAMESPACES, NO_LANDLOCK], "eval", "open('ran', 'w')")
    assert done.returncode == 1
    assert "no Landlock" in done.stderr
    assert "--sandbox restricted" in done.stderr
    assert not (workspace / "ran").exists()


def test_the_image_falls_back_on_container_and_says_so(monkeypatch):
    require("container")
    monkeypatch.setenv("AGENT_REPL_IMAGE", "1")
    done = on_a_host_with([NO_LANDLOCK], "eval", "1 + 1")
    assert done.stdout == "2\n"
    assert "last-resort sandbox, container" in done.stderr


def test_bubblewrap_works_under_another_supervisor():
    require("bubblewrap")
    assert "Sandbox: bubblewrap" in on_a_host_with([ALREADY_SUPERVISED], "doctor").stdout
    Path(".envrc").touch()  # with no warden to hold a change, a mount must stop it
    assert "Read-only" in on_a_host_with([ALREADY_SUPERVISED], "eval", "open('.envrc', 'w')").stderr
    refused = on_a_host_with([ALREADY_SUPERVISED], "--sandbox", "landlock", "eval", "1")
    assert refused.returncode == 1


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        ("bubblewrap", ALREADY_SUPERVISED),
        ("landlock", 'rule("pidfd_getfd process_vm_writev", FAIL_WITH + 1)'),
        ("container", 'rule("pidfd_getfd process_vm_readv process_vm_writev", FAIL_WITH + 1)'),
    ],
    ids=["under another supervisor", "landlock in a container", "container"],
)
def test_the_network_works_on_a_strict_host(kind, rule):
    code = """
import http.server, subprocess, sys, threading, urllib.request
own = http.server.HTTPServer(("localhost", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=own.serve_forever, daemon=True).start()
get = "import urllib.request; print(urllib.request.urlopen('{}').status)"
exec(get.format(f"http://localhost:{own.server_port}"))
_ = subprocess.run([sys.executable, "-c", get.format(url)])"""
    with WebServer() as web:
        options = ["--sandbox", require(kind), "--allow-host", web.host]
        done = on_a_host_with([rule], *options, "eval", f"url = {web.url!r}{code}")
    assert done.stdout.splitlines().count("200") == 2, done.stderr


def test_a_host_on_which_files_cannot_be_watched_says_so():
    code = "import ctypes; c = ctypes.CDLL(None); c.inotify_add_watch(c.inotify_init(), b'.', 2)"
    rule = 'rule("pidfd_getfd", FAIL_WITH + 1)'  # as in Docker
    done = on_a_host_with([rule], "--sandbox", require("landlock"), "eval", code)
    assert "cannot watch files" in done.stdout + done.stderr


def test_a_kernel_outlives_the_thread_that_started_it(agent):
    thread = threading.Thread(target=agent.session.kernel.ready)
    thread.start()
    thread.join()
    assert value(agent, "1") == "1"


@pytest.mark.parametrize("same", [True, False])
def test_an_early_kernel_is_used_only_with_the_same_settings(same, outside):
    process = launch.launch_early(allow_read=[] if same else [outside])
    with Agent() as agent:
        agent.session.kernel.adopt(process, agent.settings)
        assert run(agent, f"open('{outside}/secret.txt')").status == "error"
        assert (agent.session.kernel.ready() is process) == process.alive() == same


def test_kernels_leave_no_descriptors(agent):
    def count():
        agent.session.kernel.ready()
        agent.session.kernel.stop()
        return len(os.listdir("/dev/fd"))

    assert count() >= count()


def test_a_crash_is_named(agent):
    assert "signal 11" in run(agent, "import ctypes; ctypes.string_at(0)").error


def test_a_workspace_with_an_odd_name(start, tmp_path):
    folder = tmp_path / '-a "b" \\ é\n;$x'
    folder.mkdir()
    value(start(workspace=folder), "import os; open('f', 'w'); os.chmod('f', 0o600)")
    assert (folder / "f").exists()


def test_an_agent_installed_behind_a_symlink(kind, tmp_path):
    """As where /home leads to /var/home."""
    (tmp_path / "user/link").symlink_to(Path(sys.prefix).parent)
    python = tmp_path / "user/link" / Path(sys.executable).relative_to(Path(sys.prefix).parent)
    code = (
        "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import rich']).returncode"
    )
    command = [python, AGENT_REPL, "--sandbox", kind, "eval", code]
    environment = os.environ | {"HOME": str(tmp_path / "user/link")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout == "0\n", done.stderr


def test_a_granted_folder_swapped_for_a_symlink_during_the_start(
    kind, tmp_path, outside, monkeypatch
):
    given = tmp_path / "given"
    given.mkdir()

    def raced(*arguments, **keywords):
        grants = Grants(*arguments, **keywords)
        given.rmdir()
        given.symlink_to(outside)
        return grants

    monkeypatch.setattr(launch, "Grants", raced)
    monkeypatch.setattr(Grants, "replaced", lambda _: None)
    with Agent(sandbox=kind, allow_read=[given]) as agent:
        if kind == "bubblewrap":
            with pytest.raises(Failure, match="was replaced"):
                agent.session.kernel.ready()
        else:
            assert "PermissionError" in run(agent, f"open('{outside}/secret.txt')").error


def test_a_granted_file_that_an_editor_replaced_is_read_afresh(start, outside):
    file = outside / "secret.txt"
    agent = start(allow_read=[file])
    assert value(agent, f"open('{file}').read()") == "'secret'"
    (outside / "draft").write_text("newer")
    (outside / "draft").replace(file)
    assert value(agent, f"open('{file}').read()") == "'newer'"


def test_a_missing_granted_path_is_reported(tmp_path):
    done = agent_repl("--allow-read", tmp_path / "typo", "eval", "1")
    assert f"{tmp_path}/typo: it does not exist" in done.stderr


@pytest.mark.parametrize(
    ("column", "header"),
    [(0, "x86_64-linux-gnu/asm/unistd_64.h"), (1, "asm-generic/unistd.h")],
)
def test_system_call_numbers_match_the_headers(column, header):
    require("container")
    from agent_repl.kernel.confine.syscalls import TABLE

    path = Path("/usr/include", header)
    if not path.exists():
        pytest.skip("needs the Linux headers")
    known = dict(re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", path.read_text()))
    known.setdefault("fchmodat2", 452)
    assert {name: row[column] for name, row in TABLE.items()} == {
        name: int(known.get(name, -1)) for name in TABLE
    }


def test_the_seatbelt_profile_hides_the_home_and_quotes_paths(tmp_path, home):
    folder = tmp_path / 'a") (allow default) ("'
    (folder / ".git/hooks").mkdir(parents=True)
    settings = load_settings(allow_read=[tmp_path])
    given = Plan()
    vars(given).update(plan("seatbelt", settings, Grants(settings, folder)))
    profile = seatbelt.profile(given)
    bare = re.sub(r'"(\\.|[^"\\])*"', "", profile)
    assert "allow default" not in bare
    assert bare.count("(") == bare.count(")")
    lines = profile.splitlines()

    def place(verdict, path):
        return next(
            number
            for number, line in enumerate(lines)
            if line.startswith(f"({verdict}") and line.endswith(f'{path}"))')
        )

    assert place("allow", tmp_path) < place("deny", home) < place("allow", home / "skills")
    assert place("deny file-write*", ".git/hooks") > place("allow file-write*", '(\\"')


def test_what_python_says_as_it_starts_is_not_a_cells_output(kind, monkeypatch):
    monkeypatch.setattr("agent_repl.sandbox.launch.BOOT", f"print('noise', flush=True); {BOOT}")
    with Agent(sandbox=kind) as agent:
        result = run(agent, "print('mine')")
    assert (result.output, result.notes) == ("mine\n", [])
