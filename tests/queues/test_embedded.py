"""Queue triggers on a real node, through the CLI."""

import asyncio
import socket
import time

import pytest
import redis

from fissile.auth.keys import Keyring
from fissile.client import manifests
from fissile.client.invocations import RouterApi
from fissile.dispatch.client import RouterClient, function_keys, prepare_request
from fissile.dispatch.dispatcher import classify
from fissile.kube.errors import ApiError
from fissile.model.kinds import QUEUE_TRIGGER, SECRET
from fissile.store.sqlite import SqliteStore
from tests.support.brokers import Redis
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

ECHO = """
from flask import request

def main():
    assert request.get_data() != b"poison"
    return request.headers["KEDA-Topic"].encode() + b" " + request.get_data()
"""
SECOND_TIME = ECHO.replace(
    "    return", '    assert request.headers["X-Fission-Invocation-Attempt"] == "2"\n    return'
)


def test_a_trigger_consumes_follows_its_edits_and_reports_its_faults(node, tmp_path):
    def fissile(line, check=True):
        return node.cli(*line.split(), check=check)

    def ready():
        return node.read(QUEUE_TRIGGER, "jobs").status.condition("Ready")

    def activity():
        return node.read(QUEUE_TRIGGER, "jobs").status.activity

    node.function("echo", ECHO)
    with Redis(tmp_path) as server, redis.Redis(server.host, server.port, password=server.password) as client:
        create = "mqt create --name jobs --function echo --mqtype redis --topic jobs --resptopic done --secret login"
        create += " --errortopic failed"
        refused = fissile(f"{create} --metadata address={server.address}", check=False)
        assert (refused.returncode, "there is no Secret login" in refused.stderr) == (1, True)
        fissile(f"secret create --name login --from-literal password={server.password}")
        client.rpush("jobs", "poison", "one")
        wait_for(lambda: client.lpop("failed"), "the failure", 120)
        assert wait_for(lambda: client.lpop("done"), "an answer", 120) == b"jobs one"

        fissile("mqt update --name jobs --topic others --wait=false")
        client.rpush("others", "two")
        assert wait_for(lambda: client.lpop("done"), "an answer", 120) == b"others two"
        wait_for(lambda: ready().status == "True", "Ready", 120)
        # The failure was that of the consumer which the edit replaced.
        wait_for(lambda: (activity().backlog, activity().failures) == (0, 1), "the activity", 120)
        assert activity().last_error == "the function answered 500"
        assert 0 <= time.time() - activity().last_error_time < 600
        headings, row = (line.split() for line in fissile("mqt list").stdout.splitlines()[:2])
        assert row[:5] == ["jobs", "echo", "redis", "others", "done"]
        assert (row[headings.index("BACKLOG")], row[headings.index("FAILED")]) == ("0", "1")
    wait_for(lambda: ready().reason == "BrokerFailed", "the outage to show", 120)
    fissile("mqt delete --name jobs")


def test_an_async_trigger_hands_its_messages_over_to_the_functions_retries(node, tmp_path):
    node.function("second-time", SECOND_TIME)
    with Redis(tmp_path) as server, redis.Redis(server.host, server.port, password=server.password) as client:
        node.api.create(SECRET, SECRET.manifest("default", "stored", stringData=server.parameters))
        create = "mqt create --name stored --function second-time --mqtype redis --topic stored --secret stored"
        refused = node.cli(*create.split(), "--invocation-mode", "async", "--resptopic", "done", check=False)
        assert (refused.returncode, "respTopic" in refused.stderr) == (1, True)
        node.cli(*create.split(), "--invocation-mode", "async")
        client.rpush("stored", "one")
        router = RouterApi(node.api, "default")
        (call,) = wait_for(lambda: list(router.invocations(9, function="second-time", state="succeeded")), "it", 120)
        assert (call.attempts, node.cli("invocation", "result", call.invocation_id).stdout) == (2, "stored one")
        node.cli("mqt", "delete", "--name", "stored")


def redis_trigger(name, metadata, **spec):
    usual = {"functionref": manifests.function_ref("echo"), "messageQueueType": "redis", "mqtkind": "keda"}
    usual |= {"topic": name, "respTopic": f"{name}-done", "metadata": metadata}
    return QUEUE_TRIGGER.manifest("default", name, spec=usual | spec)


def test_a_password_in_the_metadata_is_refused_by_the_cli_and_by_the_api(node):
    create = "mqt create --function echo --mqtype redis --topic jobs --metadata address=127.0.0.1:1 --dry --metadata"
    for pair, complaint in (("password=hunter2", "holds a credential"), ("enableTLS=yes", "unknown value")):
        refused = node.cli(*create.split(), pair, check=False)
        assert (refused.returncode, complaint in refused.stderr, "hunter2" in refused.stderr) == (1, True, False)
    with pytest.raises(ApiError, match="holds a credential"):
        node.api.create(QUEUE_TRIGGER, redis_trigger("raw", {"password": "hunter2"}))


def test_a_message_waits_for_the_triggers_alias_and_goes_to_its_version(node, tmp_path):
    node.function("released", ECHO)
    node.cli("fn", "publish", "--name", "released")
    (tmp_path / "later.py").write_text("def main():\n    return 'unreleased'\n")
    node.cli("fn", "update", "--name", "released", "--code", tmp_path / "later.py")
    with Redis(tmp_path) as server, redis.Redis(server.host, server.port, password=server.password) as client:
        node.api.create(SECRET, SECRET.manifest("default", "alias", stringData=server.parameters))
        client.rpush("alias", "waits")
        reference = manifests.function_ref("released") | {"alias": "prod"}
        node.api.create(QUEUE_TRIGGER, redis_trigger("alias", {}, secret="alias", functionref=reference))
        wait_for(lambda: "no such alias" in str(node.read(QUEUE_TRIGGER, "alias").status), "the cause", 120)
        node.cli("alias", "create", "--function", "released", "--name", "prod", "--version", "v1")
        assert wait_for(lambda: client.lpop("alias-done"), "an answer", 120) == b"alias waits"
        node.cli("mqt", "delete", "--name", "alias")


def test_the_status_stays_as_it_is_while_a_consumer_connects(node):
    """Fission's CLI fails an update if the status changes under it."""
    with socket.create_server(("127.0.0.1", 0)) as broker:
        broker.settimeout(120)
        began = time.monotonic()
        node.api.create(QUEUE_TRIGGER, redis_trigger("quiet", {"address": f"127.0.0.1:{broker.getsockname()[1]}"}))
        with broker.accept()[0]:
            conditions = node.read(QUEUE_TRIGGER, "quiet").status.conditions
            assert conditions == [] or time.monotonic() - began >= 5
            node.api.delete(QUEUE_TRIGGER, "default", "quiet")


@pytest.mark.long
def test_a_stored_password_goes_on_consuming_and_a_stored_unknown_switch_does_not(start_node, tmp_path):
    async def store_as_the_first_release_did():
        async with SqliteStore(node.home.database) as store:
            await store.create(QUEUE_TRIGGER, redis_trigger("old", server.parameters))
            await store.create(QUEUE_TRIGGER, redis_trigger("plain", server.parameters | {"enableTLS": "yes"}))

    def reports(name, type_):
        return node.read(QUEUE_TRIGGER, name).status.condition(type_)

    node = start_node()
    node.function("echo", ECHO)
    node.stop()
    with Redis(tmp_path) as server, redis.Redis(server.host, server.port, password=server.password) as client:
        asyncio.run(store_as_the_first_release_did())
        node.start()
        client.rpush("old", "one")
        assert wait_for(lambda: client.lpop("old-done"), "an answer", 120) == b"old one"
        assert "enableTLS: has an unknown value" in wait_for(lambda: reports("plain", "Ready"), "a verdict").message
        exposed = wait_for(lambda: reports("old", "CredentialsPrivate"), "the condition", 120)
        assert (exposed.status, server.password in exposed.message + node.output()) == ("False", False)

        node.cli("secret", "create", "--name", "login", "--from-literal", f"password={server.password}")
        node.cli("mqt", "update", "--name", "old", "--secret", "login", "--metadata", "password=")
        assert (reports("old", "Ready").status, reports("old", "CredentialsPrivate")) == ("True", None)


@pytest.mark.long
def test_the_activity_is_written_sparingly_restarts_no_consumer_and_outlasts_the_node(start_node, tmp_path):
    def activity():
        return node.read(QUEUE_TRIGGER, "busy").status.activity

    def has_changed_thrice():
        client.rpush("busy", "poison")
        changes.setdefault(activity(), time.monotonic())
        return len(changes) > 3

    node, changes = start_node(), {}
    with Redis(tmp_path) as server, redis.Redis(server.host, server.port, password=server.password) as client:
        node.api.create(SECRET, SECRET.manifest("default", "busy", stringData=server.parameters))
        client.rpush("busy", *["poison"] * 50)
        node.api.create(QUEUE_TRIGGER, redis_trigger("busy", {}, secret="busy", errorTopic="failed"))
        waiting = wait_for(lambda: activity().last_error and activity(), "the missing function to show", 120)
        assert (waiting.backlog, waiting.failures, "cannot be reached" in waiting.last_error) == (50, 0, True)

        node.function("echo", ECHO)
        wait_for(has_changed_thrice, "three changes", 120)
        _, first, _, last = changes.values()
        assert last - first > 15
        assert node.output().count("Consuming") == 1

        def has_settled():
            return (activity().backlog, activity().failures) == (0, client.llen("failed"))

        wait_for(has_settled, "every failure", 120)
        node.stop()
        client.rpush("busy", "poison")
        before = client.llen("failed")
        node.start()
        wait_for(lambda: activity().failures == before + 1, "the count to go on", 120)
    wait_for(lambda: activity().backlog is None, "the outage to unset the backlog", 120)


async def test_a_consumers_key_calls_its_own_function_and_no_other(node):
    for name in ("mine", "other"):
        node.function(name, "def main():\n    return 'hello'\n", route=False)
    keys = function_keys(Keyring(node.home.secret.read_text().strip().encode()), "default", "mine")
    async with RouterClient(node.url) as caller:
        mine, other = [await caller.call(prepare_request(keys, "default", name), b"body") for name in ("mine", "other")]
    assert (mine.body, other.status, classify(other).outcome) == (b"hello", 401, "undelivered")
