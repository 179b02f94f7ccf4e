"""One endpoint's HTTP client. Import it off the main thread: it loads the SDK."""

import json
import re
import ssl
import urllib.request
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit

import httpx2

from agent_repl.background import Background
from agent_repl.errors import Failure
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.provider_errors import Transient, refusal
from agent_repl.model.sockets import KEEP_ALIVE, Sockets

TIMEOUT = httpx2.Timeout(900, connect=10)
HEAD_START = 0.01  # seconds
EVENT_LIMIT = 2**24
REPLY_LIMIT = 2**28
EVENT_STREAM = "text/event-stream"
DIRECT: dict[str, Any] = {"trust_env": False}
DONE = {"type": "done"}


def _proxy_options(url: str) -> dict[str, Any]:
    """httpx reads the proxy variables itself, but fails on the `socks://` that GNOME writes."""
    proxies, address = urllib.request.getproxies(), urlsplit(url)
    if not proxies.get("all", "").startswith("socks://"):
        return {}
    if urllib.request.proxy_bypass(address.netloc):
        return {**DIRECT, "verify": httpx2.create_ssl_context()}  # which still reads SSL_CERT_FILE
    return {"proxy": proxies.get(address.scheme or "https") or proxies["all"].replace(":", "5:", 1)}


class Client:
    """Sends requests to one endpoint, through the SDK of its wire format."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._sockets = Sockets()
        # Loading the trusted certificates is slow, and plain HTTP has no use for them.
        secure = not endpoint.url.startswith("http:")
        library = "anthropic_sdk" if endpoint.wire == "messages" else "openai_sdk"
        self._library = import_module(f"agent_repl.model.{library}")
        self._is_cloud = endpoint.provider.hosted and not endpoint.provider.needs_key
        try:
            route = (
                DIRECT if endpoint.on_this_machine and not secure else _proxy_options(endpoint.url)
            )
            http = httpx2.Client(
                **{"verify": secure or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), **route},
                limits=httpx2.Limits(max_keepalive_connections=32, keepalive_expiry=KEEP_ALIVE),
                event_hooks={"request": [self._sockets.watch]},
            )
            self._sdk = self._library.new_sdk(
                endpoint,
                http_client=http,
                default_query=dict(parse_qsl(endpoint.query)),
                timeout=TIMEOUT,
                max_retries=0,
            )
        except (ImportError, OSError, ValueError, httpx2.InvalidURL) as error:
            raise Failure(
                f"Cannot set up a connection to {endpoint.url or endpoint.title}: {error}. "
                "Check the address, the proxy variables and SSL_CERT_FILE."
            ) from None

    def stream(
        self,
        path: str,
        body: bytes,
        headers: dict[str, str],
        check: Callable[[], object] | None = None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Generator[Any, None, None]:
        """Yield a reply's events as plain JSON, with `DONE` for its closing mark.

        `check` raises to give up waiting for the reply to begin. `meanwhile` is called before that
        wait, and on a new connection only once the request has had time to leave.
        """
        endpoint = self._endpoint
        send = partial(self._post, path, body, headers)
        try:
            response = None
            if self._sockets.take_idle():
                meanwhile()
                response = self._on_idle_connection(send)
            if response is None:  # on another thread, since nothing interrupts the resolver
                sending = Background(send)
                sending.wait(HEAD_START)
                meanwhile()
                response = sending.result(check)
        except (KeyboardInterrupt, SystemExit):
            self.abort()
            raise
        except self._library.STATUS_ERROR as error:
            raise refusal(endpoint, error.status_code, error.body, error.response.headers) from None
        except self._library.CONNECTION_ERROR as error:
            raise self._unreachable(error.__cause__ or error) from None
        try:
            with closing(response):
                yield from self._events(response)
        except httpx2.HTTPError:
            raise Transient(f"{endpoint.title} broke off its reply.") from None

    def look_up(self, page: str, body: object = None, timeout: float = 3) -> dict[str, Any]:
        """A JSON page of this server, or nothing. `page` is relative to its base URL."""
        url = urljoin(self._endpoint.url + "/", page)
        options = {"timeout": timeout}
        with suppress(self._library.STATUS_ERROR, self._library.CONNECTION_ERROR, ValueError):
            send = partial(self._sdk.post, body=body) if body else self._sdk.get
            response = send(url, cast_to=httpx2.Response, options=options)
            if isinstance(found := response.json(), dict):
                return found
        return {}

    def abort(self) -> None:
        """Break off the requests that are under way. Any thread may call it."""
        self._sockets.hang_up()

    def close(self) -> None:
        self._sdk.close()

    def _on_idle_connection(self, send: Callable[[], httpx2.Response]) -> httpx2.Response | None:
        """None if the server was just closing that connection, as llama.cpp often is."""
        hang_ups = self._sockets.hang_ups
        try:
            return send()
        except self._library.CONNECTION_ERROR as error:
            was_closed = isinstance(error.__cause__, httpx2.RemoteProtocolError | httpx2.ReadError)
            if was_closed and hang_ups == self._sockets.hang_ups:
                return None
            raise

    def _post(self, path: str, body: bytes, headers: dict[str, str]) -> httpx2.Response:
        post: Callable[..., httpx2.Response] = partial(
            self._sdk.post, cast_to=httpx2.Response, stream=True, options={"headers": headers}
        )
        if not self._is_cloud:
            return post(path, content=body)
        try:  # its client moves the model into the address, and signs the request
            return post(f"/v1{path}", body=json.loads(body))
        except (self._library.STATUS_ERROR, self._library.CONNECTION_ERROR):
            raise
        except Exception as error:  # from boto3 or google-auth
            raise Failure(f"Cannot sign in to {self._endpoint.title}: {error}") from None

    def _events(self, response: httpx2.Response) -> Iterator[Any]:
        kind = response.headers.get("content-type", "").partition(";")[0].lower()
        if kind == "application/json":  # the server does not stream
            yield self._decode(response.read())
            yield DONE
            return
        response.headers["content-type"] = EVENT_STREAM  # many servers label it as plain text
        # The SDK's own stream hides the closing mark, and hangs up on a reusable connection.
        events, event = iter(httpx2.EventSource(response, EVENT_LIMIT)), None
        for event in events:
            if response.num_bytes_downloaded > REPLY_LIMIT:
                raise Failure(f"The reply is over the limit of {REPLY_LIMIT >> 20} MB.")
            if event.data.startswith("[DONE]"):
                yield DONE
                return self._sockets.drain(response, events)
            if event.data.strip():
                yield self._decode(event.data)
            if event.event == "message_stop":
                return self._sockets.drain(response, events)
        if event is None and kind != EVENT_STREAM:
            raise Failure(
                f"{self._endpoint.title} answered with {kind or 'untyped data'}, not with a "
                "model's reply. Check the address: most end in /v1."
            )

    def _decode(self, data: str | bytes) -> Any:
        event = json.loads(data)
        if not isinstance(event, dict) or event.get("error") or event.get("type") == "error":
            raise refusal(self._endpoint, None, event)
        return event

    def _unreachable(self, cause: BaseException) -> Failure:
        address = self._endpoint.url or self._endpoint.title
        message = f"Cannot reach {address}: {str(cause).rstrip('.') or 'timed out'}."
        if re.search(r"(?i)certificate|WRONG_VERSION|record.layer", message):  # or https for http
            return Failure(message)
        if "refused" in message and self._endpoint.on_this_machine:
            return Transient(f"{message} Is the server running?", retries=1)
        return Transient(message, retries=3)
