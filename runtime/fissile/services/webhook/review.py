"""Responses to validating and mutating AdmissionReviews."""

import base64
from collections.abc import Callable
from typing import Any

import msgspec

from fissile.model import names, unsupported
from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json, Value
from fissile.model.schema.rules import summary
from fissile.model.validation import unknown_fields, write_violations

# The generation stands for the spec as the client read it. The others might be this client's edit or another's, and
# nothing tells which, so there a difference stays a conflict.
_UNCHANGED = ("uid", "generation", "labels", "annotations", "ownerReferences")


class Request(Value, frozen=True, kw_only=True):
    uid: str
    name: str = ""
    sub_resource: str = ""
    object: Json | None = None
    old_object: Json | None = None


class Review(Value, frozen=True, kw_only=True):
    request: Request


def validate(kind: Kind[Any], request: Request) -> Json:
    new, old = request.object, request.old_object
    if new is None or request.sub_resource:
        return respond(request)
    if violations := write_violations(kind, new, old):
        status = {"code": 422, "reason": "Invalid", "message": summary(kind.name, request.name, violations)}
        return respond(request, allowed=False, status=status)
    # Said once, to whoever brought the field in, and not to each controller that touches the object.
    known = unknown_fields(kind, old) if old else []
    return respond(request, warnings=[str(field) for field in unknown_fields(kind, new) if field not in known][:10])


def refuse_unsupported(request: Request) -> Json:
    """Where a later Fission has left its CRDs, the API server would store these, and nothing would act on them."""
    if not (cause := unsupported.of_kind(str((request.object or {}).get("kind")))):
        return respond(request)
    return respond(request, allowed=False, status={"code": 422, "reason": "Invalid", "message": cause})


def mutate(
    patch_of: Callable[[Json, Json], list[Json]], request: Request, warning: Callable[[list[Json]], str] | None = None
) -> Json:
    new, old = request.object, request.old_object
    if new and old and not request.sub_resource and (patch := patch_of(new, old)):
        encoded = base64.b64encode(msgspec.json.encode(patch)).decode()
        return respond(request, patchType="JSONPatch", patch=encoded, warnings=[warning(patch)] if warning else [])
    return respond(request)


def respond(request: Request, *, allowed: bool = True, **details: object) -> Json:
    response = {"uid": request.uid, "allowed": allowed, **details}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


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
