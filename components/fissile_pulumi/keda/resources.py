"""KEDA's resources, typed. Fields that are left unset take KEDA's defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pulumi
from pulumi import Input, Output

from fissile_pulumi.keda.crds import DEFAULT_MAX_REPLICAS, GROUP, VERSION
from fissile_pulumi.manifests.meta import present
from fissile_pulumi.objects import KubernetesObject
from fissile_pulumi.settings.parse import SettingsError

# KEDA puts "keda-hpa-" before the name to make a label's value.
_LONGEST_NAME = 54
_READY_WITHIN_SECONDS = 120


@dataclass(frozen=True)
class SecretParameter:
    parameter: Input[str]  # what the scaler calls it, such as `password`
    secret: Input[str]  # the Secret's name
    key: Input[str]  # the key in it


@dataclass(frozen=True)
class TriggerAuthenticationArgs:
    namespace: Input[str]  # where it is made
    secrets: Sequence[SecretParameter] = ()  # parameters that come from Secrets
    pod_identity: Literal["aws", "azure-workload", "gcp"] | None = None  # use the operator's cloud identity

    def __post_init__(self) -> None:
        if not self.secrets and not self.pod_identity:
            raise SettingsError("a TriggerAuthentication needs secrets or a pod_identity")


class TriggerAuthentication(pulumi.ComponentResource):
    """Credentials for a scaler."""

    name: Output[str]  # its name in the cluster

    def __init__(self, name: str, args: TriggerAuthenticationArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("fissile:keda:TriggerAuthentication", name, None, opts)
        secrets = [{"parameter": item.parameter, "name": item.secret, "key": item.key} for item in args.secrets]
        spec = present(secretTargetRef=secrets, podIdentity=args.pod_identity and {"provider": args.pod_identity})
        self.name = _declare(self, "TriggerAuthentication", {"name": name, "namespace": args.namespace}, spec)
        self.register_outputs({"name": self.name})


@dataclass(frozen=True)
class Trigger:
    type: Input[str]  # a KEDA scaler, such as `redis` or `kafka`
    metadata: Mapping[str, Input[str]]  # the scaler's settings. Every value is a string
    authentication: TriggerAuthentication | None = None  # the scaler's credentials
    # How the HorizontalPodAutoscaler reads the metric.
    metric_type: Literal["AverageValue", "Value", "Utilization"] | None = None

    def __post_init__(self) -> None:
        for key, value in self.metadata.items():
            if isinstance(value, int | float):
                raise SettingsError(f"the trigger's metadata {key!r} must be a string; put {value} in quotes")


@dataclass(frozen=True)
class ScaledObjectArgs:
    namespace: Input[str]  # where it is made, which is where the workload is
    # The workload's name. Leave `replicas` out of the workload, or Pulumi and KEDA will fight over it.
    target: Input[str]
    triggers: Sequence[Trigger]  # what to scale on
    target_kind: Literal["Deployment", "StatefulSet"] = "Deployment"  # the workload's kind
    min_replicas: int = 0  # the fewest pods
    max_replicas: int = DEFAULT_MAX_REPLICAS  # the most pods
    polling_seconds: int | None = None  # how often KEDA checks the triggers
    cooldown_seconds: int | None = None  # how long the triggers must be idle before the workload goes to zero

    def __post_init__(self) -> None:
        if not self.triggers:
            raise SettingsError("a ScaledObject needs at least one trigger")
        if not 0 <= self.min_replicas <= self.max_replicas or self.max_replicas < 1:
            raise SettingsError(
                "a ScaledObject needs min_replicas from 0 to max_replicas, and max_replicas of 1 or more, "
                f"not {self.min_replicas} and {self.max_replicas}"
            )


class ScaledObject(pulumi.ComponentResource):
    """Scales a workload on its triggers. `up` waits until KEDA has accepted it."""

    name: Output[str]  # its name in the cluster

    def __init__(self, name: str, args: ScaledObjectArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        if len(name) > _LONGEST_NAME:
            raise SettingsError(f"a ScaledObject's name may have {_LONGEST_NAME} characters; shorten {name!r}")
        super().__init__("fissile:keda:ScaledObject", name, None, opts)
        spec = present(
            scaleTargetRef={"apiVersion": "apps/v1", "kind": args.target_kind, "name": args.target},
            minReplicaCount=args.min_replicas,
            maxReplicaCount=args.max_replicas,
            pollingInterval=args.polling_seconds,
            cooldownPeriod=args.cooldown_seconds,
            triggers=[_trigger(trigger) for trigger in args.triggers],
        )
        waiting = {"pulumi.com/waitFor": "condition=Ready", "pulumi.com/timeoutSeconds": str(_READY_WITHIN_SECONDS)}
        metadata = {"name": name, "namespace": args.namespace, "annotations": waiting}
        self.name = _declare(self, "ScaledObject", metadata, spec)
        self.register_outputs({"name": self.name})


def _trigger(trigger: Trigger) -> dict[str, Any]:
    return {"type": trigger.type, "metadata": dict(trigger.metadata)} | present(
        metricType=trigger.metric_type,
        authenticationRef=trigger.authentication and {"name": trigger.authentication.name},
    )


def _declare(parent: pulumi.Resource, kind: str, metadata: dict[str, Any], spec: dict[str, Any]) -> Output[str]:
    name: str = metadata["name"]
    manifest = {"apiVersion": f"{GROUP}/{VERSION}", "kind": kind, "metadata": metadata, "spec": spec}
    resource = KubernetesObject(name, manifest, pulumi.ResourceOptions(parent=parent))
    return resource.urn.apply(lambda _: name)
