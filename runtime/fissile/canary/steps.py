"""What a canary does next. No I/O; the time is passed in.

All that it knows is in its status. A weight is written there first, then to the route, and only then are calls
counted or a final status given. So a pass that is cut short anywhere takes no step twice.
"""

from typing import NamedTuple

from msgspec.structs import replace

from fissile.canary.counters import Readings, added, tally_in
from fissile.model.conditions import condition
from fissile.model.durations import parse_duration
from fissile.model.resources.canary import FIRST_FAILING_STATUS, CanaryConfig, Step, Tally
from fissile.model.resources.fields import Condition
from fissile.model.resources.httptrigger import HTTPTriggerSpec

FINAL = ("succeeded", "failed", "aborted")


class Report(NamedTuple):
    step: Step
    reason: str
    message: str
    status: str = "pending"

    def conditions(self) -> list[Condition]:
        return [
            condition("Progressing", self.status == "pending", self.reason, self.message),
            condition("Ready", self.status == "succeeded", self.reason, self.message),
        ]


def is_over(canary: CanaryConfig) -> bool:
    """Another route or function starts it afresh. One that Fission finished names no release."""
    return canary.status.status in FINAL and canary.status.release in ("", canary.release)


def has_begun(canary: CanaryConfig) -> bool:
    return canary.status.release == canary.release


def begin(canary: CanaryConfig, route: HTTPTriggerSpec) -> Report:
    """A share that the new function has already is judged before it is raised."""
    weights = route.function_ref.weights
    new, old = (max(weights.get(name, 0), 0) for name in (canary.spec.new_function, canary.spec.old_function))
    share = 100 * new // (new + old) if new and not canary.owns_weights else 0
    return _moving_to(canary, share or canary.spec.weight_increment)


def weights_due(canary: CanaryConfig, route: HTTPTriggerSpec) -> dict[str, int | None] | None:
    """The merge patch that the route's weights need before this step can go on, if any."""
    live, wanted = route.function_ref.weights, _weights(canary)
    change: dict[str, int | None] = dict.fromkeys(live.keys() - wanted.keys() if canary.owns_weights else ())
    if not (change or _differs(canary, route)) or (canary.status.step.since and live):
        return None
    return change | wanted


def was_overruled(canary: CanaryConfig, route: HTTPTriggerSpec) -> bool:
    """A route with no weights at all has been made anew, and gets them back."""
    reference = route.function_ref
    is_set_by_hand = reference.type == "name" or (bool(reference.weights) and _differs(canary, route))
    return has_begun(canary) and bool(canary.status.step.since) and is_set_by_hand


def abort(canary: CanaryConfig) -> Report:
    message = f"Something else changed the weights of HTTPTrigger {canary.spec.trigger!r}, and they stay so."
    return Report(replace(canary.status.step, routers={}), "Aborted", message, "aborted")


def conclude(canary: CanaryConfig) -> Report:
    spec, step = canary.spec, canary.status.step
    if step.verdict == "succeeded":
        return Report(step, "Succeeded", f"{spec.new_function} takes every call. {_counts(step.tally)}", step.verdict)
    over = f"That is over {spec.failure_threshold}%, so {spec.old_function} takes every call again."
    return Report(step, "Failed", f"{_counts(step.tally)} {over}", step.verdict)


def observe(canary: CanaryConfig, route: HTTPTriggerSpec, readings: Readings, now: int) -> Report:
    spec, step = canary.spec, canary.status.step
    subject = canary.metadata.namespace, spec.new_function, route.path, FIRST_FAILING_STATUS[canary.failures]
    read = {name: tally_in(text, *subject) for name, text in readings.texts.items() if text is not None}
    share, counted = f"{spec.new_function} has {step.weight}%.", f"{canary.failures} {route.path}"
    unread = f"{share} Cannot read the counters of {', '.join(readings.silent) or 'any router'}."
    is_blind = bool(readings.silent) or not read

    if not step.since or step.counted != counted:
        if is_blind:
            return Report(step, "WaitingForRouters", unread)
        return Report(Step(weight=step.weight, since=now, routers=read, counted=counted), "InProgress", share)

    kept = {name: tally for name, tally in step.routers.items() if name in readings.texts}
    step = replace(step, tally=added(step.tally, step.routers, read), routers=kept | read)
    tally = step.tally
    if now < ends_at(canary):
        return Report(step, "InProgress", f"{share} {_counts(tally)}")
    if tally.calls and 100 * tally.failures // tally.calls > spec.failure_threshold:
        return Report(Step(tally=tally, verdict="failed"), "InProgress", "Rolling back.")
    if is_blind:  # the failures may all be there
        return Report(step, "WaitingForRouters", unread)
    if not tally.calls:
        return Report(step, "WaitingForTraffic", f"{share} No call to {route.path} has reached it in this step.")
    if step.weight == 100:
        return Report(Step(weight=100, tally=tally, verdict="succeeded"), "InProgress", share)
    return _moving_to(canary, step.weight + spec.weight_increment)


def ends_at(canary: CanaryConfig) -> float:
    return canary.status.step.since + parse_duration(canary.spec.duration)


def _moving_to(canary: CanaryConfig, weight: int) -> Report:
    step = Step(weight=min(weight, 100))
    return Report(step, "InProgress", f"Giving {canary.spec.new_function} {step.weight}%.")


def _weights(canary: CanaryConfig) -> dict[str, int]:
    weight = canary.status.step.weight
    return {canary.spec.new_function: weight, canary.spec.old_function: 100 - weight}


def _differs(canary: CanaryConfig, route: HTTPTriggerSpec) -> bool:
    return any(route.function_ref.weights.get(name) != weight for name, weight in _weights(canary).items())


def _counts(tally: Tally) -> str:
    return f"{tally.failures} of {tally.calls} calls failed in the step."
