"""The settings of the platform's own pods: what all share, and what each service sets for itself."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from fissile.base.units import parse_quantity
from fissile.model.schema.fields import Json
from fissile_pulumi.settings.values import (
    Conflicts,
    Count,
    ObjectName,
    Percentage,
    Quantity,
    Replicas,
    Section,
    Text,
)

_OWN_POD_FIELDS = ("containers", "volumes", "serviceAccountName", "automountServiceAccountToken")


class Pods(Section, frozen=True, kw_only=True):
    labels: dict[str, Text] = {}  # labels for each of the platform's pods
    annotations: dict[str, Text] = {}  # annotations for each of the platform's pods
    node_selector: dict[str, Text] = {}  # labels that a node must have
    tolerations: list[Json] = []  # Kubernetes Tolerations
    priority_class_name: ObjectName | None = None  # an existing PriorityClass
    # The user and group to run as. `assigned` leaves them to the cluster, as OpenShift wants.
    user: Annotated[int, Meta(ge=1)] | Literal["assigned"] = 10001
    termination_message_path: str = "/dev/termination-log"  # as in a Kubernetes Container
    # As in a Kubernetes Container.
    termination_message_policy: Literal["File", "FallbackToLogsOnError"] = "FallbackToLogsOnError"
    spec: Json = {}  # further PodSpec fields; each replaces ours, as does each kind of `affinity`

    def conflicts(self) -> Conflicts:
        yield from _own_fields("spec", self.spec)


class Resources(Section, frozen=True, kw_only=True):
    requests: dict[str, Quantity] = {}  # merged over cpu 50m and memory 96Mi
    limits: dict[str, Quantity] = {}  # merged over memory 512Mi

    def resolved(self) -> Json:
        return {
            "requests": {"cpu": "50m", "memory": "96Mi"} | self.requests,
            "limits": {"memory": "512Mi"} | self.limits,
        }

    def conflicts(self) -> Conflicts:
        requests, limits = self.resolved()["requests"], self.resolved()["limits"]
        for name in sorted(requests.keys() & limits.keys()):
            if parse_quantity(requests[name]) > parse_quantity(limits[name]):
                yield f"limits.{name}", f"is {limits[name]}, below the request of {requests[name]}; raise it"


class Autoscaling(Section, frozen=True, kw_only=True):
    min_replicas: Replicas = 2  # the fewest pods
    max_replicas: Replicas = 10  # the most pods
    cpu_percent: Annotated[int, Meta(ge=1)] = 70  # the target, as a share of the CPU request
    memory_percent: Annotated[int, Meta(ge=1)] | None = None  # a second target, as a share of the memory request
    behavior: Json = {}  # as in a HorizontalPodAutoscaler

    def conflicts(self) -> Conflicts:
        if self.min_replicas > self.max_replicas:
            yield "minReplicas", f"is {self.min_replicas}, above maxReplicas; allowed are 1 to {self.max_replicas}"


class Rollout(Section, frozen=True, kw_only=True):
    max_surge: Count | Percentage = 1  # how many extra pods there may be during an update
    max_unavailable: Count | Percentage = 0  # how many pods may be missing during an update

    def conflicts(self) -> Conflicts:
        if self.max_surge in (0, "0%") and self.max_unavailable in (0, "0%"):
            yield "maxUnavailable", "and maxSurge are both 0, so no update could start; raise one"


class WorkloadArgs(Section, frozen=True, kw_only=True):
    """Every service has these. They are about its pods, so they apply where it has pods of its own."""

    can_be_hosted: ClassVar[bool] = True  # whether the compact layout runs it in the router's pods

    replicas: Replicas | None = None  # how many pods. If unset, one
    autoscaling: Autoscaling | None = None  # a HorizontalPodAutoscaler, which needs a metrics server
    resources: Resources = Resources()
    rollout: Rollout = Rollout()
    # The disruption budget: how many pods a drain may take at once. A lone pod has no budget.
    max_disrupted: Replicas | Percentage = 1
    # Whether several pods go to different nodes. Different zones are preferred unless this is `none`.
    spread: Literal["preferred", "required", "none"] = "preferred"
    # How long a stopping pod has. Unset, it is what the service needs to finish its calls.
    termination_grace_seconds: Annotated[int, Meta(ge=1)] | None = None
    service_account_annotations: dict[str, Text] = {}  # annotations of its account, for workload identity
    pod_spec: Json = {}  # like `pods.spec`, for this service alone

    @property
    def several(self) -> bool:
        return (self.autoscaling.max_replicas if self.autoscaling else self.replicas or 1) > 1

    def about_pods(self) -> list[str]:
        """The keys of this base class that are not at their defaults."""
        plain = WorkloadArgs()
        names = zip(plain.__struct_fields__, plain.__struct_encode_fields__, strict=True)
        return [key for name, key in names if getattr(self, name) != getattr(plain, name)]

    def conflicts(self) -> Conflicts:
        if self.replicas and self.autoscaling:
            yield "replicas", "cannot be set beside autoscaling; remove it and set autoscaling.minReplicas"
        yield from _own_fields("podSpec", self.pod_spec)


def _own_fields(key: str, spec: Json) -> Conflicts:
    for name in _OWN_POD_FIELDS:
        if name in spec:
            yield f"{key}.{name}", "would replace what the service runs on; remove it"
