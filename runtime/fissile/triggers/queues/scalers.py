"""What KEDA's scaler for each broker is told. No I/O."""

from collections.abc import Collection, Mapping

from fissile.triggers.queues.subscription import FROM_ENV, Subscription, Unusable, folded

_ONLY_OURS = ("concurrent", "leaseSeconds", "checkpointTable", "emulatorHost")
# KEDA's scalers do not look for these in a TriggerAuthentication.
_NEVER_FROM_A_SECRET = {
    "kafka": ("bootstrapServers", "consumerGroup", "offsetResetPolicy"),
    "redis": ("databaseIndex", "enableTLS"),
    "nats-jetstream": ("stream", "consumer"),
    "aws-sqs-queue": ("queueURL", "awsEndpoint"),
    "aws-kinesis-stream": ("streamName", "awsEndpoint"),
    "gcp-pubsub": ("subscriptionName",),
}
# Their scalers fail until a consumer has made the queue or the durable consumer.
_MADE_BY_THE_CONSUMER = ("rabbitmq", "nats-jetstream")


def taken_key(topic: str) -> str:
    """The Redis hash of the items that consumers hold."""
    return f"{topic}:fissile:taken"


def replicas_for(type_: str, live: int | None, least: int, *, scaler_fails: bool) -> int:
    """Once the Deployment exists its size is KEDA's, but KEDA starts no pod for a scaler that fails."""
    size = least if live is None else live
    return max(size, 1) if scaler_fails and type_ in _MADE_BY_THE_CONSUMER else size


def scaler_metadata(
    subscription: Subscription, given: Mapping[str, str], secret_keys: Collection[str]
) -> list[dict[str, str]]:
    """The trigger's metadata, over what the scaler needs and the trigger implies. One entry for each scaler."""
    topic, group = subscription.topic, subscription.group
    implied = {
        "kafka": {"topic": topic, "consumerGroup": group},
        "rabbitmq": {"queueName": topic} | ({} if "queueLength" in given else {"mode": "QueueLength", "value": "20"}),
        "redis": {"listName": topic},
        "nats-jetstream": {"consumer": group, "account": "$G"},
        "aws-sqs-queue": {"queueURL": topic},
        "aws-kinesis-stream": {"streamName": topic},
        "gcp-pubsub": {"subscriptionName": topic},
    }[subscription.type]
    if subscription.type == "nats-jetstream" and not subscription.get("natsServerMonitoringEndpoint"):
        raise Unusable("InvalidSpec", "KEDA needs the parameter natsServerMonitoringEndpoint, such as nats.shop:8222")
    stated = {name.removesuffix(FROM_ENV) for name in given}
    for name in _NEVER_FROM_A_SECRET.get(subscription.type, ()):
        if name not in stated and folded(name) in map(folded, secret_keys):
            raise Unusable("InvalidSpec", f"KEDA does not read {name} from a Secret: put it in spec.metadata")
    elsewhere = {*secret_keys, *stated}
    ours = set(map(folded, _ONLY_OURS))
    metadata = {name: subscription.get(name, default=value) for name, value in implied.items() if name not in elsewhere}
    metadata |= {name: value for name, value in given.items() if folded(name) not in ours}
    if subscription.type == "gcp-pubsub" and "/" not in (short := metadata.get("subscriptionName", "/")):
        # KEDA would look for it in the project of its own credentials.
        metadata["subscriptionName"] = f"projects/{subscription.get('projectID')}/subscriptions/{short}"
    if subscription.type == "redis":
        # Items that a dead consumer held are in no list, and would wait at zero replicas for the next message.
        return [
            metadata,
            metadata | {"listName": taken_key(topic), "listLength": "100000", "activationListLength": "0"},
        ]
    return [metadata]
