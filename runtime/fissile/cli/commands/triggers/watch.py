"""`fissile watch`."""

from fissile.cli.common import edits, versioning, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client import manifests
from fissile.model.kinds import WATCH_TRIGGER
from fissile.model.resources.watchtrigger import WATCHED_TYPES

commands = ResourceCommands(WATCH_TRIGGER, flags.TRIGGER_NAMESPACE)


@commands.add(
    "create",
    "Call a function when objects in its namespace change.",
    flags.OPTIONAL_NAME,
    flags.FUNCTION,
    *versioning.TRIGGER_FLAGS,
    Flag("type", "What to watch", values.choice(*map(str.lower, WATCHED_TYPES)), default="pod"),
    Flag("selector/-l", "a=b,c=d. Only objects that have these labels", values.pairs),
    flags.RETRIES,
    flags.MODE,
    *flags.WAIT,
    *flags.SPEC,
    example="fissile watch create --name backups --function notify --type job --selector app=backup",
)
def create(call: Invocation) -> None:
    spec = {"type": call["type"], "functionref": manifests.function_ref(call["function"])}
    versioning.edit_reference(call, spec, None)
    raw = writing.draft(call, WATCH_TRIGGER, spec | ({"labelselector": call["selector"]} if call["selector"] else {}))
    raw["spec"]["namespace"] = raw["metadata"]["namespace"]
    edits.set_retries(call, raw)
    edits.set_mode(call, raw)
    writing.check_functions(call, [call["function"]])
    if writing.create(call, raw):
        writing.wait_for_trigger(call, WATCH_TRIGGER, raw["metadata"]["name"])


commands.add_get()
commands.add_list()
commands.add_delete(Flag("function", "Ignored, as in Fission"), noun="watch")
commands.add_wait()
