"""The addresses at which the platform is set up to serve a function, as against those that a caller claims."""

import re
import socket
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

from fissile.model.resources.httptrigger import HTTPTriggerSpec
from fissile.model.routes.ingress import EVERY_HOST, expects_tls, exposed_hosts
from fissile.model.schema.fields import Key
from fissile.services.router.messages import paths
from fissile.services.router.messages.origins import valid_host, without_port
from fissile.services.router.routing.routes import Routes

CACHED_HOSTS = 1024

_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.[0-9]{1,3}){3}|::1")
_UNSPECIFIED = ("", "0.0.0.0", "::")


class Address(NamedTuple):
    scheme: bytes
    host: bytes  # with its port
    prefix: bytes


class Addresses:
    def __init__(self, routes: Routes, certified: Callable[[], Collection[str]]) -> None:
        self._routes, self._certified = routes, certified
        self._machine = socket.gethostname().lower()
        self._is_named = lru_cache(CACHED_HOSTS)(self._is_named_in)

    def is_known(self, function: Key, host: bytes, local_address: Callable[[], str]) -> bool:
        """`host` is a valid one, and so is short."""
        if self._is_named(self._routes.version, function, host):
            return True
        name = _name_of(host)
        return name == local_address() or _matches(name, frozenset(self._certified()))

    def _is_named_in(self, _version: int, function: Key, host: bytes) -> bool:
        name = _name_of(host)
        if _LOOPBACK.fullmatch(name) or name == self._machine or _matches(name, self._routes.admission.policy.shared):
            return True
        named = frozenset(one for spec in self._routes.specs_to(function) for one in (spec.host, *_public_hosts(spec)))
        return _matches(name, named)

    def of(self, function: Key, asked: bytes) -> Address:
        """For a call that has no address of its own, such as a timer's. `asked` is the host that it came to."""
        router = self._of_router(asked)
        found = [_of_route(spec, router) for spec in self._routes.specs_to(function)]
        return min(found, key=lambda one: (one.host == router.host, one.scheme != b"https", one), default=router)

    def _of_router(self, asked: bytes) -> Address:
        try:
            url = urlsplit(self._routes.router_url.encode())
        except ValueError:
            url = urlsplit(b"")
        if _name_of(valid_host(url.netloc)) not in _UNSPECIFIED:
            prefix = paths.location(url.path.rstrip(b"/"), is_escaped=True)
            return Address(b"https" if url.scheme == b"https" else b"http", url.netloc, prefix)
        return Address(b"http", asked if _LOOPBACK.fullmatch(_name_of(valid_host(asked))) else b"localhost", b"")


def _of_route(spec: HTTPTriggerSpec, router: Address) -> Address:
    fixed = "" if spec.keep_prefix or "{" in spec.path else spec.path.rstrip("/")
    prefix = paths.location(fixed.encode(), is_escaped=False)
    if host := next((host for host in _public_hosts(spec) if "*" not in host), ""):
        return Address(b"https" if expects_tls(spec) else b"http", host.encode(), prefix)
    port = router.host[len(without_port(router.host)) :]
    return Address(router.scheme, spec.host.encode() + port if spec.host else router.host, router.prefix + prefix)


def _public_hosts(spec: HTTPTriggerSpec) -> list[str]:
    return [host for host in exposed_hosts(spec) if host != EVERY_HOST]


@lru_cache(CACHED_HOSTS)
def _name_of(host: bytes) -> str:
    return without_port(host).decode().strip("[]").lower().rstrip(".")


@lru_cache(CACHED_HOSTS)
def _matches(name: str, patterns: frozenset[str]) -> bool:
    """A final `*`, as after a Service's name, would let a caller pick the domain."""
    return any(fnmatchcase(name, re.sub(r"\.svc\.\*\Z", ".svc.cluster.local", one)) for one in patterns if one != "*")
