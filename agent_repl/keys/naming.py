"""Works out what a pasted key is stored with: its name, its place and its spelling."""

from typing import TYPE_CHECKING

from msgspec.structs import replace as changed

from agent_repl.keys.services import BY_NAME, PROVIDER_VARIABLES, Service
from agent_repl.keys.store import Key
from agent_repl.keys.tokens import SHORTEST_KEY, Found, is_wordy, pattern
from agent_repl.keys.validation import is_name

if TYPE_CHECKING:
    from agent_repl.keys.server_kinds import Place

GENERIC = r"(?:API_?|ACCESS_|AUTH_|SECRET_|X_|URL_|PRIVATE_|BEARER_)*(?:KEY|TOKEN|SECRET|PASSWORD)"
_PASSWORD = r"PASS|PWD?(?![A-Z])"


def place_of(text: str, key: Found, found: list[Found]) -> "Place":
    from agent_repl.keys import places

    return places.place_of(text, key, found, is_password=is_password(key.name))


def is_password(name: str) -> bool:
    return bool(pattern(_PASSWORD).search(name))


def is_common(secret: str) -> bool:
    """Whether other text is likely to hold it by chance, and would be spoilt by its masking."""
    if len(secret) < SHORTEST_KEY:
        return secret.isalnum() or len(secret) < 4
    return (
        secret.isalpha()
        and is_wordy(secret)
        and (secret.islower() or secret.istitle() or secret.isupper())
    )


def spelled(key: Key, text: str, found: Found) -> Key:
    typed = text[found.start : found.end]
    is_escaped = typed != key.secret and typed not in key.secret
    return changed(key, as_typed=typed if is_escaped else "", is_common=is_common(key.secret))


def with_question_mark(text: str, found: Found) -> Found:
    """It is part of a password in a setting, or in mid-sentence, where it ends no question."""
    if found.mark or not text.startswith("?", found.end) or not is_password(found.name):
        return found
    before = text[max(found.start - 80, 0) : found.start]
    is_setting = pattern(r"(?:\A|\n)[ \t-]*[^\s:=]+ ?[:=] ?\Z").search(before)
    if is_setting or pattern(r"\?(?:[,;<]| [/-]\S| and )").match(text, found.end):
        return found._replace(end=found.end + 1, secret=found.secret + "?")
    return found


def name_for(found: Found, service: Service | None, place: "Place") -> str:
    """The name to store a key under.

    That of its variable is kept, unless it is generic, such as API_KEY, or another service's.
    """
    is_own = found.is_variable and BY_NAME.get(found.name, service) is service
    if service and (service.provider or not is_own or pattern(GENERIC).fullmatch(found.name)):
        return service.name
    name = found.name if is_name(found.name) else "API_KEY"
    for_a_user = is_password(name)
    if place.kind and (pattern(GENERIC).fullmatch(name) or (for_a_user and not found.is_variable)):
        told = f"{place.kind}_{'PASSWORD' if for_a_user else name}"
        if is_name(told) and told not in PROVIDER_VARIABLES:
            return told
    return name
