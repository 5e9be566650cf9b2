"""TimeTrigger: calls a function on a schedule."""

from typing import Annotated
from urllib.parse import unquote

from msgspec import Meta, field

from fissile.base.errors import UserError
from fissile.model.conditions import timestamp
from fissile.model.resources.delivery import VALID_MODE, VALID_RETRIES, Skipped, target_error
from fissile.model.resources.httptrigger import METHODS
from fissile.model.resources.references import FUNCTION_COLUMN, NAMES_A_FUNCTION, NAMES_ONE_QUALIFIER, called_functions
from fissile.model.schema.fields import FunctionRef, Resource, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, readiness
from fissile.model.schema.rules import ResourceError, quoted

MAX_SUBPATH = 2048
TIMER_METHODS = tuple(method for method in METHODS if method != "CONNECT")


class TimeTriggerSpec(Value, frozen=True, kw_only=True):
    cron: str  # Five fields, six with seconds first, `@hourly` or `@every 90s`. It may start with `CRON_TZ=ZONE`.
    function_ref: FunctionRef = field(name="functionref")  # The function to call.
    method: Annotated[str, Meta(extra={"stored_default": True})] = "POST"  # The call's method.
    subpath: Annotated[str, Meta(extra={"stored_default": True})] = "/"  # The path that the function sees.


class Tick(Value, frozen=True, kw_only=True):
    time: Annotated[int, Meta(description="When it was due, in Unix seconds.")] = 0
    state: Annotated[str, Meta(description="Calling, Retrying, Delivered, Failed, Interrupted or Missed.")] = ""
    attempts: int = 0  # The calls made for it so far.
    failures: Annotated[int, Meta(description="The attempts that may have run the function, and failed.")] = 0
    caller: Annotated[str, Meta(description="The leader that took the latest attempt.")] = ""
    retry_at: int = 0  # When the next attempt is due, in Unix seconds.


class TimeTriggerStatus(Status, frozen=True, kw_only=True):
    cron: Annotated[str, Meta(description="The schedule that is registered.")] = ""
    since: Annotated[int, Meta(description="No tick up to this Unix second is still to be taken.")] = 0
    last_tick: Tick = Tick()  # The latest tick.
    skipped: Skipped = Skipped()  # The ticks that were not delivered.


class TimeTrigger(Resource, frozen=True, kw_only=True):
    spec: TimeTriggerSpec
    status: TimeTriggerStatus = TimeTriggerStatus()


def tick_headers(timer: str, due: int) -> dict[str, str]:
    return {"X-Fission-Timer-Name": timer, "X-Fission-Timer-Tick": timestamp(due)}


def timer_error(spec: TimeTriggerSpec) -> ResourceError | None:
    from fissile.model.cron import parse_cron  # it loads the time zone machinery, which most processes never need

    try:
        parse_cron(spec.cron)
    except UserError as error:
        return ResourceError("InvalidCron", str(error))
    if (spec.method.upper() or "POST") not in TIMER_METHODS:
        advice = f"Give one of {', '.join(TIMER_METHODS)}."
        return ResourceError("InvalidTarget", f"{quoted(spec.method)} is no method. {advice}")
    segments = unquote(spec.subpath.partition("?")[0]).split("/")
    if ".." in segments or "#" in spec.subpath or not spec.subpath.isprintable() or len(spec.subpath) > MAX_SUBPATH:
        advice = f"Give up to {MAX_SUBPATH} printable characters, with no # and no .. segment."
        return ResourceError("InvalidTarget", f"{quoted(spec.subpath)} cannot be a subpath. {advice}")
    return target_error(spec.function_ref)


TIME_TRIGGER = Kind(
    "fission.io/v1",
    "TimeTrigger",
    "timetriggers",
    TimeTrigger,
    rules=(NAMES_A_FUNCTION, NAMES_ONE_QUALIFIER, VALID_RETRIES, VALID_MODE),
    check=lambda one: timer_error(one.spec),
    references=called_functions,
    trigger_source=lambda one: one.spec.cron,
    apply_order=60,
    printer_columns=(PrinterColumn("Cron", ".spec.cron"), FUNCTION_COLUMN, *READY_COLUMNS),
    columns={
        "CRON": lambda one: one.spec.cron,
        "FUNCTION": lambda one: one.spec.function_ref.target,
        "METHOD": lambda one: one.spec.method,
        "SUBPATH": lambda one: one.spec.subpath,
        "READY": readiness,
        "LAST": lambda one: one.status.last_tick.state,
        "SKIPPED": lambda one: str(one.status.skipped.total),
    },
)
