"""How long `jobs.start` holds up its cell, by what the namespace holds."""

import statistics
from collections.abc import Iterator

from support.cells import value

from agent_repl import Agent
from benchmarks.measure import Row, scratch

NAMESPACES = {
    "an empty namespace": "",
    "a 1 GB array": "import numpy; sys.held = numpy.ones(2**27)",
    "5 million strings": "sys.held = [str(n) for n in range(5 * 10**6)]",
}
TIMED = """
began = time.perf_counter()
job = jobs.start({work})
took = time.perf_counter() - began
job.result()
took * 1000
"""


def rows() -> Iterator[Row]:
    for name, code in NAMESPACES.items():
        with scratch(), Agent() as agent:
            # On a module it is not stored, which would only add noise.
            value(agent, f"import sys, time\n{code}")
            for kind, work in (("function", "int"), ("command", "'true'")):
                times = [float(value(agent, TIMED.format(work=work))) for _ in range(7)]
                median = statistics.median(times)
                yield Row(f"Starting a {kind} as a job, with {name}", median, "ms", at_most=30)
