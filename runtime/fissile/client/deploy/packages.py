"""Package updates, with the rebuild and the Function updates that follow."""

from fissile.client.api import Api, view
from fissile.model import builds
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from fissile.model.resources.environment import Environment
from fissile.model.resources.package import Package, PackageSpec
from fissile.model.schema.fields import Json


def build_inputs(spec: PackageSpec) -> object:
    return spec.environment.name, spec.source, spec.buildcmd


def update(api: Api, namespace: str, name: str, fields: Json) -> Json:
    """Sets these fields of the spec. New inputs to the build drop its old result and ask for another."""
    rebuild = False

    def edit(raw: Json) -> None:
        nonlocal rebuild
        old = view(PACKAGE, raw)
        raw["spec"] |= fields
        if "deployment" in fields and "source" not in fields:
            raw["spec"].pop("source", None)  # it is not what this code was built from
        new = view(PACKAGE, raw).spec
        stale = build_inputs(new) != build_inputs(old.spec) or old.status.build_status == "failed"
        if rebuild := stale and not new.source.empty and "deployment" not in fields:
            raw["spec"].pop("deployment", None)

    written = api.update(PACKAGE, namespace, name, edit)
    return ensure_build(api, written) if rebuild else written


def ensure_build(api: Api, written: Json) -> Json:
    """The builder manager notices a new source by itself, and would start over if it were asked as well."""
    package = view(PACKAGE, written)
    is_noticed = package.status.build.source not in ("", builds.source_digest(package.spec))
    return written if is_noticed else request_build(api, *package.key)


def with_environment(api: Api, namespace: str, name: str) -> tuple[Package, Environment | None]:
    package = view(PACKAGE, api.get(PACKAGE, namespace, name))
    return package, api.read(ENVIRONMENT, namespace, package.spec.environment.name)


def request_build(api: Api, namespace: str, name: str, *, fresh: bool = False) -> Json:
    """A `fresh` build uses no cached dependencies."""
    status = {"buildstatus": "pending", **({"build": {"fresh": True}} if fresh else {})}
    return api.patch(PACKAGE, namespace, name, {"status": status}, status=True)


def has_changed(before: Json | None, after: Json) -> bool:
    """Its resource version also moves with its status, which says nothing of the code."""
    return before is None or before["metadata"]["generation"] != after["metadata"]["generation"]


def point_at(function: Json, package: Json, *, changed: bool = True) -> None:
    """Makes a raw Function run this Package as it now is."""
    spec, metadata = function["spec"], package["metadata"]
    spec["environment"] = {**spec["environment"], "name": package["spec"]["environment"].get("name", "")}
    if changed or spec["package"].get("packageref", {}).get("name") != metadata["name"]:
        version = {"resourceversion": metadata["resourceVersion"]}
        spec["package"]["packageref"] = {"namespace": metadata["namespace"], "name": metadata["name"], **version}


def follow(api: Api, function: str, package: Json) -> None:
    api.update(FUNCTION, package["metadata"]["namespace"], function, lambda raw: point_at(raw, package))
