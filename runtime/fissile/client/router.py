"""The router's client: its URL, and signed calls to a function by name. A tenant's permissions are enough."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import NamedTuple
from urllib.parse import urlsplit

from fissile.auth import signatures
from fissile.auth.keys import Keyring
from fissile.base.errors import UserError
from fissile.client.api import Api, read_key
from fissile.client.services import Service
from fissile.http.blocking import Response, Transport
from fissile.kube.errors import Forbidden, NotFound
from fissile.model import invoking, names
from fissile.model.kinds import CONFIG_MAP
from fissile.model.names import PUBLIC_SERVICE
from fissile.settings.router import INTERNAL_PORT

INTERNAL_SERVICE = (invoking.FISSION_SERVICE, INTERNAL_PORT)


class Install(NamedTuple):
    namespace: str
    router_url: str
    version: str


def find_install(api: Api) -> Install:
    found = api.read(CONFIG_MAP, *names.INSTALL_CONFIG_MAP)
    if found is None:
        raise UserError(f"Fissile is not installed on {api.target.description}.", "Install it with `pulumi up`.")
    url = found.data.get("publicUrl") or found.data.get("routerUrl", "")  # the first is by a node's certificate
    return Install(found.data.get("namespace", ""), url, found.data.get("version", ""))


def router_url(api: Api) -> str:
    """With no slash at its end."""
    if known := os.environ.get("FISSION_ROUTER_URL") or api.target.public_url or api.target.router_url:
        return known.rstrip("/")
    url = urlsplit(find_install(api).router_url)
    if not api.target.is_cluster and url.hostname in ("0.0.0.0", "::"):
        # It listens on every address, so it is where its API is.
        host = api.target.transport.host
        url = url._replace(netloc=(f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else ""))
    return url.geturl().rstrip("/")


def call_function(
    api: Api,
    namespace: str,
    name: str,
    *,
    method: str = "GET",
    suffix: str = "",
    headers: Mapping[str, str] | None = None,
    body: bytes = b"",
    timeout: float = 60,
) -> AbstractContextManager[Response]:
    """`suffix` is an escaped subpath and query."""
    target = invoking.function_path(namespace, name) + suffix
    return SignedClient(api, namespace).open(method, target, body, headers, timeout)


class SignedClient:
    """Signs with the namespace's key, or else the install's. It is safe to share between threads."""

    def __init__(self, api: Api, namespace: str, *, or_as_viewer: bool = False) -> None:
        """`or_as_viewer` falls back on the namespace's read-only key."""
        self._key = _invoke_key(api, namespace, find_install(api).namespace, or_as_viewer)
        self._router = router_client(api, internal=True)

    def open(
        self, method: str, target: str, body: bytes, headers: Mapping[str, str] | None, timeout: float | None
    ) -> AbstractContextManager[Response]:
        nonce = secrets.token_hex(16)
        signed = invoking.signed_target(target, nonce)
        signature = signatures.sign(self._key, method, signed, signatures.body_hash(body), time.time())
        sent = {**(headers or {}), **signature, invoking.NONCE_HEADER: nonce}
        return self._router.open(method, target, body or None, sent, timeout)


@contextmanager
def open_own_path(api: Api, method: str, path: str, body: bytes | None = None) -> Iterator[Response]:
    """A probe or the login. Both of the router's ports serve those, and the relay leads to only one."""
    request = method, path, body, {"Content-Type": "application/json"} if body else {}, 30
    with ExitStack() as stack:
        try:
            reply = stack.enter_context(router_client(api).open(*request))
        except NotFound:
            reply = stack.enter_context(router_client(api, internal=True).open(*request))
        yield reply


def router_client(api: Api, *, internal: bool = False) -> Service | Transport:
    """On a cluster it uses a forwarded port, as the router's own address may be private."""
    if internal and (url := os.environ.get("FISSION_ROUTER_INTERNAL_URL", "").rstrip("/")):
        return Transport(url, f"the router at {url}", "Correct or unset FISSION_ROUTER_INTERNAL_URL.", keep_alive=False)
    if api.target.is_cluster and (internal or not os.environ.get("FISSION_ROUTER_URL")):
        return Service(api, find_install(api).namespace, *(INTERNAL_SERVICE if internal else PUBLIC_SERVICE))
    url = router_url(api)
    if url == api.target.public_url and api.target.router_url:
        url = api.target.router_url  # a certificate's name need not lead here from the node's own machine
    hint = "If the node's functions are served at another address, set FISSION_ROUTER_URL to it."
    if url.startswith("https:"):
        hint += " If its certificate is a generated or private one, name the CA certificate's file in SSL_CERT_FILE."
    return Transport(url, f"the router at {url}", hint, keep_alive=False)


def _invoke_key(api: Api, namespace: str, install_namespace: str, or_as_viewer: bool) -> Keyring:
    places = [(namespace, invoking.NAMESPACE_KEY_SECRET), (install_namespace, invoking.INSTALL_KEY_SECRET)]
    for place in places + [(namespace, invoking.VIEWER_KEY_SECRET)] * or_as_viewer:
        if place[0] and (key := read_key(api, *place)):
            return key
    if not namespace:
        raise Forbidden("Only an administrator may ask about every namespace.", "Name yours with --namespace.")
    if or_as_viewer:
        raise Forbidden(
            f"Cannot read the Secret {invoking.NAMESPACE_KEY_SECRET!r} or {invoking.VIEWER_KEY_SECRET!r} in namespace "
            f"{namespace!r}, which sign such requests.",
            "Ask for a deployer's or a viewer's permissions.",
        )
    raise Forbidden(
        f"Cannot read the Secret {invoking.NAMESPACE_KEY_SECRET!r} in namespace {namespace!r}, which signs such calls.",
        "Ask for permission to read it, or call the function through a route.",
    )
