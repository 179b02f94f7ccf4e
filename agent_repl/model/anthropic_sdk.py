"""Anthropic's SDK, for its own API and for Claude on Bedrock and Vertex. It is slow to import."""

import os
from importlib.util import find_spec
from typing import Any

import anthropic

from agent_repl.errors import Failure
from agent_repl.model.endpoint import Endpoint

STATUS_ERROR, CONNECTION_ERROR = anthropic.APIStatusError, anthropic.APIConnectionError
CLOUD_PACKAGES = {"bedrock": ("boto3", "boto3"), "vertex": ("google.auth", "google-auth[requests]")}


def new_sdk(endpoint: Endpoint, **options: Any) -> Any:
    """A cloud's client finds its credentials and its region as that cloud's own tools do."""
    cloud = endpoint.provider.name
    options["base_url"] = endpoint.url or None
    key = endpoint.key or "none"
    if cloud not in CLOUD_PACKAGES:
        headers = None if cloud == "anthropic" else _gateway_headers(key)
        return anthropic.Anthropic(api_key=key, default_headers=headers, **options)
    module, package = CLOUD_PACKAGES[cloud]
    if not (find_spec(module.partition(".")[0]) and find_spec(module)):
        raise Failure(f"{endpoint.title} needs {package}: install the agent with [{cloud}].")
    if cloud == "vertex":
        return anthropic.AnthropicVertex(**options)
    # With any middleware, the SDK turns AWS's frames into the events of Anthropic's own stream.
    return anthropic.AnthropicBedrock(middleware=[lambda request, send: send(request)], **options)


def _gateway_headers(key: str) -> dict[str, Any]:
    """The key under both names that gateways read, and none of the headers meant for Anthropic."""
    lines = os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "").split("\n")
    omitted = {line.partition(":")[0].strip(): anthropic.omit for line in lines if ":" in line}
    return {**omitted, "Authorization": f"Bearer {key}", "X-Api-Key": key}
