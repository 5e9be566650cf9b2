"""Async calls from acceptance to result, on both engines, beside DBOS and procrastinate."""

import asyncio
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

import uv
import uvloop

from benchmarks import installs
from benchmarks.figures import Figure
from benchmarks.installs import Node
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, cpu_seconds, family, until
from fissile.client.invocations import RouterApi
from fissile.http.client import KeepAliveClient, Reply
from tests.harness.shell import CACHE
from tests.invocations.jobs import with_settings
from tests.support.postgres import Postgres

PEERS = ("dbos==3.9.0", "procrastinate==3.10.0", "psycopg[binary,pool]")
EMPTY = "def main():\n    return ''\n"
CLOCK = "import time\n\ndef main():\n    return str(time.time())\n"
OUR_JOBS, THEIR_JOBS = 6000, 1000
MILLION = 1_000_000
QUIET_SECONDS = 20


def run(node: Node, options: Options) -> Iterator[Figure]:
    python = _peers()
    with Postgres() as postgres, _on(postgres) as on_postgres:
        ours = {"SQLite": node, "PostgreSQL": on_postgres}
        for one in ours.values():
            one.deploy("empty", EMPTY)
            _rate(one, 1000, 20)
        for producers in (1, 20):
            rates: dict[str, list[float]] = {}
            for number in range(options.runs):  # in turn, so that a change of speed falls on all
                peers = {
                    "DBOS on SQLite": ("dbos", f"sqlite:///{node.folder}/dbos-{producers}-{number}.db"),
                    "DBOS on PostgreSQL": ("dbos", postgres.database()),
                    "procrastinate": ("procrastinate", postgres.database()),
                }
                for name, (script, url) in peers.items():
                    rates.setdefault(name, []).append(_peers_rate(python, script, url, producers))
                for name, one in ours.items():
                    rates.setdefault(name, []).append(_rate(one, OUR_JOBS, producers))
            sent = f"{producers} sender{'s' * (producers > 1)}"
            theirs = [Figure(f"{name}, {sent}", rates[name], "/s") for name in rates if name not in ours]
            yield from theirs
            best = max(theirs, key=lambda figure: figure.median)
            for name in ours:
                title = f"Async calls on {name}, {sent}"
                yield Figure(title, rates[name], "/s", best, at_least=5, is_headline=producers == 1)
        for name, one in ours.items():
            one.deploy("clock", CLOCK)
            yield Figure(f"From a 202 to the start, on {name}", _delays(one), "ms", at_most=20)


def backlog(node: Node, options: Options) -> Iterator[Figure]:
    with Postgres() as postgres, _on(postgres) as on_postgres:
        for name, one in {"SQLite": node, "PostgreSQL": on_postgres}.items():
            one.deploy("empty", EMPTY)
            server = family(postgres.process.pid) if one is on_postgres else []
            yield Figure(f"Idle, on {name}", [_idle_percent([one.pid, *server])], "% of a core")
            few = _latencies(one, options.runs)
            uvloop.run(_send(one, MILLION, 200, b"X-Fissile-Delay: 24h\r\n"))
            for (what, before), after in zip(few.items(), _latencies(one, options.runs).values(), strict=True):
                empty = Figure("none waiting", before, "ms")
                yield Figure(f"{what} with a million waiting, on {name}", after, "ms", empty, at_most=1.5)
            server = family(postgres.process.pid) if one is on_postgres else []
            yield Figure(f"Idle with those waiting, on {name}", [_idle_percent([one.pid, *server])], "% of a core")


def _on(postgres: Postgres) -> contextlib.AbstractContextManager[Node]:
    return installs.embedded(**with_settings(postgresUrlFile=str(postgres.url_file())))


def _client(node: Node) -> KeepAliveClient:
    url = urlsplit(node.url)
    return KeepAliveClient((url.hostname, url.port), 5)


async def _accept(client: KeepAliveClient, name: str = "empty", fields: bytes = b"") -> Reply:
    head = b"POST /%b HTTP/1.1\r\nHost: bench\r\nX-Fission-Invoke-Mode: async\r\nContent-Length: 0\r\n" % name.encode()
    if (reply := await client.send(head + fields + b"\r\n")).status != 202:
        raise BenchmarkError(f"an async call got {reply.status}: {reply.body!r}")
    return reply


async def _get(client: KeepAliveClient, path: bytes) -> Reply:
    if (reply := await client.send(b"GET %b HTTP/1.1\r\nHost: bench\r\n\r\n" % path)).status != 200:
        raise BenchmarkError(f"a Location responded {reply.status}: {reply.body!r}")
    return reply


async def _send(node: Node, jobs: int, producers: int, fields: bytes = b"") -> None:
    async def produce() -> None:
        for _ in range(jobs // producers):
            await _accept(client, fields=fields)

    with contextlib.closing(_client(node)) as client:
        await asyncio.gather(*(produce() for _ in range(producers)))


def _rate(node: Node, jobs: int, producers: int) -> float:
    """Each job is a request of its own, and the clock stops when the database shows none unfinished."""
    api, since, began = RouterApi(node.api, node.namespace), time.time(), time.perf_counter()
    uvloop.run(_send(node, jobs, producers))
    until(lambda: not any(list(api.invocations(1, state=state)) for state in ("queued", "running")), "the calls", 0.02)
    seconds = time.perf_counter() - began
    if len(list(api.invocations(jobs + 1, state="succeeded", since=since))) != jobs:
        raise BenchmarkError("some async calls did not succeed")
    return round(jobs / seconds)


def _delays(node: Node) -> list[float]:
    """The worker is warm. It can start before the 202 has been read, which counts as 0."""

    async def measure() -> float:
        with contextlib.closing(_client(node)) as client:
            await asyncio.sleep(0.2)
            reply, accepted = await _accept(client, "clock"), time.time()
            started = await _get(client, reply.head.get(b"location") + b"/result?wait=10")
            return max(float(started.body) - accepted, 0) * 1000

    return [uvloop.run(measure()) for _ in range(25)]


def _latencies(node: Node, runs: int) -> dict[str, list[float]]:
    """The medians of calls that are sent one at a time."""

    async def measure() -> tuple[float, ...]:
        times = []
        with contextlib.closing(_client(node)) as client:
            for _ in range(300):
                began, reply, accepted = time.perf_counter(), await _accept(client), time.perf_counter()
                await _get(client, (location := reply.head.get(b"location")) + b"?wait=10")
                ended, _, read = time.perf_counter(), await _get(client, location), time.perf_counter()
                times.append((accepted - began, read - ended))
        return tuple(statistics.median(each) * 1000 for each in zip(*times, strict=True))

    found = zip(*(uvloop.run(measure()) for _ in range(runs)), strict=True)
    return dict(zip(("Acceptance", "Look-up"), map(list, found), strict=True))


def _idle_percent(pids: list[int]) -> float:
    time.sleep(2)
    before = [cpu_seconds(pid) or 0 for pid in pids]
    time.sleep(QUIET_SECONDS)
    spent = (max((cpu_seconds(pid) or 0) - was, 0) for pid, was in zip(pids, before, strict=True))
    return sum(spent) / QUIET_SECONDS * 100


def _peers() -> Path:
    folder = CACHE / "bench-peers"
    for command in (
        ["venv", "--allow-existing", "--python", sys.executable, folder],
        ["pip", "install", "--python", folder, *PEERS],
    ):
        done = subprocess.run([uv.find_uv_bin(), "--quiet", "--system-certs", *command], capture_output=True, text=True)
        if done.returncode:
            raise BenchmarkError(f"DBOS and procrastinate cannot be installed: {done.stderr}")
    return folder / "bin/python"


def _peers_rate(python: Path, name: str, url: str, producers: int) -> float:
    command = [python, Path(__file__).with_name("peers") / f"with_{name}.py", url, str(THEIR_JOBS), str(producers)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    if done.returncode:
        raise BenchmarkError(f"{name} failed: {done.stderr[-2000:]}")
    return round(THEIR_JOBS / float(done.stdout.split()[-1]))
