"""The model as the rest of the agent sees it."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from agent_repl.background import Background
from agent_repl.cancellation import Cancellation
from agent_repl.errors import Failure, LimitReached, UsageError
from agent_repl.events import AssistantMessage, Compaction, Event, Notice, SideRequest, Usage
from agent_repl.model.choice import HOW_TO_CONNECT, Chooser, KeepChoice, MissingKey
from agent_repl.model.compaction import FULL
from agent_repl.model.connection import Connection
from agent_repl.model.dialogue import Dialogue
from agent_repl.model.endpoint import Endpoint
from agent_repl.model.first_run import ask_for_key, offer_ways
from agent_repl.model.spending import Spending, money
from agent_repl.model.token_estimate import USUAL_RATE
from agent_repl.model.wire import Wanted
from agent_repl.providers import LOCAL, PROVIDERS
from agent_repl.settings import Settings
from agent_repl.user import confirm

if TYPE_CHECKING:
    from agent_repl.keys import Keys
    from agent_repl.mailbox import Mailbox
    from agent_repl.memory.transcript import Transcript
    from agent_repl.model.local.engine import Engine
    from agent_repl.model.trace import Trace

T = TypeVar("T")


class Status(NamedTuple):
    """What the status line and `/cost` show. What is not known is None.

    `tokens` is the size of the conversation as the model sees it.
    """

    model: str | None
    tokens: int
    window: int | None
    window_share: float | None
    turn: Usage
    total: Usage


class Model:
    """The model in use: connects to it, gets its replies, and counts what they cost."""

    def __init__(
        self,
        settings: Callable[[], Settings],
        keys: "Keys",
        mailbox: "Mailbox",
        trace: "Trace",
        cancellation: Cancellation,
        keep_choice: KeepChoice,
        meanwhile: Callable[[], object],
    ) -> None:
        self._current_settings = settings
        self._keys = keys
        self._mailbox = mailbox
        self._trace = trace
        self._cancellation = cancellation
        self._chooser = Chooser(settings(), keys, keep_choice)
        self._meanwhile = meanwhile
        self._spending = Spending()
        self._lock = threading.Lock()
        self._endpoint: Endpoint | None = None
        self._connection: Connection | None = None
        self._dialogue: Dialogue | None = None
        self._engine: Engine | None = None
        self._warming: Background[None] | None = None
        self._status_is_shown = False
        self._listed: list[str] = []

    @property
    def _settings(self) -> Settings:
        return self._current_settings()

    def connect(self) -> Generator[Event, None, None]:
        """Have a model ready, asking the user for one if need be."""
        self._finish_warming()
        while self._keys.pasted_providers:
            yield from self._offer_switch(self._keys.pasted_providers.pop(0))
        if endpoint := self._asking_for_key(self._resolve):
            yield from self._open(endpoint)
        elif provider := offer_ways(self._mailbox, self._keys):
            yield from self.switch(provider.name)
        else:
            raise Failure(HOW_TO_CONNECT)

    def connected(self) -> Generator[Event, None, Connection]:
        """Like `connect`, but any thread may call it, and it asks nothing."""
        if not (endpoint := self._resolve()):
            raise Failure(HOW_TO_CONNECT)
        return (yield from self._open(endpoint))

    def another_connection(
        self, name: str | None, cancellation: Cancellation
    ) -> Generator[Event, None, Connection]:
        """One that a sub-agent has to itself. Code names a model, but only the user a provider."""
        endpoint = (yield from self.connected()).endpoint
        current, chosen = self._endpoint or endpoint, self._settings.subagent_model
        if (name := name or chosen) and name != current.name:
            provider = name.partition(":")[0].lower()
            if name != chosen and provider in PROVIDERS.keys() - {current.provider.name}:
                raise Failure(f"Only the user can choose {provider}, by setting subagent_model.")
            endpoint = self._chooser.named(name, current)
            if endpoint.provider is LOCAL:
                raise Failure("A local: model serves sub-agents only if it is the conversation's.")
        return Connection(
            endpoint, self._settings, self._trace, self.spent, lambda: None, cancellation
        )

    def switch(self, name: str) -> Generator[Event, None, None]:
        self._finish_warming()
        endpoint = self._asking_for_key(partial(self._chooser.named, name, self._endpoint))
        yield from self._open(endpoint)
        self._chooser.remember(endpoint)
        yield Notice(text=f"Using {self.describe()}.")

    def reply(
        self, system: str, transcript: "Transcript"
    ) -> Generator[Event, None, AssistantMessage]:
        return self._talk(system, transcript).reply()

    def compact(self, system: str, transcript: "Transcript") -> Generator[Event, None, None]:
        yield from self.connect()
        yield from self._talk(system, transcript).compact()

    def room(self, *, wait: bool) -> int | None:
        """About how many bytes of text a request can hold. None if the window is unknown."""
        connection = self._connection
        window = connection and (connection.window(wait=True) if wait else connection.known_window)
        return round(window * FULL / USUAL_RATE) if window else None

    def spent(self, request: SideRequest) -> None:
        """Count a request at once, from any thread, and have it recorded."""
        self._spending.expect(request)
        self._mailbox.post(request)

    def check_budget(self, transcript: "Transcript") -> None:
        if (limit := self._settings.max_cost) is None:
            return
        cost = self._spending.totals(transcript)[0].cost
        if cost is None:
            raise LimitReached("Stopped: this model's price is unknown, so --max-cost cannot hold.")
        if cost >= limit:
            raise LimitReached(
                f"Stopped at the limit of ${limit:g} (--max-cost): {money(cost)} spent."
            )

    def warm_up(self) -> None:
        """Find the model and load the SDK, off this thread."""

        def work() -> None:
            if (endpoint := self._resolve()) and endpoint.provider is not LOCAL:
                list(self._open(endpoint))

        self._status_is_shown = True
        self._warming = self._warming or Background(work)
        Background(partial(import_module, "agent_repl.model.client"))

    def advice(self) -> str | None:
        """What to tell the user at start, if no model is ready."""
        try:
            return None if self._resolve() else HOW_TO_CONNECT
        except UsageError:
            raise
        except Failure as error:
            return str(error)

    def describe(self) -> str:
        if not (endpoint := self._resolve()):
            raise Failure(HOW_TO_CONNECT)
        place = f" at {endpoint.url}" if endpoint.url else ""
        return endpoint.name + place + (f", key from {endpoint.key_source}" if endpoint.key else "")

    def known_models(self) -> list[str]:
        """Names for completion. It asks no server."""
        usual = (f"{name}:{provider.model}" for name, provider in PROVIDERS.items())
        current = [self._endpoint.name] if self._endpoint else []
        return list(dict.fromkeys([*current, *usual, *self._listed]))

    def offers(self) -> list[tuple[Endpoint, list[str]]]:
        """Ask each provider that has a key, and each running server, for its models."""
        reachable = self._chooser.reachable()
        listed = dict(self._chooser.offers(reachable))
        offers = [
            (endpoint, listed.get(endpoint) or [endpoint.model])
            for endpoint in reachable
            if endpoint in listed or endpoint.model
        ]
        self._listed = [
            Endpoint(endpoint.provider, model, "").name
            for endpoint, models in offers
            for model in models
        ]
        return offers

    def status(self, transcript: "Transcript") -> Status:
        """Any thread may call it, and it never waits."""
        endpoint, connection, dialogue = self._endpoint, self._connection, self._dialogue
        window = connection.known_window if connection else self._settings.context_window
        used = 0
        for record in reversed(transcript.live):
            if isinstance(record, Compaction):
                used = dialogue.request.tokens if dialogue else 0
                break
            if isinstance(record, AssistantMessage) and record.usage and record.usage.input_tokens:
                used = record.usage.input_tokens + record.usage.output_tokens
                break
        share = min(used / window, 1.0) if window else None
        name = endpoint.name if endpoint else self._chooser.settings.model
        return Status(name, used, window, share, *self._spending.totals(transcript))

    def close(self) -> None:
        for part in (self._connection, self._engine):
            if part:
                part.close()

    def _resolve(self) -> Endpoint | None:
        """Keep to the model in use, but with its latest key."""
        if endpoint := self._endpoint:
            return self._chooser.named(endpoint.name) if endpoint.provider.hosted else endpoint
        found = self._chooser.default()
        self._endpoint = self._endpoint or found  # the user may have chosen in the meantime
        return self._endpoint

    def _finish_warming(self) -> None:
        if self._warming:
            with suppress(Failure):  # the caller repeats the work, and gets the same error
                self._warming.result(self._cancellation.check)

    def _asking_for_key(self, find: Callable[[], T]) -> T:
        """`find` may wait for a server, so it runs where a cancelled turn can leave it behind."""
        try:
            return Background(find).result(self._cancellation.check)
        except MissingKey as error:
            if not ask_for_key(self._mailbox, self._keys, error.provider):
                raise
        return find()

    def _open(self, endpoint: Endpoint) -> Generator[Event, None, Connection]:
        with self._lock:
            served, engine = endpoint, None
            if endpoint.provider is LOCAL:
                engine = yield from self._start_engine(endpoint)
                served = engine.endpoint
            if self._engine and self._engine is not engine:
                self._engine.close()
            self._endpoint, self._engine = endpoint, engine
            wanted = Wanted(self._settings.effort, self._settings.max_output_tokens)
            if not (
                self._connection
                and (self._connection.endpoint, self._connection.wanted) == (served, wanted)
            ):
                if self._connection:
                    self._connection.close()
                self._connection = Connection(
                    served,
                    self._settings,
                    self._trace,
                    self.spent,
                    self._meanwhile,
                    self._cancellation,
                )
            if self._status_is_shown and not served.provider.cuts_silently:
                self._connection.window(wait=False)
            return self._connection

    def _start_engine(self, endpoint: Endpoint) -> Generator[Event, None, "Engine"]:
        from agent_repl.model.local.engine import Engine

        if self._engine and self._engine.serves(endpoint.model):
            return self._engine
        engine = Engine(endpoint.model, self._settings, self._cancellation)
        yield from engine.start()
        return engine

    def _offer_switch(self, name: str) -> Iterator[Event]:
        self._chooser.pasted.add(name)
        current = self._endpoint
        with suppress(Failure):
            current = current or self._chooser.default(without_pasted=True)
        if current is None:
            yield from self.switch(name)
        elif current.provider.name != name:
            self._endpoint = current
            question = f"Switch from {current.name} to {name}:{PROVIDERS[name].model}?"
            if confirm(self._mailbox, question):
                yield from self.switch(name)
            elif not self._chooser.settings.model:  # or the next start would switch unasked
                self._chooser.remember(current)

    def _talk(self, system: str, transcript: "Transcript") -> Dialogue:
        connection, dialogue = self._connection, self._dialogue
        assert connection, "connect() comes first"
        if not (
            dialogue and dialogue.connection is connection and dialogue.request.system == system
        ):
            check = partial(self.check_budget, transcript)
            dialogue = self._dialogue = Dialogue(connection, system, transcript, self._trace, check)
        return dialogue
