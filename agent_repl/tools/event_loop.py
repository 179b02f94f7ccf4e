"""One event loop for async tools and MCP servers, on a thread that starts on first use."""

import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


T = TypeVar("T")
CLOSING_TIME = 10.0


class EventLoop:
    """An asyncio loop for cells' calls. `cell_over` gives an event, set when the cell ends."""

    def __init__(self, cell_over: Callable[[], threading.Event]) -> None:
        self._cell_over = cell_over
        self._lock = threading.Lock()
        self._running: tuple[AbstractEventLoop, threading.Thread] | None = None

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for the result. The work is cancelled when the cell that asked for it is over."""
        import asyncio
        from concurrent.futures import wait

        cell_over = self._cell_over()
        future = asyncio.run_coroutine_threadsafe(work, self._loop())
        while not wait([future], 0.05).done:
            if cell_over.is_set():
                future.cancel()
                raise TimeoutError("The call was cancelled, as its cell is over.")
        return future.result()

    def close(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running:
            loop, thread = running
            loop.call_soon_threadsafe(loop.stop)
            thread.join(CLOSING_TIME)

    def _loop(self) -> "AbstractEventLoop":
        import asyncio

        def serve(loop: "AbstractEventLoop") -> None:
            # Leaving the runner cancels each task, and waits for it to tidy up.
            with asyncio.Runner(loop_factory=lambda: loop):
                loop.run_forever()

        with self._lock:
            if self._running is None:
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=serve, args=(loop,), daemon=True, name="tools")
                thread.start()
                self._running = loop, thread
            return self._running[0]
