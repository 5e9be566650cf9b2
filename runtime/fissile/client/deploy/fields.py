"""The mapping between a project's settings and its resources, for `deploy`, `dev`, the pytest fixture and Pulumi.

A field is a setting that is set or unset as a whole, such as `timeout`, `scale.max` or `variables.MODE`. Its value is
JSON, and None unsets it. Nothing here does I/O.
"""

from collections.abc import Mapping
from typing import Any

from msgspec import convert, to_builtins

from fissile.base.errors import UserError
from fissile.base.units import parse_quantity
from fissile.client import manifests
from fissile.client.deploy import guarding, releasing, tools
from fissile.client.deploy.config import Config, SecretKey
from fissile.client.deploy.projects import Choices, Project
from fissile.model.resources.httptrigger import ANY_METHOD, ROUTE_METHODS
from fissile.model.resources.route_config import ParentRef, parse_parent
from fissile.model.schema.fields import Json

Fields = dict[str, Any]

VARIABLE, SECRET = "variables.", "secrets."
CHOICES = ("environment", "entry", "build", "style", "command")  # in the order of Choices
ROUTING = ("route", "host", "methods", "ingress", "ingress_tls", "gateway", "invocation_mode", *guarding.KEYS)
TRIGGERS = (*ROUTING, "schedule")

_STRATEGY = ("InvokeStrategy", "ExecutionStrategy")
_Places = dict[str, list[tuple[str, ...]]]  # by field, where a Function's spec has it
_PLACES: _Places = {
    "timeout": [("functionTimeout",)],
    "memory": [("resources", "limits", "memory")],
    "async_retry_max_attempts": [("invocation", "retry", "maxAttempts")],
    "async_max_age": [("invocation", "maxAge")],
    "async_on_success": [("invocation", "onSuccess", "function")],
    "async_on_failure": [("invocation", "onFailure", "function")],
    **releasing.PLACES,
}
_POOLED: _Places = {
    "scale.min": [("retainPods",), (*_STRATEGY, "MinScale")],
    "scale.max": [("concurrency",)],
    "scale.calls": [("requestsPerPod",)],
    "provisioned_concurrency": [("provisionedConcurrency", "target")],
    "provisioned_schedule": [("provisionedConcurrency", "windows")],
}
_DEPLOYED: _Places = {"scale.min": [(*_STRATEGY, "MinScale")], "scale.max": [(*_STRATEGY, "MaxScale")]}


def of_config(config: Config) -> Fields:
    """Those that it declares."""
    plain = {
        "timeout": config.timeout,
        "memory": config.memory and f"{config.memory}Mi",
        **{f"scale.{key}": value for key, value in config.scale._asdict().items()},
        "provisioned_concurrency": config.provisioned_concurrency,
        "provisioned_schedule": config.provisioned_schedule and to_builtins(list(config.provisioned_schedule)),
        "async_retry_max_attempts": config.async_retry_max_attempts,
        "async_max_age": config.async_max_age and f"{config.async_max_age}s",
        "async_on_success": config.async_on_success and manifests.function_ref(config.async_on_success),
        "async_on_failure": config.async_on_failure and manifests.function_ref(config.async_on_failure),
        **releasing.of_config(config),
        "invocation_mode": config.invocation_mode,
        "host": config.host,
        "methods": config.methods and sorted(config.methods),
        "ingress": True if config.ingress is None and config.ingress_tls else config.ingress,
        "ingress_tls": config.ingress_tls,
        "gateway": config.gateway,
        "schedule": config.schedule,
    }
    found: Fields = {key: value or None for key, value in plain.items() if value is not None}
    found |= {key: value for key, value in of_choices(config.choices).items() if value is not None}
    found |= {VARIABLE + name: _source(value) for name, value in config.variables.items()}
    found |= {SECRET + name: True for name in config.secrets}
    found |= tools.of_settings(config._asdict()) | guarding.of_settings(config._asdict())
    if config.prefix or (config.route and config.route is not True):
        found["route"] = {"prefix": config.prefix} if config.prefix else {"relativeurl": config.route}
    elif config.route is not None:
        found["route"] = config.route  # True is the default path
    return found


def of_choices(choices: Choices) -> Fields:
    return dict(zip(CHOICES, choices._replace(style="handler") if choices.style == "" else choices, strict=True))


def of_function(spec: Json) -> Fields:
    found = {key: _at(spec, places[0]) or None for key, places in _places(spec).items()}
    for variable in spec.get("env") or ():
        source = variable.get("valueFrom")
        found[VARIABLE + variable["name"]] = {"valueFrom": source} if source else {"value": variable.get("value", "")}
    return found | tools.of_function(spec) | {SECRET + one["name"]: True for one in spec.get("secrets") or ()}


def of_project(project: Project, spec: Json) -> Fields:
    """The defaults that its code needs, where the Function's spec leaves them open."""
    found = of_function(spec)
    is_open = _is_pooled(spec) and not found["scale.max"] and (found["scale.min"] or 0) <= 1
    return {"scale.max": 1} if project.has_own_database and is_open else {}


def of_route(spec: Json | None) -> Fields:
    if spec is None:
        return {"route": False}
    kind = "prefix" if spec.get("prefix") else "relativeurl"
    return {
        "route": {kind: spec.get(kind)},
        "host": spec.get("host") or None,
        "methods": sorted({*(spec.get("methods") or ()), spec.get("method") or ""} - {""}),
        "ingress": spec.get("createingress") or None,
        "ingress_tls": _at(spec, ("ingressconfig", "tls")) or None,
        "gateway": _gateway_of(spec),
        "invocation_mode": spec.get("invocationMode") or None,
        **guarding.of_route(spec),
    }


def write_function(spec: Json, namespace: str, changes: Mapping[str, Any]) -> None:
    places = _places(spec)
    if "scale.calls" not in places and changes.get("scale.calls"):
        raise UserError("Only a poolmgr function has a limit on its calls at once.", "Leave out scale.calls.")
    if not _is_pooled(spec) and (changes.get("provisioned_concurrency") or changes.get("provisioned_schedule")):
        raise UserError("Only a poolmgr function has provisioned concurrency.", "Set its fewest workers instead.")
    for key in places.keys() & changes:
        for place in places[key]:
            _put(spec, place, changes[key])
    for start, field in ((VARIABLE, "env"), (SECRET, "secrets")):
        if named := {key.removeprefix(start): changes[key] for key in sorted(changes) if key.startswith(start)}:
            items = {item["name"]: item for item in spec.get(field) or ()}
            for name, value in named.items():
                mounted = (items.get(name) or {}) | {"namespace": namespace}
                items[name] = value and {"name": name, **(value if field == "env" else mounted)}
            _put(spec, (field,), list(filter(None, items.values())))
    tools.write_function(spec, changes)
    if any(key.startswith("scale.") for key in changes):
        _check_scale(spec)
    limit, request = changes.get("memory"), _at(spec, ("resources", "requests", "memory"))
    if limit and request and parse_quantity(request) > parse_quantity(limit):
        raise UserError(f"The memory request {request} is over the limit {limit}.", "Lower it, or give more memory.")


def default_methods(is_app: bool) -> tuple[str, ...]:
    """An app responds to OPTIONS by itself. Here a Lambda handler counts as one."""
    return (ANY_METHOD,) if is_app else manifests.USUAL_METHODS


def new_route(name: str, is_app: bool, declared: Mapping[str, Any]) -> Json:
    spec = manifests.route(name, prefix=name, methods=default_methods(is_app))
    write_route(spec, name, is_app, declared, declared)
    return spec


def write_route(spec: Json, name: str, is_app: bool, changes: Mapping[str, Any], declared: Mapping[str, Any]) -> None:
    """`declared` has the fields that are declared at present, whether or not they change."""
    before = of_route(spec)
    if "host" in changes:
        _put(spec, ("host",), changes["host"])
    path = changes.get("route")
    # The default path depends on the host, and follows it.
    follows = before["route"] == _default_path(name, before["host"]) and not isinstance(declared.get("route"), dict)
    if not isinstance(path, dict) and ("route" in changes or (follows and "host" in changes)):
        path = _default_path(name, spec.get("host"))
    if isinstance(path, dict) and path != before["route"]:
        spec.pop("prefix", None)
        spec |= {"relativeurl": ""} | path
    if "methods" in changes and (methods := changes["methods"] or default_methods(is_app)):
        spec.pop("method", None)
        spec["methods"] = [method for method in ROUTE_METHODS if method in methods]
    if "invocation_mode" in changes:
        _put(spec, ("invocationMode",), changes["invocation_mode"])
    guarding.write_route(spec, changes)
    if "ingress_tls" in changes:
        _put(spec, ("ingressconfig", "tls"), changes["ingress_tls"])
    _move_ingress(spec, before)
    if changes.get("ingress") and not spec.get("createingress"):
        if not spec.get("host"):
            raise UserError("An Ingress needs a host.", "Give one, or leave out the Ingress.")
        rule = {"host": spec["host"], "path": manifests.path_of(spec)}
        spec |= {"createingress": True, "ingressconfig": (spec.get("ingressconfig") or {}) | rule}
    elif "ingress" in changes and not changes["ingress"]:
        spec.pop("createingress", None)
    if "gateway" in changes and changes["gateway"] != before["gateway"]:
        _set_gateway(spec, changes["gateway"])
    elif changes.get("ingress") and before["gateway"]:
        spec.pop("routeConfig", None)  # which would outrank the Ingress


def timer(name: str, schedule: str) -> Json:
    return {"cron": schedule, "functionref": manifests.function_ref(name), "method": "POST", "subpath": "/"}


def secret_of(value: Any) -> str:
    """The name of the Secret that a variable's field is read from, if it is."""
    return str(_at(value, ("valueFrom", "secretKeyRef", "name")) or "")


def _source(value: str | SecretKey | None) -> Json | None:
    if isinstance(value, SecretKey):
        return {"valueFrom": {"secretKeyRef": {"name": value.secret, "key": value.key}}}
    return None if value is None else {"value": value}


def _default_path(name: str, host: str | None) -> Json:
    return {"prefix": "/" if host else f"/{name}"}


def _move_ingress(spec: Json, before: Fields) -> None:
    """`route create` copies the route's host and path into the Ingress's rule, which must not stay behind."""
    (old_path,), rule = before["route"].values(), spec.get("ingressconfig") or {}
    if rule.get("path") == old_path:
        rule["path"] = manifests.path_of(spec)
    if rule.get("host") == (before["host"] or "*"):
        rule["host"] = spec.get("host") or "*"
    if before["host"] and not spec.get("host") and rule.get("host", "*") == "*":
        spec.pop("createingress", None)  # with no host it would expose the route on every host
    if isinstance(config := spec.get("routeConfig"), dict):
        if config.get("path") == old_path:
            del config["path"]
        if before["host"] and spec.get("host") != before["host"] and before["host"] in config.get("hostnames", ()):
            del config["hostnames"]  # it then follows the route's host
        if before["host"] and not spec.get("host") and set(config.get("hostnames", ())) <= {"*"}:
            del spec["routeConfig"]


def _gateway_of(spec: Json) -> bool | str | None:
    if _at(spec, ("routeConfig", "provider")) != "gateway":
        return None
    parents = convert(_at(spec, ("routeConfig", "gateway", "parentRefs")) or [], list[ParentRef])
    return ",".join(map(str, parents)) or True


def _set_gateway(spec: Json, gateway: bool | str | None) -> None:
    if not gateway:
        spec.pop("routeConfig", None)
        return
    if not spec.get("host"):
        raise UserError("A Gateway needs a host.", "Give one, or leave out the Gateway.")
    kept = spec["routeConfig"] if _gateway_of(spec) else {}
    spec["routeConfig"] = kept | {"provider": "gateway"}
    _put(
        spec,
        ("routeConfig", "gateway", "parentRefs"),
        None if gateway is True else to_builtins([parse_parent(gateway)]),
    )
    spec.pop("createingress", None)


def _places(spec: Json) -> _Places:
    return _PLACES | (_POOLED if _is_pooled(spec) else _DEPLOYED)


def _is_pooled(spec: Json) -> bool:
    return _at(spec, (*_STRATEGY, "ExecutorType")) in (None, "", "poolmgr")


def _check_scale(spec: Json) -> None:
    found = of_function(spec)
    least, most = found["scale.min"] or 0, found["scale.max"]
    if most is None and not _is_pooled(spec):
        _put(spec, (*_STRATEGY, "MaxScale"), max(least, 1))
    elif least > (most := most or 500):
        raise UserError(f"The fewest workers, {least}, are more than the most, {most}.", "Change scale.")


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _put(parent: Json, path: tuple[str, ...], value: object) -> None:
    """An empty value removes the field, and the objects that this leaves empty."""
    key, *rest = path
    if rest:
        _put(inner := parent[key] if isinstance(parent.get(key), dict) else {}, tuple(rest), value)
        value = inner
    if value:
        parent[key] = value
    else:
        parent.pop(key, None)
