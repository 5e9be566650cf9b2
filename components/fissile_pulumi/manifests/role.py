"""All that one role of `fissile serve` needs from a cluster, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pulumi import Input

from fissile.model import names
from fissile.model.schema.fields import Json
from fissile.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Service:
    name: str
    port: int
    target: int
    # Who may reach the target, where network policies are on. The API server counts as anyone.
    open_to: Literal["anyone", "platform"]
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, Input[str]] = field(default_factory=dict)
    type: str | None = None  # unset, the install's `internalServiceType`
    node_port: int | None = None
    for_deployers: bool = False  # a tenant's deployers may reach it through the relay, so it must be open to anyone

    @property
    def port_name(self) -> str:
        """Istio takes the protocol from this."""
        return "https" if self.port == 443 else "http"


@dataclass(frozen=True)
class Mount:
    name: str
    path: str
    source: Json  # a Volume, without its name
    writable: bool = False

    @classmethod
    def secret(cls, secret_name: str, path: str) -> "Mount":
        return cls(path.rpartition("/")[2], path, {"secret": {"secretName": secret_name}})


@dataclass(frozen=True, kw_only=True)
class Role:
    name: str
    settings: Sequence[Settings] = ()
    variables: Sequence[Json] = ()  # EnvVars, for what is not in `settings`
    mounts: Sequence[Mount] = ()
    services: Sequence[Service] = ()
    labels: Mapping[str, str] = field(default_factory=dict)  # of its pods
    restart_on: Mapping[str, Input[str]] = field(default_factory=dict)  # its pods roll when one of these changes
    served_rules: Sequence[Json] = ()  # in each served namespace
    install_rules: Sequence[Json] = ()  # in the install namespace
    leads: bool = False  # it holds the Lease `fissile-<name>`
    grace_seconds: int = 30
    one_pod_at_a_time: bool = False  # the old pod stops before the new one starts, as a ReadWriteOnce volume needs

    @property
    def selector(self) -> dict[str, str]:
        """Finds the pods that run this role, whichever others they run."""
        return {names.role_label(self.name): "true"}
