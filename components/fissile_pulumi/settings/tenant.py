"""The settings of a tenant: its members, accounts, quota and limits."""

from typing import Literal

from fissile.base.units import parse_quantity
from fissile.model.schema.fields import Json
from fissile_pulumi.settings.ingress import IngressGrants
from fissile_pulumi.settings.values import Conflicts, Name, Quantity, Section, Text

PodSecurity = Literal["restricted", "baseline", "privileged"]
DEPLOYER_ACCOUNT = "fissile-deployer"
DEFAULT_QUOTA = {"pods": "100", "requests.cpu": "8", "requests.memory": "16Gi", "requests.storage": "100Gi"}
DEFAULT_MEMORY_LIMIT = "2Gi"


class Members(Section, frozen=True, kw_only=True):
    users: list[Text] = []  # user names, as the cluster's authentication gives them
    groups: list[Text] = []  # group names, as the cluster's authentication gives them


class FunctionAccount(Section, frozen=True, kw_only=True):
    create: bool = True  # create the account. Set false for one that exists
    annotations: dict[str, Text] = {}  # its annotations, for workload identity

    def conflicts(self) -> Conflicts:
        if self.annotations and not self.create:
            yield "annotations", "cannot be put on an account that exists; remove them or set create to true"


class TenantArgs(Section, frozen=True, kw_only=True):
    # Create the namespace. Set false for one that exists, or to let the one that was made outlive the tenant.
    create_namespace: bool = True
    # Let its functions and all else be deleted with it. If unset, it follows the install's.
    delete_user_data: bool | None = None
    protect: bool | None = None  # refuse to delete a namespace that was created. If unset, it follows the install's
    labels: dict[str, Text] = {}  # labels for a namespace that is created
    # The level enforced in a namespace that is created. Fission's stock images run as root, and need `baseline`.
    pod_security: PodSecurity = "baseline"
    deployers: Members = Members()
    viewers: Members = Members()
    ingress: IngressGrants = IngressGrants()
    service_accounts: dict[Name, FunctionAccount] = {}  # the accounts that the team's functions may run as
    # A ResourceQuota's `hard`, merged over pods 100, requests.cpu 8, requests.memory 16Gi and requests.storage 100Gi.
    quota: dict[str, Quantity] = {}
    # Requests of containers that state none, merged over cpu 10m and memory 32Mi.
    default_requests: dict[str, Quantity] = {}
    default_limits: dict[str, Quantity] = {}  # limits of containers that state none, merged over memory 2Gi
    isolate: bool = True  # a NetworkPolicy keeps other namespaces from the team's own pods

    def conflicts(self) -> Conflicts:
        if self.labels and not self.create_namespace:
            yield "labels", "cannot be put on a namespace that exists; remove them or set createNamespace to true"
        if DEPLOYER_ACCOUNT in self.service_accounts:
            yield f"serviceAccounts.{DEPLOYER_ACCOUNT}", "is the team's own account; choose another name"
        if "limits.cpu" in self.quota and "cpu" not in self.default_limits:
            yield "quota.limits.cpu", "would refuse every pod with no limit; set defaultLimits.cpu"
        if parse_quantity(self.default_requests.get("memory", "0")) > parse_quantity(self.limits()["memory"]):
            yield "defaultRequests.memory", f"is above the limit of {self.limits()['memory']}; set defaultLimits.memory"

    def hard_quota(self) -> dict[str, str]:
        return self._unstated_quota() | self.quota

    def limits(self) -> dict[str, str]:
        return {"memory": DEFAULT_MEMORY_LIMIT} | self.default_limits

    def unstated_limits(self) -> Json:
        return {
            "quota": self._unstated_quota(),
            "memory": None if "memory" in self.default_limits else DEFAULT_MEMORY_LIMIT,
        }

    def _unstated_quota(self) -> dict[str, str]:
        """To a quota, `cpu` is another spelling of `requests.cpu`."""
        stated = {*self.quota, *(f"requests.{key}" for key in self.quota)}
        return {key: most for key, most in DEFAULT_QUOTA.items() if key not in stated}
