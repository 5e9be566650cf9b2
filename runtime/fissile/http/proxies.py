"""Proxy selection, by `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` as kubectl reads them.

Python's own reading knows no address ranges, and that of `requests` none for IPv6.
"""

import binascii
import ipaddress
import os
import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from fissile.base.errors import UserError

_PORTS = {"http": 80, "https": 443}
_WITH_PORT = re.compile(r"(?:\[(.*)\]|([^:]*)):([0-9]{0,5})")


class Proxy(NamedTuple):
    scheme: str
    host: str
    port: int
    headers: dict[str, str]  # its credentials, if it has any

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def proxy_for(url: str, variables: Mapping[str, str] = os.environ) -> str | None:
    """The proxy's URL, or None to connect directly."""

    def variable(name: str) -> str:
        return variables.get(name.upper()) or variables.get(name) or ""

    parts = urlsplit(url)
    if parts.scheme not in _PORTS or not (proxy := variable(f"{parts.scheme}_proxy")):
        return None
    host, port = _ascii(parts.hostname or ""), parts.port or _PORTS[parts.scheme]
    entries = variable("no_proxy").lower().split(",")
    if is_loopback(host) or any(_exempts(entry.strip(), host, port) for entry in entries):
        return None
    return _with_scheme(proxy)


def for_boto3(endpoint: str | None, variables: Mapping[str, str] = os.environ) -> dict[str, str] | None:
    """For its `Config(proxies=...)`. None leaves the choice to boto3, which reads names well, as AWS's own are."""
    if not endpoint or not any(name.lower() in ("http_proxy", "https_proxy") for name in variables):
        return None
    try:
        return dict.fromkeys(_PORTS, proxy) if (proxy := proxy_for(endpoint, variables)) else {}
    except ValueError:
        return None  # boto3 says what is wrong with the endpoint


def parse(url: str) -> Proxy:
    try:
        parts = urlsplit(_with_scheme(url))
        port = parts.port or _PORTS.get(parts.scheme, 0)
        if not parts.hostname or not re.fullmatch(rb"[!-~]+", parts.hostname.encode("idna")):
            raise ValueError(url)
    except ValueError:
        # Without the address, which may hold a password.
        raise UserError(
            "The proxy's address is not a URL.", "Correct HTTPS_PROXY or HTTP_PROXY, or the kubeconfig's proxy-url."
        ) from None
    basic = binascii.b2a_base64(unquote(f"{parts.username}:{parts.password or ''}").encode(), newline=False).decode()
    headers = {"Proxy-Authorization": f"Basic {basic}"} if parts.username else {}
    return Proxy(parts.scheme, parts.hostname, port, headers)


def _exempts(entry: str, host: str, port: int) -> bool:
    """An entry that means nothing exempts nothing. A name is never looked up, so no range holds one."""
    if entry == "*":
        return True
    if found := _WITH_PORT.fullmatch(entry):
        if "/" in entry or int(found[3] or port) != port:
            return False
        entry = found[1] or found[2] or ""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        name = _ascii(entry.removeprefix("*.").removeprefix("."))
        return bool(name) and (host.endswith(f".{name}") or (host == name and not entry.startswith((".", "*."))))
    try:
        return (getattr(address, "ipv4_mapped", None) or address) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return False


def _ascii(name: str) -> str:
    try:
        return name if name.isascii() else name.encode("idna").decode()
    except UnicodeError:
        return name


def _with_scheme(proxy: str) -> str:
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
