"""The checks of a platform's health. Each gives a line of detail, or raises UserError."""

import re
from collections.abc import Callable
from typing import Literal

from fissile import __version__
from fissile.base.errors import UserError
from fissile.client.api import Api
from fissile.client.invocations import Refused, RouterApi
from fissile.client.router import find_install, open_own_path
from fissile.kube.errors import Forbidden
from fissile.model.kinds import CUSTOM_KINDS, DEPLOYMENT

OLDEST_KUBERNETES = (1, 32)

Result = Literal["ok", "skipped", "failed"]


def of_target(api: Api, namespace: str) -> dict[str, Callable[[], str]]:
    return {
        **({"kubernetes": lambda: _kubernetes(api)} if api.target.is_cluster else {}),
        "version": lambda: _version(api),
        "resources": lambda: _resources(api, namespace),
        "services": lambda: _deployments(api) if api.target.is_cluster else _node(api),
        "router": lambda: _router(api),
        "database": lambda: _database(api, namespace),
    }


def outcome(run: Callable[[], str]) -> tuple[Result, str]:
    try:
        return "ok", run()
    except Forbidden:
        return "skipped", "You lack permission to see this."
    except UserError as error:
        return "failed", str(error)


def _kubernetes(api: Api) -> str:
    version = str(api.request("GET", "/version").get("gitVersion"))
    if tuple(map(int, re.findall(r"[0-9]+", version)[:2])) < OLDEST_KUBERNETES:
        raise UserError(f"It is {version}.", f"Upgrade it to {'.'.join(map(str, OLDEST_KUBERNETES))} or later.")
    return version


def _version(api: Api) -> str:
    if (installed := find_install(api).version) != __version__:
        raise UserError(f"The platform is {installed} and this client is {__version__}.", "Install the same version.")
    return installed


def _resources(api: Api, namespace: str) -> str:
    try:
        counts = {kind.name: len(api.list(kind, namespace)) for kind in CUSTOM_KINDS}
    except Forbidden as error:
        raise UserError(f"{error}.", "Name your own namespace with --namespace.") from None
    return f"All {len(counts)} kinds are served. Functions in {namespace}: {counts['Function']}"


def services(api: Api, namespace: str) -> dict[str, tuple[int, int]]:
    """The available and the wanted pods of each Deployment in the install's namespace."""
    deployments = [one for one in api.list(DEPLOYMENT, namespace) if "svc" in one["metadata"].get("labels", {})]
    return {
        one["metadata"]["name"]: (one["status"].get("availableReplicas", 0), one["spec"]["replicas"])
        for one in deployments
    }


def _deployments(api: Api) -> str:
    sizes = services(api, namespace := find_install(api).namespace)
    summary = ", ".join(f"{name} {have}/{want}" for name, (have, want) in sizes.items()) or "There is no Deployment"
    if not sizes or any(have < max(want, 1) for have, want in sizes.values()):
        raise UserError(f"{summary}.", f"See `kubectl get pods --namespace {namespace}`.")
    return summary


def _node(api: Api) -> str:
    with api.open("GET", "/readyz") as reply:
        if reply.status != 200:
            raise UserError("The node is starting or stopping.", "See the output of `fissile start`.")
    return "All are ready"


def _router(api: Api) -> str:
    with open_own_path(api, "GET", "/readyz") as reply:
        if reply.status != 200:
            raise api.error_in(reply.status, reply.read())
    return "It is ready"


def _database(api: Api, namespace: str) -> str:
    try:
        list(RouterApi(api, namespace).invocations(1))
    except Refused as refused:
        if refused.status != 501:
            raise UserError(refused.message) from None
        return "It is turned off, so there are no async calls"
    return "It answers"
