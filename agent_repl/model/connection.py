"""One model in use: sends it requests, retries those that can succeed, and prices them."""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from agent_repl.background import Background
from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure
from agent_repl.events import Event, Notice, Retrying, SideRequest, Usage
from agent_repl.model.chat import Chat
from agent_repl.model.compaction import FULL
from agent_repl.model.draft import Counts, Draft, encodable
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.messages import Messages
from agent_repl.model.prices import Listing, find_listing
from agent_repl.model.provider_errors import NeedsResponses, Overflow, Rejected, Transient
from agent_repl.model.responses import Responses
from agent_repl.model.servers import new_client, served_window
from agent_repl.model.token_estimate import USUAL_RATE
from agent_repl.model.wire import Wanted, Wire
from agent_repl.providers import CUSTOM, WireName
from agent_repl.settings import Settings

if TYPE_CHECKING:
    from agent_repl.model.trace import Trace

FIRST_WAIT = 0.5
LONGEST_WAIT = 120
WIRES: dict[WireName, Callable[[Endpoint, Wanted], Wire]] = {
    "chat": Chat,
    "responses": Responses,
    "messages": Messages,
}


class Connection:
    """Sends requests to one model. Several threads may do so at once.

    `spent` is told of requests that cost something, but whose replies were lost. `meanwhile` is
    called with each request for a conversation's next reply, to start work that can overlap it.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        settings: Settings,
        trace: "Trace",
        spent: Callable[[SideRequest], None],
        meanwhile: Callable[[], object],
        cancellation: Cancellation,
    ) -> None:
        self.endpoint = endpoint
        self.wanted = Wanted(settings.effort, settings.max_output_tokens)
        self.wire = WIRES[endpoint.wire](endpoint, self.wanted)
        self.stated_window: int | None = None
        self._settings = settings
        self._trace = trace
        self._spent = spent
        self._meanwhile = meanwhile
        self._cancellation = cancellation
        self._client = Background(partial(new_client, endpoint))
        self._listing = Background(self._find_listing)
        self._window: Background[int | None] | None = None
        self._look_again = True
        self._adapting = threading.Lock()
        self._adaptations = 0

    @property
    def known_window(self) -> int | None:
        """The most tokens that a request may have, if that is known yet."""
        found = self._window.peek() if self._window else None
        sizes = (self._settings.context_window, found, self.stated_window)
        return min(filter(None, sizes), default=None)

    def window(self, *, wait: bool) -> int | None:
        if not self._settings.context_window or self.endpoint.provider.cuts_silently:
            search = self._window = self._window or Background(self._find_window)
            if wait:
                search.result(self._cancellation.check)
        return self.known_window

    def send(
        self, write: Callable[[], Sequence[bytes]], conversation: str | None = None
    ) -> Generator[Event, None, tuple[Draft, Usage]]:
        """Send a request, retrying if that can help. Return only a reply that is complete.

        `write` gives its messages for the present `wire`, which may change after a refusal.
        """
        retries = 0
        while True:
            adaptations = self._adaptations
            try:
                return (yield from self._attempt(write(), conversation))
            except (Rejected, Overflow, NeedsResponses) as error:
                with self._adapting:
                    if adaptations == self._adaptations:  # else another thread has seen to it
                        if not self._adapt(error):
                            raise
                        self._adaptations += 1
                    notices, self.wire.notices = self.wire.notices, []
                yield from (Notice(text=it, level="warning") for it in notices)
            except Transient as error:
                wait = FIRST_WAIT * 2**retries if error.wait is None else error.wait
                if wait > LONGEST_WAIT:
                    raise Failure(f"{error} Try again in {wait / 60:.0f} minutes.") from None
                if (retries := retries + 1) > error.retries:
                    raise
                yield Retrying(reason=str(error), seconds=wait)
                self._cancellation.sleep(wait)

    def ask(self, prompt: str) -> Generator[Event, None, tuple[Draft, Usage]]:
        """One question, with no history and no tool."""
        return self.send(lambda: [msgspec.json.encode(self.wire.user(encodable(prompt)))])

    def close(self) -> None:
        if client := self._client.peek():
            client.close()

    def _adapt(self, error: Rejected | Overflow | NeedsResponses) -> bool:
        if isinstance(error, Rejected):
            return self.wire.adapt(error.detail)
        if isinstance(error, Overflow):  # the limit on the output may count toward the window
            return self.wire.lower_limit(round((error.window or 0) * (1 - FULL)))
        if self.endpoint.provider is not CUSTOM or not isinstance(self.wire, Chat):
            raise Failure(f"{error} With --effort none it may accept tools.") from None
        self.wire = Responses(self.endpoint, self.wanted)
        return True

    def _attempt(
        self, messages: Sequence[bytes], conversation: str | None
    ) -> Generator[Event, None, tuple[Draft, Usage]]:
        wire, draft, title = self.wire, Draft(), self.endpoint.title
        body = wire.body(messages, conversation)
        if self._trace.path:
            sent = {"url": self.endpoint.url + wire.path, "body": msgspec.json.decode(body)}
            self._trace.write("request", sent)
        try:
            yield from self._read(body, conversation, draft)
            if draft.ending is None:
                raise Transient(f"{title} broke off its reply.")
            if draft.ending == "done" and not (draft.calls or draft.text.strip()):
                raise Transient(f"{title} sent an empty reply.", retries=2)
        except BaseException as error:
            failed = isinstance(error, Failure)
            if draft.counts or draft.length:
                listing = self._listing.result() if failed else self._listing.peek()
                usage = self._usage(draft, body, listing or Listing())
                self._spent(SideRequest(purpose="lost", model=self.endpoint.name, usage=usage))
            if failed:
                self._trace.write("error", str(error))
            raise
        if self._look_again and self._window and not self._window.peek():
            # Some servers tell the window's size only once a request has loaded the model.
            self._window, self._look_again = Background(self._find_window), False
        return draft, self._usage(draft, body, self._listing.result())

    def _read(
        self, body: bytes, conversation: str | None, draft: Draft
    ) -> Generator[Event, None, None]:
        cancellation, headers = self._cancellation, self.wire.headers(conversation)
        client = self._client.result(cancellation.check)
        meanwhile = self._meanwhile if conversation else lambda: None
        events = client.stream(self.wire.path, body, headers, cancellation.check, meanwhile)
        try:
            with closing(events), cancellation.on_cancel(client.abort):
                cancellation.check()
                for event in events:
                    for shown in self.wire.read(event, draft):
                        # Some chat templates let the model go on, whatever the request says.
                        if self.wire.takes_one_call and draft.cut_at_second_call():
                            return
                        yield shown
                        if draft.cut_if_repeating(shown):
                            return
                    cancellation.check()
                if draft.ending is None:  # being hung up on can look like the stream's end
                    cancellation.check()
        except Transient:
            if draft.ending != "done":  # once it is done, only the count of tokens is lost
                raise
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError):
            raise Transient(f"{self.endpoint.title} sent a malformed reply.", retries=2) from None

    def _usage(self, draft: Draft, body: bytes, listing: Listing) -> Usage:
        counts = draft.counts
        if not (counts and counts.input):  # estimate, so that --max-cost still holds
            counts = Counts(round(len(body) * USUAL_RATE), round(draft.length * USUAL_RATE))
        elif draft.ending in (None, "repeating"):  # the count of its output had yet to come
            counts = counts._replace(output=max(counts.output, round(draft.length * USUAL_RATE)))
        provider = self.endpoint.provider
        if not provider.hosted and provider is not CUSTOM:
            cost: float | None = 0.0
        else:
            cost = listing.cost(counts) if counts.cost is None else counts.cost
        return Usage(counts.input, counts.cached, counts.output, cost)

    def _find_listing(self) -> Listing:
        self._client.result()  # both import pydantic, which two threads must not do at once
        endpoint = self.endpoint
        find = partial(find_listing, self._settings.home, endpoint.model)
        if endpoint.provider is not CUSTOM:
            return find(endpoint.provider.price_id) if endpoint.provider.price_id else Listing()
        listing = find(endpoint.url) if endpoint.url.startswith("https:") else Listing()
        if listing.rates or not self._settings.max_cost:
            return listing
        return Listing(rates=find("").rates)  # --max-cost goes by the maker's price

    def _find_window(self) -> int | None:
        return self._listing.result().window or served_window(self._client.result(), self.endpoint)
