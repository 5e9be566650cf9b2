"""KubernetesWatchTrigger: calls a function when a Kubernetes object changes."""

from typing import Annotated

from msgspec import Meta, field

from fissile.model.resources.delivery import VALID_MODE, VALID_RETRIES, Skipped, target_error
from fissile.model.resources.references import (
    FUNCTION_COLUMN,
    NAMES_A_FUNCTION,
    NAMES_ONE_QUALIFIER,
    called_functions,
    foreign_namespace,
)
from fissile.model.schema.fields import FunctionRef, Label, Resource, Status, Value
from fissile.model.schema.kind import READY_COLUMNS, Kind, PrinterColumn, readiness
from fissile.model.schema.objectmeta import label_violations
from fissile.model.schema.rules import AdmissionRule, SchemaRule

WATCHED_TYPES = ("POD", "SERVICE", "REPLICATIONCONTROLLER", "JOB")


class KubernetesWatchTriggerSpec(Value, frozen=True, kw_only=True):
    namespace: Label  # The namespace to watch, which is the trigger's own.
    type: str  # pod, service, replicationcontroller or job, in any case.
    function_ref: FunctionRef = field(name="functionref")  # The function to call.
    # Only objects that have these labels.
    label_selector: dict[str, str] = field(default_factory=dict, name="labelselector")


class KubernetesWatchTriggerStatus(Status, frozen=True, kw_only=True):
    checkpoint: Annotated[str, Meta(description="What the function has been told so far, compressed.")] = ""
    skipped: Skipped = Skipped()  # The events that were not delivered.


class KubernetesWatchTrigger(Resource, frozen=True, kw_only=True):
    spec: KubernetesWatchTriggerSpec
    status: KubernetesWatchTriggerStatus = KubernetesWatchTriggerStatus()


WATCH_TRIGGER = Kind(
    "fission.io/v1",
    "KubernetesWatchTrigger",
    "kuberneteswatchtriggers",
    KubernetesWatchTrigger,
    rules=(
        NAMES_A_FUNCTION,
        NAMES_ONE_QUALIFIER,
        SchemaRule(
            "spec.type",
            "is not supported: use pod, service, replicationcontroller or job",
            f"self.upperAscii() in {list(WATCHED_TYPES)}",
            lambda type_: type_.isascii() and type_.upper() in WATCHED_TYPES,
        ),
        AdmissionRule(
            "It watches its own namespace.",
            lambda trigger: foreign_namespace(trigger, "spec.namespace", trigger.spec.namespace),
        ),
        AdmissionRule(
            "`labelselector` holds valid labels.",
            lambda trigger: label_violations(trigger.spec.label_selector, "spec.labelselector"),
        ),
        VALID_RETRIES,
        VALID_MODE,
    ),
    check=lambda one: target_error(one.spec.function_ref),
    references=called_functions,
    trigger_source=lambda one: one.spec.type,
    apply_order=50,
    spec_file_prefix="kubewatch",
    printer_columns=(PrinterColumn("Watches", ".spec.type"), FUNCTION_COLUMN, *READY_COLUMNS),
    columns={
        "TYPE": lambda one: one.spec.type,
        "SELECTOR": lambda one: ",".join(f"{key}={value}" for key, value in one.spec.label_selector.items()),
        "FUNCTION": lambda one: one.spec.function_ref.target,
        "READY": readiness,
        "LAST": lambda one: found.reason if (found := one.status.condition("Delivered")) else "",
        "SKIPPED": lambda one: str(one.status.skipped.total),
    },
)
