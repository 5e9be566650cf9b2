"""Resolves a container's `env` and `envFrom` to plain values, as the kubelet does."""

import base64
import re
from collections.abc import Mapping
from typing import Any

from fissile.kube.errors import NotFound
from fissile.model.kinds import CONFIG_MAP, SECRET, Kind
from fissile.model.schema.fields import Json
from fissile.store.base import Store

_REFERENCE = re.compile(r"\$\$|\$\(([^()]*)\)")


class MissingVariable(Exception):
    """A Secret, ConfigMap or key that a variable needs does not exist."""


async def resolve(container: Json, store: Store | None, namespace: str, worker: str) -> dict[str, str]:
    """A runner has no `store`, so there a reference to a Secret or a ConfigMap is an error."""

    async def read(kind: Kind[Any], reference: Json) -> dict[str, str]:
        name = reference.get("name") or ""
        if not name:
            return {}
        if store is None:
            raise MissingVariable(
                f"a runner is given only what the Function names, so the container cannot read {kind.name} {name!r}; "
                "name it in the Function's env, secrets or configmaps"
            )
        try:
            encoded = kind.parse(await store.get(kind, namespace, name)).encoded
        except NotFound:
            if reference.get("optional"):
                return {}
            raise MissingVariable(f"{kind.name} {name!r} does not exist in {namespace}; create it") from None
        return {key: base64.b64decode(value).decode(errors="surrogateescape") for key, value in encoded.items()}

    values: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        for kind, field in ((CONFIG_MAP, "configMapRef"), (SECRET, "secretRef")):
            if reference := source.get(field):
                prefix = source.get("prefix") or ""
                values |= {prefix + key: value for key, value in (await read(kind, reference)).items()}
    fields = {"metadata.name": worker, "metadata.namespace": namespace}
    for variable in container.get("env", ()):
        name, source = variable.get("name") or "", variable.get("valueFrom") or {}
        if not source:
            values[name] = expand(variable.get("value") or "", values)
        elif field_ref := source.get("fieldRef"):
            values[name] = fields.get(str(field_ref.get("fieldPath")), "")
        for kind, field in ((CONFIG_MAP, "configMapKeyRef"), (SECRET, "secretKeyRef")):
            if reference := source.get(field):
                data, key = await read(kind, reference), str(reference.get("key"))
                if key in data:
                    values[name] = data[key]
                elif not reference.get("optional"):
                    raise MissingVariable(f"{kind.name} {reference.get('name')!r} has no key {key!r}; add it")
    return values


def expand(text: str, values: Mapping[str, str]) -> str:
    """`$(NAME)` is that variable if it is known, and `$$` is `$`."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else values.get(found[1], found[0]), text)
