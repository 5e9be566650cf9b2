"""CanaryConfig: moves a route's weight from one function to another while the new one stays healthy."""

from msgspec import field

from fissile.model.resources.fields import Resource, Status, Value


class CanaryConfigSpec(Value, frozen=True, kw_only=True):
    trigger: str
    new_function: str = field(name="newfunction")
    old_function: str = field(name="oldfunction")
    weight_increment: int = field(default=0, name="weightincrement")
    duration: str = ""
    failure_threshold: int = field(default=0, name="failurethreshold")
    failure_type: str = ""


class CanaryConfigStatus(Status, frozen=True, kw_only=True):
    status: str = ""


class CanaryConfig(Resource, frozen=True, kw_only=True):
    spec: CanaryConfigSpec
    status: CanaryConfigStatus = CanaryConfigStatus()
