"""The router's settings and role."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from itertools import filterfalse
from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.model import kinds
from fissile.model.names import ROUTERS_LEASE
from fissile.model.resources.route_config import PARENT_FORM, PARENT_PATTERN
from fissile.model.routes.gateway import HTTP_ROUTE
from fissile.model.schema.fields import DNS_LABEL, DNS_SUBDOMAIN
from fissile.settings import Count, Settings
from fissile.settings.invocations import InvocationSettings
from fissile.settings.mcp import Mcp
from fissile.settings.role import READ, WRITE, Role, allow

PUBLIC_PORT = 8888
INTERNAL_PORT = 8889
TLS_PORT = 8443
CHILD_VARIABLE = "FISSILE_ROUTER_SIBLING"  # the shared ports, in a router's processes after the first
LOGIN_SECRET_KEYS = ("username", "password", "jwtSigningKey")

Port = Annotated[int, Meta(ge=0, le=65535)]
Seconds = Annotated[float, Meta(gt=0)]
ClassName = Annotated[str, Meta(pattern=rf"^{DNS_SUBDOMAIN}\Z", max_length=253, description="an IngressClass's name")]
DnsName = Annotated[
    str, Meta(pattern=rf"^([*][.])?{DNS_SUBDOMAIN}\Z", max_length=253, description="a DNS name in lower case")
]
GatewayName = Annotated[str, Meta(pattern=PARENT_PATTERN, max_length=571, description=f"a Gateway, as {PARENT_FORM}")]
Origin = Annotated[
    str,
    Meta(
        pattern=r"^https?://([-.a-zA-Z0-9]+|\[[0-9a-fA-F:.]+\])(:[0-9]{1,5})?/?\Z",
        description="an origin such as http://keycloak.auth:8080",
    ),
]

_SERVICE = re.compile(rf"{DNS_LABEL}/[a-z]([-a-z0-9]*[a-z0-9])?")


class RouterLimits(Settings, frozen=True, kw_only=True):
    header_bytes: Annotated[int, Meta(ge=1024)] = 64 * 1024  # the largest request line and headers together
    # The largest public request body. Bodies are streamed, so by default there is no limit.
    body_bytes: Count | None = None
    signed_body_bytes: Count = 64 * 1024 * 1024  # the largest body of a signed call, which is read whole
    signed_bytes_in_all: Count = 256 * 1024 * 1024  # memory for all signed bodies, until their calls end
    fdk_request_bytes: Count = 16 * 1024 * 1024  # the largest request body for an Fn function, which is read whole
    fdk_response_bytes: Count = 16 * 1024 * 1024  # the largest response of an Fn function
    fdk_bytes_in_all: Count = 256 * 1024 * 1024  # memory for all such request bodies, until their calls end
    header_seconds: Seconds = 20  # time for a client to send its headers, and before that for its TLS handshake
    stall_seconds: Seconds = 60  # how long a client may make no progress in sending or reading a body
    idle_seconds: Seconds = 75  # how long a connection may be idle between requests
    waiting_per_function: Count = 2000  # how many calls to one function may wait for a worker, in each router
    waiting_in_all: Count = 10_000  # how many calls to all functions may wait, in each router
    # How long a call waits for a worker. Unset, it is functionTimeout, or else SpecializationTimeout.
    # Also how long it waits for a starting router to read the routes, which is otherwise 10 s.
    waiting_seconds: Seconds | None = None


class Login(Settings, frozen=True, kw_only=True):
    """JWT login. With it, every public route needs a token."""

    secret_dir: str = "/etc/fissile/login"  # a file for each of LOGIN_SECRET_KEYS; a change needs no restart
    path: Annotated[str, Meta(pattern=r"^/[^?#\s]+\Z")] = "/auth/login"  # where to exchange a password for a token
    issuer: str = "fission"  # the tokens' `iss` claim
    token_seconds: Count = 120  # how long a token lasts


class TlsListener(Settings, frozen=True, kw_only=True):
    """A second listener, which serves the public port's routes over TLS."""

    port: Port = TLS_PORT
    cert_dir: str = "/etc/fissile/router-tls"  # `tls.crt` and `tls.key`
    reload_seconds: Seconds = 5  # how often they are read again


class Tracing(Settings, frozen=True, kw_only=True):
    """OpenTelemetry tracing. The exporter also reads its own variables, such as OTEL_EXPORTER_OTLP_HEADERS."""

    # The collector's URL for OTLP over HTTP, such as http://collector:4318.
    endpoint: Annotated[str, Meta(pattern=r"^https?://\S+\Z")]
    # The share of calls to trace, of those that arrive with no sampling decision.
    sample_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.1
    service_name: str = "Fission-Router"  # the spans' `service.name`


class RouterSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_ROUTER_SETTINGS"

    port: Port = PUBLIC_PORT  # the embedded node has `--port` instead
    # The port for signed calls. If unset, it is 8889 on a cluster, and the embedded node takes them on its one port.
    internal_port: Port | None = None
    # Router processes in each pod, which share the public port. Each can use a core, and has its own `limits` and
    # memory.
    processes: Annotated[int, Meta(ge=1, le=64)] = 1
    internal_auth: bool = True  # calls on the internal port must be signed
    # Lets Fission v1.25's `fn test` work, and so lets whoever reaches the public port call any function.
    unsigned_function_urls: bool = False
    use_encoded_path: bool = False  # match the escaped path, so that %2F stays within a segment
    # The IngressClass of routes' Ingresses. Unset, a new one gets the cluster's default.
    ingress_class_name: ClassName | None = None
    # The Gateway of routes that name none, as NAMESPACE/NAME or NAMESPACE/NAME/LISTENER. Every namespace may use it.
    default_gateway: GatewayName | None = None
    shared_hosts: list[DnsName] = []  # the router's host names besides that of its URL. No namespace can own one
    # The proxies whose forwarding headers are trusted: addresses, ranges such as 10.0.0.0/24, and NAMESPACE/SERVICE for
    # a Service's pods.
    trusted_proxies: list[str] = []
    trust_ingress_controllers: bool = True  # also trust the controllers that IngressClasses and GatewayClasses name
    # Origins such as http://keycloak.auth:8080 from which routes' JWT keys may be fetched, although they are not HTTPS
    # at a public address. A node allows HTTPS on private networks, and loopback, anyway.
    trusted_issuers: list[Origin] = []
    access_log: bool = False  # log each request
    debug_errors: bool = False  # tell clients why a start failed, which may quote the function's code
    # How long a stopping router reports unready and still serves. The embedded node does not wait.
    drain_delay_seconds: Annotated[float, Meta(ge=0)] = 5
    drain_seconds: Seconds = 50  # time after that for open calls and WebSockets to finish
    limits: RouterLimits = RouterLimits()
    login: Login | None = None
    tls: TlsListener | None = None
    tracing: Tracing | None = None  # OpenTelemetry tracing; if unset, no span is made
    mcp: Mcp = Mcp()

    def proxy_networks(self) -> list[IPv4Network | IPv6Network]:
        if error := self.trusted_proxies_error():
            raise UserError(f"trustedProxies {error}")
        return [ip_network(proxy) for proxy in self.trusted_proxies if not _SERVICE.fullmatch(proxy)]

    def trusted_proxies_error(self) -> str | None:
        try:
            for proxy in filterfalse(_SERVICE.fullmatch, self.trusted_proxies):
                ip_network(proxy)
        except ValueError as error:
            return f"takes addresses, ranges and NAMESPACE/SERVICE, and {error}"
        return None

    @property
    def proxy_services(self) -> list[str]:
        return list(filter(_SERVICE.fullmatch, self.trusted_proxies))


# Its Services depend on its settings, so the Router component declares them.
ROUTER = Role(
    name="router",
    entry_point="fissile.services.router.service:run",
    settings=[RouterSettings, InvocationSettings],
    keys=["agent", "demand", "invoke", "state"],
    served_rules=[
        *allow(READ, kinds.FUNCTION, kinds.HTTP_TRIGGER, kinds.API_KEY, kinds.POD),
        *allow(READ, kinds.FUNCTION_ALIAS),
        *allow(f"{READ} delete", kinds.FUNCTION_VERSION),
        *allow("list", kinds.CANARY, kinds.TIME_TRIGGER, kinds.QUEUE_TRIGGER, kinds.WATCH_TRIGGER),  # may name one
        *allow("patch", kinds.FUNCTION_ALIAS, sub="status"),
        *allow("patch", kinds.HTTP_TRIGGER, kinds.API_KEY, sub="status"),
    ],
    install_rules=[
        *allow(f"{READ} {WRITE}", kinds.INGRESS, HTTP_ROUTE),
        *allow("get patch", kinds.LEASE, names=[ROUTERS_LEASE]),
    ],
    singleton=True,  # for the routes' status and Ingresses; every replica serves calls
    nodes=("all", "lb"),
)
