"""Deploys an Fn project as the resources that Fn's API would show, with a Package in place of an image."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.deploy import apply, origins
from fissile.client.deploy.projects import Project
from fissile.client.deploy.steps import Edit, Report, ignore, put_package, set_code
from fissile.model.fn import INVOKE_PREFIX, stored
from fissile.model.fn.objects import App, Fn, Trigger
from fissile.model.fn.stored import KINDS, F
from fissile.model.kinds import CONFIG_MAP, FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.model.schema.fields import Json


class FdkProject(NamedTuple):
    code: Project
    app: App
    fn: Fn
    triggers: list[Trigger]


class Deployed(NamedTuple):
    function: str
    routes: list[str]
    paths: list[str]  # those of its triggers, and last its own


def function_name(api: Api, namespace: str, app: App, fn: Fn) -> str:
    """That of the Function that it has, or will have."""
    live_app = _find(api, namespace, App, app.name)
    if live_app and (live := _find(api, namespace, Fn, fn.name, live_app[0].id)):
        return str(live[1]["metadata"]["name"])
    for name in stored.function_names(app, fn):
        if api.find(FUNCTION, namespace, name) is None:
            return name
    raise UserError(f"Another Function is named {name!r}.", "Delete it, or rename this one in func.yaml.")


def deploy(
    api: Api,
    namespace: str,
    project: FdkProject,
    edit: Edit = ignore,
    report: Report = ignore,
    *,
    keep_variables: bool = False,
    private: Collection[Path] = (),
) -> Deployed:
    """Merges as Fn's API does, so it deletes nothing. Does not wait.

    With `keep_variables`, one that was set over the files' config stays so until its value there changes.
    """
    name = function_name(api, namespace, project.app, project.fn)
    old_app = _find(api, namespace, App, project.app.name)
    app = old_app[0].merged(project.app) if old_app else project.app.created(namespace)
    old = _find(api, namespace, Fn, project.fn.name, app.id)
    fn = old[0].merged(project.fn) if old else structs.replace(project.fn, app_id=app.id).created(namespace).within(app)
    triggers = _triggers(api, namespace, app, fn, project.triggers)
    package_name = manifests.package_name(name)
    package, changed = put_package(api, namespace, package_name, project.code, report, private)
    app_raw = _put_app(api, namespace, app, old_app, fn.id)
    before = stored.variables_of(old_app[0], old[0]) if keep_variables and old_app and old else {}

    def write(raw: Json) -> None:
        if raw["spec"].pop("podspec", None):  # it was an image until now
            raw["spec"] |= manifests.function(namespace, project.code.environment, package_name)
        _write_function(raw, app_raw, app, fn, before)
        edit(raw)
        set_code(raw, package, project.code, changed=changed)

    if old:
        function = api.update(FUNCTION, namespace, name, write)
    else:
        write(draft := FUNCTION.manifest(namespace, name, spec=manifests.function(namespace, "", package_name)))
        apply.check(draft)
        function = api.create(FUNCTION, draft)
    api.update(PACKAGE, namespace, package_name, partial(stored.set_owner, kind=FUNCTION, owner=function))
    routes = []
    for trigger, route in triggers:
        write_route = partial(stored.write_trigger, function_raw=function, app=app, trigger=trigger)
        if route:
            routes.append(api.update(HTTP_TRIGGER, namespace, route, write_route))
        else:
            routes.append(api.create(HTTP_TRIGGER, stored.new_trigger(function, app, trigger)))
    paths = [stored.url_path_of(app, trigger) for trigger, _ in triggers]
    return Deployed(name, [raw["metadata"]["name"] for raw in routes], [*paths, INVOKE_PREFIX + fn.id])


def _put_app(api: Api, namespace: str, app: App, live: tuple[App, Json] | None, skipped_id: str) -> Json:
    if live is None:
        origins.record(made := stored.new_app(namespace, app), origins.Origin())  # for `undeploy` to know it by
        return api.create(CONFIG_MAP, made)
    app_raw = api.update(CONFIG_MAP, namespace, live[1]["metadata"]["name"], partial(stored.write_app, app=app))
    for fn, raw in _all(api, namespace, Fn, app.id):
        if fn.id != skipped_id:
            inherit = partial(_write_function, app_raw=app_raw, app=app, fn=fn, before=stored.variables_of(live[0], fn))
            api.update(FUNCTION, namespace, raw["metadata"]["name"], inherit)
    return app_raw


def _write_function(raw: Json, app_raw: Json, app: App, fn: Fn, before: dict[str, str]) -> None:
    """`before` has the variables that Fn's objects gave it last time. Where those are the same, the live ones stay."""
    live = {variable["name"]: variable for variable in raw["spec"].get("env") or ()}
    stored.write_function(raw, app_raw, app, fn)
    same = {name for name, value in stored.variables_of(app, fn).items() if before.get(name) == value}
    variables = (live.get(one["name"]) if one["name"] in same else one for one in raw["spec"]["env"])
    raw["spec"]["env"] = list(filter(None, variables))


def _triggers(api: Api, namespace: str, app: App, fn: Fn, wanted: list[Trigger]) -> list[tuple[Trigger, str]]:
    """Each as it will be, with the name of its HTTPTrigger if it has one."""
    live = _all(api, namespace, Trigger, app.id)
    own = {trigger.name: (trigger, raw["metadata"]["name"]) for trigger, raw in live if trigger.fn_id == fn.id}
    found = []
    for given in wanted:
        old, route = own.get(given.name, (None, ""))
        new = old.merged(given) if old else structs.replace(given, app_id=app.id, fn_id=fn.id).created(namespace)
        found.append((new, route))
    after = {trigger.id: trigger for trigger, _ in (*live, *found)}
    for trigger, _ in found:
        trigger.check_among(after.values())
    return found


def _find(api: Api, namespace: str, type_: type[F], name: str, app_id: str = "") -> tuple[F, Json] | None:
    return next((found for found in _all(api, namespace, type_, app_id) if found[0].name == name), None)


def _all(api: Api, namespace: str, type_: type[F], app_id: str) -> list[tuple[F, Json]]:
    listed = api.list(KINDS[type_], namespace, {stored.APP_LABEL: app_id} if app_id else None)
    return [(value, raw) for raw in listed if (value := stored.read(type_, raw))]
