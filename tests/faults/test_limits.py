"""Input past a stated limit is refused, by a host whose memory is capped."""

import subprocess

import pytest
from support.cells import run, value
from support.command import AGENT_REPL

from agent_repl import Agent
from agent_repl.agent.cells import CODE_LIMIT
from agent_repl.attachments import Attachment
from agent_repl.errors import Failure
from agent_repl.keys.admission import MESSAGE_LIMIT

FLOOD = """
import os, stat
for descriptor in range(3, 1024):
    try:
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            while True:
                os.write(descriptor, b"x" * 2**20)
    except OSError:
        pass
"""


def capped(*arguments, input="/dev/null"):
    script = f'ulimit -S -d 400000; "$@" < {input}'
    command = ["bash", "-c", script, "-", AGENT_REPL, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_endless_piped_input_is_refused(server):
    done = capped(*server.flags, "-p", "Read this", input="<(yes)")
    assert (done.returncode, server.requests) == (1, [])
    assert "over the limit of 1 GB" in done.stderr


def test_an_endless_cell_is_refused():
    done = capped("eval", "-", input="<(yes 'pass')")
    assert done.returncode == 1
    assert f"at most {CODE_LIMIT:,} characters" in done.stderr


def test_endless_output_is_cut():
    done = capped("--json", "--timeout", "2", "eval", "while True: print('x' * 10**6)")
    assert done.returncode == 3
    assert len(done.stdout) < 80_000


def test_an_endless_kernel_message_is_refused():
    done = capped("eval", FLOOD)
    assert done.returncode == 1
    assert "over 32 MB" in done.stderr


def test_a_long_message_or_attachment_is_refused_and_the_next_turn_works(server):
    server.add("Hello.")
    with Agent(**server.options) as agent:
        with pytest.raises(Failure, match="over the limit"):
            agent.ask("x" * (MESSAGE_LIMIT + 1))
        with pytest.raises(Failure, match="over the limit"):
            Attachment.read("/dev/zero")
        assert agent.ask("Hi") == "Hello."


def test_a_huge_value_is_cut_and_keeps_the_namespace():
    with Agent() as agent:
        result = run(agent, "big = 'x' * 10**8\nbig")
        assert (result.error, len(result.value or "") < 25_000) == (None, True)
        assert value(agent, "len(big)") == "100000000"
