"""HTTPTrigger: a route to a function."""

import re
from collections.abc import Collection
from typing import Annotated, Literal, get_args

from msgspec import Meta, field

from fissile.base.errors import UserError
from fissile.base.units import parse_duration
from fissile.model import names
from fissile.model.invoking import INTERNAL_PREFIX
from fissile.model.path_templates import MAX_LENGTH, compile_regex, parse_template
from fissile.model.resources.guards import GUARD_RULES, NONE, RateLimit, RouteAuth, check_auth
from fissile.model.resources.references import FUNCTION_COLUMN, NAMES_A_FUNCTION, NAMES_ONE_QUALIFIER, called_functions
from fissile.model.resources.route_config import RouteConfig, check_route_config
from fissile.model.schema.fields import DNS_SUBDOMAIN, FunctionRef, Resource, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, readiness
from fissile.model.schema.objectmeta import annotation_violations, is_dns_subdomain
from fissile.model.schema.rules import ResourceError, SchemaRule, Violation

Method = Literal["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"]
METHODS: tuple[Method, ...] = get_args(Method)
RouteMethod = Literal[Method, "*"]
ROUTE_METHODS: tuple[RouteMethod, ...] = get_args(RouteMethod)
ANY_METHOD: RouteMethod = "*"
# The others that the HTTP parser knows. It responds to any further one with 400.
_EXTENSION_METHODS = (
    "ACL BIND CHECKOUT COPY LINK LOCK M-SEARCH MERGE MKACTIVITY MKCALENDAR MKCOL MOVE NOTIFY PROPFIND PROPPATCH PURGE "
    "QUERY REBIND REPORT SEARCH SOURCE SUBSCRIBE UNBIND UNLINK UNLOCK UNSUBSCRIBE"
)
EVERY_METHOD = frozenset([*METHODS, *_EXTENSION_METHODS.split()])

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
_RESERVED = list(RESERVED_PATHS)  # as CEL writes it

_ORIGIN = re.compile(r"\*|[a-z][-+.a-z0-9]*://([-\w.]+|\[[0-9a-f:.]+\])(:[0-9]{1,5})?", re.I | re.ASCII)
_TOKEN = re.compile(r"[-!#$%&'*+.^`|~\w]+", re.ASCII)


class IngressConfig(Value, frozen=True, kw_only=True):
    annotations: dict[str, str] = {}  # The Ingress's annotations.
    path: UrlPath = ""  # With `host`, the Ingress's path instead of the route's.
    host: IngressHost = ""  # With `path`, the Ingress's host instead of the route's.
    tls: Annotated[str, Meta(description="The name of a TLS Secret.")] = ""


class CorsConfig(Value, frozen=True, kw_only=True):
    allow_origins: StringSet = []  # Each is `*` or `scheme://host[:port]`.
    allow_methods: StringSet = []  # For Access-Control-Allow-Methods.
    allow_headers: StringSet = []  # For Access-Control-Allow-Headers.
    expose_headers: StringSet = []  # For Access-Control-Expose-Headers.
    allow_credentials: bool = False  # For Access-Control-Allow-Credentials.
    max_age: Annotated[str, Meta(description="A duration such as 10m.")] = ""


class HTTPTriggerSpec(Value, frozen=True, kw_only=True):
    function_ref: FunctionRef = field(name="functionref")  # The function to call, or several with weights.
    relative_url: UrlPath = field(default="", name="relativeurl")  # The path, such as `/items/{id}`.
    prefix: Annotated[UrlPath, Meta(description="Wins over relativeurl.")] = ""
    keep_prefix: bool = False  # Leaves the prefix in the path that the function sees.
    methods: Annotated[list[RouteMethod], Meta(extra={"set": True})] = []  # The methods that it matches. `*` is all.
    method: Annotated[Literal[""] | Method, Meta(description="Deprecated: joins methods.")] = ""
    host: Host = ""  # Matches only requests for this host.
    create_ingress: bool = field(default=False, name="createingress")  # Also creates an Ingress.
    ingress_config: IngressConfig = field(default=IngressConfig(), name="ingressconfig")  # That Ingress's settings.
    cors_config: CorsConfig | None = None  # Has the router handle CORS.
    # `async` stores every call and responds 202, and `sync` none. Empty lets each caller choose.
    invocation_mode: Literal["", "async", "sync"] = ""
    auth: RouteAuth | None = None  # Who may call. Once it is set, an update may not leave it out.
    rate_limit: RateLimit = ""  # Such as `10/m`, for each key, token subject or client address. `none` removes it.
    route_config: RouteConfig | None = None  # Exposes it through a Gateway or an Ingress. Wins over createingress.

    @property
    def path(self) -> str:
        return self.prefix or self.relative_url

    @property
    def auth_type(self) -> str:
        """Empty if anyone may call."""
        return self.auth.type if self.auth and self.auth.type != NONE else ""

    @property
    def is_guarded(self) -> bool:
        return bool(self.auth_type) or self.rate_limit not in ("", NONE)

    @property
    def all_methods(self) -> frozenset[str]:
        return EVERY_METHOD if ANY_METHOD in self.methods else frozenset([*self.methods, self.method]) - {""}


def method_names(methods: Collection[str]) -> list[str]:
    """As a route would list them."""
    return [ANY_METHOD] if len(methods) == len(EVERY_METHOD) else sorted(methods)


class AddressClaim(Value, frozen=True, kw_only=True):
    address: str = ""  # What is claimed.
    since: str = ""  # When it was first claimed.
    version: int = 0  # The resource version then, which orders the claims of one second.
    refused: Annotated[bool, Meta(description="It does not have the address, and waits behind those that do.")] = False
    granted: Annotated[bool, Meta(description="It rests on a grant, and ends with that.")] = False


class HTTPTriggerStatus(Status, frozen=True, kw_only=True):
    claim: Annotated[
        AddressClaim, Meta(description="Since when the route has had its address. The older claim wins.")
    ] = AddressClaim()
    host_claim: Annotated[AddressClaim, Meta(description="The same for its host alone.")] = AddressClaim()
    gateway_url: Annotated[str, Meta(description="Where a Gateway serves it, with no path.")] = ""


class HTTPTrigger(Resource, frozen=True, kw_only=True):
    spec: HTTPTriggerSpec
    status: HTTPTriggerStatus = HTTPTriggerStatus()

    @property
    def unsupported_fields(self) -> tuple[Violation, ...]:
        """To ignore a field of `auth` could let in callers that it was meant to keep out."""
        of_auth = [path for path in self.unknown_fields if path.startswith("spec.auth.")]
        return *super().unsupported_fields, *(Violation(path, "is not supported: remove it") for path in of_auth)


def _rooted(field_path: str) -> SchemaRule:
    return SchemaRule(
        field_path, "must start with /", "self == '' || self.startsWith('/')", lambda path: path[:1] in ("", "/")
    )


def _route_rules(field_path: str) -> tuple[SchemaRule, ...]:
    return (
        _rooted(field_path),
        SchemaRule(
            field_path,
            "cannot have .. as a segment: write the path that it stands for",
            "!('/' + self + '/').contains('/../')",
            lambda path: ".." not in path.split("/"),
        ),
        SchemaRule(
            field_path,
            f"is the router's own: choose nothing under {INTERNAL_PREFIX}",
            f"!self.startsWith('{INTERNAL_PREFIX}')",
            lambda path: not path.startswith(INTERNAL_PREFIX),
        ),
    )


def route_error(spec: HTTPTriggerSpec) -> ResourceError | None:
    for reason, check in (
        ("MuxBuildFailed", _check_address),  # Fission's name for it
        ("NoMethods", _check_methods),
        ("InvalidWeights", _check_weights),
        ("InvalidAuth", lambda spec: check_auth(spec.auth)),
        ("InvalidCorsConfig", _check_cors),
        ("InvalidIngressConfig", _check_ingress),
        ("InvalidRouteConfig", _check_route_config),
    ):
        try:
            check(spec)
        except UserError as error:
            return ResourceError(reason, str(error))
    return None


def weights_of(spec: HTTPTriggerSpec) -> dict[str, int]:
    reference = spec.function_ref
    return {reference.target: 1} if reference.type == "name" else reference.weights


def _check_address(spec: HTTPTriggerSpec) -> None:
    parse_template(spec.path)
    if spec.host and not is_dns_subdomain(spec.host):
        raise UserError(f"the host {spec.host!r} is not a DNS name in lower case, such as api.example.com.")


def _check_methods(spec: HTTPTriggerSpec) -> None:
    if not spec.all_methods:
        raise UserError("the route has no method, so it matches nothing.", "Add one, such as GET.")


def _check_weights(spec: HTTPTriggerSpec) -> None:
    weights = weights_of(spec).values()
    if not any(weights) or min(weights) < 0:
        raise UserError("functionweights must hold no negative weight, and at least one above 0.")


def _check_cors(spec: HTTPTriggerSpec) -> None:
    cors = spec.cors_config
    if cors is None:
        return
    for origin in cors.allow_origins:
        if not _ORIGIN.fullmatch(origin):
            raise UserError(f"the origin {origin!r} must be * or scheme://host[:port], with no path, not even /.")
    if cors.allow_credentials and "*" in cors.allow_origins:
        raise UserError("browsers refuse credentials with the origin *.", "List the origins.")
    for entry in (*cors.allow_methods, *cors.allow_headers, *cors.expose_headers):
        if not all(_TOKEN.fullmatch(name.strip(" ")) for name in entry.split(",")):
            raise UserError(f"{entry!r} in corsConfig is not the name of a method or a header.")
    if cors.max_age and parse_duration(cors.max_age) < 0:
        raise UserError(f"maxAge is {cors.max_age}.", "It must not be negative.")


def _check_route_config(spec: HTTPTriggerSpec) -> None:
    check_route_config(spec.route_config, spec.host, spec.path, is_prefix=bool(spec.prefix))


def _check_ingress(spec: HTTPTriggerSpec) -> None:
    if not spec.create_ingress or (spec.route_config and spec.route_config.provider):
        return
    ingress = spec.ingress_config
    if ingress.path:
        if not ingress.path.startswith("/") or len(ingress.path) > MAX_LENGTH:
            raise UserError(f"the Ingress path must start with / and have at most {MAX_LENGTH} characters.")
        if ingress.path != spec.path:  # a client's default, which may be a template
            compile_regex(ingress.path, "the Ingress path", posix=True)
    if ingress.host not in ("", "*") and not is_dns_subdomain(ingress.host.removeprefix("*.")):
        raise UserError(f"the Ingress host {ingress.host!r} must be *, a DNS name in lower case, or *. and one.")
    if ingress.tls and (not is_dns_subdomain(ingress.tls) or names.is_platform_secret(ingress.tls)):
        raise UserError(f"{ingress.tls!r} cannot be an Ingress's TLS Secret.", "Name one in the install namespace.")
    for violation in annotation_violations(ingress.annotations, "ingressconfig.annotations"):
        raise UserError(str(violation))


def _functions_column(reference: FunctionRef) -> str:
    weighted = ",".join(f"{name}:{weight}" for name, weight in reference.weights.items())
    return reference.target if reference.type == "name" else weighted


HTTP_TRIGGER = Kind(
    "fission.io/v1",
    "HTTPTrigger",
    "httptriggers",
    HTTPTrigger,
    rules=(
        NAMES_A_FUNCTION,
        NAMES_ONE_QUALIFIER,
        SchemaRule(
            "spec",
            "the route has no path: set relativeurl or prefix",
            "(has(self.relativeurl) && self.relativeurl != '') || (has(self.prefix) && self.prefix != '')",
            lambda spec: spec.get("relativeurl") or spec.get("prefix"),
        ),
        SchemaRule(
            "spec",
            "the path cannot be just / without a host: set host, or add a segment, as in /app",
            "(has(self.host) && self.host != '') "
            "|| !((has(self.relativeurl) && self.relativeurl == '/') || (has(self.prefix) && self.prefix == '/'))",
            lambda spec: spec.get("host") or "/" not in (spec.get("relativeurl"), spec.get("prefix")),
        ),
        SchemaRule(
            "spec",
            f"without a host, the path cannot be one of the router's own: {', '.join(RESERVED_PATHS)}",
            f"(has(self.host) && self.host != '') || !((has(self.relativeurl) && self.relativeurl in {_RESERVED}) "
            f"|| (has(self.prefix) && self.prefix in {_RESERVED}))",
            lambda spec: spec.get("host") or {spec.get("relativeurl"), spec.get("prefix")}.isdisjoint(RESERVED_PATHS),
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
        *GUARD_RULES,
    ),
    once_unknown=("invocationMode", "auth", "rateLimit", "routeConfig"),
    check=lambda one: route_error(one.spec),
    references=called_functions,
    trigger_source=lambda one: f"{','.join(method_names(one.spec.all_methods))}  {one.spec.path}".lstrip(),
    apply_order=40,
    spec_file_prefix="route",
    printer_columns=(
        PrinterColumn("Methods", ".spec.methods"),
        PrinterColumn("Host", ".spec.host", wide=True),
        PrinterColumn("URL", ".spec.relativeurl"),
        PrinterColumn("Prefix", ".spec.prefix"),
        FUNCTION_COLUMN,
        *READY_COLUMNS,
    ),
    columns={
        "METHODS": lambda one: ",".join(sorted(method_names(one.spec.all_methods), key=ROUTE_METHODS.index)),
        "URL": lambda one: one.spec.host + one.spec.path + ("*" if one.spec.prefix else ""),
        "FUNCTIONS": lambda one: _functions_column(one.spec.function_ref),
        "INGRESS": lambda one: one.spec.create_ingress,
        "READY": readiness,
    },
    wide_columns={
        "HOST": lambda one: one.spec.ingress_config.host,
        "PATH": lambda one: one.spec.ingress_config.path,
        "TLS": lambda one: one.spec.ingress_config.tls,
        "PROVIDER": lambda one: one.spec.route_config.provider if one.spec.route_config else "",
        "AUTH": lambda one: one.spec.auth_type,
        "LIMIT": lambda one: one.spec.rate_limit.removesuffix(NONE),
    },
)
