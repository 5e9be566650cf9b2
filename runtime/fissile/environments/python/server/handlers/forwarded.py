"""How the client reached an app, from the headers that the router sets for it."""

import sys
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

from ..loading.pins import release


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


def apply_to_scope(scope: dict[str, Any], whole_path: bool) -> None:
    """`whole_path` says that the app takes `root_path` off the path itself."""
    headers = dict(scope["headers"])
    prefix = headers.get(b"x-forwarded-prefix", b"")
    name, port = split_host(headers.get(b"host", b"").decode("latin-1"), headers.get(b"x-forwarded-proto") == b"https")
    scope["server"] = name.strip("[]"), port
    scope["client"] = _client(headers.get(b"x-forwarded-for", b"").decode("latin-1")), 0
    scope["root_path"] = unquote(prefix)
    if whole_path:
        scope["path"], scope["raw_path"] = scope["root_path"] + scope["path"], prefix + scope["raw_path"]


def wants_whole_path(application: Any) -> bool:
    """Some frameworks need `path` to begin with `root_path`. Other apps route by `path` alone."""
    if isinstance(declared := getattr(application, "root_path", ""), str) and declared and "fastapi" in sys.modules:
        return False  # FastAPI puts it in place of ours.
    if (django := sys.modules.get("django.conf")) and django.settings.configured:
        return not django.settings.FORCE_SCRIPT_NAME
    if starlette := sys.modules.get("starlette"):
        return release(getattr(starlette, "__version__", "")) >= release("0.33")
    return "quart" in sys.modules or "litestar" in sys.modules
