"""What KEDA's scaler for each broker is told. No I/O."""

from collections.abc import Collection, Mapping

from fissile.triggers.queues.subscription import FROM_ENV, Subscription, Unusable, folded

_ONLY_OURS = ("concurrent", "leaseSeconds", "checkpointTable", "emulatorHost")


def taken_key(topic: str) -> str:
    """The Redis hash of the items that consumers hold."""
    return f"{topic}:fissile:taken"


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
    elsewhere = {*secret_keys, *(name.removesuffix(FROM_ENV) for name in given)}
    ours = set(map(folded, _ONLY_OURS))
    metadata = {name: subscription.get(name, default=value) for name, value in implied.items() if name not in elsewhere}
    metadata |= {name: value for name, value in given.items() if folded(name) not in ours}
    if subscription.type == "redis":
        # Items that a dead consumer held are in no list, and would wait at zero replicas for the next message.
        return [
            metadata,
            metadata | {"listName": taken_key(topic), "listLength": "100000", "activationListLength": "0"},
        ]
    return [metadata]
