"""Which API a command works on: a node named by variables, the node on this machine, or a cluster."""

import fcntl
import os
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from fissile.base.errors import UserError
from fissile.client.securing import node_transport
from fissile.http.blocking import Transport
from fissile.kube.kubeconfig_paths import default_paths, files_in
from fissile.settings.home import Home

# Beyond the Kubernetes shape, a node serves this: the logs of a function's workers, ended ones included.
FUNCTION_LOGS_PATH = "/fissile/v1/namespaces/{namespace}/functions/{name}/logs"
CHOICES = ("node", "cluster", "auto")


class NoTarget(UserError):
    """Nothing names a node or a cluster."""


class Target(NamedTuple):
    description: str
    transport: Transport
    authorization: Callable[[], str | None]  # asked at each request, as a cluster's tokens expire
    credentials_hint: str  # what to do when the credentials are refused
    is_cluster: bool
    namespace: str = "default"
    router_url: str | None = None  # where functions answer, if that is known without asking
    is_ambiguous: bool = False  # a cluster may have been meant
    context: str = ""  # a cluster's name in the kubeconfig


class _Address(msgspec.Struct):
    api: str
    router: str


def resolve(kube_context: str | None = None, choice: str | None = None) -> Target:
    """`choice` replaces that of `fissile target`."""
    if kube_context == "":
        raise UserError("--kube-context is empty. Give it a context's name, or leave it out.")
    if kube_context:
        return _cluster(kube_context)
    url, token = os.environ.get("FISSILE_URL"), os.environ.get("FISSILE_TOKEN", "")
    if url:
        return remote_node(url, token)
    if token:
        raise UserError("FISSILE_TOKEN is set, but FISSILE_URL is not. Set both, or neither.")
    home = Home.default()
    choice = choice or chosen(home)
    if choice == "cluster":
        return _cluster()
    if node := local_node(home):
        return node._replace(is_ambiguous=choice == "auto" and _has_cluster())
    # Whoever has run a node here may well believe that it still runs.
    if choice == "node" or (home.lock.exists() and _has_cluster()):
        raise NoTarget(
            f"The node in {home.root} is not running. Run `fissile start`. "
            "To work on a cluster, pass --kube-context NAME, or run `fissile target cluster` once."
        )
    return _cluster()


def _cluster(context: str | None = None) -> Target:
    from fissile.client import kubeconfig

    return kubeconfig.cluster(context=context)


def _has_cluster() -> bool:
    return bool(files_in(default_paths()) or os.environ.get("KUBERNETES_SERVICE_HOST"))


def chosen(home: Home) -> str:
    try:
        choice = home.target.read_text(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return "auto"
    if choice not in CHOICES:
        raise UserError(f"{home.target} is damaged. Run `fissile target` with node, cluster or auto.")
    return choice


def choose(home: Home, choice: str) -> None:
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.target.write_text(f"{choice}\n")


def remote_node(url: str, token: str) -> Target:
    fix = "Set FISSILE_TOKEN to the content of the file `token` in that node's FISSILE_HOME."
    token = token.strip()
    if not token or not token.isascii() or not token.isprintable():
        raise UserError(f"FISSILE_URL is set, but FISSILE_TOKEN is no token. {fix}")
    description = f"the node at {url}"
    unreachable = "Set FISSILE_URL to the API address of a running node, or unset it."
    transport = node_transport(url, token, description, unreachable)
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
