"""One suite for every broker. The consumer is the program that a trigger's pods run."""

import asyncio
import json
import subprocess
import sys
import time
import uuid
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager

import httpx
import msgspec
import pytest

from fissile.client import manifests
from fissile.http.client import fetch
from fissile.model.kinds import QUEUE_TRIGGER, SECRET
from fissile.services.queues.activity import Report, backlog_of
from fissile.services.queues.pod import Assignment
from tests.queues import secure_brokers
from tests.support import brokers
from tests.support.aws import Aws
from tests.support.brokers import TIMEOUT
from tests.support.marks import long_but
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


BROKERS = ["Redis", "Nats", "RabbitMq", "PubSub", "Sqs", "Kinesis", "Kafka"]


@pytest.fixture(scope="module", params=long_but(BROKERS, "Redis", "Nats", "Kafka"))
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

    def consume(self, pod=None, **fields):
        parameters = self.parameters | {"leaseSeconds": str(LEASE_SECONDS)}
        assignment = Assignment(
            subscription=self.server.subscription(self.topic, parameters, **fields),
            router_url=self.callee.url,
            key=self.callee.keys.current,
            drain_seconds=60,
            **{"host": "127.0.0.1", "port": 0} | (pod or {}),
        )
        file = self.folder / f"{len(self.processes)}.json"
        file.write_bytes(msgspec.json.encode(assignment))
        self.processes.append(subprocess.Popen([sys.executable, "-m", "fissile.node.consumer", file]))
        return self.processes[-1]

    def kill(self):
        for process in self.processes:
            process.kill()
            process.wait()

    async def reports(self, port, *, backlog, failures=lambda: 0):
        """What is expected is worked out anew for each report, as a message may come twice."""

        async def has_it():
            _, body = await fetch(("127.0.0.1", port), b"GET", b"/report?backlog")
            report = msgspec.json.decode(body, type=Report)
            assert (backlog_of([report]), report.failures) == (backlog() if can_tell else None, failures())
            return True

        can_tell = self.server.type not in ("gcp-pubsub", "aws-kinesis-stream")
        with counting(self.server):
            await eventually(has_it, "the report", TIMEOUT)

    async def read(self, topic, count, parse=lambda body: body):
        found = set()
        async with asyncio.timeout(TIMEOUT), self.server.client(topic, self.parameters) as broker:
            while len(found) < count:
                if messages := await broker.receive(100):
                    found |= {parse(message.body) for message in messages}
                    await broker.acknowledge(messages)
        return found

    async def all_succeed(self, bodies):
        await eventually(lambda: set(self.callee.succeeded) >= set(bodies), "every message", TIMEOUT)


@pytest.fixture
async def queue(server, callee, tmp_path):
    made = await Queue(server, callee, tmp_path).create()
    yield made
    made.kill()


@contextmanager
def counting(server):
    """Our SQS server counts no messages otherwise, as that is slow."""
    with ExitStack() as stack:
        if server.type == "aws-sqs-queue":
            server._uncounted.stop()
            stack.callback(server._uncounted.start)
        yield


def numbered(start, stop):
    return [b"message %04d" % number for number in range(start, stop)]


async def received(broker, count):
    """In the order in which they came, and acknowledged."""
    bodies = []
    async with asyncio.timeout(TIMEOUT):
        while len(bodies) < count:
            if messages := await broker.receive(100):
                await broker.acknowledge(messages)
            else:
                await broker.extend([])
            bodies += [message.body for message in messages]
    return bodies


async def test_a_consumer_killed_midway_loses_nothing(queue, callee):
    async def hang_after_half(body):
        if len(callee.succeeded) >= 500 and not callee.gate.is_set():
            hung.append(body)
            await callee.gate.wait()
            return 500
        return 200

    bodies, hung, callee.respond = numbered(0, 1000), [], hang_after_half
    await queue.send(bodies)
    (port,) = brokers.free_ports(1)
    first = queue.consume({"port": port})
    await eventually(lambda: hung, "calls to hang", TIMEOUT)
    await queue.reports(port, backlog=lambda: len(set(bodies) - set(callee.succeeded)))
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

    bodies, callee.respond = [f'"é" {number:03}'.encode() for number in range(100)], refuse_poison
    poison = set(bodies[::11])
    await queue.send(bodies)
    (port,) = brokers.free_ports(1)
    queue.consume({"port": port}, error_topic=queue.errors, response_topic=queue.answers, max_retries=1)
    await queue.all_succeed(set(bodies) - poison)

    def failed(record):
        request, response = (json.loads(record)[f"FunctionHTTP{side}"] for side in ("Request", "Response"))
        return request["Message"].encode(), response["StatusCode"]

    assert await queue.read(queue.errors, 10, failed) == {(body, 500) for body in poison}
    assert await queue.read(queue.answers, 90) == {b"re " + body for body in set(bodies) - poison}
    assert min(map(callee.calls.count, poison)) >= 2
    await queue.reports(port, backlog=lambda: 0, failures=lambda: sum(map(callee.calls.count, poison)) // 2)


@pytest.mark.long
async def test_a_restart_of_the_broker_is_survived(queue, callee):
    async def hang_after_some(body):
        if len(callee.succeeded) >= 20:
            await callee.gate.wait()
        return 200

    callee.respond = hang_after_some
    await queue.send(numbered(0, 60))
    consumer = queue.consume()
    await eventually(lambda: len(callee.succeeded) >= 20 and callee.open, "calls to be open", TIMEOUT)
    await asyncio.to_thread(queue.server.stop)
    callee.gate.set()
    await asyncio.to_thread(queue.server.start)
    await queue.all_succeed(numbered(0, 60))
    await queue.send(numbered(60, 80))
    await queue.all_succeed(numbered(0, 80))
    consumer.terminate()
    assert await asyncio.to_thread(consumer.wait, TIMEOUT) == 0


async def test_kafka_takes_sasl_over_tls_and_a_new_group_misses_nothing_after_it_has_joined(servers):
    kafka = servers("Kafka")
    credentials = kafka.secure_parameters
    with pytest.raises(Exception, match=r"(?i)bootstrap|authentication"):
        async with kafka.client("secure", credentials | {"password": "wrong"}):
            pass
    async with kafka.client("secure", credentials):
        pass
    await kafka.send("secure", credentials, [b"sent while away"], {"Trace": "7"})
    async with kafka.client("secure", credentials) as broker:
        (message,) = await eventually(lambda: broker.receive(1), "the message", TIMEOUT)
    assert (message.body, message.headers) == (b"sent while away", [("Trace", b"7")])


@pytest.mark.parametrize("sasl", ["scram_sha256", "scram_sha512"])
async def test_kafka_takes_scram(servers, sasl):
    kafka = servers("Kafka")
    credentials = kafka.secure_parameters | {"sasl": sasl, "offsetResetPolicy": "earliest"}
    with pytest.raises(Exception, match=r"(?i)bootstrap|authentication"):
        async with kafka.client(sasl, credentials | {"password": "wrong"}):
            pass
    async with kafka.client(sasl, credentials) as broker:
        await broker.publish(sasl, b"hello", {}, None)
        assert await received(broker, 1) == [b"hello"]


async def test_kafkas_latest_skips_only_what_is_older_than_the_group_and_leaves_no_lag(servers):
    from aiokafka import AIOKafkaProducer
    from aiokafka.admin import AIOKafkaAdminClient, NewPartitions

    kafka = servers("Kafka")
    latest = {"bootstrapServers": kafka.address}
    await kafka.send("grown", kafka.parameters, [b"old"])
    async with kafka.client("grown", latest, since=int(time.time()) + 1):
        pass
    async with AsyncExitStack() as stack:
        stack.push_async_callback((admin := AIOKafkaAdminClient(bootstrap_servers=kafka.address)).close)
        await admin.start()
        await admin.create_partitions({"grown": NewPartitions(kafka.partitions + 1)})

        async def is_known():
            return len((await admin.describe_topics(["grown"]))[0]["partitions"]) > kafka.partitions

        await eventually(is_known, "the new partition", TIMEOUT)
        async with AIOKafkaProducer(bootstrap_servers=kafka.address, transactional_id="t") as to, to.transaction():
            await to.send_and_wait("grown", b"new", partition=kafka.partitions)

        async with kafka.client("grown", latest) as broker:
            assert await received(broker, 1) == [b"new"]

            async def is_past_the_marker():
                assert not await broker.receive(1)
                await broker.extend([])
                offsets = await admin.list_consumer_group_offsets("of-grown")
                return {each.partition: at.offset for each, at in offsets.items()}[kafka.partitions] == 2

            await eventually(is_past_the_marker, "no lag", TIMEOUT)


RECORDER = """
from flask import request

bodies = []

def main():
    if request.method == "POST":
        bodies.append(request.get_data().decode())
    return {"bodies": bodies}
"""


@asynccontextmanager
async def administering(kafka):
    from aiokafka.admin import AIOKafkaAdminClient

    admin = AIOKafkaAdminClient(bootstrap_servers=kafka.address)
    try:
        await admin.start()
        yield admin
    finally:
        await admin.close()


class KafkaTrigger:
    """On a real node, with no group and no start of its own. It cannot connect until `let_connect`."""

    def __init__(self, node, kafka, name):
        self.node, self.kafka, self.name = node, kafka, name
        node.function(name, RECORDER, concurrency=1, requestsPerPod=20, idletimeout=3600)

    def create(self):
        spec = {"functionref": manifests.function_ref(self.name), "messageQueueType": "kafka", "mqtkind": "keda"}
        raw = QUEUE_TRIGGER.manifest("default", self.name, spec=spec | {"topic": self.name, "secret": self.name})
        return self.node.api.create(QUEUE_TRIGGER, raw)["metadata"]["uid"]

    def let_connect(self):
        credentials = SECRET.manifest("default", self.name, stringData={"bootstrapServers": self.kafka.address})
        self.node.api.create(SECRET, credentials)
        # Any edit has the Secret read again at once.
        self.node.api.patch(QUEUE_TRIGGER, "default", self.name, {"metadata": {"labels": {"edited": "yes"}}})

    async def delete(self, group):
        """Returns once its consumer has left."""

        async def is_empty():
            return not (await admin.describe_consumer_groups([group]))[0].groups[0][5]

        self.node.api.delete(QUEUE_TRIGGER, "default", self.name)
        async with administering(self.kafka) as admin:
            await eventually(is_empty, "the consumer to leave", TIMEOUT)

    async def send(self, body, seconds_ago=0):
        from aiokafka import AIOKafkaProducer

        async with AIOKafkaProducer(bootstrap_servers=self.kafka.address) as producer:
            stamp = int((time.time() - seconds_ago) * 1000)
            await producer.send_and_wait(self.name, body.encode(), partition=0, timestamp_ms=stamp)

    async def seen_up_to(self, last):
        """Sends `last` once the consumer has joined. Gives what the function has had by then, each once."""

        def is_ready():
            ready = self.node.read(QUEUE_TRIGGER, self.name).status.condition("Ready")
            return ready and ready.status == "True"

        def seen():
            bodies = httpx.get(f"{self.node.url}/{self.name}", timeout=TIMEOUT, trust_env=False).json()["bodies"]
            return last in bodies and list(dict.fromkeys(bodies))

        await eventually(is_ready, "the consumer to join", TIMEOUT)
        await self.send(last)
        return await eventually(seen, f"the message {last}", TIMEOUT)


async def test_a_recreated_kafka_trigger_reads_its_backlog(servers, node):
    trigger = KafkaTrigger(node, servers("Kafka"), "recreated")
    await trigger.send("older than the trigger", seconds_ago=60)
    uid = trigger.create()
    trigger.let_connect()
    assert await trigger.seen_up_to("first") == ["first"]
    await trigger.delete(uid)
    await trigger.send("backlog", seconds_ago=30)
    uid = trigger.create()
    assert await trigger.seen_up_to("last") == ["first", "backlog", "last"]
    await trigger.delete(uid)


@pytest.mark.long
async def test_a_kafka_trigger_reads_what_came_before_its_first_join(servers, node):
    trigger = KafkaTrigger(node, servers("Kafka"), "late")
    await trigger.send("older than the trigger", seconds_ago=60)
    uid = trigger.create()
    await trigger.send("early")
    trigger.let_connect()
    assert await trigger.seen_up_to("last") == ["early", "last"]
    await trigger.delete(uid)


@pytest.mark.long
async def test_a_kafka_trigger_keeps_the_offsets_that_the_first_release_committed(servers, node):
    from aiokafka import AIOKafkaConsumer, TopicPartition

    trigger, partition = KafkaTrigger(node, servers("Kafka"), "upgraded"), TopicPartition("upgraded", 0)
    for body in ("done", "owed"):
        await trigger.send(body, seconds_ago=60)
    uid = trigger.create()
    async with AIOKafkaConsumer(bootstrap_servers=trigger.kafka.address, group_id=uid, enable_auto_commit=False) as old:
        old.assign([partition])
        await old.commit({partition: 1})
    trigger.let_connect()
    assert await trigger.seen_up_to("last") == ["owed", "last"]
    await trigger.delete(uid)


async def test_kafka_commits_nothing_for_a_partition_that_is_being_taken_away(servers):
    kafka = servers("Kafka")
    await kafka.send("taken", kafka.parameters, [b"unfinished"])
    async with kafka.client("taken", kafka.parameters) as broker:
        (message,) = await eventually(lambda: broker.receive(1), "the message", TIMEOUT)
        await broker.extend([message])
        broker.on_partitions_revoked([message.ordering_key])  # as the client does when a rebalance begins
        await broker.extend([])
    async with kafka.client("taken", kafka.parameters) as broker:
        assert await received(broker, 1) == [b"unfinished"]


async def test_kafkas_backlog_has_the_partitions_of_other_members(servers):
    kafka = servers("Kafka")
    await kafka.send("shared", kafka.parameters, numbered(0, 10))
    async with kafka.client("shared", kafka.parameters) as one, kafka.client("shared", kafka.parameters) as other:
        assert len(other._owned) < kafka.partitions
        assert (await one.backlog(), await other.backlog()) == (10, 10)


async def test_a_redis_user_that_may_not_count_still_consumes(servers, callee, tmp_path):
    from redis.asyncio import Redis

    server, (port,) = servers("Redis"), brokers.free_ports(1)
    async with Redis(host=server.host, port=server.port, password=server.password) as admin:
        await admin.execute_command("ACL", "SETUSER", "limited", "on", ">word", "~*", "+@all", "-hlen")
    queue = await Queue(server, callee, tmp_path).create()
    queue.parameters = queue.parameters | {"username": "limited", "password": "word"}
    try:
        queue.consume({"port": port})
        for body in (b"before", b"after"):
            await queue.send([body])
            await queue.all_succeed([body])
            await queue.reports(port, backlog=lambda: None)
    finally:
        queue.kill()


async def test_redis_keeps_items_whose_reply_was_lost(servers):
    redis, relays = servers("Redis"), []

    async def lose_the_first_take(from_client, to_client):
        async def relay(source, sink):
            while (data := await source.read(65536)) and not (sink is to_client and b"first" in data and cuts.pop()):
                sink.write(data)
            sink.close()

        from_server, to_server = await asyncio.open_connection(redis.host, redis.port)
        relays.append(asyncio.gather(relay(from_client, to_server), relay(from_server, to_client)))

    cuts = [False, True]
    for body in (b"first", b"second"):
        await redis.send("lossy", redis.parameters, [body])
    async with await asyncio.start_server(lose_the_first_take, "127.0.0.1", 0) as proxy:
        through = {"address": f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}", "leaseSeconds": "2"}
        async with redis.client("lossy", redis.parameters | through) as broker:
            with pytest.raises(Exception, match="closed"):
                await broker.receive(1)
    async with redis.client("lossy", redis.parameters) as broker:
        assert sorted(await received(broker, 2)) == [b"first", b"second"]


async def test_jetstream_follows_an_edit_of_the_topic(servers):
    nats = servers("Nats")
    parameters = await nats.create("before", "after") | {"consumer": "kept"}
    async with nats.client("before", parameters):
        pass
    async with nats.client("after", parameters) as broker:
        for topic in ("before", "after"):
            await broker.publish(topic, topic.encode(), {}, None)
        assert await received(broker, 1) == [b"after"]


async def outlasts_its_failures_and_a_stop(queue, callee):
    """The broker would give the message out twice at most."""

    async def fail_until_fixed(body):
        return 200 if callee.gate.is_set() else 500

    callee.respond = fail_until_fixed
    await queue.send([b"precious"])
    try:
        for calls in (3, 4, 5):
            consumer = queue.consume()
            await eventually(lambda calls=calls: callee.calls.count(b"precious") >= calls, "another try", 60)
            consumer.terminate()
            assert await asyncio.to_thread(consumer.wait, TIMEOUT) == 0
        callee.gate.set()
        queue.consume()
        await queue.all_succeed([b"precious"])
    finally:
        queue.kill()


@pytest.mark.long
async def test_jetstream_loses_no_message_to_a_consumers_max_deliver(servers, callee, tmp_path):
    import nats

    queue = await Queue(servers("Nats"), callee, tmp_path).create()
    queue.parameters |= {"consumer": "limited"}
    async with await nats.connect(queue.server.address) as client:
        limited = {"durable_name": "limited", "filter_subject": queue.topic, "max_deliver": 2}
        await client.jetstream().add_consumer(queue.parameters["stream"], **limited)
    await outlasts_its_failures_and_a_stop(queue, callee)


@pytest.mark.long
async def test_rabbitmq_loses_no_message_to_a_quorum_queues_delivery_limit(servers, callee, tmp_path):
    import aio_pika

    queue = Queue(servers("RabbitMq"), callee, tmp_path)
    queue.parameters = queue.server.parameters
    async with await aio_pika.connect(queue.parameters["host"]) as connection, connection.channel() as channel:
        limited = {"x-queue-type": "quorum", "x-delivery-limit": 1}
        await channel.declare_queue(queue.topic, durable=True, arguments=limited)
    await outlasts_its_failures_and_a_stop(queue, callee)


@pytest.mark.long
@pytest.mark.parametrize("name", ["MutualRedis", "Nats", "RabbitMq", "Kafka"])
async def test_a_certificate_alone_reaches_a_broker_that_takes_only_tls(name, tmp_path):
    with getattr(secure_brokers, name)(tmp_path) as server:
        parameters = await server.create("secure") | {"offsetResetPolicy": "earliest"}
        parameters.pop("tls", None)
        if name == "RabbitMq":
            parameters["host"] = parameters["host"].replace("amqps:", "amqp:")
        async with server.client("secure", parameters) as broker:
            await broker.publish("secure", b"hello", {}, None)
            assert await received(broker, 1) == [b"hello"]


@pytest.mark.long
async def test_kafka_is_consumed_with_credentials_that_may_not_use_the_backup_group(tmp_path, caplog):
    from aiokafka.protocol.admin import CreateAclsRequest

    kafka = brokers.Kafka(tmp_path)
    with (tmp_path / "server.properties").open("a") as settings:
        settings.write("authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n")
        settings.write("allow.everyone.if.no.acl.found=true\n")
    with kafka:
        async with administering(kafka) as admin:
            group, literal, everything, deny = 3, 3, 2, 2
            await admin._send_request(
                CreateAclsRequest(group, "fissile.shop.orders", literal, "User:*", "*", everything, deny)
            )

        async def is_denied():
            async with kafka.client("probe", {"bootstrapServers": kafka.address}):
                return "may not use this group" in caplog.text

        await eventually(is_denied, "the rule to apply", TIMEOUT)
        async with kafka.client("guarded", {"bootstrapServers": kafka.address}) as broker:
            await broker.publish("guarded", b"hello", {}, None)
            assert await received(broker, 1) == [b"hello"]


async def test_an_sqs_fifo_group_keeps_its_order_through_failures(servers, callee, tmp_path):
    async def fail_each_third_once(body):
        return 500 if int(body[-4:]) % 3 == 0 and callee.calls.count(body) == 1 else 200

    callee.respond, queue, bodies = fail_each_third_once, Queue(servers("Sqs"), callee, tmp_path), numbered(0, 24)
    queue.topic, queue.answers, queue.parameters = "in.fifo", "out.fifo", queue.server.parameters
    for name in (queue.topic, queue.answers):
        queue.server.aws.client("sqs").create_queue(QueueName=name, Attributes={"FifoQueue": "true"})
    async with queue.server.client(queue.answers, queue.parameters) as answers:
        for at, body in enumerate(bodies):
            await answers.publish(queue.topic, body, {}, b"group %d" % (at % 2))
        consumer = queue.consume(max_retries=1, response_topic=queue.answers)
        try:
            replies = [reply.removeprefix(b"re ") for reply in await received(answers, len(bodies))]
        finally:
            consumer.kill()
            consumer.wait()
    for seen in (callee.succeeded, replies):
        assert sorted(seen, key=lambda body: body[-1] % 2) == bodies[::2] + bodies[1::2]


async def test_kinesis_reads_a_split_shard_to_its_end_before_its_children(servers):
    kinesis = servers("Kinesis")
    parameters = await kinesis.create("split")
    await kinesis.send("split", parameters, numbered(0, 20))
    with kinesis.split("split"):
        await kinesis.send("split", parameters, numbered(20, 40))
        async with kinesis.client("split", parameters) as broker:
            found = await received(broker, 20)
            assert sorted(found) == numbered(0, 20)
            found += await received(broker, 20)
    assert sorted(found, key=lambda body: body[-1]) == sorted(numbered(0, 40), key=lambda body: body[-1])


async def test_a_call_that_outlasts_the_lease_keeps_its_message(servers, callee, tmp_path):
    """The brokers with leases take it together, as it can only be waited out."""
    from tests.support import cloud_queues

    async def hang(body):
        await callee.gate.wait()
        return 200

    callee.respond, queues = hang, []
    with ExitStack() as stack:
        for kind in (brokers.Redis, brokers.Nats, cloud_queues.Sqs, cloud_queues.PubSub):
            (folder := tmp_path / kind.type).mkdir()
            queues.append(queue := await Queue(stack.enter_context(kind(folder)), callee, folder).create())
            await queue.send([kind.type.encode()])
            stack.callback((consumer := queue.consume()).wait)
            stack.callback(consumer.kill)
            await eventually(lambda: callee.open == len(queues), "the call", TIMEOUT)
        await asyncio.sleep(LEASE_SECONDS * 2)
        assert sorted(callee.calls) == sorted(queue.server.type.encode() for queue in queues)
