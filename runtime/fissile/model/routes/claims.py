"""A route's claims on its URLs and its host, and how they rank against other namespaces'.

A trigger's own age will not do, as an old trigger could be edited onto what another namespace serves. So the leading
router records two claims in its status: one on its URLs, and one on its host, which outlasts an edit of the path.
"""

from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from fissile.model.resources.httptrigger import AddressClaim, HTTPTrigger
from fissile.model.routes.ingress import EVERY_HOST, INGRESS_READY, exposed_hosts
from fissile.model.routes.overlaps import Paths

Age = tuple[str, int]  # lower is older

_AFTER_ALL = "~"
_NOTHING = "none"


class ClaimState(IntEnum):
    """Whether a route has its address. This outranks age, so a refused route gains nothing if the holder is edited."""

    HOLDS = 0
    ASKS = 1
    WAITS = 2


class Rank(NamedTuple):
    """A claim's priority. The lowest wins."""

    state: ClaimState
    age: Age
    granted: bool  # it rests on a grant, and ends with that

    @property
    def predates_grants(self) -> bool:
        return self.state is ClaimState.HOLDS and not self.granted


class RouteClaim(NamedTuple):
    """The host and paths that one route asks for, with its rank for each."""

    key: tuple[str, str]
    host: str  # the one that it matches; empty for any
    claimed_hosts: tuple[str, ...]  # that one, or else those that it is exposed on, which may be wildcards
    paths: Paths | None  # None if its template is not valid
    on_urls: Rank
    on_host: Rank


def address_of(host: str, paths: Paths | None) -> str:
    """A trigger that matches nothing gives up its claim, or it could come back and displace a newer route."""
    return host + paths.template.shape + " (prefix)" * paths.is_prefix if paths else _NOTHING


def route_claim(trigger: HTTPTrigger, paths: Paths | None) -> RouteClaim:
    urls, host = claims_of(trigger, paths, _AFTER_ALL)
    on_urls, on_host = _rank(trigger, trigger.status.claim, urls), _rank(trigger, _on_host(trigger, urls.address), host)
    return RouteClaim(trigger.key, trigger.spec.host, _claimed_hosts(trigger), paths, on_urls, on_host)


def claims_of(trigger: HTTPTrigger, paths: Paths | None, now: str) -> tuple[AddressClaim, AddressClaim]:
    """The route's claims on its URLs and on its host, as its status should record them."""
    address = address_of(trigger.spec.host, paths)
    on_host = _claim(trigger, _on_host(trigger, address), " ".join(_claimed_hosts(trigger)) or _NOTHING, now)
    return _claim(trigger, trigger.status.claim, address, now), on_host


def _claimed_hosts(trigger: HTTPTrigger) -> tuple[str, ...]:
    """They are one claim, or an old route could be edited onto one more host and keep its age."""
    spec = trigger.spec
    return (spec.host,) if spec.host else tuple(sorted(set(exposed_hosts(spec)) - {EVERY_HOST}))


def _on_host(trigger: HTTPTrigger, address: str) -> AddressClaim:
    """Where only the claim on its URLs is recorded, that one stands for both."""
    status = trigger.status
    ingress = status.condition(INGRESS_READY)
    has_host = trigger.spec.host or (ingress and ingress.status == "True")
    if status.host_claim.address or status.claim.address != address or not has_host:
        return status.host_claim
    return replace(status.claim, address=" ".join(_claimed_hosts(trigger)))


def _claim(trigger: HTTPTrigger, recorded: AddressClaim, address: str, now: str) -> AddressClaim:
    """Timestamps count whole seconds, so the resource version orders the claims of one second."""
    if recorded.address == address:
        return recorded
    version = trigger.metadata.resource_version
    since = now if recorded.address else trigger.metadata.creation_timestamp
    return AddressClaim(address=address, since=since, version=int(version) if version.isdecimal() else 0)


def _rank(trigger: HTTPTrigger, recorded: AddressClaim, claim: AddressClaim) -> Rank:
    state = ClaimState.WAITS if recorded.refused else ClaimState.HOLDS if claim == recorded else ClaimState.ASKS
    return Rank(state, (max(claim.since, trigger.metadata.creation_timestamp), claim.version), claim.granted)
