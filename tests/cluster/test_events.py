"""Timers, watches and canaries on the `prod` shape: each in its own pods, under its own account, with two routers."""

import os
from pathlib import Path

import pytest
from pulumi import automation

from fissile.client import manifests
from fissile.model.kinds import CANARY, HTTP_TRIGGER, LEASE, POD, SERVICE, TIME_TRIGGER, WATCH_TRIGGER
from fissile.services.watcher.service import WATCHED
from tests.harness import engine
from tests.support import events

_POD = {"nodeSelector": {"no": "node"}, "containers": [{"name": "main", "image": "never-pulled"}]}
SPECS = {
    "POD": _POD,
    "SERVICE": {"ports": [{"port": 80}]},
    "REPLICATIONCONTROLLER": {"replicas": 0, "template": {"metadata": {"labels": {"a": "b"}}, "spec": _POD}},
    "JOB": {"suspend": True, "template": {"spec": _POD | {"restartPolicy": "Never"}}},
}


@pytest.fixture(scope="module")
def environment(prod):
    with prod.site() as site:
        yield site.environment()


@pytest.fixture
def site(prod):
    with prod.site() as site:
        yield site


def test_two_timers_fire_each_tick_once_across_a_change_of_leader(prod, site, environment):
    site.until(lambda: len(prod.pods("timer")) == 2, "two timers")
    function = events.recorder(site, environment)
    events.timer(site, "each-second", function)
    site.until(lambda: len(events.ticks(site, function)) >= 3, "three ticks")

    leader = site.api.get(LEASE, prod.namespace, "fissile-timer")["spec"]["holderIdentity"]
    prod.api.delete(POD.path(prod.namespace, leader.rpartition("-")[0]))
    site.until(lambda: not site.read(TIME_TRIGGER, "each-second").status.last_tick.caller.startswith(leader))
    before = len(events.ticks(site, function))
    site.until(lambda: len(events.ticks(site, function)) >= before + 3, "ticks from the new leader")
    ticks = events.ticks(site, function)
    assert ticks == sorted(set(ticks))


def test_watches_select_by_label_and_a_restart_neither_replays_nor_loses(prod, site, environment):
    function = events.recorder(site, environment)
    chosen = {"labels": {"watched": "yes"}}

    def seen():
        return [
            (headers["X-Kubernetes-Object-Type"], headers["X-Kubernetes-Event-Type"], call["body"]["metadata"]["name"])
            for call in site.call(function)["calls"]
            for headers in [call["headers"]]
        ]

    for type_ in WATCHED:
        spec = {"namespace": site.namespace, "type": type_.lower(), "labelselector": chosen["labels"]}
        site.create(WATCH_TRIGGER, type_.lower(), spec=spec | {"functionref": manifests.function_ref(function)})
    for type_, kind in WATCHED.items():
        site.reports(type_.lower(), "Ready", "True", "Subscribed", kind=WATCH_TRIGGER)
        site.create(kind, "ignored", spec=SPECS[type_])
        site.create(kind, "first", chosen, spec=SPECS[type_])
    for name in ("untouched", "doomed"):
        site.create(SERVICE, name, chosen, spec=SPECS["SERVICE"])
    expected = {(kind.name, "ADDED", "first") for kind in WATCHED.values()} | {("Service", "ADDED", "doomed")}
    site.until(lambda: expected <= set(seen()), "an event of each type")

    with prod.stopped("kubewatcher"):
        before = len(seen())
        site.patch(SERVICE, "first", metadata={"annotations": {"changed": "meanwhile"}})
        site.api.delete(SERVICE, site.namespace, "doomed")
        site.create(SERVICE, "last", chosen, spec=SPECS["SERVICE"])
    site.until(lambda: ("Service", "ADDED", "last") in seen(), "what happened meanwhile")
    meanwhile = {event[1:] for event in seen()[before:] if event[0] == "Service"}
    assert meanwhile - {("MODIFIED", "doomed")} == {("MODIFIED", "first"), ("DELETED", "doomed"), ("ADDED", "last")}
    assert "ignored" not in {name for _, _, name in seen()}


def test_a_healthy_canary_reaches_100_and_a_failing_one_rolls_back_through_two_routers(site, environment):
    old, good, bad = (site.deploy(environment, events.answering(status)) for status in (200, 200, 500))
    events.canary(site, "healthy", old, good)
    events.canary(site, "failing", old, bad)
    events.canary(site, "counted", old, good, weightincrement=100, duration="1h")
    site.reports("healthy", "Progressing", "True", "WaitingForTraffic", kind=CANARY)

    site.until(lambda: site.read(CANARY, "counted").status.step.since, "counting to begin")
    with events.traffic(site, "healthy", "failing", "counted"):
        assert events.ending(site, "healthy").status == "succeeded"
        assert events.ending(site, "failing").status == "failed"

        def counted_by_two():
            step = site.read(CANARY, "counted").status.step
            calls = [tally.calls for tally in step.routers.values() if tally.calls]
            return len(calls) >= 2 and step.tally.calls == sum(calls)

        site.until(counted_by_two, "both routers' counts")
    assert events.weights(site, "healthy") == {old: 0, good: 100}
    assert events.weights(site, "failing") == {old: 100, bad: 0}


@pytest.mark.long
def test_pulumi_leaves_a_canarys_weights_alone_and_starts_the_next_release(prod, pulumi_stack, tmp_path):
    config = prod.cluster.kubeconfig_for(prod.tenant, "fissile-deployer", tmp_path / "config")
    project = Path(__file__).parent / "projects" / "events"
    app = pulumi_stack("team", project=project, env={"KUBECONFIG": os.fspath(config)})
    app.up()
    public = engine.outputs(prod.stack)["routerUrl"]
    assert engine.outputs(app) == {"url": f"{public}/shop", "timer": "nightly", "watch": "jobs"}
    with prod.site(prod.tenant) as site:
        with events.traffic(site, "shop"):
            assert events.ending(site, "shop").status == "succeeded"
        assert engine.changes(app) == []

        app.set_config("post", automation.ConfigValue("true"))
        app.up()
        assert "POST" in site.read(HTTP_TRIGGER, "shop").spec.methods
        assert events.weights(site, "shop") == {"shop-v1": 0, "shop-v2": 100}
        assert site.read(CANARY, "shop").status.status == "succeeded"

        app.set_config("release", automation.ConfigValue("3"))
        app.up()
        assert events.weights(site, "shop") == {"shop-v2": 0, "shop-v3": 100}
        assert site.read(CANARY, "shop").status.release == "shop: shop-v2 to shop-v3"
