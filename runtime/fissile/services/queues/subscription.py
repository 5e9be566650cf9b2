"""A queue trigger's subscription: its spec and its Secret, as validated settings for a consumer. No I/O."""

import re
from collections.abc import Mapping
from datetime import datetime

from msgspec import Struct

from fissile.base.errors import UserError
from fissile.model.resources import queue_parameters
from fissile.model.resources.delivery import is_async, mode_violations
from fissile.model.resources.queue_parameters import folded, is_credential
from fissile.model.resources.queuetrigger import MessageQueueTrigger, Start
from fissile.model.resources.revision import digest

MAX_CONCURRENCY = 1000
MAX_RETRIES = 1000

# One of each group must be given.
_REQUIRED: dict[str, list[tuple[str, ...]]] = {
    "kafka": [("bootstrapServers",)],
    "rabbitmq": [("host",)],
    "redis": [("address", "host")],
    "nats-jetstream": [("natsServer",), ("stream",)],
    "aws-sqs-queue": [("awsRegion",)],
    "aws-kinesis-stream": [("awsRegion",)],
    "gcp-pubsub": [("projectID",)],
}
_CONFIDENTIAL = re.compile("password|secret|token|credentials|^key$")
_CERTIFICATES = ("ca", "cert", "key")
# What other clients call their TLS settings, such as `ssl`, `security.protocol`, `caCert` and `ca.crt`.
_ABOUT_TLS = re.compile(r"(?<!unsafe)ssl|tls|cert|\.crt$|^ca(file|path|data|\.pem)$|security\.?protocol")


class TriggerError(UserError):
    """A trigger cannot run until something is changed. `reason` is that of its Ready condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class InvalidSpec(TriggerError):
    def __init__(self, message: str) -> None:
        super().__init__("InvalidSpec", message)


class Subscription(Struct, frozen=True, kw_only=True):
    namespace: str
    name: str
    function: str
    type: str
    topic: str
    group: str  # what consumers that share the work have in common, where the parameters name nothing else
    response_topic: str = ""
    error_topic: str = ""
    content_type: str = ""
    max_retries: int = 0
    is_async: bool = False  # a message is acknowledged once it is stored as an async call
    since: int = 0  # in Unix seconds; see `start_of`
    parameters: dict[str, str] = {}  # by `folded` name

    def get(self, *names: str, default: str = "") -> str:
        return next((value for name in names if (value := self.parameters.get(folded(name)))), default)

    @property
    def tls_switch(self) -> bool | None:
        """None if neither name is set. If the two differ, TLS wins."""
        values = [value.lower() for name in queue_parameters.TLS_SWITCHES if (value := self.get(name))]
        return any(value in queue_parameters.ON for value in values) if values else None

    @property
    def uses_tls(self) -> bool:
        """An address that asks for it always gets it, and a certificate implies it unless a switch says no."""
        address = self.get({"rabbitmq": "host", "nats-jetstream": "natsServer"}.get(self.type, ""))
        if re.search("(amqps|tls|wss)://", address):
            return True
        return bool(self.get(*_CERTIFICATES)) if self.tls_switch is None else self.tls_switch

    @property
    def amqp_url(self) -> str:
        """Clients, KEDA's too, go by its scheme alone."""
        return re.sub("^amqp://", "amqps://", self.get("host")) if self.uses_tls else self.get("host")

    def number(self, name: str, default: int, least: int, most: int) -> int:
        text = self.get(name, default=str(default))
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise InvalidSpec(f"{name} is {text[:40]!r}: give a whole number from {least} to {most}")
        return int(text)

    def servers(self, name: str) -> list[str]:
        return [server.strip() for server in self.get(name).split(",") if server.strip()]

    def google_path(self, kind: str, name: str) -> str:
        return name if name.startswith("projects/") else f"projects/{self.get('projectID')}/{kind}/{name}"

    @property
    def google_subscription(self) -> str:
        return self.get("subscriptionName", default=self.topic)

    @property
    def redis_address(self) -> tuple[str, int]:
        address = self.get("address", default=f"{self.get('host')}:{self.get('port', default='6379')}")
        host, _, port = address.rpartition(":")
        if not host or not re.fullmatch("[0-9]{1,5}", port) or "/" in host:
            raise InvalidSpec("address must be HOST:PORT")
        return host.strip("[]"), int(port)

    @property
    def redis_database(self) -> int:
        return self.number("databaseIndex", 0, 0, 65535)

    @property
    def redis_taken_key(self) -> str:
        """The Redis hash of the items that consumers hold."""
        return f"{self.topic}:fissile:taken"

    @property
    def concurrency(self) -> int:
        return self.number("concurrent", 1 if self.type == "nats-jetstream" else 10, 1, MAX_CONCURRENCY)

    @property
    def lease_seconds(self) -> int:
        """How long the broker waits for a consumer that has gone silent."""
        return self.number("leaseSeconds", 30, 2, 600)

    def redacted(self, text: str) -> str:
        """Clients quote their arguments in their errors, and those end up in conditions and logs."""
        for name, value in self.parameters.items():
            if value and (_CONFIDENTIAL.search(name) or is_credential(name, value)):
                text = text.replace(value, "***")
        return re.sub(r"(?<=://)[^/\s]*@", "***@", text)


def subscription_of(
    trigger: MessageQueueTrigger, secret: Mapping[str, str], shared_kafka: Mapping[str, str]
) -> Subscription:
    """`shared_kafka` is the install's own brokers and credentials. Raises TriggerError."""
    spec = trigger.spec
    if spec.message_queue_type == "stan":
        raise TriggerError("Unsupported", "NATS Streaming is retired: move to JetStream, with the type nats-jetstream")
    if not spec.function_ref or spec.function_ref.type != "name" or not spec.function_ref.name:
        raise InvalidSpec("spec.functionref must name one function")
    if not spec.topic or spec.topic in (spec.resp_topic, spec.error_topic):
        raise InvalidSpec("spec.topic must be set, and differ from respTopic and errorTopic")
    if not 0 <= spec.max_retries <= MAX_RETRIES:
        raise InvalidSpec(f"spec.maxRetries must be from 0 to {MAX_RETRIES}")
    for violation in mode_violations(trigger):
        raise InvalidSpec(f"{violation.path} {violation.message}")
    if is_async(trigger.metadata) and spec.resp_topic:
        raise InvalidSpec("an async call has no response for respTopic: remove that, or give the function an onSuccess")
    parameters = _parameters(spec.metadata, secret)
    # The install's credentials never go to brokers that a trigger chose.
    if spec.mqtkind != "keda" and not parameters.get(folded("bootstrapServers")):
        shared = _parameters({}, shared_kafka)
        # Nor can a trigger turn off the TLS that the install's certificate implies.
        parameters |= ({"tls": "true"} if any(map(shared.get, _CERTIFICATES)) else {}) | shared
    # A durable consumer has one subject. After an edit, KEDA would watch the old one and never start a pod.
    is_bound_to_topic = spec.message_queue_type == "nats-jetstream"
    found = Subscription(
        namespace=trigger.metadata.namespace,
        name=trigger.metadata.name,
        function=spec.function_ref.target,
        type=spec.message_queue_type,
        topic=spec.topic,
        group=trigger.metadata.uid + (f"-{digest(spec.topic)[:8]}" if is_bound_to_topic else ""),
        response_topic=spec.resp_topic,
        error_topic=spec.error_topic,
        content_type=spec.content_type,
        max_retries=spec.max_retries,
        is_async=is_async(trigger.metadata),
        parameters=parameters,
    )
    for names in _REQUIRED[found.type]:
        if not found.get(*names):
            advice = "add it to spec.metadata, or to the Secret that spec.secret names"
            raise InvalidSpec(f"{found.type} needs the parameter {names[0]}: {advice}")
    _ = found.concurrency, found.lease_seconds
    _check_tls(found)
    return found


def start_of(trigger: MessageQueueTrigger, subscription: Subscription, known: Start, now: int) -> Start:
    """The time from which a Kafka trigger gets its topic's messages: its creation, or the edit that named the topic."""
    if subscription.type != "kafka":
        return Start()
    source = digest([subscription.servers("bootstrapServers"), subscription.topic, subscription.get("consumerGroup")])
    if not known.source:
        return Start(source=source, time=int(datetime.fromisoformat(trigger.metadata.creation_timestamp).timestamp()))
    return known if known.source == source else Start(source=source, time=now)


def _check_tls(subscription: Subscription) -> None:
    """Refuses whatever asks for TLS and would get plain text."""
    for violation in queue_parameters.bad_switches(subscription.parameters):
        raise InvalidSpec(f"the parameter {violation.path} {violation.message}")
    if subscription.type.startswith(("aws-", "gcp-")):
        is_plain = subscription.get("awsEndpoint").lower().startswith("http://") or subscription.get("emulatorHost")
        if is_plain and subscription.uses_tls:
            raise InvalidSpec("an http:// awsEndpoint or an emulatorHost has no TLS: set tls to false")
    elif not subscription.uses_tls and subscription.tls_switch is None:
        for name, value in subscription.parameters.items():
            if _ABOUT_TLS.search(name) and value.lower() not in (
                "",
                *queue_parameters.OFF,
                "plaintext",
                "sasl_plaintext",
            ):
                advice = "set tls to true or false, and give certificates as ca, cert and key"
                raise InvalidSpec(f"{name} is not a parameter, and would leave TLS off: {advice}")


def _parameters(metadata: Mapping[str, str], secret: Mapping[str, str]) -> dict[str, str]:
    # A value that was saved by an editor, or by `echo`, has a mark before it or a line's end after it.
    hidden = {folded(name): value.removeprefix("\ufeff").rstrip("\r\n") for name, value in secret.items()}
    found = {folded(name): value for name, value in metadata.items() if not name.endswith(queue_parameters.FROM_ENV)}
    for name, entry in metadata.items():
        if name.endswith(queue_parameters.FROM_ENV):
            if folded(entry) not in hidden:
                raise InvalidSpec(f"spec.metadata.{name} must name a key of the Secret in spec.secret")
            found[folded(name.removesuffix(queue_parameters.FROM_ENV))] = hidden[folded(entry)]
    return found | hidden
