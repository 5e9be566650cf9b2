"""Applying resources: writes that roll back on failure, and client-side validation."""

import copy
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from fissile.base.errors import UserError
from fissile.client import manifests
from fissile.client.api import Api, view
from fissile.kube.errors import AlreadyExists, Forbidden
from fissile.model import validation
from fissile.model.builds import SECRET_ANNOTATION, TIMEOUT_ANNOTATION
from fissile.model.builtins import LANGUAGES, VARIANTS, language_of
from fissile.model.kinds import EMBEDDED_KINDS, ENVIRONMENT, FUNCTION, HTTP_TRIGGER, PACKAGE, WATCH_TRIGGER, Kind
from fissile.model.resources.httptrigger import HTTPTrigger, method_names, route_error
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION
from fissile.model.schema import rules
from fissile.model.schema.fields import Json

_INHERITED = (SECRET_ANNOTATION, TIMEOUT_ANNOTATION, SERVICE_ACCOUNT_ANNOTATION, "resources", "poolsize")


def kind_of(raw: Json) -> Kind[Any]:
    return next(kind for kind in EMBEDDED_KINDS if kind.name == raw["kind"])


def in_namespace(raw: Json, namespace: str, *, force: bool = False) -> Json:
    """A copy in which the object, and what it refers to, is in this namespace unless it names another."""
    placed = copy.deepcopy(raw)
    spec, metadata = placed.get("spec") or {}, placed["metadata"]
    metadata["namespace"] = namespace if force else metadata.get("namespace") or namespace
    # Nothing has been checked yet, so any field may have any type.
    package, lists = spec.get("package"), (spec.get("secrets"), spec.get("configmaps"))
    found = [spec.get("environment"), package.get("packageref") if isinstance(package, dict) else None]
    found += [item for items in lists if isinstance(items, list) for item in items]
    references = [one for one in found if isinstance(one, dict) and one.get("name")]
    for reference in [*references, *([spec] if raw["kind"] == WATCH_TRIGGER.name else [])]:
        if force or not reference.get("namespace"):
            reference["namespace"] = metadata["namespace"]
    return placed


def check(raw: Json) -> None:
    """The model's rules, so that a change of several writes is refused before its first."""
    kind = kind_of(raw)
    if violations := validation.schema_violations(kind, raw) or validation.admission_violations(kind, raw):
        raise UserError(rules.summary(raw["kind"], raw["metadata"]["name"], violations))


def create_all(api: Api, objects: Iterable[Json]) -> list[Json]:
    """In order. If one is refused, those before it are deleted."""
    made: list[Json] = []
    try:
        for raw in objects:
            made.append(api.create(kind_of(raw), raw))
    except BaseException:
        for raw in reversed(made):
            with suppress(UserError):
                api.delete(kind_of(raw), raw["metadata"]["namespace"], raw["metadata"]["name"])
        raise
    return made


def check_environment(api: Api, namespace: str, name: str) -> bool:
    """Whether it exists. Only a built-in one may be missing."""
    if api.find(ENVIRONMENT, namespace, name):
        return True
    if language_of(name):
        return False
    known = dict.fromkeys([*(raw["metadata"]["name"] for raw in api.list(ENVIRONMENT, namespace)), *LANGUAGES])
    raise UserError(
        f"There is no Environment {name!r} in namespace {namespace!r}.",
        f"Use one of {', '.join(known)}, or make it with `fissile env create`.",
    )


def ensure_environment(api: Api, namespace: str, name: str) -> bool:
    """Whether this had to create it. It is shared from then on, so no rollback deletes it."""
    if check_environment(api, namespace, name):
        return False
    raw = ENVIRONMENT.manifest(namespace, name, spec=manifests.builtin_environment(name))
    if name in VARIANTS and (default := api.find(ENVIRONMENT, namespace, "python")):
        # A function that moves here keeps its index, its identity and its limits.
        annotations = (default["metadata"].get("annotations") or {}).items()
        raw["metadata"]["annotations"] = {key: value for key, value in annotations if key in _INHERITED}
        raw["spec"] |= {key: value for key, value in default["spec"].items() if key in _INHERITED}
    try:
        api.create(ENVIRONMENT, raw)
    except AlreadyExists:
        return False
    return True


def functions_using(api: Api, namespace: str, kind: Kind[Any], name: str) -> list[str]:
    """`kind` is Package or Environment."""
    return [
        function.metadata.name
        for function in (view(FUNCTION, raw) for raw in api.list(FUNCTION, namespace))
        if (function.spec.package.ref if kind is PACKAGE else function.spec.environment).name == name
        and not function.metadata.deletion_timestamp
    ]


def routes_to(api: Api, namespace: str | None, function: str) -> list[Json]:
    routes = api.list(HTTP_TRIGGER, namespace)
    return [raw for raw in routes if function in view(HTTP_TRIGGER, raw).spec.function_ref.functions]


def list_visible(
    api: Api, kind: Kind[Any], namespaces: Iterable[str], labels: Mapping[str, str] | None = None
) -> list[Json]:
    """In all namespaces, or in these alone for a user whose permissions end there."""
    try:
        return api.list(kind, None, labels)
    except Forbidden:
        return [raw for namespace in sorted(set(namespaces)) for raw in api.list(kind, namespace, labels)]


def check_route(api: Api | None, raw: Json) -> None:
    """What the router would refuse after the write. Only with an `api` are other routes considered."""
    check(in_namespace(raw, "default"))
    route = view(HTTP_TRIGGER, raw)
    if error := route_error(route.spec):
        raise UserError(f"The route {route.spec.path!r} cannot be served: {error.message}")
    if api is None:
        return
    live = (view(HTTP_TRIGGER, other) for other in list_visible(api, HTTP_TRIGGER, [route.metadata.namespace]))
    if conflict := route_conflict(route, live):
        raise UserError(conflict)


def route_conflict(route: HTTPTrigger, others: Iterable[HTTPTrigger]) -> str | None:
    def place(one: HTTPTrigger) -> tuple[str, str, bool]:
        return one.spec.host, one.spec.path, bool(one.spec.prefix)

    for other in others:
        shared = route.spec.all_methods & other.spec.all_methods
        if other.key != route.key and place(other) == place(route) and shared:
            return (
                f"{', '.join(method_names(shared))} {route.spec.host}{route.spec.path} is taken by route "
                f"{other.key[1]!r} in namespace {other.key[0]!r}. Choose another path or method, or delete that route."
            )
    return None
