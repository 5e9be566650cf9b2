"""The policy for forwarding headers: which of a caller's a function sees, and what it is told of the caller.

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

from fissile.auth.apikeys import PREFIX
from fissile.http.server.request import Request
from fissile.services.router.messages.origins import Origin, forwarded_elements, plain_address, valid_host

log = logging.getLogger(__name__)

CACHED_ADDRESSES = 1024
MAX_PROXIES = 16  # in a row; what stands before them counts as the client

# Each is the start of a header's line, in which a dash stands for any sign: CGI reads `X_A`, and PHP `X.A`, as `X-A`.
_OF_THE_ROUTER = rb"x-fissile-|x-fission-(?:function-|params-|auth-|full-url:|request-id:)"
_OF_TRIGGERS = (
    rb"x-fissile-|x-fission-|x-kubernetes-(?:event|object)-|keda-|(?:resp|error)?topic:|source-name:"
    rb"|fn-(?:http-|intent:|call-id:|deadline:)"
)
_OF_PROXIES = rb"(?:x-)?forwarded(?::|-)|x-real-ip:"
# An API key is for the router alone, even if it was sent to a route that asks for none.
_API_KEYS = rb"x-api-key:[ \t]*%b|authorization:[ \t]*bearer[ \t]+%b" % (PREFIX.encode(), PREFIX.encode())
_HOST_BYTES = (ascii_letters + digits + "-._:[]").encode()


def _lines(*starts: bytes) -> re.Pattern[bytes]:
    """Its groups are a line's name and value."""
    choices = b"|".join(starts).replace(b"-", rb"[^a-z0-9:]")
    # A Call checks and restates the caller's request ID, in this one spelling.
    return re.compile(rb"\n(?=%b)(?!x-fission-request-id:)([^:]*):[ \t]*([^\r]*)\r" % choices, re.I)


_NOT_FROM_A_CLIENT = _lines(_OF_TRIGGERS, _OF_PROXIES, _API_KEYS)
_NOT_FROM_A_TRIGGER = _lines(_OF_THE_ROUTER, _OF_PROXIES)
_OF_THE_ORIGIN = _lines(rb"forwarded:|x-forwarded-(?:for|host|port|prefix|proto|protocol|scheme|ssl):")
_FROM_A_PROXY = re.compile(rb"x-forwarded-[-a-z0-9]+|forwarded|x-real-ip")
# Proxies that set X-Forwarded-For commonly let a client's own copies of these through.
_RESTATED = frozenset([b"forwarded", b"x-real-ip", b"x-forwarded-ssl", b"x-forwarded-scheme", b"x-forwarded-protocol"])


class HeaderPolicy:
    """Filters and sets headers. Every request goes through `client`, `client_of_app` or `trigger` once."""

    def __init__(self, networks: Iterable[IPv4Network | IPv6Network]) -> None:
        self._networks = tuple(networks)
        self._pods: Collection[str] = ()
        self._trusts = lru_cache(CACHED_ADDRESSES)(self._is_proxy)
        self._has_warned = False

    def trust_pods(self, addresses: Collection[str]) -> None:
        self._pods = addresses
        self._trusts.cache_clear()

    def client(self, request: Request) -> None:
        if self._trusts(request.peer):
            request.fields = self._through_proxy(request)
        else:
            request.fields = self._without_claims(request) + _direct(request)

    def client_of_app(self, request: Request, origin_fields: bytes) -> None:
        """As `client`, with those lines in place of all others that say where the request came from."""
        if self._trusts(request.peer):
            request.fields = without_origin(self._through_proxy(request)) + origin_fields
        else:
            request.fields = self._without_claims(request) + origin_fields

    def _without_claims(self, request: Request) -> bytes:
        kept, dropped = _NOT_FROM_A_CLIENT.subn(b"", b"\n" + request.fields)
        if dropped and not self._has_warned and request.get(b"x-forwarded-for"):
            self._has_warned = True
            about = {"peer": request.peer.decode()}
            log.warning(
                "forwarding headers were dropped; if the peer is your proxy, add it to trustedProxies", extra=about
            )
        return kept[1:]

    def trigger(self, request: Request) -> None:
        """A queue's message brings headers of its own, so the caller is no proxy whatever its address."""
        request.fields = _NOT_FROM_A_TRIGGER.sub(b"", b"\n" + request.fields)[1:] + _direct(request)

    def address_of(self, request: Request) -> bytes:
        is_proxied = self._trusts(request.peer)
        return self._hops(request.get_all(b"x-forwarded-for") if is_proxied else [], request.peer)[0]

    def origin_of(self, request: Request) -> Origin:
        """Call it before the request's headers are filtered."""
        origin = Origin(b"https" if request.connection.is_tls else b"http", valid_host(request.host), (request.peer,))
        if not self._trusts(request.peer):
            return origin
        claimed, elements = b",".join(request.get_all(b"x-forwarded-for")).replace(b",", b" ").split(), []
        if not claimed:  # or `Forwarded` may be the client's own
            elements = list(forwarded_elements(b",".join(request.get_all(b"forwarded"))))
            claimed = [element.get(b"for", b"") for element in elements]
        hops = self._hops([plain_address(one) or b"unknown" for one in claimed[-MAX_PROXIES:]], request.peer)
        proxies = max(len(hops) - 1, 1)

        def said(name: bytes) -> bytes:
            """By the outermost trusted proxy, where each has added to a list."""
            last = [b"", *request.get_all(b"x-forwarded-" + name)][-1]
            standard = next((one[name] for one in elements[-proxies:] if name in one), b"")
            return standard or last.split(b",")[-proxies:][0].strip()

        origin = origin._replace(addresses=tuple(hop for hop in hops if hop != b"unknown"))
        return origin.as_proxied(said(b"proto"), said(b"host"), said(b"port"), said(b"prefix"))

    def _through_proxy(self, request: Request) -> bytes:
        parts = _NOT_FROM_A_CLIENT.split(b"\n" + request.fields)
        forwarded, lists = dict[bytes, bytes](), []
        for name, value in zip(parts[1::3], parts[2::3], strict=True):
            if (lower := name.lower()) == b"x-forwarded-for":
                lists.append(value)
            elif _FROM_A_PROXY.fullmatch(lower):
                forwarded[lower] = value  # of two, the later is the proxy's
        hops = self._hops(lists, request.peer)
        lines = [b"".join(parts[::3])[1:], b"X-Forwarded-For: %b\r\n" % b", ".join(hops)]
        if len(hops) > 1:
            for name in _RESTATED.intersection(forwarded):
                del forwarded[name]
            forwarded[b"x-real-ip"] = hops[0]
        if b"forwarded" not in forwarded:
            lines.append(_host_lines(forwarded.pop(b"x-forwarded-host", request.host)))
        if request.connection.is_tls:
            forwarded.setdefault(b"x-forwarded-proto", b"https")
        return b"".join(lines + [b"%b: %b\r\n" % (name.title(), value) for name, value in forwarded.items()])

    def _hops(self, lists: list[bytes], peer: bytes) -> list[bytes]:
        """From the client to the peer. The client is the last that is no proxy of ours, and wrote what is before it."""
        claimed = b",".join(lists).replace(b",", b" ").split()
        hops = [*claimed[-1:], peer]
        for earlier in reversed(claimed[-MAX_PROXIES:-1]):
            if not self._trusts(hops[0][:64]):
                break
            hops.insert(0, earlier)
        return hops

    def _is_proxy(self, address: bytes) -> bool:
        if not (self._networks or self._pods):
            return False
        try:
            parsed = ip_address(address.decode())
        except ValueError:
            return False
        return str(parsed) in self._pods or any(parsed in network for network in self._networks)


def without_origin(fields: bytes) -> bytes:
    return _OF_THE_ORIGIN.sub(b"", b"\n" + fields)[1:]


def _direct(request: Request) -> bytes:
    scheme = b"X-Forwarded-Proto: https\r\n" if request.connection.is_tls else b""
    return b"%b%bX-Forwarded-For: %b\r\n" % (scheme, _host_lines(request.host), request.peer)


def _host_lines(host: bytes) -> bytes:
    """None for a host such as `a;for=b`, which would say more than a host."""
    return (
        b"" if host.translate(None, _HOST_BYTES) else b"Forwarded: host=%b;\r\nX-Forwarded-Host: %b\r\n" % (host, host)
    )
