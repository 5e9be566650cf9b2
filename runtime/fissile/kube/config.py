"""The async client's connection settings: the API server's URL, TLS and credentials, in a pod or from a kubeconfig."""

import asyncio
import os
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fissile.base.errors import UserError
from fissile.http import proxies
from fissile.kube import kubeconfig
from fissile.kube.kubeconfig import SERVICE_ACCOUNT_DIR

REFRESH_SECONDS = 60


class Credential:
    """An Authorization header that rotates. `read` may block, and is asked again each minute and after a 401."""

    def __init__(self, read: Callable[[], str]) -> None:
        self._read = read
        self._header = read()
        self._read_at = time.monotonic()

    async def header(self, *, rejected: bool = False) -> str:
        if rejected or time.monotonic() - self._read_at > REFRESH_SECONDS:
            self._read_at = time.monotonic()
            try:
                self._header = await asyncio.to_thread(self._read) or self._header
            except (OSError, UserError):
                return self._header  # the last one may well be good still, and the server will say if not
        return self._header


@dataclass(frozen=True)
class ClusterConfig:
    url: str
    credential: Credential | None = None
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    proxy: str | None = None


def in_cluster(folder: Path = SERVICE_ACCOUNT_DIR) -> ClusterConfig:
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise UserError(
            "KUBERNETES_SERVICE_HOST is not set, so this is not a pod.", "Outside a cluster, use a kubeconfig."
        )
    return _config(kubeconfig.of_this_pod(host, folder))


def from_kubeconfig(context: str | None = None, path: Path | str | None = None) -> ClusterConfig:
    found = kubeconfig.from_files(str(path or kubeconfig.default_paths()), context)
    if proxy := found.proxy or (proxies.proxy_for(found.url) if found.url.startswith("https:") else None):
        proxies.parse(proxy)  # aiohttp's complaint would hold its password
    return _config(found._replace(proxy=proxy))


def _config(found: kubeconfig.Cluster) -> ClusterConfig:
    credential = Credential(lambda: found.authorization() or "")
    return ClusterConfig(found.url, credential, found.tls, found.server_name, found.proxy)
