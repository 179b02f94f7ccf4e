"""A pool that the kernel made has no threads in a forked copy, so its work would never end."""

from __future__ import annotations

import sys
from functools import partial, wraps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FOREIGN = "This pool is closed, or was made outside this job or sub-agent. Make one here."

_inherited: list[object] = []  # what is replaced here, and must not be finalised


def disown_pools() -> None:
    """In the copy: have each start workers of its own where it can, and else fail when used."""
    modules = sys.modules
    if module := modules.get("concurrent.futures.thread"):
        _precede(module.ThreadPoolExecutor, "submit", _renew)
    if module := modules.get("concurrent.futures.process"):
        _precede(module.ProcessPoolExecutor, "submit", partial(_refuse, "_executor_manager_thread"))
    if module := modules.get("multiprocessing.pool"):
        _precede(module.Pool, "_check_running", partial(_refuse, "_worker_handler"))
    if module := modules.get("joblib.externals.loky.reusable_executor"):
        _inherited.append(module._executor)
        vars(module)["_executor"] = None
    if module := modules.get("multiprocessing.forkserver"):
        _inherited.append(vars(module._forkserver).copy())
        module._forkserver.__init__()
    if module := modules.get("agent_repl.kernel.workers"):
        module.main_script.cache_clear()  # or workers would get the kernel's functions and globals


def _precede(kind: type, method: str, check: Callable[[Any], None]) -> None:
    @wraps(original := getattr(kind, method))
    def checked(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        check(pool)
        return original(pool, *args, **kwargs)

    setattr(kind, method, checked)


def _renew(pool: Any) -> None:
    if not (pool._shutdown or pool._broken or all(it.is_alive() for it in [*pool._threads])):
        fresh = sys.modules["concurrent.futures.thread"].ThreadPoolExecutor()
        for name in ("_work_queue", "_idle_semaphore", "_shutdown_lock", "_threads"):
            setattr(pool, name, getattr(fresh, name))


def _refuse(thread: str, pool: Any) -> None:
    if (its := getattr(pool, thread, None)) and not (its.is_alive() or getattr(pool, "_broken", 0)):
        raise RuntimeError(FOREIGN)
