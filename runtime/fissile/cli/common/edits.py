"""Copies flags into an object's fields. A create applies the defaults, and an update only the flags given."""

from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

from fissile.base.errors import UserError
from fissile.base.units import parse_quantity
from fissile.cli.framework.command import Invocation
from fissile.client import manifests
from fissile.model import names
from fissile.model.resources.delivery import RETRIES_ANNOTATION
from fissile.model.resources.provisioned import Window
from fissile.model.schema.fields import Json

# Fissile keeps its own state in these, and Fn's objects in others. They are not the user's to replace.
_RECORDS = {names.PINNED_REVISION, manifests.ORIGIN, manifests.GUESSED, manifests.APPLIED_WEIGHTS}
_RECORDS |= {manifests.APPLIED, manifests.OVERLAY}


def part(parent: Json, *path: str) -> Json:
    """The object at this path, which is made if it is missing or null."""
    for key in path:
        parent[key] = parent.get(key) or {}
        parent = parent[key]
    return parent


def put(into: Json, key: str, value: object) -> None:
    """An empty value removes the field."""
    if value:
        into[key] = value
    else:
        into.pop(key, None)


def copy_flags(call: Invocation, into: Json, fields: Mapping[str, str], *, creating: bool) -> None:
    """`fields` maps a flag's name to its field's."""
    for flag, field in fields.items():
        if flag in call or (creating and call.get(flag)):
            into[field] = call[flag]


def set_metadata(call: Invocation, raw: Json) -> None:
    if "labels" in call:
        put(raw["metadata"], "labels", _records(raw, "labels") | call["labels"])
    if "annotation" in call:
        put(raw["metadata"], "annotations", _records(raw, "annotations") | dict(call["annotation"]))


def _records(raw: Json, field: str) -> Json:
    live = raw["metadata"].get(field) or {}
    return {key: value for key, value in live.items() if key in _RECORDS or key.startswith("fissile.dev/fn-")}


def set_resources(call: Invocation, spec: Json) -> None:
    for resource, unit in (("cpu", "m"), ("memory", "Mi")):
        least, most = f"min{resource}", f"max{resource}"
        if least not in call and most not in call:
            continue
        requests, limits = part(spec, "resources", "requests"), part(spec, "resources", "limits")
        for flag, amounts in ((least, requests), (most, limits)):
            if flag in call:
                put(amounts, resource, call[flag] and f"{call[flag]}{unit}")
        if most not in call and resource not in limits:
            put(limits, resource, requests.get(resource))
        request, limit = _amount(requests.get(resource)), _amount(limits.get(resource))
        if request and limit and request > limit:
            raise UserError(
                f"The {resource} request {requests[resource]} is over the limit {limits[resource]}.",
                f"Lower --{least} or raise --{most}.",
            )
        put(spec["resources"], "requests", requests)
        put(spec["resources"], "limits", limits)


def set_variables(call: Invocation, spec: Json) -> None:
    variables = {variable["name"]: variable for variable in spec.get("env") or []}
    for name in call["unset-env-var"]:
        variables.pop(name, None)
    for name, value in call["env-var"]:
        variables[name] = {"name": name, "value": value}
    for name, secret, key in call["env-secret"]:
        variables[name] = {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}
    put(spec, "env", list(variables.values()))


def provisioned_windows(call: Invocation) -> tuple[Window, ...] | None:
    """None if the flag is not given. An empty value asks for none."""
    if "provisioned-schedule" not in call:
        return None
    from fissile.client.deploy import config

    try:
        return config.windows([text for text in call["provisioned-schedule"] if text])
    except config.Invalid as invalid:
        raise UserError(f"--provisioned-schedule: {invalid.error.message}", invalid.error.hint) from None
    except ValueError as wanted:
        raise UserError(f"--provisioned-schedule takes {wanted}.") from None


def set_provisioned(call: Invocation, spec: Json) -> None:
    """As in Fission, a target of 0 removes the windows too. Beside windows it is a base of zero."""
    target, windows = call.get("provisioned-concurrency"), provisioned_windows(call)
    if target == 0 and not windows:
        spec.pop("provisionedConcurrency", None)
    elif target is not None or windows is not None:
        from fissile.client.deploy import config, fields

        given = config.Config(provisioned_concurrency=target, provisioned_schedule=windows)
        fields.write_function(spec, "", fields.of_config(given))


def set_retries(call: Invocation, raw: Json) -> None:
    if "maxretries" in call:
        annotations, retries = part(raw["metadata"], "annotations"), call["maxretries"]
        put(annotations, RETRIES_ANNOTATION, retries and str(retries))
        put(raw["metadata"], "annotations", annotations)


def _amount(quantity: object) -> Decimal | None:
    """None if it is unset or not valid, which the server will then say."""
    with suppress(UserError):
        return parse_quantity(quantity)
    return None
