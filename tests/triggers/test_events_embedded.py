"""Timers, watches and canaries on a real embedded node."""

import asyncio
import signal
import time
from datetime import datetime

import pytest

from fissile.client import manifests
from fissile.model.kinds import CANARY, FUNCTION, HTTP_TRIGGER, TIME_TRIGGER, WATCH_TRIGGER
from fissile.model.resources.canary import FAILURES_ANNOTATION, OWNS_WEIGHTS_ANNOTATION
from fissile.store.sqlite import SqliteStore
from tests.support import events
from tests.support.metrics import sample_sum
from tests.support.node import Node
from tests.support.site import Site

MIN_CALLS = "fissile.dev/canary-min-calls"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("home"), {"FISSILE_CANARY_SETTINGS": '{"pollSeconds": 1}'}) as running:
        yield running
    print(running.output())


@pytest.fixture(scope="module")
def environment(node):
    site = Site(node.api, [node.url])
    site.http.close()
    return site.environment()


def metrics(node):
    with node.api.open("GET", "/metrics", None, None, 30) as reply:
        return reply.read().decode()


def test_a_timer_calls_as_its_spec_says_while_anothers_function_hangs(node, site, environment):
    slow, function = site.deploy(environment), events.recorder(site, environment)
    with site.gate() as gate:
        events.timer(site, "slow", slow, subpath="/?gate={}:{}".format(*gate._listener.getsockname()))
        gate.wait_for(1)
        events.timer(site, "quick", function, "@every 1s", method="put", subpath="/a b?c=d")
        site.until(lambda: len(events.ticks(site, function)) >= 2, "two ticks")
        assert len(gate.holding()) == 1
        site.api.delete(TIME_TRIGGER, "default", "slow")
    call = site.call(function)["calls"][0]
    assert (call["method"], call["path"], call["headers"]["X-Fission-Timer-Name"]) == ("PUT", "/a b?c=d", "quick")
    site.reports("quick", "Delivered", "True", kind=TIME_TRIGGER)
    quick = {"trigger_namespace": "default", "trigger_name": "quick"}
    assert sample_sum(metrics(node), "fissile_timer_calls_total", **quick, outcome="delivered")


def test_a_bad_schedule_is_reported_until_it_is_fixed_and_so_is_a_missing_function(site):
    events.timer(site, "bad", "absent", "0 25 * * *")
    assert "its hour has '25'" in site.reports("bad", "Scheduled", "False", "InvalidCron", kind=TIME_TRIGGER).message
    site.patch(TIME_TRIGGER, "bad", spec={"cron": "@every 1s"})
    site.reports("bad", "Ready", "True", "CronRegistered", kind=TIME_TRIGGER)
    assert "does not exist" in site.reports("bad", "Delivered", "False", "Undelivered", kind=TIME_TRIGGER).message


def test_a_watch_says_that_it_needs_a_cluster(site):
    spec = {"namespace": "default", "type": "pod", "functionref": manifests.function_ref("any")}
    site.create(WATCH_TRIGGER, "pods", spec=spec)
    site.reports("pods", "Ready", "False", "NeedsKubernetes", kind=WATCH_TRIGGER)


def test_canaries_wait_for_traffic_and_then_end_by_what_it_shows(node, site, environment):
    old, picky, bad = (site.deploy(environment, events.answering(status)) for status in (200, 404, 500))
    unloadable = site.deploy(environment, "import not_installed", wait=False)
    site.reports(unloadable, "Loaded", "False", kind=FUNCTION)
    same = site.deploy(environment, events.answering(404))
    events.canary(site, "healthy", picky, same)
    events.canary(
        site, "lenient", old, picky, {"annotations": {MIN_CALLS: "3", FAILURES_ANNOTATION: "5xx"}}, weightincrement=100
    )
    events.canary(site, "refusing", old, picky, weightincrement=100)
    events.canary(site, "failing", old, bad, weightincrement=100)
    events.canary(site, "unloadable", old, unloadable, weightincrement=100)
    site.reports("healthy", "Progressing", "True", "WaitingForTraffic", kind=CANARY)
    assert events.weights(site, "healthy") == {picky: 50, same: 50}

    names = ("healthy", "lenient", "refusing", "failing", "unloadable")
    with events.traffic(site, *names):
        endings = [(events.ending(site, name).status, events.weights(site, name).get(old)) for name in names]
    assert endings == [("succeeded", None), ("succeeded", 0), ("failed", 100), ("failed", 100), ("failed", 100)]
    site.holds("healthy", "Ready", "True", "Succeeded", kind=CANARY)
    healthy = {"canary_name": "healthy", "status": "succeeded"}
    site.until(lambda: sample_sum(metrics(node), "fissile_canary_weight", **healthy) == 100, "the metric")


def test_one_call_passes_no_step_and_a_deleted_candidate_is_rolled_back(node, site, environment, fissile, monkeypatch):
    old, new = (site.deploy(environment, events.answering(200)) for _ in range(2))
    events.canary(site, "thin", old, new, weightincrement=100)
    site.reports("thin", "Progressing", "True", "WaitingForTraffic", kind=CANARY)
    assert site.get("thin").status_code == 200
    site.until(lambda: site.read(CANARY, "thin").status.step.tally.calls, "the call to be counted")
    assert site.read(CANARY, "thin").status.condition("Progressing").reason == "WaitingForTraffic"
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    fissile(f"canary update --name thin --min-calls 5 -n {site.namespace}")
    site.until(
        lambda: "1 of the 5 calls" in site.read(CANARY, "thin").status.condition("Ready").message, "the new need"
    )
    node.api.delete(FUNCTION, site.namespace, new)
    with events.traffic(site, "thin"):
        assert events.ending(site, "thin").status == "failed"
    assert events.weights(site, "thin") == {old: 100, new: 0}


def test_a_canary_yields_to_an_older_one_and_to_weights_set_by_hand(site):
    events.canary(site, "a-first", "old", "new", duration="1h")
    site.until(lambda: site.read(CANARY, "a-first").status.step.since, "the first step")
    spec = {"trigger": "a-first", "oldfunction": "old", "newfunction": "new", "weightincrement": 5, "duration": "1h"}
    site.create(CANARY, "b-second", spec=spec)
    assert "a-first" in site.reports("b-second", "Progressing", "False", "WaitingForRoute", kind=CANARY).message
    site.api.delete(CANARY, "default", "b-second")

    site.patch(HTTP_TRIGGER, "a-first", spec={"functionref": {"functionweights": {"old": 100, "new": 0}}})
    assert events.ending(site, "a-first").status == "aborted"
    assert events.weights(site, "a-first") == {"old": 100, "new": 0}


def test_a_canary_that_owns_the_weights_rewrites_them_for_each_release(site):
    site.create(HTTP_TRIGGER, "owned", spec=manifests.route({}, "/owned"))
    spec = {"trigger": "owned", "oldfunction": "v1", "newfunction": "v2", "weightincrement": 20, "duration": "0s"}
    site.create(CANARY, "owned", {"annotations": {OWNS_WEIGHTS_ANNOTATION: "true"}}, spec=spec)
    site.reports("owned", "Ready", "False", "InvalidConfig", kind=CANARY)
    site.patch(CANARY, "owned", spec={"duration": "1h"})
    site.until(lambda: events.weights(site, "owned") == {"v1": 80, "v2": 20}, "the first release")
    site.patch(CANARY, "owned", spec={"newfunction": "v3"})
    site.until(lambda: events.weights(site, "owned") == {"v1": 80, "v3": 20}, "the second release")


def test_a_canary_goes_on_after_a_kill_with_its_step_and_its_counts(node, environment):
    def calls_counted(site, more_than):
        def counted():
            site.get("resumed")
            step = site.read(CANARY, "resumed").status.step
            return step.tally.calls > more_than and step

        return site.until(counted, "the new function's calls to be counted")

    site = Site(node.api, [node.url])
    with site.http:
        old, new = (site.deploy(environment, events.answering(200)) for _ in range(2))
        events.canary(site, "resumed", old, new, duration="1h")
        site.until(lambda: site.read(CANARY, "resumed").status.step.since, "the first step")
        before = calls_counted(site, 5)
    node.stop(signal.SIGKILL)
    node.start()

    site = Site(node.api, [node.url])
    with site.http:
        assert site.read(CANARY, "resumed").status.step.tally.calls >= before.tally.calls
        after = calls_counted(site, site.read(CANARY, "resumed").status.step.tally.calls)
        assert (after.weight, after.since) == (50, before.since) and after.routers.keys() != before.routers.keys()
        assert events.weights(site, "resumed") == {old: 50, new: 50}
        site.patch(CANARY, "resumed", spec={"duration": "1s"})
        with events.traffic(site, "resumed"):
            assert events.ending(site, "resumed").status == "succeeded"


def test_of_the_ticks_in_an_outage_the_latest_fires_once(node, environment):
    """Last, as it restarts the node."""
    site = Site(node.api, [node.url])
    function = events.recorder(site, environment)
    events.timer(site, "missed", function, "0 0 1 1 *")
    site.reports("missed", "Ready", "True", kind=TIME_TRIGGER)
    # It stands for a node that went down three and a half hours ago.
    since = int(time.time()) - 3 * 3600 - 1800
    site.http.close()
    node.stop()
    _rewind(node, "missed", "@every 1h", since)
    node.start()

    site = Site(node.api, [node.url])
    with site.http:
        site.reports("missed", "Delivered", "True", kind=TIME_TRIGGER)
        assert [datetime.fromisoformat(tick).timestamp() for tick in events.ticks(site, function)] == [since + 3 * 3600]


def _rewind(node, name, cron, since):
    async def write():
        async with SqliteStore(node.home.database) as store:
            await store.patch(TIME_TRIGGER, "default", name, {"spec": {"cron": cron}})
            await store.patch(TIME_TRIGGER, "default", name, {"status": {"cron": cron, "since": since}}, status=True)

    asyncio.run(write())
