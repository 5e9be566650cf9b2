"""KEDA, which scales workloads on queues and other outside measures, and typed resources for it."""

from fissile_pulumi.keda.args import KedaArgs as KedaArgs
from fissile_pulumi.keda.component import Keda as Keda
from fissile_pulumi.keda.resources import ScaledObject as ScaledObject
from fissile_pulumi.keda.resources import ScaledObjectArgs as ScaledObjectArgs
from fissile_pulumi.keda.resources import SecretParameter as SecretParameter
from fissile_pulumi.keda.resources import Trigger as Trigger
from fissile_pulumi.keda.resources import TriggerAuthentication as TriggerAuthentication
from fissile_pulumi.keda.resources import TriggerAuthenticationArgs as TriggerAuthenticationArgs
