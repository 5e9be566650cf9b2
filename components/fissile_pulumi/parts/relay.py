"""The `Relay` component."""

from collections.abc import Sequence

import pulumi

from fissile.model.relay import NAME, PODS
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import relay, workloads
from fissile_pulumi.manifests.role import ConfiguredRole
from fissile_pulumi.objects import Component


class Relay(Component):
    """The relay, through which tenants' deployers reach the router, the storage service and the log reader."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        roles: Sequence[ConfiguredRole],
        *,
        several: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param roles: The `role` of each part. It leads to those of their Services that are for deployers.
        :param several: Run a second pod, so that it outlasts the loss of a node.
        """
        super().__init__("Relay", name, opts, after=[foundation])
        install = foundation.args
        needs = self.add_all([relay.policy(install.namespace)] if install.network_policy.enabled else [])
        pods = self.add(relay.stateful_set(install, roles, len(PODS) if several else 1), needs)
        if several:
            self.add(workloads.disruption_budget(install.namespace, NAME), [pods])
        self.register_outputs({})
