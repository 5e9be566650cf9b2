"""DEBUG's error pages hold code, variables and settings. As under `runserver`, only this machine gets them."""

from typing import Any

from django.core.handlers.exception import get_exception_response
from django.http.request import split_domain_port, validate_host
from django.urls import get_resolver, get_urlconf
from django.views import debug

_ADDRESSES = ("127.0.0.1", "::1", "::ffff:127.0.0.1")
_HOSTS = (".localhost", "127.0.0.1", "[::1]")


def keep_local() -> None:
    """Other callers get the pages that the project has with DEBUG off."""
    plain_500, plain_404 = debug.technical_500_response, debug.technical_404_response

    def technical_500(request: Any, exc_type: Any, exc_value: Any, tb: Any, status_code: int = 500) -> Any:
        if _is_local(request):
            return plain_500(request, exc_type, exc_value, tb, status_code=status_code)
        if status_code == 500:
            return get_resolver(get_urlconf()).resolve_error_handler(500)(request)
        return get_exception_response(request, get_resolver(get_urlconf()), status_code, exc_value)

    def technical_404(request: Any, exception: Any) -> Any:
        response = plain_404(request, exception)
        if _is_local(request) or response.status_code == 200:  # A new project's welcome page.
            return response
        return get_exception_response(request, get_resolver(get_urlconf()), 404, exception)

    debug.technical_500_response, debug.technical_404_response = technical_500, technical_404


def _is_local(request: Any) -> bool:
    """The host counts too, as a tunnel or a proxy on this machine gives every caller its address."""
    host = split_domain_port(request.META.get("HTTP_HOST", ""))[0]
    return request.META.get("REMOTE_ADDR") in _ADDRESSES and validate_host(host, _HOSTS)
