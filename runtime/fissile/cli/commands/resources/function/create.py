"""The `fn` commands that create or update a Function, from code or from an image."""

import uuid
from pathlib import Path

from fissile.base.errors import UserError
from fissile.cli.commands.resources.function import settings
from fissile.cli.common import edits, tools, versioning, writing
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.command import Commands, Flag, Invocation
from fissile.client import manifests
from fissile.client.api import view
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.model.resources.function import APP_SLOTS, utilization
from fissile.model.schema.fields import Json

commands = Commands(flags.FUNCTION_NAMESPACE)

_SETTINGS = (
    *flags.VARIABLES,
    *settings.INPUTS,
    Flag("fntimeout/ft", "Seconds that a call may take", values.whole(1), default="60"),
    *settings.STREAMING,
    Flag("idletimeout", "Seconds before an idle worker stops", values.whole(0), default="120"),
    *flags.RESOURCES,
    Flag("minscale", "The fewest workers. Not for poolmgr", values.whole(0), default="1"),
    Flag("maxscale", "The most workers, otherwise --minscale. Not for poolmgr", values.whole(1)),
    Flag("targetcpu", "The CPU use, in percent, to scale at. Not for poolmgr", values.whole(1, 100)),
    *flags.ASYNC,
    *settings.TOPICS,
    Flag("state", "Give it the variables of Fission's state clients. The SDK needs none", values.switch),
    Flag("state-keyspace", "The keyspace of its state, which others may share. Otherwise its name"),
    Flag("state-max-keys", "The most keys. 0 is 10,000", values.whole(0)),
    Flag("state-max-value-bytes", "The largest value. 0 is 256 KiB", values.whole(0)),
    Flag("state-ttl", "How long a key lasts after a write. 0 is for ever", values.duration),
    Flag(
        "state-sticky-source", "Where the key is that picks a call's worker", values.choice("header", "queryparam", "")
    ),
    Flag("state-sticky-name", "That header or parameter"),
    *versioning.FLAGS,
    *tools.FLAGS,
    *flags.META,
    *flags.WAIT,
)
_CODE_FLAGS = (
    Flag("env", "The Environment. A built-in one such as python is created if it is missing", values.label),
    *flags.ARCHIVES,
    Flag("entrypoint/entry", "Where the handler is, such as app.main"),
    Flag("style", "How the code is called", values.choice("handler", "app", "lambda", "lambda-v1"), default="handler"),
    Flag("command", "A shell command that starts a server on $PORT, in place of an entry point"),
    Flag("pkgname/pkg", "A Package that exists, instead of new code", values.label),
    Flag("executortype", "poolmgr or newdeploy", values.choice("poolmgr", "newdeploy"), default="poolmgr"),
    Flag("specializationtimeout/st", "Seconds that loading may take", values.whole(120), default="120"),
    Flag("concurrency/con", "The most workers, for poolmgr", values.whole(0), default="500"),
    Flag(
        "requestsperpod/rpp",
        f"Calls at once on one worker, for poolmgr. {APP_SLOTS} for an app",
        values.whole(0),
        default="1",
    ),
    Flag("onceonly/yolo", "A fresh worker for every call, for poolmgr", values.switch),
    Flag("retainpods", "Workers to keep when idle, for poolmgr", values.whole(0), default="0"),
    *flags.PROVISIONED,
    *_SETTINGS,
    flags.ENVIRONMENT_NAMESPACE,
)
_IMAGE = Flag("image", "An image that serves HTTP", required=True)
_CONTAINER_FLAGS = (
    Flag("port", "The port that it listens on", values.whole(1, 65535), default="8888"),
    Flag("command", "Instead of the image's entry point. It is split as a shell would", values.words),
    Flag("args", "Instead of the image's arguments. They are split as a shell would", values.words),
    Flag("graceperiod/period", "Seconds that a stopping worker may take", values.whole(0), default="360"),
    Flag("imagepullsecret", "The Secret for pulling the image"),
    *_SETTINGS,
)

_FIELDS = {
    "fntimeout": "functionTimeout",
    "idletimeout": "idletimeout",
    "concurrency": "concurrency",
    "requestsperpod": "requestsPerPod",
    "onceonly": "onceOnly",
    "retainpods": "retainPods",
}
# What `deploy` may no longer guess once a flag has set it.
_DECLARING = {"env": "environment", "entrypoint": "entrypoint", "sourcearchive": "build", "deployarchive": "build"}
_DECLARING |= {"style": "style", "command": "command"}


@commands.add(
    "create",
    "Create a Function, and wait until its code has loaded.",
    flags.NEW_NAME,
    *_CODE_FLAGS,
    *flags.ROUTE,
    *flags.SPEC,
    example="fissile fn create --name hi --env python --code hi.py --url /hi\n"
    "fissile fn create --name shop --env python --code shop --entry app.main --prefix /shop --env-var MODE=test",
)
def create(call: Invocation) -> None:
    from fissile.cli.common import code
    from fissile.client.deploy import apply

    name, namespace = call["name"], writing.namespace(call)
    api = None if writing.offline(call) else call.api
    if api and api.find(FUNCTION, namespace, name):
        raise UserError(f"Function {name!r} already exists.", "Use `fissile fn update`, or another --name.")
    package = call["pkgname"] or f"{name[:26].rstrip('-')}-{uuid.uuid4()}"
    environment = _environment_of_package(call) if call["pkgname"] else call["env"]
    if not environment:
        raise UserError("Name the Environment with --env, such as --env python.")
    function = writing.draft(call, FUNCTION, manifests.function(namespace, environment, package, call["entrypoint"]))
    _edit_settings(call, function, creating=True)
    _edit_start(call, function["spec"])
    # The platform would take a default that is written down for the user's choice.
    for flag in ("requestsperpod", "idletimeout"):
        if flag not in call:
            del function["spec"][_FIELDS[flag]]
    writing.check(function)
    routes = []
    if call["url"] or call["prefix"]:
        spec = manifests.route(name, call["url"] or "", call["prefix"] or "", call["method"])
        routes.append(HTTP_TRIGGER.manifest(namespace, str(uuid.uuid4()), spec=spec))
        if api and _has_route(call, routes[0]):
            routes = []
        else:
            apply.check_route(api, routes[0])
    objects = [] if call["pkgname"] else code.new_package(call, package, environment)
    code.ensure_environment(call, environment)
    if not writing.create(call, *objects, function, *routes):
        return
    writing.wait_for_function(call, name)
    for route in routes:
        writing.wait_for_trigger(call, HTTP_TRIGGER, route["metadata"]["name"])
    _announce_tool(call)


@commands.add(
    "update",
    "Change what the flags name, and wait until it has loaded. If it cannot load, the old version keeps serving.",
    flags.NAME,
    *_CODE_FLAGS,
    Flag("force/-f", "Change the Package even if other Functions use it", values.switch),
    flags.SAVE_SPEC,
    example="fissile fn update --name hi --code hi.py\nfissile fn update --name hi --env-var MODE=live --ft 10",
)
def update(call: Invocation) -> None:
    from fissile.cli.common import code
    from fissile.client.deploy import apply, guesses, packages

    def edit_code_function(raw: Json) -> None:
        if view(FUNCTION, raw).spec.executor == "container":
            raise UserError(f"Function {call['name']!r} is a container.", "Use `fissile fn update-container`.")
        _edit_settings(call, raw, creating=False)
        if "entrypoint" in call:
            edits.put(raw["spec"]["package"], "functionName", call["entrypoint"])
        _edit_start(call, raw["spec"])

    changes_package = code.given(call) or "env" in call or "pkgname" in call
    if call["spec"]:
        if changes_package:
            raise UserError("With --spec this changes settings only.", "For the code, edit the Package in `specs`.")
        writing.update_spec(call, FUNCTION, edit_code_function)
        return
    live = call.api.get(FUNCTION, call.namespace, call["name"])
    deployed = guesses.read_live(call.api, live)
    is_local = bool(call["code"]) and Path(call["code"]).exists()
    build = deployed.declared.build if is_local and deployed.guessed is not None else None
    # A dry run, so that a bad flag is refused before the Package changes.
    edit_code_function(live)
    edits.set_metadata(call, live)
    apply.check(live)
    package = None
    if changes_package:
        package_name = call["pkgname"] or view(FUNCTION, live).spec.package.ref.name
        package = code.update_package(call, package_name, call["name"], build)

    def edit(raw: Json) -> None:
        edit_code_function(raw)
        if package:
            packages.point_at(raw, package)
        if package and is_local and build is None:
            guesses.guess_again(raw, build=not view(PACKAGE, package).spec.source.empty)
        guesses.declare(raw, [field for flag, field in _DECLARING.items() if flag in call])

    writing.update(call, FUNCTION, edit)
    writing.wait_for_function(call, call["name"])
    _announce_tool(call)


@commands.add(
    "run-container/runc",
    "Create a Function from an image that serves HTTP.",
    flags.NEW_NAME,
    _IMAGE,
    *_CONTAINER_FLAGS,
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
    _edit_container(call, raw, creating=True)
    if writing.create(call, raw):
        writing.wait_for_function(call, call["name"])
        _announce_tool(call)


@commands.add(
    "update-container/updatec",
    "Change what the flags name in a container Function.",
    flags.NAME,
    _IMAGE.optional(),
    *_CONTAINER_FLAGS,
    flags.SAVE_SPEC,
)
def update_container(call: Invocation) -> None:
    def edit(raw: Json) -> None:
        function = view(FUNCTION, raw).spec
        if function.executor != "container" or not function.podspec.get("containers"):
            raise UserError(f"Function {call['name']!r} is not a container.", "Use `fissile fn update`.")
        _edit_container(call, raw, creating=False)

    if call["spec"]:
        writing.update_spec(call, FUNCTION, edit)
    else:
        writing.update(call, FUNCTION, edit)
        writing.wait_for_function(call, call["name"])
        _announce_tool(call)


def _announce_tool(call: Invocation) -> None:
    if tools.settings(call):
        tools.announce(call, call["name"])


def _environment_of_package(call: Invocation) -> str:
    from fissile.cli.common import code

    if code.given(call):
        raise UserError("--pkg names code that exists already.", "Leave out either it or the other code flags.")
    if writing.offline(call):
        from fissile.cli.specs import saving

        package = saving.find(PACKAGE, call["pkgname"]).raw
    else:
        package = call.api.get(PACKAGE, call.namespace, call["pkgname"])
    environment = view(PACKAGE, package).spec.environment.name
    if call["env"] not in (None, environment):
        output.warn(f"Package {call['pkgname']!r} is for Environment {environment!r}, so --env is not used.")
    return environment


def _has_route(call: Invocation, wanted: Json) -> bool:
    """`fn delete` leaves routes, so the same `fn create` again finds its own route in place."""
    spec = view(HTTP_TRIGGER, wanted).spec
    return any(view(HTTP_TRIGGER, raw).spec == spec for raw in call.api.list(HTTP_TRIGGER, call.namespace))


def _edit_start(call: Invocation, spec: Json) -> None:
    """A command and an entry point are two answers to one question, so each drops the other."""
    is_other_style = "style" in call and call["style"] != "app"
    if call["command"] and (call["entrypoint"] or is_other_style):
        raise UserError(
            "--command starts a server, which has no entry point and is an app.", "Leave out the other flag."
        )
    if "style" in call:
        edits.put(spec, "style", "" if call["style"] == "handler" else call["style"])
    if call["command"]:
        spec |= {"command": call["command"], "style": "app"}
        spec["package"].pop("functionName", None)
    elif "command" in call or call["entrypoint"] or is_other_style:
        spec.pop("command", None)


def _edit_container(call: Invocation, raw: Json, *, creating: bool) -> None:
    _edit_settings(call, raw, creating=creating)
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


def _edit_settings(call: Invocation, raw: Json, *, creating: bool) -> None:
    spec, namespace = raw["spec"], raw["metadata"]["namespace"]
    edits.copy_flags(call, spec, _FIELDS, creating=creating)
    edits.set_resources(call, spec)
    edits.set_variables(call, spec)
    settings.set_sources(call, spec)
    settings.set_files(call, spec, namespace)
    settings.set_streaming(call, spec)
    strategy = edits.part(spec, "InvokeStrategy", "ExecutionStrategy")
    fields = {"executortype": "ExecutorType", "specializationtimeout": "SpecializationTimeout"}
    edits.copy_flags(call, strategy, fields, creating=creating)
    _edit_scale(call, strategy)
    edits.set_provisioned(call, spec)
    settings.clear_topics(call, spec)
    edits.set_async(call, spec)
    edits.set_state(call, spec)
    versioning.edit(call, spec)
    tools.set_tool(call, spec)


def _edit_scale(call: Invocation, strategy: Json) -> None:
    if strategy.get("ExecutorType") in (None, "", "poolmgr"):
        if given := [f"--{flag}" for flag in ("minscale", "maxscale", "targetcpu") if flag in call]:
            raise UserError(f"poolmgr takes no {given[0]}.", "Use --concurrency, or --executortype newdeploy.")
        if "executortype" in call:
            for field in ("MinScale", "MaxScale", "TargetCPUPercent", "hpaMetrics", "hpaBehavior"):
                strategy.pop(field, None)
        return
    unscaled = not strategy.get("MaxScale")
    if "minscale" in call or unscaled:
        strategy["MinScale"] = call["minscale"]
    if "maxscale" in call or unscaled:
        strategy["MaxScale"] = call["maxscale"] or max(strategy["MinScale"], 1)
    if strategy.get("MinScale", 0) > strategy["MaxScale"]:
        raise UserError(f"--minscale {strategy['MinScale']} is over --maxscale {strategy['MaxScale']}.", "Change one.")
    if "targetcpu" in call:
        others = [one for one in strategy.get("hpaMetrics") or [] if one.get("resource", {}).get("name") != "cpu"]
        strategy["hpaMetrics"] = [*others, utilization("cpu", call["targetcpu"])]
        strategy.pop("TargetCPUPercent", None)
