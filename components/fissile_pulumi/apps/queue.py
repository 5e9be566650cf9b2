"""The `QueueTrigger` component."""

from collections.abc import Mapping
from typing import Literal

import pulumi
from pulumi import Input, Output

from fissile.model.kinds import QUEUE_TRIGGER, SECRET
from fissile.model.resources.delivery import MODE_ANNOTATION
from fissile.model.resources.queue_parameters import exposed_credentials
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import Callee, metadata_of, present
from fissile_pulumi.apps.trigger import EventTrigger
from fissile_pulumi.settings.parse import SettingsError

BrokerType = Literal[
    "kafka", "rabbitmq", "redis", "nats-jetstream", "aws-sqs-queue", "aws-kinesis-stream", "gcp-pubsub"
]


class QueueTrigger(EventTrigger):
    """Calls a function for each message on a topic. It is `ready` once it consumes, or KEDA follows its topic."""

    def __init__(
        self,
        name: str,
        *,
        function: Callee | str,
        broker: BrokerType,
        topic: Input[str],
        parameters: Mapping[str, Input[str]] | None = None,
        secrets: Mapping[str, Input[str]] | str | None = None,
        response_topic: Input[str] | None = None,
        error_topic: Input[str] | None = None,
        max_retries: int = 0,
        invocation_mode: Literal["async", "sync"] | None = None,
        content_type: str = "application/json",
        kind: Literal["keda", "fission"] = "keda",
        min_replicas: int | None = None,
        max_replicas: int | None = None,
        polling_seconds: int | None = None,
        cooldown_seconds: int | None = None,
        service_account: str | None = None,
        wait: bool = True,
        labels: Mapping[str, str] | None = None,
        namespace: Input[str] | None = None,
        object_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param function: A `Function`, or the name of one that exists.
        :param broker: `kafka`, `rabbitmq`, `redis`, `nats-jetstream`, `aws-sqs-queue`, `aws-kinesis-stream` or
            `gcp-pubsub`.
        :param topic: The topic, queue or stream to read.
        :param parameters: For the broker's client and for KEDA's scaler. Whoever may read the trigger sees them,
            so a password, a token or a key is refused here, even inside a URL.
        :param secrets: More parameters, which are passed in a Secret, or the name of a Secret that holds them.
        :param response_topic: Where the function's responses are published.
        :param error_topic: Where failures are published.
        :param max_retries: Retries after the function fails.
        :param invocation_mode: `async` acknowledges a message once it is stored as an async call.
        :param content_type: The calls' `Content-Type`.
        :param kind: `keda` runs consumer pods that KEDA scales. `fission` runs one consumer in the service itself.
        :param min_replicas: The fewest consumer pods.
        :param max_replicas: The most consumer pods.
        :param polling_seconds: How often KEDA checks the topic.
        :param cooldown_seconds: How long the topic must be idle before KEDA scales to zero.
        :param service_account: The account that the consumer pods run as, for workload identity.
        """
        super().__init__("QueueTrigger", name, function, namespace, object_name, opts)
        if topic in (response_topic, error_topic):
            raise SettingsError(f"{self.title} would read its own output: give its topics different names.")
        topics = present({"topic": topic, "respTopic": response_topic, "errorTopic": error_topic})
        spec = present(
            {
                "functionref": self._target,
                "messageQueueType": broker,
                "mqtkind": kind,
                "maxRetries": max_retries,
                "contentType": content_type,
                "minReplicaCount": min_replicas,
                "maxReplicaCount": max_replicas,
                "pollingInterval": polling_seconds,
                "cooldownPeriod": cooldown_seconds,
                "secret": secrets if isinstance(secrets, str) else None,
            }
        )
        metadata = metadata_of(
            labels, {SERVICE_ACCOUNT_ANNOTATION: service_account or None, MODE_ANNOTATION: invocation_mode}
        )
        plain = {key: value for key, value in (parameters or {}).items() if not isinstance(value, Output)}
        known: Json = {key: "not-known-yet" if isinstance(topic, Output) else topic for key, topic in topics.items()}
        known["metadata"] = plain
        self.check(QUEUE_TRIGGER, ({"secret": "not-known-yet"} if secrets else {}) | spec | known, metadata)
        checked = {key: self._once_checked(key, value) for key, value in (parameters or {}).items()}
        spec |= topics | present({"metadata": checked or None})
        if secrets and not isinstance(secrets, str):
            credentials = self.declare_versioned(SECRET, "broker", stringData=Output.secret(dict(secrets)))
            spec["secret"] = credentials.metadata["name"]
        self._finish(QUEUE_TRIGGER, spec, metadata, wait)

    def _once_checked(self, key: str, value: Input[str]) -> Input[str]:
        """Another resource's output, such as a broker's URL, may turn out to hold a password."""

        def checked(text: str) -> str:
            for violation in exposed_credentials({key: str(text)}):
                raise SettingsError(f"{self.title}: {violation}")
            return text

        return value.apply(checked) if isinstance(value, Output) else value
