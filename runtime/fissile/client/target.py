"""The target, which is the API server that a command works on: a remote node, the local node, or a cluster."""

import fcntl
import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

import msgspec

from fissile.base.errors import UserError
from fissile.http.blocking import Transport
from fissile.http.proxies import is_loopback
from fissile.settings.home import Home

if TYPE_CHECKING:
    from httpcore import NetworkStream

# Beyond the Kubernetes shape, a node serves this: the logs of a function's workers, ended ones included.
FUNCTION_LOGS_PATH = "/fissile/v1/namespaces/{namespace}/functions/{name}/logs"
CHOICES = ("node", "cluster", "auto")
_WRONG_CERTIFICATE = (
    "what answers there does not prove that it has this token, so it was not sent. Set FISSILE_TOKEN to that node's, "
    "and upgrade the node if it is older. With a certificate or a proxy for HTTP, its URL starts with https"
)


class NoTarget(UserError):
    """Nothing names a node or a cluster."""


class Target(NamedTuple):
    """An API server, and the credentials for it."""

    description: str
    transport: Transport
    authorization: Callable[[], str | None]  # asked at each request, as a cluster's tokens expire
    credentials_hint: str  # what to do when the credentials are refused
    is_cluster: bool
    namespace: str = "default"
    router_url: str | None = None  # where functions are served, if that is known without asking
    is_ambiguous: bool = False  # a cluster may have been meant
    context: str = ""  # a cluster's name in the kubeconfig
    public_url: str = ""  # where callers reach a node whose `router_url` is for its own machine alone


class _Address(msgspec.Struct):
    api: str
    router: str
    public: str = ""


def resolve(kube_context: str | None = None, choice: str | None = None) -> Target:
    """`choice` replaces that of `fissile target`."""
    if kube_context == "":
        raise UserError("--kube-context is empty.", "Give it a context's name, or leave it out.")
    if kube_context:
        return cluster_target(context=kube_context)
    url, token = os.environ.get("FISSILE_URL"), os.environ.get("FISSILE_TOKEN", "")
    if url:
        return remote_node(url, token)
    if token:
        raise UserError("FISSILE_TOKEN is set, but FISSILE_URL is not.", "Set both, or neither.")
    home = Home.default()
    choice = choice or chosen(home)
    if choice == "cluster":
        return cluster_target()
    if node := local_node(home):
        return node._replace(is_ambiguous=choice == "auto" and _has_cluster())
    # Whoever has run a node here may well believe that it still runs.
    if choice == "node" or (home.lock.exists() and _has_cluster()):
        raise NoTarget(
            f"The node in {home.root} is not running.",
            "Run `fissile start`. "
            "To work on a cluster, pass --kube-context NAME, or run `fissile target cluster` once.",
        )
    try:
        return cluster_target()
    except NoTarget as error:
        from fissile.kube.kubeconfig import default_paths

        raise NoTarget(f"No node is running and there is no kubeconfig at {default_paths()}.", error.hint) from None


def cluster_target(kubeconfig: str | None = None, context: str | None = None) -> Target:
    """`kubeconfig` is a path or the text itself, as Pulumi's provider takes it. None means the user's own."""
    from fissile.kube import kubeconfig as reader  # it imports ssl, which a command that has no target is spared

    paths, name = kubeconfig or reader.default_paths(), ""
    # No path has a line break or starts like JSON.
    if kubeconfig and ("\n" in kubeconfig or kubeconfig.lstrip().startswith("{")):
        found = reader.from_text(kubeconfig, context)
    elif kubeconfig or context or reader.files_in(paths):
        found = reader.from_files(paths, context)
    elif os.environ.get("KUBERNETES_SERVICE_HOST"):
        found, name = reader.in_cluster(reader.SERVICE_ACCOUNT_DIR), "the cluster that this pod runs in"
    else:
        hint = "Run `fissile start`, or set FISSILE_URL and FISSILE_TOKEN, or KUBECONFIG."
        raise NoTarget(f"There is no kubeconfig at {paths}.", hint)
    description = f"{name or f'kube context {found.context}'} ({found.url})"
    hint = "Check that the cluster is up, or choose another with --kube-context, or run `fissile start`."
    transport = Transport(found.url, description, hint, tls=found.tls, server_name=found.server_name, proxy=found.proxy)
    log_in = "Log in to the cluster again."
    return Target(description, transport, found.authorization, log_in, True, found.namespace, context=found.context)


def _has_cluster() -> bool:
    from fissile.kube.kubeconfig import default_paths, files_in

    return bool(files_in(default_paths()) or os.environ.get("KUBERNETES_SERVICE_HOST"))


def chosen(home: Home) -> str:
    try:
        choice = home.target.read_text(errors="replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return "auto"
    if choice not in CHOICES:
        raise UserError(f"{home.target} is damaged.", "Run `fissile target` with node, cluster or auto.")
    return choice


def choose(home: Home, choice: str) -> None:
    home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.target.write_text(f"{choice}\n")


def remote_node(url: str, token: str) -> Target:
    hint = "Set FISSILE_TOKEN to the content of the file `token` in that node's FISSILE_HOME."
    token = token.strip()
    if not token or not token.isascii() or not token.isprintable():
        raise UserError("FISSILE_URL is set, but FISSILE_TOKEN is not a valid token.", hint)
    description = f"the node at {url}"
    unreachable = "Set FISSILE_URL to the API address of a running node, or unset it."
    transport = node_transport(url, token, description, unreachable)
    return Target(description, transport, lambda: f"Bearer {token}", hint, is_cluster=False)


def node_transport(url: str, token: str, name: str, hint: str) -> Transport:
    """Never sends the token in the clear: off loopback, even http:// uses TLS, with a certificate derived from it."""
    plain = Transport(url, name, hint)
    if urlsplit(url).scheme == "https" or is_loopback(plain.host):
        return plain
    from fissile.auth.certificates import Identity

    identity = Identity.of_token(token)
    trusting = functools.cache(identity.client_context)

    def dial() -> "NetworkStream":
        from httpcore import ConnectError

        from fissile.http.httpx_adapter import CONNECT_SECONDS

        stream = plain.connect()
        try:
            return stream.start_tls(trusting(), identity.name, CONNECT_SECONDS)
        except ConnectError:
            raise ConnectError(_WRONG_CERTIFICATE) from None

    return Transport(url, name, hint, dial=dial)


def local_node(home: Home) -> Target | None:
    """None unless a node is running there."""
    if not is_running(home):
        return None
    try:
        address = msgspec.json.decode(home.address.read_bytes(), type=_Address)
        if not address.api:
            raise UserError(
                f"The node in {home.root} is a runner.", "Set FISSILE_URL and FISSILE_TOKEN for the api node."
            )
        token = home.token.read_text().strip()
    except (FileNotFoundError, msgspec.DecodeError):
        raise UserError(f"The node in {home.root} is still starting.", "Try again in a moment.") from None
    description = f"the node on this machine ({address.api})"
    hint = "Check the output of `fissile start`, and restart it if need be."
    transport = Transport(address.api, description, hint)
    target = Target(description, transport, lambda: f"Bearer {token}", hint, is_cluster=False)
    return target._replace(router_url=address.router, public_url=address.public)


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
