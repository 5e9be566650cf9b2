"""The log collector. It reads the nodes' log folders as root, so it has its own namespace and no master key."""

from typing import Annotated

import pulumi
from msgspec import Meta
from msgspec.structs import replace

from fissile.images import catalog, lock, platforms
from fissile.model.schema.fields import Json
from fissile.settings.logs import LOGGER, LoggerSettings
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import access, network, secrets, tenancy, workloads
from fissile_pulumi.manifests.meta import SKIP_AWAIT
from fissile_pulumi.manifests.role import ConfiguredRole, Mount
from fissile_pulumi.objects import Component
from fissile_pulumi.parts.influxdb import InfluxDb, credential_variables
from fissile_pulumi.providers import cluster_of
from fissile_pulumi.settings.foundation import Images
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Name, Section, derived
from fissile_pulumi.settings.workload import Resources, Rollout, WorkloadArgs
from fissile_pulumi.steps.daemon_check import DaemonCheck
from fissile_pulumi.steps.namespace import declare_namespace
from fissile_pulumi.steps.pull_secrets import copy_pull_secrets

NAME = LOGGER.name
ACCOUNT = access.account_name(NAME)
Folder = Annotated[str, Meta(pattern=r"^(/[\w.-]+)+\Z", description="an absolute path")]
# The labels of nodes that have no host to read: Fargate's, and a virtual kubelet's, as on AKS.
_HOSTLESS = {"eks.amazonaws.com/compute-type": "fargate", "type": "virtual-kubelet"}
# Pulumi would wait for the pod on every node, to start and to stop.
_NO_WAITING = {**SKIP_AWAIT, "pulumi.com/deletionPropagationPolicy": "background"}


class LoggerArgs(Section, frozen=True, kw_only=True):
    namespace: Name | None = None  # the collectors' own namespace. If unset, the install's with `-logs` after it
    create_namespace: bool = True  # create it. Set false for one that exists, which must allow host paths and root
    # The nodes' folders to mount read-only. They must hold /var/log/containers and what its links lead to.
    log_folders: tuple[Folder, ...] = ("/var/log/containers", "/var/log/pods")
    state_folder: Folder = "/var/lib/fissile/logger"  # a folder on each node for the offsets and the buffer
    tolerations: list[Json] | None = None  # Kubernetes Tolerations; unset, it tolerates every taint
    resources: Resources = Resources()
    options: Annotated[LoggerSettings, derived("links_folder", "state_folder")] = LoggerSettings()

    def namespace_beside(self, install: str) -> str:
        return self.namespace or f"{install[:58]}-logs"


class Logger(Component):
    """The log collector: a DaemonSet in a namespace of its own."""

    account: str  # its service account as `namespace/name`, for `Install.accounts`

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        influxdb: InfluxDb,
        args: LoggerArgs | None = None,
        *,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """:param influxdb: The database to write to."""
        args, install = checked(args or LoggerArgs()), foundation.args
        super().__init__("Logger", name, opts, after=[foundation])
        namespace = args.namespace_beside(install.namespace)
        self.account = f"{namespace}/{ACCOUNT}"
        manifest = tenancy.namespace(namespace, "privileged", {"istio-injection": "enabled"} if install.istio else {})
        home = declare_namespace(
            self, manifest, create=args.create_namespace, delete_user_data=install.delete_user_data
        )
        first: list[pulumi.Resource] = [home.owner]
        first += copy_pull_secrets(self, install.images.pull_secrets, install.namespace, namespace, first)

        state = {"hostPath": {"path": args.state_folder, "type": "DirectoryOrCreate"}}
        role = ConfiguredRole(
            LOGGER,
            settings=[install.common(), args.options, influxdb.database],
            variables=credential_variables(NAME, influxdb.writer),
            mounts=[
                Mount("state", args.options.state_folder, state, writable=True),
                *(Mount(f"logs-{at}", path, {"hostPath": {"path": path}}) for at, path in enumerate(args.log_folders)),
            ],
            restart_on={"login": foundation.fingerprint(influxdb.writer)},
        )
        tolerations = [{"operator": "Exists"}] if args.tolerations is None else args.tolerations
        pods = replace(install.pods, node_selector={}, tolerations=tolerations, spec={})
        apart = replace(install, namespace=namespace, pods=pods)
        needs = [
            access.service_account(namespace, ACCOUNT),
            access.role(install.namespace, ACCOUNT, access.install_rules([LOGGER])),
            access.binding(install.namespace, ACCOUNT, "Role", ACCOUNT, [access.account_subject(namespace, ACCOUNT)]),
            access.role(None, ACCOUNT, LOGGER.served_rules),
        ]
        if influxdb.writer:
            needs.append(secrets.secret(namespace, NAME, influxdb.writer))
        if install.all_namespaces:
            needs.append(access.serving_binding(None, install.namespace, self.account))
        if install.network_policy.enabled:
            needs.append(network.workload_policy(apart, [role]))
        root = {"runAsUser": 0, "runAsGroup": 0, "seccompProfile": {"type": "RuntimeDefault"}}
        workload_args = WorkloadArgs(
            resources=args.resources,
            # Two on a node would share the state folder, and nodes that are down would use up a smaller share.
            rollout=Rollout(max_surge=0, max_unavailable="100%"),
            pod_spec={"securityContext": root, "affinity": _where_it_can_run(install.images)},
        )
        daemons = workloads.workload(apart, workload_args, [role], on_every_node=True)
        daemons["metadata"]["annotations"] = daemons["metadata"]["annotations"] | _NO_WAITING
        made = self.add(daemons, self.add_all(needs, first))
        if install.checks:
            DaemonCheck(name, cluster_of(self), made, self.child())
        self.register_outputs({"namespace": namespace})


def _where_it_can_run(images: Images) -> Json:
    terms = [{"key": platforms.OS_LABEL, "operator": "In", "values": ["linux"]}]
    terms += [{"key": key, "operator": "NotIn", "values": [value]} for key, value in _HOSTLESS.items()]
    if catalog.PLATFORM not in images.overrides and (pin := lock.pin(images.repository, catalog.PLATFORM)):
        built_for = sorted(set(map(platforms.architecture, pin.digests)))
        terms.append({"key": platforms.ARCHITECTURE_LABEL, "operator": "In", "values": built_for})
    required = {"nodeSelectorTerms": [{"matchExpressions": terms}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
