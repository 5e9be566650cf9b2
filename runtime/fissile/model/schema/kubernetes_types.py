"""Partial schemas of Kubernetes' own types. Fields that are not listed pass as they were written."""

from typing import Annotated

from msgspec import Meta, field

from fissile.model.schema.fields import Value

_NUMBER = r"([0-9]+(\.[0-9]*)?|\.[0-9]+)"
_QUANTITY_PATTERN = rf"^[+-]?{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?\Z"
_QUANTITY_ADVICE = "write a quantity such as 500m or 128Mi"
Quantity = int | Annotated[str, Meta(pattern=_QUANTITY_PATTERN, max_length=64, extra={"advice": _QUANTITY_ADVICE})]


class ResourceRequirements(Value, frozen=True, kw_only=True):
    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}


class Capabilities(Value, frozen=True, kw_only=True):
    add: Annotated[list[Annotated[str, Meta(max_length=64)]], Meta(max_length=64)] = []


class SecurityContext(Value, frozen=True, kw_only=True):
    privileged: bool = False
    allow_privilege_escalation: bool = False
    capabilities: Capabilities = Capabilities()


class Container(Value, frozen=True, kw_only=True):
    name: str
    image: str = ""
    resources: ResourceRequirements = ResourceRequirements()
    security_context: SecurityContext = SecurityContext()


class PodSpec(Value, frozen=True, kw_only=True):
    containers: list[Container]
    init_containers: list[Container] = []
    host_network: bool = False
    host_pid: bool = field(default=False, name="hostPID")
    host_ipc: bool = field(default=False, name="hostIPC")
    service_account_name: str = ""
    service_account: str = ""


EMBEDDED = {part.__name__: part for part in (ResourceRequirements, Container, PodSpec)}
