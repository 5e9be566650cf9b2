"""The consumer's rules, on a broker in memory. test_brokers.py has the real ones."""

import asyncio
import base64
import json
import random
import sys
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from fissile.base.tasks import forever
from fissile.dispatch import dispatcher
from fissile.dispatch.client import RouterClient
from fissile.services.queues import consumer as core
from fissile.services.queues import processor
from fissile.services.queues.brokers import adapter_for
from fissile.services.queues.brokers.base import Broker, Message
from fissile.services.queues.health import render_metrics
from fissile.services.queues.subscription import Subscription, TriggerError
from tests.support.waiting import eventually


class Memory(Broker):
    def __init__(self):
        self.waiting, self.acknowledged, self.released, self.published = [], [], [], []
        self.refused_topics, self.connections = set(), 0

    def __call__(self, subscription):
        super().__init__(subscription)
        self.connections += 1
        return self

    async def receive(self, most):
        await asyncio.sleep(0.005)
        taken, self.waiting = self.waiting[:most], self.waiting[most:]
        return taken

    async def acknowledge(self, messages):
        self.acknowledged += [message.body for message in messages]

    async def release(self, messages):
        self.released += [message.body for message in messages]

    async def publish(self, topic, body, headers, key):
        if topic in self.refused_topics:
            raise ConnectionError("amqp://shop:hunter2@broker says no")
        self.published.append((topic, body))

    async def _nothing(self, *_):
        pass

    open = extend = close = _nothing


@pytest.fixture
def broker(monkeypatch):
    monkeypatch.setattr(core, "adapter_for", lambda _: memory)
    for module in processor, dispatcher:
        monkeypatch.setattr(module, "backoff", lambda *_, **__: 0.002)
    monkeypatch.setattr(processor, "RETURN_PAUSE_SECONDS", 0.002)
    return (memory := Memory())


@asynccontextmanager
async def consuming(callee, **fields):
    subscription = Subscription(
        namespace="shop", name="n", function="work", type="kafka", topic="in", group="g", **fields
    )
    async with RouterClient(callee.url) as caller:
        consumer = core.Consumer(subscription, caller, callee.keys, 60)
        task = asyncio.create_task(consumer.run())
        try:
            yield consumer
        finally:
            consumer.stop()
            await task


async def refuse_bad(body):
    return 500 if body.startswith(b"bad") else 200


async def test_each_ordering_key_keeps_its_order_through_random_failures(callee, broker):
    chance = random.Random(7)

    async def flaky(body):
        await asyncio.sleep(chance.random() / 500)
        return 500 if chance.random() < 0.3 else 200

    callee.respond = flaky
    bodies = [b"%03d %d" % (number, chance.randrange(6)) for number in range(120)]
    broker.waiting = [Message(body, None, ordering_key=body[-1]) for body in bodies]
    async with consuming(callee, max_retries=1, parameters={"concurrent": "3"}):
        await eventually(lambda: len(broker.acknowledged) == 120)
    for seen in (callee.succeeded, broker.acknowledged):
        assert sorted(seen, key=lambda body: body[-1]) == sorted(bodies, key=lambda body: body[-1])
    assert callee.most_open <= 3


async def test_with_no_error_topic_a_failing_message_is_kept_and_the_condition_says_so(callee, broker):
    callee.respond = refuse_bad
    lanes = {b"bad in lane": 1, b"behind it": 1, b"other lane": 2, b"bad alone": None}
    broker.waiting = [Message(body, None, ordering_key=lane) for body, lane in lanes.items()]
    async with consuming(callee) as consumer:
        await eventually(lambda: callee.calls.count(b"bad in lane") > 3 and broker.released and broker.acknowledged)
        assert broker.released == [b"bad alone"]
        assert "answered 500, and there is no errorTopic" in consumer.health.conditions()[1].message
    report = consumer.health.report()
    assert (report.failures, report.last_error) == (2, "the function answered 500, and there is no errorTopic")
    assert broker.acknowledged == [b"other lane"]
    assert b"behind it" not in callee.calls


async def test_the_error_record_holds_every_byte_and_only_safe_headers_reach_the_function(callee, broker):
    callee.respond = refuse_bad
    headers = [("Trace", b"7"), ("Raw", b"\xff"), ("Split", b"a\r\nB: c"), ("Content-Length", b"1")]
    broker.waiting = [Message(b"bad\xff\x00", None, [*headers, ("keda-topic", b"forged")], b"key")]
    async with consuming(callee, error_topic="errors", max_retries=2, content_type="text/csv"):
        await eventually(lambda: broker.acknowledged)
    ((topic, text),) = broker.published
    record, sent = json.loads(text), callee.headers[0]
    assert (topic, callee.calls) == ("errors", [b"bad\xff\x00"] * 3)
    assert base64.b64decode(record["FunctionHTTPRequest"]["MessageBase64"]) == b"bad\xff\x00"
    assert (record["Source"]["Key"], record["Source"]["Headers"][1]) == ("key", {"Name": "Raw", "ValueBase64": "/w=="})
    assert (sent["Trace"], sent.getall("KEDA-Topic"), sent["Content-Type"]) == ("7", ["in"], "text/csv")
    assert not {"Raw", "Split", "B"} & set(sent)


async def test_nothing_is_acknowledged_that_the_broker_would_not_take(callee, broker):
    callee.respond, broker.refused_topics = refuse_bad, {"errors", "answers"}
    broker.waiting = [Message(b"bad", None), Message(b"good", None)]
    async with consuming(callee, error_topic="errors", response_topic="answers") as consumer:
        await eventually(lambda: len(broker.released) == 2)
    assert broker.acknowledged == []
    assert "amqp://***@broker says no" in consumer.health.conditions()[1].message
    report = consumer.health.report()
    assert (report.failures, report.last_error.endswith("publishing to errors failed: ConnectionError")) == (2, True)
    assert "says no" not in report.last_error


@pytest.mark.parametrize("id_", ["", "from the broker"])
async def test_a_message_that_comes_back_is_one_failure_until_it_has_succeeded(callee, broker, id_):
    async def as_told(body):
        return status

    callee.respond = as_told
    async with consuming(callee) as consumer:
        for times, (status, failures) in enumerate([(500, 1), (500, 1), (200, 1), (500, 2)], 1):  # noqa: B007
            broker.waiting.append(Message(b"same", None, id=id_))
            await eventually(lambda times=times: len(broker.released + broker.acknowledged) == times)
            assert consumer.health.failures == failures


@pytest.mark.parametrize("error", [PermissionError, asyncio.CancelledError, None])
async def test_a_backlog_that_is_refused_or_never_comes_is_unset_and_stops_nothing(callee, broker, error, monkeypatch):
    async def backlog():
        await (asyncio.sleep(0) if error else forever())
        raise error

    monkeypatch.setattr(core, "MEASURE_SECONDS", 0.05)
    broker.backlog, broker.waiting = backlog, [Message(b"before", None)]
    async with consuming(callee) as consumer:
        await eventually(lambda: broker.acknowledged)
        assert (await consumer.report(with_backlog=True)).backlog is None
        broker.waiting.append(Message(b"after", None))
        await eventually(lambda: b"after" in broker.acknowledged)
    assert broker.connections == 1


@pytest.mark.parametrize(
    ("status", "source", "uses_a_try"),
    [
        (404, "router", False),
        (401, "router", False),
        (503, "executor", False),
        (504, "function", True),
        (502, "worker", True),
        (404, "", True),
        (302, "", True),
    ],
)
async def test_a_call_that_never_reached_the_function_uses_up_no_try(callee, broker, status, source, uses_a_try):
    async def at_first(body):
        return 200 if len(callee.calls) > 5 else web.Response(status=status, headers={"X-Fissile-Error": source})

    callee.respond, broker.waiting = at_first, [Message(b"one", None)]
    async with consuming(callee, error_topic="errors") as consumer:
        await eventually(lambda: broker.acknowledged)
    report, who = (
        consumer.health.report(),
        "the function" if uses_a_try else "the function cannot be reached: the router",
    )
    assert (report.failures, report.last_error) == (uses_a_try, f"{who} answered {status}")
    assert (len(broker.published), len(callee.succeeded)) == (uses_a_try, not uses_a_try)


async def test_a_stop_finishes_open_calls_and_gives_back_the_rest(callee, broker):
    async def hang(body):
        await callee.gate.wait()
        return 200

    callee.respond, broker.waiting = hang, [Message(b"%d" % number, None) for number in range(10)]
    async with consuming(callee, parameters={"concurrent": "2"}) as consumer:
        await eventually(lambda: callee.open == 2)
        consumer.stop()
        callee.gate.set()
    assert (sorted(broker.acknowledged), sorted(broker.released)) == ([b"0", b"1"], [b"2", b"3"])


@pytest.mark.parametrize("method", ["open", "receive", "acknowledge", "close"])
async def test_a_cancellation_that_leaks_from_a_client_only_renews_the_connection(callee, broker, method):
    async def fail(*_):
        del broker.receive
        raise OSError("gone")

    async def leak(*_):
        delattr(broker, method)
        raise asyncio.CancelledError

    if method == "close":
        broker.receive = fail
    setattr(broker, method, leak)
    broker.waiting = [Message(b"before", None)]
    async with consuming(callee):
        await eventually(lambda: broker.connections > 1)
        broker.waiting.append(Message(b"after", None))
        await eventually(lambda: b"after" in broker.acknowledged)


async def test_the_metrics_count_each_outcome(callee, broker):
    callee.respond, broker.waiting = refuse_bad, [Message(body, None) for body in (b"one", b"two", b"bad")]
    async with consuming(callee, error_topic="errors", max_retries=4) as consumer:
        await eventually(lambda: len(broker.acknowledged) == 3)
    families = text_string_to_metric_families(render_metrics([consumer.health]))
    found = {one.labels.get("outcome", one.name): one.value for family in families for one in family.samples}
    assert (found["succeeded"], found["error_topic"], found["fissile_queue_retries_total"]) == (2, 1, 4)


def test_a_missing_client_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiokafka", None)
    monkeypatch.delitem(sys.modules, "fissile.services.queues.brokers.kafka", raising=False)
    with pytest.raises(TriggerError, match=r"needs the package aiokafka.*pip install .*\[queues\]"):
        adapter_for("kafka")
