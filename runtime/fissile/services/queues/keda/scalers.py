"""Translates a consumer's parameters for KEDA's scaler, so that both reach one queue in one way. No I/O.

A consumer takes each parameter from the metadata or the Secret, spelt in any case. A scaler takes each from one place,
under one spelling, and refuses some that it has retired. So it is given only what is named here.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from fissile.model.resources.queue_parameters import folded, is_credential
from fissile.services.queues.subscription import InvalidSpec, Subscription

# The scalers' own parameters. They come from the metadata alone: a Secret may well have a key `value`.
_TUNING = {
    "kafka": "lagThreshold activationLagThreshold partitionLimitation allowIdleConsumers excludePersistentLag "
    "scaleToZeroOnInvalidOffset limitToPartitionsWithLag ensureEvenDistributionOfPartitions version unsafeSsl",
    "rabbitmq": "mode value activationValue unsafeSsl",
    "redis": "listLength activationListLength unsafeSsl",
    "nats-jetstream": "lagThreshold activationLagThreshold useHttps",
    "aws-sqs-queue": "queueLength activationQueueLength scaleOnInFlight scaleOnDelayed identityOwner",
    "aws-kinesis-stream": "shardCount activationShardCount identityOwner",
    "gcp-pubsub": "mode value activationValue aggregation timeHorizon valueIfNull",
}
_RETIRED_FOR_VALUE = {"rabbitmq": "queueLength", "gcp-pubsub": "subscriptionSize"}
# Their scalers fail until a consumer has made the queue or the durable consumer.
_MADE_BY_THE_CONSUMER = ("rabbitmq", "nats-jetstream")
# Their scalers are active for as long as one message waits, unless they are tuned.
_COUNTING = ("kafka", "rabbitmq", "redis", "nats-jetstream", "aws-sqs-queue")
_PRIVATE_KEY = re.compile(r"-----BEGIN ([A-Z ]*)PRIVATE KEY-----.*?-----END \1PRIVATE KEY-----", re.DOTALL)


@dataclass(frozen=True)
class KedaScaler:
    metadata: dict[str, str]
    credentials: dict[str, str] = field(default_factory=dict)  # for a TriggerAuthentication, by way of a Secret
    pod_identity: dict[str, str] = field(default_factory=dict)  # if the pods have a service account to lend


def replicas_for(type_: str, live: int | None, minimum: int, *, scaler_fails: bool) -> int:
    """Once the Deployment exists its size is KEDA's, but KEDA starts no pod for a scaler that fails."""
    size = minimum if live is None else live
    return max(size, 1) if scaler_fails and type_ in _MADE_BY_THE_CONSUMER else size


def scaler_for(subscription: Subscription, metadata: Mapping[str, str]) -> KedaScaler:
    """`metadata` is the trigger's. Raises TriggerError."""
    type_, stated = subscription.type, {folded(name): value for name, value in metadata.items() if value}
    if type_ in _RETIRED_FOR_VALUE and (size := stated.get(folded(_RETIRED_FOR_VALUE[type_]))):
        stated.setdefault("value", size)
    tuning = {name: stated[folded(name)] for name in _TUNING[type_].split() if folded(name) in stated}
    found = _TRANSLATIONS[type_](subscription)
    for name, value in found.metadata.items():
        if is_credential(name, value):
            raise InvalidSpec(f"{name} holds credentials, which KEDA would show in the ScaledObject: remove them")
    return replace(found, metadata=found.metadata | tuning)


def triggers_metadata(subscription: Subscription, scaler: KedaScaler) -> list[dict[str, str]]:
    """One entry for each trigger of the ScaledObject."""
    if subscription.type != "redis":
        return [scaler.metadata]
    # Items that a dead consumer held are in no list, and would wait at zero replicas for the next message.
    held = {"listName": subscription.redis_taken_key, "listLength": "100000", "activationListLength": "0"}
    return [scaler.metadata, scaler.metadata | held]


def wakes_for_any_message(type_: str, metadata: Mapping[str, str]) -> bool:
    """Whether a scaler with that metadata is inactive only while the topic is empty."""
    thresholds = [value for name, value in metadata.items() if name.startswith("activation")]
    return (
        type_ in _COUNTING
        and all(value == "0" for value in thresholds)
        and metadata.get("mode", "QueueLength") == "QueueLength"
        and not metadata.keys() & {"partitionLimitation", "scaleToZeroOnInvalidOffset"}
    )


def daily_wake(subscription: Subscription, polling_seconds: int) -> list[dict[str, str]]:
    """Cron scalers' metadata. Kafka forgets the offsets of a group that has had no member for a week."""
    if subscription.type != "kafka":
        return []
    start = subscription.since // 60 + 12 * 60  # in minutes, so that triggers do not all wake at once
    end = start + min(max(5, polling_seconds // 30), 12 * 60)
    times = {name: f"{at % 60} {at // 60 % 24} * * *" for name, at in (("start", start), ("end", end))}
    return [times | {"timezone": "UTC", "desiredReplicas": "1"}]


def _kafka(subscription: Subscription) -> KedaScaler:
    metadata = {
        "bootstrapServers": ",".join(subscription.servers("bootstrapServers")),
        "topic": subscription.topic,
        "consumerGroup": subscription.get("consumerGroup", default=subscription.group),
        **_given(subscription, "offsetResetPolicy"),
    }
    credentials = _tls(subscription)
    if (sasl := subscription.get("sasl", default="none").lower()) != "none":
        credentials |= {"sasl": sasl, **_given(subscription, "username password")}
    return KedaScaler(metadata, credentials)


def _rabbitmq(subscription: Subscription) -> KedaScaler:
    get = subscription.get
    metadata = {"queueName": subscription.topic, "mode": "QueueLength", "value": "20"}
    credentials = {"host": subscription.amqp_url, **_given(subscription, "vhostName")}
    if get("username") and get("password"):
        credentials |= _given(subscription, "username password")
    return KedaScaler(metadata, credentials | _tls(subscription))


def _redis(subscription: Subscription) -> KedaScaler:
    host, port = subscription.redis_address
    metadata = {"listName": subscription.topic, "databaseIndex": str(subscription.redis_database)}
    credentials = {"address": f"[{host}]:{port}" if ":" in host else f"{host}:{port}"}
    return KedaScaler(metadata, credentials | _tls(subscription) | _given(subscription, "username password"))


def _jetstream(subscription: Subscription) -> KedaScaler:
    """The scaler asks the monitoring port, which takes no credentials unless a proxy stands before it."""
    get = subscription.get
    scheme, _, endpoint = get("natsServerMonitoringEndpoint").rstrip("/").rpartition("://")
    if not endpoint:
        raise InvalidSpec("KEDA needs the parameter natsServerMonitoringEndpoint, such as nats.shop:8222")
    metadata = {"stream": get("stream"), "consumer": get("consumer", default=subscription.group)}
    metadata |= _given(subscription, "account accountID") or {"account": "$G"}
    metadata |= {"useHttps": "true"} if scheme == "https" else {}
    address = {"natsServerMonitoringEndpoint": endpoint}
    return KedaScaler(metadata, address) if "@" in endpoint else KedaScaler(metadata | address)


def _aws(subscription: Subscription, source: str) -> KedaScaler:
    metadata = {source: subscription.get(source, default=subscription.topic)}
    metadata |= _given(subscription, "awsRegion awsEndpoint")
    # A consumer prefers keys to its identity. A scaler that was given both would do the opposite.
    if subscription.get("awsAccessKeyID"):
        return KedaScaler(metadata, _given(subscription, "awsAccessKeyID awsSecretAccessKey awsSessionToken"))
    return KedaScaler(metadata, _given(subscription, "awsRoleArn"), {"provider": "aws", "identityOwner": "workload"})


def _pubsub(subscription: Subscription) -> KedaScaler:
    get = subscription.get
    # With a short name, KEDA would look in the project of its own credentials.
    metadata = {"subscriptionName": subscription.google_path("subscriptions", subscription.google_subscription)}
    if key := get("credentials", "googleApplicationCredentials"):
        return KedaScaler(metadata, {"GoogleApplicationCredentials": key})
    return KedaScaler(metadata, pod_identity={"provider": "gcp"})


def _tls(subscription: Subscription) -> dict[str, str]:
    if not subscription.uses_tls:
        return {}
    get, credentials = subscription.get, {"tls": "enable", **_given(subscription, "ca")}
    # A consumer also takes both halves of its pair in one parameter.
    if key := _PRIVATE_KEY.search(pair := f"{get('cert')}\n{get('key')}"):
        if "Proc-Type:" in key[0]:
            raise InvalidSpec("KEDA decrypts only a PKCS #8 key: convert key with `openssl pkcs8 -topk8`")
        credentials |= {"cert": _PRIVATE_KEY.sub("", pair).strip(), "key": key[0]}
        # The scaler fails on a password that the key does not need.
        credentials |= _given(subscription, "keyPassword") if key[1] == "ENCRYPTED " else {}
    return credentials


def _given(subscription: Subscription, names: str) -> dict[str, str]:
    return {name: value for name in names.split() if (value := subscription.get(name))}


_TRANSLATIONS: dict[str, Callable[[Subscription], KedaScaler]] = {
    "kafka": _kafka,
    "rabbitmq": _rabbitmq,
    "redis": _redis,
    "nats-jetstream": _jetstream,
    "aws-sqs-queue": lambda subscription: _aws(subscription, "queueURL"),
    "aws-kinesis-stream": lambda subscription: _aws(subscription, "streamName"),
    "gcp-pubsub": _pubsub,
}
