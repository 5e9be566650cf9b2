"""`fissile env`."""

from fissile.base.errors import UserError
from fissile.cli.common import edits, pods, writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client.inspect import workers
from fissile.model import names
from fissile.model.kinds import ENVIRONMENT
from fissile.model.schema.fields import Json

commands = ResourceCommands(ENVIRONMENT, flags.ENVIRONMENT_NAMESPACE)

_IMAGE = Flag("image", "The runtime's image, or builtin:python and the like", required=True)
_SETTINGS = (
    Flag("poolsize", "Warm workers to keep", values.whole(0), default="3"),
    Flag("builder", "The builder's image"),
    Flag("buildcmd", "The build command. With a builder it is `build` unless given"),
    Flag("graceperiod/period", "Seconds that a stopping worker may take", values.whole(0), default="360"),
    Flag("imagepullsecret", "The Secret for pulling the images"),
    Flag("keeparchive", "Do not unpack archives", values.switch),
    Flag("externalnetwork", "With Istio, let workers reach outside the mesh", values.switch),
    Flag("runtime-env", "KEY=VALUE for the runtime", values.pair, repeat=True),
    Flag("builder-env", "KEY=VALUE for the builder", values.pair, repeat=True),
    *flags.RESOURCES,
    *flags.META,
)
_FIELDS = {
    "version": "version",
    "poolsize": "poolsize",
    "graceperiod": "terminationGracePeriod",
    "imagepullsecret": "imagepullsecret",
    "keeparchive": "keeparchive",
    "externalnetwork": "allowAccessToExternalNetwork",
}


@commands.add(
    "create",
    "Create an Environment. The built-in ones need none: `--env python` creates its own.",
    flags.NEW_NAME,
    _IMAGE,
    Flag("version", "The interface that the image speaks", values.whole(1, 3), default="3"),
    *_SETTINGS,
    *flags.SPEC,
    example="fissile env create --name big --image builtin:python --builder builtin:python-builder --maxmemory 2048",
)
def create(call: Invocation) -> None:
    raw = writing.draft(call, ENVIRONMENT, {})
    _edit(call, raw, creating=True)
    writing.create(call, raw)


@commands.add_update(_IMAGE, *_SETTINGS, example="fissile env update --name python --poolsize 5")
def update(call: Invocation) -> None:
    writing.update(call, ENVIRONMENT, lambda raw: _edit(call, raw, creating=False))


commands.add_get()
commands.add_list()


@commands.add(
    "delete",
    "Delete an Environment that no Function uses.",
    flags.NAME,
    Flag("force/-f", "Even if Functions use it", values.switch),
    flags.IGNORE_NOT_FOUND,
)
def delete(call: Invocation) -> None:
    commands.check_unused(call)
    commands.delete(call, call["name"])


@commands.add(
    "pods/pod/po",
    "List an Environment's workers.",
    flags.NAME,
    Flag("executortype", "Only poolmgr's or newdeploy's", values.choice("poolmgr", "newdeploy", "container")),
)
def list_pods(call: Invocation) -> None:
    call.api.get(ENVIRONMENT, call.namespace, call["name"])
    labels = {names.ENVIRONMENT_NAME: names.label_value(call["name"]), names.ENVIRONMENT_NAMESPACE: call.namespace}
    if call["executortype"]:
        labels[names.EXECUTOR_TYPE] = call["executortype"]
    pods.show(workers.find(call.api, call.namespace, labels))


@commands.add(
    "impact",
    "List the Functions of an Environment, and whether each alias has its present runtime.",
    flags.NAME,
    flags.OUTPUT,
)
def impact(call: Invocation) -> None:
    from fissile.client import releases
    from fissile.client.deploy.apply import functions_using
    from fissile.model.resources.alias import ENV_DRIFT, described

    call.api.get(ENVIRONMENT, call.namespace, call["name"])
    aliases, rows = releases.aliases_in(call.api, call.namespace), list[Json]()
    for function in sorted(functions_using(call.api, call.namespace, ENVIRONMENT, call["name"])):
        own = [(one, one.status.condition(ENV_DRIFT)) for one in aliases if one.spec.function_name == function]
        rows += [
            {
                "function": function,
                "alias": one.alias,
                "version": described(one.shares),
                "drift": bool(drift and drift.status == "True"),
            }
            for one, drift in own
        ] or [{"function": function, "alias": "", "version": "", "drift": False}]
    if call["output"] in ("json", "yaml"):
        output.document(rows, call["output"])
    else:
        output.table(("FUNCTION", "ALIAS", "VERSION", "DRIFT"), (list(row.values()) for row in rows))


commands.add_wait()


def _edit(call: Invocation, raw: Json, *, creating: bool) -> None:
    spec = raw["spec"]
    edits.copy_flags(call, spec, _FIELDS, creating=creating)
    edits.copy_flags(call, edits.part(spec, "runtime"), {"image": "image"}, creating=creating)
    edits.set_resources(call, spec)
    if "builder" in call or "buildcmd" in call:
        builder = edits.part(spec, "builder")
        edits.copy_flags(call, builder, {"builder": "image", "buildcmd": "command"}, creating=creating)
        if builder.get("image") and not builder.get("command"):
            builder["command"] = "build"
    if call["builder"] and spec["version"] < 2:
        raise UserError("An Environment of version 1 has no builder.", "Create one with --version 2 or 3.")
    if "poolsize" in call and spec["version"] < 3:
        output.warn("An Environment below version 3 always keeps 3 warm workers.")
    for side, container in (("runtime", raw["metadata"]["name"]), ("builder", "builder")):
        if given := call[f"{side}-env"]:
            variables = [{"name": name, "value": value} for name, value in dict(given).items()]
            edits.part(spec, side, "container").setdefault("name", container)
            spec[side]["container"]["env"] = variables
