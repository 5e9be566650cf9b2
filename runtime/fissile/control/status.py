"""Updates of a status or a finalizer, which are patched in, and only when they differ."""

from collections.abc import Iterable
from typing import Any

import msgspec

from fissile.model.conditions import condition, merged, timestamp
from fissile.model.kinds import Kind
from fissile.model.schema.fields import UNSUPPORTED_FIELD, Condition, Json, Resource, Status, merge_patch
from fissile.store.base import Store

FIELDS_KNOWN = "FieldsKnown"


async def publish(
    store: Store,
    kind: Kind[Any],
    live: Resource,
    conditions: Iterable[Condition],
    drop: Iterable[str] = (),
    **fields: object,
) -> Json | None:
    """Sets `conditions` and the status `fields` (by their Python names). Returns the object if it was written.

    Raises Conflict if `live` is stale: the list of conditions is shared with other controllers.
    """
    status: Status = live.status  # type: ignore[attr-defined]
    generation = live.metadata.generation
    conditions = [*(one for one in conditions if one.type != FIELDS_KNOWN), *_fields_known(live)]
    wanted = msgspec.structs.replace(
        status,
        conditions=merged(status.conditions, conditions, generation, timestamp(), [*drop, FIELDS_KNOWN]),
        observed_generation=generation,
        **fields,
    )
    if wanted == status:
        return None
    change = {
        "metadata": {"resourceVersion": live.metadata.resource_version},
        "status": merge_patch(msgspec.to_builtins(status), msgspec.to_builtins(wanted)),
    }
    return await store.patch(kind, *live.key, change, status=True)


async def set_finalizer(store: Store, kind: Kind[Any], live: Resource, finalizer: str, wanted: bool) -> bool:
    """Returns whether that took a write. Raises Conflict if `live` is stale."""
    metadata = live.metadata
    if (finalizer in metadata.finalizers) == wanted or (wanted and metadata.deletion_timestamp):
        return False
    others = [each for each in metadata.finalizers if each != finalizer]
    change = {"resourceVersion": metadata.resource_version, "finalizers": [*others, finalizer] if wanted else others}
    await store.patch(kind, *live.key, {"metadata": change})
    return True


def _fields_known(live: Resource) -> list[Condition]:
    """Every kind gets this condition, while its spec has a field that nothing acts on."""
    if live.unsupported:
        return [condition(FIELDS_KNOWN, False, UNSUPPORTED_FIELD, live.unsupported)]
    if not live.unknown_fields:
        return []
    named = ", ".join(sorted(live.unknown_fields))
    return [condition(FIELDS_KNOWN, False, "UnknownFields", f"These are kept, and have no effect: {named}")]
