"""Decides, for one log-in, whether a stand-in is swapped for its password."""

from agent_repl.gate.allowed import AllowedHosts
from agent_repl.gate.handing import offer_to_hand
from agent_repl.gate.logins.tunnel import Tunnel
from agent_repl.gate.masking import knows_a_key
from agent_repl.hosts import Host
from agent_repl.keys import Key, Keys
from agent_repl.keys.marks import stand_in
from agent_repl.user import YES_OR_NO, Question

UNVERIFIED = "its certificate cannot be verified"


def may_cross(destination: Host, *, hidden: bool, verified: bool, agreed: bool) -> bool:
    """A password crosses a network only in a challenge, under verified TLS, or by agreement."""
    return hidden or verified or agreed or destination.is_loopback()


def is_password_for(key: Key, destination: Host) -> bool:
    """Whether it may log in there. A web API's key is no reason to ask about SSH to its host."""
    return str(destination) in key.hosts or bool(key.scheme) or "PASS" in key.name.upper()


def agrees_to_unverified(keys: Keys, allowed: AllowedHosts, destination: Host) -> bool:
    """Whether to go on with a server that speaks TLS at once, and cannot be verified.

    The client has accepted the gate's certificate by now, so only the user can decide.
    """
    with allowed.asking:
        own = [key for key in keys.all() if keys.may_use(key) and key.is_for(destination)]
        passwords = [key for key in own if key.scheme]
        return any(key.in_clear for key in own) or any(
            _agrees(keys, allowed, key, destination, UNVERIFIED) for key in passwords[-1:]
        )


def _agrees(keys: Keys, allowed: AllowedHosts, key: Key, destination: Host, state: str) -> bool:
    question = Question(
        f"Send {key.name} to {destination} although {state}, now and from now on?",
        YES_OR_NO,
        detail="The server wants the password itself. Others on the network could get it.",
    )
    if agreed := allowed.ask(question) == "yes":
        keys.update(key.name, in_clear=True)
    return agreed


def _is_guarded(key: Key) -> bool:
    return not (key.provider or key.in_code)


class Passwords:
    """The user's keys, as one log-in may use them.

    A stand-in that may not be swapped is sent as it is, and the model is told why.
    """

    def __init__(self, keys: Keys, allowed: AllowedHosts, tunnel: Tunnel) -> None:
        self._keys = keys
        self._allowed = allowed
        self._reports = tunnel.reports
        self._tunnel = tunnel
        self._destination = tunnel.destination
        self.swapped_user = False
        self._swapped = False

    def known_to_server(self) -> list[Key]:
        """The keys for this server, in any project, that code may not see."""
        keys = self._keys.everywhere()
        return [key for key in keys if _is_guarded(key) and key.is_for(self._destination)]

    def are_at_stake(self) -> bool:
        """Whether code may mean to log in here with a key, perhaps at the wrong name or port."""
        return knows_a_key(self._keys, self._destination) or any(
            _is_guarded(key) and key.is_open for key in self._keys.all()
        )

    def stand_ins(self) -> list[bytes]:
        """What a client may have used to answer a challenge, the likeliest first."""
        keys = [key for key in self._keys.all() if not key.provider]
        keys.sort(key=lambda key: not key.is_for(self._destination))
        return [stand_in(name).encode() for key in keys for name in (key.name, *key.former_names)]

    def swap(self, given: bytes, *, hidden: bool = False) -> bytes:
        """The password for what the client gave. `hidden`: it will only answer a challenge."""
        found = (key for key in self._keys.keys_in(given) if key.stand_in.encode() == given)
        if not (key := next(found, None)):
            return given
        if not (self._keys.consent.is_settled(key, self._destination) and self._safe(key, hidden)):
            with self._reports.deciding(), self._allowed.asking:
                key, obstacle = self._consult(key, hidden)
                if obstacle:
                    self.not_swapped(key, obstacle)
                    return given
        self._swapped = True
        return key.secret.encode()

    def swap_user(self, given: bytes) -> bytes:
        """Some mail services take a key as the user's name. A refusal may then quote it."""
        user = self.swap(given)
        self.swapped_user |= user != given
        return user

    def masked(self, text: bytes) -> bytes:
        """The server's words about a log-in, which may quote it in some encoding."""
        return self._keys.mask_bytes(text) if self._swapped else text

    def not_swapped(self, key: Key, obstacle: str) -> None:
        self._reports.note(
            f"{self._destination} got the stand-in of {key.name}, not the key: {obstacle}"
        )

    def cannot_complete(self, method: str, keys: list[Key] | None = None) -> bool:
        """Tell the model so, and offer the user to hand these keys, or the likely ones, to code.

        Return whether there are any.
        """
        likely = [*self.known_to_server(), *self._keys.consent.expected_at(self._destination)]
        keys = keys or [key for key in likely if is_password_for(key, self._destination)]
        why = (
            f"A stand-in cannot work at {self._destination}: the gate that swaps it for the key "
            f"cannot log in by {method}."
        )
        if usable := list(dict.fromkeys(filter(self._keys.may_use, keys))):
            offer_to_hand(self._keys, self._allowed, self._reports, usable, why)
        return bool(usable)

    def _safe(self, key: Key, hidden: bool) -> bool:
        verified = self._tunnel.is_verified
        return may_cross(self._destination, hidden=hidden, verified=verified, agreed=key.in_clear)

    def _consult(self, key: Key, hidden: bool) -> tuple[Key, str | None]:
        ((key, obstacle),) = self._keys.consent.settle([key], self._destination, self._allowed.ask)
        if obstacle or self._safe(key, hidden):
            return key, obstacle
        is_encrypted = self._tunnel.client.tls
        state = UNVERIFIED if is_encrypted else "there is no TLS"
        if _agrees(self._keys, self._allowed, key, self._destination, state):
            return key, None
        remedy = (
            "The user can name a private authority in SSL_CERT_FILE before starting the agent"
            if is_encrypted
            else "Have the client use TLS"
        )
        return key, (
            f"the server wants the password itself, and {state}. {remedy}, or the user can "
            f"accept the risk with /keys plain {key.name}"
        )
