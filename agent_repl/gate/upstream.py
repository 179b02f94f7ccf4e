"""Connects to a server: directly, at an address that was checked, or through the user's proxy."""

import base64
import os
import socket
import ssl
import urllib.request
from collections.abc import Callable, Sequence
from functools import lru_cache
from ipaddress import ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import h11

from agent_repl.errors import UsageError
from agent_repl.gate import socks
from agent_repl.gate.http_peer import Headers, Peer
from agent_repl.gate.layered_socket import LayeredSocket
from agent_repl.gate.reports import Refusal, Unreachable, Unverified
from agent_repl.hosts import Host, parse_host

CONNECT_SECONDS = 30
CONNECT_SECONDS_IF_MORE_ADDRESSES = 4
PROXY_PLACEHOLDERS = ip_network("198.18.0.0/15")  # some proxies answer DNS queries with these

Allowed = Callable[[Host], bool]


class Proxy(NamedTuple):
    """The user's own proxy, from HTTP_PROXY and the like. `headers` log in to it.

    For a SOCKS proxy, `socks_login` has the user's name and password instead, which may be empty.
    """

    host: Host
    secure: bool
    headers: Headers
    socks_login: tuple[bytes, bytes] | None = None


def proxy_for(destination: Host, *, secure: bool) -> Proxy | None:
    if destination.is_loopback():
        return None
    proxies = urllib.request.getproxies()
    url = proxies.get("https" if secure else "http") or proxies.get("all")
    if not url or urllib.request.proxy_bypass(str(destination)):
        return None
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host = parse_host(parts.netloc.rpartition("@")[2])
    except (ValueError, UsageError):  # their text could quote a password
        raise Unreachable("The user's proxy variable does not hold a valid address.") from None
    if parts.scheme in ("socks", "socks5", "socks5h"):
        name, password = (unquote(it or "").encode() for it in (parts.username, parts.password))
        return Proxy(Host(host.name, host.port or 1080), False, [], (name, password))
    if parts.scheme not in ("http", "https"):
        raise Unreachable(f"The user's proxy is {parts.scheme}: it must be HTTP or SOCKS5.")
    headers = []
    if parts.username:
        login = unquote(f"{parts.username}:{parts.password or ''}").encode()
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(login)))
    is_tls = parts.scheme == "https"
    return Proxy(Host(host.name, host.port or (443 if is_tls else 80)), is_tls, headers)


def usable_addresses(destination: Host, addresses: Sequence[Host], allowed: Allowed) -> list[Host]:
    """A public name leads to a private address only if the user has allowed that address too."""
    if destination.name == "localhost":
        usable = [address for address in addresses if address.is_loopback()]
        usable = list(filter(allowed, usable)) or usable
    elif destination.is_public():
        usable = [address for address in addresses if address.is_public() or allowed(address)]
    else:
        usable = list(addresses)
    if addresses and not usable:
        raise Refusal(
            f"{destination.name} leads to the private address {addresses[0].name}, so it is "
            f"refused. If that is meant, the user can allow the address: /allow {addresses[0]}"
        )
    return usable


def connect(destination: Host, allowed: Allowed, client: LayeredSocket) -> LayeredSocket:
    """The name is resolved once, so the address that is checked is the one that is used."""
    try:
        return _dial(usable_addresses(destination, _resolve(destination), allowed), client)
    except OSError as error:
        raise Unreachable(f"Cannot connect to {destination}: {_cause(error)}.", error) from None


def connect_by_proxy(
    proxy: Proxy, destination: Host, allowed: Allowed, client: LayeredSocket, *, tunnel: bool
) -> LayeredSocket:
    _check_name_if_known_here(destination, allowed)
    link = None
    try:
        link = _dial(_resolve(proxy.host), client)
        if proxy.secure:
            link.start_tls(_verifying(), proxy.host.name)
        if proxy.socks_login:
            socks.open_tunnel(link, destination, *proxy.socks_login)
        elif tunnel:
            _open_tunnel(Peer(link, h11.CLIENT), proxy, destination)
        return link
    except BaseException as error:
        if link:
            link.close()
        if not isinstance(error, OSError | h11.ProtocolError):
            raise
        raise Unreachable(
            f"Cannot reach {destination} through the user's proxy {proxy.host}: {_cause(error)}."
        ) from None


def secure(link: LayeredSocket, destination: Host) -> None:
    try:
        link.start_tls(_verifying(), destination.name)
    except ssl.SSLCertVerificationError as error:
        raise Unverified(
            f"The certificate of {destination} cannot be verified: {error.verify_message}. "
            "Code cannot turn this check off. The user can name a private authority in "
            "SSL_CERT_FILE before starting the agent."
        ) from None
    except OSError as error:
        raise Unreachable(f"Cannot start TLS with {destination}: {_cause(error)}.") from None


def _resolve(host: Host) -> list[Host]:
    if host.address():
        return [host]
    if host.name == "localhost":
        return host.spellings()[:0:-1]  # ::1, then 127.0.0.1
    found = socket.getaddrinfo(host.name, host.port, type=socket.SOCK_STREAM)
    return [Host(str(address[0]), host.port) for *_kind, address in found]


def _check_name_if_known_here(destination: Host, allowed: Allowed) -> None:
    def allowed_or_placeholder(host: Host) -> bool:
        address = host.address()
        return (address is not None and address in PROXY_PLACEHOLDERS) or allowed(host)

    try:
        addresses = _resolve(destination)
    except OSError:
        return  # on some networks only the proxy can resolve outside names
    usable_addresses(destination, addresses, allowed_or_placeholder)


def _dial(addresses: Sequence[Host], client: LayeredSocket) -> LayeredSocket:
    first, *others = addresses
    line = None
    try:
        line = socket.socket(socket.AF_INET6 if ":" in first.name else socket.AF_INET)
        line.settimeout(CONNECT_SECONDS_IF_MORE_ADDRESSES if others else CONNECT_SECONDS)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        line.connect((first.name, first.port))
    except OSError:
        if line:
            line.close()
        if not others:
            raise
        return _dial(others, client)
    return LayeredSocket(line, client)


def _open_tunnel(peer: Peer, proxy: Proxy, destination: Host) -> None:
    target = str(destination).encode()
    headers = [(b"Host", target), *proxy.headers]
    peer.send(h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage())
    status = peer.next(CONNECT_SECONDS).status_code
    if not 200 <= status < 300:
        raise ConnectionError(f"it answered with status {status}")
    peer.release()


def _verifying() -> ssl.SSLContext:
    return _context_trusting(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=1)
def _context_trusting(*_variables: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()  # it reads those variables itself
    context.set_alpn_protocols(["http/1.1"])
    return context


def _cause(error: BaseException) -> str:
    if isinstance(error, h11.ProtocolError):
        return "its answer is not valid HTTP"
    return getattr(error, "reason", None) or getattr(error, "strerror", None) or str(error)
