"""`fn run-container` and `fn update-container`: functions that are an image of their own."""

from fissile.base.errors import UserError
from fissile.cli.commands.resources.function import settings
from fissile.cli.common import edits, writing
from fissile.cli.framework import flags, values
from fissile.cli.framework.grammar import Commands, Flag
from fissile.cli.framework.invocation import Invocation
from fissile.client import manifests
from fissile.client.api import view
from fissile.model.kinds import FUNCTION
from fissile.model.schema.fields import Json

commands = Commands(flags.FUNCTION_NAMESPACE)

_IMAGE = "An image that serves HTTP"
_FLAGS = (
    Flag("port", "The port that it listens on", values.whole(1, 65535), default="8888"),
    Flag("command", "Instead of the image's entry point. It is split as a shell would", values.words),
    Flag("args", "Instead of the image's arguments. They are split as a shell would", values.words),
    Flag("graceperiod/period", "Seconds that a stopping worker may take", values.whole(0), default="360"),
    Flag("imagepullsecret", "The Secret for pulling the image"),
    *settings.FLAGS,
)


@commands.add(
    "run-container/runc",
    "Create a Function from an image that serves HTTP.",
    flags.NEW_NAME,
    Flag("image", _IMAGE, required=True),
    *_FLAGS,
    *flags.SPEC,
    example="fissile fn run-container --name site --image registry.example.com/site:1 --port 8080 --minscale 0",
)
def run_container(call: Invocation) -> None:
    spec = {
        "environment": {"namespace": ""},
        "package": {},
        "InvokeStrategy": {"StrategyType": "execution", "ExecutionStrategy": {"ExecutorType": "container"}},
        "podspec": {"containers": [{"name": call["name"]}]},
    }
    raw = writing.draft(call, FUNCTION, spec)
    _edit(call, raw, creating=True)
    if writing.create(call, raw):
        writing.wait_for_function(call, call["name"])


@commands.add(
    "update-container/updatec",
    "Change what the flags name in a container Function.",
    flags.NAME,
    Flag("image", _IMAGE),
    *_FLAGS,
    flags.SAVE_SPEC,
)
def update_container(call: Invocation) -> None:
    def edit(raw: Json) -> None:
        function = view(FUNCTION, raw).spec
        if function.executor != "container" or not function.podspec.get("containers"):
            raise UserError(f"Function {call['name']!r} is not a container.", "Use `fissile fn update`.")
        _edit(call, raw, creating=False)

    if call["spec"]:
        writing.update_spec(call, FUNCTION, edit)
    else:
        writing.update(call, FUNCTION, edit)
        writing.wait_for_function(call, call["name"])


def _edit(call: Invocation, raw: Json, *, creating: bool) -> None:
    settings.edit(call, raw, creating=creating)
    pod = raw["spec"]["podspec"]
    container = next((one for one in pod["containers"] if one["name"] == call["name"]), pod["containers"][0])
    edits.copy_flags(call, pod, {"graceperiod": "terminationGracePeriodSeconds"}, creating=creating)
    for field in ("image", "command", "args"):
        if field in call:
            edits.put(container, field, call[field])
    if "imagepullsecret" in call:
        edits.put(pod, "imagePullSecrets", call["imagepullsecret"] and [{"name": call["imagepullsecret"]}])
    if "port" in call or creating:
        first, *others = container.get("ports") or [{"name": manifests.CONTAINER_PORT_NAME}]
        container["ports"] = [{**first, "containerPort": call["port"]}, *others]
