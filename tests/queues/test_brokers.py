"""One suite for every broker. The consumer is the program that a trigger's pods run."""

import asyncio
import json
import subprocess
import sys
import uuid
from contextlib import ExitStack

import msgspec
import pytest

from fissile.triggers.queues.pod import Assignment
from tests.support import brokers
from tests.support.aws import Aws
from tests.support.brokers import PATIENCE
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

LEASE_SECONDS = 5


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Gives the server of that name, having stopped the one before."""
    from tests.support import cloud_queues

    current = {}

    def stop():
        while current:
            current.popitem()[1].__exit__()

    def only(name):
        if name not in current:
            stop()
            kind = getattr(brokers, name, None) or getattr(cloud_queues, name)
            current[name] = kind(tmp_path_factory.mktemp(name)).__enter__()
        return current[name]

    with pytest.MonkeyPatch.context() as patch:
        for name, value in Aws("http://127.0.0.1:1").variables.items():
            patch.setenv(name, value)
        yield only
        stop()


@pytest.fixture(scope="module", params=["Redis", "Nats", "RabbitMq", "PubSub", "Sqs", "Kinesis", "Kafka"])
def server(request, servers):
    return servers(request.param)


class Queue:
    def __init__(self, server, callee, folder):
        self.server, self.callee, self.folder, self.processes = server, callee, folder, []
        self.topic = f"t{uuid.uuid4().hex[:8]}"
        self.errors, self.answers = f"{self.topic}-errors", f"{self.topic}-answers"

    async def create(self):
        self.parameters = await self.server.create(self.topic, self.errors, self.answers, f"{self.topic}-idle")
        return self

    async def send(self, bodies):
        await self.server.send(self.topic, self.parameters, bodies)

    def consume(self, **fields):
        parameters = self.parameters | {"leaseSeconds": str(LEASE_SECONDS)}
        assignment = Assignment(
            subscription=self.server.subscription(self.topic, parameters, **fields),
            router_url=self.callee.url,
            key=self.callee.keys.current,
            drain_seconds=60,
            host="127.0.0.1",
            port=0,
        )
        file = self.folder / f"{len(self.processes)}.json"
        file.write_bytes(msgspec.json.encode(assignment))
        self.processes.append(subprocess.Popen([sys.executable, "-m", "fissile.node.consumer", file]))
        return self.processes[-1]

    async def read(self, topic, count, parse=lambda body: body):
        found = set()
        async with asyncio.timeout(PATIENCE), self.server.client(topic, self.parameters) as broker:
            while len(found) < count:
                if messages := await broker.receive(100):
                    found |= {parse(message.body) for message in messages}
                    await broker.acknowledge(messages)
        return found

    async def all_succeed(self, bodies):
        await eventually(lambda: set(self.callee.succeeded) >= set(bodies), "every message", PATIENCE)


@pytest.fixture
async def queue(server, callee, tmp_path):
    made = await Queue(server, callee, tmp_path).create()
    yield made
    for process in made.processes:
        process.kill()
        process.wait()


def numbered(start, stop):
    return [b"message %04d" % number for number in range(start, stop)]


async def test_a_consumer_killed_midway_loses_nothing(queue, callee):
    async def hang_after_half(body):
        if len(callee.succeeded) >= 500 and not callee.gate.is_set():
            hung.append(body)
            await callee.gate.wait()
            return 500
        return 200

    bodies, hung, callee.answer = numbered(0, 1000), [], hang_after_half
    await queue.send(bodies)
    first = queue.consume()
    await eventually(lambda: hung, "calls to hang", PATIENCE)
    first.kill()
    first.wait()
    callee.gate.set()
    queue.consume()
    await queue.all_succeed(bodies)
    assert callee.calls.count(hung[0]) >= 2
    assert any(callee.calls.count(body) == 1 for body in callee.succeeded[:400]), "it started over"
    if queue.server.is_ordered:
        for key in b"0123456789":
            firsts = list(dict.fromkeys(body for body in callee.succeeded if body[-1] == key))
            assert firsts == sorted(firsts)


async def test_messages_that_always_fail_end_whole_on_the_error_topic_and_block_nothing(queue, callee):
    async def refuse_poison(body):
        return 500 if body in poison else 200

    bodies, callee.answer = [f'"é" {number:03}'.encode() for number in range(100)], refuse_poison
    poison = set(bodies[::11])
    await queue.send(bodies)
    queue.consume(error_topic=queue.errors, response_topic=queue.answers, max_retries=1)
    await queue.all_succeed(set(bodies) - poison)

    def failed(record):
        request, response = (json.loads(record)[f"FunctionHTTP{side}"] for side in ("Request", "Response"))
        return request["Message"].encode(), response["StatusCode"]

    assert await queue.read(queue.errors, 10, failed) == {(body, 500) for body in poison}
    assert await queue.read(queue.answers, 90) == {b"re " + body for body in set(bodies) - poison}
    assert min(map(callee.calls.count, poison)) >= 2


async def test_a_restart_of_the_broker_is_survived(queue, callee):
    async def hang_after_some(body):
        if len(callee.succeeded) >= 20:
            await callee.gate.wait()
        return 200

    callee.answer = hang_after_some
    await queue.send(numbered(0, 60))
    consumer = queue.consume()
    await eventually(lambda: len(callee.succeeded) >= 20 and callee.open, "calls to be open", PATIENCE)
    await asyncio.to_thread(queue.server.stop)
    callee.gate.set()
    await asyncio.to_thread(queue.server.start)
    await queue.all_succeed(numbered(0, 60))
    await queue.send(numbered(60, 80))
    await queue.all_succeed(numbered(0, 80))
    consumer.terminate()
    assert await asyncio.to_thread(consumer.wait, PATIENCE) == 0


async def test_kafka_takes_sasl_over_tls_and_a_new_group_misses_nothing_after_it_has_joined(servers):
    kafka = servers("Kafka")
    login = kafka.secure_parameters
    with pytest.raises(Exception, match=r"(?i)bootstrap|authentication"):
        async with kafka.client("secure", login | {"password": "wrong"}):
            pass
    async with kafka.client("secure", login):
        pass
    await kafka.send("secure", login, [b"sent while away"], {"Trace": "7"})
    async with kafka.client("secure", login) as broker:
        (message,) = await eventually(lambda: broker.receive(1), "the message", PATIENCE)
    assert (message.body, message.headers) == (b"sent while away", [("Trace", b"7")])


async def test_a_call_that_outlasts_the_lease_keeps_its_message(servers, callee, tmp_path):
    """The brokers with leases take it together, as it can only be waited out."""
    from tests.support import cloud_queues

    async def hang(body):
        await callee.gate.wait()
        return 200

    callee.answer, queues = hang, []
    with ExitStack() as stack:
        for kind in (brokers.Redis, brokers.Nats, cloud_queues.Sqs, cloud_queues.PubSub):
            (folder := tmp_path / kind.type).mkdir()
            queues.append(queue := await Queue(stack.enter_context(kind(folder)), callee, folder).create())
            await queue.send([kind.type.encode()])
            stack.callback((consumer := queue.consume()).wait)
            stack.callback(consumer.kill)
            await eventually(lambda: callee.open == len(queues), "the call", PATIENCE)
        await asyncio.sleep(LEASE_SECONDS * 2)
        assert sorted(callee.calls) == sorted(queue.server.type.encode() for queue in queues)
