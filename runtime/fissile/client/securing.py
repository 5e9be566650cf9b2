"""The way to a node on another machine, on which its token never travels in the clear."""

import functools
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from fissile.http.blocking import Transport
from fissile.http.loopback import is_loopback

if TYPE_CHECKING:
    from httpcore import NetworkStream

_STRANGER = (
    "what answers there does not prove that it has this token, so it was not sent. Set FISSILE_TOKEN to that node's, "
    "and upgrade the node if it is older. With a certificate or a proxy for HTTP, its URL starts with https"
)


def node_transport(url: str, token: str, what: str, fix: str) -> Transport:
    """Off loopback, an http:// URL is reached over TLS all the same, with a certificate derived from the token."""
    plain = Transport(url, what, fix)
    if urlsplit(url).scheme == "https" or is_loopback(plain.host):
        return plain
    from fissile.auth.certificates import Identity

    identity = Identity.of_token(token)
    trusting = functools.cache(identity.trusting)

    def dial() -> "NetworkStream":
        from httpcore import ConnectError

        from fissile.http.httpx_adapter import CONNECT_SECONDS

        stream = plain.connect()
        try:
            return stream.start_tls(trusting(), identity.name, CONNECT_SECONDS)
        except ConnectError:
            raise ConnectError(_STRANGER) from None

    return Transport(url, what, fix, dial=dial)
