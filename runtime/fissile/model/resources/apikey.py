"""ApiKey: the hash of a key, and what that key may call."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from fissile.model.schema.fields import DNS_SUBDOMAIN, Resource, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, Reference, readiness
from fissile.model.schema.rules import SchemaRule

MAX_ROUTES = 1000

KeyHash = Annotated[
    str,
    Meta(
        pattern=r"^sha256:[0-9a-f]{64}\Z",
        extra={"advice": "give `sha256:` and the key's SHA-256 in lower-case hex, and never the key itself"},
    ),
]
RouteName = Annotated[
    str, Meta(pattern=rf"^{DNS_SUBDOMAIN}\Z", max_length=253, extra={"advice": "give a route's name"})
]


class ApiKeySpec(Value, frozen=True, kw_only=True):
    hash: KeyHash  # `sha256:` and the SHA-256 of the key, in hex.
    # The HTTPTriggers that accept it.
    routes: Annotated[list[RouteName], Meta(max_length=MAX_ROUTES, extra={"set": True})] = []
    tools: bool = False  # It may list and call the namespace's MCP tools.


class ApiKey(Resource, frozen=True, kw_only=True):
    spec: ApiKeySpec
    status: Status = Status()


def _routes(key: ApiKey) -> Iterator[Reference]:
    return (Reference("spec.routes", "HTTPTrigger", name) for name in key.spec.routes)


API_KEY = Kind(
    "fissile.dev/v1",
    "ApiKey",
    "apikeys",
    ApiKey,
    rules=(
        SchemaRule(
            "spec",
            "the key opens nothing: name a route in routes, or set tools",
            "(has(self.routes) && size(self.routes) > 0) || (has(self.tools) && self.tools)",
            lambda spec: spec.get("routes") or spec.get("tools"),
        ),
    ),
    references=_routes,
    printer_columns=(
        PrinterColumn("Routes", ".spec.routes"),
        PrinterColumn("Tools", ".spec.tools", "boolean"),
        *READY_COLUMNS,
    ),
    columns={
        "ROUTES": lambda one: ",".join(one.spec.routes),
        "TOOLS": lambda one: one.spec.tools,
        "CREATED": lambda one: one.metadata.creation_timestamp,
        "READY": readiness,
    },
)
