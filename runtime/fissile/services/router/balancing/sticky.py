"""Sticky routing: the calls that have one key go to one worker, and wait for it if it is busy.

Routers agree on that worker by rendezvous hashing. While a key has a call open here it stays with its worker, so a
worker that joins does not give the key a second writer.
"""

from hashlib import blake2b
from urllib.parse import parse_qsl

from fissile.http.server.request import Request
from fissile.model.resources.state import Sticky
from fissile.services.router.balancing.call import Call
from fissile.services.router.balancing.endpoints import Endpoint, EndpointPicker


class StickyPicker:
    def __init__(self, sticky: Sticky, endpoints: EndpointPicker) -> None:
        self.sticky, self._endpoints = sticky, endpoints
        self._keys: dict[Call, bytes] = {}  # of the calls that wait or run
        self._open: dict[bytes, dict[Call, Endpoint]] = {}

    def take(self, call: Call) -> Endpoint | None:
        """None if the call must wait. One with no key takes any worker."""
        if (key := self._keys.get(call)) is None:
            key = self._keys[call] = key_of(self.sticky, call.request)
            call.at_end(lambda: self._forget(call))
        if not key:
            return self._endpoints.take()
        owner = self._owner(key)
        if endpoint := owner and self._endpoints.take_if_free(owner):
            self._open.setdefault(key, {})[call] = endpoint
        return endpoint

    def release(self, call: Call) -> None:
        """No worker has the call any more."""
        key = self._keys.get(call, b"")
        if (calls := self._open.get(key)) and calls.pop(call, None) and not calls:
            del self._open[key]

    def _forget(self, call: Call) -> None:
        self.release(call)
        del self._keys[call]

    def _owner(self, key: bytes) -> Endpoint | None:
        endpoints = self._endpoints
        for endpoint in reversed(self._open.get(key, {}).values()):
            # A worker that has been replaced is waited for only where calls are meant never to overlap.
            if endpoints.slots == 1 or (endpoints.get(endpoint.name) is endpoint and not endpoint.lost):
                return endpoint
        listed = (one for one in endpoints.all() if (one.watched or one.offered) and not one.lost)
        return max(listed, key=lambda one: blake2b(one.name.encode() + key, digest_size=8).digest(), default=None)


def key_of(sticky: Sticky, request: Request) -> bytes:
    if sticky.source == "header":
        return request.get(sticky.name.encode().lower()) or b""
    pairs = parse_qsl(request.target.partition(b"?")[2].decode("latin-1"), encoding="latin-1")
    return next((value.encode("latin-1") for found, value in pairs if found == sticky.name), b"")
