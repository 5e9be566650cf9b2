"""A cluster as a Target."""

import os

from fissile.client.target import NoTarget, Target
from fissile.http.blocking import Tls, Transport
from fissile.kube import kubeconfig as reader
from fissile.kube.kubeconfig_paths import default_paths, files_in


def cluster(kubeconfig: str | None = None, context: str | None = None) -> Target:
    """`kubeconfig` is a path or the text itself, as Pulumi's provider takes it. None means the user's own."""
    # No path has a line break or starts like JSON.
    if kubeconfig and ("\n" in kubeconfig or kubeconfig.lstrip().startswith("{")):
        return _target(reader.from_text(kubeconfig, context))
    paths = kubeconfig or default_paths()
    if kubeconfig or context or files_in(paths):
        return _target(reader.from_files(paths, context))
    if host := os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _target(reader.of_this_pod(host, reader.SERVICE_ACCOUNT_DIR), "the cluster that this pod runs in")
    raise NoTarget(
        f"No node is running and there is no kubeconfig at {paths}. "
        "Run `fissile start`, or set FISSILE_URL and FISSILE_TOKEN, or KUBECONFIG."
    )


def _target(found: reader.Cluster, name: str = "") -> Target:
    description = f"{name or f'kube context {found.context}'} ({found.url})"
    fix = "Check that the cluster is up, or choose another with --kube-context, or run `fissile start`."
    transport = Transport(found.url, description, fix, tls=Tls(found.tls, found.server_name), proxy=found.proxy)
    log_in = "Log in to the cluster again."
    return Target(description, transport, found.authorization, log_in, True, found.namespace, context=found.context)
