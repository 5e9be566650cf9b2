"""Deploys a project as a Function with a route, in idempotent steps."""

from collections.abc import Callable
from typing import NamedTuple

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api, view
from fissile.client.deploy import apply, packages
from fissile.client.deploy.projects import Project
from fissile.client.packaging import archives
from fissile.client.packaging.packing import pack_project
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.model.schema.fields import Json

Edit = Callable[[Json], None]  # changes a raw Function in place
Report = Callable[[str], None]


class Route(NamedTuple):
    trigger: Json  # as it will be
    exists: bool
    fields: Json


def ignore(_: object) -> None: ...


def deploy(api: Api, namespace: str, name: str, project: Project, edit: Edit = ignore) -> Json:
    """For a caller that needs a route, whatever the function was before. Gives that, and does not wait."""
    route = plan_route(api, namespace, name, {}, create=True)
    assert route
    put_function(api, namespace, name, project, edit)
    return put_route(api, route)


def put_function(api: Api, namespace: str, name: str, project: Project, edit: Edit, report: Report = ignore) -> Json:
    """Sets its code, environment and entry point. All else that it has stays."""
    function = api.find(FUNCTION, namespace, name)
    package_name = _own_package(api, namespace, name, function)
    draft = function or FUNCTION.manifest(
        namespace, name, spec=manifests.function(namespace, project.environment, package_name)
    )
    edit(draft)
    apply.check(draft)
    if function is None and (left := api.find(PACKAGE, namespace, package_name)) and left["spec"].get("buildcmd"):
        api.update(PACKAGE, namespace, package_name, lambda raw: raw["spec"].pop("buildcmd", None))  # a leftover
    package, changed = put_package(api, namespace, package_name, project, report)

    def write(raw: Json) -> None:
        edit(raw)
        set_code(raw, package, project, changed=changed)

    if function:
        return api.update(FUNCTION, namespace, name, write)
    write(draft)
    return api.create(FUNCTION, draft)


def put_package(api: Api, namespace: str, name: str, project: Project, report: Report) -> tuple[Json, bool]:
    """Gives the Package, and whether it has changed."""
    apply.check_environment(api, namespace, project.environment)
    if (packed := pack_project(project.path)).note:
        report(packed.note)
    fields = {
        "environment": manifests.reference(namespace, project.environment),
        "source" if project.needs_build else "deployment": archives.store(api, namespace, packed),
    }
    apply.ensure_environment(api, namespace, project.environment)
    if before := api.find(PACKAGE, namespace, name):
        package = packages.update(api, namespace, name, fields)
    else:
        package = api.create(PACKAGE, PACKAGE.manifest(namespace, name, spec=fields))
    return package, packages.has_changed(before, package)


def set_code(function: Json, package: Json, project: Project, *, changed: bool) -> None:
    packages.point_at(function, package, changed=changed)
    function["spec"]["package"].pop("functionName", None)
    function["spec"]["package"] |= {"functionName": project.entrypoint} if project.entrypoint else {}
    for field, value in (("style", project.style), ("command", project.command)):
        function["spec"].pop(field, None)
        function["spec"] |= {field: value} if value else {}


def plan_route(api: Api, namespace: str, name: str, fields: Json, *, create: bool) -> Route | None:
    """`fields` are to be set on the function's route. If it has none, `create` gives it every path under `/NAME`."""
    own = {raw["metadata"]["name"]: raw for raw in apply.routes_to(api, namespace, name)}
    path = manifests.path_of(fields)
    at_path = [raw for raw in own.values() if path and manifests.path_of(raw["spec"]) == path]
    live = own.get(name) or next(iter(at_path or own.values()), None)
    if at_path and live not in at_path:
        live = at_path[0]
    elif fields and not at_path and name not in own and len(own) > 1:
        raise UserError(
            f"Function {name!r} has the routes {', '.join(own)}.", "Change one with `fissile route update`."
        )
    if live is None and not create:
        return None
    if live is None and api.find(HTTP_TRIGGER, namespace, name):
        raise UserError(f"Route {name!r} leads to another function.", "Choose another name, or delete that route.")
    everything = manifests.route(name, prefix=name, methods=manifests.USUAL_METHODS)
    trigger = live or HTTP_TRIGGER.manifest(namespace, name, spec=everything)
    trigger["spec"] |= fields
    if fields or live is None:
        apply.check_route(api, trigger)
    return Route(trigger, live is not None, fields)


def put_route(api: Api, route: Route) -> Json:
    if not route.exists:
        return api.create(HTTP_TRIGGER, route.trigger)
    metadata = route.trigger["metadata"]
    return api.update(
        HTTP_TRIGGER, metadata["namespace"], metadata["name"], lambda raw: raw["spec"].update(route.fields)
    )


def _own_package(api: Api, namespace: str, name: str, function: Json | None) -> str:
    """A Package that no other function uses: the one that it has, if possible."""
    spec = view(FUNCTION, function).spec if function else None
    if spec and spec.executor == "container":
        raise UserError(f"Function {name!r} is a container.", "Choose another name, or delete it first.")
    for candidate in (spec.package.ref.name if spec else "", manifests.package_name(name)):
        if candidate and set(apply.functions_using(api, namespace, PACKAGE, candidate)) <= {name}:
            return candidate
    raise UserError(
        f"Other functions use the Package of {name!r}.", "Use `fissile pkg update --force`, or another name."
    )
