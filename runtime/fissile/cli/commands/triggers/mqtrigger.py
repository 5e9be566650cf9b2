"""`fissile mqt`."""

from fissile.base.errors import UserError
from fissile.cli.common import edits, versioning, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, later, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client import manifests
from fissile.model.kinds import QUEUE_TRIGGER
from fissile.model.resources.queuetrigger import KEDA_QUEUE_TYPES
from fissile.model.schema.fields import Json

commands = ResourceCommands(QUEUE_TRIGGER, flags.TRIGGER_NAMESPACE)

_TOPIC = Flag("topic", "The topic, queue, list, subject or stream to read", required=True)
_SETTINGS = (
    Flag("mqtkind", "Who runs the consumers on a cluster", values.choice("keda", "fission"), default="keda"),
    Flag("resptopic", "Where the function's responses go"),
    Flag("errortopic", "Where a message goes once its tries are used up. With none it is kept, and tried again"),
    Flag("maxretries", "Tries after the first", values.whole(0, 1000), default="0"),
    Flag("contenttype/-c", "The Content-Type of each call", default="application/json"),
    Flag("pollinginterval", "Seconds between KEDA's polls of the queue", values.whole(1), default="30"),
    Flag("cooldownperiod", "Seconds without messages before the last consumer stops", values.whole(0), default="300"),
    Flag("minreplicacount", "The fewest consumer pods", values.whole(0), default="0"),
    Flag("maxreplicacount", "The most consumer pods", values.whole(1), default="100"),
    Flag("metadata", "KEY=VALUE for the broker's client and its scaler. KEY= removes it", values.pair, repeat=True),
    Flag("secret", "A Secret with more such parameters. Passwords, tokens and keys must be there"),
    flags.MODE,
    *flags.WAIT,
)
_FIELDS = {
    "topic": "topic",
    "mqtype": "messageQueueType",
    "mqtkind": "mqtkind",
    "resptopic": "respTopic",
    "errortopic": "errorTopic",
    "maxretries": "maxRetries",
    "contenttype": "contentType",
    "pollinginterval": "pollingInterval",
    "cooldownperiod": "cooldownPeriod",
    "minreplicacount": "minReplicaCount",
    "maxreplicacount": "maxReplicaCount",
    "secret": "secret",
}


@commands.add(
    "create",
    "Call a function for each message on a topic.",
    flags.OPTIONAL_NAME,
    flags.FUNCTION,
    *versioning.TRIGGER_FLAGS,
    _TOPIC,
    Flag("mqtype", "The broker", later.choice(*KEDA_QUEUE_TYPES), default="kafka"),
    *_SETTINGS,
    *flags.SPEC,
    example="fissile mqt create --name jobs --function work --mqtype redis --topic jobs --errortopic failed \\\n"
    "  --metadata address=127.0.0.1:6379",
)
def create(call: Invocation) -> None:
    raw = writing.draft(call, QUEUE_TRIGGER, {})
    _edit(call, raw, creating=True)
    writing.check_functions(call, [call["function"]])
    if writing.create(call, raw):
        writing.wait_for_trigger(call, QUEUE_TRIGGER, raw["metadata"]["name"])


@commands.add_update(
    flags.FUNCTION,
    *versioning.TRIGGER_FLAGS,
    _TOPIC,
    *_SETTINGS,
    example="fissile mqt update --name jobs --maxretries 3 --metadata concurrent=50",
)
def update(call: Invocation) -> None:
    writing.update(call, QUEUE_TRIGGER, lambda raw: _edit(call, raw, creating=False))
    if "function" in call:
        writing.check_functions(call, [call["function"]])
    writing.wait_for_trigger(call, QUEUE_TRIGGER, call["name"])


commands.add_all()


def _edit(call: Invocation, raw: Json, *, creating: bool) -> None:
    spec = raw["spec"]
    before = spec.get("functionref")
    if "function" in call:
        spec["functionref"] = manifests.function_ref(call["function"])
    versioning.edit_reference(call, spec, before)
    edits.copy_flags(call, spec, _FIELDS, creating=creating)
    edits.set_mode(call, raw)
    for key, value in call["metadata"]:
        edits.put(edits.part(spec, "metadata"), key, value)
    if spec["topic"] in (spec.get("respTopic"), spec.get("errorTopic")):
        raise UserError("A trigger would read its own output.", "Give --resptopic and --errortopic other than --topic.")
    if (spec.get("minReplicaCount") or 0) > (spec.get("maxReplicaCount") or 100):
        raise UserError("--minreplicacount is above --maxreplicacount.", "Lower the one or raise the other.")
