"""KubernetesWatchTrigger: calls a function when a Kubernetes object changes."""

from typing import Annotated

from msgspec import Meta, field

from fissile.model.resources.delivery import Skipped, retry_violations
from fissile.model.schema.fields import FunctionRef, Label, Resource, Status, Value
from fissile.model.schema.objectmeta import label_violations
from fissile.model.schema.references import NAMES_A_FUNCTION, foreign_namespace
from fissile.model.schema.rules import AdmissionRule, Rule, SchemaRule

WATCHED_TYPES = ("POD", "SERVICE", "REPLICATIONCONTROLLER", "JOB")


class KubernetesWatchTriggerSpec(Value, frozen=True, kw_only=True):
    namespace: Label
    type: str
    function_ref: FunctionRef = field(name="functionref")
    label_selector: dict[str, str] = field(default_factory=dict, name="labelselector")


class KubernetesWatchTriggerStatus(Status, frozen=True, kw_only=True):
    checkpoint: Annotated[str, Meta(description="What the function has been told so far, compressed.")] = ""
    skipped: Skipped = Skipped()


class KubernetesWatchTrigger(Resource, frozen=True, kw_only=True):
    spec: KubernetesWatchTriggerSpec
    status: KubernetesWatchTriggerStatus = KubernetesWatchTriggerStatus()


RULES: tuple[Rule, ...] = (
    NAMES_A_FUNCTION,
    SchemaRule(
        "spec.type",
        "is not supported: use pod, service, replicationcontroller or job",
        f"self.upperAscii() in {list(WATCHED_TYPES)}",
        lambda type_: type_.isascii() and type_.upper() in WATCHED_TYPES,
    ),
    AdmissionRule(lambda trigger: foreign_namespace(trigger, "spec.namespace", trigger.spec.namespace)),
    AdmissionRule(lambda trigger: label_violations(trigger.spec.label_selector, "spec.labelselector")),
    AdmissionRule(retry_violations),
)
