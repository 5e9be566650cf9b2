"""Responses to validating and mutating AdmissionReviews."""

import base64
from collections.abc import Callable
from typing import Any

import msgspec

from fissile.model.kinds import Kind
from fissile.model.schema.fields import Json, Value
from fissile.model.schema.rules import summary
from fissile.model.validation import unknown_fields, write_violations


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


def mutate(patch_of: Callable[[Json, Json], list[Json]], request: Request) -> Json:
    new, old = request.object, request.old_object
    if new and old and not request.sub_resource and (patch := patch_of(new, old)):
        return respond(request, patchType="JSONPatch", patch=base64.b64encode(msgspec.json.encode(patch)).decode())
    return respond(request)


def respond(request: Request, *, allowed: bool = True, **details: object) -> Json:
    response = {"uid": request.uid, "allowed": allowed, **details}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
