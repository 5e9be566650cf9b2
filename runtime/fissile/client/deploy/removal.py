"""Removes what `deploy` made for a function, and nothing else."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fissile.client import manifests
from fissile.client.api import Api, view
from fissile.client.deploy import apply, envsecrets, origins, steps, triggers
from fissile.kube.errors import Forbidden
from fissile.model.fn import stored
from fissile.model.kinds import CONFIG_MAP, FUNCTION, HTTP_TRIGGER, PACKAGE, SECRET, TIME_TRIGGER, USER_KINDS, Kind
from fissile.model.schema.fields import Json

Found = tuple[Kind[Any], Json]


def remove(
    api: Api, namespace: str, name: str, function: Json | None, origin: origins.Origin | None, report: steps.Report
) -> Iterator[tuple[Kind[Any], str]]:
    """Yields each object as it is deleted. With no Function it removes what one has left, if that is from `origin`."""
    doomed = list(_triggers(api, namespace, name, function, origin))
    doomed += [(FUNCTION, function)] if function else []
    for (kind, raw), users in _parts(api, namespace, name):
        if others := sorted(users - {name}):
            # It would go with its owner.
            api.update(kind, namespace, _name(raw), lambda live: live["metadata"].pop("ownerReferences", None))
            report(f"{kind.name} {_name(raw)!r} stays, as {', '.join(map(repr, others))} uses it")
        else:
            doomed.append((kind, raw))
    for kind, raw in [*doomed, *_emptied_app(api, namespace, function)]:
        api.delete(kind, namespace, _name(raw))
        yield kind, _name(raw)


def callers(api: Api, namespace: str, name: str) -> Iterator[str]:
    """Each object that names the function."""
    for kind in USER_KINDS:
        if kind.references is None:
            continue
        with suppress(Forbidden):
            for one in (view(kind, raw) for raw in api.list(kind, namespace)):
                called = {each.name for each in kind.references(one) if each.kind == FUNCTION.name}
                is_its_own = any(owner.kind == FUNCTION.name for owner in one.metadata.owner_references)
                if name in called and not (one.metadata.deletion_timestamp or is_its_own):
                    yield f"{kind.name} {one.metadata.name!r}"


def _triggers(
    api: Api, namespace: str, name: str, function: Json | None, origin: origins.Origin | None
) -> Iterator[Found]:
    for kind in (HTTP_TRIGGER, TIME_TRIGGER):
        for raw in api.list(kind, namespace):
            theirs = origins.recorded(raw)
            is_foreign = function is None and origin and theirs and not theirs.is_same(origin)
            is_fns = function and _is_owned(raw, function)
            if is_fns or (_name(raw) == name and triggers.is_own(raw, name, function) and not is_foreign):
                yield kind, raw


def _parts(api: Api, namespace: str, name: str) -> Iterator[tuple[Found, set[str]]]:
    """Its Package and its env files' Secrets, each with the functions that use it."""
    if package := api.find(PACKAGE, namespace, manifests.package_name(name)):
        yield (PACKAGE, package), set(apply.functions_using(api, namespace, PACKAGE, _name(package)))
    if secrets := envsecrets.of_function(api, namespace, name):
        users = envsecrets.users(api, namespace)
        yield from (((SECRET, raw), users.get(_name(raw), set())) for raw in secrets)


def _emptied_app(api: Api, namespace: str, function: Json | None) -> list[Found]:
    """Fn's app, if `deploy` made it and this is its last function."""
    if function is None or not (app_id := (function["metadata"].get("labels") or {}).get(stored.APP_LABEL)):
        return []
    label = {stored.APP_LABEL: app_id}
    if len(api.list(FUNCTION, namespace, label)) > 1:
        return []
    return [(CONFIG_MAP, raw) for raw in api.list(CONFIG_MAP, namespace, label) if origins.recorded(raw) is not None]


def _is_owned(raw: Json, owner: Json) -> bool:
    return any(one["uid"] == owner["metadata"]["uid"] for one in raw["metadata"].get("ownerReferences") or ())


def _name(raw: Json) -> str:
    return str(raw["metadata"]["name"])
