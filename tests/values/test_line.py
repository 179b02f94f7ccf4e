"""Values go from a real kernel to the store and back."""

import os
import time

import pytest
from support.cells import run, value

from agent_repl import Agent

PRELUDE = """
import os, pickle, signal, socket, time
from agent_repl.kernel import channel, stored
A, B, C = (letter * 24 for letter in 'abc')
def save(names, thing, like=None):
    upload = stored.Upload(names, like)
    pickle.Pickler(upload, 5).dump(thing)
    upload.finish()
def load(name):
    with stored.download(name) as file:
        return pickle.load(file)
"""
A, B, C = (letter * 24 for letter in "abc")


@pytest.fixture
def agent():
    with Agent() as agent:
        value(agent, PRELUDE)
        yield agent


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_small_values_come_back(agent):
    value(agent, "stored.put([(A, b'one', None), (B, b'', A), (C, b'x' * 100_000, None)])")
    read = "[stored.download(name).read() for name in (A, B, C)]"
    assert value(agent, f"{read} == [b'one', b'', b'x' * 100_000]") == "True"
    assert agent.session.values.names().keys() >= {A, B, C}


def test_arrays_of_every_order_come_back_in_another_agent(agent):
    make = """
import numpy
grid = numpy.arange(700_000.0).reshape(700, 1000)
thing = [grid, 'between', numpy.asfortranarray(grid), grid[::2, ::3], bytearray(300_000), b'']
"""
    value(agent, make + "save([A, B], thing)")
    with Agent() as other:
        check = "all(numpy.array_equal(*pair) for pair in zip(load(B), thing, strict=True))"
        assert value(other, PRELUDE + make + check) == "True"
        assert value(other, "load(A)[2].flags.f_contiguous") == "True"


def test_a_missing_value_and_a_damaged_one_are_told_apart(agent, home):
    value(agent, "save([A], os.urandom(3 << 20)); save([B], 'fine')")
    next((home / "values/blocks").iterdir()).write_bytes(b"junk")
    assert "Damaged: The stored value is damaged." in run(agent, "load(A)").text()
    assert "Missing: The value is not in the store." in run(agent, "stored.download(C)").text()
    assert value(agent, "load(B)") == "'fine'"


def test_a_download_waits_for_the_upload_of_a_forked_child(agent):
    code = """
with stored.Upload([A]) as upload:
    if not os.fork():
        time.sleep(0.3)
        pickle.dump('late', upload, 5)
        upload.finish()
        os._exit(0)
load(A)
"""
    assert value(agent, code) == "'late'"


def test_a_process_whose_parent_has_died_can_save(agent):
    code = """
if not os.fork():
    parent = os.getpid()
    if not os.fork():
        while os.getppid() == parent: time.sleep(0.01)
        save([A], 'orphan')
    os._exit(0)
"""
    value(agent, code)
    until(lambda: agent.session.values.has(A))
    assert value(agent, "load(A)") == "'orphan'"


def test_an_upload_goes_on_between_cells_and_shows_progress(agent, workspace):
    code = """
with stored.Upload([A]) as upload:
    if not os.fork():
        upload.write(bytes(2 << 20))
        while not os.path.exists('go'): time.sleep(0.01)
        upload.finish()
        os._exit(0)
"""
    value(agent, code)
    store = agent.session.values
    until(lambda: store.progress() == (1, 2 << 20))
    assert not store.wait(0.01)
    assert not store.has(A)
    (workspace / "go").touch()
    assert store.wait(30)
    assert store.has(A)
    assert store.progress() == (0, 0)


def test_a_kernel_that_dies_in_mid_upload_leaves_nothing(agent, home):
    run(agent, "u = stored.Upload([A]); u.write(os.urandom(9 << 20)); os.kill(os.getpid(), 9)")
    assert agent.session.values.wait(30)
    assert not agent.session.values.has(A)
    assert os.listdir(home / "values/blocks") == os.listdir(home / "values/uploads") == []


def test_an_interrupted_write_cannot_be_finished(agent):
    code = """
def stop(*_): raise KeyboardInterrupt
signal.signal(signal.SIGALRM, stop)
earlier = stored.Upload([B])  # the host takes no data while it waits for this
upload = stored.Upload([A], like=B)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.5)
    upload.write(bytes(50 << 20))
except KeyboardInterrupt:
    earlier.close()
upload.finish()
"""
    assert "StoreError: The line to the store is closed." in run(agent, code).text()
    assert agent.session.values.wait(30)
    assert not agent.session.values.has(A)


def test_a_value_above_the_budget_is_refused_while_it_is_written():
    with Agent(values_mb=2) as agent:
        value(agent, PRELUDE + "signal.signal(signal.SIGPIPE, signal.SIG_DFL)")
        for code in ("stored.Upload([A]).write(bytes(30 << 20))", "save([A], list(range(10**6)))"):
            assert "StoreError: The value is larger than the 2 MB" in run(agent, code).text()
        assert not agent.session.values.has(A)
        assert value(agent, "save([A], 1); load(A)") == "1"


@pytest.mark.parametrize(
    "call",
    [
        "stored.download('../' + A)",
        "stored.download(A + '\\n')",
        "stored.download(A.upper())",
        "stored.Upload([])",
        "stored.Upload([A], like='..')",
        "stored.put([('../' + A, b'x', None)])",
        "stored._Line({'op': 'put', 'values': [[A, -1, None]]}).confirm()",
        "stored._Line({'op': 'delete', 'name': A}).confirm()",
        "stored.download('a' * (3 << 20))",
    ],
)
def test_a_bad_request_is_refused(agent, call):
    assert "StoreError: The request to the store is not valid" in run(agent, call).text()
    assert not agent.session.values.has(A)
