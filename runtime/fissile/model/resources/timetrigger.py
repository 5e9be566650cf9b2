"""TimeTrigger: calls a function on a schedule."""

from typing import Annotated

from msgspec import Meta, field

from fissile.model.resources.fields import FunctionRef, Resource, Status, Value
from fissile.model.rules import Rule
from fissile.model.rules.references import NAMES_A_FUNCTION


class TimeTriggerSpec(Value, frozen=True, kw_only=True):
    cron: str
    function_ref: FunctionRef = field(name="functionref")
    method: Annotated[str, Meta(extra={"stored_default": True})] = "POST"
    subpath: Annotated[str, Meta(extra={"stored_default": True})] = "/"


class TimeTrigger(Resource, frozen=True, kw_only=True):
    spec: TimeTriggerSpec
    status: Status = Status()


RULES: tuple[Rule, ...] = (NAMES_A_FUNCTION,)
