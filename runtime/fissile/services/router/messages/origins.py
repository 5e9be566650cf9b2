"""The origin that a caller asked for, as a function that preserves its host is told it."""

import re
from collections.abc import Iterator
from ipaddress import ip_address
from typing import NamedTuple

_HOST = re.compile(rb"(?:[-.\w]{1,254}|\[[0-9A-Fa-f:.]{2,45}\])(?::[0-9]{1,5})?")
_PREFIX = re.compile(rb"(?:/(?!\.\.?(?:/|\Z))(?:[-.\w~!$&'()*+=:@]|%[0-9A-Fa-f]{2})+)*")
_PORT = re.compile(rb":[0-9]+\Z")
_SCHEMES = {b"http": b"http", b"ws": b"http", b"https": b"https", b"wss": b"https"}
_PAIR = re.compile(rb'(,)|(?<![^=;,\s])([^=;,\s]++)=(?:"([^"]*)"|([^;,\s]*))')


class Origin(NamedTuple):
    scheme: bytes
    host: bytes  # with its port. Empty if the caller named none that is valid
    addresses: tuple[bytes, ...]  # the client's, and then those of the proxies
    prefix: bytes = b""  # what a proxy in front has taken off the path

    def fields(self, mount: bytes, *, is_known: bool) -> bytes:
        prefix = self.prefix + mount
        return b"X-Forwarded-Host: %b\r\nX-Forwarded-Proto: %b\r\nX-Forwarded-For: %b\r\n%b%b" % (
            self.host,
            self.scheme,
            b", ".join(self.addresses),
            prefix and b"X-Forwarded-Prefix: %b\r\n" % prefix,
            b"X-Fissile-Known-Host: 1\r\n" if is_known else b"",
        )

    def as_proxied(self, scheme: bytes, host: bytes, port: bytes, prefix: bytes) -> "Origin":
        """With what a proxy says, as far as that is valid."""
        host = valid_host(host) or self.host
        if host and host == without_port(host):
            if host == without_port(self.host):
                host = self.host
            # Behind a balancer that ends TLS, a proxy says 80 beside https.
            if host == without_port(host) and port not in (b"80", b"443"):
                host = valid_host(b"%b:%b" % (host, port)) or host
        prefix = prefix.rstrip(b"/")
        scheme = _SCHEMES.get(scheme.lower(), self.scheme)
        return Origin(scheme, host, self.addresses, prefix if _PREFIX.fullmatch(prefix) else b"")


def valid_host(host: bytes) -> bytes:
    return host if _HOST.fullmatch(host) else b""


def without_port(host: bytes) -> bytes:
    return _PORT.sub(b"", host)


def plain_address(node: bytes) -> bytes:
    """Without brackets and a port. Empty for what is no address, such as `unknown`."""
    for text in (node, without_port(node).strip(b"[]")):
        try:
            ip_address(text.decode().replace("%", "?"))  # a zone may hold any text
        except ValueError:
            continue
        return text
    return b""


def forwarded_elements(header: bytes) -> Iterator[dict[bytes, bytes]]:
    """Those of an RFC 7239 header, one for each proxy, the nearest last."""
    element: dict[bytes, bytes] = {}
    for comma, name, quoted, token in _PAIR.findall(header + b","):
        if not comma:
            element[name.lower()] = quoted or token
        elif element:
            yield element
            element = {}
