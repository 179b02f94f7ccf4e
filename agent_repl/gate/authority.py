"""A certificate authority that lives only in memory, and that only the kernel trusts."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from agent_repl.hosts import Host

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


class Authority:
    """A certificate authority. It signs for each host, so the gate can read HTTPS requests."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._server_key = ec.generate_private_key(ec.SECP256R1())
        own = (
            _draft(AUTHORITY_NAME, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(SIGNS_CERTIFICATES, critical=True)
        )
        self.certificate = self._sign(own).decode()
        self.context_for = lru_cache(maxsize=128)(self._context_for)

    def _context_for(self, host: Host) -> ssl.SSLContext:
        """What the gate needs to answer as this host."""
        address = host.address()
        name = x509.IPAddress(address) if address else x509.DNSName(host.name)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        draft = _draft(SERVER_NAME, self._server_key)
        for extension in (x509.SubjectAlternativeName([name]), issuer, purpose):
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


def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    return x509.CertificateBuilder(
        issuer_name=AUTHORITY_NAME,
        subject_name=subject,
        public_key=public,
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=365),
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
