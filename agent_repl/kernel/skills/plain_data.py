"""Pickles nested lists and dicts of numbers and text, with no Python code run for each item."""

from __future__ import annotations

import gc
import pickle
from hashlib import sha256
from itertools import compress

from agent_repl.kernel.skills import kinds
from agent_repl.kernel.skills.snapshot import Snapshot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BytesIO
    from typing import Any

    from agent_repl.kernel.skills.ledger import Ledger

CONTAINERS = frozenset([list, dict, tuple])
PLAIN = CONTAINERS | kinds.ATOMS - {complex}
# How an infinity or a NaN starts. Other data may have these bytes too, and merely takes longer.
SPECIAL_FLOATS = (b"G\x7f\xf0", b"G\x7f\xf8", b"G\xff\xf0", b"G\xff\xf8")


def snapshot_of(value: Any, file: BytesIO, ledger: Ledger, room: int) -> Snapshot | None:
    """What `pickling` would give. None if it needs more care, or has over `room` items."""
    found: dict[int, Any] = {}
    level, has_floats = [value], False
    try:
        while level:
            if not (types := set(map(type, level))) <= PLAIN:
                return None
            has_floats |= float in types
            level = [*compress(level, map(CONTAINERS.__contains__, map(type, level)))]
            new = dict(zip(map(id, level), level, strict=True))
            level = [*map(new.get, new.keys() - found.keys())]
            found |= new
            if (room := room - 2 * sum(map(len, level))) < 0:  # as if each had a key
                return None
            level = gc.get_referents(*level)
        ids = found.keys()
        if not (ids.isdisjoint(ledger.made_by_id.keys()) and ids.isdisjoint(kinds.noted_ids())):
            return None
        (pickler := pickle.Pickler(file, 5)).dump(value)
        pickler.dump(None)
    except Exception:  # it is too large or too deep, or a class in it cannot be hashed
        return None
    snapshot = Snapshot()
    snapshot.data = data = file.getvalue()
    if has_floats and any(it in data for it in SPECIAL_FLOATS):
        return None
    snapshot.digest = sha256(data).hexdigest()
    snapshot.mutable = {identity for identity, it in found.items() if type(it) is not tuple}
    return snapshot
