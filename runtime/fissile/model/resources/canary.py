"""CanaryConfig: moves a route's weight from one function to another while the new one stays healthy."""

from typing import Annotated, Literal

from msgspec import Meta, field

from fissile.model.schema.fields import Resource, Status, Value

FAILURES_ANNOTATION = "fissile.dev/canary-failures"
Failures = Literal["new-4xx-5xx", "5xx", "4xx-5xx"]
NEW_4XX = "new-4xx-5xx"  # the default, where a 4xx fails only beyond the old function's rate
FIRST_FAILING_STATUS = {NEW_4XX: 500, "5xx": 500, "4xx-5xx": 400}
MIN_CALLS_ANNOTATION = "fissile.dev/canary-min-calls"
DEFAULT_MIN_CALLS, MOST_MIN_CALLS = 20, 1_000_000
# On a route: the weights that a canary last gave it, as JSON. `spec apply` and Pulumi leave those.
WEIGHTS_ANNOTATION = "fissile.dev/canary-weights"
# With "true" the canary writes the route's whole map of weights, so that whatever declares the route need not.
OWNS_WEIGHTS_ANNOTATION = "fissile.dev/canary-owns-weights"


class CanaryConfigSpec(Value, frozen=True, kw_only=True):
    trigger: str
    new_function: str = field(name="newfunction")
    old_function: str = field(name="oldfunction")
    weight_increment: int = field(default=0, name="weightincrement")
    duration: str = ""
    failure_threshold: int = field(default=0, name="failurethreshold")
    failure_type: str = ""


class Tally(Value, frozen=True, kw_only=True):
    calls: int = 0
    failures: int = 0
    client_errors: Annotated[dict[str, int], Meta(description="By status, where 4xx are compared.")] = {}


class Step(Value, frozen=True, kw_only=True):
    weight: Annotated[int, Meta(description="The new function's share, in percent.")] = 0
    since: Annotated[int, Meta(description="When counting began, in Unix seconds; 0 until the route is set.")] = 0
    tally: Tally = Tally()
    routers: Annotated[dict[str, Tally], Meta(description="Each router's counters, as last read.")] = {}
    old_tally: Annotated[Tally, Meta(description="The old function's calls in this step.")] = Tally()
    old_routers: Annotated[dict[str, Tally], Meta(description="Each router's counters for it.")] = {}
    earlier: Annotated[Tally, Meta(description="Its calls before this step, for when it now has few.")] = Tally()
    counted: Annotated[str, Meta(description="The path and the statuses that those counters are of.")] = ""
    verdict: Annotated[str, Meta(description="The final status, once the route has this weight.")] = ""


class CanaryConfigStatus(Status, frozen=True, kw_only=True):
    status: str = ""
    release: Annotated[str, Meta(description="The route and the functions that this status is about.")] = ""
    step: Step = Step()


class CanaryConfig(Resource, frozen=True, kw_only=True):
    spec: CanaryConfigSpec
    status: CanaryConfigStatus = CanaryConfigStatus()

    @property
    def failures(self) -> str:
        return self.metadata.annotations.get(FAILURES_ANNOTATION, NEW_4XX)

    @property
    def min_calls(self) -> int:
        """That a step needs. 0 if the annotation is not valid."""
        text = self.metadata.annotations.get(MIN_CALLS_ANNOTATION, str(DEFAULT_MIN_CALLS))
        return int(text) if text.isdecimal() and len(text) < 10 and int(text) <= MOST_MIN_CALLS else 0

    @property
    def owns_weights(self) -> bool:
        return self.metadata.annotations.get(OWNS_WEIGHTS_ANNOTATION) == "true"

    @property
    def release(self) -> str:
        return f"{self.spec.trigger}: {self.spec.old_function} to {self.spec.new_function}"
