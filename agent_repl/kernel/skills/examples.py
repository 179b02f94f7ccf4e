"""Runs a skill's examples in a copy of the kernel, where they can change nothing."""

from __future__ import annotations

import io
import signal
import sys
from contextlib import redirect_stdout, suppress

from agent_repl.kernel.cells import compile_restored, run_among
from agent_repl.kernel.effects import Blocked, Guard
from agent_repl.kernel.skills.chance import Chance
from agent_repl.kernel.skills.trials import in_a_copy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from doctest import Example
    from typing import Any

    from agent_repl.kernel.cells import Statement

    Outcome = dict[str, Any]

SECONDS_EACH = 2.0
SECONDS_IN_ALL = 6.0
CPU_ON_RETURN, SECONDS_ON_RETURN = 0.3, 1.5  # a cell is waiting
LONGEST = 2_000


class TooSlow(BaseException):
    pass


def run_examples(
    docs: list[str],
    calls: list[list[str]],
    namespace: dict[str, Any],
    prepare: Callable[[Statement], object],
) -> list[Outcome]:
    """`calls` are recorded ones, each with its result. `prepare` restores what an example names."""
    if not (calls or any(">>>" in doc for doc in docs)):
        return []
    # Each comes twice, first as not finished, so that the last word on it is always true.
    outcomes = in_a_copy(lambda: _outcomes(docs, calls, namespace, prepare), SECONDS_IN_ALL)
    return list({outcome.pop("number"): outcome for outcome in outcomes}.values())


def changed_calls(calls: list[list[str]], namespace: dict[str, Any], *, forks: bool) -> list[str]:
    """A line for each recorded call that gives another result, and the same one twice.

    The calls are known to change nothing, so where a copy would hang they run in this kernel.
    """

    def lines() -> Iterator[str]:
        handler = signal.signal(signal.SIGALRM, _too_slow)
        if forks:
            signal.setitimer(signal.ITIMER_PROF, CPU_ON_RETURN)  # its signal ends the copy
        try:
            for call, result in calls:
                got, why = _run(call, namespace, id, set())
                differs = not (why or got.strip() == result or got.startswith("raises NameError"))
                if differs and got == _run(call, namespace, id, set())[0]:
                    yield f"{call}: was {result[:200]}, now {got.strip()[:200] or None}"
        finally:
            signal.signal(signal.SIGALRM, handler)

    if forks:
        return in_a_copy(lines, SECONDS_ON_RETURN)
    with suppress(ValueError):  # only the main thread can have a timer
        return list(lines())
    return []


def _outcomes(
    docs: list[str],
    calls: list[list[str]],
    namespace: dict[str, Any],
    prepare: Callable[[Statement], object],
) -> Iterator[Outcome]:
    import doctest

    examples: list[tuple[Example, bool]] = []
    for doc in dict.fromkeys(docs):
        earlier = {example.source for example, _recorded in examples}
        with suppress(ValueError):  # its indentation is wrong
            found = doctest.DocTestParser().get_examples(doc)
            examples += [(example, False) for example in found if example.source not in earlier]
    documented = {example.source.strip() for example, _recorded in examples}
    examples += [
        (doctest.Example(call, result), True) for call, result in calls if call not in documented
    ]
    outcomes = [
        {"number": number, "example": it.source.strip(), "expected": it.want.strip()}
        | {"got": "did not finish", "status": "skipped", "recorded": recorded}
        for number, (it, recorded) in enumerate(examples)
    ]
    yield from outcomes
    signal.signal(signal.SIGALRM, _too_slow)
    skipped: set[str] = set()
    for outcome, (example, recorded) in zip(outcomes, examples, strict=True):
        if example.options.get(doctest.SKIP):
            yield outcome | {"got": "is marked to be skipped"}
            continue
        got, why = _run(example.source, namespace, prepare, skipped, printed=not recorded)
        if recorded and not why and got != _run(example.source, namespace, prepare, skipped)[0]:
            why = "gives something else each time"
        if why and not _matches(example, got):
            yield outcome | {"got": why}
        else:
            status = "passed" if _matches(example, got) else "changed"
            yield outcome | {"got": got.strip()[:LONGEST], "status": status}


def _run(
    source: str,
    namespace: dict[str, Any],
    prepare: Callable[[Statement], object],
    skipped: set[str],
    *,
    printed: bool = False,
) -> tuple[str, str]:
    """Return what it gives, and why that proves nothing, if so. `skipped` are names left unset."""
    output, chance = io.StringIO(), Chance()
    statements: list[Statement] = []
    try:
        statements = compile_restored(source)
        for statement in statements:
            if skipped & statement.names.read.keys():
                raise Blocked("needs an example that was skipped")
            prepare(statement)
        signal.setitimer(signal.ITIMER_REAL, SECONDS_EACH)
        with Guard(), redirect_stdout(output), chance:
            value = run_among(statements, namespace)
        got = (output.getvalue() if printed else "") + ("" if value is None else f"{value!r}\n")
    except (Blocked, TooSlow) as stop:
        skipped.update(name for statement in statements for name in statement.names.bound)
        return "\0", str(stop) or "takes too long"
    except (Exception, SystemExit) as error:
        got = f"raises {type(error).__name__}: {error}".removesuffix(": ") + "\n"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return got, "draws on the clock or on chance" * chance.was_drawn


def _matches(example: Example, got: str) -> bool:
    import doctest

    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    wanted = example.want
    if example.exc_msg:
        kind, colon, message = example.exc_msg.partition(":")
        wanted = f"raises {kind.rpartition('.')[2]}{colon}{message}"
    return got != "\0" and doctest.OutputChecker().check_output(wanted, got, flags)


def _too_slow(_number: int, _frame: object) -> None:
    sys.setprofile(None)
    raise TooSlow
