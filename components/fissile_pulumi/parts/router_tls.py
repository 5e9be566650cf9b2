"""Where the router's certificate comes from: a Secret, cert-manager, or the stack's state."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta
from pulumi import Output

from fissile.model.names import TLS_SERVICE
from fissile.model.schema.fields import Json
from fissile.settings.router import DnsName
from fissile_pulumi import certificates
from fissile_pulumi.manifests import secrets
from fissile_pulumi.manifests.meta import manifest
from fissile_pulumi.objects import Component
from fissile_pulumi.settings.stack import WITHHELD
from fissile_pulumi.settings.values import Conflicts, Generation, ObjectName, Section, Text

# Two names, as neither Pulumi nor cert-manager would let go of one in time for the other.
GENERATED_SECRET, ISSUED_SECRET = "fissile-router-generated", "fissile-router-issued"


class ServiceArgs(Section, frozen=True, kw_only=True):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"  # the Service's type
    node_port: Annotated[int, Meta(ge=1, le=65535)] | None = None  # its node port. If unset, Kubernetes picks one
    annotations: dict[str, Text] = {}  # its annotations, such as those that a cloud's load balancer reads

    def conflicts(self) -> Conflicts:
        if self.node_port and self.type == "ClusterIP":
            yield "nodePort", "needs type to be one of NodePort, LoadBalancer"


class CertManager(Section, frozen=True, kw_only=True):
    issuer: ObjectName  # the issuer's name
    # `ClusterIssuer`, or `Issuer` for one in the install namespace.
    kind: Annotated[str, Meta(min_length=1)] = "ClusterIssuer"
    group: ObjectName = "cert-manager.io"  # the API group of that kind
    dns_names: list[DnsName] = []  # the certificate's names. If empty, the host of `router.url`


class RouterTls(Section, frozen=True, kw_only=True):
    secret: ObjectName | None = None  # a Secret in the install namespace, with `tls.crt` and `tls.key`
    cert_manager: CertManager | None = None  # have cert-manager issue and renew the certificate
    # Raise it for a new generated certificate, which is used with neither `secret` nor `certManager`.
    generation: Generation = 1
    service: ServiceArgs | None = None  # a Service for TLS beside a plain `router.service`, as during a move

    def conflicts(self) -> Conflicts:
        if self.secret and self.cert_manager:
            yield "certManager", "cannot be set beside secret; remove one"


class Source(NamedTuple):
    secret: str  # what the pods mount
    manifests: Sequence[Json] = ()
    # Where it is generated: what callers trust, and the certificate itself.
    ca_certificate: Output[str] | None = None
    certificate: Output[str] | None = None


def source(owner: Component, namespace: str, args: RouterTls, host: str | None, addresses: Output[list[str]]) -> Source:
    """`host` is that of the router's URL, if one is set. `addresses` are its load balancer's."""
    named = [host] if host else []
    if args.secret:
        return Source(args.secret)
    if asked := args.cert_manager:
        issuer = {"name": asked.issuer, "kind": asked.kind, "group": asked.group}
        spec = {"secretName": ISSUED_SECRET, "dnsNames": asked.dns_names or named, "issuerRef": issuer}
        return Source(ISSUED_SECRET, [manifest("cert-manager.io/v1", "Certificate", namespace, "router", spec=spec)])

    def issue(known: Mapping[str, Any]) -> str:
        if known["kept"]["key"] == WITHHELD:
            return WITHHELD
        inside = f"{TLS_SERVICE[0]}.{namespace}"
        hosts = [inside, f"{inside}.svc", *named, *sorted(known["addresses"])]
        return certificates.issued(known["kept"], list(dict.fromkeys(hosts)))

    # Callers trust the CA, so a new address costs them nothing.
    kept = owner.keep(f"authority-{args.generation}", certificates.new_ca("Fissile router"))
    certificate = Output.all(kept=kept, addresses=addresses).apply(issue)
    pair = {"tls.crt": certificate, "tls.key": kept["key"]}
    made = secrets.secret(namespace, GENERATED_SECRET, pair, "kubernetes.io/tls")
    return Source(GENERATED_SECRET, [made], Output.unsecret(kept["authority"]), certificate)
