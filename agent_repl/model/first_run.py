"""The questions that get a user connected."""

from agent_repl.errors import Failure
from agent_repl.keys import Keys
from agent_repl.keys.shapes import find_shapes
from agent_repl.keys.tokens import one_byte_each
from agent_repl.keys.validation import clean_secret
from agent_repl.providers import LOCAL, LOCAL_MODEL, PROVIDERS, Provider
from agent_repl.user import Question, User

WAYS = {
    "paste": "paste a provider's key",
    "run": f"run a model on this machine (downloads {LOCAL_MODEL}, about 3 GB)",
    "cancel": "cancel",
}


def offer_ways(user: User, keys: Keys) -> Provider | None:
    way = user.ask(Question("No model is connected.", WAYS))
    if way == "run":
        return LOCAL
    secret = user.ask(Question("Key:", hidden=True)) if way == "paste" else None
    if not (secret and secret.strip()):
        return None
    provider = _recognise(secret) or _ask_provider(user)
    if provider:
        _store(keys, provider, secret)
    return provider


def ask_for_key(user: User, keys: Keys, provider: Provider) -> bool:
    secret = (user.ask(Question(f"Key for {provider.title}:", hidden=True)) or "").strip()
    if secret:
        _store(keys, provider, secret)
    return bool(secret)


def _store(keys: Keys, provider: Provider, secret: str) -> None:
    keys.add(provider.key_variables[0], secret, [provider.host], provider=provider.name)


def _recognise(secret: str) -> Provider | None:
    """The provider that alone has keys of this shape. A key is never tried on a provider."""
    key = clean_secret(secret, "")
    found = next(find_shapes(key, one_byte_each(key)), None)
    names = {service.provider for service in found.services if service.provider} if found else set()
    return PROVIDERS[names.pop()] if len(names) == 1 else None


def _ask_provider(user: User) -> Provider | None:
    names = [name for name, provider in PROVIDERS.items() if provider.needs_key]
    answer = user.ask(Question(f"Whose key is it? ({', '.join(names)})"))
    if not answer:
        return None
    if answer.strip().lower() not in names:
        raise Failure(f"The key is not stored: its provider must be one of {', '.join(names)}.")
    return PROVIDERS[answer.strip().lower()]
