"""Where requests go: a model, its server's address, and the key for that address alone."""

from urllib.parse import urlsplit

from msgspec import Struct

from agent_repl.providers import CUSTOM, Provider, WireName

WIRE_PATHS: dict[WireName, str] = {"responses": "/responses", "messages": "/messages"}


class Endpoint(Struct, frozen=True):
    """A model on a server. `key_source` says where its key was found.

    A custom address can end in the path of a wire format, `named_wire`, and have a `query`.
    """

    provider: Provider
    model: str
    url: str
    key: str = ""
    key_source: str = ""
    named_wire: WireName | None = None
    query: str = ""

    @property
    def wire(self) -> WireName:
        return self.named_wire or self.provider.wire

    @property
    def address(self) -> str:
        """What `--base-url` takes."""
        path = WIRE_PATHS[self.named_wire] if self.named_wire else ""
        return self.url + path + f"?{self.query}" * bool(self.query)

    @property
    def name(self) -> str:
        """What `--model` takes."""
        return self.model if self.provider is CUSTOM else f"{self.provider.name}:{self.model}"

    @property
    def origin(self) -> str:
        """Who may be sent this model's reasoning again."""
        return self.provider.name or self.url

    @property
    def title(self) -> str:
        return self.provider.title or f"The server at {self.url}"

    @property
    def on_this_machine(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        return host in ("localhost", "::1", "0.0.0.0") or (
            host.startswith("127.") and host.replace(".", "").isdigit()
        )

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r}, {self.url!r})"
