"""What the gate has to say: refusals to the client, notes to the model, requests to undo."""

import errno
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from agent_repl.errors import Failure
from agent_repl.events import Irreversible
from agent_repl.keys import Keys
from agent_repl.mailbox import Mailbox

CONNECT_ERRORS = (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH)
MOST_NOTES = 5
MOST_REQUESTS_RECORDED = 100
LONGEST_WAIT_FOR_A_NOTE = 0.5


class Refusal(Failure):
    """The gate does not pass a request on, and answers it with `status` and this message."""

    status = 403


class BadRequest(Refusal):
    """The client's request is malformed."""

    status = 400


class Unreachable(Refusal):
    """The server cannot be reached, or its answer cannot be passed on."""

    status = 502

    def __init__(self, text: str, cause: BaseException | None = None) -> None:
        super().__init__(text)
        code = errno.ETIMEDOUT if isinstance(cause, TimeoutError) else getattr(cause, "errno", None)
        self.errno = code if code in CONNECT_ERRORS else errno.ECONNREFUSED


class Unverified(Unreachable):
    """The server's certificate cannot be verified."""


class Dropped(Exception):
    """The client's connection is closed with no answer, as the message explains."""


class Abandoned(Exception):
    """The client hung up while the gate was waiting."""


def nothing_listens(port: int) -> str:
    return f"Nothing is listening on port {port} of loopback, in the sandbox or outside it."


class Reports:
    """The gate's notes for the model, and the requests that it sent. Each counts once a cell."""

    def __init__(self, keys: Keys, mailbox: Mailbox) -> None:
        self._keys = keys
        self._mailbox = mailbox
        self._lock = threading.Condition()
        self._deciding = 0
        self._notes: list[str] = []
        self._said_once: set[str] = set()
        self._sent: set[str] = set()

    def note(self, text: str) -> None:
        with self._lock:
            if text and text not in self._notes and len(self._notes) < MOST_NOTES:
                self._notes.append(text)

    def note_once(self, text: str) -> None:
        if text not in self._said_once:
            self._said_once.add(text)
            self.note(text)

    def retract(self, *texts: str) -> None:
        with self._lock:
            self._notes = [note for note in self._notes if note not in texts]

    def sent(self, what: str) -> None:
        with self._lock:
            if what in self._sent or len(self._sent) >= MOST_REQUESTS_RECORDED:
                return
            self._sent.add(what)
        self._mailbox.post(Irreversible(kind="request", what=self._keys.mask(what)))

    @contextmanager
    def deciding(self) -> Iterator[None]:
        """Wrap a check that may ask the user, so that `take_notes` waits for its outcome.

        The cell can end while the user is answering, and its result would otherwise lack the note.
        """
        with self._lock:
            self._deciding += 1
        try:
            yield
        except Dropped as error:
            self.note(str(error))
            raise Abandoned from None
        finally:
            with self._lock:
                self._deciding -= 1
                self._lock.notify_all()

    def take_notes(self, *, keep: bool = False) -> list[str]:
        with self._lock:
            self._lock.wait_for(lambda: not self._deciding, LONGEST_WAIT_FOR_A_NOTE)
            notes = [*self._notes]
            if not keep:
                self._notes = []
                self._sent.clear()
        return [self._keys.mask(note) for note in notes]
