"""A role as one install runs it: its declaration, and what the install's settings add to that."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from pulumi import Input

from fissile.model import names
from fissile.model.schema.fields import Json
from fissile.settings import Settings
from fissile.settings.role import Role


@dataclass(frozen=True)
class Service:
    """A Kubernetes Service with one port."""

    name: str
    port: int
    target: int
    open_to: Literal["anyone", "platform"]  # this and the next are as in `Port`
    for_deployers: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, Input[str]] = field(default_factory=dict)
    type: str | None = None  # unset, the install's `internalServiceType`
    node_port: int | None = None


@dataclass(frozen=True)
class Mount:
    name: str
    path: str
    source: Json  # a Volume, without its name
    writable: bool = False

    @classmethod
    def secret(cls, secret_name: str, path: str) -> "Mount":
        return cls(path.rpartition("/")[2], path, {"secret": {"secretName": secret_name}})


@dataclass(frozen=True)
class ConfiguredRole:
    declared: Role
    _: KW_ONLY
    settings: Sequence[Settings] = ()
    variables: Sequence[Json] = ()  # EnvVars, for what is not in `settings`
    mounts: Sequence[Mount] = ()
    more_services: Sequence[Service] = ()
    more_rules: Sequence[Json] = ()  # in each served namespace
    labels: Mapping[str, str] = field(default_factory=dict)  # of its pods, and of the Service of its declared port
    restart_on: Mapping[str, Input[str]] = field(default_factory=dict)  # its pods roll when one of these changes
    grace_seconds: int = 30
    one_pod_at_a_time: bool = False  # the old pod stops before the new one starts, as a ReadWriteOnce volume needs

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def services(self) -> list[Service]:
        if (port := self.declared.port) is None:
            return list(self.more_services)
        access = port.open_to, port.for_deployers
        return [Service(self.name, 80, port.number, *access, labels=self.labels), *self.more_services]


def role_selector(name: str) -> dict[str, str]:
    """Finds the pods that run a role, whichever others they run."""
    return {names.role_label(name): "true"}
