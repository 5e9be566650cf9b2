"""`--maxretries`, for timers and watches."""

from fissile.cli.common import edits
from fissile.cli.framework import values
from fissile.cli.framework.grammar import Flag
from fissile.cli.framework.invocation import Invocation
from fissile.model.resources.delivery import MAX_RETRIES, RETRIES_ANNOTATION
from fissile.model.schema.fields import Json

FLAG = Flag("maxretries", "Further calls after the function has failed", values.whole(0, MAX_RETRIES), default="0")


def annotate(call: Invocation, raw: Json) -> None:
    if "maxretries" in call:
        annotations, retries = edits.part(raw["metadata"], "annotations"), call["maxretries"]
        edits.put(annotations, RETRIES_ANNOTATION, retries and str(retries))
        edits.put(raw["metadata"], "annotations", annotations)
