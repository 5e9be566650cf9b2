"""Queue triggers with the real KEDA operator, on a Redis server in the tenant's namespace."""

from contextlib import ExitStack

import pytest

from fissile.model import kinds
from fissile.model.names import QUEUE_TRIGGER_UID
from fissile.services.queues.keda.manifests import object_names
from tests.cluster.tenant_brokers import redis_in, running_pod
from tests.harness.api import condition
from tests.support.waiting import wait_for

# A call lasts until the test sets `go`, so the backlog stays for as long as the autoscaler needs.
WORK = """
import time, redis
from flask import request

server = redis.Redis({host!r}, {port}, password={password!r})

def main():
    while not server.exists("go"):
        time.sleep(0.2)
    return b"re " + request.get_data()
"""


@pytest.fixture(scope="module")
def server(prod):
    with redis_in(prod.cluster, prod.tenant) as running:
        yield running


@pytest.fixture(scope="module")
def callers(prod):
    """From a pod in `monitoring`, and from one elsewhere. Each gives a pod's metrics, or None if it cannot connect."""
    cluster = prod.cluster

    def caller_in(namespace):
        account = f"/api/v1/namespaces/{namespace}/serviceaccounts/default"
        wait_for(lambda: cluster.api.find(account), "the default service account", 120)
        pods.enter_context(running_pod(cluster.api, namespace, "queues-caller", cluster.images.busybox()))

        def call(pod, port):
            host = pod["status"]["podIP"]
            read = f"timeout 10 wget -qO- http://{host}:{port}/metrics || true"
            script = f"if nc -w 3 {host} {port} -e true; then {read}; else echo closed; fi"
            answer = cluster.kubectl("exec", f"--namespace={namespace}", "queues-caller", "--", "sh", "-c", script)
            return None if answer.startswith("closed") else answer

        return call

    cluster.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "monitoring"}})
    with cluster.namespace() as elsewhere, ExitStack() as pods:
        yield caller_in("monitoring"), caller_in(elsewhere)


def test_a_backlog_starts_consumers_which_drain_it_and_stop(prod, server, callers):
    api, space = prod.api, prod.tenant
    paths = [kind.path(space, name) for kind, name in object_names("jobs").items()]

    def fissile(line):
        prod.fissile(*line.split(), "--namespace", space)

    def consumers():
        return api.items(kinds.POD.path(space), labelSelector=QUEUE_TRIGGER_UID)

    code = WORK.format(host=server.host, port=server.port, password=server.password)
    prod.deploy("work", code, space, requestsPerPod=20, concurrency=1, functionTimeout=600)
    api.apply(kinds.SECRET.manifest(space, "broker", stringData={"password": server.password}))
    fissile(
        f"mqt create --name jobs --function work --mqtype redis --topic jobs --resptopic old --secret broker "
        f"--metadata address={server.address} --metadata concurrent=2 "
        f"--pollinginterval 1 --cooldownperiod 2 --maxreplicacount 2 --wait=false"
    )
    trigger = kinds.QUEUE_TRIGGER.path(space, "jobs")
    wait_for(lambda: condition(api.get(trigger), "Ready") == "True", "KEDA to follow the list", 180)
    assert consumers() == []

    fissile("mqt update --name jobs --resptopic done --metadata listLength=3 --wait=false")
    scaler = kinds.SCALED_OBJECT.path(space, "jobs")
    wait_for(lambda: api.get(scaler)["spec"]["triggers"][0]["metadata"].get("listLength") == "3", "the edit", 120)

    server.ask("rpush", "jobs", *range(60))
    # The operator goes from 0 to 1. Only the autoscaler goes further. Each consumer holds four.
    wait_for(lambda: server.ask("hlen", "jobs:fissile:taken") == ["8"], "two consumers at work", 300)
    assert len(consumers()) == 2
    wait_for(lambda: api.get(trigger)["status"].get("activity", {}).get("backlog") == 60, "the backlog's count", 90)
    scraper, stranger = callers
    assert "fissile_queue_held_messages" in scraper(consumers()[0], 8080)
    assert stranger(consumers()[0], 8080) is None

    server.ask("set", "go", 1)
    expected = {f"re {number}" for number in range(60)}
    wait_for(lambda: set(server.ask("lrange", "done", 0, -1)) == expected, "every answer", 180)
    wait_for(lambda: not consumers(), "the consumers to stop", 180)
    assert server.ask("keys", "jobs*") == []

    assert all(map(api.find, paths))
    api.delete(trigger)
    wait_for(lambda: not any(map(api.find, paths)), "its objects to go", 120)


def test_a_trigger_leaves_another_owners_object_of_its_name_alone(prod, server):
    api, space = prod.api, prod.tenant
    theirs = api.apply(
        kinds.TRIGGER_AUTHENTICATION.manifest(space, "shop-auth-trigger", spec={"podIdentity": {"provider": "none"}})
    )
    spec = {"functionref": {"type": "name", "name": "work"}, "topic": "shop", "messageQueueType": "redis"}
    spec |= {"mqtkind": "keda", "secret": "broker", "metadata": {"address": server.address}}
    api.apply(kinds.SECRET.manifest(space, "broker", stringData={"password": server.password}))
    trigger = api.path_of(api.apply(kinds.QUEUE_TRIGGER.manifest(space, "shop", spec=spec)))
    (ready,) = wait_for(lambda: api.get(trigger).get("status", {}).get("conditions"), "a condition", 120)
    assert (ready["status"], ready["reason"]) == ("False", "NameTaken")
    assert api.get(api.path_of(theirs))["spec"] == theirs["spec"]
    assert api.find(kinds.DEPLOYMENT.path(space, "shop")) is None
    api.delete(trigger)
    api.delete(api.path_of(theirs))


def test_kedas_metrics_are_for_the_scrapers_and_its_grpc_for_its_adapter(prod, callers):
    scraper, stranger = callers
    operators, adapters = (
        prod.api.items(kinds.POD.path("keda"), labelSelector=f"app={name}")
        for name in ("keda-operator", "keda-metrics-apiserver")
    )
    for pod in (operators[0], adapters[0]):
        assert "# TYPE" in wait_for(lambda pod=pod: scraper(pod, 8080), "the policy to admit the scraper", 60)
        assert stranger(pod, 8080) is None
    # The adapter's way in is shown by the second consumer above.
    assert [caller(pod, 9666) for pod in operators for caller in callers] == [None] * 2 * len(operators)


def test_keda_has_rights_where_the_platform_serves_and_none_on_jobs(prod):
    def may(verb, resource, namespace):
        question = [
            "auth",
            "can-i",
            "--list",
            f"--namespace={namespace}",
            "--as=system:serviceaccount:keda:keda-operator",
        ]
        rows = [line for line in prod.cluster.kubectl(*question).splitlines() if line.startswith(f"{resource} ")]
        return any(verb in row for row in rows)

    assert may("get", "secrets", prod.tenant)
    assert not may("get", "secrets", prod.namespace)
    assert not may("get", "secrets", "kube-system")
    assert not may("create", "jobs.batch", prod.tenant)
