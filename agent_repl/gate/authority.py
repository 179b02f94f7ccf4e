"""A certificate authority for each home, which only the sandbox trusts."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID
from msgspec import Struct

from agent_repl.errors import Failure
from agent_repl.gate.trust_stores import write_trust_stores
from agent_repl.hosts import LOOPBACK_NAMES, Host
from agent_repl.json_file import JsonFile
from agent_repl.kernel.confine import TRUST_FOLDER

SAVED_FILE = "authority.json"
PEM = serialization.Encoding.PEM
AUTHORITY_NAME = x509.Name.from_rfc4514_string("CN=agent-repl gate")
SERVER_NAME = x509.Name.from_rfc4514_string("O=agent-repl gate")
SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)


class _Saved(Struct):
    """The authority's key and certificate, in DER. They last, so that skills and caches can too."""

    key: bytes = b""
    certificate: bytes = b""


class Authority:
    """A certificate authority. It signs for each host, so the gate can read HTTPS requests."""

    def __init__(self, home: Path | None = None) -> None:
        """With no home, it is a new one that nobody trusts."""
        self._server_key = ec.generate_private_key(ec.SECP256R1())
        saved = _new()
        with suppress(Failure, OSError):  # the home is read-only or full: only Python will trust it
            if home:
                saved = _kept(JsonFile(home / SAVED_FILE, _Saved), saved)
                write_trust_stores(home / TRUST_FOLDER, _load(saved)[1])
        self._key, own = _load(saved)
        self.certificate = own.public_bytes(PEM).decode()
        self.context_for = lru_cache(maxsize=128)(self._context_for)

    def _context_for(self, host: Host) -> ssl.SSLContext:
        """What the gate needs to answer as this host."""
        hosts = map(Host, LOOPBACK_NAMES) if host.name in LOOPBACK_NAMES else [host]
        names = [
            x509.IPAddress(address) if (address := each.address()) else x509.DNSName(each.name)
            for each in hosts
        ]
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        draft = _draft(SERVER_NAME, self._server_key, days=365)
        for extension in (x509.SubjectAlternativeName(names), issuer, purpose):
            draft = draft.add_extension(extension, critical=False)
        private = self._server_key.private_bytes(
            PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.num_tickets = 0
        context.set_ecdh_curve("prime256v1")  # OpenSSL 3.0 takes far longer over its default
        with _as_path(self._sign(draft)) as certificate, _as_path(private) as key:
            context.load_cert_chain(certificate, key)
        return context

    def _sign(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(PEM)


def _new() -> _Saved:
    key, der = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.DER
    own = (
        _draft(AUTHORITY_NAME, key, days=50 * 365)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(SIGNS_CERTIFICATES, critical=True)
    )
    private = key.private_bytes(
        der, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return _Saved(private, own.sign(key, hashes.SHA256()).public_bytes(der))


def _kept(file: JsonFile[_Saved], new: _Saved) -> _Saved:
    """The home's authority. `new` takes the place of one that is missing or damaged."""
    try:
        _load(saved := file.read())
        return saved
    except ValueError:
        pass
    except Failure:
        file.path.unlink()
    with file.edit() as saved:
        try:
            _load(saved)  # another agent may have been quicker
        except ValueError:
            saved.key, saved.certificate = new.key, new.certificate
        return saved


def _load(saved: _Saved) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    key = serialization.load_der_private_key(saved.key, None)
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ValueError("not the kind of key that was saved")
    return key, x509.load_der_x509_certificate(saved.certificate)


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    return x509.CertificateBuilder(
        issuer_name=AUTHORITY_NAME,
        subject_name=subject,
        public_key=public,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=days),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


@contextmanager
def _as_path(data: bytes) -> Iterator[str]:
    """`ssl` loads keys only by path. A pipe has one, and keeps them off the disk."""
    reader, writer = os.pipe()
    try:
        with open(writer, "wb") as pipe:
            pipe.write(data)
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)
