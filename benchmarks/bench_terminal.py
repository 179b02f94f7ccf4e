"""The REPL in a pseudo-terminal: launch, typing while it loads, rendering, pasting and Ctrl-C."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from functools import partial
from statistics import median

import pexpect
from support.model_server import ModelServer, Reply, Stall, cell

from agent_repl import Agent
from agent_repl.events import AssistantMessage, TextDelta, TurnEnded, TurnStarted, UserMessage
from agent_repl.memory.format import encode_lines
from agent_repl.terminal.screen import Screen
from benchmarks import launch
from benchmarks.measure import AGENT_REPL, Row, milliseconds, scratch, side_by_side

LAUNCHES = 9
TARGETS = {"the working editor": 1.2, "the greeting": 1.5}
PROMPT, STATUS = "›", "mock · "
REPLIES = {
    "prose": ("", "A sentence with **bold** words and `code` in it, then more. " * 5 + "\n\n"),
    "one paragraph": ("", "A sentence with **bold** words and `code` in it, then more. "),
    "one list": ("", "- An item with **bold** words and `code` in it\n"),
    "one table": ("| Name | Count |\n|---|--:|\n", "| a row with `code` in it | 12345 |\n"),
    "one code block": ("```python\n", "total = sum(n * 2 for n in range(10))  # twice each\n"),
}


def rows() -> Iterator[Row]:
    with scratch(), ModelServer(check=False) as server:
        yield from _launch(server, "a new conversation", "--new")
        yield from _launch(server, "a continued one")
        yield from _interrupts(server)
        yield from _pastes(server)
        _write_conversation(turns=25_000)
        yield from _launch(server, "100,000 records", targets={})
        yield from _rendering()


@contextmanager
def _spawned(*command: str) -> Iterator[pexpect.spawn]:
    with closing(pexpect.spawn(command[0], list(command[1:]), encoding="utf-8")) as process:
        process.delaybeforesend = process.delayafterread = None
        process.ptyproc.delayafterclose = 0.02
        yield process


def _launch(server: ModelServer, case: str, *flags: str, targets: dict = TARGETS) -> Iterator[Row]:
    command = [AGENT_REPL, *server.flags, *flags]
    trials = {
        "bare": partial(launch.to_editor, launch.BARE_PROMPT),
        "the working editor": partial(launch.to_editor, command),
        "the greeting": partial(launch.to_greeting, command),
        "the result of a cell typed at once": partial(launch.to_first_result, command),
        "the request of a message typed at once": partial(launch.to_first_request, command, server),
    }
    times = side_by_side(trials, LAUNCHES)
    yield Row("Launch of a bare prompt_toolkit prompt", bare := times.pop("bare"), "ms")
    for moment, elapsed in times.items():
        yield Row(f"Launch to {moment}, {case}", elapsed, "ms")
        if moment in targets:
            yield Row("  against the bare prompt", elapsed / bare, "×", targets[moment])
    with launch.launched(command) as started:
        started.until(PROMPT)
        waits = []
        for letter in map(chr, range(0x410, 0x44C)):  # two seconds of fast typing
            started.type(letter)
            waits.append(milliseconds(partial(started.until, letter)))
            time.sleep(0.03)
    yield Row("Slowest key while the rest loads", max(waits), "ms")


def _write_conversation(turns: int) -> None:
    turn = [
        TurnStarted(turn="0", time=0),
        UserMessage(text="A question of an ordinary length, about nothing much?"),
        AssistantMessage(text="An answer with **some** Markdown in it. " * 5),
        TurnEnded(outcome="done"),
    ]
    with Agent(kind="repl") as agent:
        agent.session.transcript.save()
        with agent.session.transcript.path.open("ab") as file:
            file.write(encode_lines(turn * turns))


def _interrupts(server: ModelServer) -> Iterator[Row]:
    ready = "print('rea' + 'dy')\n"
    cases = [
        ("a streaming reply", lambda: Stall(Reply("ready " * 9, piece=6), after=3), 100, 5),
        ("a running cell", lambda: cell(ready + "while True: pass"), 100, 5),
        ("a cell that will not stop", lambda: cell(ready + "sum(range(10**12))"), 1500, 2),
    ]
    with _spawned(AGENT_REPL, *server.flags) as process:
        process.expect_exact(STATUS)
        for case, reply, limit, runs in cases:
            times = []
            for _ in range(runs):
                server.add(reply())
                process.send("go\r")
                process.expect_exact("ready")
                process.send("\x03")
                times.append(milliseconds(lambda: process.expect_exact(STATUS)))
            yield Row(f"Ctrl-C to prompt, {case}", median(times), "ms", at_most=limit)


def _pastes(server: ModelServer) -> Iterator[Row]:
    with _spawned(AGENT_REPL, *server.flags) as process:
        process.expect_exact(STATUS)
        for megabytes in (1, 10):
            began = time.perf_counter()
            process.send("\x1b[200~" + "a line of 20 bytes.\r" * 50_000 * megabytes + "\x1b[201~")
            process.expect_exact("lines]")
            yield Row(f"Pasting {megabytes} MB", (time.perf_counter() - began) * 1000, "ms")


def _rendering() -> Iterator[Row]:
    for case, (start, unit) in REPLIES.items():
        with _drawing_on_a_terminal():
            small, large = (_play(start + unit * (size // len(unit))) for size in (10**4, 10**5))
        yield Row(f"Rendering 100 KB, {case}", large, "ms of CPU")
        yield Row("  against 10 KB", large / small, "×", at_most=12)


def _play(text: str) -> float:
    def cpu_milliseconds() -> float:
        began = time.process_time()
        deltas = (TextDelta(text=text[at : at + 8]) for at in range(0, len(text), 8))
        Screen().play(deltas, cancel=deltas.close)
        return (time.process_time() - began) * 1000

    return median(cpu_milliseconds() for _ in range(3 if len(text) > 50_000 else 9))


@contextmanager
def _drawing_on_a_terminal() -> Iterator[None]:
    reader, writer = os.openpty()

    def drain() -> None:
        with suppress(OSError):
            while os.read(reader, 65536):
                pass
        os.close(reader)

    threading.Thread(target=drain, daemon=True).start()
    with open(writer, "w", encoding="utf-8") as terminal, redirect_stdout(terminal):
        yield
