"""From a trigger to its subscription and its objects."""

import base64

import msgspec
import pytest

from fissile.model import kinds
from fissile.model.settings.queues import QueueSettings
from fissile.model.settings.workers import WorkerSettings
from fissile.triggers.queues.manifests import Plan, build_objects
from fissile.triggers.queues.pod import Assignment
from fissile.triggers.queues.subscription import Unusable, subscription_of

REDIS = {"address": "redis:6379"}
ACCOUNT = {"fissile.dev/service-account": "app"}


def trigger(annotations=None, **spec):
    base = {"functionref": {"type": "name", "name": "work"}, "topic": "jobs", "messageQueueType": "redis"}
    spec = base | {"mqtkind": "keda", "metadata": REDIS} | spec
    metadata = {"uid": "uid-1", "annotations": annotations or {}}
    return kinds.QUEUE_TRIGGER.parse(kinds.QUEUE_TRIGGER.manifest("shop", "orders", metadata, spec=spec))


def objects(one, secret=None, accounts=()):
    subscription = subscription_of(one, secret or {}, {})
    assignment = Assignment(subscription=subscription, router_url="http://router", key=b"key", drain_seconds=20)
    pods = WorkerSettings(agent_image="platform")
    return build_objects(Plan(one, assignment, list(secret or ()), accounts, QueueSettings(), pods))


@pytest.mark.parametrize(
    ("one", "complaint"),
    [
        (trigger(messageQueueType="stan"), "nats-jetstream"),
        (trigger(metadata={}), "needs the parameter address"),
        (trigger(errorTopic="jobs"), "differ from"),
        (trigger(maxRetries=-1), "from 0 to 1000"),
        (trigger(metadata=REDIS | {"concurrent": "many"}), "concurrent is 'many'"),
        (trigger(metadata=REDIS | {"passwordFromEnv": "HOME"}), "must name a key of the Secret"),
        (trigger(minReplicaCount=3, maxReplicaCount=2), "above maxReplicaCount"),
        (trigger(pollingInterval=0), "pollingInterval must be 1 or more"),
        (trigger(ACCOUNT), "not one of this namespace's service accounts"),
    ],
)
def test_a_bad_trigger_is_told_what_to_change(one, complaint):
    with pytest.raises(Unusable, match=complaint):
        objects(one)


def test_parameters_are_found_in_any_case_and_as_editors_save_them():
    one = trigger(metadata={"ADDRESS": "redis:6379", "passwordFromEnv": "REDIS_PASSWORD"})
    found = subscription_of(one, {"redisPassword": "\ufeffhunter2\r\n"}, {})
    assert (found.get("address"), found.get("password"), found.redacted("bad hunter2")) == (
        "redis:6379",
        "hunter2",
        "bad ***",
    )


@pytest.mark.parametrize(("own", "password"), [({}, "ours"), ({"bootstrapServers": "theirs:9092"}, "")])
def test_the_installs_login_goes_only_to_the_installs_brokers(own, password):
    one = trigger(messageQueueType="kafka", mqtkind="fission", metadata=own)
    assert subscription_of(one, {}, {"bootstrapServers": "kafka:9092", "password": "ours"}).get("password") == password


def test_a_secret_reaches_the_consumer_and_keda_and_its_change_rolls_the_pods():
    made, changed = (objects(trigger(secret="login"), {"password": text}) for text in ("one", "two"))
    (stored,) = made[kinds.SECRET]["data"].values()
    assert msgspec.json.decode(base64.b64decode(stored), type=Assignment).subscription.get("password") == "one"
    reference = {"parameter": "password", "name": "login", "key": "password"}
    assert made[kinds.TRIGGER_AUTHENTICATION]["spec"] == {"secretTargetRef": [reference]}
    assert made[kinds.DEPLOYMENT]["spec"]["template"] != changed[kinds.DEPLOYMENT]["spec"]["template"]
    followed = [scaler["metadata"]["listName"] for scaler in made[kinds.SCALED_OBJECT]["spec"]["triggers"]]
    assert followed == ["jobs", "jobs:fissile:taken"]


def test_a_listed_service_account_gives_the_pod_and_keda_its_identity():
    one = trigger(ACCOUNT, messageQueueType="aws-sqs-queue", metadata={"awsRegion": "eu-west-1"})
    made = objects(one, accounts=["app"])
    pod = made[kinds.DEPLOYMENT]["spec"]["template"]["spec"]
    assert (pod["serviceAccountName"], pod["automountServiceAccountToken"]) == ("app", False)
    assert made[kinds.TRIGGER_AUTHENTICATION]["spec"] == {
        "podIdentity": {"provider": "aws", "identityOwner": "workload"}
    }
