"""One conversation's sub-agents: admits each, gives it its parts, and stops it with its caller."""

import select
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from agent_repl.agent.cells import Cells, Exhibits
from agent_repl.agent.subagents.budget import Budget
from agent_repl.agent.subagents.cells import ForkedKernel, SubagentCells
from agent_repl.agent.subagents.subagent import Loop, Order, Subagent
from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure, LimitReached
from agent_repl.events import (
    Event,
    Note,
    Notice,
    Record,
    Retrying,
    SideRequest,
    SubagentEnded,
    SubagentEvent,
    SubagentStarted,
    TurnEnded,
)
from agent_repl.kernel.confine import ADMITTED
from agent_repl.mailbox import Clock, Mailbox, run_to_end
from agent_repl.memory.store import Store
from agent_repl.memory.transcript import Transcript
from agent_repl.model.model import Model
from agent_repl.sandbox.helpers import Helper
from agent_repl.sandbox.output import LongOutputs
from agent_repl.sandbox.switchboard import caller
from agent_repl.skills import offers
from agent_repl.user import Question, User

DEEPEST = 2
MOST_AT_ONCE = 16  # at each depth, or those that wait for their own could hold every place
MOST_IN_A_TURN = 200
LONGEST_ORDER = 2**21
LONGEST_TITLE = 200
CHECK_INTERVAL = 0.02
TIME_TO_END = 3.0


class _Caller(Struct, kw_only=True):
    """The cell, job or sub-agent that has called `subagent`. Only a job has no `cancellation`."""

    over: threading.Event
    cancellation: Cancellation | None = None
    clock: Clock | None = None
    id: str | None = None
    depth: int = 0
    outlives_turn: bool = False


class _Asker(Struct):
    """The user, as one sub-agent reaches them: through the turn's thread, and so one at a time."""

    user: User
    name: str
    cancellation: Cancellation

    def ask(self, question: Question) -> str | None:
        text, cancellation = f"{self.name}: {question.text}", self.cancellation
        return self.user.ask(replace(question, text=text, is_moot=lambda: cancellation.requested))


class Subagents(Struct, kw_only=True):
    """The sub-agents of the conversation that `cells` serves. Each runs on a thread of its own."""

    cells: Cells
    store: Store
    loop: Loop
    model: Callable[[], Model]
    system_prompt: Callable[[], str]
    pictures: Callable[[], Path]
    gate_notes: Callable[[], list[str]]  # those so far, which the calling cell gets too
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _places: list[threading.Semaphore] = field(
        default_factory=lambda: [threading.Semaphore(MOST_AT_ONCE) for _ in range(DEEPEST)]
    )
    _budget: Budget = field(default_factory=Budget)
    _running: dict[threading.Thread, _Caller] = {}
    _as_callers: dict[threading.Event, _Caller] = {}
    _count: tuple[str, int] = ("", 0)  # of this turn
    _is_closed: bool = False

    def serve(self, line: socket.socket) -> None:
        """Take over a caller's connection. It returns at once."""
        cells, over = self.cells, self.cells.kernel.request_over
        if caller.get():
            by = self._as_callers.get(over) or _Caller(over=over, outlives_turn=True)
        else:
            by = _Caller(over=over, cancellation=cells.cancellation, clock=cells.mailbox.clock)
        thread = threading.Thread(target=self._serve, args=(line, by), daemon=True)
        with self._lock:
            self._running[thread] = by
            thread.start()

    def settle(self) -> None:
        """Wait for those whose cell is over to stop, so that the turn has their costs and ends."""
        deadline = time.monotonic() + TIME_TO_END
        with self._lock:
            running = [*self._running.items()]
        for thread, by in running:
            if self._is_closed or not by.outlives_turn:
                thread.join(max(deadline - time.monotonic(), 0))

    def close(self) -> None:
        self._is_closed = True
        self.settle()

    def _serve(self, line: socket.socket, by: _Caller) -> None:
        cancellation, name = Cancellation(), "The sub-agent"
        reply: dict[str, str | None] = {"error": f"{name} failed."}
        try:
            with ExitStack() as held:
                held.enter_context(cancellation.scope())
                self._stop_with(by, line, cancellation, held)
                order = self._read_order(line, by)
                if by.clock and self.cells.settings().timeout is None:
                    held.enter_context(by.clock.paused())  # each sub-agent has limits of its own
                number = self._admit(by, cancellation, held)
                name = f"Sub-agent {number}"
                reply = {"answer": self._run(order, number, line, by, cancellation, held)}
        except KeyboardInterrupt:
            reply = {"error": f"{name} was interrupted."}
        except (Failure, OSError) as error:
            reply = {"error": self.cells.keys.mask(f"{name} failed: {error}")}
        finally:
            with line, suppress(OSError):
                line.sendall(msgspec.json.encode(reply) + b"\n")
            with self._lock:
                del self._running[threading.current_thread()]

    def _stop_with(
        self, by: _Caller, line: socket.socket, own: Cancellation, held: ExitStack
    ) -> None:
        poller, ended = select.poll(), threading.Event()
        poller.register(line, select.POLLHUP)

        def must_stop() -> bool:
            is_cancelled = by.cancellation and by.cancellation.requested
            return bool(is_cancelled or by.over.is_set() or self._is_closed or poller.poll(0))

        def watch() -> None:
            while not (ended.wait(CHECK_INTERVAL) or must_stop()):
                pass
            if not ended.is_set():
                own.cancel()

        if by.cancellation:
            held.enter_context(by.cancellation.on_cancel(own.cancel))
        if must_stop():
            raise Failure("subagent() works only while a cell or a job runs.")
        held.callback(ended.set)
        threading.Thread(target=watch, daemon=True).start()

    def _read_order(self, line: socket.socket, by: _Caller) -> Order:
        line.settimeout(30)
        try:
            with line.makefile("rb") as lines:
                order = msgspec.json.decode(lines.readline(LONGEST_ORDER), type=Order)
        except (ValueError, RecursionError) as error:
            raise Failure(f"Its order is not valid: {error}.") from None
        if self.cells.settings().sealed:
            raise Failure("A routine cannot call subagent(): it runs with no model.")
        if by.depth >= DEEPEST:
            raise Failure(f"Sub-agents go at most {DEEPEST} deep. Do this task yourself.")
        return Order(**self.cells.keys.mask_data(asdict(order)))

    def _admit(self, by: _Caller, cancellation: Cancellation, held: ExitStack) -> int:
        """Wait for a place. Return the sub-agent's number in this turn."""
        while not self._places[by.depth].acquire(timeout=CHECK_INTERVAL):
            cancellation.check()
        held.callback(self._places[by.depth].release)
        cancellation.check()
        self.model().check_budget(self.cells.transcript)
        with self._lock:
            turn = self.cells.transcript.timeline.last_turn_id()
            number = self._count[1] + 1 if self._count[0] == turn else 1
            if number > MOST_IN_A_TURN:
                raise Failure(f"A turn can have at most {MOST_IN_A_TURN} sub-agents.")
            self._count = turn, number
        return number

    def _run(
        self,
        order: Order,
        number: int,
        line: socket.socket,
        by: _Caller,
        cancellation: Cancellation,
        held: ExitStack,
    ) -> str | None:
        parent, model, post = self.cells, self.model(), self.cells.mailbox.post
        connection = run_to_end(model.another_connection(order.model, cancellation), post)
        held.callback(connection.close)
        transcript = held.enter_context(closing(self.store.start_under(parent.transcript.header)))
        cells = self._own_cells(number, line, by, transcript, cancellation, held)
        subagent = Subagent(
            order,
            self.system_prompt(),
            connection,
            cells,
            self._spent,
            lambda: self._budget.request(self._money_left, cancellation),
            lambda: model.check_budget(parent.transcript),
        )
        id, ended = transcript.header.id, TurnEnded(outcome="failed")
        title = " ".join(order.task.split())[:LONGEST_TITLE]
        name = connection.endpoint.name
        post(SubagentStarted(id=id, number=number, task=title, model=name, parent=by.id))

        def show(event: Event) -> None:
            if isinstance(event, Record | Retrying | Notice):
                post(SubagentEvent(id=id, event=event))

        try:
            run_to_end(subagent.turn(self.loop, self._briefing(order.task)), show)
            ended = TurnEnded(outcome="done")
            return subagent.answer
        except Failure as error:
            limited, message = isinstance(error, LimitReached), parent.keys.mask(str(error))
            ended = TurnEnded(outcome="limit" if limited else "failed", message=message)
            raise
        except KeyboardInterrupt:
            ended = TurnEnded(outcome="interrupted", message="Interrupted.")
            raise
        finally:
            with suppress(Failure):
                transcript.close_open_cells()
                transcript.append(ended)
            post(SubagentEnded(id=id, outcome=ended.outcome, message=ended.message))

    def _spent(self, request: SideRequest) -> None:
        self.model().spent(request)
        if request.usage and request.usage.cost is not None:
            self._budget.note(request.usage.cost)

    def _money_left(self) -> float | None:
        if (limit := self.cells.settings().max_cost) is None:
            return None
        return limit - (self.model().status(self.cells.transcript).turn.cost or 0)

    def _briefing(self, task: str) -> list[Note]:
        """What the parent was last told of packages, keys and facts, and the skills that fit."""
        cells = self.cells
        told = {it.topic: it for it in [*cells.transcript.live] if isinstance(it, Note)}
        with cells.kernel.calls_of_copies:
            offer = offers.offer(task, [], cells.skills.finder, cells.keys.mask)
        notes = (it for topic, it in told.items() if topic not in (None, offers.TOPIC))
        return [*notes, *filter(None, [offer])]

    def _own_cells(
        self,
        number: int,
        line: socket.socket,
        by: _Caller,
        transcript: Transcript,
        cancellation: Cancellation,
        held: ExitStack,
    ) -> SubagentCells:
        """Have the caller fork. All that is not replaced here is the parent's."""
        parent = self.cells
        line.sendall(ADMITTED)
        asker = _Asker(parent.mailbox, f"Sub-agent {number}", cancellation)
        mailbox = held.enter_context(
            closing(Mailbox(asker, cancellation, transcript.append_posted))
        )
        mailbox.clock = Clock(parent.mailbox.code_clock)
        exhibits, outputs = Exhibits(self.pictures), LongOutputs(parent.long_outputs.room)
        helpers = {
            "read_output": Helper(outputs.read, concurrent=True),
            "_picture": Helper(exhibits.add_picture, concurrent=True),
        }
        forked = held.enter_context(closing(ForkedKernel(line, parent.kernel, helpers)))
        self._as_callers[forked.over] = _Caller(
            over=forked.over,
            cancellation=cancellation,
            clock=mailbox.clock,
            id=transcript.header.id,
            depth=by.depth + 1,
            outlives_turn=by.outlives_turn,
        )
        held.callback(self._as_callers.pop, forked.over)
        own = replace(parent, transcript=transcript, mailbox=mailbox, cancellation=cancellation)
        own.exhibits, own.long_outputs, own.gate_notes = exhibits, outputs, self.gate_notes
        return SubagentCells(**asdict(own), forked=forked)
