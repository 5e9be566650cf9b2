"""What a team gets."""

from typing import Literal

from fissile_pulumi.settings.values import Conflicts, Name, Quantity, Section, Text

PodSecurity = Literal["restricted", "baseline", "privileged"]
DEPLOYER_ACCOUNT = "fissile-deployer"


class Members(Section, frozen=True, kw_only=True):
    users: list[Text] = []  # as the cluster's authentication names them
    groups: list[Text] = []  # as the cluster's authentication names them


class FunctionAccount(Section, frozen=True, kw_only=True):
    create: bool = True  # false for one that exists
    annotations: dict[str, Text] = {}  # for workload identity

    def conflicts(self) -> Conflicts:
        if self.annotations and not self.create:
            yield "annotations", "cannot be put on an account that exists; remove them or set create to true"


class TenantArgs(Section, frozen=True, kw_only=True):
    # False for one that exists, which then outlives the tenant. Turning it off later deletes the one that was made.
    create_namespace: bool = True
    protect: bool | None = None  # refuse to delete a namespace that was created; unset, as the install's `protect`
    labels: dict[str, Text] = {}  # of a namespace that is created
    # The level enforced in a namespace that is created. Fission's stock images run as root, and need `baseline`.
    pod_security: PodSecurity = "baseline"
    deployers: Members = Members()
    viewers: Members = Members()
    service_accounts: dict[Name, FunctionAccount] = {}  # those that the team's functions may run as
    quota: dict[str, Quantity] = {}  # a ResourceQuota's `hard`, such as `pods` and `requests.cpu`
    default_requests: dict[str, Quantity] = {}  # for containers that state none; laid over cpu 10m and memory 32Mi
    default_limits: dict[str, Quantity] = {}  # for containers that state none
    isolate: bool = True  # a NetworkPolicy keeps other namespaces from the team's own pods

    def conflicts(self) -> Conflicts:
        if self.labels and not self.create_namespace:
            yield "labels", "cannot be put on a namespace that exists; remove them or set createNamespace to true"
        if DEPLOYER_ACCOUNT in self.service_accounts:
            yield f"serviceAccounts.{DEPLOYER_ACCOUNT}", "is the team's own account; choose another name"
        for resource in ("cpu", "memory"):
            if f"limits.{resource}" in self.quota and resource not in self.default_limits:
                yield f"quota.limits.{resource}", f"would refuse every pod with no limit; set defaultLimits.{resource}"
