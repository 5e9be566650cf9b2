"""The rules of `model.proxies`, for downloads with `urllib`."""

import urllib.error
import urllib.request
from urllib.parse import urlsplit

from fissile.base.errors import UserError
from fissile.http import proxies
from fissile.http.loopback import is_loopback


class ProxyHandler(urllib.request.ProxyHandler):
    """Chooses afresh after each redirect."""

    handler_order = 600  # after the handlers that write `Host`, which must not name the proxy

    def __init__(self) -> None:
        super().__init__({})

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if url := proxies.proxy_for(request.full_url) or _of_the_system(request):
            try:
                proxy = proxies.parse(url)
            except UserError as error:
                raise urllib.error.URLError(str(error).removesuffix(".")) from None
            request.set_proxy(proxy.authority, proxy.scheme)
            for name, value in proxy.headers.items():
                request.add_unredirected_header(name, value)
        return request

    https_request = http_request


def _of_the_system(request: urllib.request.Request) -> str | None:
    """macOS has settings of its own, which count where no variable is set."""
    if urllib.request.getproxies_environment() or is_loopback(urlsplit(request.full_url).hostname or ""):
        return None
    proxy = urllib.request.getproxies().get(request.type)
    return proxy if proxy and not urllib.request.proxy_bypass(request.host) else None
