"""What KEDA is told for each broker. tests/cluster/test_keda_scalers.py has its operator judge the same."""

import pytest

from fissile.model import kinds
from fissile.services.queues.subscription import TriggerError
from tests.queues.plans import objects, told, trigger


def pem(title, body="AAAA"):
    return f"-----BEGIN {title}-----\n{body}\n-----END {title}-----"


CERT, KEY, LOCKED = pem("CERTIFICATE"), pem("EC PRIVATE KEY"), pem("ENCRYPTED PRIVATE KEY")
KAFKA = {"bootstrapServers": "a:9092", "topic": "jobs", "consumerGroup": "uid-1"}
RABBIT = {"queueName": "jobs", "mode": "QueueLength", "value": "20"}
REDIS = {"listName": "jobs", "databaseIndex": "0"}
NATS = {"stream": "all", "consumer": "mine", "natsServerMonitoringEndpoint": "nats:8222"}
PUBSUB = {"subscriptionName": "projects/shop/subscriptions/jobs"}
CREDENTIALS = {"username": "shop", "password": "word"}
PAIR = {"ca": CERT, "cert": CERT, "key": LOCKED, "keyPassword": "word"}
KEYS = {"awsAccessKeyID": "id", "awsSecretAccessKey": "word", "awsSessionToken": "token"}
AWS = {"awsRegion": "eu-west-1", "awsEndpoint": "http://aws"}

# The type, the consumer's parameters, and the scaler's metadata and credentials.
CASES = {
    "kafka in plain": (
        "kafka",
        {"bootstrapServers": " a:9092, ", "tls": "false", "sasl": "NONE", "ca": CERT, "topic": "other", **CREDENTIALS},
        KAFKA,
        {},
    ),
    "kafka with tls as true": (
        "kafka",
        {"bootstrapServers": "a:9092", "tls": "True", "sasl": "SCRAM_SHA256", "ca": CERT, **CREDENTIALS},
        KAFKA,
        {"tls": "enable", "sasl": "scram_sha256", "ca": CERT, **CREDENTIALS},
    ),
    "kafka with a group": (
        "kafka",
        {"bootstrapServers": "a:9092", "consumerGroup": "g", "offsetResetPolicy": "earliest"},
        KAFKA | {"consumerGroup": "g", "offsetResetPolicy": "earliest"},
        {},
    ),
    "a pair in one parameter, with a password that it does not need": (
        "kafka",
        {"bootstrapServers": "a:9092", "tls": "enable", "cert": f"{KEY}\n{CERT}", "keyPassword": "word"},
        KAFKA,
        {"tls": "enable", "cert": CERT, "key": KEY},
    ),
    "rabbitmq over tls": (
        "rabbitmq",
        {"host": "amqps://mq", **PAIR, **CREDENTIALS},
        RABBIT,
        {"host": "amqps://mq", "tls": "enable", **PAIR, **CREDENTIALS},
    ),
    "rabbitmq with half the credentials": (
        "rabbitmq",
        {"host": "amqp://mq", "username": "shop", "vhostName": "a"},
        RABBIT,
        {"host": "amqp://mq", "vhostName": "a"},
    ),
    "redis with a host alone": ("redis", {"host": "::1"}, REDIS, {"address": "[::1]:6379"}),
    "redis with tls twice": (
        "redis",
        {"address": "r:1", "enableTLS": "enable", "tls": "true", "ca": CERT, "databaseIndex": "02", **CREDENTIALS},
        REDIS | {"databaseIndex": "2"},
        {"address": "r:1", "tls": "enable", "ca": CERT, **CREDENTIALS},
    ),
    "redis with a client's pair": (
        "redis",
        {"address": "r:1", **PAIR},
        REDIS,
        {"address": "r:1", "tls": "enable", **PAIR},
    ),
    "jetstream": (
        "nats-jetstream",
        {"natsServer": "nats", "token": "word", "tls": "true", "ca": CERT, "concurrent": "5", **NATS, **CREDENTIALS},
        NATS | {"account": "$G"},
        {},
    ),
    "jetstream with a URL and an account's id": (
        "nats-jetstream",
        {"natsServer": "nats", **NATS, "natsServerMonitoringEndpoint": "https://nats:8222/", "accountID": "A"},
        NATS | {"useHttps": "true", "accountID": "A"},
        {},
    ),
    "sqs": ("aws-sqs-queue", AWS | KEYS | {"leaseSeconds": "9"}, AWS | {"queueURL": "jobs"}, KEYS),
    "kinesis": (
        "aws-kinesis-stream",
        AWS | KEYS | {"streamName": "s", "consumerGroup": "g", "checkpointTable": "t"},
        AWS | {"streamName": "s"},
        KEYS,
    ),
    "pub/sub": (
        "gcp-pubsub",
        {"projectID": "shop", "credentials": "{}", "topicName": "t"},
        PUBSUB,
        {"GoogleApplicationCredentials": "{}"},
    ),
}


@pytest.mark.parametrize("place", ["metadata", "secret", "variables"])
@pytest.mark.parametrize(("type_", "parameters", "metadata", "credentials"), CASES.values(), ids=CASES)
def test_keda_is_told_the_same_wherever_and_however_a_parameter_is_written(
    place, type_, parameters, metadata, credentials
):
    saved = {name.upper(): f"\ufeff{value}\r\n" for name, value in parameters.items()}
    given, secret = {
        "metadata": (parameters, {}),
        "secret": ({}, saved),
        "variables": (
            {f"{name}FromEnv": f"MY_{name}" for name in parameters},
            {f"MY_{name}": value for name, value in saved.items()},
        ),
    }[place]
    assert told(objects(trigger(messageQueueType=type_, metadata=given), secret)) == (metadata, credentials)


@pytest.mark.parametrize(
    ("type_", "given", "secret", "metadata"),
    [
        ("kafka", {"bootstrapServers": "a:9092", "LAG_THRESHOLD": "3"}, {}, KAFKA | {"lagThreshold": "3"}),
        ("rabbitmq", {"host": "amqp://mq", "queueLength": "7"}, {}, RABBIT | {"value": "7"}),
        ("rabbitmq", {"host": "amqp://mq", "queueLength": "7", "value": "3"}, {}, RABBIT | {"value": "3"}),
        ("rabbitmq", {"hostFromEnv": "value"}, {"value": "amqp://shop:word@mq"}, RABBIT),
        ("gcp-pubsub", {"projectID": "shop", "subscriptionSize": "5"}, {}, PUBSUB | {"value": "5"}),
    ],
)
def test_tuning_comes_from_the_metadata_under_the_names_that_keda_has_today(type_, given, secret, metadata):
    assert told(objects(trigger(messageQueueType=type_, metadata=given), secret))[0] == metadata


def test_the_secret_wins_for_keda_as_for_the_consumer():
    assert told(objects(trigger(), {"address": "other:1"}))[1] == {"address": "other:1"}


@pytest.mark.parametrize(
    ("type_", "parameters"), [("aws-sqs-queue", AWS | KEYS), ("gcp-pubsub", {"projectID": "a", "credentials": "{}"})]
)
def test_keys_win_over_an_identity_for_keda_as_for_the_consumer(type_, parameters):
    one = trigger({"fissile.dev/service-account": "app"}, messageQueueType=type_, metadata=parameters)
    assert objects(one, accounts=["app"])[kinds.TRIGGER_AUTHENTICATION]["spec"].keys() == {"secretTargetRef"}


@pytest.mark.parametrize(
    ("type_", "parameters", "complaint"),
    [
        ("redis", {"address": "redis://redis"}, "HOST:PORT"),
        ("nats-jetstream", {"natsServer": "nats", "stream": "all"}, "natsServerMonitoringEndpoint"),
        ("rabbitmq", {"host": "amqps://mq", "key": pem("RSA PRIVATE KEY", "Proc-Type: 4,ENCRYPTED")}, "pkcs8"),
    ],
)
def test_what_keda_cannot_take_is_named(type_, parameters, complaint):
    with pytest.raises(TriggerError, match=complaint):
        objects(trigger(messageQueueType=type_, metadata=parameters))
