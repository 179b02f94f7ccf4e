"""The entries in cron, systemd and launchd. No test touches this machine's own."""

import os
import plistlib
import shutil
import subprocess
import sys

import pytest
from support.command import AGENT_REPL, agent_repl

from agent_repl.agent.routines import schedulers
from agent_repl.agent.routines.saved import SavedRoutines
from agent_repl.errors import Failure

AWKWARD = """it's 100% "a" \\% \\\\ $HOME `id` ;é #"""
OTHERS = b"# caf\xe9\nMAILTO=''\n\n5 4 1 1 * echo 50\\%  # agent-repl-another\r\n"

# Cron gets a spool, a lock and system tables of its own, in a mount namespace that ends with it.
WITH_OWN_CRON = """
set -e
for folder in /var/spool/cron/crontabs /run /etc/cron.d; do mount -t tmpfs none $folder; done
chmod 1730 /var/spool/cron/crontabs
chmod 755 /etc/cron.d
[ ! -e /etc/crontab ] || mount --bind /dev/null /etc/crontab
crontab others
"$1" schedule add "print('50% done', file=open('ran', 'a'))" '* * * * *' --yes
crontab -l > with
cron -f & cron=$!
trap 'kill $cron' EXIT
for _ in $(seq 150); do
    grep -q '"ok"' "$AGENT_REPL_HOME/routines/routines.json" && break
    sleep 1
done
"$1" schedule remove 1
crontab -l > without
"""


def test_only_the_homes_own_line_changes():
    line = schedulers.cron_line("agent-repl-1", ["python", AWKWARD])
    added = schedulers.with_line(OTHERS, "agent-repl-1", line)
    assert added == OTHERS + line.encode() + b"\n"
    assert schedulers.with_line(added, "agent-repl-1", line) == added
    assert schedulers.with_line(added, "agent-repl-1", "") == OTHERS
    assert schedulers.with_line(b"@daily x", "agent-repl-1", "new") == b"@daily x\nnew\n"


def test_a_crontab_that_cannot_be_read_is_not_replaced(tmp_path, monkeypatch):
    program = tmp_path / "crontab"
    program.write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/calls\necho denied >&2\nexit 1')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Failure, match="denied"):
        schedulers.install("cron", tmp_path)
    with pytest.raises(Failure, match="not printable"):
        schedulers.install("cron", tmp_path / "a\n* * * * * b")
    assert (tmp_path / "calls").read_text() == "-l\n"


@pytest.mark.parametrize(
    ("scheduler", "program", "start"),
    [("systemd", "systemctl", "--user enable --now"), ("launchd", "launchctl", "bootstrap gui/")],
)
def test_the_entry_lasts_while_a_routine_is_active(
    tmp_path, monkeypatch, scheduler, program, start
):
    (tmp_path / program).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls')
    (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("AGENT_REPL_SCHEDULER", scheduler)
    for words, has_entry in (("add 1 daily --yes", True), ("pause 1", False), ("resume 1", True)):
        assert agent_repl("schedule", *words.split()).returncode == 0
        assert any((tmp_path / "user").rglob("agent-repl-*")) == has_entry
    assert (tmp_path / "calls").read_text().count(start) == 2


def test_launchd_gets_the_words_as_they_are():
    command = ["python", AWKWARD + "<&>"]
    assert plistlib.loads(schedulers.launchd_job("x", command).encode()) == {
        "Label": "x",
        "ProgramArguments": command,
        "StartCalendarInterval": {},
    }


def test_systemd_gets_the_words_as_they_are():
    service, _timer = schedulers.systemd_units(["/a b/python", '5% "$x" \\'])
    assert service.endswith(""":/bin/sh -c 'exec "$@"' sh "/a b/python" "5%% \\"$x\\" \\\\"\n""")


@pytest.mark.programs
@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(tmp_path):
    paths = [tmp_path / "routines.service", tmp_path / "routines.timer"]
    for path, text in zip(paths, schedulers.systemd_units([sys.executable, AWKWARD]), strict=True):
        path.write_text(text)
    done = subprocess.run(["systemd-analyze", "verify", *paths], capture_output=True, text=True)
    assert done.returncode == 0 and "routines." not in done.stderr, done.stderr


@pytest.mark.programs
@pytest.mark.timeout(300)
def test_a_real_cron_runs_it(tmp_path, workspace):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("it needs root and a mount namespace")
    home, others = tmp_path / AWKWARD, OTHERS.replace(b"\r", b"")
    (workspace / "others").write_bytes(others)
    done = subprocess.run(
        ["unshare", "--mount", "--propagation=private", "sh", "-c", WITH_OWN_CRON, "-", AGENT_REPL],
        env=os.environ | {"AGENT_REPL_HOME": str(home), "AGENT_REPL_SCHEDULER": "cron"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert (workspace / "ran").read_text().startswith("50% done\n")
    assert (workspace / "with").read_bytes().startswith(others + b"* * * * * ")
    assert (workspace / "without").read_bytes() == others
    assert SavedRoutines(home).all() == []
