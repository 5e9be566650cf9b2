"""Which API a command works on: a node named by variables, the node on this machine, or a cluster."""

import fcntl
import os
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from fissile.client.transport import Transport
from fissile.model.errors import UserError
from fissile.model.home import Home

# Beyond the Kubernetes shape, a node serves this: the logs of a function's workers, ended ones included.
FUNCTION_LOGS_PATH = "/fissile/v1/namespaces/{namespace}/functions/{name}/logs"


class NoTarget(UserError):
    """Nothing names a node or a cluster."""


class Target(NamedTuple):
    description: str
    transport: Transport
    authorization: Callable[[], str | None]  # asked at each request, as a cluster's tokens expire
    refused: str  # what to do when the credentials are refused
    is_cluster: bool
    namespace: str = "default"
    router_url: str | None = None  # where functions answer, if that is known without asking


class _Address(msgspec.Struct):
    api: str
    router: str


def resolve(kube_context: str | None = None) -> Target:
    if not kube_context:
        if url := os.environ.get("FISSILE_URL"):
            return remote_node(url, os.environ.get("FISSILE_TOKEN", ""))
        if node := local_node(Home.default()):
            return node
    from fissile.client import kubeconfig

    return kubeconfig.cluster(context=kube_context)


def remote_node(url: str, token: str) -> Target:
    fix = "Set FISSILE_TOKEN to the content of the file `token` in that node's FISSILE_HOME."
    token = token.strip()
    if not token or not token.isascii() or not token.isprintable():
        raise UserError(f"FISSILE_URL is set, but FISSILE_TOKEN is no token. {fix}")
    description = f"the node at {url}"
    transport = Transport(url, description, "Set FISSILE_URL to the API address of a running node, or unset it.")
    return Target(description, transport, lambda: f"Bearer {token}", fix, is_cluster=False)


def local_node(home: Home) -> Target | None:
    """None unless a node is running there."""
    if not is_running(home):
        return None
    try:
        address = msgspec.json.decode(home.address.read_bytes(), type=_Address)
        if not address.api:
            raise UserError(f"The node in {home.root} is a runner. Set FISSILE_URL and FISSILE_TOKEN for the api node.")
        token = home.token.read_text().strip()
    except (FileNotFoundError, msgspec.DecodeError):
        raise UserError(f"The node in {home.root} is still starting. Try again in a moment.") from None
    description = f"the node on this machine ({address.api})"
    fix = "Check the output of `fissile start`, and restart it if need be."
    transport = Transport(address.api, description, fix)
    return Target(description, transport, lambda: f"Bearer {token}", fix, is_cluster=False, router_url=address.router)


def is_running(home: Home) -> bool:
    """A node holds the lock while it lives, so the address that a killed one left is never used."""
    try:
        with home.lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False
