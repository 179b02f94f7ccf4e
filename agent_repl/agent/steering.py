"""Messages on their way into a running turn."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence

from agent_repl.attachments import Attachment

Message = tuple[str, Sequence[Attachment]]


class Steering:
    """A queue from any thread to the loop. It takes a message only while the loop will read it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_open = False
        self._messages: deque[Message] = deque()

    def add(self, text: str, attachments: Sequence[Attachment]) -> bool:
        with self._lock:
            self._messages += [(text, attachments)] * self._is_open
            return self._is_open

    def take(self) -> Iterator[Message]:
        while self._messages:
            yield self._messages.popleft()

    def open(self) -> None:
        self._is_open = True

    def close(self) -> None:
        with self._lock:
            self._is_open = False

    def close_if_empty(self) -> bool:
        with self._lock:
            self._is_open = bool(self._messages)
            return not self._is_open
