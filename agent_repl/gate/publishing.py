"""Opens the servers that code runs to this machine's loopback, as far as the user agrees."""

import errno
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress

from agent_repl.errors import Failure, UsageError
from agent_repl.gate.layered_socket import LayeredSocket, splice
from agent_repl.gate.warden_line import receive_socket
from agent_repl.kernel.confine import LIST_PORTS, REACH
from agent_repl.kernel.confine.addresses import LOOPBACK
from agent_repl.remembered import Remembered
from agent_repl.user import User

TOPIC = "publish"
WARDEN_SECONDS = 5
MOST_VISITORS = 32
MOST_NEWS = 3
STARTING_SECONDS = 2


def parse_port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 2**16):
        raise UsageError(f"{text[:300]!r} is not a port. Write a number from 1 to 65535.")
    return int(text)


class Publisher:
    """Code's servers, each with a door on the machine's loopback if it is published.

    `given` are the ports of `--publish`. A door is open only while its server lasts.
    """

    def __init__(
        self, given: Sequence[int], remembered: Remembered, user: User, *, in_container: bool
    ) -> None:
        self._given = given
        self._in_container = in_container
        self._remembered = remembered
        self._user = user
        self._lock = threading.Condition()
        self._wardens: dict[int, socket.socket] = {}  # by inode: a replaced kernel's may be left
        self._told: dict[int, str] = {}  # what the model has last heard of each port
        self._doors: dict[int, socket.socket] = {}
        self._room = threading.Semaphore(MOST_VISITORS)

    def listening(self, port: int, warden: socket.socket) -> None:
        """Code has begun to listen. `warden` is a line on which to ask about its servers."""
        with self._lock:
            if known := self._wardens.pop(inode := os.fstat(warden.fileno()).st_ino, None):
                known.close()
            self._wardens[inode] = warden
            self._told.setdefault(port, "")
            self._update(port)
            self._lock.notify_all()

    def allow(self, text: str, *, always: bool = False) -> str:
        """Publish a port that the user named. Return what to tell them."""
        self._remembered.add(TOPIC, str(port := parse_port(text)), always=always)
        return self._update(port)

    def revoke(self, text: str) -> str:
        was_allowed = self._remembered.remove(TOPIC, str(port := parse_port(text)))
        if port in self._given:
            raise Failure(f"Port {port} is published by --publish or config.toml.")
        if not was_allowed:
            raise Failure(f"Port {port} is not published.")
        self._update(port)
        return f"Port {port} is no longer published."

    def reach(self, port: int) -> socket.socket | None:
        """A connection to code's server on that port, in whichever of its sandboxes."""
        answers = self._ask_wardens(REACH + port.to_bytes(2)) if port in self._told else ()
        return next((line for _answer, line in answers if line), None)

    def await_server(self) -> None:
        """A program that a cell has just started needs a moment before it listens."""
        with self._lock:
            self._lock.wait_for(lambda: "" in self._told.values(), STARTING_SECONDS)

    def review(self, *, ask: bool) -> list[str]:
        """What is new about the servers that still run. A test's has gone, and raises nothing."""
        with self._lock:
            listed = b"".join(it for it, _ in self._ask_wardens(LIST_PORTS)) if self._told else b""
            alive = {int.from_bytes(listed[at : at + 2]) for at in range(0, len(listed), 2)}
            for port in self._told.keys() - alive:
                del self._told[port]
                self._close_door(port)
            told = dict(self._told)
        notes: list[str] = []
        for port, before in told.items():
            if len(notes) == MOST_NEWS:
                break
            if ask and not (before or self._is_allowed(port)):
                text = f"Code runs a server on port {port}. Open it to this machine, for a browser?"
                self._remembered.ask(self._user, TOPIC, str(port), text)
            self._told[port] = state = self._update(port)
            notes += [state] * (state != before)
        return notes

    def close(self) -> None:
        with self._lock:
            for port in list(self._doors):
                self._close_door(port)
            for warden in self._wardens.values():
                warden.close()

    def _update(self, port: int) -> str:
        """Open or close the port's door, as is allowed now. Return how things stand."""
        with self._lock:
            if not self._is_allowed(port):
                self._close_door(port)
                return (
                    f"The server on port {port} can be reached only from inside the sandbox, not "
                    f"from a browser. The user can publish it with --publish {port} or, in the "
                    f"REPL, /allow {port}"
                )
            if port not in self._told:
                return f"A server that code starts on port {port} will be open to this machine."
            try:
                own = int((self._doors.get(port) or self._open_door(port)).getsockname()[1])
            except OSError as error:
                return f"The server on port {port} cannot be published: {error.strerror}."
        text = f"While the agent runs, the server on port {port} is at http://{LOOPBACK}:{own}"
        text += " for this machine's browser" + f", since {port} is not free" * (own != port)
        return text + ", if the container has --network host" * self._in_container + "."

    def _is_allowed(self, port: int) -> bool:
        return port in self._given or str(port) in self._remembered.values(TOPIC)

    def _open_door(self, port: int) -> socket.socket:
        try:
            # A browser that is given `localhost` would find the user's own server there first.
            door = socket.create_server((LOOPBACK, 0 if is_taken("::1", port) else port))
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
            door = socket.create_server((LOOPBACK, 0))
        self._doors[port] = door
        threading.Thread(target=self._attend, args=(door, port), daemon=True).start()
        return door

    def _close_door(self, port: int) -> None:
        if door := self._doors.pop(port, None):
            with suppress(OSError):
                door.shutdown(socket.SHUT_RDWR)  # wakes the thread that is waiting at it

    def _attend(self, door: socket.socket, port: int) -> None:
        with door, suppress(OSError):
            while True:
                visitor = door.accept()[0]
                self._room.acquire()
                threading.Thread(target=self._carry, args=(visitor, port), daemon=True).start()

    def _carry(self, visitor: socket.socket, port: int) -> None:
        try:
            with visitor, suppress(OSError):
                if self._is_allowed(port) and (server := self.reach(port)):
                    with server:
                        for line in (visitor, server):
                            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        splice(LayeredSocket(visitor), LayeredSocket(server))
        finally:
            self._room.release()

    def _ask_wardens(self, question: bytes) -> Iterator[tuple[bytes, socket.socket | None]]:
        """Each one's answer, the newest first, and the connection that came with it."""
        for inode, warden in reversed(self._wardens.copy().items()):
            answer, line = b"", None
            with self._lock, suppress(OSError):
                warden = self._wardens.get(inode, warden)
                try:
                    warden.settimeout(WARDEN_SECONDS)
                    warden.send(question)
                    for _ in range(MOST_VISITORS):  # some may be late answers to earlier questions
                        answer, line = receive_socket(warden)
                        if answer.startswith(question):
                            break
                except ConnectionError:
                    self._wardens.pop(inode).close()
            if answer.startswith(question):
                yield answer.removeprefix(question), line


def is_taken(name: str, port: int) -> bool:
    """Whether a server may listen on this machine. A connect would disturb it."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in name else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((name, port))
    except OSError as error:
        return error.errno in (errno.EADDRINUSE, errno.EACCES)
    return False
