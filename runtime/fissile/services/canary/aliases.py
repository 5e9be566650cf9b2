"""A canary on an alias: what it writes there, and how it tells that someone else has. No I/O."""

import json

from fissile.model.resources.alias import FunctionAlias
from fissile.model.resources.canary import WEIGHTS_ANNOTATION, CanaryConfig
from fissile.model.schema.fields import Json


def _spec_of(alias: FunctionAlias) -> Json:
    spec = alias.spec
    return {"version": spec.version or None, "weight": spec.weight, "secondaryVersion": spec.secondary_version or None}


def _wanted(canary: CanaryConfig) -> Json:
    """The old version stays the primary to the end, so that a rollback at any step goes back to it."""
    spec, step = canary.spec, canary.status.step
    if step.verdict:
        winner = spec.new_function if step.verdict == "succeeded" else spec.old_function
        return {"version": winner, "weight": None, "secondaryVersion": None}
    return {"version": spec.old_function, "weight": 100 - step.weight, "secondaryVersion": spec.new_function}


def _record(canary: CanaryConfig, spec: Json) -> Json:
    return {"canary": f"{canary.metadata.uid} {canary.release}", "spec": spec}


def change_due(canary: CanaryConfig, alias: FunctionAlias) -> Json | None:
    """The merge patch that the alias needs before this step can go on, if any."""
    wanted = _wanted(canary)
    annotations = {WEIGHTS_ANNOTATION: json.dumps(_record(canary, wanted))}
    if _spec_of(alias) == wanted and annotations.items() <= alias.metadata.annotations.items():
        return None
    metadata = {"resourceVersion": alias.metadata.resource_version, "annotations": annotations}
    return {"metadata": metadata, "spec": wanted | {"packageDigest": None}}


def was_overruled(canary: CanaryConfig, alias: FunctionAlias) -> bool:
    """Whether the alias is no longer as this release last left it."""
    text = alias.metadata.annotations.get(WEIGHTS_ANNOTATION, "")
    is_ours = json.dumps(_record(canary, {})["canary"]) in text
    return (is_ours or bool(canary.status.step.since)) and text != json.dumps(_record(canary, _spec_of(alias)))
