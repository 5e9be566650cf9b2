"""Decides a canary's next step: raise the weight, wait, succeed or roll back. No I/O; the time is passed in.

All that it knows is in its status. A weight is written there first, then to the route or the alias, and only then
are calls counted or a final status given. So a pass that is cut short anywhere takes no step twice.
"""

from collections.abc import Mapping
from math import sqrt
from typing import NamedTuple

from msgspec.structs import replace

from fissile.base.units import parse_duration
from fissile.model.conditions import condition
from fissile.model.resources.canary import CanaryConfig, Step, Tally
from fissile.model.resources.httptrigger import HTTPTriggerSpec
from fissile.model.schema.fields import Condition
from fissile.services.canary.counters import Readings, added, summed, tally_in

FINAL = ("succeeded", "failed", "aborted")
MAX_CALLS_FACTOR = 10  # a step waits for up to this many times its calls, to tell more 4xx from chance
# How many standard errors apart two rates must be to differ.
SURELY, PROBABLY, POSSIBLY = 3, 2, 0


class Report(NamedTuple):
    """The status to write."""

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


def begin(canary: CanaryConfig, weights: Mapping[str, int]) -> Report:
    """A share that the new function has already is judged before it is raised."""
    new, old = (max(weights.get(name, 0), 0) for name in (canary.spec.new_function, canary.spec.old_function))
    share = 100 * new // (new + old) if new and not canary.owns_weights else 0
    return _moving_to(canary, share or canary.spec.weight_increment, Tally())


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


def abort(canary: CanaryConfig, weighted: str) -> Report:
    message = f"Something else changed the weights of {weighted}, and they stay so."
    return Report(replace(canary.status.step, routers={}, old_routers={}), "Aborted", message, "aborted")


def conclude(canary: CanaryConfig) -> Report:
    spec, step = canary.spec, canary.status.step
    if step.verdict == "succeeded":
        return Report(step, "Succeeded", f"{spec.new_function} takes every call. {_counts(step.tally)}", step.verdict)
    cause = step.error or f"{_counts(step.tally)} That is over {spec.failure_threshold}%"
    return Report(step, "Failed", f"{cause}, so {spec.old_function} takes every call again.", step.verdict)


def give_up(error: str) -> Report:
    return Report(Step(verdict="failed", error=error), "InProgress", "Rolling back.")


def observe(canary: CanaryConfig, route: HTTPTriggerSpec | None, readings: Readings, now: int) -> Report:
    """With no `route` it compares two versions, on all their calls."""
    spec, step = canary.spec, canary.status.step
    new, old = (_read(canary, function, route, readings) for function in (spec.new_function, spec.old_function))
    share = f"{spec.new_function} has {step.weight}%."
    counted = " ".join([canary.failures, *sorted(route.all_methods), route.path]) if route else canary.failures
    unread = f"{share} Cannot read the counters of {', '.join(readings.silent) or 'any router'}."
    lacks_readings = bool(readings.silent) or not new

    if not step.since or step.counted != counted:
        if lacks_readings:
            return Report(step, "WaitingForRouters", unread)
        earlier = step.earlier if step.earlier.calls and not step.since else summed(old.values())
        begun = Step(weight=step.weight, since=now, routers=new, old_routers=old, earlier=earlier, counted=counted)
        return Report(begun, "InProgress", share)

    step = replace(
        step,
        tally=added(step.tally, step.routers, new),
        routers={name: one for name, one in step.routers.items() if name in readings.texts} | new,
        old_tally=added(step.old_tally, step.old_routers, old),
        old_routers={name: one for name, one in step.old_routers.items() if name in readings.texts} | old,
    )
    calls, needed = step.tally.calls, canary.min_calls
    usual = step.old_tally if step.old_tally.calls >= needed else summed([step.earlier, step.old_tally])
    must_decide = calls >= MAX_CALLS_FACTOR * needed
    # After a few calls it may be chance that the old function has had none, and it may give the same 4xx.
    is_comparable = usual.calls or step.weight == 100 or calls >= needed
    z_score = PROBABLY if must_decide else SURELY
    failures = _counted_failures(step.tally, usual, z_score) if is_comparable else step.tally.failures
    judged = Tally(calls=calls, failures=failures)
    if now < ends_at(canary):
        return Report(step, "InProgress", f"{share} {_counts(judged)}")
    # Too few calls can still hold so many failures that no further ones would save the step.
    if 100 * judged.failures // max(calls, needed) > spec.failure_threshold:
        return Report(Step(tally=judged, verdict="failed"), "InProgress", "Rolling back.")
    if lacks_readings:  # the failures may all be there
        return Report(step, "WaitingForRouters", unread)
    if calls < needed:
        return Report(step, "WaitingForTraffic", f"{share} It has had {calls} of the {needed} calls that a step needs.")
    if not must_decide and 100 * _counted_failures(step.tally, usual, POSSIBLY) // calls > spec.failure_threshold:
        unsure = f"It gives more 4xx than {spec.old_function}, and more calls must show whether that is chance."
        return Report(step, "WaitingForTraffic", f"{share} {unsure}")
    if step.weight == 100:
        return Report(Step(weight=100, tally=judged, verdict="succeeded"), "InProgress", share)
    return _moving_to(canary, step.weight + spec.weight_increment, usual)


def ends_at(canary: CanaryConfig) -> float:
    return canary.status.step.since + parse_duration(canary.spec.duration)


def _counted_failures(new: Tally, old: Tally, z_score: int) -> int:
    """How many of the new function's calls count as failures.

    A 4xx may be the caller's fault, so it counts only beyond the rate at which the old function gives the same status.
    """
    return new.failures + sum(_excess(status, new, old, z_score) for status in new.client_errors)


def _excess(status: str, new: Tally, old: Tally, z_score: int) -> int:
    """By a z-test of two proportions. With nothing to compare, all count."""
    ours, theirs = new.client_errors[status], old.client_errors.get(status, 0)
    if not old.calls:
        return ours
    pooled = (ours + theirs) / (new.calls + old.calls)
    error = sqrt(pooled * (1 - pooled) * (1 / new.calls + 1 / old.calls))
    difference = ours / new.calls - theirs / old.calls
    return round(difference * new.calls) if difference > z_score * error else 0


def _read(canary: CanaryConfig, function: str, route: HTTPTriggerSpec | None, readings: Readings) -> dict[str, Tally]:
    path, methods = (route.path, route.all_methods) if route else (None, None)
    subject = canary.metadata.namespace, function, path, canary.failures, methods
    return {name: tally_in(text, *subject) for name, text in readings.texts.items() if text is not None}


def _moving_to(canary: CanaryConfig, weight: int, earlier: Tally) -> Report:
    step = Step(weight=min(weight, 100), earlier=earlier)
    return Report(step, "InProgress", f"Giving {canary.spec.new_function} {step.weight}%.")


def _weights(canary: CanaryConfig) -> dict[str, int]:
    weight = canary.status.step.weight
    return {canary.spec.new_function: weight, canary.spec.old_function: 100 - weight}


def _differs(canary: CanaryConfig, route: HTTPTriggerSpec) -> bool:
    return any(route.function_ref.weights.get(name) != weight for name, weight in _weights(canary).items())


def _counts(tally: Tally) -> str:
    return f"{tally.failures} of {tally.calls} calls failed in the step."
