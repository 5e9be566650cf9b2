"""KubernetesWatchTrigger: calls a function when a Kubernetes object changes."""

from msgspec import field

from fissile.model.resources.fields import FunctionRef, Label, Resource, Status, Value


class KubernetesWatchTriggerSpec(Value, frozen=True, kw_only=True):
    namespace: Label
    type: str
    function_ref: FunctionRef = field(name="functionref")
    label_selector: dict[str, str] = field(default_factory=dict, name="labelselector")


class KubernetesWatchTrigger(Resource, frozen=True, kw_only=True):
    spec: KubernetesWatchTriggerSpec
    status: Status = Status()
