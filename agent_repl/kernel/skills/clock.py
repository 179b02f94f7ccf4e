"""The real clocks. A cell may freeze those of `time`, in every module that has imported one."""

import time
from functools import partial

now = partial(time.time)
now_ns = partial(time.time_ns)
seconds = partial(time.perf_counter)
cpu_seconds = partial(time.thread_time)
