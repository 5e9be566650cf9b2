"""A Function's settings for its versions: when they are published, how many are kept, and how they are released."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model.schema.fields import Value
from fissile.model.schema.rules import Violation, quoted

DEFAULT_RETAIN, MAX_RETAIN = 10, 1000
DEFAULT_MIN_CALLS, MOST_MIN_CALLS = 20, 1_000_000
DEFAULT_ALIAS = "default"  # takes the calls that name no alias, while a function is released by canaries


class CanaryPolicy(Value, frozen=True, kw_only=True):
    step: Annotated[int, Meta(ge=1, le=100)] = 20  # The percentage of calls that each step moves.
    interval: str = "1m"  # How long each step is watched.
    threshold: Annotated[int, Meta(ge=0, le=100)] = 10  # It rolls back above this percentage of failures.
    min_calls: Annotated[int, Meta(ge=1, le=MOST_MIN_CALLS)] = DEFAULT_MIN_CALLS  # The calls that a step needs.


class Versioning(Value, frozen=True, kw_only=True):
    mode: Literal["", "auto", "manual"] = ""  # Empty means auto: each Revision that comes to serve is published.
    retain: Annotated[int, Meta(ge=0, le=MAX_RETAIN)] = 0  # How many of the newest versions stay. 0 means 10.
    canary: CanaryPolicy | None = None  # Each new Revision gets its calls in steps, and loses them if it fails.

    @property
    def publishes(self) -> bool:
        return self.mode != "manual" or self.canary is not None


def versioning_violations(versioning: Versioning | None) -> Iterator[Violation]:
    if versioning and (canary := versioning.canary):
        path = "spec.versioning.canary.interval"
        try:
            if parse_duration(canary.interval) < 1:
                yield Violation(path, f"is {quoted(canary.interval)}: give 1s or more")
        except UserError as error:
            yield Violation(path, str(error).rstrip("."))
