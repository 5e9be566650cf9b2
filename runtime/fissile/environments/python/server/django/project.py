"""Completes the settings of a Django project that has been set up. Whatever they declare stands."""

import logging
import sys
from pathlib import Path
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import get_resolver

from ..errors import LoadError
from . import database, debug_pages, static

_OF_A_LAPTOP = frozenset({"", "localhost", ".localhost", "127.0.0.1", "0.0.0.0", "[::1]", "::1"})


def adapt(application: Any, folder: Path, is_asgi: bool, is_first: bool) -> Any:
    if not is_first:
        raise LoadError(
            "this shared worker already holds a Django project, and a process has room for one; use an environment"
            " that gives each function its own worker"
        )
    if settings.DEBUG:
        print("Django's DEBUG is on; only callers on this machine get its error pages", file=sys.stderr)
        debug_pages.keep_local()
    elif not settings.LOGGING:
        _log_errors()
    if _OF_A_LAPTOP.issuperset(settings.ALLOWED_HOSTS):
        _allow_known_hosts()
    database.prepare(folder)
    if getattr(settings, "ROOT_URLCONF", None):
        # A broken one fails the load, and patterns made from MEDIA_URL get no request's mount path.
        get_resolver().url_patterns  # noqa: B018
    return static.adapt(application, folder, is_asgi)


def _log_errors() -> None:
    """Without DEBUG, Django only mails them to ADMINS."""
    handler = logging.StreamHandler()
    handler.setLevel(logging.ERROR)
    handler.addFilter(lambda _: not logging.getLogger().handlers)
    logging.getLogger("django").addHandler(handler)


def _allow_known_hosts() -> None:
    """The router marks the hosts that it was set up to serve. Any other is only a caller's claim."""
    plain = HttpRequest.get_host

    def get_host(request: Any) -> Any:
        return request._get_raw_host() if request.META.get("HTTP_X_FISSILE_KNOWN_HOST") == "1" else plain(request)

    HttpRequest.get_host = get_host
