"""Which of a caller's headers a function may see, and what it is told of the caller.

Invariants:
- Only the platform's own calls carry a trigger's headers. No proxy is trusted with those.
- Only a trusted proxy says where a request came from. The first address of X-Forwarded-For is never a client's claim.
"""

import logging
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_address
from string import ascii_letters, digits

from fissile.wire.request import Request

log = logging.getLogger(__name__)

REMEMBERED_ADDRESSES = 1024

# Each is the start of a header's line, in which a dash stands for any sign: CGI reads `X_A`, and PHP `X.A`, as `X-A`.
_OF_THE_ROUTER = rb"x-fissile-|x-fission-(?:function-|params-|auth-|full-url:|request-id:)"
_OF_TRIGGERS = (
    rb"x-fissile-|x-fission-|x-kubernetes-(?:event|object)-|keda-|(?:resp|error)?topic:|source-name:"
    rb"|fn-(?:http-|intent:|call-id:|deadline:)"
)
_OF_PROXIES = rb"(?:x-)?forwarded(?::|-)|x-real-ip:"
_HOST_BYTES = (ascii_letters + digits + "-._:[]").encode()


def _lines(*starts: bytes) -> re.Pattern[bytes]:
    return re.compile(rb"\n(?:%b)[^\n]*" % b"|".join(starts).replace(b"-", rb"[^a-z0-9:]"), re.I)


_NOT_FROM_A_CLIENT = _lines(_OF_TRIGGERS, _OF_PROXIES)
_NOT_FROM_A_TRIGGER = _lines(_OF_THE_ROUTER, _OF_PROXIES)
_FROM_A_PROXY = _lines(_OF_PROXIES)
_FROM_A_TRIGGER = _lines(_OF_TRIGGERS)
_WELL_SPELLED = re.compile(rb"\n[-a-z0-9]+:", re.I)
# Proxies that set X-Forwarded-For commonly let a client's own copies of these through.
_RESTATED = _lines(rb"forwarded:|x-real-ip:|x-forwarded-(?:ssl|scheme|protocol):")
_ADDRESS_LIST = _lines(rb"x-forwarded-for:")


class Screen:
    """Every request goes through `client` or `trigger` once, just before it becomes a call."""

    def __init__(self, networks: Iterable[IPv4Network | IPv6Network]) -> None:
        self._networks = tuple(networks)
        self._pods: Collection[str] = ()
        self._trusts = lru_cache(REMEMBERED_ADDRESSES)(self._is_proxy)
        self._has_advised = False

    def trust_pods(self, addresses: Collection[str]) -> None:
        self._pods = addresses
        self._trusts.cache_clear()

    def client(self, request: Request) -> None:
        if self._trusts(request.peer):
            request.fields = self._through_proxy(request)
            return
        kept, dropped = _NOT_FROM_A_CLIENT.subn(b"", b"\n" + request.fields)
        if dropped and not self._has_advised and request.get(b"x-forwarded-for"):
            self._has_advised = True
            about = {"peer": request.peer.decode()}
            log.warning(
                "forwarding headers were dropped; if the peer is your proxy, add it to trustedProxies", extra=about
            )
        request.fields = kept[1:] + _direct(request)

    def trigger(self, request: Request) -> None:
        """A queue's message brings headers of its own, so the caller is no proxy whatever its address."""
        request.fields = _NOT_FROM_A_TRIGGER.sub(b"", b"\n" + request.fields)[1:] + _direct(request)

    def address_of(self, request: Request) -> bytes:
        return self._hops(request)[0] if self._trusts(request.peer) else request.peer

    def _through_proxy(self, request: Request) -> bytes:
        hops, host = self._hops(request), request.get(b"x-forwarded-host")
        fields = _FROM_A_TRIGGER.sub(b"", b"\n" + request.fields)
        fields = _FROM_A_PROXY.sub(lambda line: line[0] if _WELL_SPELLED.match(line[0]) else b"", fields)
        added = b"X-Forwarded-For: %b\r\n" % b", ".join(hops)
        if len(hops) > 1:
            fields = _RESTATED.sub(b"", fields)
            added += b"X-Real-Ip: %b\r\n" % hops[0]
        if len(hops) > 1 or not request.get(b"forwarded"):
            added += _host_lines(host or request.host, is_stated=host is not None)
        if request.connection.server.tls and not request.get(b"x-forwarded-proto"):
            added += b"X-Forwarded-Proto: https\r\n"
        return _ADDRESS_LIST.sub(b"", fields)[1:] + added

    def _hops(self, request: Request) -> list[bytes]:
        """From the client to the peer. The client is the last that is no proxy of ours, and wrote what is before it."""
        listed = (hop.strip() for hop in b",".join(request.get_all(b"x-forwarded-for")).split(b","))
        hops = [*filter(None, listed), request.peer]
        first = len(hops) - 1
        while first and (first == len(hops) - 1 or self._trusts(hops[first][:64])):
            first -= 1
        return hops[first:]

    def _is_proxy(self, address: bytes) -> bool:
        if not (self._networks or self._pods):
            return False
        try:
            parsed = ip_address(address.decode())
        except ValueError:
            return False
        return str(parsed) in self._pods or any(parsed in network for network in self._networks)


def _direct(request: Request) -> bytes:
    scheme = b"X-Forwarded-Proto: https\r\n" if request.connection.server.tls else b""
    return b"%b%bX-Forwarded-For: %b\r\n" % (scheme, _host_lines(request.host), request.peer)


def _host_lines(host: bytes, *, is_stated: bool = False) -> bytes:
    """None for a host such as `a;for=b`, which would say more than a host."""
    if host.translate(None, _HOST_BYTES):
        return b""
    if is_stated:
        return b"Forwarded: host=%b;\r\n" % host
    return b"Forwarded: host=%b;\r\nX-Forwarded-Host: %b\r\n" % (host, host)
