"""The mutating webhook's two JSON patches, which make up for how Fission's CLI updates an object.

Each function takes the new and the old object. It returns no operations if the update needs none, or should conflict.
"""

from fissile.model import names
from fissile.model.schema.fields import Json
from fissile.settings.webhook import OWN_FIELDS

# The generation stands for the spec as the client read it. The others might be this client's edit or another's, and
# nothing tells which, so there a difference stays a conflict.
_UNCHANGED = ("uid", "generation", "labels", "annotations", "ownerReferences")
_FISSIONS_STATUS = {"conditions", "observedGeneration"}


def rebase(new: Json, old: Json) -> list[Json]:
    """Rebases a stale update, if only a controller's own writes came between its read and its write.

    Fission's CLI replaces an object as it read it, and does not retry. The API server compares resource versions only
    after mutating admission, and ignores the status in such a write. So giving it the live version loses nothing.
    """
    sent, live = new.get("metadata") or {}, old.get("metadata") or {}
    if sent.get("resourceVersion") in (None, "", live.get("resourceVersion")) or live.get("deletionTimestamp"):
        return []
    # A patch request arrives here already applied to the live object, whose generation and status it then has. Its
    # resource version is all that guards it.
    if new.get("status") == old.get("status"):
        return []
    if any((sent.get(field) or None) != (live.get(field) or None) for field in _UNCHANGED):
        return []
    finalizers, sent_finalizers = live.get("finalizers") or [], sent.get("finalizers") or []
    if sent_finalizers not in (finalizers, [one for one in finalizers if one != names.FINALIZER]):
        return []
    changes = {"resourceVersion": live["resourceVersion"]} | ({"finalizers": finalizers} if finalizers else {})
    return [{"op": "add", "path": f"/metadata/{field}", "value": value} for field, value in changes.items()]


def keep_own_fields(new: Json, old: Json) -> list[Json]:
    """Keeps a Function's own fields through an update by Fission's CLI, which drops what its types lack.

    That client shows itself by the status that it sends back, from which our fields are missing too. Others send all
    of the status that they read, or none.
    """
    sent, live = new.get("status") or {}, old.get("status") or {}
    if not (sent.get("conditions") and sent.keys() <= _FISSIONS_STATUS and not live.keys() <= _FISSIONS_STATUS):
        return []
    dropped = (name for name in OWN_FIELDS if name in old["spec"] and name not in new["spec"])
    return [{"op": "add", "path": f"/spec/{name}", "value": old["spec"][name]} for name in dropped]
