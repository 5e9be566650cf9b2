"""Types and checks that the triggers of events share."""

import re
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from fissile.model.schema.fields import UNSUPPORTED_FIELD, FunctionRef, Metadata, Resource, Value
from fissile.model.schema.rules import AdmissionRule, ResourceError, Violation, quoted

# An annotation, as Fission's CLI drops the fields of a spec that it does not know when it updates one.
RETRIES_ANNOTATION = "fissile.dev/max-retries"
MAX_RETRIES = 1000
MODE_ANNOTATION = "fissile.dev/invocation-mode"  # `async` makes each event an async call


class Skipped(Value, frozen=True, kw_only=True):
    total: Annotated[int, Meta(description="Since the trigger was created.")] = 0
    last_time: str = ""  # When the last one was skipped.
    last_reason: str = ""  # Why, in one CamelCase word.
    last_message: str = ""  # Why, in a sentence.


def max_retries(metadata: Metadata) -> int:
    """Further calls after one that may have reached the function. For a trigger with no `retry_violations`."""
    return int(metadata.annotations.get(RETRIES_ANNOTATION, "0"))


def retry_violations(trigger: Resource) -> Iterator[Violation]:
    text = trigger.metadata.annotations.get(RETRIES_ANNOTATION, "0")
    if not re.fullmatch("[0-9]{1,4}", text) or int(text) > MAX_RETRIES:
        advice = f"is {quoted(text)}: give a whole number from 0 to {MAX_RETRIES}"
        yield Violation(f"metadata.annotations[{RETRIES_ANNOTATION}]", advice)


VALID_RETRIES = AdmissionRule(
    f"The annotation `{RETRIES_ANNOTATION}` is a whole number from 0 to {MAX_RETRIES}.", retry_violations
)


def is_async(metadata: Metadata) -> bool:
    return metadata.annotations.get(MODE_ANNOTATION) == "async"


def mode_violations(trigger: Resource) -> Iterator[Violation]:
    if (text := trigger.metadata.annotations.get(MODE_ANNOTATION, "sync")) not in ("async", "sync"):
        yield Violation(f"metadata.annotations[{MODE_ANNOTATION}]", f"is {quoted(text)}: give async or sync")


VALID_MODE = AdmissionRule(f"The annotation `{MODE_ANNOTATION}` is `async` or `sync`.", mode_violations)


def target_error(reference: FunctionRef) -> ResourceError | None:
    if reference.type == "name":
        return None
    message = "Only a route can weight functions. Set functionref.type to name, and name one."
    return ResourceError("InvalidTarget", message)


def delivery_error(trigger: Resource) -> ResourceError | None:
    """An unsupported field or an invalid annotation, on a timer or a watch."""
    if trigger.unsupported:
        return ResourceError(UNSUPPORTED_FIELD, trigger.unsupported)
    for reason, violations in (("InvalidRetries", retry_violations), ("InvalidMode", mode_violations)):
        if found := next(violations(trigger), None):
            return ResourceError(reason, f"{found.path} {found.message}.")
    return None
