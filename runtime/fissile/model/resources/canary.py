"""CanaryConfig: moves calls from one function or version to another while the new one stays healthy."""

from typing import Annotated, Literal

from msgspec import Meta, field

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model.resources.alias import FunctionAlias
from fissile.model.resources.httptrigger import HTTPTriggerSpec
from fissile.model.resources.version import is_version_name
from fissile.model.resources.versioning import DEFAULT_MIN_CALLS, MOST_MIN_CALLS
from fissile.model.schema.fields import Resource, Status, Value
from fissile.model.schema.kind import Kind, PrinterColumn, Reference, readiness
from fissile.model.schema.objectmeta import is_dns_subdomain
from fissile.model.schema.rules import ResourceError, quoted

FAILURES_ANNOTATION = "fissile.dev/canary-failures"
Failures = Literal["new-4xx-5xx", "5xx", "4xx-5xx"]
NEW_4XX = "new-4xx-5xx"  # the default, where a 4xx fails only beyond the old function's rate
FIRST_FAILING_STATUS = {NEW_4XX: 500, "5xx": 500, "4xx-5xx": 400}
MIN_CALLS_ANNOTATION = "fissile.dev/canary-min-calls"
# On a route or an alias: the weights that a canary last gave it, as JSON. `spec apply` and Pulumi leave those.
WEIGHTS_ANNOTATION = "fissile.dev/canary-weights"
# With "true" the canary writes the route's whole map of weights, so that whatever declares the route need not.
OWNS_WEIGHTS_ANNOTATION = "fissile.dev/canary-owns-weights"


class CanaryConfigSpec(Value, frozen=True, kw_only=True):
    trigger: str  # The HTTPTrigger, which weights both functions or names an alias. Empty with `alias`.
    new_function: str = field(name="newfunction")  # The function that gains calls. For an alias, the version.
    old_function: str = field(name="oldfunction")  # The one that has them now.
    alias: str = ""  # In place of `trigger`: the FunctionAlias whose calls move.
    # The percentage that each step moves, from 1 to 100.
    weight_increment: int = field(default=0, name="weightincrement")
    duration: str = ""  # How long each step is watched, such as 2m.
    # It rolls back above this percentage of failures.
    failure_threshold: int = field(default=0, name="failurethreshold")
    failure_type: str = ""  # Empty or `status-code`, which mean the same.


class Tally(Value, frozen=True, kw_only=True):
    calls: int = 0  # All calls.
    failures: int = 0  # Those that failed.
    client_errors: Annotated[dict[str, int], Meta(description="By status, where 4xx are compared.")] = {}


class Step(Value, frozen=True, kw_only=True):
    weight: Annotated[int, Meta(description="The new function's share, in percent.")] = 0
    since: Annotated[int, Meta(description="When counting began, in Unix seconds; 0 until the route is set.")] = 0
    tally: Tally = Tally()  # The new function's calls in this step.
    routers: Annotated[dict[str, Tally], Meta(description="Each router's counters, as last read.")] = {}
    old_tally: Annotated[Tally, Meta(description="The old function's calls in this step.")] = Tally()
    old_routers: Annotated[dict[str, Tally], Meta(description="Each router's counters for it.")] = {}
    earlier: Annotated[Tally, Meta(description="Its calls before this step, for when it now has few.")] = Tally()
    counted: Annotated[str, Meta(description="The path and the statuses that those counters are of.")] = ""
    verdict: Annotated[str, Meta(description="The final status, once the route has this weight.")] = ""
    error: str = ""  # Why the new version failed, if not by its calls.


class CanaryConfigStatus(Status, frozen=True, kw_only=True):
    status: str = ""  # pending, succeeded, failed or aborted.
    release: Annotated[str, Meta(description="The route and the functions that this status is about.")] = ""
    step: Step = Step()  # The current step.


class CanaryConfig(Resource, frozen=True, kw_only=True):
    spec: CanaryConfigSpec
    status: CanaryConfigStatus = CanaryConfigStatus()

    @property
    def failures(self) -> str:
        return self.metadata.annotations.get(FAILURES_ANNOTATION, NEW_4XX)

    @property
    def min_calls(self) -> int:
        """The calls that a step needs. 0 if the annotation is not valid."""
        text = self.metadata.annotations.get(MIN_CALLS_ANNOTATION, str(DEFAULT_MIN_CALLS))
        return int(text) if text.isdecimal() and len(text) < 10 and int(text) <= MOST_MIN_CALLS else 0

    @property
    def owns_weights(self) -> bool:
        return self.metadata.annotations.get(OWNS_WEIGHTS_ANNOTATION) == "true"

    @property
    def release(self) -> str:
        return f"{self.spec.trigger or self.spec.alias}: {self.spec.old_function} to {self.spec.new_function}"


def canary_error(canary: CanaryConfig) -> ResourceError | None:
    try:
        _check_canary(canary)
    except UserError as error:
        return ResourceError("InvalidConfig", str(error))
    return None


def canary_route_error(canary: CanaryConfig, route: HTTPTriggerSpec | None) -> ResourceError | None:
    spec = canary.spec
    if route is None:
        return ResourceError("WaitingForRoute", f"There is no HTTPTrigger {spec.trigger!r}. Create it.")
    pair, weights = {spec.old_function, spec.new_function}, route.function_ref.weights
    fits = pair <= weights.keys() and not any(weights[other] for other in weights.keys() - pair)
    if route.function_ref.type == "function-weights" and (fits or canary.owns_weights):
        return None
    shares = f"--function {spec.old_function} --weight 100 --function {spec.new_function} --weight 0"
    return ResourceError(
        "WaitingForRoute",
        f"HTTPTrigger {spec.trigger!r} must weight both functions, and no other. "
        f"Run `fissile route update --name {spec.trigger} {shares}`.",
    )


def canary_alias_error(canary: CanaryConfig, alias: FunctionAlias | None) -> ResourceError | None:
    spec = canary.spec
    if alias is None:
        return ResourceError("WaitingForAlias", "Its alias does not exist. Create it with `fissile alias create`.")
    function, present = alias.spec.function_name, alias.spec.version or alias.status.resolved_version
    if not all(is_version_name(function, name) for name in (spec.old_function, spec.new_function)):
        advice = f"For an alias, oldfunction and newfunction are versions, such as {function}-v1."
        return ResourceError("InvalidConfig", advice)
    if present != spec.old_function and canary.status.release != canary.release:
        return ResourceError("WaitingForAlias", f"Alias {alias.alias!r} is at {present}, and not {spec.old_function}.")
    return None


def _check_canary(canary: CanaryConfig) -> None:
    spec = canary.spec
    if spec.trigger and spec.alias:
        raise UserError("Give either trigger or alias.")
    if not is_dns_subdomain(spec.trigger or spec.alias):
        raise UserError(f"trigger is {quoted(spec.trigger)}.", "Give the name of an HTTPTrigger, or an alias.")
    if spec.new_function == spec.old_function or not all(map(is_dns_subdomain, (spec.new_function, spec.old_function))):
        raise UserError("newfunction and oldfunction must be the names of two different functions.")
    if spec.weight_increment < 1:
        raise UserError(f"weightincrement is {spec.weight_increment}.", "Give 1 to 100.")
    if not 0 <= spec.failure_threshold <= 100:
        raise UserError(f"failurethreshold is {spec.failure_threshold}.", "Give a percentage from 0 to 100.")
    if parse_duration(spec.duration) < 1:
        raise UserError(f"duration is {quoted(spec.duration)}.", "Give 1s or more.")
    if spec.failure_type not in ("", "status-code"):
        raise UserError(f"failureType is {quoted(spec.failure_type)}.", "Set it to status-code, the only one.")
    if canary.failures not in FIRST_FAILING_STATUS:
        known = ", ".join(FIRST_FAILING_STATUS)
        raise UserError(f"{FAILURES_ANNOTATION} is {quoted(canary.failures)}.", f"Give one of {known}.")
    if not canary.min_calls:
        given = quoted(canary.metadata.annotations[MIN_CALLS_ANNOTATION])
        raise UserError(f"{MIN_CALLS_ANNOTATION} is {given}.", f"Give 1 to {MOST_MIN_CALLS}.")


CANARY = Kind(
    "fission.io/v1",
    "CanaryConfig",
    "canaryconfigs",
    CanaryConfig,
    check=canary_error,
    references=lambda one: [
        Reference("spec.alias", "FunctionAlias", one.spec.alias)
        if one.spec.alias
        else Reference("spec.trigger", "HTTPTrigger", one.spec.trigger)
    ],
    apply_order=80,
    spec_file_prefix="canary",
    printer_columns=(
        PrinterColumn("Trigger", ".spec.trigger"),
        PrinterColumn("Old", ".spec.oldfunction"),
        PrinterColumn("New", ".spec.newfunction"),
        PrinterColumn("Status", ".status.status"),
    ),
    columns={
        "TRIGGER": lambda one: one.spec.trigger or one.spec.alias,
        "OLD": lambda one: one.spec.old_function,
        "NEW": lambda one: one.spec.new_function,
        "WEIGHT": lambda one: f"{one.status.step.weight}%",
        "STATUS": lambda one: one.status.status,
        "READY": readiness,
    },
    wide_columns={
        "STEP": lambda one: one.spec.weight_increment,
        "INTERVAL": lambda one: one.spec.duration,
        "THRESHOLD": lambda one: one.spec.failure_threshold,
        "MESSAGE": lambda one: ready.message if (ready := one.status.condition("Ready")) else "",
    },
)
