"""Carries a job's value or exception through the host's store, to whichever kernel asks."""

from __future__ import annotations

import pickle
from typing import Any

from agent_repl.kernel import stored


def store_result(name: str, value: object) -> None:
    """By name where it can be, so that an instance comes back with the cell's own class."""
    try:
        with stored.Upload([name]) as upload:
            pickle.dump(value, upload, protocol=5)
            upload.finish()
    except (pickle.PicklingError, AttributeError):
        import cloudpickle  # type: ignore[import-untyped]

        with stored.Upload([name]) as upload:
            cloudpickle.dump(value, upload, protocol=5)
            upload.finish()


def load_result(name: str, state: dict[str, Any], failure: type[Exception]) -> Any:
    has_value = state["status"] == "done"
    problem = f"{state['summary']}\n{state['error']}".strip()
    try:
        with stored.download(name) as file:
            value = pickle.load(file)
    except Exception as error:
        lost = f"Its result cannot be read: {error}"
        raise failure(f"{problem}. {lost}" if has_value else problem) from None
    if has_value:
        return value
    if state["status"] != "failed" or not isinstance(value, Exception):
        raise failure(problem)
    value.add_note(f"It was raised in {problem}")
    raise value
