"""Deploys a project as a Function and its Package, in idempotent steps."""

from collections.abc import Callable, Collection
from pathlib import Path

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api, view
from fissile.client.deploy import apply, packages, packing
from fissile.client.deploy.projects import Project
from fissile.client.packaging import archives
from fissile.model.kinds import FUNCTION, PACKAGE
from fissile.model.schema.fields import Json

Edit = Callable[[Json], None]  # changes a raw Function in place
Report = Callable[[str], None]


def ignore(_: object) -> None: ...


def put_function(
    api: Api,
    namespace: str,
    name: str,
    project: Project,
    edit: Edit,
    report: Report = ignore,
    private: Collection[Path] = (),
) -> Json:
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
    package, changed = put_package(api, namespace, package_name, project, report, private)

    def write(raw: Json) -> None:
        edit(raw)
        set_code(raw, package, project, changed=changed)

    if function:
        return api.update(FUNCTION, namespace, name, write)
    write(draft)
    return api.create(FUNCTION, draft)


def put_package(
    api: Api, namespace: str, name: str, project: Project, report: Report, private: Collection[Path]
) -> tuple[Json, bool]:
    """Gives the Package, and whether it has changed. The files in `private` are left out."""
    apply.check_environment(api, namespace, project.environment)
    if (packed := packing.pack(project, private)).note:
        report(packed.note)
    spec = {
        "environment": manifests.reference(namespace, project.environment),
        "source" if project.needs_build else "deployment": archives.store(api, namespace, packed),
    }
    apply.ensure_environment(api, namespace, project.environment)
    if before := api.find(PACKAGE, namespace, name):
        package = packages.update(api, namespace, name, spec)
    else:
        package = api.create(PACKAGE, PACKAGE.manifest(namespace, name, spec=spec))
    return package, packages.has_changed(before, package)


def set_code(function: Json, package: Json, project: Project, *, changed: bool) -> None:
    packages.point_at(function, package, changed=changed)
    function["spec"]["package"].pop("functionName", None)
    function["spec"]["package"] |= {"functionName": project.entrypoint} if project.entrypoint else {}
    for field, value in (("style", project.style), ("command", project.command)):
        function["spec"].pop(field, None)
        function["spec"] |= {field: value} if value else {}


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
