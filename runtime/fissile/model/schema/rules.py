"""Validation rules, which a `Kind` declares, and the errors that they give.

A SchemaRule is enforced by whatever stores the object: the API server runs its CEL, the embedded store its
predicate. An AdmissionRule needs more than CEL can see, such as the object's namespace: the webhook and the
embedded API apply it on the way in, and controllers apply it again before they act.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple


class Violation(NamedTuple):
    """A validation error at one field."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message


class ResourceError(NamedTuple):
    """Why a service does not act on a stored object, as the reason and the message of a condition."""

    reason: str  # CamelCase
    message: str


class SchemaRule(NamedTuple):
    """Applies wherever the object has a value at `path`, in which `[]` stands for each item of a list.

    `holds` sees that value raw, as `self` does in `cel`, and only once it has the schema's types.
    """

    path: str
    message: str
    cel: str
    holds: Callable[[Any], object]


class Immutable(NamedTuple):
    """A schema rule on updates: the value at `path` stays what it was."""

    path: str
    message: str


class Transition(NamedTuple):
    """A schema rule on updates. `holds` sees the new and the old raw value, as `self` and `oldSelf` do in `cel`."""

    path: str
    message: str
    cel: str
    holds: Callable[[Any, Any], object]


class AdmissionRule(NamedTuple):
    """`check` sees the typed view of an object that passed the schema."""

    description: str  # a sentence for the reference
    check: Callable[[Any], Iterable[Violation]]


Rule = SchemaRule | Immutable | Transition | AdmissionRule


def quoted(text: str) -> str:
    """A user's value, safe and short enough for a message."""
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def summary(kind: str, name: str, violations: Iterable[Violation]) -> str:
    """One line for the first few violations, which opens as the API server's does."""
    found = [str(violation) for violation in violations]
    more = f"; and {len(found) - 10} more" if len(found) > 10 else ""
    line = f'{kind} "{name[:253]}" is invalid: {"; ".join(found[:10])}{more}'
    # Names and the keys in paths are the user's own text.
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
