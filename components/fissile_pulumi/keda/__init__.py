"""KEDA, which scales workloads on queues and other outside measures, and typed resources for it."""

from fissile_pulumi.keda.args import KedaArgs
from fissile_pulumi.keda.component import Keda
from fissile_pulumi.keda.resources import (
    ScaledObject,
    ScaledObjectArgs,
    SecretParameter,
    Trigger,
    TriggerAuthentication,
    TriggerAuthenticationArgs,
)

__all__ = [
    "Keda",
    "KedaArgs",
    "ScaledObject",
    "ScaledObjectArgs",
    "SecretParameter",
    "Trigger",
    "TriggerAuthentication",
    "TriggerAuthenticationArgs",
]
