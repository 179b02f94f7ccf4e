"""Writes the gate's certificate in each form that programs read. None of the files is secret."""

import hashlib
import os
import sqlite3
import ssl
from contextlib import closing, suppress
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, pkcs12

from agent_repl.kernel.confine import AUTHORITY_FILE

NSS = 0xCE534350  # the first of the PKCS #11 numbers that NSS has for its own use


def write_trust_stores(folder: Path, certificate: x509.Certificate) -> None:
    pem, path = certificate.public_bytes(Encoding.PEM), folder / AUTHORITY_FILE
    if path.exists() and path.read_bytes().startswith(pem):
        return
    folder.mkdir(parents=True, exist_ok=True)
    stores = {
        "wgetrc": os.fsencode(f"ca_certificate = {path}\n"),
        "java.p12": pkcs12.serialize_java_truststore(
            [pkcs12.PKCS12Certificate(certificate, b"gate")], NoEncryption()
        ),
        "cert9.db": _nss_database(certificate),
        AUTHORITY_FILE: pem + _displaced_authorities(),  # last, since it says that all are there
    }
    for name, content in stores.items():
        draft = folder / f".{os.urandom(6).hex()}"
        try:
            draft.write_bytes(content)
            draft.replace(folder / name)
        finally:
            draft.unlink(missing_ok=True)


def _displaced_authorities() -> bytes:
    """A client sees the real certificate where the gate passes STARTTLS on untouched.

    So the system's authorities must still count. OpenSSL finds them in a folder, if there is one.
    """
    paths = ssl.get_default_verify_paths()
    with suppress(OSError):
        if not any(Path(paths.openssl_capath).glob("*.0")):
            return Path(paths.openssl_cafile).read_bytes()
    return b""


def _nss_database(certificate: x509.Certificate) -> bytes:
    """What `certutil -A -t C,,` would make for Chromium. Few machines have that program.

    Each row is a PKCS #11 object, and each column is named after an attribute's number.
    """
    der, name = certificate.public_bytes(Encoding.DER), certificate.subject.public_bytes()
    serial = certificate.serial_number.to_bytes(certificate.serial_number.bit_length() // 8 + 1)
    shared = {
        0x1: b"\1",  # on the token
        0x2: b"\0",  # private
        0x3: b"agent-repl gate",  # label
        0x81: name,  # issuer
        0x82: bytes([2, len(serial)]) + serial,
    }
    authority = {0x0: 1, 0x80: 0, 0x11: der, 0x101: name, 0x102: b"gate"}
    trust = {
        0x0: NSS + 3,
        NSS + 0x2008: NSS + 2,  # may vouch for servers
        **dict.fromkeys(range(NSS + 0x2009, NSS + 0x200C), NSS + 3),  # and for nothing else
        NSS + 0x2064: hashlib.sha1(der, usedforsecurity=False).digest(),
    }
    with closing(sqlite3.connect(":memory:")) as database:
        columns = ", ".join(f"a{number:x}" for number in shared | authority | trust)
        database.execute(f"create table nssPublic (id primary key, {columns})")
        for number, row in enumerate((shared | authority, shared | trust), 1):
            names, places = ", ".join(f"a{it:x}" for it in row), ", ?" * len(row)
            values = [it.to_bytes(4) if isinstance(it, int) else it for it in row.values()]
            insert = f"insert into nssPublic (id, {names}) values (?{places})"
            database.execute(insert, [number, *values])
        database.commit()
        return database.serialize()
