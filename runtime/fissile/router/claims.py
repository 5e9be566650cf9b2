"""How old a route is.

A trigger's own age will not do, as an old trigger could be edited onto a path that another namespace serves. So
the leading router records in its status since when it has had its present address.
"""

from fissile.model.resources.httptrigger import AddressClaim, HTTPTrigger
from fissile.router.table import Age

_AFTER_ALL = "~"


def age_of(trigger: HTTPTrigger, address: str) -> Age:
    claim = claim_of(trigger, address, _AFTER_ALL)
    return max(claim.since, trigger.metadata.creation_timestamp), claim.version


def claim_of(trigger: HTTPTrigger, address: str, now: str) -> AddressClaim:
    """Timestamps count whole seconds, so the resource version orders the claims of one second."""
    recorded, version = trigger.status.claim, trigger.metadata.resource_version
    if recorded.address == address:
        return recorded
    since = now if recorded.address else trigger.metadata.creation_timestamp
    return AddressClaim(address=address, since=since, version=int(version) if version.isdecimal() else 0)
