"""A password stays out of the trigger, and off a plain connection."""

import asyncio
from contextlib import suppress

import pytest

from fissile.model.kinds import QUEUE_TRIGGER
from fissile.model.validation import admission_violations
from fissile.services.queues.brokers import adapter_for
from fissile.services.queues.subscription import TriggerError, subscription_of
from tests.queues.plans import REDIS, objects, told, trigger
from tests.support.certificates import write_pair
from tests.support.waiting import eventually

TLS_HANDSHAKE = b"\x16\x03"
ADDRESSES = {
    "redis": {"address": "{}"},
    "rabbitmq": {"host": "amqp://{}/"},
    "nats-jetstream": {"natsServer": "{}", "stream": "all", "natsServerMonitoringEndpoint": "nats:8222"},
    "kafka": {"bootstrapServers": "{}", "sasl": "plaintext"},
}


@pytest.mark.parametrize("asked_by", ["ca", "tls", "enableTLS"])
@pytest.mark.parametrize("type_", ADDRESSES)
async def test_a_certificate_or_either_switch_gives_tls_to_the_consumer_and_to_keda(type_, asked_by, tmp_path):
    heard = []

    async def listen(reader, writer):
        if type_ == "nats-jetstream":  # its server speaks first
            writer.write(b'INFO {"auth_required": true, "tls_available": true}\r\n')
        heard.append(await reader.read(4096))
        writer.close()

    async with await asyncio.start_server(listen, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        one = trigger(
            messageQueueType=type_, metadata={key: at.format(address) for key, at in ADDRESSES[type_].items()}
        )
        secret = {"username": "shop", "password": "hunter2"}
        secret[asked_by] = write_pair(tmp_path, "127.0.0.1") if asked_by == "ca" else "true"
        broker = adapter_for(type_)(subscription_of(one, secret, {}))
        opening = asyncio.create_task(broker.open())
        await eventually(lambda: heard, "the client's first bytes")
        opening.cancel()
        await asyncio.gather(opening, return_exceptions=True)
        with suppress(OSError):
            await broker.close()
    assert heard[0][:2] == TLS_HANDSHAKE
    credentials = told(objects(one, secret))[1]
    if type_ == "nats-jetstream":
        assert credentials == {}
    else:
        assert (credentials["tls"], credentials.get("host", "amqps:")[:6]) == ("enable", "amqps:")


@pytest.mark.parametrize(
    ("type_", "secret", "complaint"),
    [
        ("redis", {"enableTLS": "yes"}, "enableTLS has an unknown value"),
        ("kafka", {"TLS": "1"}, "tls has an unknown value"),
        ("rabbitmq", {"ssl": "true"}, "ssl is not a parameter"),
        ("kafka", {"security.protocol": "SASL_SSL"}, "is not a parameter"),
        ("redis", {"ca.crt": "PEM"}, "give certificates as ca"),
        ("aws-sqs-queue", {"awsRegion": "a", "awsEndpoint": "http://aws", "tls": "true"}, "has no TLS"),
        ("aws-sqs-queue", {"awsRegion": "a", "awsEndpoint": "https://me:hunter2@aws"}, "awsEndpoint holds credentials"),
    ],
)
def test_what_would_expose_a_password_is_refused(type_, secret, complaint):
    with pytest.raises(TriggerError, match=complaint):
        objects(trigger(messageQueueType=type_, metadata=ADDRESSES.get(type_, {})), secret)


@pytest.mark.parametrize(
    "secret", [{"tls": "false", "ca": "PEM", "tls.crt": "PEM"}, {"ssl": "false", "unsafeSsl": "true"}]
)
def test_plain_text_can_be_asked_for(secret):
    assert told(objects(trigger(), secret))[1] == REDIS


def test_a_trigger_cannot_take_tls_from_the_installs_credentials():
    one = trigger(messageQueueType="kafka", mqtkind="fission", metadata={"tls": "false", "enableTLS": "false"})
    assert subscription_of(one, {}, {"bootstrapServers": "kafka:9092", "ca": "PEM", "password": "ours"}).uses_tls


def test_credentials_in_jetstreams_monitoring_address_stay_out_of_the_scaled_object():
    one = trigger(messageQueueType="nats-jetstream", metadata={"natsServer": "nats", "stream": "all"})
    metadata, credentials = told(objects(one, {"natsServerMonitoringEndpoint": "https://me:hunter2@nats"}))
    assert ("hunter2" in str(metadata), credentials) == (False, {"natsServerMonitoringEndpoint": "me:hunter2@nats"})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "hunter2") for name in ("password", "KEY_PASSWORD", "token", "key", "awsSecretAccessKey")),
        *((name, "hunter2") for name in ("awsSessionToken", "GoogleApplicationCredentials", "passwordFromEnv")),
        ("cert", "-----BEGIN EC PRIVATE KEY-----hunter2"),
        ("host", "amqp://shop:hunter2@mq/"),
        ("host", "amqps://shop:hunter2/@@mq/"),
        ("address", ":hunter2@redis:6379"),
        ("natsServer", "nats://a:4222,nats://hunter2@b:4222"),
        ("natsServer", "hunter2@nats"),
        ("enableTLS", "hunter2"),
    ],
)
def test_metadata_that_viewers_must_not_read_is_refused_without_quoting_it(name, value):
    (violation,) = admission_violations(QUEUE_TRIGGER, trigger(metadata={name: value}))
    assert (violation.path, "hunter2" in violation.message) == (f"spec.metadata.{name}", False)


def test_names_and_addresses_may_stand_in_the_metadata():
    metadata = {"host": "amqp://shop@mq:5672/", "username": "me@shop", "awsAccessKeyID": "id", "tls": "Enable"}
    metadata |= {"passwordFromEnv": "WORD", "password": "", "ca": "-----BEGIN CERTIFICATE-----"}
    assert admission_violations(QUEUE_TRIGGER, trigger(metadata=metadata, secret="login")) == []
