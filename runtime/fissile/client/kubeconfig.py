"""A cluster as a Target. The official package reads the kubeconfig, for its many ways to log in."""

import os
import ssl
from pathlib import Path
from typing import Any

from fissile.client.target import NoTarget, Target
from fissile.client.transport import Tls, Transport
from fissile.model.errors import UserError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def cluster(kubeconfig: str | None = None, context: str | None = None) -> Target:
    """`kubeconfig` is a path or the text itself, as Pulumi's provider takes it. None means the user's own."""
    # No path has a line break or starts like JSON.
    text = kubeconfig if kubeconfig and ("\n" in kubeconfig or kubeconfig.lstrip().startswith("{")) else None
    paths = "" if text else kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    found = text or any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep) if path)
    if not found and (kubeconfig or context or not os.environ.get("KUBERNETES_SERVICE_HOST")):
        if kubeconfig or context:
            raise UserError(f"There is no kubeconfig at {paths}. Set KUBECONFIG to your cluster's.")
        raise NoTarget(
            f"No node is running and there is no kubeconfig at {paths}. "
            "Run `fissile start`, or set FISSILE_URL and FISSILE_TOKEN, or KUBECONFIG."
        )

    import yaml
    from kubernetes.client.configuration import Configuration
    from kubernetes.config import ConfigException, load_incluster_config

    settings = Configuration()
    settings.proxy = None  # only the kubeconfig's own: the transport reads the variables
    try:
        if not found:
            load_incluster_config(settings)
            return _target(settings, "the cluster that this pod runs in", _POD_NAMESPACE.read_text().strip())
        loader = _loader(text, paths, context)
        loader.load_and_set(settings)
        current = loader.current_context
        return _target(settings, f"kube context {current['name']}", current["context"].get("namespace") or "default")
    except (ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, LookupError, AttributeError) as error:
        # The package checks little, so a file of the wrong shape fails in any of these ways.
        # A YAML error would quote the text, credentials and all.
        cause = "it is not YAML" if isinstance(error, yaml.YAMLError) else " ".join(str(error).split())
        raise UserError(f"Cannot use the kubeconfig {paths or 'text'}: {cause}. Correct it, or name another.") from None


def _loader(text: str | None, paths: str, context: str | None) -> Any:
    import yaml
    from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

    if text:
        config = yaml.safe_load(text)
        files, save = [config], None
    else:
        merger = KubeConfigMerger(paths)
        config, files, save = merger.config, list(merger.config_files.values()), merger.save_changes
    contexts = [entry["name"] for file in files for entry in file.get("contexts") or []]
    # The first file that names one decides, as for kubectl. The package would take the last.
    context = context or next(filter(None, (file.get("current-context") for file in files)), None)
    if context not in contexts:
        problem = f"There is no kube context {context!r}" if context else "No kube context is current"
        raise UserError(f"{problem}. Run `fissile start`, or pass --kube-context with one of: {', '.join(contexts)}.")
    return KubeConfigLoader(config, active_context=context, config_base_path=None, config_persister=save)


def _target(settings: Any, name: str, namespace: str) -> Target:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 turned this on, and many clusters' own authorities do not pass it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    description = f"{name} ({settings.host})"
    fix = "Check that the cluster is up, or choose another with --kube-context, or run `fissile start`."
    transport = Transport(
        settings.host, description, fix, tls=Tls(context, settings.tls_server_name), proxy=settings.proxy
    )

    def authorization() -> str | None:
        return next((login["value"] for login in settings.auth_settings().values()), None)

    return Target(description, transport, authorization, "Log in to the cluster again.", True, namespace)
