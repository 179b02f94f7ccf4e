"""Masks keys in what a key's host sends back, however it is compressed or cut into pieces."""

import zlib
from collections.abc import Iterable, Iterator
from itertools import chain

from agent_repl.gate.allowed import rule
from agent_repl.gate.http_peer import Headers, header, without
from agent_repl.gate.layered_socket import CHUNK
from agent_repl.gate.reports import Dropped, Unreachable
from agent_repl.hosts import Host
from agent_repl.keys import Keys

GZIP = 16 + zlib.MAX_WBITS
WINDOWS = {b"gzip": GZIP, b"x-gzip": GZIP, b"deflate": zlib.MAX_WBITS}


def knows_a_key(keys: Keys, destination: Host) -> bool:
    """Whether this host, on any port, may have been sent a key, and so could echo it to code."""
    return any(
        Host(host.name).covers(destination) or (host.is_loopback() and destination.is_loopback())
        for host in guarded_hosts(keys)
    )


def guarded_hosts(keys: Keys) -> Iterator[Host]:
    """The hosts of the keys that code may use, but not see."""
    guarded = (key for key in keys.everywhere() if not (key.provider or key.in_code))
    return (rule(text) for key in guarded for text in key.hosts + key.token_hosts)


def asking_for_readable(headers: Headers) -> Headers:
    """Have the server use no compression that would hide a key from the gate."""
    # Part of a compressed file cannot be read without the rest.
    takes_gzip = b"gzip" in header(headers, b"accept-encoding") and not header(headers, b"range")
    kept = without(headers, b"accept-encoding", b"sec-websocket-extensions", b"te")
    return [*kept, (b"Accept-Encoding", b"gzip" if takes_gzip else b"identity")]


def masked_head(keys: Keys, reason: bytes, headers: Headers) -> tuple[bytes, Headers]:
    # Nearly every head holds no key, and one search of the whole costs far less than many.
    whole = b"\n".join([reason, *chain.from_iterable(headers)])
    if keys.mask_bytes(whole) == whole:
        return reason, headers
    named_safely = ((name, value) for name, value in headers if keys.mask_bytes(name) == name)
    return keys.mask_bytes(reason), [(name, keys.mask_bytes(value)) for name, value in named_safely]


def is_compressed(headers: Headers) -> bool:
    plain = (b"", b"identity", b"none", b"utf-8")  # some servers put a charset there
    return header(headers, b"content-encoding").lower() not in plain


def masked_body(keys: Keys, pieces: Iterable[bytes], headers: Headers) -> Iterator[bytes]:
    """The body keeps its encoding: a client that asked for gzip may count on it."""
    if not is_compressed(headers):
        return _masked(keys, pieces)
    return _compressed(_masked(keys, plain_body(pieces, headers)), _window(headers))


def plain_body(pieces: Iterable[bytes], headers: Headers) -> Iterator[bytes]:
    return _decompressed(pieces, _window(headers)) if is_compressed(headers) else iter(pieces)


def free_of_keys(keys: Keys, pieces: Iterable[bytes], otherwise: str) -> Iterator[bytes]:
    """For a body whose length must not change: it is broken off before any key."""
    masker, held = keys.byte_stream(), b""
    for piece in pieces:
        held += piece
        if not held.startswith(masked := masker.feed(piece)):
            raise Dropped(otherwise)
        held = held[len(masked) :]
        yield masked
    if masker.flush() != held:
        raise Dropped(otherwise)
    yield held


def _window(headers: Headers) -> int:
    encoding = header(headers, b"content-encoding").lower()
    if encoding not in WINDOWS:
        raise Unreachable(
            "The server used a compression that was not asked for, so its reply cannot be "
            "checked for keys and is withheld."
        )
    return WINDOWS[encoding]


def _masked(keys: Keys, pieces: Iterable[bytes]) -> Iterator[bytes]:
    masker = keys.byte_stream()
    yield from map(masker.feed, pieces)
    yield masker.flush()


def _decompressed(pieces: Iterable[bytes], window: int) -> Iterator[bytes]:
    decoder = None
    for piece in pieces:
        plain = b""
        while piece or len(plain) == CHUNK:
            if decoder is None or (decoder.eof and piece):  # gzip files can be joined
                decoder = zlib.decompressobj(window)
            yield (plain := decoder.decompress(piece, CHUNK))
            piece = decoder.unused_data if decoder.eof else decoder.unconsumed_tail
    if decoder and not decoder.eof:
        raise zlib.error("cut short")


def _compressed(pieces: Iterable[bytes], window: int) -> Iterator[bytes]:
    encoder = zlib.compressobj(level=0, wbits=window)  # it only has to cross this machine
    for piece in filter(None, pieces):
        yield encoder.compress(piece) + encoder.flush(zlib.Z_SYNC_FLUSH)
    yield encoder.flush()
