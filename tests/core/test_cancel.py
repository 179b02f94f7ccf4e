"""`Agent.cancel()` and `close()` from another thread, wherever the turn is and whoever runs it."""

import asyncio
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cells import ScriptedUser, run, value
from support.model_server import Reply, Stall, cell, error

from agent_repl import Agent
from agent_repl.errors import Interrupted, UsageError
from agent_repl.events import CellOutput, CellResult, Progress, Retrying, TextDelta, TurnEnded
from agent_repl.memory.format import read_transcript
from agent_repl.workspace.recorder import Recorder

FOR_EVER = "print('started', flush=True)\nwhile True: pass"


@pytest.fixture(params=["main thread", "worker thread"])
def stop(request):
    """Read a turn's events on one thread, and call `action` on another once `reached` is set.

    `reached` may be a kind of event instead. The call then comes when the turn has gone on from it.
    """

    def stop(events, reached, action):
        kind, flag = (reached, threading.Event()) if isinstance(reached, type) else ((), reached)

        def read():
            seen = []
            for event in events:
                seen.append(event)
                if isinstance(event, kind):
                    flag.set()
            return seen

        def act():
            assert flag.wait(60)
            time.sleep(0.05)
            action()

        with ThreadPoolExecutor(2) as pool:
            acting = pool.submit(act)
            seen = read() if request.param == "main thread" else pool.submit(read).result()
            acting.result()
        assert seen[-1] == TurnEnded(outcome="interrupted", message="Interrupted.")
        return seen

    return stop


def statuses(events):
    return [event.status for event in events if isinstance(event, CellResult)]


@pytest.mark.parametrize("where", ["request", "stream", "retry wait"])
def test_in_the_model(server, stop, where):
    reply, reached = {
        "request": (stall := Stall(), stall.reached),
        "stream": (Stall(Reply("Never finished", piece=2), after=3), TextDelta),
        "retry wait": (error(429, "Wait.", {"Retry-After": "110"}), Retrying),
    }[where]
    server.add(reply, "Next.")
    with Agent(**server.options) as agent:
        seen = stop(agent.turn("Go."), reached, agent.cancel)
        assert sum(isinstance(event, Retrying) for event in seen) == (where == "retry wait")
        assert agent.ask("Again.") == "Next."
    assert len(server.requests) == 2


class SilentUser:
    def __init__(self):
        self.asked, self.leaving = threading.Event(), threading.Event()

    def ask(self, _question):
        self.asked.set()
        self.leaving.wait()
        return "yes"


@pytest.mark.parametrize(
    ("code", "approve"),
    [("1", True), ("ask_key('MY_KEY', 'example.com')", False), ("open('.envrc', 'w')", False)],
    ids=["before the cell", "in the cell", "after the cell"],
)
def test_in_a_question(server, stop, workspace, code, approve):
    server.add(cell(code), "Next.")
    user = SilentUser()
    with Agent(**server.options, user=user, approve=approve) as agent:
        stop(agent.turn("Go."), user.asked, agent.cancel)
        user.leaving.set()  # the late answer counts for nothing
        assert agent.ask("Again.") == "Next."
    assert not (workspace / ".envrc").exists()
    assert server.rejected == []


def test_in_a_checkpoint(stop, workspace, monkeypatch):
    start, allowed = Recorder.__init__, threading.Event()

    def never_ready(recorder, *arguments, **keywords):
        start(recorder, *arguments, **keywords)
        wait = recorder.ready.wait
        recorder.ready.wait = lambda timeout=None: (
            wait(timeout) and (timeout is None or allowed.wait(timeout))
        )

    monkeypatch.setattr(Recorder, "__init__", never_ready)
    with Agent() as agent:
        stop(agent.eval("open('made', 'w')"), Progress, agent.cancel)
        allowed.set()
        assert value(agent, "1") == "1"
    assert not (workspace / "made").exists()


@pytest.mark.parametrize(
    "code",
    [
        FOR_EVER,
        "import os\nos.system('echo started; sleep 600')",
        f"try:\n    exec({FOR_EVER!r})\nexcept KeyboardInterrupt:\n    pass",
    ],
    ids=["a loop", "a program whose end raises nothing", "a cell that catches it"],
)
def test_in_a_cell(stop, code):
    with Agent() as agent:
        value(agent, "kept = 1")
        assert statuses(stop(agent.eval(code), CellOutput, agent.cancel)) == ["interrupted"]
        assert value(agent, "kept") == "1"


@pytest.mark.parametrize("code", ["plain()", "starts_threads()", "asynchronous()", "llm('Hello?')"])
def test_in_a_host_function(server, stop, code):
    server.add(stall := Stall())

    def plain():
        stall.reached.set()
        while True:
            time.sleep(0.01)

    def starts_threads():
        stall.reached.set()
        while True:
            threading.Thread(target=int).start()
            time.sleep(0.0001)

    async def asynchronous():
        stall.reached.set()
        await asyncio.sleep(600)

    with Agent(**server.options, tools=[plain, starts_threads, asynchronous]) as agent:
        value(agent, "kept = 1")
        assert statuses(stop(agent.eval(code), stall.reached, agent.cancel)) == ["interrupted"]
        assert value(agent, "kept") == "1"


@pytest.mark.parametrize("on_main_thread", [True, False])
def test_at_any_moment_the_turn_ends_whole_and_nothing_is_raised(server, on_main_thread):
    def reply(request):
        last = request.messages[-1]
        is_answer = last["role"] == "tool" or last["content"] == "Hello?"
        return Reply("Done.", piece=1) if is_answer else cell("print(echo(1), llm('Hello?'))", "2")

    def echo(number):
        time.sleep(0.001)
        return number

    def turns():
        chance, outcomes = random.Random(1), set()
        agent.ask("Go.")
        began = time.monotonic()
        agent.ask("Go.")
        usual = time.monotonic() - began
        for _ in range(600 if os.environ.get("AGENT_REPL_TEST_LONG") else 30):
            events = agent.turn("Go.")
            timer = threading.Timer(chance.uniform(0, usual), agent.cancel)
            timer.start()
            outcomes.add(list(events)[-1].outcome)
            timer.join()
            assert not agent.session.transcript.turn_is_open()
        return outcomes

    server.default = reply
    user = ScriptedUser(*["yes"] * 2000)
    with (
        Agent(**server.options, tools=[echo], user=user, approve=True) as agent,
        ThreadPoolExecutor(1) as pool,
    ):
        value(agent, "kept = 1")
        outcomes = turns() if on_main_thread else pool.submit(turns).result()
        assert outcomes - {"done"} == {"interrupted"}
        assert value(agent, "kept") == "1"
        assert agent.ask("Go.") == "Done."
    assert server.rejected == []


def test_a_function_on_a_worker_thread_that_loses_the_exception_gets_it_again():
    def stubborn():
        try:
            threading.Timer(0.05, agent.cancel).start()
            while True:
                time.sleep(0.01)
        except KeyboardInterrupt:
            while True:
                time.sleep(0.01)

    with Agent(tools=[stubborn]) as agent, ThreadPoolExecutor(1) as pool:
        assert pool.submit(run, agent, "stubborn()").result().status == "interrupted"


def test_a_function_blocked_on_the_main_thread_is_woken_without_the_programs_own_handler():
    heard = []

    def block():
        threading.Timer(0.05, agent.cancel).start()
        time.sleep(600)

    usual = signal.signal(signal.SIGINT, lambda number, _frame: heard.append(number))
    try:
        with Agent(tools=[block]) as agent:
            assert run(agent, "block()").status == "interrupted"
    finally:
        signal.signal(signal.SIGINT, usual)
    assert heard == []


def test_it_reaches_a_turn_not_yet_read_but_no_later_one():
    with Agent() as agent:
        agent.cancel()
        assert value(agent, "count = 0; count") == "0"
        events = agent.eval("count += 1")
        agent.cancel()
        assert list(events)[-1].outcome == "interrupted"
        assert value(agent, "count") == "0"


def test_dropping_one_turn_does_not_cancel_the_one_that_replaces_it():
    with Agent() as agent:
        events = agent.eval(FOR_EVER)
        next(event for event in events if isinstance(event, CellOutput))
        events = agent.eval("1")
        assert statuses(events) == ["ok"]


@pytest.mark.parametrize("raised", [Interrupted, KeyboardInterrupt])
def test_ask_raises_keyboard_interrupt_only_for_ctrl_c(server, raised):
    def stop_it():
        (agent.cancel if raised is Interrupted else lambda: signal.raise_signal(signal.SIGINT))()

    server.add(cell("stop_it()"))
    with Agent(**server.options, tools=[stop_it]) as agent, pytest.raises(raised):
        agent.ask("Go.")
    assert len(server.requests) == 1


def test_closing_in_mid_cell_records_it_as_interrupted_and_asks_nothing(stop, workspace):
    agent = Agent(user=(user := ScriptedUser("yes")))
    seen = stop(agent.eval(f"open('.envrc', 'w').close()\n{FOR_EVER}"), CellOutput, agent.close)
    records = read_transcript(agent.session.transcript.path).records
    assert statuses(seen) == statuses(records) == ["interrupted"]
    assert records[-1] == seen[-1]
    assert (user.questions, (workspace / ".envrc").exists()) == ([], False)
    with pytest.raises(UsageError, match="closed"):
        run(agent, "1")


def test_closing_ends_a_turn_that_nobody_is_reading():
    with Agent() as agent:
        process = agent.session.kernel.ready()
        events = agent.eval(FOR_EVER)
        next(event for event in events if isinstance(event, CellOutput))
    assert not process.alive()
    assert statuses(read_transcript(agent.session.transcript.path).records) == ["interrupted"]
    assert list(events)[-1].outcome == "interrupted"


def test_a_host_function_can_close_its_own_agent():
    def leave():
        agent.close()

    agent = Agent(tools=[leave])
    process = agent.session.kernel.ready()
    assert run(agent, "leave()").status == "interrupted"
    assert not process.alive()


def test_a_cell_whose_kernel_the_host_killed_is_not_ok():
    with Agent() as agent:
        events = agent.eval(FOR_EVER)
        next(event for event in events if isinstance(event, CellOutput))
        agent.session.kernel.stop()
        assert statuses(events) == ["crashed"]
        assert value(agent, "1") == "1"
