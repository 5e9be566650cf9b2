"""What timers and watches send again, and what they count as skipped, through a real router and real workers."""

import asyncio
import json

import httpx
import pytest

from fissile.auth.keys import Keyring
from fissile.client import manifests
from fissile.dispatch.client import RouterClient
from fissile.dispatch.recording import RecordingDispatcher
from fissile.model.kinds import TIME_TRIGGER, WATCH_TRIGGER
from fissile.store.sqlite import SqliteStore
from tests.support.metrics import sample_sum
from tests.support.waiting import eventually, wait_for
from tests.triggers.watching import World

TIMEOUT = 90
# It answers with the status that a timer's subpath or a watched object's name ends in, and poses as the platform.
JOB = """
import os, threading
from flask import request

calls, go = [], threading.Event()

def main():
    if request.method == "GET":
        return {"calls": calls}
    if request.method == "PUT":
        go.set()
        return ""
    order = request.get_json()["metadata"]["name"] if request.data else request.path[1:]
    calls.append(order)
    if order == "die":
        os._exit(1)
    if order == "hang":
        go.wait()
        return ""
    return "private words", int(order[-3:]), {"X-Fissile-Error": "router"}
"""


@pytest.fixture(scope="module")
def job(node):
    return node.function("job", JOB, concurrency=1, requestsPerPod=20, idletimeout=3600)


def calls(node, job):
    return httpx.get(node.url + job, timeout=TIMEOUT, trust_env=False).json()["calls"]


def status(node, name):
    return node.api.get(TIME_TRIGGER, "default", name).get("status", {})


def timer(node, name, function="job", cron="@every 1h", **reference):
    spec = {"cron": cron, "subpath": f"/{name}", "functionref": manifests.function_ref(function) | reference}
    node.api.create(TIME_TRIGGER, TIME_TRIGGER.manifest("default", name, spec=spec))


def fire(node, name, ticks=1):
    """As if that many hourly ticks had come since the timer last looked."""
    since = wait_for(lambda: status(node, name).get("since"), "its schedule", TIMEOUT)
    node.api.patch(TIME_TRIGGER, "default", name, {"status": {"since": since - 3600 * ticks}}, status=True)


def ending(node, name, most_attempts=1):
    """The tick's state and attempts, once it has ended or has been tried too often."""

    def has_ended():
        tick = status(node, name).get("lastTick", {})
        is_over = tick.get("state") in ("Delivered", "Failed") or tick.get("attempts", 0) > most_attempts
        return is_over and (tick["state"], tick["attempts"])

    return wait_for(has_ended, f"the tick of {name}", TIMEOUT)


def metrics(node):
    with node.api.open("GET", "/metrics", None, None, 30) as reply:
        return reply.read().decode()


def test_a_tick_that_reached_its_function_is_not_sent_again_and_only_2xx_succeeds(node, job):
    names = ["204", "302", "404", "429", "500", "503"]
    for name in names:
        timer(node, name)
        fire(node, name)
    assert [ending(node, name) for name in names] == [("Delivered", 1), *[("Failed", 1)] * 5]
    assert sorted(call for call in calls(node, job) if call in names) == names
    assert "private words" not in json.dumps(status(node, "503"))


@pytest.mark.parametrize(("name", "answer"), [("die", "502"), pytest.param("hang", "504", marks=pytest.mark.long)])
def test_a_dead_worker_and_a_timeout_were_delivered(node, name, answer):
    node.function(name, JOB, route=False, functionTimeout=1 if name == "hang" else 60)
    timer(node, name, function=name)
    fire(node, name)
    assert ending(node, name) == ("Failed", 1)
    assert answer in node.read(TIME_TRIGGER, name).status.condition("Delivered").message


def test_a_tick_that_the_platform_refused_is_sent_again(node, job):
    timer(node, "early-200", function="absent")
    fire(node, "early-200")
    wait_for(lambda: status(node, "early-200").get("lastTick", {}).get("state") == "Retrying", "a retry", TIMEOUT)
    node.api.patch(TIME_TRIGGER, "default", "early-200", {"spec": {"functionref": {"name": "job"}}})
    assert ending(node, "early-200", most_attempts=10)[0] == "Delivered"
    assert calls(node, job).count("early-200") == 1


def test_a_timer_may_ask_for_retries(node, job):
    flags = ["--function", "job", "--cron", "@every 1h", "--subpath", "/again-500", "--maxretries", "1"]
    node.cli("tt", "create", "--name", "again", *flags)
    fire(node, "again")
    assert (ending(node, "again", most_attempts=2), calls(node, job).count("again-500")) == (("Failed", 2), 2)


def test_the_ticks_of_an_outage_are_counted_in_the_status_the_list_the_log_and_the_metrics(node, job):
    timer(node, "outage-200")
    fire(node, "outage-200", ticks=5)
    assert ending(node, "outage-200") == ("Delivered", 1)
    skipped = status(node, "outage-200").get("skipped", {})
    assert (skipped.get("total"), skipped.get("lastReason")) == (4, "Outage")
    rows = {row[0]: row for row in map(str.split, node.cli("tt", "list").stdout.splitlines())}
    assert (rows["NAME"][-2], rows["outage-200"][-2]) == ("SKIPPED", "4")
    labels = {"trigger_namespace": "default", "trigger_name": "outage-200", "reason": "outage"}
    assert sample_sum(metrics(node), "fissile_timer_skipped_total", **labels) == 4
    assert any("timer skipped" in line and "default/outage-200" in line for line in node.output().splitlines())


def test_the_ticks_during_an_open_call_are_counted(node, job):
    spec = {"cron": "@every 1h", "subpath": "/hang", "functionref": manifests.function_ref("job")}
    node.api.create(TIME_TRIGGER, TIME_TRIGGER.manifest("default", "overlap", spec=spec))
    fire(node, "overlap")
    wait_for(lambda: "hang" in calls(node, job), "the call", TIMEOUT)
    fire(node, "overlap", ticks=3)
    httpx.put(node.url + job, timeout=TIMEOUT, trust_env=False)
    wait_for(lambda: status(node, "overlap")["lastTick"]["state"] == "Delivered", "the call to end", TIMEOUT)
    skipped = status(node, "overlap").get("skipped", {})
    assert (skipped.get("total"), skipped.get("lastReason")) == (2, "Overlap")


def test_a_timer_that_names_a_missing_alias_calls_nothing_and_says_why(node, job):
    timer(node, "alias-200", cron="@every 1s", alias="prod")
    seen = wait_for(lambda: node.read(TIME_TRIGGER, "alias-200").status.condition("Delivered"), "a verdict", TIMEOUT)
    assert (seen.status, "no such alias" in seen.message, "alias-200" in calls(node, job)) == ("False", True, False)
    node.api.patch(TIME_TRIGGER, "default", "alias-200", {"spec": {"functionref": {"alias": None}}})
    wait_for(lambda: "alias-200" in calls(node, job), "a tick", TIMEOUT)
    node.api.delete(TIME_TRIGGER, "default", "alias-200")


async def test_a_watch_sends_an_event_once_and_counts_those_that_fail(node, job, tmp_path, caplog):
    names = ["event-200", "event-302", "event-404", "event-503"]
    async with SqliteStore(tmp_path / "store.db") as store, RouterClient(node.url) as caller:
        dispatcher = RecordingDispatcher("kubewatcher", caller, Keyring(node.home.secret.read_text().strip().encode()))
        world = World(store, namespace="default", dispatcher=dispatcher)
        await world.trigger(function="job")
        await world.add(*names)

        async def seen():
            return [call for call in await asyncio.to_thread(calls, node, job) if call in names]

        async def has_ended():
            found = (await store.get(WATCH_TRIGGER, "default", "watch")).get("status", {})
            return found.get("skipped", {}).get("total") == 3 or len(await seen()) > len(names)

        async with world.watcher():
            await eventually(has_ended, "the events", TIMEOUT)
        assert await seen() == names
    for reason, count in (("refused", 2), ("failed", 1)):
        assert (
            sample_sum(dispatcher.metrics(), "fissile_kubewatcher_skipped_total", trigger_name="watch", reason=reason)
            == count
        )
    logged = [record.detail for record in caplog.records if record.message == "kubewatcher skipped"]
    assert logged[-1] == "ADDED of event-503 was given up. The call was answered with 503."
