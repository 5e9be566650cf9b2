"""What a weighted route declares once a canary has written its weights. No I/O.

Server-side apply keeps a field that another writer owns, so to leave the weights is to declare none.
"""

from collections.abc import Iterable
from copy import deepcopy

from fissile.client.deploy import weights
from fissile.model.schema.fields import Json

_FORCE = "pulumi.com/patchForce"
_OUR_MANAGER = "pulumi-kubernetes"


def beside_canaries(route: Json, live: Json | None, canaries: Iterable[Json]) -> Json:
    """`route` has a spec and metadata, as the program gives them."""
    route = deepcopy(route)
    annotations, reference = route["metadata"].setdefault("annotations", {}), route["spec"]["functionref"]
    weights.record(route)
    if live is None or not (theirs := _written_by_others(live)):
        return route
    shares = {name for name, weight in (live["spec"]["functionref"].get("functionweights") or {}).items() if weight}
    if shares <= theirs and weights.belong_to_canary(route, live, canaries):
        del reference["functionweights"]
    else:
        # A share that the program no longer names would stay.
        reference["functionweights"] = dict.fromkeys(shares & theirs, 0) | reference["functionweights"]
        annotations[_FORCE] = "true"
    return route


def _written_by_others(live: Json) -> set[str]:
    """The functions whose weights those own."""
    managed = live["metadata"].get("managedFields") or ()
    owned = (one.get("fieldsV1", {}) for one in managed if not one.get("manager", "").startswith(_OUR_MANAGER))
    maps = (fields.get("f:spec", {}).get("f:functionref", {}).get("f:functionweights", {}) for fields in owned)
    return {key.removeprefix("f:") for keys in maps for key in keys if key != "."}
