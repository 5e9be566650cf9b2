"""Queue triggers on a real node, through the CLI."""

import pytest
import redis

from fissile.model.kinds import QUEUE_TRIGGER
from fissile.triggers.calls import Caller, envelope, function_keys
from fissile.triggers.queues.records import verdict
from fissile.wire.keys import Keyring
from tests.support.brokers import Redis
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

ECHO = """
from flask import request

def main():
    return request.headers["KEDA-Topic"].encode() + b" " + request.get_data()
"""


def test_a_trigger_consumes_follows_its_edits_and_reports_its_faults(node, tmp_path):
    def fissile(line, check=True):
        return node.cli(*line.split(), check=check)

    def ready():
        return node.read(QUEUE_TRIGGER, "jobs").status.condition("Ready")

    node.function("echo", ECHO)
    with Redis(tmp_path) as server, redis.Redis(server.host, server.port, password=server.password) as client:
        create = "mqt create --name jobs --function echo --mqtype redis --topic jobs --resptopic done --secret login"
        refused = fissile(f"{create} --metadata address={server.address}", check=False)
        assert (refused.returncode, "there is no Secret login" in refused.stderr) == (1, True)
        fissile(f"secret create --name login --from-literal password={server.password}")
        client.rpush("jobs", "one")
        assert wait_for(lambda: client.lpop("done"), "an answer", 120) == b"jobs one"

        fissile("mqt update --name jobs --topic others --wait=false")
        client.rpush("others", "two")
        assert wait_for(lambda: client.lpop("done"), "an answer", 120) == b"others two"
        wait_for(lambda: ready().status == "True", "Ready", 120)
        assert fissile("mqt list").stdout.splitlines()[1].split()[:5] == ["jobs", "echo", "redis", "others", "done"]
    wait_for(lambda: ready().reason == "BrokerFailed", "the outage to show", 120)
    fissile("mqt delete --name jobs")


async def test_a_consumers_key_calls_its_own_function_and_no_other(node):
    for name in ("mine", "other"):
        node.function(name, "def main():\n    return 'hello'\n", route=False)
    keys = function_keys(Keyring(node.home.secret.read_text().strip().encode()), "default", "mine")
    async with Caller(node.url) as caller:
        mine, other = [await caller.call(envelope(keys, "default", name), b"body") for name in ("mine", "other")]
    assert (mine.body, other.status, verdict(other)) == (b"hello", 401, "unreached")
