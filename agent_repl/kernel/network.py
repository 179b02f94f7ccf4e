"""What the kernel adds to the network that the warden gives it: trust in the gate's authority.

It also tells skills of what is sent, and event loops of the time that a question took.
"""

from __future__ import annotations

import os
import socket
import sys
import time

from agent_repl.kernel import channel, effects
from agent_repl.kernel.confine import AUTHORITY_FILE, GATE_ADDRESS, Plan, may_read
from agent_repl.kernel.on_import import on_import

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
SENDING = ("send", "sendall", "sendto", "sendmsg", "sendfile")
RESOLVER_FILE = "/etc/resolv.conf"
SO_PEERNAME, SHORTEST_NAMED = 28, 3  # it fails if the address has fewer bytes than are asked for
NOTICEABLE_WAIT = 0.25
ENV_POSITION = 11  # among the arguments of Popen.__init__

_certificate = ""
_program_variables: dict[str, str] = {}


def install(plan: Plan, *, is_supervised: bool) -> None:
    """`is_supervised`: the warden gets the system calls, and leads every program to the gate."""
    if os.path.exists(authority := f"{plan.trust}/{AUTHORITY_FILE}"):
        _program_variables.update(dict.fromkeys(TRUST_VARIABLES, authority))
        _program_variables["SYSTEM_WGETRC"] = plan.trust + "/wgetrc"
        # Not JAVA_TOOL_OPTIONS, which every Java program would announce on stderr.
        store = f"-Djavax.net.ssl.trustStore={plan.trust}/java.p12"
        _program_variables.update(
            dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS") * (" " not in store), store)
        )
        _trust_in_browsers(plan.trust)
    # Every name resolves here, so none must be tried with the machine's domain added.
    if is_supervised and (
        "." in socket.gethostname() or may_read(RESOLVER_FILE, plan.readable, plan.home)
    ):
        _program_variables["LOCALDOMAIN"] = ""
    if plan.kind == "seatbelt":  # or urllib asks macOS for proxies, which is unsafe after a fork
        _program_variables["no_proxy"] = "*"
    os.environ.update(_program_variables)
    if not is_supervised:
        from agent_repl.kernel import python_sockets

        python_sockets.install(own_loopback=plan.kind == "bubblewrap")
    if not is_supervised and plan.kind == "bubblewrap":
        proxy = "http://{}:{}".format(*GATE_ADDRESS)
        _program_variables.update(dict.fromkeys(PROXY_VARIABLES, proxy), NODE_USE_ENV_PROXY="1")
        for name, value in _program_variables.items():
            os.putenv(name, value)  # not os.environ, where Python's clients would find them
    for name in SENDING:
        setattr(socket.socket, name, _noting(getattr(socket.socket, name)))
    on_import("ssl", _trust_gate)
    on_import("subprocess", _keep_variables)
    on_import("asyncio.selector_events", _discount_questions)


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
        if sys.platform == "linux":  # getpeername() would wait for the warden at each send
            return bool(line.getsockopt(socket.SOL_SOCKET, SO_PEERNAME, SHORTEST_NAMED))
        return bool(line.getpeername())
    except OSError:
        return False


def _discount_questions(selector_events: Any) -> None:
    """A connect that does not block still waits for the user, which must not run out timeouts."""
    connect = selector_events.BaseSelectorEventLoop._sock_connect

    def connect_and_discount(loop: Any, *args: Any) -> None:
        began = time.monotonic()
        connect(loop, *args)
        if (seconds := time.monotonic() - began) > NOTICEABLE_WAIT:
            clock = loop.time
            loop.time = lambda: clock() - seconds

    selector_events.BaseSelectorEventLoop._sock_connect = connect_and_discount


def _trust_in_browsers(trust: str) -> None:
    """Chromium reads no variable, only a database in the home folder."""
    folder = os.environ["HOME"] + "/.pki/nssdb"
    source, copy, mark = f"{trust}/cert9.db", f"{folder}/cert9.db", f"{folder}/.agent-repl"
    try:
        is_current = os.path.exists(mark) and os.stat(mark).st_mtime >= os.stat(source).st_mtime
        # A link leads to the user's own browser, which must never trust the gate.
        if os.path.realpath(copy) != copy or (is_current and os.path.exists(copy)):
            return
        os.makedirs(folder, exist_ok=True)
        with open(source, "rb") as given, open(copy, "wb") as own, open(mark, "wb"):
            own.write(given.read())
    except OSError:
        return  # the disk is full, and code may be what frees it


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


def _keep_variables(subprocess: Any) -> None:
    """A program that is given an environment of its own must still trust the gate."""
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


def _equipped(given: Any) -> dict[str, Any] | None:
    if given is None:
        return None
    return _program_variables | {os.fsdecode(name): value for name, value in given.items()}
