"""TimeTrigger: calls a function on a schedule."""

from typing import Annotated

from msgspec import Meta, field

from fissile.model.resources.delivery import Skipped, retry_violations
from fissile.model.schema.fields import FunctionRef, Resource, Status, Value
from fissile.model.schema.references import NAMES_A_FUNCTION
from fissile.model.schema.rules import AdmissionRule, Rule


class TimeTriggerSpec(Value, frozen=True, kw_only=True):
    cron: str
    function_ref: FunctionRef = field(name="functionref")
    method: Annotated[str, Meta(extra={"stored_default": True})] = "POST"
    subpath: Annotated[str, Meta(extra={"stored_default": True})] = "/"


class Tick(Value, frozen=True, kw_only=True):
    time: Annotated[int, Meta(description="When it was due, in Unix seconds.")] = 0
    state: Annotated[str, Meta(description="Calling, Retrying, Delivered, Failed, Interrupted or Missed.")] = ""
    attempts: int = 0
    failures: Annotated[int, Meta(description="The attempts that may have run the function, and failed.")] = 0
    caller: Annotated[str, Meta(description="The leader that took the latest attempt.")] = ""
    retry_at: int = 0


class TimeTriggerStatus(Status, frozen=True, kw_only=True):
    cron: Annotated[str, Meta(description="The schedule that is registered.")] = ""
    since: Annotated[int, Meta(description="No tick up to this Unix second is still to be taken.")] = 0
    last_tick: Tick = Tick()
    skipped: Skipped = Skipped()


class TimeTrigger(Resource, frozen=True, kw_only=True):
    spec: TimeTriggerSpec
    status: TimeTriggerStatus = TimeTriggerStatus()


RULES: tuple[Rule, ...] = (NAMES_A_FUNCTION, AdmissionRule(retry_violations))
