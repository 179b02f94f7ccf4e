"""Leads the kernel's connections to the gate, and makes its clients trust the gate's authority.

Python's sockets are led there as they connect, so any client works, with or without proxy support.
Other programs get proxy variables. Nothing is asked of the host until one of them is used.
None of this confines anything: the sandbox does.
"""

from __future__ import annotations

import _socket
import _thread
import errno
import os
import socket
import sys
import time

from agent_repl.kernel import channel, effects
from agent_repl.kernel.confine import GATE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
)
NATIVE_CLIENTS = ("curl_cffi", "pycurl")
SENDING = ("send", "sendall", "sendto", "sendmsg", "sendfile")
LOOPBACK = ("127.0.0.1", "localhost", "::1", "0.0.0.0", "")
LOOPBACK_ANSWERS_WITHIN_MS = 5
NOTICEABLE_WAIT = 0.25
ENV_POSITION = 11  # among the arguments of Popen.__init__

_own_loopback = False
_proxy_port: int | None = None
_certificate = ""
_program_variables: dict[str, str] = {}
_equipping = _thread.RLock()
_getaddrinfo = socket.getaddrinfo


def install(*, own_loopback: bool = False, proxy_port: int | None = None) -> None:
    """`own_loopback`: the kernel has a network namespace, where it may listen and connect.

    `proxy_port`: a connection to 127.0.0.1 on that port reaches the gate by the sandbox's doing.
    Without it, only Python code in the kernel and its forks has a network.
    """
    global _own_loopback, _proxy_port
    _own_loopback, _proxy_port = own_loopback, proxy_port
    socket.getaddrinfo = _look_up
    for name, method in _SOCKET_METHODS.items():
        setattr(socket.socket, name, method)
    patches: dict[str, Callable[[Any], object]] = {"ssl": _trust_gate}
    if proxy_port:
        patches |= {"subprocess": _equip_subprocesses, "os": _equip_system}
        patches |= dict.fromkeys(NATIVE_CLIENTS, _equip_native_client)
    for name in patches.keys() & sys.modules.keys():
        patches.pop(name)(sys.modules[name])
    sys.meta_path.insert(0, _OnImport(patches))


def _look_up(
    host: Any, port: Any, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
) -> list[Any]:
    """A name stands for its own address: the gate resolves it, once the user has allowed it."""
    name = host.decode() if isinstance(host, bytes) else host
    if not name or flags & (socket.AI_PASSIVE | socket.AI_NUMERICHOST) or _is_address(name):
        return _getaddrinfo(host, port, family, type, proto, flags)
    found = _getaddrinfo("::1" if family == socket.AF_INET6 else "127.0.0.1", port, 0, type, proto)
    return [(*kind, (name, *address[1:])) for *kind, address in found]


def _is_address(name: str) -> bool:
    return ":" in name or name.replace(".", "").isdigit()


def _connect(self: socket.socket, address: Any) -> None:
    is_tcp = self.family in (socket.AF_INET, socket.AF_INET6) and self.type == socket.SOCK_STREAM
    if not (is_tcp and isinstance(address, tuple)):
        return _socket.socket.connect(self, address)
    sys.audit("socket.connect", self, address)
    effects.note("network")
    host, port = address[:2]
    name = host.decode() if isinstance(host, bytes) else host
    if _own_loopback and name in LOOPBACK and _connected_within_sandbox(self, address):
        return None
    timeout = self.gettimeout()
    with channel.dial(GATE) as line:
        _open_tunnel(line, name, port, timeout)
        os.dup2(line.fileno(), self.fileno(), inheritable=False)
    return self.settimeout(timeout)


def _connect_ex(self: socket.socket, address: Any) -> int:
    try:
        _connect(self, address)
    except OSError as error:
        return error.errno or errno.EAGAIN
    return 0


def _setsockopt(self: socket.socket, level: int, *option: Any) -> None:
    try:
        _socket.socket.setsockopt(self, level, *option)
    except OSError:
        if level == socket.SOL_SOCKET or not _leads_to_gate(self):
            raise  # a line to the gate has no TCP options, and needs none


def _getpeername(self: socket.socket) -> Any:
    name = _socket.socket.getpeername(self)
    return ("127.0.0.1", 0) if _leads_to_gate(self) else name


def _getsockname(self: socket.socket) -> Any:
    return ("127.0.0.1", 0) if _leads_to_gate(self) else _socket.socket.getsockname(self)


def _leads_to_gate(line: socket.socket) -> bool:
    is_internet = line.family in (socket.AF_INET, socket.AF_INET6)
    return is_internet and not isinstance(_socket.socket.getsockname(line), tuple)


def _noting(send: Callable[..., Any]) -> Callable[..., Any]:
    """A connection that is open already is used with no word to the warden."""

    def note_and_send(self: socket.socket, /, *args: Any, **kwargs: Any) -> Any:
        if self.family != socket.AF_UNIX or _has_named_peer(self):
            effects.note("network")
        return send(self, *args, **kwargs)

    return note_and_send


def _has_named_peer(line: socket.socket) -> bool:
    """A socket pair, such as a line to the host or an event loop's own, has none."""
    try:
        return bool(_socket.socket.getpeername(line))
    except OSError:
        return False


_SOCKET_METHODS = {
    **{name: _noting(getattr(socket.socket, name)) for name in SENDING},
    "connect": _connect,
    "connect_ex": _connect_ex,
    "setsockopt": _setsockopt,
    "getpeername": _getpeername,
    "getsockname": _getsockname,
}


def _connected_within_sandbox(line: socket.socket, address: Any) -> bool:
    """A server that a cell started comes before one on the user's machine."""
    try:
        _socket.socket.connect(line, address)
    except BlockingIOError:
        import select

        poller = select.poll()
        poller.register(line, select.POLLOUT)
        if not poller.poll(LOOPBACK_ANSWERS_WITHIN_MS):
            raise  # the server is there, but busy, perhaps in this very event loop
        return not line.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    except TimeoutError:
        raise
    except OSError:
        return False
    return True


def _open_tunnel(line: socket.socket, name: str, port: int, timeout: float | None) -> None:
    """The client's timeout starts only once the user has allowed the host."""
    target = f"[{name}]" if ":" in name else name.encode("idna").decode()
    # An event loop must not wait for the server too: it hears of a failure when it next reads.
    wish = "Prefer: respond-async" if timeout == 0 else "Expect: 100-continue"
    line.settimeout(None)
    line.sendall(f"CONNECT {target}:{port} HTTP/1.1\r\nHost: gate\r\n{wish}\r\n\r\n".encode())
    began = time.monotonic()
    status, reason = _read_status(line)
    _discount(time.monotonic() - began)
    if status == "100":
        line.settimeout(timeout)
        status, reason = _read_status(line)
    if status == "403":
        raise PermissionError(errno.EACCES, reason)
    if status != "200":
        raise ConnectionRefusedError(errno.ECONNREFUSED, reason)


def _read_status(line: socket.socket) -> tuple[str, str]:
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        # A byte at a time, because what follows is the server's and must stay unread.
        if not (byte := line.recv(1)):
            raise ConnectionResetError(errno.ECONNRESET, "The gate closed the connection.")
        head += byte
    _version, status, reason = head.decode().partition("\r\n")[0].split(" ", 2)
    return status, reason


def _discount(seconds: float) -> None:
    """Keep the time that the user took to decide from running out an event loop's timeouts."""
    if seconds > NOTICEABLE_WAIT and (asyncio := sys.modules.get("asyncio")):
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            return
        clock = loop.time
        loop.time = lambda: clock() - seconds


def _authority() -> str:
    global _certificate
    _certificate = _certificate or channel.call_host("_certificate")
    return _certificate


def _trust_gate(ssl: Any) -> None:
    """Add the authority as a context is used, so that it does not matter who made the context."""

    def trusting(wrap: Callable[..., Any]) -> Callable[..., Any]:
        def wrap_with_trust(context: Any, /, *args: Any, **kwargs: Any) -> Any:
            if context.verify_mode != ssl.CERT_NONE and "_trusts_gate" not in vars(context):
                context.load_verify_locations(cadata=_authority())
                context._trusts_gate = True
            return wrap(context, *args, **kwargs)

        return wrap_with_trust

    ssl.SSLContext.wrap_socket = trusting(ssl.SSLContext.wrap_socket)
    ssl.SSLContext.wrap_bio = trusting(ssl.SSLContext.wrap_bio)
    ssl.SSLSocket.send = _noting(ssl.SSLSocket.send)
    ssl.SSLSocket.write = _noting(ssl.SSLSocket.write)


def _equip_programs() -> dict[str, str]:
    """Set the variables that lead other programs to the gate, and return them."""
    with _equipping:
        if not _program_variables:
            try:
                with effects.unguarded():
                    authority = _temporary_file(_authority())
                    wget_settings = _temporary_file(f"ca_certificate = {authority}\n")
            except OSError:
                return {}  # the disk is full, and the program may be the one that frees it
            _program_variables.update(
                dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{_proxy_port}"),
                **dict.fromkeys(TRUST_VARIABLES, authority),
                SYSTEM_WGETRC=wget_settings,
                NODE_USE_ENV_PROXY="1",
            )
            for name, value in _program_variables.items():
                os.putenv(name, value)  # not os.environ, where Python's clients would find them
        return _program_variables


def _temporary_file(text: str) -> str:
    import tempfile

    descriptor, path = tempfile.mkstemp(prefix=".gate-")
    with open(descriptor, "w") as file:
        file.write(text)
    return path


def _equip_subprocesses(subprocess: Any) -> None:
    from functools import wraps

    start = subprocess.Popen.__init__

    @wraps(start)
    def start_equipped(*args: Any, **kwargs: Any) -> None:
        if len(args) > ENV_POSITION:
            args = (*args[:ENV_POSITION], _equipped(args[ENV_POSITION]), *args[ENV_POSITION + 1 :])
        else:
            kwargs["env"] = _equipped(kwargs.get("env"))
        start(*args, **kwargs)

    subprocess.Popen.__init__ = start_equipped


def _equipped(environment: Any) -> dict[str, Any]:
    given = os.environ if environment is None else environment
    return _equip_programs() | {os.fsdecode(name): value for name, value in given.items()}


def _equip_system(module: Any) -> None:
    run = module.system

    def system(command: Any) -> Any:
        _equip_programs()
        return run(command)

    module.system = system


def _equip_native_client(_module: Any) -> None:
    # Not the other variables: a session would keep their path, and be restored with a stale one.
    if authority := _equip_programs().get("SSL_CERT_FILE"):
        os.environ["SSL_CERT_FILE"] = authority


class _OnImport:
    """An import finder that patches a module when it is first imported."""

    def __init__(self, patches: dict[str, Callable[[Any], object]]) -> None:
        self._patches = patches

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._patches:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (other.find_spec(name, path) for other in others)), None)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module: Any) -> None:
                steps = [execute, self._patches[name]]
                # A native client reads its variables while it loads.
                for step in reversed(steps) if name in NATIVE_CLIENTS else steps:
                    step(module)

            spec.loader.exec_module = execute_and_patch
        return spec
