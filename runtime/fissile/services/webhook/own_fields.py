"""Puts back what an update by Fission's CLI has dropped, as its types lack the field."""

from collections.abc import Iterator
from typing import Any

from fissile.model import kinds
from fissile.model.schema.fields import Json

_PINS = ("functionref.alias", "functionref.version")
# The fields of a spec that Fission v1.25 lacks. A route's guards are not here, as its CRD refuses to lose them.
FIELDS = {
    kinds.FUNCTION.name: (
        *("env", "envFrom", "protocol", "style", "command", "secrets.mountPath", "configmaps.mountPath"),
        *("streaming", "provisionedConcurrency", "invocation", "state", "versioning"),
        *("tool", "tool.outputSchema", "tool.alias"),
    ),
    kinds.PACKAGE.name: ("source.filename", "deployment.filename"),
    kinds.HTTP_TRIGGER.name: (*_PINS, "invocationMode", "routeConfig"),
    kinds.TIME_TRIGGER.name: _PINS,
    kinds.QUEUE_TRIGGER.name: _PINS,
    kinds.WATCH_TRIGGER.name: _PINS,
    kinds.CANARY.name: ("alias",),
}
_FISSIONS_STATUS = {
    *("conditions", "observedGeneration", "status", "buildstatus", "buildlog", "lastUpdateTimestamp"),
    *("provisionedReady", "provisionedTarget", "provisionedSpecTarget"),
}
_IDENTITY = ("name", "literal", "url")  # with another of these, a reference or an archive is a new one


def restore(new: Json, old: Json) -> list[Json]:
    """A JSON patch for `new`."""
    if not (_is_from_fissions_cli(new, old) and isinstance(spec := new.get("spec"), dict)):
        return []
    patch = []
    for field in FIELDS.get(old["kind"], ()):
        *parents, name = field.split(".")
        for pointer, sent, live in _counterparts(spec, old["spec"], *parents):
            if name in live and name not in sent and not _was_set_by_fissions_cli(old, field):
                patch.append({"op": "add", "path": f"{pointer}/{name}", "value": live[name]})
    return patch


def warning(patch: list[Json]) -> str:
    """A later release of that CLI may have meant to remove the field, and nothing tells the releases apart."""
    fields = ", ".join(one["path"][1:].replace("/", ".") for one in patch)
    return f"kept {fields}, which this update left out; to remove such a field, use fissile or kubectl"


def _is_from_fissions_cli(new: Json, old: Json) -> bool:
    """It sends back the status that it read, less our fields. Others send all of it, or none."""
    sent, live = new.get("status"), old.get("status") or {}
    if not (isinstance(sent, dict) and (sent.get("conditions") or sent.get("buildstatus"))):
        return False
    return sent.keys() <= _FISSIONS_STATUS and not live.keys() <= sent.keys()


def _counterparts(sent: Json, live: Json, field: str = "") -> Iterator[tuple[str, Json, Json]]:
    """The objects in that field that both specs have: the pointer, the object as sent, and as it is live."""
    if not field:
        yield "/spec", sent, live
        return
    for pointer, one in _objects(sent.get(field)):
        for _, other in _objects(live.get(field)):
            if all((one.get(key) or None) == (other.get(key) or None) for key in _IDENTITY):
                yield f"/spec/{field}{pointer}", one, other


def _objects(value: Any) -> list[tuple[str, Json]]:
    """The schema has not been applied to the new object yet, so it may hold anything."""
    found = [(f"/{index}", one) for index, one in enumerate(value)] if isinstance(value, list) else [("", value)]
    return [(pointer, one) for pointer, one in found if isinstance(one, dict)]


def _was_set_by_fissions_cli(live: Json, field: str) -> bool:
    """Then the team's release of it knows the field, and has left it out on purpose."""
    for entry in live["metadata"].get("managedFields") or ():
        owned = entry.get("fieldsV1") if entry.get("manager", "").startswith("fission") else None
        for name in ("spec", *field.split(".")):
            owned = (owned or {}).get(f"f:{name}")
        if owned is not None:
            return True
    return False
