"""`fn create` and `fn update`."""

import uuid

from fissile.base.errors import UserError
from fissile.cli.commands.resources.function import settings
from fissile.cli.common import edits, writing
from fissile.cli.framework import flags, output, values
from fissile.cli.framework.grammar import Commands, Flag
from fissile.cli.framework.invocation import Invocation
from fissile.client import manifests
from fissile.client.api import view
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.model.schema.fields import Json

commands = Commands(flags.FUNCTION_NAMESPACE)

_FLAGS = (
    Flag("env", "The Environment. A built-in one such as python is created if it is missing", values.label),
    *flags.ARCHIVES,
    Flag("entrypoint/entry", "Where the handler is, such as app.main"),
    Flag("pkgname/pkg", "A Package that exists, instead of new code", values.label),
    Flag("executortype", "poolmgr or newdeploy", values.choice("poolmgr", "newdeploy"), default="poolmgr"),
    Flag("specializationtimeout/st", "Seconds that loading may take", values.whole(120), default="120"),
    Flag("concurrency/con", "The most workers, for poolmgr", values.whole(0), default="500"),
    Flag("requestsperpod/rpp", "Calls at once on one worker, for poolmgr", values.whole(0), default="1"),
    Flag("onceonly/yolo", "A fresh worker for every call, for poolmgr", values.switch),
    Flag("retainpods", "Workers to keep when idle, for poolmgr", values.whole(0), default="0"),
    *settings.FLAGS,
    flags.ENVIRONMENT_NAMESPACE,
)

# What `deploy` may no longer guess once a flag has set it.
_DECLARING = {"env": "environment", "entrypoint": "entrypoint", "sourcearchive": "build", "deployarchive": "build"}


@commands.add(
    "create",
    "Create a Function, and wait until its code has loaded.",
    flags.NEW_NAME,
    *_FLAGS,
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
    settings.edit(call, function, creating=True)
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


@commands.add(
    "update",
    "Change what the flags name, and wait until it has loaded. If it cannot load, the old version keeps serving.",
    flags.NAME,
    *_FLAGS,
    Flag("force/-f", "Change the Package even if other Functions use it", values.switch),
    flags.SAVE_SPEC,
    example="fissile fn update --name hi --code hi.py\nfissile fn update --name hi --env-var MODE=live --ft 10",
)
def update(call: Invocation) -> None:
    from fissile.cli.common import code
    from fissile.client.deploy import apply, guesses, packages

    def edit_settings(raw: Json) -> None:
        if view(FUNCTION, raw).spec.executor == "container":
            raise UserError(f"Function {call['name']!r} is a container.", "Use `fissile fn update-container`.")
        settings.edit(call, raw, creating=False)
        if "entrypoint" in call:
            edits.put(raw["spec"]["package"], "functionName", call["entrypoint"])

    if call["spec"]:
        if code.given(call) or "env" in call or "pkgname" in call:
            raise UserError("With --spec this changes settings only.", "For the code, edit the Package in `specs`.")
        writing.update_spec(call, FUNCTION, edit_settings)
        return
    live = call.api.get(FUNCTION, call.namespace, call["name"])
    # A trial, so that a bad flag is refused before the Package changes.
    edit_settings(live)
    edits.set_metadata(call, live)
    apply.check(live)
    package = None
    if code.given(call) or "env" in call or "pkgname" in call:
        package = code.update_package(call, call["pkgname"] or view(FUNCTION, live).spec.package.ref.name, call["name"])

    def edit(raw: Json) -> None:
        edit_settings(raw)
        if package:
            packages.point_at(raw, package)
        guesses.declare(raw, [field for flag, field in _DECLARING.items() if flag in call])

    writing.update(call, FUNCTION, edit)
    writing.wait_for_function(call, call["name"])


def _environment_of_package(call: Invocation) -> str:
    from fissile.cli.common import code

    if code.given(call):
        raise UserError("--pkg names code that exists already.", "Leave out either it or the other code flags.")
    if writing.offline(call):
        from fissile.cli.specs.saving import find_saved

        package = find_saved(PACKAGE, call["pkgname"])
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
