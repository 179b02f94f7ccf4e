"""The log-in methods that SMTP and IMAP share."""

import hmac
import re
from base64 import b64decode, b64encode

from agent_repl.gate.logins.passwords import Passwords

OUT_OF_REACH = rb"SCRAM-[\w-]+|DIGEST-MD5|NTLM"
WITHHELD = b"The log-in was refused. The reason is withheld, as it could quote the key.\r\n"


def within_reach(reply: bytes) -> bytes:
    """A list of capabilities, less the methods that a stand-in cannot pass, if it has others."""
    if not re.search(rb"(?i)\bAUTH\b.*\b(PLAIN|LOGIN|CRAM-MD5)\b", reply):
        return reply
    return re.sub(rb"(?i) (?:AUTH=)?(?:%b)\b" % OUT_OF_REACH, b"", reply)


class Sasl:
    """One attempt to log in by a `mechanism`. Challenges and responses are in base64."""

    def __init__(self, mechanism: bytes, passwords: Passwords) -> None:
        self._mechanism = mechanism.upper()
        self._passwords = passwords
        self._responses = 0

    def response(self, encoded: bytes, challenge: bytes = b"") -> bytes:
        """What to send the server in place of the client's response."""
        self._responses += 1
        try:
            given = b64decode(encoded, validate=True)
            asked = b64decode(challenge) if self._mechanism == b"CRAM-MD5" else b""
        except ValueError:
            return encoded  # such as "*", which gives up
        swapped = self._swapped(given, asked)
        return encoded if swapped == given else b64encode(swapped)

    def refused(self) -> None:
        if re.fullmatch(OUT_OF_REACH, self._mechanism):
            self._passwords.cannot_complete(self._mechanism[:40].decode())

    def _swapped(self, given: bytes, challenge: bytes) -> bytes:
        passwords = self._passwords
        match self._mechanism, given.split(b"\0"):
            case b"PLAIN", [role, user, password]:
                return b"\0".join([role, passwords.swap_user(user), passwords.swap(password)])
            case b"LOGIN", _:
                return passwords.swap(given) if self._responses == 2 else passwords.swap_user(given)
            case b"XOAUTH2" | b"OAUTHBEARER", _:
                token = rb"(?<=\x01auth=Bearer )[^\x01]+"
                return re.sub(token, lambda found: passwords.swap(found[0]), given)
            case b"CRAM-MD5", _:
                user, _, digest = given.rpartition(b" ")
                for stand_in in passwords.stand_ins():
                    if _cram(stand_in, challenge) == digest:
                        return user + b" " + _cram(passwords.swap(stand_in, hidden=True), challenge)
        return given


def _cram(password: bytes, challenge: bytes) -> bytes:
    return hmac.digest(password, challenge, "md5").hex().encode()
