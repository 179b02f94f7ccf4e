"""Carries events, questions and calls from background threads to the thread that runs the turn."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.events import Event, Record
from agent_repl.user import Nobody, Question, User

T = TypeVar("T")


class NotServed(Failure):
    """The cell ended before its call was served."""

    def __init__(self) -> None:
        super().__init__("The cell was interrupted.")


class _Errand:
    """A function that another thread wants run on the turn's thread, and waits for."""

    def __init__(self, work: Callable[[], Any], is_question: bool) -> None:
        self.work = work
        self.is_question = is_question
        self.outcome: SimpleQueue[tuple[Any, Exception | None]] = SimpleQueue()

    def run(self) -> None:
        try:
            self.outcome.put((self.work(), None))
        except Exception as error:
            self.outcome.put((None, error))
        except KeyboardInterrupt:  # the turn is cancelled, and goes on to stop the cell
            self.cancel()
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        self.outcome.put((None, NotServed()))


class Clock:
    """Seconds that pass with those of `source`, except while any thread has it paused."""

    def __init__(self, source: Callable[[], float]) -> None:
        self._source = source
        self._lock = threading.Lock()
        self._pauses = 0
        self._paused_at = self._paused_for = 0.0

    def __call__(self) -> float:
        with self._lock:
            return (self._paused_at if self._pauses else self._source()) - self._paused_for

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            if not self._pauses:
                self._paused_at = self._source()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._pauses -= 1
                if not self._pauses:
                    self._paused_for += self._source() - self._paused_at


class Mailbox:
    """The queue to the turn's thread. It is also a `User` that any thread may ask.

    `bell` is a descriptor that becomes readable when something is posted. `record` saves a posted
    record, and returns whether it is to be shown. `clock` is what cell timeouts run on.
    It stops with `code_clock`, which sub-agents follow too, and also while a cell waits for them.
    While `keeps_questions`, as it does for jobs, a question waits for someone to attend to it.
    """

    def __init__(
        self, user: User, cancellation: Cancellation, record: Callable[[Record], bool]
    ) -> None:
        self._user = user
        self._cancellation = cancellation
        self._record = record
        self._events: deque[Event] = deque()
        self._errands: deque[_Errand] = deque()
        self._owner = threading.get_ident()
        self._lock = threading.Lock()
        self.code_clock = Clock(time.monotonic)
        self.clock = Clock(self.code_clock)
        self._closed = False
        self.keeps_questions: Callable[[], object] = lambda: False
        self.on_ring: Callable[[], object] = lambda: None
        self.bell, self._ringer = os.pipe()
        os.set_blocking(self.bell, False)
        os.set_blocking(self._ringer, False)

    def claim(self) -> None:
        """Make the calling thread the turn's thread."""
        self._owner = threading.get_ident()

    def post(self, event: Event | None) -> None:
        """None only rings the bell."""
        with self._lock:
            if not self._closed:
                self._events += [event] if event else []
                self.ring()

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._ringer, b".")
        self.on_ring()

    @property
    def has_calls(self) -> bool:
        return bool(self._errands)

    def call(self, work: Callable[[], T], *, is_question: bool = False) -> T:
        """Run `work` on the turn's thread, and wait for it."""
        if threading.get_ident() == self._owner:
            return work()
        errand = _Errand(work, is_question)
        with self._lock:
            if self._closed:
                raise NotServed
            self._errands.append(errand)
            self.ring()
        result, error = errand.outcome.get()
        if error:
            raise error
        return cast(T, result)

    def ask(self, question: Question) -> str | None:
        def put_to_user() -> str | None:
            with self.paused():
                return self._cancellation.wait_for(
                    lambda: self._user.ask(question), question.is_moot
                )

        if isinstance(self._user, Nobody):
            return None
        try:
            return self.call(put_to_user, is_question=True)
        except NotServed:
            return None

    def take_events(self) -> Iterator[Event]:
        """The waiting events. Each record is saved before it is yielded."""
        while self._events:
            event = self._events.popleft()
            if not isinstance(event, Record) or self._record(event):
                yield event

    def answer_bell(self) -> None:
        with suppress(BlockingIOError):
            os.read(self.bell, 65536)

    def serve_call(self, *, refuse: bool) -> bool:
        """Run or refuse the oldest waiting call. Return whether there was one."""
        if not self._errands:
            return False
        errand = self._errands.popleft()
        (errand.cancel if refuse else errand.run)()
        return True

    def serve_work(self) -> None:
        """Run the waiting calls, up to the first question."""
        while self._errands and not self._errands[0].is_question:
            self.serve_call(refuse=False)

    def collect(self) -> list[Event]:
        """What background work has reported. No cell is running, so waiting calls are refused."""
        self.claim()
        for errand in [*self._errands]:
            if not (errand.is_question and self.keeps_questions()):
                self._errands.remove(errand)
                errand.cancel()
        return list(self.take_events())

    def paused(self) -> AbstractContextManager[None]:
        """Stop the clock: this time is no cell's."""
        return self.code_clock.paused()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        while self.serve_call(refuse=True):
            pass
        os.close(self.bell)
        os.close(self._ringer)


def run_to_end(events: Generator[Event, None, T], listener: Callable[[Event], object]) -> T:
    """Give each event to the listener, and return what the generator returns."""
    with closing(events):
        while True:
            try:
                event = next(events)
            except StopIteration as end:
                return cast(T, end.value)
            listener(event)
