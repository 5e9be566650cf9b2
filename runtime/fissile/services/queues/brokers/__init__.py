"""An adapter for each broker. One is imported, with its client, only by a process that has such a trigger."""

import importlib

from fissile.base.errors import extra_hint
from fissile.services.queues.brokers.base import Broker
from fissile.services.queues.subscription import TriggerError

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
        message = f"{type_} needs the package {error.name}. {extra_hint('queues')}, then restart"
        raise TriggerError("MissingClient", message) from None
    return adapter
