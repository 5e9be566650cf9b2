"""Kubernetes' rules for create, update, patch and delete, for the SQLite store. Pure, but for new uids and names."""

import base64
import random
import uuid
from collections.abc import Iterable
from typing import Any

import msgspec

from fissile.kube.errors import Conflict, Invalid, NotFound
from fissile.kube.rest import Selector
from fissile.model.kinds import CONFIG_MAP, CUSTOM_KINDS, SECRET, Kind
from fissile.model.schema.fields import Json
from fissile.model.schema.rules import Violation, summary
from fissile.model.validation import as_stored, schema_violations

MAX_OBJECT_BYTES = 1536 * 1024  # etcd's, so that what fits here fits a cluster
MAX_DEPTH = 64

_SERVER_SET = ("uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds")


def detached(raw: Json) -> Json:
    """A copy that holds only JSON, within the limit on depth."""
    level: list[Any] = [raw]
    for _ in range(MAX_DEPTH):
        children = (item for node in level for item in (node.values() if isinstance(node, dict) else node))
        level = [item for item in children if isinstance(item, dict | list)]
        if not level:
            try:
                return msgspec.json.decode(msgspec.json.encode(raw), type=Json)
            except (TypeError, ValueError, msgspec.MsgspecError) as error:
                raise Invalid(f"the object is not valid JSON: {error}") from None
    raise Invalid(f"the object is nested more than {MAX_DEPTH} levels deep: flatten it")


def identity(kind: Kind[Any], raw: Json) -> tuple[str, str]:
    """The namespace and name that `raw` claims."""
    metadata = raw.get("metadata")
    if isinstance(metadata, dict):
        namespace, name = metadata.get("namespace"), metadata.get("name") or ""
        if namespace and isinstance(namespace, str) and isinstance(name, str):
            return namespace, name
    raise Invalid(f"the {kind.name} is invalid: give it a metadata.namespace and a metadata.name, both strings")


def created(kind: Kind[Any], raw: Json, now: str) -> Json:
    _, name = identity(kind, raw)
    metadata = _without(raw["metadata"], *_SERVER_SET)
    if not name and isinstance(prefix := metadata.get("generateName"), str):
        name = metadata["name"] = prefix[:58] + "".join(random.choices("bcdfghjklmnpqrstvwxz2456789", k=5))
    if metadata.get("resourceVersion"):
        _reject(kind, name, [Violation("metadata.resourceVersion", "leave it out of an object that is to be created")])
    new = raw | {"metadata": metadata | {"uid": str(uuid.uuid4()), "creationTimestamp": now}}
    if kind in CUSTOM_KINDS:
        new["metadata"]["generation"] = 1
        new.pop("status", None)
    new = _normalized(kind, new)
    _reject(kind, name, schema_violations(kind, new))
    return new


def updated(kind: Kind[Any], old: Json, raw: Json, *, status: bool) -> Json:
    """`old` with `raw` written over it, still at the old resource version. It equals `old` if nothing changed."""
    before = old["metadata"]
    name = before["name"]
    if status and kind not in CUSTOM_KINDS:
        raise NotFound(f"{kind.plural} have no status")
    if identity(kind, raw) != (before["namespace"], name):
        _reject(kind, name, [Violation("metadata", "the name and namespace cannot change: create another object")])
    version = raw["metadata"].get("resourceVersion")
    if not version and kind not in (SECRET, CONFIG_MAP):
        _reject(kind, name, [Violation("metadata.resourceVersion", "an update must name the version that it read")])
    check_preconditions(kind, old, raw["metadata"].get("uid"), version)

    if status:
        new = _with_status_of(raw, old)
    else:
        metadata = _without(raw["metadata"], *_SERVER_SET)
        metadata |= {key: before[key] for key in (*_SERVER_SET, "resourceVersion") if key in before}
        new = (_with_status_of(old, raw) if kind in CUSTOM_KINDS else raw) | {"metadata": metadata}
    new = _normalized(kind, new)
    _reject(kind, name, schema_violations(kind, new, old))
    if "deletionTimestamp" in before and set(finalizers(new)) - set(finalizers(old)):
        _reject(kind, name, [Violation("metadata.finalizers", "none can be added while the object is being deleted")])
    if kind in CUSTOM_KINDS and not same(_without(new, "metadata", "status"), _without(old, "metadata", "status")):
        new["metadata"]["generation"] += 1
    return new


def patched(kind: Kind[Any], old: Json, change: Json) -> Json:
    """What a merge patch asks to have written. Unlike a replacement's, its uid is no precondition."""
    raw: Json = merge_patched(old, change)
    if isinstance(metadata := raw.get("metadata"), dict):
        if (metadata.get("uid") or old["metadata"]["uid"]) != old["metadata"]["uid"]:
            _reject(kind, old["metadata"]["name"], [Violation("metadata.uid", "cannot change: leave it out")])
        raw["metadata"] = {"resourceVersion": old["metadata"]["resourceVersion"]} | metadata
    return raw


def terminating(old: Json, now: str) -> Json:
    """`old`, marked as waiting for its finalizers."""
    if "deletionTimestamp" in old["metadata"]:
        return old
    metadata = old["metadata"] | {"deletionTimestamp": now, "deletionGracePeriodSeconds": 0}
    if "generation" in metadata:
        metadata["generation"] += 1
    return old | {"metadata": metadata}


def check_preconditions(kind: Kind[Any], live: Json, uid: object, resource_version: object) -> None:
    metadata = live["metadata"]
    subject = f'{kind.plural} "{metadata["name"]}"'
    if uid and uid != metadata["uid"]:
        raise Conflict(f"{subject} was deleted and made again since it was read: read it and try again")
    if resource_version and resource_version != metadata["resourceVersion"]:
        raise Conflict(f"{subject} has been modified since it was read: read it and try again")


def encoded(kind: Kind[Any], raw: Json) -> bytes:
    body = msgspec.json.encode(raw)
    if len(body) > MAX_OBJECT_BYTES:
        advice = f"it takes {len(body)} bytes and the limit is {MAX_OBJECT_BYTES}: make it smaller"
        _reject(kind, raw["metadata"]["name"], [Violation("", advice)])
    return body


def finalizers(raw: Json) -> list[str]:
    return list(raw["metadata"].get("finalizers", ()))


def same(one: Json, other: Json) -> bool:
    # Not `==`, for which true is 1.
    return msgspec.json.encode(one, order="sorted") == msgspec.json.encode(other, order="sorted")


def merge_patched(target: Any, change: Any) -> Any:
    """RFC 7386."""
    if not isinstance(change, dict):
        return change
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in change.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = merge_patched(result.get(key), value)
    return result


def selects(selector: Selector | None, labels: dict[str, str]) -> bool:
    return all(key in labels and value in (None, labels[key]) for key, value in (selector or {}).items())


def _normalized(kind: Kind[Any], raw: Json) -> Json:
    metadata: Json = {key: value for key, value in raw["metadata"].items() if value not in (None, "", {}, [])}
    for key in ("labels", "annotations"):
        if isinstance(metadata.get(key), dict):
            metadata[key] = {name: "" if value is None else value for name, value in metadata[key].items()}
    new: Json = {"apiVersion": kind.api_version, "kind": kind.name} | raw | {"metadata": metadata}
    if kind is SECRET:
        texts, data = new.pop("stringData", None) or {}, new.get("data") or {}
        if not isinstance(texts, dict) or not all(isinstance(text, str) for text in texts.values()):
            _reject(kind, metadata.get("name", ""), [Violation("stringData", "must map keys to strings: quote them")])
        if isinstance(data, dict):
            new["data"] = data | {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
        new["type"] = new.get("type") or "Opaque"
    if kind in (SECRET, CONFIG_MAP):
        new = {key: value for key, value in new.items() if value not in (None, {})}
    return as_stored(kind, new)


def _with_status_of(source: Json, rest: Json) -> Json:
    return _without(rest, "status") | ({"status": source["status"]} if "status" in source else {})


def _without(fields: Json, *keys: str) -> Json:
    return {key: value for key, value in fields.items() if key not in keys}


def _reject(kind: Kind[Any], name: str, violations: Iterable[Violation]) -> None:
    if found := list(violations):
        raise Invalid(summary(kind.name, name, found))
