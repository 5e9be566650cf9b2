"""Where an API server is and how to prove ourselves to it."""

import asyncio
import os
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fissile.model.errors import UserError

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REFRESH_SECONDS = 60


class Credential:
    """An Authorization header that rotates. `read` may block, and is asked again each minute and after a 401."""

    def __init__(self, read: Callable[[], str]) -> None:
        self._read = read
        self._header = read()
        self._read_at = time.monotonic()

    async def header(self, *, refused: bool = False) -> str:
        if refused or time.monotonic() - self._read_at > REFRESH_SECONDS:
            self._read_at = time.monotonic()
            try:
                self._header = await asyncio.to_thread(self._read) or self._header
            except OSError:
                return self._header  # the last one may well be good still, and the server will say if not
        return self._header


@dataclass(frozen=True)
class Access:
    url: str
    credential: Credential | None = None
    tls: ssl.SSLContext | None = None
    server_name: str | None = None
    proxy: str | None = None


def in_cluster(folder: Path = SERVICE_ACCOUNT_DIR) -> Access:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise UserError(
            "KUBERNETES_SERVICE_HOST is not set, so this is not a pod. Outside a cluster, use a kubeconfig."
        )
    try:
        return Access(
            f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
            Credential(lambda: f"Bearer {(folder / 'token').read_text().strip()}"),
            ssl.create_default_context(cafile=folder / "ca.crt"),
        )
    except OSError as error:
        raise UserError(
            f"Cannot read the service account in {folder}: {error}. Set automountServiceAccountToken on the pod."
        ) from None


def from_kubeconfig(context: str | None = None, path: Path | str | None = None) -> Access:
    # The official package knows every sort of kubeconfig, and is too large for a pod to import.
    from kubernetes import client, config

    found = client.Configuration()
    files = str(path or os.environ.get("KUBECONFIG") or "~/.kube/config")
    try:
        config.load_kube_config(files, context, client_configuration=found, persist_config=False)
        tls = ssl.create_default_context(cafile=found.ssl_ca_cert)
        # Python 3.13's strict checks refuse the authorities that some clusters make, and kubectl accepts.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if found.cert_file:
            tls.load_cert_chain(found.cert_file, found.key_file)
    except Exception as error:  # the package lets through whatever a malformed file causes
        reason = " ".join(str(error).split()).rstrip(".")
        raise UserError(f"Cannot use the kubeconfig {files}: {reason}. Check KUBECONFIG and the context.") from None
    if not found.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    credential = Credential(lambda: found.auth_settings().get("BearerToken", {}).get("value") or "")
    return Access(found.host, credential, tls, found.tls_server_name, found.proxy)
