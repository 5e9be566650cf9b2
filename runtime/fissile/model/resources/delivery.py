"""Types and checks that time triggers and watch triggers share."""

import re
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from fissile.model.schema.fields import UNSUPPORTED_FIELD, FunctionRef, Metadata, Resource, Value
from fissile.model.schema.rules import AdmissionRule, ResourceError, Violation, quoted

# An annotation, as Fission's CLI drops the fields of a spec that it does not know when it updates one.
RETRIES_ANNOTATION = "fissile.dev/max-retries"
MAX_RETRIES = 1000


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


def target_error(reference: FunctionRef) -> ResourceError | None:
    if reference.type == "name":
        return None
    message = "Only a route can weight functions. Set functionref.type to name, and name one."
    return ResourceError("InvalidTarget", message)


def delivery_error(trigger: Resource) -> ResourceError | None:
    """An unsupported field or an invalid retry count, on a timer or a watch."""
    if trigger.unsupported:
        return ResourceError(UNSUPPORTED_FIELD, trigger.unsupported)
    found = next(retry_violations(trigger), None)
    return ResourceError("InvalidRetries", f"{found.path} {found.message}.") if found else None
