"""How the client reached an app, from the headers that the router sets for it."""

import functools
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

from ..loading.pins import release

Scope = dict[str, Any]

_STRIPPED = "fissile.stripped_prefix"  # In a scope whose path lacks it.


def split_host(host: str, is_secure: bool) -> tuple[str, int]:
    name, _, port = host.rpartition(":")
    if name and port.isdecimal() and len(port) <= 5:
        return name, int(port)
    return host or "localhost", 443 if is_secure else 80


def _client(forwarded_for: str) -> str:
    return forwarded_for.partition(",")[0].strip() or "127.0.0.1"


def apply_to_environ(environ: dict[str, Any]) -> dict[str, Any]:
    prefix = environ.get("HTTP_X_FORWARDED_PREFIX", "")
    name, port = split_host(environ.get("HTTP_HOST", ""), environ["wsgi.url_scheme"] == "https")
    environ["SCRIPT_NAME"] = unquote_to_bytes(prefix).decode("latin-1")
    environ["REQUEST_URI"] = prefix + environ["REQUEST_URI"]
    environ["SERVER_NAME"], environ["SERVER_PORT"] = name, str(port)
    environ["REMOTE_ADDR"] = _client(environ.get("HTTP_X_FORWARDED_FOR", ""))
    return environ


def scope_amender(application: Any) -> Callable[[Scope], None]:
    """Some frameworks need `path` to begin with `root_path`. Any other code routes by `path` alone."""
    django, starlette = sys.modules.get("django.conf"), sys.modules.get("starlette")
    if django and django.settings.configured and not hasattr(application, "router"):
        return _amend if django.settings.FORCE_SCRIPT_NAME else _amend_with_whole_path
    if "quart" in sys.modules or "litestar" in sys.modules:
        return _amend_with_whole_path
    routing = sys.modules.get("starlette.routing")
    if routing and release(getattr(starlette, "__version__", "")) >= release("0.33"):
        _complete_path_at(routing.Router)
    return _amend


def _amend(scope: Scope) -> None:
    headers = dict(scope["headers"])
    name, port = split_host(headers.get(b"host", b"").decode("latin-1"), headers.get(b"x-forwarded-proto") == b"https")
    scope["server"] = name.strip("[]"), port
    scope["client"] = _client(headers.get(b"x-forwarded-for", b"").decode("latin-1")), 0
    if prefix := headers.get(b"x-forwarded-prefix"):
        scope["root_path"], scope[_STRIPPED] = unquote(prefix), prefix.decode("latin-1")


def _amend_with_whole_path(scope: Scope) -> None:
    _amend(scope)
    complete_path(scope)


def complete_path(scope: Scope) -> None:
    prefix = scope.pop(_STRIPPED, "")
    if prefix and scope["root_path"] == unquote(prefix):  # Unless the app has declared another.
        scope["path"], scope["raw_path"] = unquote(prefix) + scope["path"], prefix.encode("latin-1") + scope["raw_path"]


@functools.cache
def _complete_path_at(router: Any) -> None:
    """Only past the middleware, where a guard that compares the path with `/admin` would let a longer one through."""
    plain = router.__call__

    async def call(self: Any, scope: Scope, receive: Any, send: Any) -> None:
        complete_path(scope)
        await plain(self, scope, receive, send)

    router.__call__ = call
