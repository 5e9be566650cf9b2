"""The router's settings."""

import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from itertools import filterfalse
from typing import Annotated, ClassVar

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.model import kinds
from fissile.model.schema.fields import DNS_LABEL, DNS_SUBDOMAIN
from fissile.settings import Settings
from fissile.settings.role import READ, WRITE, Role, allow

PUBLIC_PORT = 8888
INTERNAL_PORT = 8889
TLS_PORT = 8443
SIBLING_VARIABLE = "FISSILE_ROUTER_SIBLING"  # the shared ports, in a router's processes after the first
LOGIN_SECRET_KEYS = ("username", "password", "jwtSigningKey")

Port = Annotated[int, Meta(ge=0, le=65535)]
Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]
ClassName = Annotated[str, Meta(pattern=rf"^{DNS_SUBDOMAIN}\Z", max_length=253, description="an IngressClass's name")]
DnsName = Annotated[
    str, Meta(pattern=rf"^([*][.])?{DNS_SUBDOMAIN}\Z", max_length=253, description="a DNS name in lower case")
]

_SERVICE = re.compile(rf"{DNS_LABEL}/[a-z]([-a-z0-9]*[a-z0-9])?")


class RouterLimits(Settings, frozen=True, kw_only=True):
    header_bytes: Annotated[int, Meta(ge=1024)] = 64 * 1024  # the request line and headers together
    body_bytes: Count | None = None  # public bodies are streamed, so none is needed
    signed_body_bytes: Count = 64 * 1024 * 1024  # read whole, as the signature covers them
    signed_bytes_in_all: Count = 256 * 1024 * 1024  # such bodies together, until their calls end
    fdk_request_bytes: Count = 16 * 1024 * 1024  # a body for one of Fn's functions, which is read whole
    fdk_response_bytes: Count = 16 * 1024 * 1024  # such a function's reply, likewise
    fdk_bytes_in_all: Count = 256 * 1024 * 1024  # those request bodies together, until their calls end
    header_seconds: Seconds = 20  # for a client to send them, and before that for its TLS handshake
    stall_seconds: Seconds = 60  # for a client to make progress with a body, or with reading
    idle_seconds: Seconds = 75  # between a connection's requests
    waiting_per_function: Count = 2000  # calls that wait for a worker, in each router
    waiting_in_all: Count = 10_000  # the same, over all functions
    # How long a call waits for a worker. Unset, it is functionTimeout, or else SpecializationTimeout.
    # Also how long it waits for a starting router to read the routes, which is otherwise 10 s.
    waiting_seconds: Seconds | None = None


class Login(Settings, frozen=True, kw_only=True):
    """With this, every public route needs a token."""

    secret_dir: str = "/etc/fissile/login"  # a file for each of LOGIN_SECRET_KEYS; a change needs no restart
    path: Annotated[str, Meta(pattern=r"^/[^?#\s]+\Z")] = "/auth/login"  # where a password buys a token
    issuer: str = "fission"  # the tokens' `iss` claim
    token_seconds: Count = 120  # how long a token lasts


class TlsListener(Settings, frozen=True, kw_only=True):
    """With this, the public port's routes are also served over TLS."""

    port: Port = TLS_PORT
    cert_dir: str = "/etc/fissile/router-tls"  # `tls.crt` and `tls.key`
    reload_seconds: Seconds = 5  # how often they are read again


class Tracing(Settings, frozen=True, kw_only=True):
    """The exporter also reads OpenTelemetry's own variables, such as OTEL_EXPORTER_OTLP_HEADERS."""

    endpoint: Annotated[str, Meta(pattern=r"^https?://\S+\Z")]  # OTLP over HTTP, such as http://collector:4318
    sample_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.1  # of the calls that arrive with no decision
    service_name: str = "Fission-Router"  # the spans' `service.name`


class RouterSettings(Settings, frozen=True, kw_only=True):
    variable: ClassVar[str] = "FISSILE_ROUTER_SETTINGS"

    port: Port = PUBLIC_PORT  # the embedded node has `--port` instead
    # Unset, it is INTERNAL_PORT on a cluster. The embedded node then takes signed calls on its one port.
    internal_port: Port | None = None
    # In each pod, sharing the public port. Each can use a core, and has its own `limits` and memory.
    processes: Annotated[int, Meta(ge=1, le=64)] = 1
    internal_auth: bool = True  # calls on the internal port must be signed
    # Lets Fission v1.25's `fn test` work, and so lets whoever reaches the public port call any function.
    unsigned_function_urls: bool = False
    use_encoded_path: bool = False  # match the escaped path, so that %2F stays within a segment
    # The IngressClass of routes' Ingresses. Unset, a new one gets the cluster's default.
    ingress_class_name: ClassName | None = None
    shared_hosts: list[DnsName] = []  # the router's names besides its URL's. No namespace can own one
    # Whose forwarding headers are believed: addresses, ranges such as 10.0.0.0/24, and the pods of NAMESPACE/SERVICE.
    trusted_proxies: list[str] = []
    trust_ingress_controllers: bool = True  # also those of the controllers that the cluster's IngressClasses name
    access_log: bool = False  # log each request
    debug_errors: bool = False  # tell clients why a start failed, which may quote the function's code
    drain_delay_seconds: Annotated[float, Meta(ge=0)] = 5  # unready but serving; not on the embedded node
    drain_seconds: Seconds = 50  # then open calls and WebSockets have this long
    limits: RouterLimits = RouterLimits()
    login: Login | None = None
    tls: TlsListener | None = None
    tracing: Tracing | None = None  # unset, no span is made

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
    settings=[RouterSettings],
    keys=["agent", "demand", "invoke"],
    served_rules=[
        *allow(READ, kinds.FUNCTION, kinds.HTTP_TRIGGER, kinds.POD),
        *allow("patch", kinds.HTTP_TRIGGER, sub="status"),
    ],
    install_rules=allow(f"{READ} {WRITE}", kinds.INGRESS),
    singleton=True,  # for the routes' status and Ingresses; every replica serves calls
    nodes=("all", "lb"),
)
