"""Moves a response under the path at which its app is mounted, for an app that takes itself to be at `/`."""

import re
from collections.abc import Callable
from string import ascii_letters, digits
from typing import NamedTuple
from urllib.parse import quote_from_bytes, urljoin

from fissile.services.router.messages import paths
from fissile.services.router.messages.origins import Origin, without_port

_MOVED = re.compile(rb"\n(location|set-cookie|referrer-policy):([^\r]*)\r", re.I)
_SAFE = "/%!$&'()*+=:@"
_UNQUOTED = (ascii_letters + digits + "_.-~" + _SAFE).encode()
_URL = re.compile(rb"(?:(https?:)?//([^/?#\\]*))?([^?#]*)(.*)", re.I | re.S)
_HAS_SCHEME = re.compile(rb"[a-z][-+.a-z0-9]*:", re.I)
_COOKIE_PATH = re.compile(rb";[ \t]*+path[ \t]*+(?:=([^;]*+))?(?=;|\Z)", re.I)
_COOKIE_DOMAIN = re.compile(rb";[ \t]*domain[ \t]*=[ \t]*\.?([^;\s]+)", re.I)
_DEFAULT_PORTS = {b"http": b":80", b"https": b":443"}
# Each tells other origins what the first does, and tells its own origin the page's path.
_WITH_OWN_PATH = {
    b"no-referrer": b"same-origin",
    b"origin": b"origin-when-cross-origin",
    b"strict-origin": b"strict-origin-when-cross-origin",
}


def mount_of(path: bytes, function_path: bytes) -> bytes:
    """What was taken off `path`, with the client's own escapes, and safe in a header or a cookie's attribute."""
    taken = path[: len(path) - len(function_path) + 1]
    taken = taken[:-3] if taken[-3:].lower() == b"%2f" else taken.removesuffix(b"/")
    return quote_from_bytes(taken, _SAFE).encode() if taken.translate(None, _UNQUOTED) else taken


def path_within(url: bytes, origin: Origin) -> bytes | None:
    """The path that the router would see for an absolute URL. None if it leads elsewhere."""
    scheme, host, path, _ = _split(url)
    if not (scheme and _is_host_of(origin, scheme, host) and _is_under(path or b"/", origin.prefix)):
        return None
    return path[paths.escaped_offset(path, len(paths.decoded(origin.prefix))) :] or b"/"


class Mount(NamedTuple):
    origin: Origin
    prefix: bytes  # as the caller sees it, with no final slash
    is_bare: bool  # the request was for the prefix itself, so its folder is the one above the app's
    is_anothers: Callable[[bytes], bool]  # whether an absolute URL is another route's

    def moved(self, fields: bytes) -> bytes:
        return _MOVED.sub(self._line, b"\n" + fields)[1:]

    def location(self, url: bytes) -> bytes:
        scheme, host, path, rest = _split(url)
        if not (scheme or host or url.startswith(b"//")):
            if self.is_bare and not (path.startswith(b"/") or _HAS_SCHEME.match(url)):
                path = urljoin("/", "./" + path.decode("latin-1")).encode("latin-1")
            return self._under(path) + rest if path.startswith(b"/") else url
        if not _is_host_of(self.origin, scheme, host):
            return url
        # A server that does not read X-Forwarded-Proto takes itself to be on http.
        if scheme.lower() == b"http:" and self.origin.scheme == b"https" and host.lower() == self.origin.host.lower():
            scheme = b"https:"
        if not _is_under(path, self.prefix) and not self.is_anothers(url):
            path = self._under(path or b"/")
        return b"%b//%b%b%b" % (scheme, host, path, rest)

    def cookie(self, cookie: bytes) -> bytes:
        # Browsers refuse a `__Host-` cookie with any other path, and a wider domain asks for sharing.
        domain, host = _COOKIE_DOMAIN.search(cookie), without_port(self.origin.host)
        if cookie[:7].lower() == b"__host-" or (domain and domain[1].lower() != host.lower()):
            return cookie
        path = [b"", *_COOKIE_PATH.findall(cookie)][-1].strip(b" \t")
        if path.startswith(b"/"):
            path = self._under(path)
            if path == self.prefix + b"/":  # or it would not be sent to the bare prefix
                path = self.prefix
        elif self.is_bare:
            path = self.prefix
        else:
            return cookie  # its default is the request's folder
        return b"%b; Path=%b" % (_COOKIE_PATH.sub(b"", cookie).rstrip(b"; "), path)

    def _under(self, path: bytes) -> bytes:
        return path if _is_under(path, self.prefix) else self.prefix + path

    def _line(self, line: re.Match[bytes]) -> bytes:
        name, value = line[1].lower(), line[2].strip(b" \t")
        if name == b"location":
            value = self.location(value)
        elif self.prefix and name == b"set-cookie":
            value = self.cookie(value)
        elif self.prefix:  # only the Referer leads a root-relative link back here
            value = b",".join(_WITH_OWN_PATH.get(one.strip().lower(), one) for one in value.split(b","))
        return b"\n%b: %b\r" % (line[1], value)


def _split(url: bytes) -> tuple[bytes, ...]:
    """The scheme with its colon, the host, the path, and the rest."""
    return next(_URL.finditer(url)).groups(b"")


def _is_host_of(origin: Origin, scheme: bytes, host: bytes) -> bool:
    theirs = host.lower().removesuffix(_DEFAULT_PORTS[scheme[:-1].lower() or origin.scheme])
    return theirs == origin.host.lower().removesuffix(_DEFAULT_PORTS[origin.scheme])


def _is_under(path: bytes, prefix: bytes) -> bool:
    return (paths.decoded(path) + b"/").startswith(paths.decoded(prefix) + b"/")
