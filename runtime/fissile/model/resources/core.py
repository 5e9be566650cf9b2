"""Typed views of Kubernetes' own kinds."""

import base64

from fissile.model.schema.fields import Base64, Json, Resource
from fissile.model.schema.kind import Kind
from fissile.model.schema.rules import Immutable


class Secret(Resource, frozen=True, kw_only=True):
    type: str = ""
    data: dict[str, Base64] = {}
    string_data: dict[str, str] = {}  # only ever written: the store moves it into `data`
    immutable: bool = False

    @property
    def encoded(self) -> dict[str, str]:
        return self.data


class ConfigMap(Resource, frozen=True, kw_only=True):
    data: dict[str, str] = {}
    binary_data: dict[str, Base64] = {}
    immutable: bool = False

    @property
    def encoded(self) -> dict[str, str]:
        """Every value as base64, as a Secret holds them."""
        return {key: base64.b64encode(text.encode()).decode() for key, text in self.data.items()} | self.binary_data


class Generic(Resource, frozen=True, kw_only=True):
    spec: Json = {}
    status: Json = {}


def _keys(one: Secret | ConfigMap) -> str:
    return ",".join(sorted(one.encoded))


SECRET = Kind(
    "v1",
    "Secret",
    "secrets",
    Secret,
    rules=(Immutable("type", "cannot change: delete the Secret and create it again"),),
    apply_order=0,
    columns={"KEYS": _keys},
)
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps", ConfigMap, apply_order=0, columns={"KEYS": _keys})
