"""The `keda` settings. The rest of that component's arguments come from the install's own."""

from typing import Literal

from fissile_pulumi.settings.foundation import Reference
from fissile_pulumi.settings.values import Name, Quantity, Replicas, Section, Text


class KedaSettings(Section, frozen=True, kw_only=True):
    # `install` installs KEDA, and `existing` uses the cluster's own.
    mode: Literal["install", "existing", "off"] = "off"
    namespace: Name = "keda"  # where KEDA is installed
    create_namespace: bool = True  # create that namespace. Set false for one that exists
    # Namespaces where it may scale and read Secrets, besides the served ones. They must exist.
    watch_namespaces: list[Name] = []
    scaled_jobs: bool = False  # let it run ScaledJobs, and so any pod, in the namespaces that it watches
    replicas: Replicas = 1  # replicas of its operator and of its metrics adapter
    operator_image: Reference | None = None  # the operator's whole image reference, which overrides `images.mirror`
    adapter_image: Reference | None = None  # the metrics adapter's whole image reference
    # Requests and limits of each of its containers.
    resources: dict[Literal["requests", "limits"], dict[str, Quantity]] = {}
    service_account_annotations: dict[str, Text] = {}  # annotations of the operator's account, for workload identity
    cluster_domain: str = "cluster.local"  # the cluster's DNS suffix
