"""One side of a connection through the gate: a socket, with any layers of TLS on it."""

import select
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

from agent_repl.gate.reports import Abandoned

CHUNK = 2**18
HANDSHAKE_SECONDS = 30
HALF_CLOSE_WITHIN = 0.1


class _Tls:
    """One layer of TLS, which works on buffers and never touches a socket."""

    def __init__(self, context: ssl.SSLContext, server_name: str | None) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.session = context.wrap_bio(
            self.incoming, self.outgoing, server_side=not server_name, server_hostname=server_name
        )
        self.ended = False

    def decrypt(self, data: bytes) -> bytes:
        self.incoming.write(data)
        parts = []
        with suppress(ssl.SSLWantReadError):
            while self.incoming.pending and not self.ended:
                parts.append(self.session.read(2**14))  # a whole record, so none is left inside
                self.ended = not parts[-1]
        return b"".join(parts)

    def encrypt(self, data: bytes) -> bytes:
        if data:
            self.session.write(data)
        return self.outgoing.read()


class LayeredSocket:
    """A non-blocking socket with any layers of TLS on it: two, through an HTTPS proxy.

    For a connection to a server, `client` is the connection from the sandbox that it serves. Every
    wait raises `Abandoned` once that client has hung up.
    """

    def __init__(self, line: socket.socket, client: "LayeredSocket | None" = None) -> None:
        line.setblocking(False)
        self._socket = line
        self.client = client
        self._layers: list[_Tls] = []
        self._unread = b""
        self._unsent = memoryview(b"")
        self._ended = False
        self._last_heard = 0.0
        self._hang_up = select.POLLHUP
        if line.family != socket.AF_UNIX:
            self.became_tcp()

    def became_tcp(self) -> None:
        """TCP reports a peer that has gone only as one that has stopped writing."""
        self._socket.setblocking(False)
        self._hang_up |= getattr(select, "POLLRDHUP", 0)

    def fileno(self) -> int:
        return self._socket.fileno()

    @property
    def tls(self) -> ssl.SSLObject | None:
        """The innermost layer."""
        return self._layers[-1].session if self._layers else None

    def take(self) -> bytes | None:
        """What has arrived: None if nothing has yet, and empty at the end."""
        data, self._unread = self._unread, b""
        while not (data or self._ended):
            try:
                data = self._socket.recv(CHUNK)
            except BlockingIOError:
                return None
            self._ended = not data
            self._last_heard = time.monotonic() if data else self._last_heard
            for layer in self._layers:
                data = layer.decrypt(data)
                self._ended |= layer.ended
        return data

    def receive(self, timeout: float | None = None) -> bytes:
        while (data := self.take()) is None:
            self._wait(select.POLLIN, timeout)
        return data

    def put_back(self, data: bytes) -> None:
        self._unread = data + self._unread

    def peek(self) -> bytes | None:
        data = self.take()
        self.put_back(data or b"")
        return data

    def queue(self, data: bytes) -> None:
        for layer in reversed(self._layers):
            data = layer.encrypt(data)
        self._unsent = memoryview(bytes(self._unsent) + data)

    def push(self) -> bool:
        """Send as much as fits now. Return whether that was all."""
        with suppress(BlockingIOError):
            while self._unsent:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
        return not self._unsent

    def send(self, data: bytes) -> None:
        self.queue(data)
        while not self.push():
            self._wait(select.POLLOUT)

    def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        """Act as the client of `server_name`, or else as the server."""
        layer = _Tls(context, server_name)
        while True:
            try:
                layer.session.do_handshake()
                break
            except ssl.SSLWantReadError:
                self.send(layer.outgoing.read())
                if not (data := self.receive(HANDSHAKE_SECONDS)):
                    raise ConnectionError("it hung up during the TLS handshake") from None
                layer.incoming.write(data)
        self.send(layer.outgoing.read())
        self._unread = layer.decrypt(b"")
        self._ended |= layer.ended
        self._layers.append(layer)

    def has_hung_up(self) -> bool:
        return bool(wait_for({self: self._hang_up}, 0))

    def finish(self) -> None:
        """Tell the peer that nothing more will be sent."""
        with suppress(OSError):
            if self._layers:
                with suppress(ssl.SSLWantReadError):
                    self._layers[-1].session.unwrap()
                self.send(b"")
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._socket.close()

    def _wait(self, events: int, timeout: float | None = None) -> None:
        watched = {self.client: self.client._hang_up} if self.client else {}
        ready = wait_for({self: events, **watched}, timeout)
        if not ready:
            raise TimeoutError("it did not answer in time")
        if self.client and self.fileno() not in ready:
            self.client._give_up_unless_half_closed()

    def _give_up_unless_half_closed(self) -> None:
        """A client that stops writing right after its request still wants the answer."""
        is_late = time.monotonic() - self._last_heard > HALF_CLOSE_WITHIN
        if is_late or self._hang_up == select.POLLHUP:
            raise Abandoned
        self._hang_up = select.POLLHUP


def wait_for(wanted: dict[LayeredSocket, int], timeout: float | None = None) -> dict[int, int]:
    poller = select.poll()
    for link, events in wanted.items():
        poller.register(link, events)
    return dict(poller.poll(None if timeout is None else timeout * 1000))


def splice(
    client: LayeredSocket,
    server: LayeredSocket,
    filter_reply: Callable[[bytes], bytes] = bytes,
    filter_request: Callable[[bytes], bytes] = bytes,
) -> None:
    """Carry bytes both ways until the server ends. Neither direction waits for the other."""
    flows = {client: server, server: client}
    while True:
        wanted = {client: 0, server: 0}
        moved = False
        for source, sink in list(flows.items()):
            if not sink.push():
                wanted[sink] |= select.POLLOUT
            elif (data := source.take()) is None:
                wanted[source] |= select.POLLIN
            elif data:
                sink.queue(filter_reply(data) if source is server else filter_request(data))
                moved = True
            elif source is server:
                return
            else:
                sink.finish()
                del flows[source]
        if not moved:
            ready = wait_for({client: 0} | {link: mask for link, mask in wanted.items() if mask})
            if ready.get(client.fileno()) and not wanted[client]:
                return  # with nothing asked of it, a socket reports only that it is dead
