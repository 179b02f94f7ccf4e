"""Imports the openai SDK's client without its thousands of generated types.

They take two thirds of the SDK's import time, and this package reads plain JSON. Only four
`__init__` files pull them in, so each of those runs when a name of its own is first asked for.
All this happens under a private name: a program that imports `openai` gets an ordinary one.
"""

import importlib.util
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agent_repl import __version__
from agent_repl.model.endpoint import Endpoint

PRIVATE_NAME = "_agent_repl_openai"


def _postpone(name: str, init: Path) -> None:
    spec = importlib.util.spec_from_file_location(name, init)
    assert spec and spec.loader
    package, loader = importlib.util.module_from_spec(spec), spec.loader

    def find(attribute: str) -> Any:
        # Tools that walk sys.modules ask for names such as __wrapped__.
        if attribute.startswith("__") or importlib.util.find_spec(f"{name}.{attribute}"):
            raise AttributeError(attribute)  # an import then looks for a submodule
        del vars(package)["__getattr__"]
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = find
    sys.modules[name] = package


if TYPE_CHECKING:
    from openai import APIConnectionError, APIStatusError, OpenAI
else:
    _folder = Path(importlib.util.find_spec("openai").origin).parent
    _postpone(PRIVATE_NAME, _folder / "__init__.py")
    for _part in ("types", "types.shared", "lib"):
        _postpone(f"{PRIVATE_NAME}.{_part}", _folder.joinpath(*_part.split("."), "__init__.py"))

    from _agent_repl_openai._client import OpenAI
    from _agent_repl_openai._exceptions import APIConnectionError, APIStatusError

STATUS_ERROR, CONNECTION_ERROR = APIStatusError, APIConnectionError


class _WithoutOpenAIHeaders(OpenAI):
    """The SDK's client without the headers from OPENAI_* variables, which are for OpenAI alone."""

    @property
    def default_headers(self) -> dict[str, Any]:
        headers = {"Content-Type": "application/json", "User-Agent": f"agent-repl/{__version__}"}
        is_azure = "api-version" in self.default_query or self.base_url.host.endswith(".azure.com")
        return headers | ({"api-key": self.api_key} if is_azure else {})


def new_sdk(endpoint: Endpoint, **options: Any) -> OpenAI:
    kind = OpenAI if endpoint.provider.name == "openai" else _WithoutOpenAIHeaders
    return kind(api_key=endpoint.key or "none", base_url=endpoint.url, **options)
