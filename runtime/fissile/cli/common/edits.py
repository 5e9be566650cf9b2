"""Copies flags into an object's fields. A create applies the defaults, and an update only the flags given."""

import math
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from fissile.base.errors import UserError
from fissile.base.units import parse_quantity
from fissile.cli.framework import flags
from fissile.cli.framework.command import Invocation
from fissile.client import manifests
from fissile.model import names
from fissile.model.resources.delivery import MODE_ANNOTATION, RETRIES_ANNOTATION
from fissile.model.resources.provisioned import Window
from fissile.model.schema.fields import Json

# Fissile keeps its own state in these, and Fn's objects in others. They are not the user's to replace.
_RECORDS = {names.PINNED_REVISION, manifests.ORIGIN, manifests.GUESSED, manifests.APPLIED_WEIGHTS}
_RECORDS |= {manifests.APPLIED, manifests.OVERLAY}
_STATE_FIELDS = {
    "state-keyspace": ("keyspace",),
    "state-max-keys": ("maxKeys",),
    "state-max-value-bytes": ("maxValueBytes",),
    "state-ttl": ("defaultTTL",),
    "state-sticky-source": ("sticky", "source"),
    "state-sticky-name": ("sticky", "name"),
}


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


def async_settings(call: Invocation) -> dict[str, Any]:
    """Those that were given, by their keys in a project file."""
    given = {flag.name.replace("-", "_"): call[flag.name] for flag in flags.ASYNC if flag.name in call}
    return given | ({"async_max_age": math.ceil(given["async_max_age"])} if "async_max_age" in given else {})


def set_async(call: Invocation, spec: Json) -> None:
    if given := async_settings(call):
        from fissile.client.deploy import config, fields

        fields.write_function(spec, "", fields.of_config(config.Config(**given)))


def set_state(call: Invocation, spec: Json) -> None:
    """Any of its flags implies --state."""
    if "state" in call and not call["state"]:
        spec.pop("state", None)
    elif given := [flag for flag in ("state", *_STATE_FIELDS) if flag in call]:
        state = part(spec, "state")
        for flag in _STATE_FIELDS.keys() & given:
            *above, field = _STATE_FIELDS[flag]
            value = call[flag] and (
                f"{call[flag]:f}".rstrip("0").rstrip(".") + "s" if flag == "state-ttl" else call[flag]
            )
            put(part(state, *above), field, value)
        put(state, "sticky", state.get("sticky"))
        if len(state.get("sticky", ())) == 1:
            raise UserError("Give both --state-sticky-source and --state-sticky-name, or neither.")


def set_retries(call: Invocation, raw: Json) -> None:
    if "maxretries" in call:
        _annotate(raw, RETRIES_ANNOTATION, call["maxretries"] and str(call["maxretries"]))


def set_mode(call: Invocation, raw: Json) -> None:
    if "invocation-mode" in call:
        _annotate(raw, MODE_ANNOTATION, call["invocation-mode"])


def _annotate(raw: Json, name: str, value: object) -> None:
    put(annotations := part(raw["metadata"], "annotations"), name, value)
    put(raw["metadata"], "annotations", annotations)


def _amount(quantity: object) -> Decimal | None:
    """None if it is unset or not valid, which the server will then say."""
    with suppress(UserError):
        return parse_quantity(quantity)
    return None
