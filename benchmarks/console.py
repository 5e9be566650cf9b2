"""The console's screens on a node with 1,000 functions and a million invocations, and its cost to calls."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Node
from benchmarks.load import measure, rate
from benchmarks.parts import Options
from benchmarks.processes import family, settle
from benchmarks.warm import HELLO
from fissile.protocol.invocations import BUCKETS, Attempt, Statistics
from fissile.settings.home import Home
from fissile.state.history import PutMinutes
from fissile.state.queue import Accept
from fissile.state.records import Invocation, Progress, Terms, new_id
from fissile.state.sqlite import SqliteState
from tests.support.console import Console, chromium, has_loaded, signed_in

FUNCTIONS, INVOCATIONS = 1000, 1_000_000
GOAL_MS = 1000
LOAD_SECONDS = 10  # so that each run has two of the overview's polls
SHARE_OF_CLOSED = 0.95
CHATTY = "def main():\n    for line in range(100):\n        print('line', line)\n    return ''\n"


def run(node: Node, options: Options) -> Iterator[Figure]:
    names = [f"function-{number}" for number in range(FUNCTIONS)]
    for name in names:
        node.create([*node.function(name, CHATTY), node.route(name, name)])
        node.wait_for(f"/{name}", pause=0.01)
    for _ in range(100):
        node.get(f"/{names[0]}")
    last = asyncio.run(_fill(Home(node.folder / "home").invocations, names))
    warm = node.deploy("warm", HELLO, **ONE_WARM_WORKER)
    settle(lambda: family(node.pid))
    screens = {
        "Overview": "",
        "A function, with a week's charts": f"/functions/{names[0]}?period=week",
        "Versions": f"/functions/{names[0]}/versions",
        "Invocations": "/invocations",
        "Invocations that failed": "/invocations?state=failed",
        "One invocation": f"/invocations/{last}",
        "Logs": "/logs",
        "A search of one function's 10,000 lines": f"/logs?function={names[0]}&search=line+7",
        "Triggers": "/triggers",
        "Platform": "/platform",
    }
    first, later, counted = defaultdict(list), defaultdict(list), []
    closed, opening, opened = [], [], []
    with chromium() as browser:
        for _ in range(options.runs):
            for title, path in screens.items():
                with Console(node.variables) as console, browser.new_context(base_url=console.url) as context:
                    page, landing = context.new_page(), context.request.get(console.link, max_redirects=0)
                    key = landing.headers["location"].partition("#")[2]
                    for times, go in ((first, lambda: page.goto(f"/n/default{path}#{key}")), (later, page.reload)):  # noqa: B023
                        began = time.perf_counter()
                        go()
                        has_loaded(page)
                        times[title].append((time.perf_counter() - began) * 1000)
                        if times is first and not path:
                            page.wait_for_selector(".sparkline")
                            counted.append((time.perf_counter() - began) * 1000)
        for title in screens:
            notes = f"{min(later[title]):,.0f} to {max(later[title]):,.0f} ms on a reload"
            yield Figure(title, first[title], "ms", at_most=GOAL_MS, notes=notes)
        yield Figure("The overview's last hour of calls, which follows its health", counted, "ms")
        measure(warm, 20, 1)
        for _ in range(max(options.runs, 5)):
            closed.append(measure(warm, 20, LOAD_SECONDS))
            with Console(node.variables) as console, signed_in(browser, console) as page:
                opening.append(measure(warm, 20, LOAD_SECONDS))
                page.wait_for_selector(".sparkline")
                opened.append(measure(warm, 20, LOAD_SECONDS))
    yield (baseline := rate("No console", closed))
    yield rate("In the 10 s after the overview opens", opening, baseline)
    figure = rate("With the overview open", opened, baseline, SHARE_OF_CLOSED)
    figure.is_headline = False
    yield figure


async def _fill(database: Path, names: list[str]) -> str:
    """Six days of async calls, an hour of every function's statistics, and a week of the first's. Gives the last id."""
    chance, now = random.Random(1), time.time()

    def call(number: int) -> Invocation:
        at, has_failed = now - (INVOCATIONS - number) / 2, chance.random() < 0.02
        error = "ValueError: no such order" * has_failed
        attempt = Attempt(started_at=at, seconds=0.01, status=500 if has_failed else 200, error=error)
        return Invocation(
            id=new_id(at),
            namespace="default",
            function=chance.choice(names),
            kind="async",
            state="failed" if has_failed else "succeeded",
            due=at,
            terms=Terms(created=at, request_id=chance.randbytes(8).hex(), method="POST", path="/orders"),
            progress=Progress(attempts=1, history=[attempt], error=error),
        )

    def minute(name: str, ago: int) -> Statistics:
        buckets, at = [chance.randrange(9) for _ in (0, *BUCKETS)], (int(now) // 60 - ago) * 60
        return Statistics(namespace="default", function=name, minute=at, errors=1, seconds=1, buckets=buckets)

    async with SqliteState(database) as state:
        for start in range(0, INVOCATIONS, 5000):
            await state.run(Accept(calls := [call(number) for number in range(start, start + 5000)]))
        await state.run(PutMinutes("bench", [minute(names[0], ago) for ago in range(60, 7 * 24 * 60)]))
        await state.run(PutMinutes("bench", [minute(name, ago) for name in names for ago in range(60)]))
    return calls[-1].id
