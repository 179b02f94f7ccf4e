"""Completes the log-in of one HTTP request, and deals with what the server makes of it."""

import re
from contextlib import AbstractContextManager, nullcontext
from urllib.parse import unquote

from agent_repl.gate import computed_logins, oauth, token_replies
from agent_repl.gate.assertions import Assertion
from agent_repl.gate.handing import offer_to_hand
from agent_repl.gate.http_peer import Headers, Request, header, without
from agent_repl.gate.masking import knows_a_key
from agent_repl.gate.sigv4 import Signature, Signer
from agent_repl.gate.substitution import Substitution, Use
from agent_repl.keys import Key, issued
from agent_repl.keys.service_accounts import account_in

# These are sent beside a signature, and are of no use without the secret.
NAMES_A_SIGNER = re.compile(r"(?i)(?!.*SECRET).*(?:KEY_?ID|ACCESS_?KEY|SE(?:SSION|CURITY)_?TOKEN)")


class HttpLogin:
    """One request's log-in: stand-ins are swapped, and what was signed with one is signed again.

    `given` is the request as code sent it, with its body once that has been read.
    """

    def __init__(self, substitution: Substitution, given: Request) -> None:
        self._swaps = substitution
        self._keys = substitution.keys
        self._destination = substitution.destination
        self._given = given
        self._signer: Signer | None = None
        self._assertion: Assertion | None = None
        self._real_jwt = b""
        self.signature = Signature.of(given)
        self.sign_in: oauth.SignIn | None = None

    def needs_whole_body(self) -> bool:
        """Whether the body is signed, and the request does not give its hash."""
        return bool(self.signature and not self.signature.stated_hash(self._given))

    def begin(self) -> AbstractContextManager[object]:
        """Hold this until the reply is passed on: a refresh token may work only once."""
        self.sign_in = oauth.SignIn.of(self._given, self.signature)
        renews = self.sign_in and self._swaps.uses_in(self.sign_in.field("refresh_token"))
        return self._keys.renewing(renews[0].key.name) if renews else nullcontext()

    def complete(self, request: Request) -> None:
        """Put the keys in the request. An AWS signature is left for `sign`."""
        swaps = self._swaps
        if signing := self._signing_uses():
            return swaps.settle(signing)
        uses = swaps.uses_in_head(request) + self._assertion_use()
        # What a signature covers is the user's data, and is sent as it is.
        body = request.body if isinstance(request.body, bytes) and not self.signature else b""
        for use in swaps.uses_in(body):
            is_credential = self.sign_in and self.sign_in.is_credential(use.key)
            uses.append(use._replace(in_body=not is_credential))
        if uses:
            swaps.settle(uses)
            swaps.swap_all(request, in_body=bool(body))
        if self._assertion and self.sign_in and self._assertion.key.name in swaps.granted:
            self._real_jwt = self._assertion.signed()
            request.replace_body(body.replace(self.sign_in.field("assertion"), self._real_jwt, 1))
        if any(use.subject is not use.owner for use in swaps.granted.values()):
            self._keys.consent.unused_tokens.clear()
        return None

    def masks(self) -> bool:
        """Whether the reply may hold a key that code must not see."""
        return bool(self._swaps.granted) or knows_a_key(self._keys, self._destination)

    def sign(self, request: Request) -> None:
        """Call this last, since the signature covers the headers."""
        if self._signer and (use := self._swaps.granted.get(self._signer.key.name)):
            self._signer.sign(request, use.key.secret, self._swaps.swap)

    def expects_tokens(self) -> bool:
        return bool(self.sign_in and self._owner())

    def keep_tokens(self, reply: bytes) -> bytes:
        """Save the tokens that a reply holds, and return it with their stand-ins."""
        sign_in, owner = self.sign_in, self._owner()
        if not (sign_in and owner):
            return reply
        if self._real_jwt:  # a refusal may quote it
            reply = reply.replace(self._real_jwt.rpartition(b".")[2], b"masked")
        claims = self._assertion.lasting_claims() if self._assertion else b""
        identity = f"{owner.slot} {self._destination}".encode() + sign_in.identity(claims)
        renewed = use.key.name if (use := self._renewed()) else ""
        # Code that was handed a key gets its tokens too, but the next start needs the renewed one.
        rewritten, tokens = token_replies.take_tokens(
            reply,
            identity,
            renewed,
            only_that=owner.in_code,
            may_be_token=self._is_new if sign_in.is_log_in else None,
        )
        if tokens:
            self._keys.keep_tokens(owner, tokens)
            self._keys.consent.unused_tokens.add(owner.name)
            self._confirm_hosts()
        return rewritten if self.masks() else reply

    def keep_cookies(self, headers: Headers) -> Headers:
        """Save the sessions that a reply's headers start or renew, in cookies or by themselves."""
        sign_in, given = self.sign_in, self._given
        owner = self._owner() if sign_in or header(headers, b"set-cookie") else None
        if not owner or owner.in_code:
            return headers
        sent = header(given.headers, b"cookie").replace(b'"', b"")

        def name_for(label: bytes, value: str) -> str | None:
            for use in self._swaps.granted.values():
                is_it = b"%b=%b" % (label, use.key.stand_in.encode()) in sent
                if is_it and use.key is not use.owner:
                    return use.key.name
            if not (
                self._is_new(value) and (sign_in or token_replies.NAMES_A_SESSION.search(label))
            ):
                return None
            who = sign_in.identity() if sign_in else header(given.headers, b"authorization")
            whose = f"{owner.slot} {self._destination} {label!r}".encode()
            return issued.token_name("COOKIE", whose + who)

        is_log_in = bool(sign_in and sign_in.is_log_in)
        headers, tokens = token_replies.take_from_headers(headers, name_for, is_log_in=is_log_in)
        # A session that began earlier now gives access. Code has it, but output is masked.
        earlier = token_replies.sessions_in(sent).items() if is_log_in else ()
        tokens = {name: it for label, it in earlier if (name := name_for(label, it))} | tokens
        if tokens:
            self._keys.keep_tokens(owner, tokens)
        return headers

    def explain(self, status: int) -> None:
        """If the server refused what code computed from a stand-in, say so, and offer the key."""
        swaps, given = self._swaps, self._given
        if status not in computed_logins.REFUSALS or self._signer or self._assertion:
            return None
        if advice := self._better_way():
            return swaps.reports.note(advice)
        unsent = [
            key
            for key in self._keys.all()
            if not (key.provider or key.in_code or key.name in swaps.granted)
            and self._keys.may_use(key)
        ]
        bound = [key for key in unsent if key.is_for(self._destination)]
        candidates = bound or [key for key in unsent if key.is_open]
        trust_url = bool(swaps.granted or (bound and not self.signature))
        part = candidates and computed_logins.computed_part(given, trust_url=trust_url)
        if part and not swaps.withheld:
            why = (
                f"{self._destination} refused a request in which {part} is computed from a key. "
                "Code has only a stand-in, which is swapped only where it is sent as it is."
            )
            with swaps.waiting():
                offer_to_hand(self._keys, swaps.allowed, swaps.reports, candidates, why)
        return None

    def _is_new(self, value: str) -> bool:
        """Whether the server made it. A key that it repeats must not go where tokens may."""
        given = self._given
        body = given.body if isinstance(given.body, bytes) else b""
        parts = (given.target, body, *(text for _, text in without(given.headers, b"cookie")))
        is_repeated = any(value.encode() in part for part in parts)
        keys = (use.owner.secret for use in self._swaps.granted.values())
        return not (
            is_repeated or any(secret in unquote(value) or secret in value for secret in keys)
        )

    def _confirm_hosts(self) -> None:
        """The keys that got tokens are for this host, if a sentence had only suggested it."""
        for key in (use.owner for use in self._swaps.granted.values()):
            if key.is_guess and not self.signature:
                self._keys.update(key.name, is_guess=False)

    def _better_way(self) -> str | None:
        login = header(self._given.headers, b"authorization").removeprefix(b"Bearer ")
        if Assertion.of(login, self._keys.all()):
            return (
                "A service account's stand-in private key cannot sign a JWT for an API. Get an "
                "access token: give the credentials scopes, and with_always_use_jwt_access(False)."
            )
        if b"AWSAccessKeyId=" in self._given.target and self._swaps.granted:
            return (
                "That URL has AWS's old signature, made with a stand-in. Only version 4 is signed "
                "again: give the client config=botocore.config.Config(signature_version='s3v4')."
            )
        return None

    def _signing_uses(self) -> list[Use]:
        signature, given = self.signature, self._given
        if not signature or signature.signs_each_chunk(given):
            return []
        owners = [key for key in self._keys.all() if not (key.provider or account_in(key.secret))]
        secrets = [key.called(name) for key in owners for name in (key.name, *key.former_names)]
        secrets += (token for key in owners for token in issued.tokens_of(key))
        secrets.sort(key=lambda key: "SECRET" not in key.name)
        tried = [(key, key.stand_in) for key in secrets]
        if self.masks():  # then the gate changes headers, and so voids even a real signature
            handed = (key for key in owners if key.in_code and key.is_for(self._destination))
            tried += ((key, key.secret) for key in handed)
        self._signer = signer = Signer.find(given, signature, tried)
        if not signer:
            return []
        beside = self._swaps.uses_in(signature.key_id + b" " + signature.session_token)
        secret = self._swaps.uses_in(signer.key.stand_in.encode())
        return [
            *(use._replace(harmless=bool(NAMES_A_SIGNER.match(use.key.name))) for use in beside),
            *(use._replace(signs=True, harmless=True) for use in secret),
        ]

    def _assertion_use(self) -> list[Use]:
        text = self.sign_in.field("assertion") if self.sign_in else b""
        self._assertion = assertion = Assertion.of(text, self._keys.all()) if text else None
        if not assertion:
            return []
        if obstacle := assertion.obstacle(self._destination, self._given.path):
            self._swaps.withhold(assertion.key, obstacle)
            return []
        return [Use(assertion.key, assertion.key, signs=True)]

    def _renewed(self) -> Use | None:
        """The refresh token that the request uses up, if it is one of the user's keys."""
        sent = self.sign_in.fields.get("refresh_token") if self.sign_in else None
        handed = (Use(key, key) for key in self._keys.all() if key.in_code and key.secret == sent)
        swapped = (use for use in self._swaps.granted.values() if use.key.stand_in == sent)
        return next(swapped, None) or next(handed, None)

    def _owner(self) -> Key | None:
        """The key that the reply's tokens belong to."""
        if renewed := self._renewed():
            return renewed.owner
        keys = [use.owner for use in self._swaps.granted.values()]
        if not keys and self.sign_in and self.sign_in.is_grant:
            usable = filter(self._keys.may_use, self._keys.all())
            keys = [key for key in usable if key.is_for(self._destination) and not key.provider]
            keys = [key for key in keys if key.in_code] or keys
        return max(keys, key=lambda key: "SECRET" in key.name, default=None)
