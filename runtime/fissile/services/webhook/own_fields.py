"""Keeps a Function's own fields through an update by Fission's CLI, which drops what its types lack.

That client shows itself by the status that it sends back, from which our fields are missing too. Others send all of
the status that they read, or none.
"""

from fissile.model.schema.fields import Json
from fissile.settings.webhook import OWN_FIELDS

_FISSIONS_STATUS = {"conditions", "observedGeneration"}


def patch(new: Json, old: Json) -> list[Json]:
    """The JSON patch for `new`."""
    sent, live = new.get("status") or {}, old.get("status") or {}
    if not (sent.get("conditions") and sent.keys() <= _FISSIONS_STATUS and not live.keys() <= _FISSIONS_STATUS):
        return []
    dropped = (name for name in OWN_FIELDS if name in old["spec"] and name not in new["spec"])
    return [{"op": "add", "path": f"/spec/{name}", "value": old["spec"][name]} for name in dropped]
