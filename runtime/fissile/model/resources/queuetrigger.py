"""MessageQueueTrigger: calls a function for each message on a topic."""

from msgspec import field

from fissile.model.resources.fields import FunctionRef, PodSpec, Resource, Status, Value


class MessageQueueTriggerSpec(Value, frozen=True, kw_only=True):
    topic: str
    function_ref: FunctionRef | None = field(default=None, name="functionref")
    message_queue_type: str = ""
    error_topic: str = ""
    content_type: str = ""
    resp_topic: str = ""
    secret: str = ""
    mqtkind: str = ""
    max_retries: int = 0
    polling_interval: int | None = None
    cooldown_period: int | None = None
    min_replica_count: int | None = None
    max_replica_count: int | None = None
    metadata: dict[str, str] = {}
    podspec: PodSpec = {}


class MessageQueueTrigger(Resource, frozen=True, kw_only=True):
    spec: MessageQueueTriggerSpec
    status: Status = Status()
