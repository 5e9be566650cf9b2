"""Messages per second through a queue trigger, beside HTTP calls to the same function."""

import asyncio
import logging
import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install
from benchmarks.load import measure, rates
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError
from tests.support.brokers import Kafka, Program, Redis

AT_ONCE = 20
MESSAGES = 10_000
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


def run(node: Install, options: Options) -> Iterator[Figure]:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it reports each retry while a topic is made
    target = node.deploy("counter", COUNTER, **ONE_WARM_WORKER)
    yield (
        http := Figure("HTTP", rates([measure(target, AT_ONCE, options.seconds) for _ in range(options.runs)]), "/s")
    )
    for name, kind in (("Redis", Redis), ("Kafka", WideKafka)):
        (folder := node.folder / name).mkdir()
        with kind(folder) as server:
            drained = [drain_rate(node, server, f"jobs-{run}", MESSAGES) for run in range(options.runs)]
        yield Figure(f"A queue trigger on {name}", drained, "/s", http, at_least=0.5, is_headline=True)


def drain_rate(node: Install, server: Program, topic: str, messages: int) -> float:
    asyncio.run(fill(server, topic, messages))
    node.cli("secret", "create", "--name=bench", *(f"--from-literal={k}={v}" for k, v in server.parameters.items()))
    flags = "--name=bench", "--function=counter", "--secret=bench", f"--metadata=concurrent={AT_ONCE}"
    node.cli("mqt", "create", *flags, "--mqtype", server.type, "--topic", topic)
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (answer := node.get(f"/counter?wanted={messages}"))[1] or answer[0] != 200:
        if time.monotonic() > deadline:
            raise BenchmarkError(f"{server.type} did not deliver {messages} messages in {PATIENCE_SECONDS} s")
        time.sleep(0.25)
    node.cli("mqt", "delete", "--name=bench")
    node.cli("secret", "delete", "--name=bench")
    return (messages - 1) / float(answer[1])


async def fill(server: Program, topic: str, messages: int) -> None:
    async with server.client(f"{topic}-idle", server.parameters) as broker:
        for start in range(0, messages, 200):
            numbers = range(start, min(start + 200, messages))
            await asyncio.gather(*(broker.publish(topic, b'{"job": %d}' % each, {}, None) for each in numbers))
