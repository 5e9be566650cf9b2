"""The registry of kinds: the platform's own, and those of Kubernetes that it reads or writes.

A custom kind is declared in its module in `resources/`, and importing it here registers it.
"""

from typing import Any

from fissile.model.resources.core import CONFIG_MAP as CONFIG_MAP
from fissile.model.resources.core import SECRET as SECRET
from fissile.model.resources.core import Generic
from fissile.model.schema.kind import FISSION_GROUP
from fissile.model.schema.kind import Kind as Kind

# Manifests list the kinds in this order, so add a new one at the end.
# isort: off
from fissile.model.resources.environment import ENVIRONMENT as ENVIRONMENT
from fissile.model.resources.package import PACKAGE as PACKAGE
from fissile.model.resources.function import FUNCTION as FUNCTION
from fissile.model.resources.httptrigger import HTTP_TRIGGER as HTTP_TRIGGER
from fissile.model.resources.timetrigger import TIME_TRIGGER as TIME_TRIGGER
from fissile.model.resources.queuetrigger import QUEUE_TRIGGER as QUEUE_TRIGGER
from fissile.model.resources.watchtrigger import WATCH_TRIGGER as WATCH_TRIGGER
from fissile.model.resources.canary import CANARY as CANARY
from fissile.model.resources.revision import REVISION as REVISION
from fissile.model.resources.version import FUNCTION_VERSION as FUNCTION_VERSION
from fissile.model.resources.alias import FUNCTION_ALIAS as FUNCTION_ALIAS
from fissile.model.resources.apikey import API_KEY as API_KEY
# isort: on

LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", Generic)
POD = Kind("v1", "Pod", "pods", Generic)
SERVICE = Kind("v1", "Service", "services", Generic)
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments", Generic)
AUTOSCALER = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", Generic)
INGRESS = Kind("networking.k8s.io/v1", "Ingress", "ingresses", Generic)
NETWORK_POLICY = Kind("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", Generic)
CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims", Generic)
QUOTA = Kind("v1", "ResourceQuota", "resourcequotas", Generic)
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges", Generic)
NODE = Kind("v1", "Node", "nodes", Generic)
SCALED_OBJECT = Kind("keda.sh/v1alpha1", "ScaledObject", "scaledobjects", Generic)
TRIGGER_AUTHENTICATION = Kind("keda.sh/v1alpha1", "TriggerAuthentication", "triggerauthentications", Generic)

# Each has a CRD, and users may read it.
CUSTOM_KINDS: tuple[Kind[Any], ...] = tuple(
    value for value in globals().values() if isinstance(value, Kind) and value.is_custom
)
# Users may write these, and the webhook validates them.
USER_KINDS = tuple(kind for kind in CUSTOM_KINDS if kind.user_written)
# Fission has these too. Only for what concerns its CLI, or moving an install to or from it.
FISSION_KINDS = tuple(kind for kind in CUSTOM_KINDS if kind.group == FISSION_GROUP)
# Those of them that Fission v1.25 lacks.
LATER_FISSION_KINDS: tuple[Kind[Any], ...] = (FUNCTION_VERSION, FUNCTION_ALIAS)
TRIGGER_KINDS = tuple(kind for kind in CUSTOM_KINDS if kind.trigger_source)
# What the embedded node stores and serves.
EMBEDDED_KINDS: tuple[Kind[Any], ...] = (*CUSTOM_KINDS, SECRET, CONFIG_MAP, LEASE)
# What a spec folder may hold, in the order of creation. Each refers only to those before it.
SPEC_KINDS: tuple[Kind[Any], ...] = tuple(sorted((SECRET, CONFIG_MAP, *USER_KINDS), key=lambda kind: kind.apply_order))
