"""Makes one of the user's functions callable from a cell, where all values are plain data."""

import inspect
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from functools import partial
from pathlib import PurePath
from typing import Any, get_type_hints

import msgspec

from agent_repl.errors import Failure
from agent_repl.events import Irreversible
from agent_repl.mailbox import Mailbox
from agent_repl.sandbox.helpers import Helper
from agent_repl.tools.event_loop import EventLoop


def as_helper(
    function: Callable[..., Any], event_loop: EventLoop, mailbox: Mailbox, alias: str = ""
) -> tuple[str, Helper]:
    inner = function.func if isinstance(function, partial) else function
    name = alias or getattr(function, "__name__", getattr(inner, "__name__", type(inner).__name__))
    signature = _signature(function)
    is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = _bind(name, signature, _hints(inner), args, kwargs)
        mailbox.post(Irreversible(kind="function", what=f"{name}()"))
        try:
            result = function(*bound.args, **bound.kwargs)
        except SystemExit as error:
            raise _exited(name, error) from None
        if isinstance(result, Awaitable | AsyncIterator):
            result = event_loop.run(_awaited(name, result))
        return msgspec.to_builtins(result, enc_hook=_plain, str_keys=True)

    doc = inspect.getdoc(inner) or "(no description)"
    # A plain function runs on the turn's thread, so it may use what that thread opened.
    return name, Helper(call, _described(signature), doc, concurrent=is_async)


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """What a partial has fixed is neither shown to the model nor open to it."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)
    fixed = function.keywords if isinstance(function, partial) else {}
    parameters = [each for each in signature.parameters.values() if each.name not in fixed]
    return signature.replace(parameters=parameters)


class _Text(str):
    """A string that a signature shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _described(signature: inspect.Signature) -> str:
    """With no object's address in it, which would change the prompt from run to run."""

    def unquoted(annotation: object) -> object:
        return _Text(annotation) if isinstance(annotation, str) else annotation

    parameters = [
        each.replace(
            annotation=unquoted(each.annotation),
            default=_Text("...") if " at 0x" in repr(each.default) else each.default,
        )
        for each in signature.parameters.values()
    ]
    returns = unquoted(signature.return_annotation)
    return str(signature.replace(parameters=parameters, return_annotation=returns))


def _hints(function: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except Exception:  # an annotation may name what only a type checker can see
        return {}


def _bind(
    name: str,
    signature: inspect.Signature,
    hints: dict[str, Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> inspect.BoundArguments:
    """Check each argument against its annotation, and turn it into that type."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{name}{_described(signature)}: {error}") from None
    for key, value in bound.arguments.items():
        parameter = signature.parameters[key]
        if key not in hints or value is parameter.default:
            continue
        hint: Any = hints[key]
        if parameter.kind is parameter.VAR_POSITIONAL:
            hint = tuple[hint, ...]
        elif parameter.kind is parameter.VAR_KEYWORD:
            hint = dict[str, hint]
        try:
            bound.arguments[key] = msgspec.convert(value, hint, dec_hook=_typed, str_keys=True)
        except msgspec.ValidationError as error:
            raise TypeError(f"{name}(): {key}: {error}") from None
        except TypeError:
            pass  # msgspec cannot check this annotation, so the value goes as it is
    return bound


def _typed(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(value)
    return kind(value) if isinstance(kind, type) and issubclass(kind, PurePath) else value


def _plain(value: Any) -> Any:
    for method in ("model_dump", "tolist", "to_dict"):  # pydantic, numpy, pandas
        if hasattr(value, method):
            return getattr(value, method)()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    for kind in (str, float, int):
        if isinstance(value, kind):
            return kind(value)
    return list(value) if isinstance(value, Iterable) else repr(value)


async def _awaited(name: str, result: Awaitable[Any] | AsyncIterator[Any]) -> Any:
    try:
        if isinstance(result, AsyncIterator):
            return [item async for item in result]
        return await result
    except SystemExit as error:
        raise _exited(name, error) from None


def _exited(name: str, error: SystemExit) -> Failure:
    return Failure(f"{name}() tried to exit, with {error.code!r}.")
