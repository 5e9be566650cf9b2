"""What can be wrong with a timer, a watch or a canary that the schema admits.

Their services report it, and clients ask first.
"""

from urllib.parse import unquote

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model.cron import parse_cron
from fissile.model.resources.canary import (
    FAILURES_ANNOTATION,
    FIRST_FAILING_STATUS,
    MIN_CALLS_ANNOTATION,
    MOST_MIN_CALLS,
    CanaryConfig,
)
from fissile.model.resources.delivery import retry_violations
from fissile.model.resources.httptrigger import METHODS, HTTPTriggerSpec
from fissile.model.resources.timetrigger import TimeTriggerSpec
from fissile.model.routes.checks import Problem
from fissile.model.schema.fields import UNSUPPORTED_FIELD, FunctionRef, Resource
from fissile.model.schema.objectmeta import is_dns_label, is_dns_subdomain
from fissile.model.schema.rules import quoted

MAX_SUBPATH = 2048
TIMER_METHODS = tuple(method for method in METHODS if method != "CONNECT")


def target_problem(reference: FunctionRef) -> Problem | None:
    if reference.type == "name":
        return None
    return Problem("InvalidTarget", "Only a route can weight functions. Set functionref.type to name, and name one.")


def delivery_problem(trigger: Resource) -> Problem | None:
    """Of a timer or a watch."""
    if trigger.unsupported:
        return Problem(UNSUPPORTED_FIELD, trigger.unsupported)
    return next(
        (Problem("InvalidRetries", f"{found.path} {found.message}.") for found in retry_violations(trigger)), None
    )


def timer_problem(spec: TimeTriggerSpec) -> Problem | None:
    try:
        parse_cron(spec.cron)
    except UserError as error:
        return Problem("InvalidCron", str(error))
    if (spec.method.upper() or "POST") not in TIMER_METHODS:
        return Problem("InvalidTarget", f"{quoted(spec.method)} is no method. Give one of {', '.join(TIMER_METHODS)}.")
    segments = unquote(spec.subpath.partition("?")[0]).split("/")
    if ".." in segments or "#" in spec.subpath or not spec.subpath.isprintable() or len(spec.subpath) > MAX_SUBPATH:
        advice = f"Give up to {MAX_SUBPATH} printable characters, with no # and no .. segment."
        return Problem("InvalidTarget", f"{quoted(spec.subpath)} cannot be a subpath. {advice}")
    return target_problem(spec.function_ref)


def canary_problem(canary: CanaryConfig) -> Problem | None:
    try:
        _check_canary(canary)
    except UserError as error:
        return Problem("InvalidConfig", str(error))
    return None


def canary_route_problem(canary: CanaryConfig, route: HTTPTriggerSpec | None) -> Problem | None:
    spec = canary.spec
    if route is None:
        return Problem("WaitingForRoute", f"There is no HTTPTrigger {spec.trigger!r}. Create it.")
    pair, weights = {spec.old_function, spec.new_function}, route.function_ref.weights
    fits = pair <= weights.keys() and not any(weights[other] for other in weights.keys() - pair)
    if route.function_ref.type == "function-weights" and (fits or canary.owns_weights):
        return None
    shares = f"--function {spec.old_function} --weight 100 --function {spec.new_function} --weight 0"
    return Problem(
        "WaitingForRoute",
        f"HTTPTrigger {spec.trigger!r} must weight both functions, and no other. "
        f"Run `fissile route update --name {spec.trigger} {shares}`.",
    )


def _check_canary(canary: CanaryConfig) -> None:
    spec = canary.spec
    if not is_dns_subdomain(spec.trigger):
        raise UserError(f"trigger is {quoted(spec.trigger)}. Give the name of an HTTPTrigger.")
    if spec.new_function == spec.old_function or not all(map(is_dns_label, (spec.new_function, spec.old_function))):
        raise UserError("newfunction and oldfunction must be the names of two different functions.")
    if spec.weight_increment < 1:
        raise UserError(f"weightincrement is {spec.weight_increment}. Give 1 to 100.")
    if not 0 <= spec.failure_threshold <= 100:
        raise UserError(f"failurethreshold is {spec.failure_threshold}. Give a percentage from 0 to 100.")
    if parse_duration(spec.duration) < 1:
        raise UserError(f"duration is {quoted(spec.duration)}. Give 1s or more.")
    if spec.failure_type not in ("", "status-code"):
        raise UserError(f"failureType is {quoted(spec.failure_type)}. Set it to status-code, the only one.")
    if canary.failures not in FIRST_FAILING_STATUS:
        known = ", ".join(FIRST_FAILING_STATUS)
        raise UserError(f"{FAILURES_ANNOTATION} is {quoted(canary.failures)}. Give one of {known}.")
    if not canary.min_calls:
        given = quoted(canary.metadata.annotations[MIN_CALLS_ANNOTATION])
        raise UserError(f"{MIN_CALLS_ANNOTATION} is {given}. Give 1 to {MOST_MIN_CALLS}.")
