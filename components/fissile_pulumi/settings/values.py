"""The base of every group of settings, and the kinds of value that several of them use."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, cast

import pulumi
from msgspec import Meta, Struct

from fissile.model.schema.fields import LABEL_PATTERN

Conflicts = Iterator[tuple[str, str]]  # a key, relative to its section, and what is wrong with it


class Section(Struct, frozen=True, kw_only=True, rename="camel"):
    def conflicts(self) -> Conflicts:
        """Combinations that cannot work. It is called only once every field is valid by itself."""
        yield from ()


def derived(*fields: str) -> Meta:
    """Marks the fields of a service's own settings that the install works out, and that users cannot set."""
    return Meta(extra={"derived": fields})


def deferred(value: "pulumi.Input[str]") -> str:
    """For a field of a service's own settings. If it is an output, the pod's variable waits for it."""
    return cast(str, value)


if TYPE_CHECKING:
    Text = pulumi.Input[str]
    Secret = pulumi.Input[str]
    LongSecret = pulumi.Input[str]
else:
    # In a program, these may be another resource's output.
    Text = Annotated[str, Meta(extra={"deferred": True})]
    Secret = Annotated[str, Meta(min_length=1, extra={"deferred": True, "secret": True})]
    LongSecret = Annotated[str, Meta(min_length=32, extra={"deferred": True, "secret": True})]

Name = Annotated[
    str, Meta(pattern=LABEL_PATTERN, max_length=63, description="a name of lower-case letters, digits and dashes")
]
ObjectName = Annotated[
    str, Meta(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?\Z", max_length=253, description="an object's name")
]
Quantity = Annotated[
    str,
    Meta(
        pattern=r"^([0-9]+\.?[0-9]*|\.[0-9]+)([mkMGTPE]|[KMGTPE]i)?\Z",
        description="a quantity such as 250m or 8Gi",
        extra={"numeric": True},
    ),
]
Url = Annotated[str, Meta(pattern=r"^https?://[^\s/?#]+(/[^\s?#]*)?\Z", description="an http or https URL")]
Percentage = Annotated[str, Meta(pattern=r"^(100|[1-9]?[0-9])%\Z", description="a percentage such as 25%")]
Count = Annotated[int, Meta(ge=0, le=1000)]
Replicas = Annotated[int, Meta(ge=1, le=1000)]
Generation = Annotated[int, Meta(ge=1)]
