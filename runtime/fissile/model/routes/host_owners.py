"""Host ownership: the namespace that each host name belongs to. No I/O."""

import re
from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from fissile.model.names import PUBLIC_SERVICE, TLS_SERVICE
from fissile.model.routes.claims import ClaimState, Rank, RouteClaim
from fissile.model.routes.ingress import EVERY_HOST, Grants

_OWNERLESS = re.compile(r"[0-9.]+|localhost")


@dataclass(frozen=True)
class HostPolicy:
    """The install's settings for who may use which host."""

    shared: frozenset[str] = frozenset()  # the router's own names, as patterns; they belong to nobody
    grants: Mapping[str, Grants] = field(default_factory=dict)  # by namespace
    needs_grants: bool = False

    def is_shared(self, host: str) -> bool:
        return bool(_OWNERLESS.fullmatch(host)) or any(fnmatchcase(host, pattern) for pattern in self.shared)

    def is_granted(self, namespace: str, host: str) -> bool:
        return not Grants(hosts=frozenset([host])).beyond(self.grants.get(namespace, Grants()))

    def allows(self, namespace: str, host: str, rank: Rank) -> bool:
        """What was served when it needed no grant goes on. An `up` starts the routers before it writes the grants."""
        return not self.needs_grants or rank.predates_grants or self.is_granted(namespace, host)


def shared_hosts(install_namespace: str, router_url: str, more: Iterable[str]) -> frozenset[str]:
    suffixes = ("", f".{install_namespace}", f".{install_namespace}.svc", f".{install_namespace}.svc.*")
    services = (name + suffix for name, _ in (PUBLIC_SERVICE, TLS_SERVICE) for suffix in suffixes)
    return frozenset(filter(None, [*services, *more, host_of(router_url)]))


def host_of(url: str) -> str:
    with suppress(ValueError):
        return (urlsplit(url).hostname or "").rstrip(".")
    return ""


class HostOwners:
    """The owner of each host. The narrowest claimed or granted name decides, and a claim comes before a grant."""

    def __init__(self, policy: HostPolicy) -> None:
        self._policy = policy
        self._claims: dict[str, list[tuple[Rank, tuple[str, str]]]] = {}  # best first
        self._holders: dict[str, str] = {}
        self._grantees: dict[str, set[str]] = {}
        for namespace, grants in policy.grants.items():
            for host in grants.hosts - {EVERY_HOST}:  # that one reserves nothing
                self._grantees.setdefault(host, set()).add(namespace)

    def of(self, host: str) -> Collection[str] | None:
        """The namespaces whose routes may match it. None means all."""
        owners = self._nearest(_names_over(host)) if self._holders or self._grantees else None
        return None if owners is None or self._policy.is_shared(host) else owners

    def admits(self, claim: RouteClaim, host: str) -> bool:
        """Whether it may have a host that it claims."""
        namespace = claim.key[0]
        if not self._policy.allows(namespace, host, claim.on_host):
            return False
        return self._holders.get(host) == namespace or self._policy.is_shared(host)

    def replace(self, old: RouteClaim | None, new: RouteClaim | None) -> list[tuple[str, str]]:
        """Returns the routes whose host has another owner now."""
        hosts = set()
        if old:
            for host in self._counted(old):
                del self._claims[host][bisect_left(self._claims[host], (old.on_host, old.key))]
                hosts.add(host)
        if new:
            for host in self._counted(new):
                insort(self._claims.setdefault(host, []), (new.on_host, new.key))
                hosts.add(host)
        moved = [host for host in hosts if self._reassign(host)]
        if any(host.startswith("*") for host in moved):
            widest_first = sorted(self._claims, key=lambda host: (host.count("."), not host.startswith("*")))
            moved += [host for host in widest_first if self._reassign(host)]
        return [key for host in moved for _, key in self._claims.get(host, ())]

    def _counted(self, claim: RouteClaim) -> list[str]:
        owned = (host for host in claim.claimed_hosts if not self._policy.is_shared(host))
        return [host for host in owned if self._policy.allows(claim.key[0], host, claim.on_host)]

    def _reassign(self, host: str) -> bool:
        before = self._holders.pop(host, None)
        entitled = self._nearest(_names_over(host))
        for rank, (namespace, _) in self._claims[host]:
            if entitled is None or namespace in entitled or rank.state is ClaimState.HOLDS:
                self._holders[host] = namespace
                break
        if not self._claims[host]:
            del self._claims[host]
        return self._holders.get(host) != before

    def _nearest(self, names: Iterable[str]) -> Collection[str] | None:
        for name in names:
            if name in self._holders:
                return (self._holders[name],)
            if name in self._grantees:
                return self._grantees[name]
        return None


def _names_over(host: str) -> Iterator[str]:
    """Itself, and then each wildcard that covers it."""
    yield host
    rest = host[-253:].removeprefix("*.")
    while rest := rest.partition(".")[2]:
        yield f"*.{rest}"
