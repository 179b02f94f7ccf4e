"""Prices and window sizes from genai-prices.

The package is slow to import, so a model's entry is copied to the cache when it is first used.
"""

import importlib.util
import os
from contextlib import suppress
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from agent_repl.errors import Failure
from agent_repl.json_file import JsonFile
from agent_repl.model.draft import Counts

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice

# Dollars for a million tokens, each with the number of input tokens above which it applies.
Tiers = list[tuple[int, float]]
KINDS = ("input", "output", "cache_read", "cache_write")


class Rates(Struct):
    """A model's prices. They may hold only from a date on, or only between two times of day."""

    input: Tiers
    output: Tiers
    cache_read: Tiers
    cache_write: Tiers
    start_date: date = date.min
    start_time: time | None = None
    end_time: time | None = None

    def hold_at(self, now: datetime) -> bool:
        if (start := self.start_time) and (end := self.end_time):
            clock = now.timetz()
            return start <= clock < end if start <= end else not end <= clock < start
        return now.date() >= self.start_date

    def cost(self, counts: Counts) -> float:
        fresh = max(counts.input - counts.cached - counts.cache_written, 0)
        parts = (
            (fresh, self.input),
            (counts.output, self.output),
            (counts.cached, self.cache_read),
            (counts.cache_written, self.cache_write),
        )
        return sum(tokens * _rate(tiers, counts.input) for tokens, tiers in parts) / 1e6


class Listing(Struct):
    """One model's entry. Of the `rates` that hold at a moment, the last applies."""

    window: int | None = None
    rates: list[Rates] = []

    def cost(self, counts: Counts, now: datetime | None = None) -> float | None:
        holding = [rates for rates in self.rates if rates.hold_at(now or datetime.now(UTC))]
        return (holding or self.rates[:1])[-1].cost(counts) if self.rates else None


def find_listing(home: Path, model: str, provider: str) -> Listing:
    """`provider` is genai-prices' name for it, or its address, or empty for the model's maker."""
    cache = JsonFile(home / "cache" / "prices.json", dict[str, Listing])
    spec = importlib.util.find_spec("genai_prices")
    edition = f"{os.stat(spec.origin).st_mtime_ns if spec and spec.origin else 0} "
    name = f"{edition}{provider} {model}"
    try:
        if listing := cache.read().get(name):
            return listing
    except Failure:
        with suppress(OSError):
            cache.path.unlink()
    listing = _read_listing(model, provider)
    with suppress(Failure), cache.edit() as listings:
        for stale in [other for other in listings if not other.startswith(edition)]:
            del listings[stale]
        listings[name] = listing
    return listing


def _rate(tiers: Tiers, input_tokens: int) -> float:
    return [rate for start, rate in tiers if not start or input_tokens > start][-1]


def _read_listing(model: str, provider: str) -> Listing:
    from genai_prices import Usage, calc_price
    from genai_prices.types import ConditionalPrice

    where: dict[str, Any] = {
        "provider_api_url" if "://" in provider else "provider_id": provider or None
    }
    try:
        found = calc_price(Usage(), model, **where).model
    except LookupError:
        return Listing()
    listing, prices = Listing(found.context_window), found.prices
    for entry in prices if isinstance(prices, list) else [ConditionalPrice(prices=prices)]:
        fields: dict[str, Any] = {kind: _tiers(entry.prices, kind) for kind in KINDS}
        try:
            listing.rates.append(
                Rates(**fields, **vars(entry.constraint) if entry.constraint else {})
            )
        except TypeError:  # a kind of condition that a later release has added
            return Listing(found.context_window)
    return listing


def _tiers(prices: "ModelPrice", kind: str) -> Tiers:
    price = getattr(prices, f"{kind}_mtok")
    if hasattr(price, "tiers"):
        return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]
    if price is None and kind.startswith("cache"):
        return _tiers(prices, "input")
    return [(0, float(price or 0))]
