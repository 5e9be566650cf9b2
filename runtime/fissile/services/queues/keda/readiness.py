"""What KEDA's view of a ScaledObject means for its trigger. No I/O."""

from fissile.model.conditions import condition
from fissile.model.names import KEDA_FINALIZER
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Condition, Json
from fissile.services.queues.subscription import Subscription

# KEDA's conditions name no generation, so for this long after a write a complaint may be about what was there before.
SETTLING_SECONDS = 15
# The operator restarts when a namespace is added, and then waits for its own lease to end.
NOTICE_SECONDS = 60


def scaler_ready(scaler: Generic | None) -> Json:
    conditions: list[Json] = scaler.status.get("conditions", []) if scaler else []
    return next((one for one in conditions if one["type"] == "Ready"), {})


def readiness(subscription: Subscription, scaler: Generic | None, seconds_since_write: float) -> Condition:
    # A status outlasts the operator's interest in a namespace. The finalizer does not.
    if scaler and KEDA_FINALIZER not in scaler.metadata.finalizers:
        advice = f"add {subscription.namespace} to keda.watchNamespaces, or see that KEDA's operator runs"
        if seconds_since_write > NOTICE_SECONDS:
            return condition("Ready", False, "KedaNotWatching", f"nothing scales this trigger: {advice}")
        return condition("Ready", None, "WaitingForKeda", f"if this lasts, {advice}")
    told = scaler_ready(scaler)
    if told.get("status") == "True":
        return condition("Ready", True, "Scaling")
    detail = subscription.redacted(told.get("message", ""))
    if told.get("status") == "False" and seconds_since_write > SETTLING_SECONDS:
        return condition("Ready", False, "ScalerFailed", f"KEDA says: {detail}")
    return condition("Ready", None, "WaitingForKeda", detail)
