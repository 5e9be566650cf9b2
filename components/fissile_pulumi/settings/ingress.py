"""The settings of a namespace's grants: hosts, Ingresses and Gateways."""

from typing import Annotated

from msgspec import Meta

from fissile.model.routes.ingress import Grants
from fissile.model.schema.fields import DNS_LABEL, DNS_SUBDOMAIN
from fissile_pulumi.settings.values import Section

HostPattern = Annotated[
    str,
    Meta(
        pattern=rf"^([*]|([*][.])?{DNS_SUBDOMAIN})\Z",
        max_length=253,
        description="a host in lower case, which may be * or start with *.",
    ),
]
NamePattern = Annotated[
    str, Meta(pattern=r"^([-./A-Za-z0-9_]+[*]?|[*])\Z", max_length=317, description="a name, which may end in *")
]
GatewayPattern = Annotated[
    str,
    Meta(
        pattern=rf"^([*]|{DNS_LABEL}/([*]|{DNS_SUBDOMAIN}))\Z",
        max_length=317,
        description="NAMESPACE/NAME, NAMESPACE/* or *",
    ),
]


class IngressGrants(Section, frozen=True, kw_only=True):
    # The hosts that routes and Ingresses may use. `*.example.com` grants every name under that one. `*` grants all, an
    # Ingress with no host, and a catch-all at the shared address.
    hosts: list[HostPattern] = []
    annotations: list[NamePattern] = []  # the annotation keys that an Ingress or an HTTPRoute may have, with any value
    tls_secrets: list[NamePattern] = []  # the TLS Secrets in the install namespace that an Ingress may name
    gateways: list[GatewayPattern] = []  # the Gateways that routes may attach to, besides the install's default

    def grants(self) -> Grants:
        return Grants(
            hosts=frozenset(self.hosts),
            annotations=frozenset(self.annotations),
            tls_secrets=frozenset(self.tls_secrets),
            gateways=frozenset(self.gateways),
        )
