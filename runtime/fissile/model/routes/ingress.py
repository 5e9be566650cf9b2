"""A route's Ingress rule, and the grants that its namespace needs for it."""

import operator
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple, Self

import msgspec

from fissile.model import names
from fissile.model.resources.httptrigger import HTTPTriggerSpec, IngressConfig
from fissile.model.schema.fields import Metadata

EVERY_HOST = "*"
INGRESS_READY = "IngressReady"  # a route's condition
TRIGGER_NAME, TRIGGER_NAMESPACE = "triggerName", "triggerNamespace"  # labels of an Ingress
GRANTED = "fissile.dev/granted"  # annotation of an Ingress: the grants that it rests on
GRANTS_KEY = "grants"  # in a served namespace's entry
NO_TENANT = "fissile.dev/no-tenant"  # label of the entry of a namespace that is served, and is not a tenant's

# All that ingress-nginx takes in an Exact or Prefix path. ALB and GKE refuse only wildcards there.
_PLAIN = re.compile(r"[-\w./]*", re.ASCII)
# A regex or a glob, with no route variable, and nothing that could end a string in a controller's configuration.
_PATTERN = re.compile(r"(?:[-\w./*+?^$|()\[\]~:@=,!%&]|\\[^\s\"'`]|\{[0-9,]+\})*")


class Grants(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The hosts, annotations, TLS Secrets and Gateways that a namespace may use, or a route needs. `*` is any text."""

    hosts: frozenset[str] = frozenset()
    annotations: frozenset[str] = frozenset()
    tls_secrets: frozenset[str] = frozenset()
    gateways: frozenset[str] = frozenset()  # as NAMESPACE/NAME

    @classmethod
    def decode(cls, text: str) -> Self:
        """What cannot be read grants nothing."""
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError:
            return cls()

    def encode(self) -> str:
        return msgspec.json.encode(self.listed()).decode() if self else ""

    def listed(self) -> dict[str, list[str]]:
        """What is not empty, under the names of the settings."""
        return {key: values for key, values in msgspec.to_builtins(self, order="deterministic").items() if values}

    def beyond(self, granted: "Grants") -> "Grants":
        return self._combined(granted, _unmatched)

    def within(self, granted: "Grants") -> "Grants":
        return self._combined(self.beyond(granted), operator.sub)

    def __or__(self, other: "Grants") -> "Grants":
        return self._combined(other, operator.or_)

    def _combined(self, other: "Grants", how: Callable[[frozenset[str], frozenset[str]], frozenset[str]]) -> "Grants":
        return Grants(**{name: how(getattr(self, name), getattr(other, name)) for name in self.__struct_fields__})

    def __bool__(self) -> bool:
        return bool(self.hosts or self.annotations or self.tls_secrets or self.gateways)


# What an install with no tenants need not state. Annotations are not among it: some make a controller read Secrets.
ONE_TEAM = Grants(hosts=frozenset("*"), tls_secrets=frozenset("*"), gateways=frozenset("*"))


class Rule(NamedTuple):
    """The one rule of a route's Ingress."""

    host: str
    path: str
    path_type: str
    tls_host: str  # what the TLS Secret is for, if there is one


def provider_of(spec: HTTPTriggerSpec) -> str:
    """`ingress`, `gateway`, or "" for a route that is not exposed. `routeConfig` outranks the older fields."""
    return (spec.route_config and spec.route_config.provider) or ("ingress" if spec.create_ingress else "")


def exposed_hosts(spec: HTTPTriggerSpec) -> list[str]:
    """Those of its Ingress or its HTTPRoute. Empty if it has neither."""
    if (config := spec.route_config) and config.provider:
        is_any = spec.host or not config.hostnames or EVERY_HOST in config.hostnames
        return [spec.host or EVERY_HOST] if is_any else [name for name in config.hostnames if name] or [EVERY_HOST]
    return [rule_of(spec).host] if spec.create_ingress else []


def ingress_config_of(spec: HTTPTriggerSpec) -> IngressConfig:
    if (config := spec.route_config) and config.provider:
        host, path = exposed_hosts(spec)[0], config.path or spec.path
        return IngressConfig(host=host, path=path, annotations=config.annotations, tls=config.tls)
    return spec.ingress_config


def expects_tls(spec: HTTPTriggerSpec) -> bool:
    """Where it is exposed. Only the route's status has a Gateway's own scheme."""
    return provider_of(spec) == "gateway" or bool(ingress_config_of(spec).tls)


def rule_of(spec: HTTPTriggerSpec) -> Rule:
    config = ingress_config_of(spec)
    host, path = (config.host, config.path) if config.host and config.path else (spec.host or EVERY_HOST, spec.path)
    tls_host = config.host if config.tls and config.host not in ("", EVERY_HOST) else host
    # Clients copy the route's path into `ingressconfig`, so only a different one is meant for the controller.
    is_routes = path == spec.path
    is_one_url = is_routes and not spec.prefix and "{" not in path
    if _PLAIN.fullmatch(path):
        return Rule(host, path, "Exact" if is_one_url else "Prefix", tls_host)
    if (is_one_url or not is_routes) and _PATTERN.fullmatch(path):
        return Rule(host, path, "ImplementationSpecific", tls_host)
    return Rule(host, _fixed_start(path), "Prefix", tls_host)


def needs_of(spec: HTTPTriggerSpec) -> Grants:
    rule, config = rule_of(spec), ingress_config_of(spec)
    return Grants(
        hosts=frozenset([rule.host, rule.tls_host, *exposed_hosts(spec)]),
        annotations=frozenset(config.annotations),
        tls_secrets=frozenset([config.tls] if config.tls else []),
    )


def how_to_grant(lacking: Grants, setting: str, *, exposed_by: str = "Ingress") -> str:
    """`setting` is where the namespace's grants are, such as `tenants.shop.ingress`."""
    steps = (
        f"{', '.join(map(repr, values[:10]))}{' and more' * (len(values) > 10)} to {setting}.{key}"
        for key, values in lacking.listed().items()
    )
    hostless = f" An {exposed_by} with no host takes every host, so a host for the route may do instead."
    return f"add {', and '.join(steps)}.{hostless * (bool(exposed_by) and EVERY_HOST in lacking.hosts)}"


def grants_setting(namespace: str, *, is_tenant: bool) -> str:
    return f"tenants.{namespace}.ingress" if is_tenant else "ingress"


def trigger_of(ingress: Metadata) -> tuple[str, str]:
    name = ingress.annotations.get(names.ROUTED_FOR) or ingress.labels.get(TRIGGER_NAME, "")
    return ingress.labels.get(TRIGGER_NAMESPACE, ""), name


def _fixed_start(path: str) -> str:
    """Whole segments, as that is how a Prefix is matched."""
    plain = next(_PLAIN.finditer(path))[0]
    return plain[: plain.rfind("/") + 1]


def _unmatched(values: frozenset[str], patterns: Iterable[str]) -> frozenset[str]:
    return frozenset(value for value in values if not any(fnmatchcase(value, pattern) for pattern in patterns))
