"""The arguments of the `Keda` component."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from pulumi import Input

from fissile_pulumi.settings.parse import SettingsError

VERSION = "2.20.2"
REGISTRY = "ghcr.io"

Mode = Literal["install", "existing", "off"]
LogLevel = Literal["debug", "info", "error"]


@dataclass(frozen=True)
class KedaArgs:
    mode: Mode = "install"  # `existing` installs nothing, and stops the preview if the cluster has no KEDA
    namespace: str = "keda"  # where KEDA runs. It must exist
    # Where KEDA may scale and read Secrets, besides its own. They must exist. A change restarts the operator.
    watch_namespaces: Sequence[str] = ()
    mirror: str | None = None  # takes the place of ghcr.io in both images
    operator_image: Input[str] | None = None  # a whole reference, which wins over `mirror`
    adapter_image: Input[str] | None = None  # likewise, for the metrics adapter
    image_pull_secrets: Sequence[Input[str]] = ()  # names of Secrets in `namespace`
    # Of the operator and of the adapter. More than one are spread over nodes, with a disruption budget.
    replicas: int = 1
    log_level: LogLevel = "info"  # of the operator and the adapter
    resources: Mapping[str, Any] | None = None  # each container's requests and limits, as Kubernetes writes them
    node_selector: Mapping[str, Input[str]] = field(default_factory=dict)  # labels that their nodes must have
    tolerations: Sequence[Mapping[str, Any]] = ()  # their Kubernetes Tolerations
    priority_class_name: Input[str] | None = None  # their PriorityClass
    # On the operator's account, for a cloud's workload identity.
    service_account_annotations: Mapping[str, Input[str]] = field(default_factory=dict)
    cluster_domain: str = "cluster.local"  # the cluster's DNS suffix
    all_namespaces: bool = False  # it may scale, and read every Secret, in the whole cluster
    scaled_jobs: bool = False  # it may run ScaledJobs, and so any pod, where it watches
    network_policies: bool = True  # make NetworkPolicies for its pods
    # The namespaces that may read its metrics, which name every object that it scales.
    metrics_from: Sequence[str] = ("monitoring",)
    checks: bool = True  # the preview stops if KEDA would lose sight of something that it scales
    protect: bool = False  # Pulumi refuses to delete the CRDs, and all else of KEDA
    delete_user_data: bool = False  # a change may delete or strand the KEDA objects that others made
    # Objects with this label may be deleted all the same, as whatever made them makes them again.
    disposable_label: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in (("mode", get_args(Mode)), ("log_level", get_args(LogLevel))):
            if getattr(self, name) not in allowed:
                raise SettingsError(f"KEDA's {name} must be one of {', '.join(allowed)}, not {getattr(self, name)!r}")
        for name in ("watch_namespaces", "image_pull_secrets", "metrics_from"):
            if isinstance(getattr(self, name), str):
                raise SettingsError(f"KEDA's {name} must be a list of names, not one string")
        if self.replicas < 1:
            raise SettingsError(
                f"KEDA's replicas must be 1 or more, not {self.replicas}; to remove it, set mode to off"
            )
        if self.mirror and "://" in self.mirror:
            raise SettingsError(
                f"KEDA's mirror must be a host with an optional path and no scheme, not {self.mirror!r}"
            )

    @property
    def watched(self) -> tuple[str, ...]:
        """Empty for everywhere. KEDA's own namespace holds the Secrets of ClusterTriggerAuthentications."""
        return () if self.all_namespaces else tuple(sorted({self.namespace, *self.watch_namespaces}))

    def stock_image(self, name: str) -> str:
        return f"{(self.mirror or REGISTRY).rstrip('/')}/kedacore/{name}:{VERSION}"
