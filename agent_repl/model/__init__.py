"""Talks to models: providers, the two wire formats, errors, cost, and fitting the window."""

from typing import TYPE_CHECKING

__all__ = ["Model"]

if TYPE_CHECKING:
    from agent_repl.model.model import Model
else:

    def __getattr__(name: str) -> object:  # so that `model.trace` loads without the rest
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from agent_repl.model import model

        return model.Model
