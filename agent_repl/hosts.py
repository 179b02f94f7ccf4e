"""`HOST[:PORT]` rules, which say where code may connect and where a key may go."""

from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from agent_repl.errors import UsageError

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address

EVERY_PUBLIC_SITE = "*"
LOCAL_ENDINGS = (".localhost", ".local", ".localdomain", ".internal", ".lan", ".home.arpa")
LOOPBACK_NAMES = ("127.0.0.1", "::1", "localhost")
NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_")


class Host(NamedTuple):
    """A destination, or a rule for some. A rule with no port covers every port.

    `name` is a lower-case ASCII name, an IP address, `*.DOMAIN`, or `*` for every public site.
    """

    name: str
    port: int | None = None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return name if self.port is None else f"{name}:{self.port}"

    def covers(self, destination: "Host") -> bool:
        if self.port not in (None, destination.port):
            return False
        if self.name == EVERY_PUBLIC_SITE:
            return destination.is_public()
        if self.name.startswith("*."):
            return destination.name.endswith(self.name[1:])
        return self.name == destination.name

    def spellings(self) -> "list[Host]":
        """It, and how else it may have been written: a program resolves `localhost` by itself."""
        if self.name not in LOOPBACK_NAMES:
            return [self]
        others = LOOPBACK_NAMES[:2] if self.name == "localhost" else ("localhost",)
        return [self, *(Host(name, self.port) for name in others)]

    def address(self) -> "IPv4Address | IPv6Address | None":
        """The IP address, if the host is written as one."""
        return _address(self.name)

    def is_loopback(self) -> bool:
        address = self.address()
        return address.is_loopback if address else self.name == "localhost"

    def is_public(self) -> bool:
        """Whether it is written as a place on the internet, not on this machine or its network."""
        if address := self.address():
            return _is_global(address)
        return "." in self.name and not self.name.endswith(LOCAL_ENDINGS)


def parse_host(text: str, *, wildcards: bool = False) -> Host:
    """Read `HOST[:PORT]` as people type it; a URL gives its host. Raise `UsageError` otherwise."""
    authority = text.strip().strip("'\"").split("://", 1)[-1]
    for delimiter in "/?#":
        authority = authority.partition(delimiter)[0]
    name, port = _split_port(authority)
    if port is not None and not (
        port.isascii() and port.isdigit() and len(port) <= 5 and 0 < int(port) < 2**16
    ):
        raise UsageError(f"{text[:300]!r} is not a host: its port must be from 1 to 65535.")
    if name.startswith("*") and not wildcards:
        raise UsageError(f"{text[:300]!r} stands for many hosts. Name one.")
    if (canonical := _canonical(name)) is None:
        raise UsageError(
            f"{text[:300]!r} is not a host. Write HOST or HOST:PORT, such as api.example.com."
        )
    return Host(canonical, None if port is None else int(port))


def _split_port(authority: str) -> tuple[str, str | None]:
    if authority.startswith("[") and authority.endswith("]"):
        return authority[1:-1], None
    if authority.startswith("[") and "]:" in authority:
        name, _, port = authority[1:].partition("]:")
        return name, port
    if authority.count(":") == 1:
        name, _, port = authority.partition(":")
        return name, port
    return authority, None


def _canonical(name: str) -> str | None:
    if name == EVERY_PUBLIC_SITE:
        return name
    if address := _address(name):
        return str(address)
    wildcard = "*." if name.startswith("*.") else ""
    name = name.removeprefix(wildcard).removesuffix(".").lower()
    if not name.isascii():
        try:
            name = name.encode("idna").decode()
        except UnicodeError:
            return None
    labels = name.split(".")
    well_formed = len(name) <= 253 and all(
        0 < len(label) <= 63 and NAME_CHARACTERS.issuperset(label) for label in labels
    )
    # A resolver reads 2130706433, 127.1 and 0x7f.0x1 as addresses, which would pass for names.
    numeric = labels[-1].isdigit() or labels[-1].startswith("0x")
    return wildcard + name if well_formed and not numeric else None


@lru_cache(maxsize=256)
def _address(name: str) -> "IPv4Address | IPv6Address | None":
    if "%" in name or not (":" in name or name[-1:].isdigit()):
        return None
    from ipaddress import ip_address

    try:
        address = ip_address(name)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _is_global(address: "IPv4Address | IPv6Address") -> bool:
    from ipaddress import IPv4Address, IPv6Address, IPv6Network

    if isinstance(address, IPv6Address):
        # NAT64 and 6to4 addresses lead to the IPv4 address inside them.
        if address in IPv6Network("64:ff9b::/96"):
            return _is_global(IPv4Address(address.packed[-4:]))
        if address.sixtofour:
            return _is_global(address.sixtofour)
        if address not in IPv6Network("2000::/3"):
            return False
    return address.is_global and not address.is_multicast
