"""The metrics that a HorizontalPodAutoscaler scales on."""

from fissile.model.schema.fields import Json

DEFAULT_CPU_PERCENT = 80


def utilization(resource: str, percent: int) -> Json:
    target = {"type": "Utilization", "averageUtilization": percent}
    return {"type": "Resource", "resource": {"name": resource, "target": target}}
