"""Secrets and ConfigMaps in a spec folder. They have no spec, and a Secret's values are never shown."""

import base64
import hashlib

from fissile.client.manifests import SPEC_NAME, SPEC_UID
from fissile.model import kinds, validation
from fissile.model.schema.fields import Json

KINDS = (kinds.SECRET, kinds.CONFIG_MAP)
FIELDS = ("type", "immutable", "data", "stringData", "binaryData")
# A cluster may have very many of these kinds, so a folder finds its own by this label.
OWNER_LABEL = "fissile.dev/spec"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"  # repeats every value
_HIDDEN = "(hidden)"


def is_data(raw: Json) -> bool:
    return any(raw["kind"] == kind.name for kind in KINDS)


def owner_label(uid: str) -> dict[str, str]:
    """A uid may be any text, and a label's value may not."""
    return {OWNER_LABEL: hashlib.sha256(uid.encode(errors="replace")).hexdigest()[:32]}


def content(raw: Json) -> Json:
    """The fields as the server would store them."""
    kind = kinds.SECRET if raw["kind"] == kinds.SECRET.name else kinds.CONFIG_MAP
    found = validation.as_stored(kind, {key: raw[key] for key in FIELDS if raw.get(key)})
    if kind is kinds.SECRET:
        texts = {key: base64.b64encode(text.encode()).decode() for key, text in found.pop("stringData", {}).items()}
        found |= {"type": found.get("type", "Opaque"), "data": found.get("data", {}) | texts}
    return {key: value for key, value in found.items() if value}


def as_written(raw: Json, uid: str) -> Json:
    metadata = raw["metadata"]
    annotations = {key: value for key, value in metadata["annotations"].items() if key != _LAST_APPLIED}
    metadata = metadata | {"labels": metadata.get("labels", {}) | owner_label(uid), "annotations": annotations}
    return {"apiVersion": raw["apiVersion"], "kind": raw["kind"], "metadata": metadata, **content(raw)}


def hidden(secret: Json, before: Json | None = None) -> Json:
    """With no value, and no annotation but its owner's, as other tools copy values into theirs."""
    old = content(before).get("data", {}) if before else {}
    data = {
        key: _HIDDEN if old.get(key, value) == value else "(hidden, changed)"
        for key, value in content(secret).get("data", {}).items()
    }
    metadata = {key: value for key, value in secret["metadata"].items() if key != "managedFields"}
    annotations = (metadata.get("annotations") or {}).items()
    metadata["annotations"] = {key: value if key in (SPEC_NAME, SPEC_UID) else _HIDDEN for key, value in annotations}
    return {**secret, "metadata": metadata, "data": data}
