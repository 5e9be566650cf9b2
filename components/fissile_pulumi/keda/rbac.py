"""KEDA's accounts and permissions. It may scale Deployments and StatefulSets, in the watched namespaces."""

from fissile.model.schema.fields import Json
from fissile.settings.role import READ, WRITE, allow
from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.keda.crds import EVENTS_GROUP, GROUP
from fissile_pulumi.keda.workloads import ADAPTER, API_SERVICE, CERTIFICATES, LEASE, OPERATOR
from fissile_pulumi.manifests.access import account_subject, binding, role, service_account

WATCHER = f"{OPERATOR}-watched"

_CHANGE = "patch update"
_API_SERVICES = "apiservices.apiregistration.k8s.io"


def accounts_and_roles(args: KedaArgs) -> list[Json]:
    return [
        service_account(args.namespace, OPERATOR, dict(args.service_account_annotations)),
        service_account(args.namespace, ADAPTER),
        role(args.namespace, OPERATOR, _at_home()),
        role(None, OPERATOR, _cluster_wide()),
        role(None, WATCHER, _where_watched(args)),
    ]


def bindings(args: KedaArgs) -> list[Json]:
    """All but those of `watch_binding`."""
    operator, adapter = [account_subject(args.namespace, OPERATOR)], [account_subject(args.namespace, ADAPTER)]
    return [
        binding(args.namespace, OPERATOR, "Role", OPERATOR, operator),
        binding(None, OPERATOR, "ClusterRole", OPERATOR, operator),
        binding(None, "keda-system-auth-delegator", "ClusterRole", "system:auth-delegator", adapter),
        binding("kube-system", "keda-auth-reader", "Role", "extension-apiserver-authentication-reader", adapter),
    ]


def watch_binding(args: KedaArgs, namespace: str | None) -> Json:
    """Lets the operator work in one namespace, or in all."""
    return binding(namespace, WATCHER, "ClusterRole", WATCHER, [account_subject(args.namespace, OPERATOR)])


def _at_home() -> list[Json]:
    return [
        *allow(READ, "secrets"),
        *allow(_CHANGE, "secrets", names=[CERTIFICATES]),
        *allow("get update", "leases.coordination.k8s.io", names=[LEASE]),
        *_events(),
    ]


def _cluster_wide() -> list[Json]:
    return [
        *allow(READ, _API_SERVICES),
        *allow(_CHANGE, _API_SERVICES, names=[API_SERVICE]),
        *_reconciling(f"clustertriggerauthentications.{GROUP}", f"clustercloudeventsources.{EVENTS_GROUP}"),
    ]


def _where_watched(args: KedaArgs) -> list[Json]:
    scaled_jobs = [f"scaledjobs.{GROUP}"]
    scalers = [*(scaled_jobs if args.scaled_jobs else []), f"scaledobjects.{GROUP}"]
    return [
        # It cannot start without watching ScaledJobs. As long as it cannot put its finalizer on one, it goes no
        # further: it would wait for ever on a cache of Jobs, and hold up the start of its other controllers.
        *allow(READ, *scaled_jobs),
        *allow(READ, "configmaps", "limitranges", "pods", "secrets", "serviceaccounts", "services"),
        *allow(READ, "endpointslices.discovery.k8s.io", "deployments.apps", "replicasets.apps", "statefulsets.apps"),
        *allow(f"get {_CHANGE}", "deployments.apps", "statefulsets.apps", sub="scale"),
        *allow(f"{READ} {WRITE}", "horizontalpodautoscalers.autoscaling"),
        *(allow(f"{READ} {WRITE}", "jobs.batch") if args.scaled_jobs else []),
        *_reconciling(*scalers, f"triggerauthentications.{GROUP}", f"cloudeventsources.{EVENTS_GROUP}"),
        *allow("update", *scalers, sub="finalizers"),
        *_events(),
    ]


def _reconciling(*resources: str) -> list[Json]:
    return allow(f"{READ} {_CHANGE}", *resources) + allow(f"get {_CHANGE}", *resources, sub="status")


def _events() -> list[Json]:
    return allow("create patch", "events", "events.events.k8s.io")
