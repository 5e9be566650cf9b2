"""What 100,000 calls a second and 10,000 functions would need, worked out from the cluster's published figures."""

import math
from collections.abc import Iterator, Mapping

from benchmarks.figures import Figure, Outcome

CALLS, FUNCTIONS = 100_000, 10_000
BUSY = 0.7  # of a core, which leaves room for bursts

# What it reads, by part and name.
ROUTER_CPU = "growth", "The router's CPU for a call"
WORKER_CPU = "growth", "The worker's CPU for a call"
ROUTER_MEMORY = "growth", "The router's memory at first"
ROUTE_MEMORY = "growth", "Memory for a route that is in use"
FUNCTION_MEMORY = "idle", "Memory for each"


def figures(outcomes: Mapping[str, Outcome]) -> Iterator[Figure]:
    """As many as the parts that have run allow."""
    known = {(part, figure.name): figure.median for part, outcome in outcomes.items() for figure in outcome.figures}
    if ROUTER_CPU not in known:
        return
    routers, workers = (math.ceil(CALLS * known[cpu] / 1e6 / BUSY) for cpu in (ROUTER_CPU, WORKER_CPU))
    yield Figure("Router processes, a core each", [routers], "")
    yield Figure("Cores for agents and Python servers", [workers], "", notes="before the functions' own work")
    if FUNCTION_MEMORY in known:
        each = known[ROUTER_MEMORY] + FUNCTIONS * (known[ROUTE_MEMORY] + known[FUNCTION_MEMORY]) / 1000
        yield Figure("Memory of one router process", [each], "MB", notes="at most")
        yield Figure("Memory of them all", [each * routers / 1000], "GB", notes="at most")
