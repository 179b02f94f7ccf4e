"""Tells what a provider's error means: wait and retry, send less, or give up and say why."""

import re
import time
from collections.abc import Mapping
from typing import Any

from agent_repl.errors import Failure
from agent_repl.model.endpoint import Endpoint

_NO_MONEY = (
    r"insufficient_quota|credit_balance_exhausted|_spend_limit_exceeded|credit balance is too low"
    r"|used all available credits"
)
_WRONG_KEY = (
    r"invalid_api_key|api.key.(not.valid|invalid)|(incorrect|invalid) api key|valid api key"
)
_OVERFLOW = (
    r"context_length_exceeded|exceed_context_size_error|request.too.large"
    r"|(prompt|input) is too long|maximum (prompt|context) length|input token count.*exceeds"
    r"|max context length|reduce the length of the messages|greater than the context length"
    r"|exceeds the (available )?context|context size has been exceeded|exceed context limit"
)
_STATED_WINDOW = (
    r"(?:maximum (?:prompt|context) length is|'n_ctx':|tokens allowed|\d tokens >|: Limit"
    r"|context limit: \d+ \+ \d+ >) \(?(\d{3,})"
)
_NO_REASONING = (
    r"invalid_encrypted_content|decrypt|(invalid|corrupt).{0,30}signature"
    r"|messages.{0,60}reasoning.{0,60}(unsupported|not permitted)"
    r"|not permitted.{0,40}messages.{0,20}reasoning|thinking.{0,20} block"
    r"|without its required (.{0,3}reasoning|following)"
)
_BAD_CALL = r"(parse|parsing) tool call|failed to parse input at pos"
_BLIND = (
    r"\bvision|multimodal|mmproj|content must be a string|unknown variant .image"
    r"|support.{0,20}image (input|content)|not support images|image.{0,20}(not|only) supported"
)
_BAD_PICTURE = r"\bimage"
_TOO_MANY_PICTURES = r"too m(any|uch) (image|media)|at most \d+ image|(number of|up to \d+) images"
_NEEDS_RESPONSES = (
    r"tools with reasoning_effort|/responses\b|responses api|chatCompletion operation"
)


class Transient(Failure):
    """The same request may yet succeed. `wait` is what the provider asked for."""

    def __init__(self, message: str, wait: float | None = None, retries: int = 5) -> None:
        super().__init__(message)
        self.wait = wait
        self.retries = retries


class Overflow(Failure):
    """The request is too long. `window` is the limit, if the provider named it."""

    def __init__(self, message: str, window: int | None) -> None:
        super().__init__(message)
        self.window = window


class Rejected(Failure):
    """Something in the request is not accepted. `detail` is all that the provider said."""

    def __init__(self, message: str, detail: str) -> None:
        super().__init__(message)
        self.detail = detail


class ImagesRejected(Failure):
    """The provider cannot read a picture, or they `are_too_many`, or the model `is_blind`."""

    def __init__(self, message: str, *, is_blind: bool, are_too_many: bool) -> None:
        super().__init__(message)
        self.is_blind = is_blind
        self.are_too_many = are_too_many


class NeedsResponses(Failure):
    """This model takes tools only in the Responses format."""


class ReasoningRejected(Failure):
    """The provider does not accept its own reasoning back, as after a change of account."""


class MalformedCall(Failure):
    """The provider could not parse the model's call."""


def refusal(
    endpoint: Endpoint, status: int | None, body: Any, headers: Mapping[str, str] | None = None
) -> Failure:
    """The error to raise for what a provider answered. `status` is None in mid-stream."""
    error = _unwrap(body)
    if status is None and isinstance(code := error.get("code"), int) and 400 <= code < 600:
        status = code
    detail, said = str(error)[:10_000], _message(error, endpoint.key)
    who = endpoint.title

    def mentions(pattern: str) -> bool:
        return bool(re.search(pattern, detail, re.IGNORECASE))

    if error.get("code") == "tool_use_failed" or mentions(_BAD_CALL):
        return MalformedCall(f"{who} could not read the model's call{said}")
    if status == 402 or mentions(_NO_MONEY):
        message = f"{who} says that the account has no credit left{said}"
        return Rejected(message, detail) if mentions("can only afford") else Failure(message)
    if status in (401, 403) and endpoint.provider.hosted and not endpoint.provider.needs_key:
        return Failure(f"{who} refused your credentials{said}")
    if status == 401 or mentions(_WRONG_KEY):
        if endpoint.key:
            return Failure(f"{who} refused the key from {endpoint.key_source}{said}")
        variable = next(iter(endpoint.provider.key_variables), "AGENT_REPL_API_KEY with --base-url")
        return Failure(f"{who} wants a key. Set {variable}.")
    if status == 413 or mentions(_OVERFLOW):
        stated = re.search(_STATED_WINDOW, detail)
        return Overflow(
            f"The request is too long for {endpoint.name}{said}", stated and int(stated[1])
        )
    if status in (400, 422) and mentions(_NO_REASONING):
        return ReasoningRejected(f"{who} refused the request{said}")
    unnamed = detail.replace(endpoint.model, "")  # many a model has "vision" in its name
    is_blind = bool(re.search(_BLIND, unnamed, re.IGNORECASE))
    is_busy = status == 429 or (status or 0) > 501  # llama.cpp refuses pictures with a 500
    if not is_busy and (is_blind or re.search(_BAD_PICTURE, unnamed, re.IGNORECASE)):
        many = mentions(_TOO_MANY_PICTURES)
        message = f"{who} refused the request{said}"
        return ImagesRejected(message, is_blind=is_blind and not many, are_too_many=many)
    if status in (400, 404) and mentions(_NEEDS_RESPONSES):
        return NeedsResponses(f"{who} refused the request{said}")
    if mentions(r"quotaId': '\w*PerDay"):  # Gemini names a wait of seconds all the same
        return Failure(f"{who} says that the day's quota is used up{said}")
    wait = _retry_after(headers or {}, detail)
    if status is None and not mentions(r"invalid_(request|prompt)"):
        return Transient(f"{who} failed in mid-reply{said}", wait)
    if status and (status in (408, 409, 429) or (status >= 500 and status != 501)):
        trouble = "is limiting requests" if status == 429 else "failed"
        return Transient(f"{who} {trouble} (HTTP {status}){said}", wait)
    if status and status < 400:
        return Failure(
            f"{who} redirects to {(headers or {}).get('location')}, which is not followed."
        )
    if status == 404:
        return Failure(f"{who} does not know {endpoint.model!r} at this address (HTTP 404){said}")
    return Rejected(f"{who} refused the request (HTTP {status or 400}){said}", detail)


def _unwrap(body: Any) -> dict[str, Any]:
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": body}


def _message(error: dict[str, Any], key: str) -> str:
    text = str(error.get("message") or error.get("error") or error.get("detail") or "")
    if isinstance(upstream := error.get("metadata"), dict):  # OpenRouter's own message is vague
        text += f" {upstream.get('raw', '')}"
    if len(key) >= 8:
        text = text.replace(key, "[key]")
    if text.lstrip().startswith("<"):
        text = re.sub(r"<[^<>]*>", " ", text)
    text = " ".join(text[:2000].split())[:400].encode(errors="replace").decode()
    return f": {text.rstrip('.')}." if text else "."


def _retry_after(headers: Mapping[str, str], detail: str) -> float | None:
    """How long the provider says to wait: in a header or, as Gemini does, in its message."""
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "")):
            return float(value) * unit
    if date := parsedate_tz(headers.get("retry-after", "")):
        return max(0.0, mktime_tz(date) - time.time())
    said = re.search(r"(?:retry in |try again in |retryDelay': ')(\d+(?:\.\d+)?)(m?s)\b", detail)
    return float(said[1]) / (1000 if said[2] == "ms" else 1) if said else None
