"""HTTPTrigger: a route to a function."""

from typing import Annotated, ClassVar, Literal, get_args

from msgspec import Meta, field

from fissile.model.routes.invoking import INTERNAL_PREFIX
from fissile.model.schema.fields import DNS_SUBDOMAIN, FunctionRef, Later, Resource, Status, Value
from fissile.model.schema.references import NAMES_A_FUNCTION
from fissile.model.schema.rules import Rule, SchemaRule

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"]
METHODS: tuple[Method, ...] = get_args(Method)

StringSet = Annotated[list[str], Meta(extra={"set": True})]
UrlPath = Annotated[str, Meta(max_length=4096)]

_HOST_ADVICE = "give a lower-case host name such as api.example.com, with no scheme or port"
Host = Annotated[str, Meta(pattern=rf"^({DNS_SUBDOMAIN})?\Z", max_length=253, extra={"advice": _HOST_ADVICE})]
IngressHost = Annotated[
    str,
    Meta(
        pattern=rf"^([*]|([*][.])?{DNS_SUBDOMAIN})?\Z",
        max_length=253,
        extra={"advice": f"{_HOST_ADVICE}; it may be * or start with *."},
    ),
]

RESERVED_PATHS = ("/router-healthz", "/readyz", "/_version", "/auth/login")


class IngressConfig(Value, frozen=True, kw_only=True):
    annotations: dict[str, str] = {}
    path: UrlPath = ""
    host: IngressHost = ""
    tls: Annotated[str, Meta(description="The name of a TLS Secret.")] = ""


class CorsConfig(Value, frozen=True, kw_only=True):
    allow_origins: StringSet = []
    allow_methods: StringSet = []
    allow_headers: StringSet = []
    expose_headers: StringSet = []
    allow_credentials: bool = False
    max_age: Annotated[str, Meta(description="A duration such as 10m.")] = ""


class HTTPTriggerSpec(Value, frozen=True, kw_only=True):
    function_ref: FunctionRef = field(name="functionref")
    relative_url: UrlPath = field(default="", name="relativeurl")
    prefix: Annotated[UrlPath, Meta(description="Wins over relativeurl.")] = ""
    keep_prefix: bool = False
    methods: Annotated[list[Method], Meta(extra={"set": True})] = []
    method: Annotated[Literal[""] | Method, Meta(description="Deprecated: joins methods.")] = ""
    host: Host = ""
    create_ingress: bool = field(default=False, name="createingress")
    ingress_config: IngressConfig = field(default=IngressConfig(), name="ingressconfig")
    cors_config: CorsConfig | None = None

    later: ClassVar = {
        "invocationMode": Later("calls are synchronous, so remove it"),
        "routeConfig": Later("remove it, and use createingress and ingressconfig"),
    }

    @property
    def path(self) -> str:
        return self.prefix or self.relative_url

    @property
    def all_methods(self) -> frozenset[str]:
        return frozenset([*self.methods, self.method]) - {""}


class AddressClaim(Value, frozen=True, kw_only=True):
    address: str = ""
    since: str = ""
    version: int = 0
    refused: Annotated[bool, Meta(description="It does not have the address, and waits behind those that do.")] = False
    granted: Annotated[bool, Meta(description="It rests on a grant, and ends with that.")] = False


class HTTPTriggerStatus(Status, frozen=True, kw_only=True):
    claim: Annotated[
        AddressClaim, Meta(description="Since when the route has had its address. The older claim wins.")
    ] = AddressClaim()
    host_claim: Annotated[AddressClaim, Meta(description="The same for its host alone.")] = AddressClaim()


class HTTPTrigger(Resource, frozen=True, kw_only=True):
    spec: HTTPTriggerSpec
    status: HTTPTriggerStatus = HTTPTriggerStatus()


def _rooted(field_path: str) -> SchemaRule:
    return SchemaRule(
        field_path, "must start with /", "self == '' || self.startsWith('/')", lambda path: path[:1] in ("", "/")
    )


def _route_rules(field_path: str) -> tuple[SchemaRule, ...]:
    return (
        _rooted(field_path),
        SchemaRule(field_path, "cannot be just /: add a segment, as in /app", "self != '/'", lambda path: path != "/"),
        SchemaRule(
            field_path,
            "cannot have .. as a segment: write the path that it stands for",
            "!('/' + self + '/').contains('/../')",
            lambda path: ".." not in path.split("/"),
        ),
        SchemaRule(
            field_path,
            f"is the router's own: choose none of {', '.join(RESERVED_PATHS)}, and nothing under {INTERNAL_PREFIX}",
            f"!(self in {list(RESERVED_PATHS)}) && !self.startsWith('{INTERNAL_PREFIX}')",
            lambda path: path not in RESERVED_PATHS and not path.startswith(INTERNAL_PREFIX),
        ),
    )


RULES: tuple[Rule, ...] = (
    NAMES_A_FUNCTION,
    SchemaRule(
        "spec",
        "the route has no path: set relativeurl or prefix",
        "(has(self.relativeurl) && self.relativeurl != '') || (has(self.prefix) && self.prefix != '')",
        lambda spec: spec.get("relativeurl") or spec.get("prefix"),
    ),
    *_route_rules("spec.relativeurl"),
    *_route_rules("spec.prefix"),
    _rooted("spec.ingressconfig.path"),
    SchemaRule(
        "spec.corsConfig",
        "browsers refuse allowCredentials with the origin *: list the origins",
        "!has(self.allowCredentials) || !self.allowCredentials || !has(self.allowOrigins) "
        "|| !('*' in self.allowOrigins)",
        lambda cors: not (cors.get("allowCredentials") and "*" in cors.get("allowOrigins", ())),
    ),
)
