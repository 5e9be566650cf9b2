"""A Function's arguments for whole Secrets and ConfigMaps, mount paths and streaming."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from pulumi import Input

from fissile.client import manifests
from fissile.client.deploy import config
from fissile.model.kinds import FUNCTION
from fissile.model.schema.fields import Json
from fissile_pulumi.apps.base import AppComponent
from fissile_pulumi.settings.parse import SettingsError


class EnvFrom(TypedDict, total=False):
    secret: Input[str]
    configmap: Input[str]
    prefix: str
    optional: bool


class Streaming(TypedDict, total=False):
    protocol: Literal["auto", "sse", "chunked", "websocket"]
    idle: int | str
    max: int | str


def write(
    owner: AppComponent,
    spec: Json,
    env_from: Sequence[EnvFrom],
    secret_mounts: Mapping[str, Input[str]],
    configmap_mounts: Mapping[str, Input[str]],
    streaming: bool | Streaming | None,
) -> None:
    """Adds them to a spec that has its `secrets` and `configmaps`."""
    if isinstance(env_from, str | Mapping):
        raise SettingsError(f"{owner.title} takes a list for env_from, such as [{{'secret': 'db'}}].")
    added: Json = {"envFrom": [_source(owner, one) for one in env_from], "streaming": _streaming(owner, streaming)}
    for field, argument, mounts in (
        ("secrets", "secret_mounts", secret_mounts),
        ("configmaps", "configmap_mounts", configmap_mounts),
    ):
        if not isinstance(mounts, Mapping):
            raise SettingsError(f"{owner.title} takes folders with names for {argument}, such as {{'app/db': 'db'}}.")
        moved = [{"namespace": owner.namespace, "name": name, "mountPath": path} for path, name in mounts.items()]
        others = [one for one in spec.get(field, ()) if one["name"] not in mounts.values()]
        added[field] = moved and [*others, *moved]
    if added := {field: value for field, value in added.items() if value}:
        owner.check(FUNCTION, manifests.function("default", "any", "any", "") | _with_placeholders(added))
        spec |= added


def _source(owner: AppComponent, given: EnvFrom) -> Json:
    _check_keys(owner, "env_from", given, EnvFrom.__annotations__)
    if ("secret" in given) == ("configmap" in given):
        raise SettingsError(f"{owner.title}: each item of env_from has either a secret or a configmap.")
    field, name = ("secretRef", given["secret"]) if "secret" in given else ("configMapRef", given["configmap"])
    reference: Json = {"name": name} | ({"optional": given["optional"]} if given.get("optional") else {})
    return {field: reference} | ({"prefix": given["prefix"]} if given.get("prefix") else {})


def _streaming(owner: AppComponent, given: bool | Streaming | None) -> Json:
    if given is None or given is False:
        return {}
    given = {} if given is True else given
    _check_keys(owner, "streaming", given, Streaming.__annotations__)
    streaming: Json = {"protocol": given.get("protocol", "auto")}
    for key, field in (("idle", "idleTimeoutSeconds"), ("max", "maxDurationSeconds")):
        try:
            streaming |= {field: config.seconds(value)} if (value := given.get(key)) else {}
        except ValueError as wanted:
            raise SettingsError(f"{owner.title}: streaming's {key} takes {wanted}.") from None
    return streaming


def _check_keys(owner: AppComponent, argument: str, given: object, known: Iterable[str]) -> None:
    if not isinstance(given, Mapping) or given.keys() - set(known):
        raise SettingsError(f"{owner.title}: {argument} takes mappings with the keys {', '.join(known)}.")


def _with_placeholders(value: Any, key: str = "") -> Any:
    """The namespace, and names that come from other resources, are not known yet."""
    if isinstance(value, list):
        return [_with_placeholders(item) for item in value]
    if isinstance(value, dict):
        return {name: _with_placeholders(item, name) for name, item in value.items()}
    if key == "namespace":
        return "default"
    return f"unknown-{id(value)}" if key == "name" and not isinstance(value, str) else value
