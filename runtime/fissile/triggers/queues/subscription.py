"""All that a consumer needs to know of its trigger. No I/O."""

import re
from collections.abc import Mapping

from msgspec import Struct

from fissile.model.errors import UserError
from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.resources.revision import digest

MAX_CONCURRENCY = 1000
MAX_RETRIES = 1000
FROM_ENV = "FromEnv"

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


class Unusable(UserError):
    """Trying again will not help until something is changed. `reason` is that of the condition."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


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
    parameters: dict[str, str] = {}  # by `folded` name

    def get(self, *names: str, default: str = "") -> str:
        return next((value for name in names if (value := self.parameters.get(folded(name)))), default)

    def is_on(self, *names: str) -> bool:
        return self.get(*names).lower() in ("enable", "true")

    def number(self, name: str, default: int, least: int, most: int) -> int:
        text = self.get(name, default=str(default))
        if not re.fullmatch("[0-9]{1,9}", text) or not least <= int(text) <= most:
            raise Unusable("InvalidSpec", f"{name} is {text[:40]!r}: give a whole number from {least} to {most}")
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
            raise Unusable("InvalidSpec", "address must be HOST:PORT")
        return host.strip("[]"), int(port)

    @property
    def redis_database(self) -> int:
        return self.number("databaseIndex", 0, 0, 65535)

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
            if value and _CONFIDENTIAL.search(name):
                text = text.replace(value, "***")
        return re.sub(r"(?<=://)[^/\s]*@", "***@", text)


def folded(name: str) -> str:
    """`queueURL`, `queueUrl` and `QUEUE_URL` are one parameter."""
    return name.lower().replace("_", "").replace("-", "")


def subscription_of(
    trigger: MessageQueueTrigger, secret: Mapping[str, str], shared_kafka: Mapping[str, str]
) -> Subscription:
    """`shared_kafka` is the install's own brokers and login. Raises Unusable."""
    spec = trigger.spec
    if spec.message_queue_type == "stan":
        raise Unusable("Unsupported", "NATS Streaming is retired: move to JetStream, with the type nats-jetstream")
    if not spec.function_ref or spec.function_ref.type != "name" or not spec.function_ref.name:
        raise Unusable("InvalidSpec", "spec.functionref must name one function")
    if not spec.topic or spec.topic in (spec.resp_topic, spec.error_topic):
        raise Unusable("InvalidSpec", "spec.topic must be set, and differ from respTopic and errorTopic")
    if not 0 <= spec.max_retries <= MAX_RETRIES:
        raise Unusable("InvalidSpec", f"spec.maxRetries must be from 0 to {MAX_RETRIES}")
    parameters = _parameters(spec.metadata, secret)
    # The install's login never goes to brokers that a trigger chose.
    if spec.mqtkind != "keda" and not parameters.get(folded("bootstrapServers")):
        parameters |= _parameters({}, shared_kafka)
    # A durable consumer has one subject. After an edit, KEDA would watch the old one and never start a pod.
    is_bound_to_topic = spec.message_queue_type == "nats-jetstream"
    found = Subscription(
        namespace=trigger.metadata.namespace,
        name=trigger.metadata.name,
        function=spec.function_ref.name,
        type=spec.message_queue_type,
        topic=spec.topic,
        group=trigger.metadata.uid + (f"-{digest(spec.topic)[:8]}" if is_bound_to_topic else ""),
        response_topic=spec.resp_topic,
        error_topic=spec.error_topic,
        content_type=spec.content_type,
        max_retries=spec.max_retries,
        parameters=parameters,
    )
    for names in _REQUIRED[found.type]:
        if not found.get(*names):
            advice = "add it to spec.metadata, or to the Secret that spec.secret names"
            raise Unusable("InvalidSpec", f"{found.type} needs the parameter {names[0]}: {advice}")
    _ = found.concurrency, found.lease_seconds
    return found


def _parameters(metadata: Mapping[str, str], secret: Mapping[str, str]) -> dict[str, str]:
    # A value that was saved by an editor, or by `echo`, has a mark before it or a line's end after it.
    hidden = {folded(name): value.removeprefix("\ufeff").rstrip("\r\n") for name, value in secret.items()}
    found = {folded(name): value for name, value in metadata.items() if not name.endswith(FROM_ENV)}
    for name, entry in metadata.items():
        if name.endswith(FROM_ENV):
            if folded(entry) not in hidden:
                raise Unusable("InvalidSpec", f"spec.metadata.{name} must name a key of the Secret in spec.secret")
            found[folded(name.removesuffix(FROM_ENV))] = hidden[folded(entry)]
    return found | hidden
