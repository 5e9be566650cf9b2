"""The way to a node on another machine, on which its token never travels in the clear."""

import functools
import socket
from urllib.parse import urlsplit

from fissile.http.blocking import Transport
from fissile.http.loopback import is_loopback

_STRANGER = (
    "what answers there does not prove that it has this token, so it was not sent. Set FISSILE_TOKEN to that node's, "
    "and upgrade the node if it is older. With a certificate or a proxy for HTTP, its URL starts with https"
)


def node_transport(url: str, token: str, what: str, fix: str) -> Transport:
    """Off loopback, an http:// URL is reached over TLS all the same, with a certificate derived from the token."""
    plain = Transport(url, what, fix)
    if urlsplit(url).scheme == "https" or is_loopback(plain.host):
        return plain
    import ssl

    from fissile.auth.certificates import Identity

    identity = Identity.of_token(token)
    trusting = functools.cache(identity.trusting)

    def dial() -> socket.socket:
        try:
            return trusting().wrap_socket(plain.connect(), server_hostname=identity.name)
        except (ssl.SSLError, ConnectionResetError):
            raise ConnectionError(_STRANGER) from None

    return Transport(url, what, fix, dial=dial)
