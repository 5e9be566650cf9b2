"""A Function's settings for asynchronous calls: retries, age and destinations."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model.schema.fields import FunctionRef, NewerField, Value
from fissile.model.schema.objectmeta import is_dns_label
from fissile.model.schema.rules import Violation, quoted

MAX_ATTEMPTS = 100
MAX_AGE_SECONDS = 7 * 86400

DEFAULT_ATTEMPTS = 8  # their pauses outlast a minute's outage
DEFAULT_BACKOFF_BASE, DEFAULT_BACKOFF_CAP, DEFAULT_AGE = 1.0, 300.0, 6 * 3600.0


class Retry(Value, frozen=True, kw_only=True):
    max_attempts: Annotated[int, Meta(ge=0, le=MAX_ATTEMPTS)] = 0  # The first included. 0 means 8.
    backoff_base: str = ""  # The pause after the first failure, which then doubles. Unset means 1s.
    backoff_cap: str = ""  # The longest pause. Unset means 5m.
    jitter: bool | None = None  # Shortens each pause by up to half, at random. Unset means true.


class Destination(Value, frozen=True, kw_only=True):
    function: FunctionRef | None = None  # A function of the same namespace, by name.

    newer_fields: ClassVar = {"topic": NewerField("name a function that publishes to the topic")}


class InvocationConfig(Value, frozen=True, kw_only=True):
    retry: Retry = Retry()  # What follows a failed attempt.
    max_age: str = ""  # How long after it was due a call may still start, up to 168h. Unset means 6h.
    on_success: Destination = Destination()  # Is called with the outcome of each call that succeeds.
    on_failure: Destination = Destination()  # Is called with the outcome of each call that is given up.


def seconds_or(duration: str, default: float) -> float:
    """Unset and zero mean the default. So does what admission would have refused."""
    try:
        return min(max(parse_duration(duration or "0"), 0), MAX_AGE_SECONDS) or default
    except UserError:
        return default


def duration_violations(path: str, duration: str, longest: float) -> Iterator[Violation]:
    try:
        if not 0 <= parse_duration(duration or "0") <= longest:
            yield Violation(path, f"is {quoted(duration)}: give 0s to {longest / 3600:.0f}h")
    except UserError as error:
        yield Violation(path, str(error).rstrip("."))


def invocation_violations(config: InvocationConfig | None) -> Iterator[Violation]:
    if config is None:
        return
    retry = config.retry
    durations = {"retry.backoffBase": retry.backoff_base, "retry.backoffCap": retry.backoff_cap}
    for path, duration in (durations | {"maxAge": config.max_age}).items():
        yield from duration_violations(f"spec.invocation.{path}", duration, MAX_AGE_SECONDS)
    if 0 < seconds_or(retry.backoff_cap, 0) < seconds_or(retry.backoff_base, 0):
        yield Violation("spec.invocation.retry.backoffCap", "is below backoffBase: raise it")
    for name, destination in (("onSuccess", config.on_success), ("onFailure", config.on_failure)):
        if (target := destination.function) and not (target.type == "name" and is_dns_label(target.name)):
            yield Violation(f"spec.invocation.{name}.function", "give type: name, and one function's name")
