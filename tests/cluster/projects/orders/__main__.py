"""A function that answers each message of a Kafka topic, through the platform's shared consumer."""

import pulumi

from fissile_pulumi import Function, QueueTrigger

trigger = QueueTrigger(
    "orders",
    function=Function("reply", code="./reply.py"),
    kind="fission",
    broker="kafka",
    topic="orders",
    response_topic="replies",
    parameters={"offsetResetPolicy": "earliest"},
    secrets={"bootstrapServers": pulumi.Config().require("brokers")},
)
pulumi.export("trigger", trigger.ready)
