"""An HTTPTrigger's `routeConfig`: how the route is exposed outside the cluster."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from fissile.base.errors import UserError
from fissile.model import names
from fissile.model.schema.fields import DNS_LABEL, DNS_SUBDOMAIN, OptionalLabel, Value
from fissile.model.schema.objectmeta import annotation_violations, is_dns_subdomain
from fissile.model.schema.rules import quoted

# Gateway API's own limits.
MAX_HOSTNAMES, MAX_PARENTS, MAX_PATH = 16, 32, 1024

PARENT_FORM = "[NAMESPACE/]NAME, or NAMESPACE/NAME/LISTENER"
PARENT_PATTERN = rf"^({DNS_SUBDOMAIN}|{DNS_LABEL}/{DNS_SUBDOMAIN}(/{DNS_SUBDOMAIN})?)\Z"
# What Gateway API takes in an Exact or PathPrefix match, but for escapes, which Gateways compare in different ways.
GATEWAY_PATH = re.compile(r"[-A-Za-z0-9/._~!$&'()*+,;=:@]*")


class ParentRef(Value, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=rf"^{DNS_SUBDOMAIN}\Z", max_length=253, description="The Gateway's name.")]
    namespace: OptionalLabel = ""  # The Gateway's namespace. Empty is the install's.
    # Attaches only to the listener of this name.
    section_name: Annotated[str, Meta(pattern=rf"^({DNS_SUBDOMAIN})?\Z", max_length=253)] = ""
    port: Annotated[int, Meta(ge=0, le=65535)] = 0  # Attaches only to the listeners on this port.

    def __str__(self) -> str:
        return "/".join(filter(None, (self.namespace, self.name, self.section_name))) + f":{self.port}" * bool(
            self.port
        )


class GatewayConfig(Value, frozen=True, kw_only=True):
    # The Gateways to attach to. Empty is the install's default Gateway.
    parent_refs: Annotated[list[ParentRef], Meta(max_length=MAX_PARENTS)] = []


class RouteConfig(Value, frozen=True, kw_only=True):
    provider: Literal["", "ingress", "gateway"] = ""  # Makes an Ingress, or an HTTPRoute of Gateway API.
    # The hosts to expose it on, which may start with `*.`. Empty or `*` is the route's host, or else every host.
    hostnames: Annotated[list[str], Meta(max_length=MAX_HOSTNAMES, extra={"set": True})] = []
    path: Annotated[str, Meta(max_length=4096)] = ""  # Exposes only what is under this path. Empty is the route's own.
    annotations: dict[str, str] = {}  # The annotations of the Ingress or the HTTPRoute.
    tls: Annotated[str, Meta(description="The name of an Ingress's TLS Secret. A Gateway has its own.")] = ""
    gateway: GatewayConfig = GatewayConfig()  # Where an HTTPRoute attaches.


def parse_parent(text: str) -> ParentRef:
    if len(text) > 600 or not re.match(PARENT_PATTERN, text):
        raise UserError(f"{quoted(text)} does not name a Gateway.", f"Write it as {PARENT_FORM}, in lower case.")
    namespace, name, listener = [*text.split("/"), ""][:3] if "/" in text else ("", text, "")
    return ParentRef(namespace=namespace, name=name, section_name=listener)


def is_under(path: str, prefix: str) -> bool:
    """By whole segments, as a PathPrefix matches."""
    return f"{path}/".startswith(f"{prefix.rstrip('/')}/")


def fixed_start(path: str) -> str:
    """The leading segments of a path template that a Gateway can match as they are."""
    plain = next(GATEWAY_PATH.finditer(path[:MAX_PATH]))[0]
    return plain if plain == path else plain[: plain.rfind("/")] or "/"


def check_route_config(config: RouteConfig | None, host: str, path: str, *, is_prefix: bool) -> None:
    """`host` and `path` are the route's own."""
    if config is None or config == RouteConfig():
        return
    if not config.provider:
        raise UserError("routeConfig has no provider.", "Set it to gateway or ingress.")
    for name in set(config.hostnames) - {"*"}:
        if not is_dns_subdomain(name.removeprefix("*.")):
            raise UserError(f"the hostname {quoted(name)} must be *, a DNS name in lower case, or *. and one.")
        if host and name != host and not (name[0] == "*" and host.endswith(name[1:])):
            raise UserError(f"the route matches only the host {host}, and never {name}.", "Remove one of the two.")
    for violation in annotation_violations(config.annotations, "routeConfig.annotations"):
        raise UserError(str(violation))
    if config.path[:1] not in ("", "/"):
        raise UserError(f"routeConfig's path {quoted(config.path)} must start with /.")
    if config.provider == "gateway":
        _check_gateway(config, path, is_prefix=is_prefix)
    elif config.gateway.parent_refs:
        raise UserError("an Ingress attaches to no Gateway.", "Remove the Gateways, or set the provider to gateway.")
    elif config.tls and (not is_dns_subdomain(config.tls) or names.is_platform_secret(config.tls)):
        raise UserError(
            f"{quoted(config.tls)} cannot be an Ingress's TLS Secret.", "Name one in the install namespace."
        )


def _check_gateway(config: RouteConfig, path: str, *, is_prefix: bool) -> None:
    if config.tls:
        raise UserError(
            "a Gateway's listener has the certificate, and an HTTPRoute has none.", "Remove the TLS Secret."
        )
    given, start = config.path, fixed_start(path)
    if given in ("", path) or is_under(start, given):
        return
    if fixed_start(given) != given or re.search(r"//|/\.\.?(/|\Z)", given):
        raise UserError(f"a Gateway cannot match the path {quoted(given)}.", "Give a plain prefix, such as /api/v1.")
    if not is_under(given, start) or (start == path and not is_prefix):
        raise UserError(f"nothing under {given} belongs to the route {path}.", "Leave routeConfig's path out.")
