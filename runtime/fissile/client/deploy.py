"""A project to a Function with a route, in one step that can be repeated."""

from collections.abc import Callable

from fissile.client import apply, archives, manifests, packages
from fissile.client.api import Api, view
from fissile.client.packing import pack_project
from fissile.client.projects import Project
from fissile.model.errors import UserError
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.model.resources.fields import Json


def name_for(project: Project) -> str:
    path = project.path.resolve()
    if not (name := manifests.kubify(path.name if path.is_dir() else path.stem)):
        raise UserError(f"No name for a function can be made of {path.name!r}. Give one with --name.")
    return name


def deploy(
    api: Api,
    namespace: str,
    name: str,
    project: Project,
    route: Json | None = None,
    edit: Callable[[Json], None] = lambda function: None,
) -> Json:
    """Gives the HTTPTrigger, and does not wait. What an earlier deployment set, and this one does not, stays.

    `route` holds fields to set on the function's route. A function that has none gets every path under `/NAME`.
    `edit` changes the raw Function in place.
    """
    function = api.find(FUNCTION, namespace, name)
    package_name = _own_package(api, namespace, name, function)
    draft = function or FUNCTION.manifest(
        namespace, name, spec=manifests.function(namespace, project.environment, package_name)
    )
    edit(draft)
    apply.check(draft)
    trigger, trigger_is_live = _route(api, namespace, name, route or {})
    package, changed = put_package(api, namespace, package_name, project)

    def aim(raw: Json) -> None:
        edit(raw)
        aim_at(raw, package, project, changed=changed)

    if function:
        api.update(FUNCTION, namespace, name, aim)
    else:
        aim(draft)
        api.create(FUNCTION, draft)
    if trigger_is_live:
        return api.update(
            HTTP_TRIGGER, namespace, trigger["metadata"]["name"], lambda raw: raw["spec"].update(route or {})
        )
    return api.create(HTTP_TRIGGER, trigger)


def put_package(api: Api, namespace: str, name: str, project: Project) -> tuple[Json, bool]:
    """Gives the Package, and whether it has changed."""
    apply.check_environment(api, namespace, project.environment)
    fields = {
        "environment": manifests.reference(namespace, project.environment),
        "source" if project.needs_build else "deployment": archives.store(api, namespace, pack_project(project.path)),
    }
    apply.ensure_environment(api, namespace, project.environment)
    if before := api.find(PACKAGE, namespace, name):
        package = packages.update(api, namespace, name, fields)
    else:
        package = api.create(PACKAGE, PACKAGE.manifest(namespace, name, spec=fields))
    return package, packages.has_changed(before, package)


def aim_at(function: Json, package: Json, project: Project, *, changed: bool) -> None:
    packages.point_at(function, package, changed=changed)
    function["spec"]["package"].pop("functionName", None)
    function["spec"]["package"] |= {"functionName": project.entrypoint} if project.entrypoint else {}


def _own_package(api: Api, namespace: str, name: str, function: Json | None) -> str:
    """A Package that no other function uses: the one that it has, if possible."""
    spec = view(FUNCTION, function).spec if function else None
    if spec and spec.executor == "container":
        raise UserError(f"Function {name!r} is a container. Choose another name, or delete it first.")
    for candidate in (spec.package.ref.name if spec else "", manifests.package_name(name)):
        if candidate and set(apply.functions_using(api, namespace, PACKAGE, candidate)) <= {name}:
            return candidate
    raise UserError(f"Other functions use the Package of {name!r}. Use `fissile pkg update --force`, or another name.")


def _route(api: Api, namespace: str, name: str, fields: Json) -> tuple[Json, bool]:
    """The function's route as it will be, and whether that exists."""
    own = {raw["metadata"]["name"]: raw for raw in apply.routes_to(api, namespace, name)}
    live = own.get(name) or next(iter(own.values()), None)
    if live is None and api.find(HTTP_TRIGGER, namespace, name):
        raise UserError(f"Route {name!r} leads to another function. Choose another name, or delete that route.")
    everything = manifests.route(name, prefix=name, methods=manifests.USUAL_METHODS)
    trigger = live or HTTP_TRIGGER.manifest(namespace, name, spec=everything)
    trigger["spec"] |= fields
    if fields or live is None:
        apply.check_route(api, trigger)
    return trigger, live is not None
