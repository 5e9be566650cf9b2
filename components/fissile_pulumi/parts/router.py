"""The `Router` component."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar
from urllib.parse import urlsplit

import msgspec
import pulumi
from pulumi import Output

from fissile.model import kinds
from fissile.model.names import PUBLIC_SERVICE, TLS_SERVICE
from fissile.model.routes.gateway import GATEWAY, GATEWAY_CLASS
from fissile.model.schema.fields import Json
from fissile.settings import CommonSettings, router
from fissile.settings.executor import EXECUTOR_PORT
from fissile.settings.fn import PORT as FN_PORT
from fissile.settings.invocations import InvocationSettings
from fissile.settings.role import allow
from fissile.settings.router import ROUTER, Login, RouterSettings, TlsListener
from fissile.settings.webhook import WebhookSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import access, secrets
from fissile_pulumi.manifests.role import ConfiguredRole, Mount, Service
from fissile_pulumi.parts import router_tls
from fissile_pulumi.parts.database import Database
from fissile_pulumi.parts.part import Part
from fissile_pulumi.parts.router_tls import RouterTls, ServiceArgs
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Conflicts, Generation, LongSecret, Secret, Section, Url, derived
from fissile_pulumi.settings.workload import WorkloadArgs

# Fission's CLI finds the router by this, on its pods and on exactly one Service.
LABELS = {"application": "fission-router"}
LOGIN_SECRET = "router"
TRACING_SECRET = "fissile-tracing"
_TAKEN_PORTS = (CommonSettings().metrics_port, router.PUBLIC_PORT, EXECUTOR_PORT, FN_PORT, WebhookSettings().port)
# Pulumi's own wait is also for ready pods, and those wait for a certificate that names the address.
_UNTIL_ADDRESSED = {"pulumi.com/waitFor": "jsonpath={.status.loadBalancer.ingress[0]}"}


class Exposure(ServiceArgs, frozen=True, kw_only=True):
    # True exposes plain HTTP in place of TLS, as where TLS ends at the load balancer. Unset is false, except that `up`
    # stops rather than close a plain address.
    plain_http: bool | None = None

    @property
    def is_tls(self) -> bool:
        return self.type != "ClusterIP" and not self.plain_http


class Authentication(Section, frozen=True, kw_only=True):
    enabled: bool = False  # turn JWT login on, so that every public route needs a token
    username: str = "admin"  # the user who may log in
    password: Secret | None = None  # that user's password. If unset, one is generated
    signing_key: LongSecret | None = None  # the key that signs the tokens. If unset, one is generated
    generation: Generation = 1  # raise it for a new password and signing key, where they are generated
    options: Annotated[Login, derived("secret_dir")] = Login()

    def conflicts(self) -> Conflicts:
        if not self.enabled and (self.password is not None or self.signing_key is not None or self.options != Login()):
            yield "enabled", "is false, so the other keys here would protect nothing; set it to true or remove them"


class RouterArgs(WorkloadArgs, frozen=True, kw_only=True):
    can_be_hosted: ClassVar[bool] = False

    on_every_node: bool = False  # a DaemonSet in place of a Deployment
    service: Exposure = Exposure()
    tls: RouterTls = RouterTls()
    # Where callers reach the router. Unset, it is the load balancer's address, or else the Service's own name.
    url: Url | None = None
    authentication: Authentication = Authentication()
    tracing_headers: Secret | None = None  # headers for the collector, as in OTEL_EXPORTER_OTLP_HEADERS
    options: Annotated[RouterSettings, derived("port", "login", "tls")] = RouterSettings()

    def conflicts(self) -> Conflicts:
        yield from super().conflicts()
        if self.on_every_node and (self.replicas or self.autoscaling):
            yield "onEveryNode", "cannot be set beside replicas or autoscaling; remove one"
        if self.on_every_node and not {self.rollout.max_surge, self.rollout.max_unavailable} & {0, "0%"}:
            yield "rollout", "must have maxSurge or maxUnavailable at 0 for a DaemonSet"
        if self.options.internal_port is not None and self.options.internal_port in (*range(1024), *_TAKEN_PORTS):
            yield "options.internalPort", f"must be 1024 or above, and none of {', '.join(map(str, _TAKEN_PORTS))}"
        if self.tls_service and self.options.internal_port == router.TLS_PORT:
            yield "options.internalPort", "is the port for TLS; choose another"
        yield from self._tls_conflicts()
        if error := self.options.trusted_proxies_error():
            yield "options.trustedProxies", error
        if self.tracing_headers is not None and not self.options.tracing:
            yield "tracingHeaders", "needs options.tracing.endpoint"
        if (self.termination_grace_seconds or math.inf) < self.drain_seconds:
            yield (
                "terminationGraceSeconds",
                f"would cut calls off; give {self.drain_seconds} or more, or drain for less",
            )

    def _tls_conflicts(self) -> Conflicts:
        if self.service.is_tls and self.tls.service:
            yield "tls.service", "is for beside a plain router.service, and that one serves TLS already; remove one"
        if self.service.is_tls and self.url and self.url.startswith("http:"):
            yield "url", "is plain HTTP, and only TLS is exposed; use https, or set router.service.plainHttp to true"
        exposes_plain_http = self.service.plain_http and self.service.type != "ClusterIP"
        if exposes_plain_http and self.tls != RouterTls() and not self.tls.service:
            yield "tls", "would not be exposed, as router.service is plain; add router.tls.service, or unset plainHttp"
        if self.tls.service and self.service.node_port and self.tls.service.node_port == self.service.node_port:
            yield "tls.service.nodePort", "is that of router.service; choose another"
        if self.tls_service and self.url and not self.host:
            yield "url", "has no host that a certificate could name; write it in ASCII, as in https://fn.example.com"
        elif (issued := self.tls.cert_manager) and not (issued.dns_names or self.host):
            yield "tls.certManager.dnsNames", "is empty, and there is no router.url to take a name from; set one"

    @property
    def host(self) -> str | None:
        """That of `url`."""
        try:
            host = urlsplit(self.url or "").hostname
        except ValueError:
            return None
        return host if host and host.isascii() else None

    @property
    def tls_service(self) -> ServiceArgs | None:
        """None where the router has no need to end TLS."""
        if self.service.is_tls:
            return self.service
        return self.tls.service or (ServiceArgs() if self.tls.secret or self.tls.cert_manager else None)

    @property
    def has_tls_balancer(self) -> bool:
        return self.tls_service is not None and self.tls_service.type == "LoadBalancer"

    @property
    def drain_seconds(self) -> int:
        return math.ceil(self.options.drain_delay_seconds + self.options.drain_seconds) + 5


class Router(Part):
    """The router, which takes every call: its pods, Services, certificate and permissions."""

    url: Output[str]  # where callers reach it
    password: Output[str] | None = None  # the password for JWT login, if that is on
    certificate: Output[str] | None = None  # the CA certificate for callers to trust, as PEM, if it is generated

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: RouterArgs | None = None,
        *,
        guests: Sequence[Part] = (),
        database: Database | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """:param guests: The parts made with `hosted=True`. They are colocated in its pods, and share its account.
        :param database: Where it keeps async calls, history and state. With none, it has none of those.
        """
        args = checked(args or RouterArgs())
        super().__init__(name, foundation, opts)
        login = args.authentication.options if args.authentication.enabled else None
        needs, variables, restart_on = [], [], {}
        if login:
            credentials = self._credentials(args.authentication)
            needs.append(secrets.secret(self.namespace, LOGIN_SECRET, credentials))
            # It would read new ones by itself, but `up` would end minutes before the old were refused.
            restart_on["login"] = foundation.fingerprint(credentials)
        if args.tracing_headers is not None:
            headers = {"headers": args.tracing_headers}
            needs.append(secrets.secret(self.namespace, TRACING_SECRET, headers))
            variables.append(secrets.variable("OTEL_EXPORTER_OTLP_HEADERS", TRACING_SECRET, "headers"))
            restart_on["tracing"] = foundation.fingerprint(headers)
        if args.options.trust_ingress_controllers or args.options.proxy_services:
            needs += _proxy_permissions(self.namespace)
        mounts = [Mount.secret(LOGIN_SECRET, login.secret_dir)] if login else []
        tls = TlsListener() if args.tls_service else None
        addresses: Output[list[str]]
        resolve: Callable[[Output[list[str]]], None]
        addresses, resolve = pulumi.deferred_output()  # the Service is made with the pods, further down
        if tls:
            source = router_tls.source(self, self.namespace, args.tls, args.host, addresses)
            needs += source.manifests
            mounts.append(Mount.secret(source.secret, tls.cert_dir))
            self.certificate = source.ca_certificate
            if source.certificate is not None:
                restart_on["tls"] = foundation.fingerprint({"certificate": source.certificate})  # as for the login
        invocations = database.settings if database else InvocationSettings(enabled=False)
        role = ConfiguredRole(
            ROUTER,
            settings=[msgspec.structs.replace(args.options, login=login, tls=tls), invocations],
            variables=variables,
            mounts=[*mounts, *(database.mounts if database else ())],
            restart_on=restart_on,
            more_services=_services(args),
            labels=LABELS,
            grace_seconds=args.drain_seconds,
        )
        first = [*self.add_all(needs), *(database.secrets if database else ())]
        self.serve(role, args, after=first, colocated=guests, on_every_node=args.on_every_node)
        resolve(
            self.services[TLS_SERVICE[0]].status.apply(_addresses) if args.has_tls_balancer else Output.from_input([])
        )
        self.url = self._url(args)

    def _credentials(self, auth: Authentication) -> dict[str, pulumi.Input[str]]:
        def given_or_made(given: pulumi.Input[str] | None, label: str) -> Output[str]:
            return self.random_secret(f"{label}-{auth.generation}") if given is None else Output.secret(given)

        self.password = given_or_made(auth.password, "password")
        values: list[pulumi.Input[str]] = [auth.username, self.password, given_or_made(auth.signing_key, "signing-key")]
        return dict(zip(router.LOGIN_SECRET_KEYS, values, strict=True))

    def _url(self, args: RouterArgs) -> Output[str]:
        inside = f"http://{PUBLIC_SERVICE[0]}.{self.namespace}"
        if args.url:
            return Output.from_input(args.url.rstrip("/"))
        if args.has_tls_balancer or args.service.type == "LoadBalancer":
            service, scheme = (TLS_SERVICE[0], "https") if args.has_tls_balancer else (PUBLIC_SERVICE[0], "http")
            return self.services[service].status.apply(lambda status: load_balancer_url(status, scheme) or inside)
        return Output.from_input(inside)


def load_balancer_url(status: Json | None, scheme: str = "http") -> str | None:
    for host in _addresses(status):
        return f"{scheme}://[{host}]" if ":" in host else f"{scheme}://{host}"
    return None


def _addresses(status: Json | None) -> list[str]:
    found = (status or {}).get("loadBalancer", {}).get("ingress", ())
    return [address[key] for address in found for key in ("hostname", "ip") if address.get(key)]


def _proxy_permissions(namespace: str) -> list[Json]:
    """To find the pods that are trusted proxies, and the Gateways that routes name. Both may be in any namespace."""
    account = access.account_name("router")
    name, subjects = f"{account}-proxies", [access.account_subject(namespace, account)]
    rules = [
        *allow("list", "ingressclasses.networking.k8s.io", GATEWAY_CLASS),
        *allow("get", GATEWAY),
        *allow("list watch", "endpointslices.discovery.k8s.io"),
        *allow("get", kinds.NODE),
    ]
    return [access.role(None, name, rules), access.binding(None, name, "ClusterRole", name, subjects)]


def _services(args: RouterArgs) -> list[Service]:
    plain = ServiceArgs() if args.service.is_tls else args.service
    public = Service(
        name=PUBLIC_SERVICE[0],
        port=PUBLIC_SERVICE[1],
        target=args.options.port,
        open_to="anyone",
        labels=LABELS,
        annotations=plain.annotations,
        type=plain.type,
        node_port=plain.node_port,
        # The relay would let a viewer call every open route. With no signatures it cannot lead to the other port.
        for_deployers=not args.options.internal_auth,
    )
    # Signed calls come from queue connectors and through the relay. Unsigned, the policy is all that guards it.
    signed = args.options.internal_auth
    internal = Service(
        name="router-internal",
        port=router.INTERNAL_PORT,
        target=args.options.internal_port or router.INTERNAL_PORT,
        open_to="anyone" if signed else "platform",
        for_deployers=signed,
    )
    # Where Fission's MCP clients look. The public listener serves /mcp.
    mcp = Service(name="mcp", port=8890, target=args.options.port, open_to="anyone", type="ClusterIP")
    if (tls := args.tls_service) is None:
        return [public, internal, mcp]
    secure = Service(
        name=TLS_SERVICE[0],
        port=TLS_SERVICE[1],
        target=router.TLS_PORT,
        open_to="anyone",
        annotations={**(_UNTIL_ADDRESSED if args.has_tls_balancer else {}), **tls.annotations},
        type=tls.type,
        node_port=tls.node_port,
    )
    return [public, internal, mcp, secure]
