"""Works out which model to use, and with which key."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from agent_repl.background import Background
from agent_repl.errors import Failure, UsageError
from agent_repl.json_file import JsonFile
from agent_repl.keys import Keys
from agent_repl.model.endpoint import WIRE_PATHS, Endpoint
from agent_repl.model.servers import list_models
from agent_repl.providers import CUSTOM, LOCAL, LOCAL_MODEL, PROVIDERS, Provider
from agent_repl.settings import Settings

KeepChoice = Callable[[str, str | None], None]  # given the new `model` and `base_url` settings
KEY_GOES_ELSEWHERE = "Put the key in AGENT_REPL_API_KEY."
STORE = "the key store"
HOW_TO_CONNECT = (
    "No model is connected. Set or paste a provider's key, such as XAI_API_KEY, "
    "start Ollama, or run one on this machine with --model local: or /model local:"
)


class MissingKey(Failure):
    """The chosen provider needs a key, and there is none."""

    def __init__(self, provider: Provider) -> None:
        super().__init__(
            f"{provider.title} needs a key. Set {provider.key_variables[0]}, or paste one."
        )
        self.provider = provider


class Chooser:
    """The search for a model. Its methods may ask servers for theirs, and so load the SDK."""

    def __init__(self, settings: Settings, keys: Keys, keep_choice: KeepChoice) -> None:
        self._keep_choice = keep_choice
        self.settings = settings
        self._keys = keys
        self._saved = JsonFile(settings.home / "model.json", dict[str, str])
        self._base_url = settings.base_url
        self.pasted: set[str] = set()
        if settings.base_url:
            self._custom(settings.base_url)
        elif settings.model:
            _parse(settings.model)

    def default(self, *, without_pasted: bool = False) -> Endpoint | None:
        settings = self.settings
        if settings.base_url:
            return self._on_server(self._custom(settings.base_url), settings.model or "")
        if settings.model:
            return self.named(settings.model)
        if name := self._saved.read().get("model"):
            try:
                return self.named(name)
            except UsageError as error:  # no flag is at fault, and the REPL must still open
                raise Failure(f"{error} Choose another model with /model or --model.") from None
        for endpoint in sorted(self.with_keys(), key=lambda found: found.key_source == STORE):
            provider = endpoint.provider
            # Beside a base URL, the variable most likely holds some other server's key.
            prefix = endpoint.key_source.removesuffix("_API_KEY")
            address = os.environ.get(f"{prefix}_BASE_URL") or provider.host
            if prefix in ("OPENAI", "ANTHROPIC") and provider.host not in address:
                continue
            if not (without_pasted and provider.name in self.pasted):
                return endpoint
        for endpoint, models in self.offers(self._local_servers()):
            if not models[0].endswith("cloud"):
                return replace(self._at(endpoint.provider, endpoint.url), model=models[0])
        return None

    def named(self, name: str, current: Endpoint | None = None) -> Endpoint:
        """`name` is PROVIDER:ID, PROVIDER, or an ID on the server that is or was in use."""
        if name.partition(":")[0].lower() not in PROVIDERS:
            server = self._custom(self._base_url) if self._base_url else current
            if (meant := _meant(name)) and not (server and self._lists(server, name)):
                raise UsageError(f"There is no provider or model {name!r}. Did you mean {meant}?")
            if server and self._base_url:
                return self._on_server(server, name)
            if current and ":" not in name:
                name = f"{current.provider.name}:{name}"
        provider, model = _parse(name)
        if provider is LOCAL:
            return Endpoint(LOCAL, model, "")
        endpoint = self._at(provider)
        if not provider.hosted:
            return self._on_server(self._running(endpoint), model)
        if provider.needs_key and not endpoint.key:
            raise MissingKey(provider)
        return replace(endpoint, model=model or provider.model)

    def remember(self, endpoint: Endpoint) -> None:
        """Keep the choice for this agent's other conversations, and for the next start."""
        is_custom = endpoint.provider is CUSTOM
        if not is_custom:
            with self._saved.edit() as saved:
                saved["model"] = endpoint.name
        base_url = endpoint.address if is_custom else None
        self.settings = replace(self.settings, model=endpoint.name, base_url=base_url)
        self._keep_choice(endpoint.name, base_url)

    def with_keys(self) -> list[Endpoint]:
        hosted = (self._at(provider) for provider in PROVIDERS.values() if provider.needs_key)
        return [endpoint for endpoint in hosted if endpoint.key]

    def reachable(self) -> list[Endpoint]:
        custom = [self._custom(self._base_url)] if self._base_url else []
        return [*custom, *self.with_keys(), *self._local_servers()]

    def offers(self, endpoints: list[Endpoint]) -> list[tuple[Endpoint, list[str]]]:
        """Ask these servers for their models, all at once. Those that list none are left out."""
        lookups = [(endpoint, Background(partial(list_models, endpoint))) for endpoint in endpoints]
        return [(endpoint, models) for endpoint, found in lookups if (models := found.result())]

    def _local_servers(self) -> list[Endpoint]:
        """The usual local servers. They get no key, as anything may be listening on those ports."""
        if not self.settings.discover:
            return []
        servers = (item for item in PROVIDERS.values() if item.url and not item.hosted)
        return [Endpoint(provider, "", url) for provider in servers for url in self._urls(provider)]

    def _urls(self, provider: Provider) -> list[str]:
        if url := self.settings.provider_urls.get(provider.name):
            return [_checked_url(url, f"provider_urls.{provider.name}")]
        return [provider.url, *provider.former_urls]

    def _running(self, endpoint: Endpoint) -> Endpoint:
        urls = self._urls(endpoint.provider)
        if len(urls) > 1:
            for found, _models in self.offers(
                [Endpoint(endpoint.provider, "", url) for url in urls]
            ):
                return replace(endpoint, url=found.url)
        return endpoint

    def _at(self, provider: Provider, url: str = "") -> Endpoint:
        url = url or self._urls(provider)[0]
        stored = self._keys.secret_for(provider.host) if provider.needs_key else None
        variable = next((name for name in provider.key_variables if _clean(name)), None)
        if stored and (provider.name in self.pasted or not variable):
            return Endpoint(provider, provider.model, url, stored, STORE)
        key = _clean(variable) if variable else ""
        if not (key.isascii() and key.isprintable()):
            raise Failure(f"{variable} holds a character that no key has. Copy the key again.")
        return Endpoint(provider, provider.model, url, key, variable or "")

    def _custom(self, url: str) -> Endpoint:
        url, _, query = url.strip().partition("?")
        if query and not re.fullmatch(r"api-version=[\w.-]+", query):
            raise UsageError(f"--base-url takes no query but api-version. {KEY_GOES_ELSEWHERE}")
        url = _checked_url(url, "--base-url")
        wire = next((wire for wire, path in WIRE_PATHS.items() if url.endswith(path)), None)
        endpoint = self._at(CUSTOM, url.removesuffix(WIRE_PATHS[wire]) if wire else url)
        return replace(endpoint, named_wire=wire, query=query)

    def _lists(self, server: Endpoint, name: str) -> bool:
        offers = self.offers([server]) if server.url else []
        return any(name in (it, it.partition(":")[0]) for _, models in offers for it in models)

    def _on_server(self, endpoint: Endpoint, model: str) -> Endpoint:
        if model:
            return replace(endpoint, model=model.encode(errors="replace").decode())
        offers = self.offers([endpoint])
        if not offers:
            raise Failure(f"No model is listed at {endpoint.url}. Is the server running?")
        models = offers[0][1]
        if endpoint.provider is CUSTOM and len(models) > 1:
            raise UsageError(f"--base-url needs --model. The server has: {', '.join(models[:20])}.")
        return replace(endpoint, model=models[0])


def _clean(variable: str) -> str:
    return os.environ.get(variable, "").strip().strip("\"'").strip()


def _checked_url(url: str, place: str) -> str:
    url = url.strip().rstrip("/").removesuffix("/chat/completions")
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise UsageError(f"{place} takes an address such as http://127.0.0.1:8080/v1.")
    if "@" in parts.netloc or parts.query:
        raise UsageError(f"{place} takes no password or query. {KEY_GOES_ELSEWHERE}")
    return parts.geturl()


def _meant(name: str) -> str | None:
    """The name with its provider spelt right, if that looks like a slip."""
    import difflib

    prefix, colon, model = name.partition(":")
    close = difflib.get_close_matches(prefix.lower(), PROVIDERS, n=1, cutoff=0.7)
    return close[0] + colon + model if close else None


def _parse(name: str) -> tuple[Provider, str]:
    prefix, _, model = name.strip().partition(":")
    provider = PROVIDERS.get(prefix.lower())
    if provider is None or not model.isprintable():
        hint = f" Did you mean {meant}?" if not provider and (meant := _meant(name)) else ""
        raise UsageError(
            f"{name!r} is not a model's name.{hint} Write PROVIDER:ID, with one of: "
            f"{', '.join(PROVIDERS)}. For any other server, use --base-url."
        )
    return provider, _local_model(model) if provider is LOCAL else model


def _local_model(name: str) -> str:
    """A GGUF file's absolute path, or OWNER/REPOSITORY[:QUANTISATION] on Hugging Face."""
    if not name:
        return LOCAL_MODEL
    repository = name.partition(":")[0]
    if name.startswith(("/", ".", "~")) or repository.lower().endswith(".gguf"):
        path = Path(os.path.abspath(os.path.expanduser(name)))
        if not path.is_file():
            raise UsageError(f"There is no file {path}.")
        return str(path)
    if repository.count("/") != 1:
        raise UsageError(
            f"local: takes a .gguf file or a Hugging Face name, such as {LOCAL_MODEL}."
        )
    return name
