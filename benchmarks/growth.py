"""What a call and a change cost as the routes grow in number."""

import time
from collections.abc import Iterator

from benchmarks import estimate
from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install
from benchmarks.load import Target, measure, rates
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, cpu_seconds, resident_mb
from benchmarks.warm import HELLO
from fissile.model.kinds import HTTP_TRIGGER

CHANGES = 21
SETTLE_SECONDS = 1800
# Beyond the runs' own spread.
FLAT_RATE, FLAT_COST = 0.8, 1.5


def run(install: Install, options: Options) -> Iterator[Figure]:
    function = install.deploy("grown", HELLO, **ONE_WARM_WORKER)
    routers = function.processes.get("router") or function.processes.get("node", ())
    first_rate = first_cost = None
    made, memory = 0, []
    for size in (100, 1000, 10_000) if options.full else (100, 1000):
        install.create([install.route(f"r{number}", "grown", f"/r{number}/{{id}}") for number in range(made, size)])
        made = size
        _await_status(install, f"r{size - 1}")
        install.wait_for(f"/r{size - 1}/0")

        everywhere = Target(install.url, function.processes, routes=size)
        runs = [measure(everywhere, 20, max(1, options.seconds // 2)) for _ in range(options.runs)]
        memory.append((size, resident_mb(routers)))
        goal, failed = FLAT_RATE if first_rate else None, f"{sum(run.failed for run in runs)} failed"
        yield Figure(f"Calls over {size:,} routes", rates(runs), "/s", first_rate, at_least=goal, notes=failed)
        first_rate = first_rate or Figure(f"{size} routes", rates(runs), "/s")

        before = sum(cpu_seconds(pid) or 0 for pid in routers)
        delays = [_add_route(install, f"new-{size}-{number}") for number in range(CHANGES)]
        _await_status(install, f"new-{size}-{CHANGES - 1}")
        cost = [(sum(cpu_seconds(pid) or 0 for pid in routers) - before) / CHANGES * 1000]
        yield Figure(f"A new route among {size:,} is live", delays, "ms", at_most=1000)
        if routers:
            yield Figure("Its CPU time", cost, "ms", first_cost, at_most=FLAT_COST if first_cost else None)
            first_cost = first_cost or Figure(f"{size} routes", cost, "ms")
    if routers:
        (few, least), (many, most) = memory[0], memory[-1]
        yield Figure(estimate.ROUTER_MEMORY[1], [least], "MB", notes="resident, with the other roles of its process")
        yield Figure(estimate.ROUTE_MEMORY[1], [(most - least) / (many - few) * 1000], "kB")
        in_router = [run.cpu_us.get("router") or run.cpu_us["node"] for run in runs]
        yield Figure(estimate.ROUTER_CPU[1], in_router, "µs")
        elsewhere = [sum(run.cpu_us.values()) - ours for run, ours in zip(runs, in_router, strict=True)]
        yield Figure(estimate.WORKER_CPU[1], elsewhere, "µs")


def _add_route(install: Install, name: str) -> float:
    """Milliseconds from the start of the write to the first 200."""
    began = time.perf_counter()
    install.create([install.route(name, "grown")])
    install.wait_for(f"/{name}", pause=0.005)
    return (time.perf_counter() - began) * 1000


def _await_status(install: Install, name: str) -> None:
    """Statuses are written in order, so the router has nothing more to do once the last route has one."""
    deadline = time.monotonic() + SETTLE_SECONDS
    while install.api and not install.api.get(HTTP_TRIGGER, install.namespace, name).get("status"):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"the route {name} got no status")
        time.sleep(0.1)
