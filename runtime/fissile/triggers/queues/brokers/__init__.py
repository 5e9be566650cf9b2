"""An adapter for each broker. One is imported, with its client, only by a process that has such a trigger."""

import importlib

from fissile.triggers.queues.brokers.base import Broker
from fissile.triggers.queues.subscription import Unusable

_ADAPTERS = {
    "kafka": ("kafka", "Kafka"),
    "rabbitmq": ("rabbitmq", "RabbitMq"),
    "redis": ("redis", "RedisList"),
    "nats-jetstream": ("jetstream", "JetStream"),
    "aws-sqs-queue": ("sqs", "Sqs"),
    "aws-kinesis-stream": ("kinesis", "Kinesis"),
    "gcp-pubsub": ("pubsub", "PubSub"),
}


def adapter_for(type_: str) -> type[Broker]:
    """Blocks while it imports."""
    module, name = _ADAPTERS[type_]
    try:
        adapter: type[Broker] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    except ImportError as error:
        advice = "in Fissile's folder run `.venv/bin/pip install -c constraints.txt -e '.[queues]'`, then restart"
        raise Unusable("MissingClient", f"{type_} needs the package {error.name}: {advice}") from None
    return adapter
