"""Recognises, stores and masks keys."""

from agent_repl.keys.admission import Keys
from agent_repl.keys.store import Key

__all__ = ["Key", "Keys"]
