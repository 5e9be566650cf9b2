"""A Function's settings for its key-value state, and for sending the calls of one key to one worker."""

from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, field

from fissile.model.resources.invocation import duration_violations
from fissile.model.schema.fields import Value
from fissile.model.schema.rules import Violation

RETAIN_ANNOTATION = "fission.io/state-retain"  # "true" keeps the keyspace once no function names it

DEFAULT_VALUE_BYTES, MAX_VALUE_BYTES = 256 * 1024, 4 * 1024 * 1024
DEFAULT_KEYS = 10_000
MAX_TTL_SECONDS = 10 * 365 * 86400

_ADVICE = "use up to 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end"
Keyspace = Annotated[
    str, Meta(pattern=r"^([a-z0-9]([-.a-z0-9]*[a-z0-9])?)?\Z", max_length=63, extra={"advice": _ADVICE})
]
_Name = Annotated[str, Meta(pattern=r"^[-.\w~]+\Z", max_length=253, extra={"advice": "use letters, digits and -._~"})]


class Sticky(Value, frozen=True, kw_only=True):
    source: Literal["header", "queryparam"]  # Where a call's key is.
    name: _Name  # The header or the parameter.


class StateConfig(Value, frozen=True, kw_only=True):
    keyspace: Keyspace = ""  # Functions of one namespace that name the same share it. Unset, the Function's name.
    default_ttl: str = field(default="", name="defaultTTL")  # How long a key lasts after a write. Unset, for ever.
    max_value_bytes: Annotated[int, Meta(ge=0, le=MAX_VALUE_BYTES)] = 0  # The largest value. 0 means 256 KiB.
    max_keys: Annotated[int, Meta(ge=0)] = 0  # The most keys. 0 means 10,000.
    backend: str = ""  # It has no effect.
    sticky: Sticky | None = None  # Sends the calls that have one key to one worker.


def state_violations(config: StateConfig | None) -> Iterator[Violation]:
    if config:
        yield from duration_violations("spec.state.defaultTTL", config.default_ttl, MAX_TTL_SECONDS)
