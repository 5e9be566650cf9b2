"""How consumers' reports become a trigger's `status.activity`."""

import asyncio
import time
from types import SimpleNamespace

import pytest
from aiohttp import web

from fissile.base.tasks import forever, running
from fissile.control.informer import FixedScope
from fissile.http.web import listening
from fissile.model import kinds
from fissile.model.names import KEDA_FINALIZER, QUEUE_TRIGGER_UID
from fissile.model.resources.queuetrigger import QueueActivity
from fissile.services.queues.activity import Report, Tally, backlog_of
from fissile.services.queues.keda import pods
from fissile.services.queues.keda.reconciler import KedaReconciler, finds_nothing
from tests.queues.plans import REDIS, objects, trigger
from tests.queues.test_brokers import Queue
from tests.support import brokers
from tests.support.waiting import eventually

IDLE = {"Ready": "True", "Active": "False"}


def report(consumer, failures=0, age=0, **fields):
    return Report(trigger=("shop", "orders"), consumer=consumer, age_seconds=age, failures=failures, **fields)


def scaler(conditions=IDLE, finalizers=(KEDA_FINALIZER,), **spec):
    raw = objects(trigger(**spec))[kinds.SCALED_OBJECT]
    raw["metadata"] |= {"finalizers": list(finalizers), "resourceVersion": "1"}
    return raw | {"status": {"conditions": [{"type": name, "status": value} for name, value in conditions.items()]}}


def test_failures_add_up_over_pods_and_their_restarts():
    tally = Tally(QueueActivity())
    for source, one in [("a", report("a1", 2, age=99)), ("b", report("b1", 1)), ("a", report("a1", 3))]:
        tally.add(source, one)
    tally.keep_only({"a"})
    tally.add("a", report("a2", 1))
    assert tally.activity(7) == QueueActivity(backlog=7, failures=5)


def test_a_new_leader_counts_no_failure_twice():
    tally = Tally(QueueActivity(backlog=3, failures=10, last_error="stored", last_error_time=200))
    tally.add("old", report("old", 10, age=99, last_error="earlier", last_error_time=100))
    assert tally.activity(None) == QueueActivity(failures=10, last_error="stored", last_error_time=200)
    tally.add("old", report("old", 11, age=99))
    tally.add("new", report("new", 2))
    assert tally.activity(None).failures == 13


def test_a_clock_that_runs_ahead_hides_no_later_error():
    tally, ahead = Tally(QueueActivity()), report("a", last_error="ahead", last_error_time=2**40)
    tally.add("a", ahead)
    tally.add("b", report("b", last_error="later", last_error_time=int(time.time()) + 1))
    tally.add("a", ahead)
    assert tally.activity(None).last_error == "later"


def test_the_backlog_has_what_every_consumer_holds():
    assert backlog_of([report("a", uncounted=2), report("b", backlog=5, uncounted=3)]) == 10
    assert backlog_of([report("a", uncounted=2)]) is None


@pytest.mark.parametrize(
    ("changes", "is_empty"),
    [
        ({}, True),
        ({"metadata": REDIS | {"activationListLength": "0"}}, True),
        ({"metadata": REDIS | {"activationListLength": "5"}}, False),
        ({"conditions": IDLE | {"Active": "True"}}, False),
        ({"conditions": IDLE | {"Ready": "False"}}, False),
        ({"conditions": IDLE | {"Paused": "True"}}, False),
        ({"finalizers": ()}, False),
        ({"messageQueueType": "kafka", "metadata": {"bootstrapServers": "k:1"}}, True),
        ({"messageQueueType": "kafka", "metadata": {"bootstrapServers": "k:1", "partitionLimitation": "1"}}, False),
        ({"messageQueueType": "rabbitmq", "metadata": {"host": "amqp://mq", "mode": "MessageRate"}}, False),
        ({"messageQueueType": "gcp-pubsub", "metadata": {"projectID": "p"}}, False),
    ],
)
def test_an_inactive_scaler_means_an_empty_topic_only_if_one_message_would_wake_it(changes, is_empty):
    assert finds_nothing(kinds.SCALED_OBJECT.parse(scaler(**changes))) == is_empty


class Cluster:
    """A store that lists an idle ScaledObject, and a consumer pod at each address."""

    def __init__(self, *addresses):
        meta = {"labels": {QUEUE_TRIGGER_UID: "uid-1"}, "resourceVersion": "1"}
        listed = [kinds.POD.manifest("shop", at, meta, status={"podIPs": [{"ip": at}]}) for at in addresses]
        self._items = {kinds.POD.name: listed, kinds.SCALED_OBJECT.name: [scaler()]}

    async def list(self, kind, *_):
        return SimpleNamespace(items=self._items.get(kind.name, []), resource_version="1")

    async def watch(self, *_):
        yield await forever()

    def reconciler(self):
        return KedaReconciler(SimpleNamespace(store=self, tenants=FixedScope("shop")), lambda _: None)


async def test_a_trigger_that_is_scaled_to_zero_has_no_backlog_and_keeps_its_failures():
    keda, tally = Cluster().reconciler(), Tally(QueueActivity(backlog=9, failures=4))

    async def is_empty():
        return tally.activity(await keda.sample(trigger(), tally)) == QueueActivity(backlog=0, failures=4)

    async with running({"keda": keda.run()}):
        await eventually(is_empty)


@pytest.mark.parametrize(
    "body",
    [
        b"not JSON",
        b'{"trigger": ["other", "orders"], "consumer": "c", "age_seconds": 0, "failures": 1, "backlog": 1}',
        b'{"trigger": ["shop", "orders"], "consumer": "c", "age_seconds": 0, "failures": -1, "backlog": 1}',
        b'{"trigger": ["shop", "orders"], "consumer": "c", "age_seconds": 0, "last_error": "%b"}' % (b"x" * 501),
    ],
    ids=["text", "another's", "negative", "long"],
)
async def test_a_report_that_is_malformed_or_another_triggers_is_ignored(body, monkeypatch):
    async def answer(request):
        asked.append(request.path_qs)
        return web.Response(body=body)

    app, asked, tally = web.Application(), [], Tally(QueueActivity())
    app.router.add_get("/report", answer)
    consumers = pods.ConsumerPods(Cluster("127.0.0.1"), FixedScope("shop"))
    async with listening(app, "127.0.0.1", 0) as port, running({"pods": consumers.cache.run()}):
        monkeypatch.setattr(pods, "METRICS_PORT", port)
        await consumers.cache.synced()
        assert tally.activity(await consumers.sample(trigger(), tally)) == QueueActivity()
    assert asked == ["/report?backlog"]


@pytest.mark.full
@pytest.mark.timeout(600)
async def test_the_pods_of_a_failing_function_report_and_wait_to_be_read_as_they_stop(callee, tmp_path, monkeypatch):
    async def fail_or_hang(body):
        if body.startswith(b"slow"):
            await callee.gate.wait()
        return 500

    async def shows(backlog, failures):
        activity = tally.activity(await consumers.sample(trigger(), tally))
        assert (activity.backlog, activity.failures) == (backlog, failures)
        return activity

    callee.respond, tally, (port,) = fail_or_hang, Tally(QueueActivity()), brokers.free_ports(1)
    monkeypatch.setattr(pods, "METRICS_PORT", port)
    # Nothing listens at the last.
    consumers = pods.ConsumerPods(Cluster("127.0.0.1", "127.0.0.2", "127.0.0.3"), FixedScope("shop"))
    with brokers.Redis(tmp_path) as server:
        queue = await Queue(server, callee, tmp_path).create()
        queue.parameters = queue.parameters | {"concurrent": "1"}
        try:
            for host in ("127.0.0.1", "127.0.0.2"):
                queue.consume({"host": host, "port": port, "linger_seconds": 600}, error_topic=queue.errors)
            async with running({"pods": consumers.cache.run()}):
                await queue.send([b"bad 1", b"bad 2", b"bad 3"])
                activity = await eventually(lambda: shows(0, 3), "the failures", brokers.TIMEOUT)
                assert activity.last_error == "the function answered 500"
                await queue.send([b"slow %d" % number for number in range(9)])
                await eventually(lambda: callee.open == 2, "a call from each", brokers.TIMEOUT)
                await eventually(lambda: shows(9, 3), "the backlog", brokers.TIMEOUT)
                for process in queue.processes:
                    process.terminate()
                callee.gate.set()

                async def have_ended():
                    await consumers.sample(trigger(), tally)
                    return [process.poll() for process in queue.processes] == [0, 0]

                await eventually(have_ended, "the pods to end", brokers.TIMEOUT)
                assert tally.activity(None).failures == len(callee.calls) >= 5
        finally:
            await asyncio.to_thread(queue.kill)
