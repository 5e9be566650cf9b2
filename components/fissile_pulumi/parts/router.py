"""The router, which takes every call."""

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import msgspec
import pulumi
from msgspec import Meta
from pulumi import Output

from fissile.model import kinds
from fissile.model.resources.fields import Json
from fissile.model.settings.common import CommonSettings
from fissile.model.settings.executor import EXECUTOR_PORT
from fissile.model.settings.fn import PORT as FN_PORT
from fissile.model.settings.router import (
    INTERNAL_PORT,
    LOGIN_SECRET_KEYS,
    PUBLIC_PORT,
    PUBLIC_SERVICE,
    Login,
    RouterSettings,
)
from fissile.model.settings.webhook import WebhookSettings
from fissile_pulumi import generated
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import secrets
from fissile_pulumi.manifests.access import READ, WRITE, allow
from fissile_pulumi.manifests.role import Mount, Role, Service
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Conflicts, Generation, LongSecret, Secret, Section, Text, Url, derived
from fissile_pulumi.settings.workload import WorkloadArgs

# Fission's CLI finds the router by this, on its pods and on exactly one Service.
LABELS = {"application": "fission-router"}
LOGIN_SECRET = "router"
TRACING_SECRET = "fissile-tracing"
_TAKEN_PORTS = (CommonSettings().metrics_port, PUBLIC_PORT, EXECUTOR_PORT, FN_PORT, WebhookSettings().port)


class Exposure(Section, frozen=True, kw_only=True):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"  # of the public Service
    node_port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # unset, Kubernetes picks one
    annotations: dict[str, Text] = {}  # such as a cloud's load balancer reads

    def conflicts(self) -> Conflicts:
        if self.node_port and self.type == "ClusterIP":
            yield "nodePort", "needs type to be one of NodePort, LoadBalancer"


class Authentication(Section, frozen=True, kw_only=True):
    enabled: bool = False  # every public route then needs a token
    username: str = "admin"  # who may log in
    password: Secret | None = None  # unset, one is generated
    signing_key: LongSecret | None = None  # for the tokens; unset, one is generated
    generation: Generation = 1  # raise it for a new password and signing key, where they are generated
    options: Annotated[Login, derived("secret_dir")] = Login()

    def conflicts(self) -> Conflicts:
        if not self.enabled and (self.password is not None or self.signing_key is not None or self.options != Login()):
            yield "enabled", "is false, so the other keys here would protect nothing; set it to true or remove them"


class RouterArgs(WorkloadArgs, frozen=True, kw_only=True):
    can_be_hosted: ClassVar[bool] = False

    on_every_node: bool = False  # a DaemonSet in place of a Deployment
    service: Exposure = Exposure()
    # Where callers reach the router. Unset, it is the load balancer's address, or else the Service's own name.
    url: Url | None = None
    authentication: Authentication = Authentication()
    tracing_headers: Secret | None = None  # for the collector, as in OTEL_EXPORTER_OTLP_HEADERS
    options: Annotated[RouterSettings, derived("port", "login")] = RouterSettings()

    def conflicts(self) -> Conflicts:
        yield from super().conflicts()
        if self.on_every_node and (self.replicas or self.autoscaling):
            yield "onEveryNode", "cannot be set beside replicas or autoscaling; remove one"
        if self.on_every_node and not {self.rollout.max_surge, self.rollout.max_unavailable} & {0, "0%"}:
            yield "rollout", "must have maxSurge or maxUnavailable at 0 for a DaemonSet"
        if self.options.internal_port is not None and self.options.internal_port in (*range(1024), *_TAKEN_PORTS):
            yield "options.internalPort", f"must be 1024 or above, and none of {', '.join(map(str, _TAKEN_PORTS))}"
        if self.tracing_headers is not None and not self.options.tracing:
            yield "tracingHeaders", "needs options.tracing.endpoint"
        if (self.termination_grace_seconds or math.inf) < self.drain_seconds:
            yield (
                "terminationGraceSeconds",
                f"would cut calls off; give {self.drain_seconds} or more, or drain for less",
            )

    @property
    def drain_seconds(self) -> int:
        return math.ceil(self.options.drain_delay_seconds + self.options.drain_seconds) + 5


class Router(Part):
    url: Output[str]
    password: Output[str] | None = None  # if authentication is on

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: RouterArgs | None = None,
        *,
        guests: Sequence[Part] = (),
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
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
        role = Role(
            name="router",
            settings=[msgspec.structs.replace(args.options, login=login)],
            variables=variables,
            mounts=[Mount.secret(LOGIN_SECRET, login.secret_dir)] if login else [],
            restart_on=restart_on,
            services=_services(args),
            labels=LABELS,
            served_rules=[
                *allow(READ, kinds.FUNCTION, kinds.HTTP_TRIGGER, kinds.POD),
                *allow("patch", kinds.HTTP_TRIGGER, sub="status"),
            ],
            install_rules=allow(f"{READ} {WRITE}", kinds.INGRESS),
            leads=True,
            grace_seconds=args.drain_seconds,
        )
        self.serve(role, args, after=self.add_all(needs), guests=guests, on_every_node=args.on_every_node)
        self.url = self._url(args)

    def _credentials(self, auth: Authentication) -> dict[str, pulumi.Input[str]]:
        def given_or_made(given: pulumi.Input[str] | None, label: str) -> Output[str]:
            return generated.random_text(self, f"{label}-{auth.generation}") if given is None else Output.secret(given)

        self.password = given_or_made(auth.password, "password")
        values: list[pulumi.Input[str]] = [auth.username, self.password, given_or_made(auth.signing_key, "signing-key")]
        return dict(zip(LOGIN_SECRET_KEYS, values, strict=True))

    def _url(self, args: RouterArgs) -> Output[str]:
        inside = f"http://{PUBLIC_SERVICE[0]}.{self.namespace}"
        if args.url or args.service.type != "LoadBalancer":
            return Output.from_input((args.url or inside).rstrip("/"))
        return self.services[PUBLIC_SERVICE[0]].status.apply(lambda status: load_balancer_url(status) or inside)


def load_balancer_url(status: Json | None) -> str | None:
    for address in (status or {}).get("loadBalancer", {}).get("ingress", ()):
        if host := address.get("hostname") or address.get("ip"):
            return f"http://[{host}]" if ":" in host else f"http://{host}"
    return None


def _services(args: RouterArgs) -> list[Service]:
    public = Service(
        name=PUBLIC_SERVICE[0],
        port=PUBLIC_SERVICE[1],
        target=args.options.port,
        open_to="anyone",
        labels=LABELS,
        annotations=args.service.annotations,
        type=args.service.type,
        node_port=args.service.node_port,
        for_deployers=True,
    )
    # Signed calls come from queue connectors and through the API server. Unsigned, the policy is all that guards it.
    signed = args.options.internal_auth
    internal = Service(
        name="router-internal",
        port=INTERNAL_PORT,
        target=args.options.internal_port or INTERNAL_PORT,
        open_to="anyone" if signed else "platform",
        for_deployers=signed,
    )
    return [public, internal]
