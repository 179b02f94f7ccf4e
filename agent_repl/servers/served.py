"""Lets an asyncio server read an agent's events, and answer its questions."""

import asyncio
import binascii
import os
import signal
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from agent_repl.agent import Agent, Events
from agent_repl.events import Event, Image
from agent_repl.user import Question

T = TypeVar("T")
MOOT_CHECK = 0.05  # seconds


class Asked:
    """A question that holds up the turn until it is answered."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.reply: Future[str | None] = Future()

    def answer(self, answer: object) -> None:
        """The first answer counts. One that is not among the choices counts as none."""
        choices = self.question.choices
        is_valid = isinstance(answer, str) and (not choices or answer in choices)
        if not self.reply.done():
            self.reply.set_result(str(answer) if is_valid else None)

    async def put(self, asking: Coroutine[Any, Any, T]) -> T | None:
        """The client's response. None if it fails, or if the question is withdrawn first."""
        request = asyncio.create_task(asking)
        withdrawn: asyncio.Future[Any] = asyncio.shield(asyncio.wrap_future(self.reply))
        try:
            await asyncio.wait([request, withdrawn], return_when=asyncio.FIRST_COMPLETED)
        finally:
            is_answered = not request.cancel() and not request.exception()
        return request.result() if is_answered else None


class ServedAgent:
    """An agent with a thread of its own. `options` are those of `Agent`."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._loop = asyncio.get_running_loop()
        # One lasting thread, since a sandbox ends with the thread that started it.
        self._thread = ThreadPoolExecutor(1, "agent")
        self._queue: asyncio.Queue[Event | Asked | None] | None = None
        self._asked: list[Asked] = []
        self.agent = Agent(user=self, **options)

    @property
    def is_busy(self) -> bool:
        return self._queue is not None

    def ask(self, question: Question) -> str | None:
        if (queue := self._queue) is None:
            return None
        self._asked.append(asked := Asked(question))
        self._loop.call_soon_threadsafe(queue.put_nowait, asked)
        while question.is_moot and not wait([asked.reply], MOOT_CHECK).done:
            if question.is_moot():
                self._loop.call_soon_threadsafe(asked.answer, None)
        return asked.reply.result()

    async def call(self, work: Callable[[], T]) -> T:
        return await self._loop.run_in_executor(self._thread, work)

    async def follow(self, turn: Events) -> AsyncGenerator[list[Event | Asked], None]:
        """Run a turn, and yield all that has come since the last time. Closing this cancels it."""
        queue = self._queue = asyncio.Queue[Event | Asked | None]()

        def run() -> None:
            with closing(turn):
                for event in turn:
                    self._loop.call_soon_threadsafe(queue.put_nowait, event)

        running = self._loop.run_in_executor(self._thread, run)
        running.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while True:
                items = [await queue.get(), *(queue.get_nowait() for _ in range(queue.qsize()))]
                yield [item for item in items if item is not None]
                if None in items:
                    running.result()
                    return
        finally:
            self._queue = None
            if not running.done():
                self.agent.cancel()
            self._drop_questions()

    def cancel(self) -> None:
        self.agent.cancel()
        self._drop_questions()

    def close(self) -> None:
        self.cancel()
        self.agent.close()
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _drop_questions(self) -> None:
        while self._asked:
            self._asked.pop().answer(None)


def close_on_signals(agents: Callable[[], Iterable[ServedAgent]]) -> None:
    """An orderly exit would wait for the thread that reads stdin, so this one does not."""

    def leave(number: int) -> None:
        try:
            for served in agents():
                served.close()
        finally:
            os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, leave, number)


def encoded(images: Iterable[Image]) -> list[tuple[str, str]]:
    """Each picture that is still there, in base64, and its type."""
    found = []
    for image in images:
        with suppress(OSError):
            data = binascii.b2a_base64(Path(image.path).read_bytes(), newline=False)
            found.append((data.decode(), image.media_type))
    return found
