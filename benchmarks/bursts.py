"""Many calls at once that each wait a second, to a function with no setting and one worker."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import aiohttp

from benchmarks import heavy, installs
from benchmarks.figures import Figure
from benchmarks.installs import Node
from benchmarks.parts import Options
from benchmarks.processes import PATIENCE_SECONDS, PeakMemory, family, until

WAITS = "import time\n\ndef main():\n    time.sleep(1)\n    return 'done'\n"
USUAL, TENFOLD, WITH_LIBRARIES = 100, 1000, 20
GOAL_SECONDS, GOAL_MB = 3, 8


@dataclass(frozen=True)
class Burst:
    seconds: float
    failed: int
    further_workers: int
    added_mb: float

    @property
    def mb_each(self) -> float:
        return self.added_mb / max(1, self.further_workers)


def run(_: Node, options: Options) -> Iterator[Figure]:
    usual = [_on_a_new_node(USUAL) for _ in range(options.runs)]
    yield _time(f"{USUAL} calls at once that each wait 1 s", usual, GOAL_SECONDS)
    sizes = [each.mb_each for each in usual]
    yield Figure("Memory for each further worker", sizes, "MB", at_most=GOAL_MB, is_headline=True)
    crowd, few = _on_a_new_node(TENFOLD), Figure(str(USUAL), [each.seconds for each in usual], "s")
    yield _time(f"{TENFOLD:,} calls at once that each wait 1 s", [crowd], TENFOLD / USUAL, few).tenfold()
    yield Figure("Memory for each further worker", [crowd.mb_each], "MB", at_most=GOAL_MB).tenfold()


def with_libraries(node: Node, options: Options) -> Iterator[Figure]:
    """No worker shares its imports, so the least that it can take is that of as many plain processes."""
    folder = heavy.built(node.folder, f"import pandas\n{WAITS}")
    heavy.deploy(node, "heavy", folder)
    until(lambda: node.metric("fissile_preloaded_workers"), "a preloaded worker")
    ours = measure(node, "heavy", WITH_LIBRARIES)
    plain = heavy.python_seconds(folder, "import main; main.main()", WITH_LIBRARIES)
    yield (baseline := Figure(f"{WITH_LIBRARIES} plain processes", [plain], "s"))
    yield _time(f"{WITH_LIBRARIES} calls at once that import pandas and wait 1 s", [ours], 1.25, baseline)


def measure(node: Node, function: str, calls: int) -> Burst:
    before, workers = node.memory_at_rest(), node.workers_started()
    with PeakMemory(lambda: family(node.pid)) as peak:
        seconds, failed = asyncio.run(_call_at_once(f"{node.url}/{function}", calls))
    return Burst(seconds, failed, node.workers_started() - workers, peak.mb - before)


def _on_a_new_node(calls: int) -> Burst:
    with installs.embedded() as node:
        node.deploy("waits", WAITS)
        return measure(node, "waits", calls)


def _time(name: str, bursts: Sequence[Burst], goal: float, baseline: Figure | None = None) -> Figure:
    workers, added = max(each.further_workers for each in bursts), max(each.added_mb for each in bursts)
    failed = sum(each.failed for each in bursts)
    notes = f"{failed} failed; {workers} further workers; {added:,.0f} MB more"
    seconds = [each.seconds for each in bursts]
    return Figure(name, seconds, "s", baseline, at_most=goal, notes=notes, is_headline=True, failed=failed)


async def _call_at_once(url: str, calls: int) -> tuple[float, int]:
    """The seconds until the last response, and how many were not the function's."""

    async def call() -> bool:
        try:
            async with session.get(url) as response:
                return await response.read() == b"done"
        except (aiohttp.ClientError, TimeoutError):
            return False

    timeout = aiohttp.ClientTimeout(2 * PATIENCE_SECONDS)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout) as session:
        began = time.perf_counter()
        answered = await asyncio.gather(*(call() for _ in range(calls)))
        return time.perf_counter() - began, answered.count(False)
