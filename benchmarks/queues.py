"""Messages per second through a queue trigger, beside HTTP calls to the same function.

Alone: `python -m benchmarks.queues [MESSAGES]`.
"""

import asyncio
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.load import measure
from benchmarks.node import Node, embedded
from benchmarks.processes import BenchmarkError
from tests.support.brokers import Kafka, Program, Redis

AT_ONCE = 20
HEADER = ["Source", "Calls/s", "Of HTTP"]
PATIENCE_SECONDS = 300

# It times the span from its first POST to its last, so that neither a start nor a poll is counted.
COUNTER = """
import itertools, time
from flask import request

calls, times = itertools.count(1), {}

def main():
    global calls, times
    if request.method == "POST":
        times[next(calls)] = time.perf_counter()
    elif "wanted" in request.query_string.decode():
        wanted = int(request.args["wanted"])
        if wanted not in times:
            return ""
        seconds, calls, times = times[wanted] - times[1], itertools.count(1), {}
        return str(seconds)
    return "hello"
"""


class WideKafka(Kafka):
    partitions = AT_ONCE  # each gives one call at a time


def rows(node: Node, messages: int, runs: int, seconds: int) -> list[list[object]]:
    options = ["--requestsperpod", "500", "--concurrency", "1", "--idletimeout", "3600"]
    target = node.deploy("counter", COUNTER, *options)
    rates = {"HTTP": [measure(target, AT_ONCE, seconds).per_second for _ in range(runs)]}
    for name, kind in (("Redis", Redis), ("Kafka", WideKafka)):
        (folder := node.folder / name).mkdir()
        with kind(folder) as server:
            rates[name] = [drain_rate(node, server, f"jobs-{run}", messages) for run in range(runs)]
    medians = {name: statistics.median(each) for name, each in rates.items()}
    return [
        [name, f"{medians[name]:,.0f} ({min(each):,.0f} to {max(each):,.0f})", f"{medians[name] / medians['HTTP']:.2f}"]
        for name, each in rates.items()
    ]


def drain_rate(node: Node, server: Program, topic: str, messages: int) -> float:
    asyncio.run(fill(server, topic, messages))
    parameters = server.parameters | {"concurrent": AT_ONCE}
    metadata = [f"--metadata={name}={value}" for name, value in parameters.items()]
    node.cli(
        "mqt", "create", "--name=bench", "--function=counter", "--mqtype", server.type, "--topic", topic, *metadata
    )
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (answer := node.get(f"/counter?wanted={messages}"))[1] or answer[0] != 200:
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{server.type} did not deliver {messages} messages in {PATIENCE_SECONDS} s")
        time.sleep(0.25)
    node.cli("mqt", "delete", "--name=bench")
    return (messages - 1) / float(answer[1])


async def fill(server: Program, topic: str, messages: int) -> None:
    async with server.client(f"{topic}-idle", server.parameters) as broker:
        for start in range(0, messages, 200):
            numbers = range(start, min(start + 200, messages))
            await asyncio.gather(*(broker.publish(topic, b'{"job": %d}' % each, {}, None) for each in numbers))


if __name__ == "__main__":
    from benchmarks.__main__ import print_table

    with tempfile.TemporaryDirectory(prefix="fissile-bench-") as home, embedded(Path(home)) as started:
        print_table(HEADER, rows(started, int(sys.argv[1]) if sys.argv[1:] else 10_000, runs=3, seconds=3))
