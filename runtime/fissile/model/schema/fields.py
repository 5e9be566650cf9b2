"""The base classes of typed views, and the field types that several kinds share."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct, field

from fissile.model.schema.rules import Violation

Json = dict[str, Any]
Key = tuple[str, str]  # namespace, name

LABEL_ADVICE = "use 1 to 63 lower-case letters, digits and '-', with a letter or digit at each end"
DNS_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_SUBDOMAIN = f"{DNS_LABEL}([.]{DNS_LABEL})*"

# `\Z` rather than `$`, which in Python also matches before a final newline.
LABEL_PATTERN = rf"^{DNS_LABEL}\Z"
Label = Annotated[str, Meta(pattern=LABEL_PATTERN, max_length=63, extra={"advice": LABEL_ADVICE})]
OptionalLabel = Annotated[str, Meta(pattern=rf"^({DNS_LABEL})?\Z", max_length=63, extra={"advice": LABEL_ADVICE})]

# Only the schema checks it, as an earlier release stored any text.
Qualifier = Annotated[
    str,
    Meta(
        extra_json_schema={"pattern": rf"^({DNS_SUBDOMAIN})?\Z"},
        extra={"advice": "use lower-case letters, digits and '-', with a letter or digit at each end"},
    ),
]

# A pattern, as OpenAPI's format `byte` refuses "". Only the schema checks it: views are parsed too often.
_BASE64_PATTERN = r"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?\Z"
Base64 = Annotated[
    str,
    Meta(extra_json_schema={"pattern": _BASE64_PATTERN}, extra={"advice": "encode it as padded base64 on one line"}),
]

# Kubernetes' own types stay as they were written; the schema names only what our rules read.
PodSpec = Annotated[Json, Meta(extra={"embeds": "PodSpec"})]
Container = Annotated[Json, Meta(extra={"embeds": "Container"})]
Resources = Annotated[Json, Meta(extra={"embeds": "ResourceRequirements"})]


def decoded_size(base64: str) -> int:
    return len(base64.rstrip("=")) * 3 // 4


UNSUPPORTED_FIELD = "UnsupportedField"  # a condition's reason


class NewerField(NamedTuple):
    """A field of a later Fission release that changes behaviour, and that nothing here acts on.

    `harmless` sees the raw value, which may be of any type, and the view that holds it. It says whether the value
    asks for what happens anyway.
    """

    advice: str
    harmless: Callable[[Any, Any], object] = lambda value, _holder: not value


class Value(Struct, frozen=True, kw_only=True, omit_defaults=True, rename="camel"):
    """A read-only view of part of a resource. Writes go through the raw object, so unknown fields survive."""

    newer_fields: ClassVar[Mapping[str, NewerField]] = {}  # by the field's name in JSON


class OwnerReference(Value, frozen=True, kw_only=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""


class Metadata(Value, frozen=True, kw_only=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: list[str] = []
    owner_references: list[OwnerReference] = []


class Resource(Value, frozen=True, kw_only=True, dict=True):
    """The typed view of a whole object."""

    metadata: Metadata

    @property
    def unknown_fields(self) -> tuple[str, ...]:
        """The paths in the spec that `Kind.parse` left out of this view. They are no field, and so in no schema."""
        return tuple(vars(self).get("unknown", ()))

    @property
    def unsupported_fields(self) -> tuple[Violation, ...]:
        """Those of them that it would be wrong to ignore."""
        return tuple(vars(self).get("unsupported", ()))

    @property
    def unsupported(self) -> str:
        """Why the object must not serve, or "" if no field stands in its way."""
        return " ".join(f"{path} {message}." for path, message in self.unsupported_fields[:10])

    @property
    def key(self) -> tuple[str, str]:
        return self.metadata.namespace, self.metadata.name


R = TypeVar("R", bound=Resource)


class Condition(Value, frozen=True, kw_only=True):
    type: str  # What it is about, such as Ready.
    status: Literal["True", "False", "Unknown"]  # Whether it holds.
    reason: str = ""  # Why, in one CamelCase word.
    message: str = ""  # Why, in a sentence.
    observed_generation: int = 0  # The generation that it describes.
    last_transition_time: str = ""  # When `status` last changed.


class Status(Value, frozen=True, kw_only=True):
    observed_generation: int = 0  # The `metadata.generation` that this status describes.
    # The object's state, as Kubernetes conditions.
    conditions: Annotated[list[Condition], Meta(extra={"keyed_by": "type"})] = []

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)


class EnvironmentRef(Value, frozen=True, kw_only=True):
    namespace: str  # Empty, or the object's own namespace.
    name: OptionalLabel = ""  # The Environment's name.


class FunctionRef(Value, frozen=True, kw_only=True):
    type: Literal["name", "function-weights"]  # Only a route may use function-weights.
    name: Annotated[str, Meta(max_length=253, description="Empty with function-weights.")]
    weights: Annotated[dict[str, int], Meta(description="Each function's share of the calls.")] = field(
        default_factory=dict, name="functionweights"
    )
    alias: Qualifier = ""  # One of the function's aliases, to call in place of its present code.
    version: Qualifier = ""  # One of its FunctionVersions, likewise.

    @property
    def target(self) -> str:
        """The name by which it is called, with any alias or version."""
        return f"{self.name}:{qualifier}" if (qualifier := self.alias or self.version) else self.name

    @property
    def functions(self) -> list[str]:
        return [self.name] if self.type == "name" else list(self.weights)


def without_nulls(value: Any) -> Any:
    """Go clients send null for what is unset."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [without_nulls(item) for item in value]
    return value


def merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch (RFC 7386) that makes `new` of `old`."""
    change: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        if value != old.get(key):
            both = isinstance(value, dict) and isinstance(old.get(key), dict)
            change[key] = merge_patch(old[key], value) if both else value
    return change
