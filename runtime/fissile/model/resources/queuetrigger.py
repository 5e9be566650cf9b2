"""MessageQueueTrigger: calls a function for each message on a topic."""

import re
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, field

from fissile.model.pods.safety import unsafe_pod
from fissile.model.resources.delivery import VALID_MODE, is_async
from fissile.model.resources.queue_parameters import metadata_violations
from fissile.model.resources.references import (
    FUNCTION_COLUMN,
    NAMES_A_FUNCTION,
    NAMES_ONE_QUALIFIER,
    called_functions,
    platform_secret,
)
from fissile.model.schema.fields import FunctionRef, Json, PodSpec, Resource, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, readiness
from fissile.model.schema.rules import AdmissionRule, Violation, quoted
from fissile.model.unsupported import TOPICS

KEDA_QUEUE_TYPES = (
    "kafka",
    "aws-sqs-queue",
    "aws-kinesis-stream",
    "gcp-pubsub",
    "stan",
    "rabbitmq",
    "redis",
    "nats-jetstream",
)

Int32 = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]


class MessageQueueTriggerSpec(Value, frozen=True, kw_only=True):
    topic: str  # The topic, queue, list, subject or stream to read.
    function_ref: FunctionRef | None = field(default=None, name="functionref")  # The function to call.
    message_queue_type: str = ""  # The broker, such as kafka, redis or rabbitmq.
    error_topic: str = ""  # Where a message goes once its tries are used up.
    content_type: str = ""  # The Content-Type of each call.
    resp_topic: str = ""  # Where the function's responses go.
    secret: str = ""  # A Secret with more parameters. Passwords, tokens and keys must be there.
    mqtkind: str = ""  # With `keda`, KEDA scales the consumers on a cluster. Any other value supports only kafka.
    max_retries: int = 0  # Tries after the first.
    polling_interval: Int32 | None = None  # Seconds between KEDA's polls of the queue.
    cooldown_period: Int32 | None = None  # Seconds without messages before the last consumer stops.
    min_replica_count: Int32 | None = None  # The fewest consumer pods.
    max_replica_count: Int32 | None = None  # The most consumer pods.
    metadata: dict[str, str] = {}  # Parameters for the broker's client and its scaler.
    podspec: PodSpec = {}  # The placement and size of the consumer pods.


class Start(Value, frozen=True, kw_only=True):
    source: Annotated[str, Meta(description="A digest of the brokers, the topic and the group.")] = ""
    time: Annotated[int, Meta(description="When the trigger first named them, in Unix seconds.")] = 0


class QueueActivity(Value, frozen=True, kw_only=True):
    backlog: int | None = None  # Messages that wait at the broker. Unset if the broker cannot tell.
    failures: int = 0  # Messages whose tries were used up.
    last_error: str = ""  # Why a message last failed, or could not reach the function.
    last_error_time: int = 0  # When that was, in Unix seconds.


class MessageQueueTriggerStatus(Status, frozen=True, kw_only=True):
    start: Annotated[Start, Meta(description="Where a Kafka group that has no offsets begins.")] = Start()
    # The webhook tells an update by Fission's CLI by the lack of this, and then keeps the alias or the version.
    target: Annotated[str, Meta(description="The alias or the version that it calls, as FUNCTION:NAME.")] = ""
    activity: QueueActivity = QueueActivity()  # What waits, and what has failed.


class MessageQueueTrigger(Resource, frozen=True, kw_only=True):
    spec: MessageQueueTriggerSpec
    status: MessageQueueTriggerStatus = MessageQueueTriggerStatus()


def _queue_violations(trigger: MessageQueueTrigger) -> Iterator[Violation]:
    spec = trigger.spec
    keda = spec.mqtkind == "keda"
    if spec.message_queue_type not in (KEDA_QUEUE_TYPES if keda else ("kafka",)):
        advice = f"use one of {', '.join(KEDA_QUEUE_TYPES)}" if keda else "use kafka, or set mqtkind to keda"
        advice = TOPICS if spec.message_queue_type == "statestore" else advice
        yield Violation("spec.messageQueueType", f"{quoted(spec.message_queue_type)} is not supported: {advice}")
    if not keda:
        yield from _kafka_topic("spec.topic", spec.topic)
        if spec.resp_topic:
            yield from _kafka_topic("spec.respTopic", spec.resp_topic)
    if spec.resp_topic and is_async(trigger.metadata):
        yield Violation("spec.respTopic", "gets nothing from an async call: remove it, and give the function onSuccess")
    yield from platform_secret("spec.secret", spec.secret)
    yield from metadata_violations(spec.metadata, spec.secret)


def _kafka_topic(path: str, topic: str) -> Iterator[Violation]:
    if not re.fullmatch("[a-zA-Z0-9][-._a-zA-Z0-9]{0,247}[a-zA-Z0-9]", topic):
        advice = "use 2 to 249 letters, digits, '-', '.' and '_', with a letter or digit at each end"
        yield Violation(path, f"{quoted(topic)} is not a valid topic: {advice}")


def _pod_violations(trigger: MessageQueueTrigger) -> Iterator[Violation]:
    """The consumer's pod is the platform's: a trigger may only place it and size it."""
    pod = trigger.spec.podspec
    if unsafe := list(unsafe_pod(pod, "spec.podspec")):
        yield from unsafe
        return
    parts: list[tuple[str, Json, tuple[str, ...]]] = [
        ("spec.podspec", pod, ("containers", "nodeSelector", "tolerations", "affinity", "runtimeClassName"))
    ]
    for index, container in enumerate(pod.get("containers") or ()):
        parts.append((f"spec.podspec.containers[{index}]", container, ("name", "resources")))
    for path, part, allowed in parts:
        for name, value in part.items():
            if value and name not in allowed:
                yield Violation(f"{path}.{name}", f"is not allowed here: set only {', '.join(allowed)}")


QUEUE_TRIGGER = Kind(
    "fission.io/v1",
    "MessageQueueTrigger",
    "messagequeuetriggers",
    MessageQueueTrigger,
    rules=(
        NAMES_A_FUNCTION,
        NAMES_ONE_QUALIFIER,
        AdmissionRule(
            "The broker type and topics are valid, and credentials are in the Secret, not in `metadata`.",
            _queue_violations,
        ),
        AdmissionRule(
            "`podspec` sets only resources, `nodeSelector`, `tolerations`, `affinity` and `runtimeClassName`.",
            _pod_violations,
        ),
        VALID_MODE,
    ),
    references=called_functions,
    dependencies=lambda one: [("Secret", one.spec.secret)],
    trigger_source=lambda one: one.spec.topic,
    apply_order=70,
    spec_file_prefix="mqtrigger",
    printer_columns=(
        PrinterColumn("Queue", ".spec.messageQueueType"),
        PrinterColumn("Topic", ".spec.topic"),
        FUNCTION_COLUMN,
        *READY_COLUMNS,
    ),
    columns={
        "FUNCTION": lambda one: one.spec.function_ref.target if one.spec.function_ref else "",
        "TYPE": lambda one: one.spec.message_queue_type,
        "TOPIC": lambda one: one.spec.topic,
        "RESPONSE_TOPIC": lambda one: one.spec.resp_topic,
        "ERROR_TOPIC": lambda one: one.spec.error_topic,
        "MAX_RETRIES": lambda one: one.spec.max_retries,
        "BACKLOG": lambda one: "" if one.status.activity.backlog is None else one.status.activity.backlog,
        "FAILED": lambda one: one.status.activity.failures,
        "READY": readiness,
    },
    wide_columns={
        "KIND": lambda one: one.spec.mqtkind,
        "CONTENT_TYPE": lambda one: one.spec.content_type,
        "LAST_ERROR": lambda one: one.status.activity.last_error,
    },
)
