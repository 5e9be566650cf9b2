"""Fetches an issuer's JWKS, by OpenID Connect discovery or from a given URL.

A route's owner chooses these URLs, and the router can reach what that owner cannot. So each address is checked as the
socket is made, after DNS; no redirect is followed; and no error quotes a response's body.
"""

import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any

import aiohttp
from yarl import URL

from fissile.base.errors import UserError
from fissile.http import proxies

FETCH_SECONDS = 5
MAX_DOCUMENT_BYTES = 512 * 1024
DISCOVERY_PATH = "/.well-known/openid-configuration"

_NAT64 = IPv6Network("64:ff9b::/96")
_ADVICE = "To allow it, add its origin to the router's trustedIssuers"


class IssuerUnavailable(Exception):
    """The issuer's keys cannot be had. The text is for the route's owner, and not for callers."""


class _NotAllowed(IssuerUnavailable): ...


@dataclass(frozen=True)
class FetchPolicy:
    """Where keys may come from. By default that is HTTPS at a public address."""

    trusted: Sequence[str] = ()  # origins such as http://keycloak.auth:8080, which may be anywhere
    allows_private: bool = False  # also HTTPS on private networks, and HTTP on loopback

    def trusts(self, url: URL) -> bool:
        return any(
            (one.scheme, one.host, one.port) == (url.scheme, url.host, url.port) for one in map(URL, self.trusted)
        )

    def allows(self, scheme: str, address: IPv4Address | IPv6Address) -> bool:
        if isinstance(address, IPv6Address):
            embedded = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
            address = address.ipv4_mapped or address.sixtofour or embedded or address
        if address.is_loopback:
            return self.allows_private
        if scheme != "https" or address.is_link_local or address.is_multicast or address.is_unspecified:
            return False
        return address.is_global or self.allows_private


async def fetch_keys(issuer: str, jwks_url: str, policy: FetchPolicy) -> list[Any]:
    """The JWKS's `keys`, unchecked. Raises IssuerUnavailable."""
    if not jwks_url:
        about = await _get(issuer.rstrip("/") + DISCOVERY_PATH, policy)
        if str(about.get("issuer")).rstrip("/") != issuer.rstrip("/"):
            raise IssuerUnavailable("its discovery document names another issuer. Give the URL that tokens have as iss")
        jwks_url = about.get("jwks_uri", "")
        if not (isinstance(jwks_url, str) and jwks_url.startswith(("https://", "http://")) and len(jwks_url) <= 2048):
            raise IssuerUnavailable("its discovery document has no jwks_uri")
    keys = (await _get(jwks_url, policy)).get("keys")
    if not isinstance(keys, list):
        raise IssuerUnavailable(f"{jwks_url} is not a JWKS")
    return keys


async def _get(url: str, policy: FetchPolicy) -> dict[str, Any]:
    try:
        document = json.loads(await _read(URL(url), policy))
    except TimeoutError:
        raise IssuerUnavailable(f"{url} did not answer within {FETCH_SECONDS} s") from None
    except aiohttp.ClientSSLError:
        raise IssuerUnavailable(f"{url} has no certificate that the router trusts") from None
    except (aiohttp.ClientError, OSError):
        raise IssuerUnavailable(f"{url} cannot be reached") from None
    except UserError as error:
        raise IssuerUnavailable(error.message) from None
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise IssuerUnavailable(f"{url} did not give a JSON object")
    return document


async def _read(url: URL, policy: FetchPolicy) -> bytes:
    is_trusted, proxy = policy.trusts(url), proxies.proxy_for(str(url))
    refusal = _NotAllowed(f"{url} is not HTTPS at a public address. {_ADVICE}")
    refused: list[bool] = []

    def checked_socket(found: aiohttp.AddrInfoType) -> socket.socket:
        family, type_, protocol, _, address = found
        if not (is_trusted or proxy or policy.allows(url.scheme, ip_address(address[0]))):
            refused.append(True)
            raise PermissionError  # an OSError, so that the name's other addresses are tried
        return socket.socket(family, type_, protocol)

    if proxy:
        proxies.parse(proxy)
        if not (is_trusted or _may_ask_proxy(url, policy)):
            raise refusal
    connector, timeout = aiohttp.TCPConnector(socket_factory=checked_socket), aiohttp.ClientTimeout(FETCH_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.get(url, allow_redirects=False, proxy=proxy, headers={"Accept": "application/json"}) as response,
        ):
            if response.status != 200:
                raise IssuerUnavailable(f"{url} answered {response.status}")
            body = b""
            async for block in response.content.iter_any():
                if len(body := body + block) > MAX_DOCUMENT_BYTES:
                    raise IssuerUnavailable(f"{url} exceeds {MAX_DOCUMENT_BYTES} bytes")
            return body
    except aiohttp.ClientConnectorError:
        if refused:
            raise refusal from None
        raise


def _may_ask_proxy(url: URL, policy: FetchPolicy) -> bool:
    """A proxy looks names up itself, so its own rules decide where those may lead."""
    try:
        return policy.allows(url.scheme, ip_address(url.host or ""))
    except ValueError:
        return url.scheme == "https"
