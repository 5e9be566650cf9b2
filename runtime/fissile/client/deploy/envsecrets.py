"""The Secrets that hold env files' values.

New values get a new Secret, and so a new Revision: the deploy waits for that to load, and an older Revision keeps its
own values for as long as it is kept. The name is random, as a digest would let whoever sees it test passwords.
"""

import base64
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from fissile.client import manifests
from fissile.client.api import Api
from fissile.client.deploy import applied, fields
from fissile.kube.errors import Forbidden
from fissile.model.fn.stored import set_owner
from fissile.model.kinds import FUNCTION, REVISION, SECRET
from fissile.model.schema.fields import Json

LABEL, TAKEN_LABEL = "fissile.dev/env-of", "fissile.dev/variables-of"


def is_of(function: str, secret: str) -> bool:
    return secret.startswith(_stem(function))


def of_function(api: Api, namespace: str, function: str) -> list[Json]:
    """None for a user who may not see Secrets, and so has made none."""
    with suppress(Forbidden):
        return [raw for raw in api.list(SECRET, namespace, {LABEL: function}) if is_of(function, _name(raw))]
    return []


def draft(api: Api, namespace: str, function: str, values: Mapping[str, str]) -> Json:
    """The Secret that has these values, or a new one that is not stored yet."""
    data = {name: base64.b64encode(value.encode()).decode() for name, value in values.items()}
    same = [raw for raw in of_function(api, namespace, function) if (raw.get("data") or {}) == data]
    name, metadata = _stem(function) + secrets.token_hex(4), {"labels": {LABEL: function}}
    return same[0] if same else SECRET.manifest(namespace, name, metadata, data=data)


def collect(api: Api, function: Json, own: str) -> None:
    """Makes the Function the owner of the Secret `own`, and deletes the others that nothing needs.

    One with no owner yet belongs to a deploy that is still on its way.
    """
    namespace, name = function["metadata"]["namespace"], _name(function)
    others = [raw for raw in of_function(api, namespace, name) if _name(raw) != own]
    if own:
        api.update(SECRET, namespace, own, partial(set_owner, kind=FUNCTION, owner=function))
    if owned := {_name(raw) for raw in others if raw["metadata"].get("ownerReferences")}:
        for unused in owned - users(api, namespace).keys():
            api.delete(SECRET, namespace, unused)


def take_over(api: Api, namespace: str, function: str, own: str) -> None:
    """As `collect`, for the Secrets that Pulumi makes and never deletes, as a version or a rollback may need them."""
    owner, label = api.get(FUNCTION, namespace, function), {TAKEN_LABEL: function}

    def mark(raw: Json) -> None:
        set_owner(raw, kind=FUNCTION, owner=owner)
        raw["metadata"]["labels"] = (raw["metadata"].get("labels") or {}) | label

    if own:
        api.update(SECRET, namespace, own, mark)
    with suppress(Forbidden):
        if others := {_name(raw) for raw in api.list(SECRET, namespace, label)} - {own}:
            for unused in others - users(api, namespace).keys():
                api.delete(SECRET, namespace, unused)


def users(api: Api, namespace: str) -> dict[str, set[str]]:
    """By Secret, the functions that use it, or would after a rollback or once `dev` has ended."""
    found: dict[str, set[str]] = {}
    functions = api.list(FUNCTION, namespace)
    specs = [(_name(raw), raw["spec"]) for raw in functions]
    specs += [(raw["spec"]["functionName"], raw["spec"]["function"]) for raw in api.list(REVISION, namespace)]
    settings = [(name, fields.of_function(spec)) for name, spec in specs]
    settings += [(_name(raw), {key: pair[0] for key, pair in applied.overlaid(raw).items()}) for raw in functions]
    for name, each in settings:
        for key, value in each.items():
            secret = key.removeprefix(fields.SECRET) if key.startswith(fields.SECRET) else fields.secret_of(value)
            found.setdefault(secret, set()).add(name)
    return found


def _stem(function: str) -> str:
    return f"env-{manifests.package_name(function)}-"


def _name(raw: Json) -> str:
    return str(raw["metadata"]["name"])
