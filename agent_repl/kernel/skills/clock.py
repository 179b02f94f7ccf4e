"""The real clocks. A cell may freeze those of `time`, in every module that has imported one."""

import time
from functools import partial

LARGEST_CORRECTION = 86_400 * 10**9  # a system's clock is not set forward by more

seconds = partial(time.perf_counter)
cpu_seconds = partial(time.thread_time)
_wall = partial(time.time_ns)
_uptime = partial(time.clock_gettime_ns, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
_boot = _wall() - _uptime()


def now_ns() -> int:
    """Steps are replayed in order of this. Native code can falsify even the function held here."""
    reckoned, told = _boot + _uptime(), _wall()
    return told if 0 <= told - reckoned < LARGEST_CORRECTION else reckoned


def now() -> float:
    return now_ns() / 1e9
