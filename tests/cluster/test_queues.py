"""Queue triggers with the real KEDA operator, on a Redis server that pods can reach."""

import pytest
import redis

from fissile.model import kinds
from fissile.model.names import QUEUE_TRIGGER_UID
from fissile.triggers.queues.manifests import object_names
from tests.harness.api import condition
from tests.support.brokers import Redis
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
def server(cluster, tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis"), cluster.host_address) as running:
        yield running


def test_a_backlog_starts_consumers_which_drain_it_and_stop(staging, server):
    api, space = staging.api, staging.tenant
    paths = [kind.path(space, name) for kind, name in object_names("jobs").items()]

    def fissile(line):
        staging.fissile(*line.split(), "--namespace", space)

    def consumers():
        return api.items(kinds.POD.path(space), labelSelector=QUEUE_TRIGGER_UID)

    code = WORK.format(host=server.host, port=server.port, password=server.password)
    staging.deploy("work", code, space, requestsPerPod=20, concurrency=1, functionTimeout=600)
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

    with redis.Redis(server.host, server.port, password=server.password) as client:
        client.rpush("jobs", *range(60))
        # The operator goes from 0 to 1. Only the autoscaler goes further. Each consumer holds four.
        wait_for(lambda: client.hlen("jobs:fissile:taken") == 8, "two consumers at work", 300)
        assert len(consumers()) == 2
        client.set("go", 1)
        expected = {b"re %d" % number for number in range(60)}
        wait_for(lambda: set(client.lrange("done", 0, -1)) == expected, "every answer", 180)
        wait_for(lambda: not consumers(), "the consumers to stop", 180)
        assert client.keys("jobs*") == []

    assert all(map(api.find, paths))
    api.delete(trigger)
    wait_for(lambda: not any(map(api.find, paths)), "its objects to go", 120)


def test_a_trigger_leaves_another_owners_object_of_its_name_alone(staging, server):
    api, space = staging.api, staging.tenant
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
