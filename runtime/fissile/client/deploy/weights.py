"""Route weights on apply: whether the spec file or a canary owns them. No I/O."""

import json
from collections.abc import Iterable

from fissile.client.api import view
from fissile.client.manifests import APPLIED_WEIGHTS, json_annotation
from fissile.model.kinds import CANARY, HTTP_TRIGGER
from fissile.model.resources.canary import WEIGHTS_ANNOTATION
from fissile.model.schema.fields import Json


def record(wanted: Json) -> None:
    if (weights := _weights(wanted)) is not None:
        wanted["metadata"]["annotations"][APPLIED_WEIGHTS] = json.dumps(weights, sort_keys=True)


def belong_to_canary(wanted: Json, live: Json, canaries: Iterable[Json]) -> bool:
    """They are once a canary has the route or has left its mark there, until the file's own weights are edited."""
    ours, theirs = _weights(wanted), _weights(live)
    if ours is None or theirs is None:
        return False
    applied = json_annotation(live, APPLIED_WEIGHTS, object)
    # Where no apply has recorded any, only another set of functions shows an edit.
    is_edited = not ours.keys() <= theirs.keys() if applied is None else applied != ours
    place = live["metadata"]["namespace"], live["metadata"]["name"]
    has_canary = any((one.key[0], one.spec.trigger) == place for one in (view(CANARY, raw) for raw in canaries))
    return not is_edited and (has_canary or json_annotation(live, WEIGHTS_ANNOTATION, object) == theirs)


def keep(wanted: Json, live: Json) -> None:
    wanted["spec"]["functionref"] = live["spec"]["functionref"]
    if mark := (live["metadata"].get("annotations") or {}).get(WEIGHTS_ANNOTATION):
        wanted["metadata"]["annotations"][WEIGHTS_ANNOTATION] = mark


def _weights(route: Json) -> dict[str, int] | None:
    reference = view(HTTP_TRIGGER, route).spec.function_ref
    return None if reference.type == "name" else dict(reference.weights)
