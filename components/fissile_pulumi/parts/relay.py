"""The relay, which carries tenants' deployers to the router, the storage service and the log reader."""

from collections.abc import Sequence

import pulumi

from fissile.model.relay import PODS
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import relay, workloads
from fissile_pulumi.manifests.role import Role
from fissile_pulumi.objects import Component
from fissile_pulumi.settings.workload import WorkloadArgs


class Relay(Component):
    def __init__(
        self,
        name: str,
        foundation: Foundation,
        roles: Sequence[Role],
        *,
        several: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """With `several` it has a second pod, and outlasts the loss of a node."""
        super().__init__("Relay", name, opts, after=[foundation])
        install = foundation.args
        needs = self.add_all([relay.policy(install.namespace)] if install.network_policy.enabled else [])
        pods = self.add(relay.stateful_set(install, roles, len(PODS) if several else 1), needs)
        if several:
            self.add(workloads.disruption_budget(install.namespace, WorkloadArgs(), [relay.ROLE]), [pods])
        self.register_outputs({})
