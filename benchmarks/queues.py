"""Messages per second through a queue trigger, beside HTTP calls to the same function."""

import asyncio
import logging
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install
from benchmarks.load import measure, rate
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, until
from tests.support.brokers import Kafka, Program, Redis

AT_ONCE = 20
MESSAGES = 10_000

# It reads nothing of its request, as any work of its own would hide the consumer's. It times a run from its first
# message to its last, so that neither a start nor a poll is counted, and tells that to the call after.
COUNTER = f"""
import itertools, time

calls, times = itertools.count(-1), {{}}  # the deploy makes one call

def main():
    number = next(calls) % {MESSAGES + 1}
    if number in (0, {MESSAGES - 1}):
        times[number] = time.perf_counter()
    elif number == {MESSAGES} and times:
        return str(times[{MESSAGES - 1}] - times[0])
    return "hello"
"""


class WideKafka(Kafka):
    partitions = AT_ONCE  # each gives one call at a time


def run(node: Install, options: Options) -> Iterator[Figure]:
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it reports each retry while a topic is made
    # The same function twice, so that direct calls are not counted as messages.
    direct, _ = (node.deploy(name, COUNTER, **ONE_WARM_WORKER) for name in ("direct", "counter"))
    measure(direct, AT_ONCE, 1)
    for name, kind in (("Redis", Redis), ("Kafka", WideKafka)):
        (folder := node.folder / name).mkdir()
        called, drained = [], []
        with kind(folder) as server:
            for number in range(options.runs):
                called.append(measure(direct, AT_ONCE, options.seconds))
                drained.append(drain_rate(node, server, f"{server.type}-{number}"))
        yield (baseline := rate("direct calls", called))
        yield Figure(f"A queue trigger on {name}", drained, "/s", baseline, at_least=0.5, is_headline=True)


def drain_rate(node: Install, server: Program, name: str) -> float:
    """`name` is for the topic, the trigger and its Secret."""
    asyncio.run(fill(server, name, MESSAGES))
    node.cli("secret", "create", f"--name={name}", *(f"--from-literal={k}={v}" for k, v in server.parameters.items()))
    flags = f"--name={name}", "--function=counter", f"--secret={name}", f"--metadata=concurrent={AT_ONCE}"
    node.cli("mqt", "create", *flags, "--mqtype", server.type, "--topic", name)
    until(lambda: node.metric("fissile_queue_messages_total", name) >= MESSAGES, f"{server.type} to deliver", 0.5)
    node.cli("mqt", "delete", f"--name={name}")
    if (seconds := node.get("/counter")[1]) == b"hello":
        raise BenchmarkError(f"{server.type} did not deliver each of {MESSAGES} messages once")
    return (MESSAGES - 1) / float(seconds)


async def fill(server: Program, topic: str, messages: int) -> None:
    async with server.client(f"{topic}-idle", server.parameters) as broker:
        for start in range(0, messages, 200):
            numbers = range(start, min(start + 200, messages))
            await asyncio.gather(*(broker.publish(topic, b'{"job": %d}' % each, {}, None) for each in numbers))
