"""From a trigger to its subscription and its objects."""

import base64

import msgspec
import pytest

from fissile.model import kinds
from fissile.services.queues.keda.reconciler import readiness
from fissile.services.queues.keda.scalers import replicas_for
from fissile.services.queues.pod import Assignment
from fissile.services.queues.subscription import TriggerError, subscription_of
from tests.queues.plans import REDIS, objects, told, trigger

ACCOUNT = {"fissile.dev/service-account": "app"}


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
    with pytest.raises(TriggerError, match=complaint):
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
def test_the_installs_credentials_go_only_to_the_installs_brokers(own, password):
    one = trigger(messageQueueType="kafka", mqtkind="fission", metadata=own)
    assert subscription_of(one, {}, {"bootstrapServers": "kafka:9092", "password": "ours"}).get("password") == password


def test_a_secret_reaches_the_consumer_and_keda_and_its_change_rolls_the_pods():
    made, changed = (objects(trigger(secret="login"), {"password": text}, since=1) for text in ("one", "two"))
    stored = base64.b64decode(made[kinds.SECRET]["data"]["assignment.json"])
    assert msgspec.json.decode(stored, type=Assignment).subscription.get("password") == "one"
    assert told(made)[1] == {"address": "redis:6379", "password": "one"}
    assert made[kinds.SCALED_OBJECT]["spec"] != changed[kinds.SCALED_OBJECT]["spec"]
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


@pytest.mark.parametrize(
    ("type_", "live", "scaler_fails", "size"),
    [
        ("rabbitmq", None, False, 0),
        ("rabbitmq", 0, True, 1),
        ("nats-jetstream", 0, True, 1),
        ("nats-jetstream", 5, True, 5),
        ("nats-jetstream", 0, False, 0),
        ("redis", 0, True, 0),
    ],
)
def test_a_pod_starts_to_make_what_kedas_scaler_is_missing(type_, live, scaler_fails, size):
    assert replicas_for(type_, live, 0, scaler_fails=scaler_fails) == size


@pytest.mark.parametrize(
    ("is_held", "status", "seconds", "verdict", "said"),
    [
        (True, "True", 0, ("True", "Scaling"), ""),
        (True, "False", 5, ("Unknown", "WaitingForKeda"), "bad ***"),
        (True, "False", 20, ("False", "ScalerFailed"), "KEDA says: bad ***"),
        (False, None, 20, ("Unknown", "WaitingForKeda"), "add shop to keda.watchNamespaces"),
        (False, None, 61, ("False", "KedaNotWatching"), "add shop to keda.watchNamespaces"),
        (False, "True", 61, ("False", "KedaNotWatching"), "add shop to keda.watchNamespaces"),
    ],
)
def test_a_trigger_that_keda_does_not_scale_says_why(is_held, status, seconds, verdict, said):
    told = {"conditions": [{"type": "Ready", "status": status, "message": "bad hunter2"}]} if status else {}
    raw = kinds.SCALED_OBJECT.manifest("shop", "orders", {"finalizers": ["finalizer.keda.sh"] * is_held}, status=told)
    found = readiness(subscription_of(trigger(), {"password": "hunter2"}, {}), kinds.SCALED_OBJECT.parse(raw), seconds)
    assert (found.status, found.reason) == verdict
    assert said in found.message


@pytest.mark.parametrize("metadata", [{}, {"bootstrapServersFromEnv": "bootstrapServers"}])
def test_a_parameter_that_keda_cannot_see_in_a_secret_goes_where_it_looks(metadata):
    one = trigger(messageQueueType="kafka", metadata=metadata, secret="login")
    assert told(objects(one, {"bootstrapServers": "kafka:9092"}))[0]["bootstrapServers"] == "kafka:9092"


@pytest.mark.parametrize(("length", "is_named"), [(54, False), (55, True)])
def test_the_autoscalers_name_fits_a_label(length, is_named):
    one = trigger()
    one = msgspec.structs.replace(one, metadata=msgspec.structs.replace(one.metadata, name="n" * length))
    assert ("advanced" in objects(one)[kinds.SCALED_OBJECT]["spec"]) == is_named


def test_keda_looks_for_a_subscription_in_the_triggers_project():
    made = objects(trigger(messageQueueType="gcp-pubsub", metadata={"projectID": "shop"}))
    (scaler,) = made[kinds.SCALED_OBJECT]["spec"]["triggers"]
    assert scaler["metadata"]["subscriptionName"] == "projects/shop/subscriptions/jobs"


@pytest.mark.parametrize(("polling", "end"), [(30, "3 0 * * *"), (600, "18 0 * * *"), (10**6, "58 11 * * *")])
def test_a_kafka_consumer_runs_once_a_day_so_that_its_offsets_do_not_expire(polling, end):
    one = trigger(messageQueueType="kafka", metadata={"bootstrapServers": "kafka:9092"}, pollingInterval=polling)
    _, wake = objects(one, since=11 * 3600 + 58 * 60)[kinds.SCALED_OBJECT]["spec"]["triggers"]
    daily = {"start": "58 23 * * *", "end": end, "timezone": "UTC", "desiredReplicas": "1"}
    assert wake == {"type": "cron", "metadata": daily}


def test_another_subject_is_another_durable_consumer():
    nats = {"messageQueueType": "nats-jetstream", "metadata": {"natsServer": "nats", "stream": "all"}}
    assert len({subscription_of(trigger(topic=topic, **nats), {}, {}).group for topic in "aab"}) == 2


def test_rabbitmq_is_reached_where_keda_looks():
    from fissile.services.queues.brokers.rabbitmq import connection_url

    one = trigger(messageQueueType="rabbitmq", metadata={"host": "amqp://mq/old?heartbeat=5", "vhostName": "a/b"})
    url = connection_url(subscription_of(one, {"username": "shop", "password": "p@ss"}, {}))
    assert str(url) == "amqp://shop:p%40ss@mq/a%2Fb?heartbeat=5"


def test_headers_that_pub_sub_would_refuse_are_left_out():
    from fissile.services.queues.brokers.pubsub import attributes_of

    assert attributes_of({"Fits": "x" * 1024, "Long": "x" * 1025, "googX": "", "n" * 257: ""}).keys() == {"Fits"}
    assert len(attributes_of({str(number): "" for number in range(101)})) == 100
