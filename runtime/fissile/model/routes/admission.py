"""Route admission: which routes serve where several namespaces share a router. No I/O.

Invariants:
- A route with a host serves only if its namespace has that host, or the host is shared.
- No URL matches admitted routes of two namespaces. Of two that overlap, the one with the lower rank is refused whole.
- The outcome follows from the claims and the policy, not from the order in which they came. So all routers agree.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from heapq import heapify, heappop, heappush

from fissile.model.routes.claims import Rank, RouteClaim
from fissile.model.routes.host_owners import HostOwners, HostPolicy
from fissile.model.routes.ingress import EVERY_HOST
from fissile.model.schema.fields import Key
from fissile.model.schema.rules import ResourceError

CONFLICT, NOT_GRANTED = "RouteConflict", "HostNotGranted"


class Admission:
    """The admitted routes, kept incrementally. Each change returns the routes that it may have admitted or refused."""

    def __init__(self, policy: HostPolicy, claims: Iterable[RouteClaim] = ()) -> None:
        self.policy = policy
        self.claims: dict[Key, RouteClaim] = {}
        self.hosts = HostOwners(policy)
        self._admitted: set[Key] = set()
        self._sharing: list[tuple[str, Key]] = []  # those of them at the shared address, by the start of their paths
        self._namespaces: Counter[str] = Counter()  # of those
        self._blocked_by: dict[Key, Key] = {}
        self._blocks: dict[Key, set[Key]] = {}
        for claim in claims:
            self.put(claim.key, claim)

    def admits(self, key: Key) -> bool:
        return key in self._admitted

    def put(self, key: Key, claim: RouteClaim | None) -> set[Key]:
        old = self.claims.get(key)
        if old == claim:
            return {key}
        freed = self._withdraw(key)
        if claim:
            self.claims[key] = claim
        else:
            del self.claims[key]
        return self._reconcile({key, *freed, *self.hosts.replace(old, claim)})

    def error(self, key: Key) -> ResourceError | None:
        """Why the route is refused, if it is. The message names no other namespace's route."""
        if winner := self._blocked_by.get(key):
            message = f"Some of its URLs belong to a route of namespace {winner[0]}. Choose another host or path."
            return ResourceError(CONFLICT, message)
        claim = self.claims[key]
        if claim.host and (error := self.host_error(key)):
            return error
        if self.is_catch_all(claim) and not self.policy.allows(key[0], EVERY_HOST, claim.on_urls):
            message = "It would keep other tenants from the shared address. Give it a host or a fixed first segment."
            return ResourceError(NOT_GRANTED, message)
        return None

    def host_error(self, key: Key) -> ResourceError | None:
        claim = self.claims[key]
        host = next((host for host in claim.claimed_hosts if not self.hosts.admits(claim, host)), None)
        if host is None:
            return None
        if not self.policy.allows(key[0], host, claim.on_host):
            return ResourceError(NOT_GRANTED, f"Namespace {key[0]} was not granted the host {host}.")
        return _belongs(host, self.hosts.of(host) or ())

    def ingress_error(self, key: Key, *hosts: str) -> ResourceError | None:
        """For an Ingress or an HTTPRoute on another namespace's host. One that lacks a grant is told that instead."""
        for host in hosts:
            owners = self.hosts.of(host)
            if not (owners is None or key[0] in owners) and self.policy.allows(key[0], host, self.claims[key].on_host):
                return _belongs(host, owners)
        return None

    def is_catch_all(self, claim: RouteClaim) -> bool:
        return claim.paths is not None and claim.paths.is_catch_all and self._is_sharing(claim)

    def _reconcile(self, keys: set[Key]) -> set[Key]:
        todo = [self._rank(key) for key in keys if key in self.claims]
        heapify(todo)
        while todo:
            _, key = heappop(todo)
            for other in {*self._withdraw(key), *self._try_admit(self.claims[key])}:
                heappush(todo, self._rank(other))
                keys.add(other)
        return keys

    def _try_admit(self, claim: RouteClaim) -> list[Key]:
        """Returns the routes that must yield to it."""
        if claim.paths is None or self.error(claim.key):
            return []
        yielding = []
        if self._is_sharing(claim):
            for other in self._neighbours(claim.paths.start, claim.key[0]):
                found = self.claims[other]
                shares_host = not claim.host or found.host in ("", claim.host)
                if shares_host and found.paths and found.paths.overlaps(claim.paths):
                    yielding.append(other)
            if yielding and (winner := min(map(self._rank, yielding))) < self._rank(claim.key):
                self._blocked_by[claim.key] = winner[1]
                self._blocks.setdefault(winner[1], set()).add(claim.key)
                return []
            insort(self._sharing, (claim.paths.start, claim.key))
            self._namespaces[claim.key[0]] += 1
        self._admitted.add(claim.key)
        return yielding

    def _withdraw(self, key: Key) -> Collection[Key]:
        """Returns the routes that it kept out."""
        if winner := self._blocked_by.pop(key, None):
            self._blocks.get(winner, set()).discard(key)
        if key in self._admitted:
            self._admitted.remove(key)
            if (paths := self.claims[key].paths) and self._is_sharing(self.claims[key]):
                del self._sharing[bisect_left(self._sharing, (paths.start, key))]
                self._namespaces[key[0]] -= 1
        return self._blocks.pop(key, ())

    def _neighbours(self, start: str, namespace: str) -> Iterator[Key]:
        """Other namespaces' routes that start as this one does, or further along it."""
        if self._namespaces[namespace] == len(self._sharing):
            return
        wider = [start[: index + 1] for index, character in enumerate(start[:-1]) if character == "/"]
        for low, high in [*((one, one + "\0") for one in wider), (start, start[:-1] + "0")]:  # 0 follows the slash
            found = self._sharing[bisect_left(self._sharing, (low,)) : bisect_left(self._sharing, (high,))]
            yield from (key for _, key in found if key[0] != namespace)

    def _is_sharing(self, claim: RouteClaim) -> bool:
        return not claim.host or self.policy.is_shared(claim.host)

    def _rank(self, key: Key) -> tuple[Rank, Key]:
        return self.claims[key].on_urls, key


def _belongs(host: str, owners: Collection[str]) -> ResourceError:
    return ResourceError(CONFLICT, f"The host {host} belongs to namespace {min(owners)}. Choose another host.")
