"""How an install gets KEDA. The rest of that component's arguments come from the install's own."""

from typing import Literal

from fissile_pulumi.settings.foundation import Reference
from fissile_pulumi.settings.values import Name, Quantity, Replicas, Section, Text


class KedaSettings(Section, frozen=True, kw_only=True):
    mode: Literal["install", "existing", "off"] = "off"  # `existing` uses the cluster's own
    namespace: Name = "keda"  # made for it
    create_namespace: bool = True  # false for one that exists
    watch_namespaces: list[Name] = []  # where it may scale and read Secrets, besides the served ones. They must exist
    scaled_jobs: bool = False  # lets it run ScaledJobs, and so any pod, in all of those
    replicas: Replicas = 1  # of its operator and of its metrics adapter
    operator_image: Reference | None = None  # a whole reference, which wins over `images.mirror`
    adapter_image: Reference | None = None  # the same for the metrics adapter
    resources: dict[Literal["requests", "limits"], dict[str, Quantity]] = {}  # of each, in place of its own
    service_account_annotations: dict[str, Text] = {}  # for workload identity
    cluster_domain: str = "cluster.local"  # the cluster's DNS suffix
