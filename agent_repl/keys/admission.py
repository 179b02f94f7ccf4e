"""Takes the keys out of what the user typed, and stores them."""

from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace as changed

from agent_repl.errors import Failure
from agent_repl.keys import service_accounts
from agent_repl.keys.aws import with_aws_names
from agent_repl.keys.consent import Consent
from agent_repl.keys.editing import EditableKeyring
from agent_repl.keys.marks import one_way_mask
from agent_repl.keys.masking import replaced
from agent_repl.keys.naming import (
    GENERIC,
    is_common,
    is_password,
    name_for,
    place_of,
    spelled,
    with_question_mark,
)
from agent_repl.keys.sentences import find_called_keys
from agent_repl.keys.services import BY_NAME, Service
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import Found, is_hash, is_wordy, looks_random, pattern
from agent_repl.keys.validation import check_hosts, is_name
from agent_repl.keys.wrapped_lines import find_wrapped
from agent_repl.user import Question

if TYPE_CHECKING:
    from agent_repl.keys.server_kinds import Place

MESSAGE_LIMIT = 20_000_000
MOST_STORED = 50
MOST_QUESTIONS = 5
# Code computes with values of these names, so a stand-in would silently change its results.
_COMPUTED_WITH = r"(?:(?:SECRET|ENCRYPTION|SIGNING|CIPHER|AES|HMAC)_)?KEY|SECRET|PASSWORD"
_CODE_COMMAND = r"\s*/py\s"


class Admitted(NamedTuple):
    """What the user typed, with its keys taken out. `text` is safe to keep and to show.

    If it was code, `code` is what to run: it still has the tokens that nobody confirmed as keys.
    """

    text: str
    code: str


class Keys(EditableKeyring):
    """The keyring as the rest of the agent sees it: it also takes in what the user types."""

    @cached_property
    def consent(self) -> Consent:
        return Consent(self)

    def begin_cell(self, code: str) -> None:
        self.note_code(code)
        self.consent.begin_cell(code)

    def admit_variable(self, name: str, value: str) -> str:
        """A variable's value for code, with stand-ins for its keys. They last for this run."""
        if account := service_accounts.account_in(value.strip()):
            secret = service_accounts.on_one_line(value.strip())
            self.give(Key(name, secret, check_hosts([account.token_uri])))
            return service_accounts.for_code(secret)
        text = f"{name.upper()}={value}"
        start = len(text) - len(value)
        found = [key for key in self.masker().find(text) if key.start >= start]
        marked = []
        for number, key in enumerate(found):
            place = place_of(text, key, found)
            service = BY_NAME.get(name) or (key.services[0] if len(key.services) == 1 else None)
            own = name if key.end - key.start == len(value) else f"{name}_SECRET{number or ''}"
            known = self.get(own)
            hosts = known.hosts if known and known.secret == key.secret else ()
            hosts = place.hosts or hosts or (service.hosts if service else ())
            given = place.given_to(Key(own, key.secret, hosts))
            self.give(spelled(given, text, key))
            marked.append(key._replace(mark=given.stand_in))
        return replaced(text, marked, start, len(text))

    def with_handed(self, variables: dict[str, str]) -> dict[str, str]:
        """Admitted variables, with the real value of each key that is handed to code."""
        for key in (key for key in self.all() if key.in_code) if variables else ():
            variables = {
                name: key.secret
                if value == key.stand_in
                else value.replace(key.stand_in, key.as_typed or key.secret)
                for name, value in variables.items()
            }
        return variables

    def admit(self, text: str, *, reply: str = "", is_code: bool = False) -> Admitted:
        """The user's own words, with each key stored and replaced by its mark.

        `reply` is what the model said last, which may have been a request for a key.
        """
        if len(text) > MESSAGE_LIMIT:
            raise Failure(f"That message is over the limit of {MESSAGE_LIMIT:,} characters.")
        text = text.encode(errors="replace").decode()  # a lone surrogate could not be saved
        return _Admission(self, text, is_code=is_code).run(reply)


class _Admission:
    """The search of one message for keys. It stores them, and asks the user about doubtful tokens.

    If nobody answers, the token is treated as a key.
    """

    def __init__(self, keys: EditableKeyring, text: str, *, is_code: bool) -> None:
        self._keys = keys
        self._text = text
        self._is_code = is_code
        self._questions = 0
        self._found: list[Found] = []

    def run(self, reply: str) -> Admitted:
        keys = self._keys
        is_code = self._is_code or pattern(_CODE_COMMAND).match(self._text)
        self._text = text = self._unwrapped(self._text if is_code else self._without_key_files())
        found = keys.masker().find(text, find_called_keys(text, reply, passwords=not is_code))
        if is_code:
            found = [key for key in map(_as_in_code, found) if key]
        else:
            found = with_aws_names(text, [with_question_mark(text, key) for key in found])
        if not found:
            return Admitted(text, text)
        self._found = found
        new: dict[str, Found] = {}
        for key in sorted(found, key=lambda key: key.doubtful):
            if not key.mark or self._is_pasted_again(key):
                new.setdefault(key.secret, key)
        marks = {secret: self._admit(key) for secret, key in list(new.items())[:MOST_STORED]}
        repeated = (key for key in found if marks.get(key.secret) and key is not new[key.secret])
        for key in islice(filter(self._is_pasted_again, repeated), MOST_STORED):
            self._admit_again(key)  # one password may stand in several servers' URLs
        if len(new) > MOST_STORED:
            keys.notify(f"{len(new) - MOST_STORED:,} more keys were masked, and not stored.")
        self._note_providers({key.secret for key in found})
        if new:  # search again: a key that is now stored may also occur with no label near it
            rest = [key._replace(mark=marks.get(key.secret) or key.mark) for key in found]
            spans = {key.start: key for key in rest if marks.get(key.secret)}
            found = keys.masker(by_shape=False).find(text, rest)
            # A key that is escaped in a URL gets its stand-in, where its encodings get only a mask.
            found = [
                it if (it := spans.get(key.start, key)).end == key.end else key for key in found
            ]
        safe = replaced(text, found, 0, len(text))
        if not keys.run_as_typed:
            return Admitted(safe, safe)
        sure = (key for key in found if key.secret not in keys.run_as_typed)
        return Admitted(safe, replaced(text, sure, 0, len(text)))

    def _without_key_files(self) -> str:
        text, project = self._text, self._keys.project
        for typed, account in islice(service_accounts.find_key_files(text), MOST_STORED):
            secret, hosts = service_accounts.on_one_line(typed), check_hosts([account.token_uri])
            key = Key(service_accounts.NAME, secret, hosts, project=project)
            text = text.replace(typed, self._store(key))
        return text

    def _unwrapped(self, text: str) -> str:
        """Join the lines of a key that was copied from a narrow window, unless the user says no."""
        for start, end in reversed(list(find_wrapped(text))):
            key = "".join(text[start:end].split())
            question = Question(
                f"The key that starts with {key[:4]} seems to go on in the next line. Does it?",
                {"yes": "yes, join the lines", "no": "no"},
            )
            if self._ask(question) != "no":
                text = text[:start] + key + text[end:]
        return text

    def _is_pasted_again(self, found: Found) -> bool:
        """Whether a known key stands here as a key does, and not in base64 or the like."""
        from urllib.parse import unquote

        typed = self._text[found.start : found.end]
        known = [key for key in self._keys.everywhere() if key.secret == found.secret]
        if not known or any(key.provider for key in known):
            return False
        return typed in (found.secret, known[0].as_typed) or unquote(typed) == found.secret

    def _admit_again(self, found: Found) -> str:
        """Pasting a known key gives it to this project, and to the host that it comes with."""
        keys = self._keys
        known = (key for key in keys.everywhere() if key.secret == found.secret)
        old = max(known, key=lambda key: (key.serves(keys.project), key.project == keys.project))
        place = place_of(self._text, found._replace(name=old.name), self._found)
        if (
            place.is_guess and old.hosts
        ):  # people use one password for several servers, but no token
            place = place._replace(hosts=place.hosts * is_password(old.name), is_guess=old.is_guess)
        hosts = place.hosts
        if (
            keys.may_use(old)
            and set(hosts) <= set(old.hosts)
            and place.user in ("", old.user or place.user)
        ):
            return old.mark
        new = changed(old, project=keys.project, shared_with=(), handed_to=(), in_code=False)
        return self._store(place.given_to(changed(new, hosts=(), in_clear=False)) if hosts else new)

    def _admit(self, found: Found) -> str:
        if found.mark:
            return self._admit_again(found)
        place = place_of(self._text, found, self._found)
        is_doubtful = found.doubtful and (self._is_code or not place.hosts or is_hash(found.secret))
        answer = self._ask(_is_it_a_key(found.secret)) if is_doubtful else "yes"
        if answer == "no":
            self._keys.not_keys.add(found.secret)
            return ""
        if answer is None and self._is_code:
            self._keys.hide(Key("key", found.secret))
            self._keys.run_as_typed.add(found.secret)
            return one_way_mask("key")
        if is_common(found.secret) and not place.hosts:
            self._keys.notify(f"{found.name} is masked, and not stored. `keys add` can store it.")
            return one_way_mask("key")
        service = self._service(found, place)
        name = name_for(found, service, place)
        if not is_name(name):
            return one_way_mask("key")
        if service and service.provider:
            return self._store(Key(name, found.secret, service.hosts, service.provider))
        key = Key(name, found.secret, service.hosts if service else (), project=self._keys.project)
        if not (key.hosts and place.is_guess):
            key = place.given_to(key)
        return self._store(spelled(key, self._text, found))

    def _store(self, key: Key) -> str:
        old = self._keys.replaceable(key.name)
        is_elsewhere = old and old.hosts and key.hosts and set(old.hosts).isdisjoint(key.hosts)
        is_anothers = old and old.user and key.user not in ("", old.user)
        is_rival = old and not (is_elsewhere or is_anothers or pattern(GENERIC).fullmatch(key.name))
        key = self._keys.store(key, ask=bool(is_rival) and self._may_ask(old))
        self._keys.notify(f"Stored {key.name} {key.purpose}.")
        return key.mark

    def _service(self, found: Found, place: "Place") -> Service | None:
        if len(found.services) == 1 and found.services[0].hosts:
            return found.services[0]
        named = (found.is_variable and BY_NAME.get(found.name)) or self._service_in_words(found)
        if len(found.services) > 1 and place.hosts and not place.is_guess:
            return next((it for it in found.services if place.hosts[0] in it.hosts), None)
        if named or len(found.services) < 2:
            return named or next(iter(found.services), None)
        by_title = {service.title.lower(): service for service in found.services}
        choices = {title: f"{one.title} ({one.hosts[0]})" for title, one in by_title.items()}
        question = Question(
            "Several services have keys of this shape. Which one is it for?",
            choices | {"another": "another, to be named at its first use"},
        )
        return by_title.get(self._ask(question) or "")

    def _service_in_words(self, found: Found) -> Service | None:
        """The service that the text names, as in "my OpenAI key is ...", if the shape fits."""
        before = self._text[max(found.start - 80, 0) : found.start]
        said = pattern(
            r"(?i)(?:(\w+(?: face)?)(?: search)?[ _-](?:api[ _-]?)?(?:key|token)"
            r"|(?:key|token) for (\w+(?: face)?))(?: is)?\W*$"
        ).search(before)
        title = (said[1] or said[2]).lower() if said else ""
        for service in found.services:
            if title in service.title.lower().split("|") and service.hosts:
                return service
        return None

    def _ask(self, question: Question) -> str | None:
        return self._keys.user.ask(question) if self._may_ask(question) else None

    def _may_ask(self, about: object) -> bool:
        self._questions += about is not None
        return self._questions <= MOST_QUESTIONS

    def _note_providers(self, secrets: set[str]) -> None:
        keys = self._keys
        for key in keys.all():
            in_use = key.provider and key.hosts and keys.secret_for(key.hosts[0]) == key.secret
            if in_use and key.secret in secrets and key.provider not in keys.pasted_providers:
                keys.pasted_providers.append(str(key.provider))


def _as_in_code(found: Found) -> Found | None:
    """Judge a find again, knowing that it is in code. Return None if it is not a key.

    Code is full of sample passwords, and of encryption keys that no API is sent.
    """
    if found.mark or found.services or found.secret.startswith("-----"):
        return found
    is_name_like = pattern(r"[._/-]").search(found.secret) and is_wordy(found.secret, 0.5)
    if is_name_like or not looks_random(found.secret):
        return None
    return found._replace(doubtful=True) if pattern(_COMPUTED_WITH).fullmatch(found.name) else found


def _is_it_a_key(token: str) -> Question:
    start = token[: min(len(token) // 4, 4)]
    return Question(
        f"Is the token that starts with {start} ({len(token)} characters) a key?",
        {"yes": "yes, keep it secret", "no": "not a key"},
    )
