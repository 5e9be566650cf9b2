"""`fissile pkg`."""

from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.common import writing
from fissile.cli.common.resources import ResourceCommands
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Flag, Invocation
from fissile.client.api import view
from fissile.model.kinds import FUNCTION, PACKAGE
from fissile.model.resources.package import build_status
from fissile.model.schema.fields import Json

commands = ResourceCommands(PACKAGE, flags.PACKAGE_NAMESPACE)


@commands.add(
    "create",
    "Create a Package, which several Functions may share. Its name goes to stdout.",
    flags.OPTIONAL_NAME,
    Flag("env", "The Environment", values.label, required=True),
    *flags.ARCHIVES,
    *flags.WAIT,
    *flags.SPEC,
    flags.ENVIRONMENT_NAMESPACE,
    example="fissile pkg create --name shop --env python --deploy 'shop/*'",
)
def create(call: Invocation) -> None:
    from fissile.cli.common import code

    name = call["name"] or code.made_up_name(Path(next(iter(code.inputs(call)), "")).name)
    objects = code.new_package(call, name, call["env"])
    code.ensure_environment(call, call["env"])
    if writing.create(call, *objects):
        print(name, flush=True)
        _wait_for_build(call, name)


@commands.add(
    "update",
    "Change a Package's code, for every Function that uses it.",
    flags.NAME,
    Flag("env", "The Environment", values.label),
    Flag("force/-f", "Even if several Functions use it", values.switch),
    *flags.ARCHIVES,
    *flags.WAIT,
    flags.ENVIRONMENT_NAMESPACE,
)
def update(call: Invocation) -> None:
    from fissile.cli.common import code

    code.update_package(call, call["name"])
    _wait_until_served(call)


@commands.add("getsrc", "Download a Package's source.", flags.NAME, flags.OUTPUT_FILE)
def get_source(call: Invocation) -> None:
    download(call, call["name"], "source")


@commands.add("getdeploy", "Download a Package's runnable code.", flags.NAME, flags.OUTPUT_FILE)
def get_deployment(call: Invocation) -> None:
    download(call, call["name"], "deployment")


@commands.add("info", "Show a Package and its build log.", flags.NAME, flags.OUTPUT)
def info(call: Invocation) -> None:
    raw = call.api.get(PACKAGE, call.namespace, call["name"])
    commands.show(call, raw)
    if call["output"] not in ("json", "yaml") and (log := view(PACKAGE, raw).status.build_log):
        print(f"\nBuild log:\n{output.printable(log.rstrip())}")


@commands.add(
    "list",
    "List Packages.",
    Flag("orphan", "Only those that no Function uses", values.switch),
    Flag("status", "Only those in this state", values.choice("pending", "running", "succeeded", "failed", "none")),
    flags.ALL_NAMESPACES,
    flags.OUTPUT,
)
def list_(call: Invocation) -> None:
    found = _orphans(call) if call["orphan"] else commands.fetch(call)
    commands.show(call, [raw for raw in found if call["status"] in (None, build_status(view(PACKAGE, raw)))])


@commands.add(
    "delete",
    "Delete a Package, or all that no Function uses.",
    Flag("name", "Its name"),
    Flag("orphan", "All that no Function uses", values.switch),
    Flag("force/-f", "Even if Functions use it", values.switch),
    flags.IGNORE_NOT_FOUND,
)
def delete(call: Invocation) -> None:
    name = call["name"]
    if bool(name) == call["orphan"]:
        raise UserError("Give either --name or --orphan.")
    commands.check_unused(call)
    for to_delete in [name] if name else [raw["metadata"]["name"] for raw in _orphans(call)]:
        commands.delete(call, to_delete)


@commands.add("rebuild", "Build a Package again, with no cached dependencies.", flags.NAME, *flags.WAIT)
def rebuild(call: Invocation) -> None:
    from fissile.client.deploy.packages import request_build

    package = view(PACKAGE, call.api.get(PACKAGE, call.namespace, call["name"]))
    if package.spec.source.empty:
        raise UserError(f"Package {call['name']!r} has no source.", "Give it one with `fissile pkg update --src`.")
    request_build(call.api, call.namespace, call["name"], fresh=True)
    _wait_until_served(call)


@commands.add(
    "logs",
    "Print the log of a Package's build.",
    flags.NAME,
    Flag("follow/-f", "Until the build ends, and exit with 1 if it fails", values.switch),
)
def logs(call: Invocation) -> None:
    from fissile.client.deploy.packages import with_environment
    from fissile.client.inspect import progress, waiter
    from fissile.client.inspect.progress import BuildLogFollower

    log = BuildLogFollower(lambda line: output.line(output.printable(line)))

    def look() -> progress.Progress:
        package, environment = with_environment(call.api, call.namespace, call["name"])
        state = progress.of_build(package, environment).state if call["follow"] else "done"
        if state != "waiting" or package.status.build_status == "running":
            log.show(package)
        if state in ("blocked", "failed"):
            return progress.Progress("failed", f"The build of Package {call['name']!r} failed.")
        return progress.Progress(state)

    waiter.wait(look, "its build", float("inf"))


commands.add_wait()


def download(call: Invocation, name: str, side: str) -> None:
    from fissile.client.packaging import archives

    archive = getattr(view(PACKAGE, call.api.get(PACKAGE, call.namespace, name)).spec, side)
    if archive.empty:
        raise UserError(f"Package {name!r} has no {side} archive.", f"See `fissile pkg info --name {name}`.")
    output.write_bytes(archives.content(call.api, call.namespace, archive), call.get("output"))


def _orphans(call: Invocation) -> list[Json]:
    found = commands.fetch(call)  # first, so that a Function made meanwhile is seen
    raws = call.api.list(FUNCTION, call.listed_namespace)
    used = {(one.metadata.namespace, one.spec.package.ref.name) for one in (view(FUNCTION, raw) for raw in raws)}
    return [raw for raw in found if (raw["metadata"]["namespace"], raw["metadata"]["name"]) not in used]


def _wait_until_served(call: Invocation) -> None:
    from fissile.client.deploy.apply import functions_using

    _wait_for_build(call, call["name"])
    for function in functions_using(call.api, call.namespace, PACKAGE, call["name"]):
        writing.wait_for_function(call, function)


def _wait_for_build(call: Invocation, name: str) -> None:
    from fissile.client.inspect.waiter import wait_for_build

    if call["wait"]:
        wait_for_build(call.api, call.namespace, name, call["wait-timeout"], output.say)
