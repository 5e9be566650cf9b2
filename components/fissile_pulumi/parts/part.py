"""What every service's component does with its Role."""

from collections.abc import Sequence
from dataclasses import replace

import pulumi

from fissile.model.schema.fields import Json
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import access, network, secrets, workloads
from fissile_pulumi.manifests.role import Mount, Role
from fissile_pulumi.objects import Component, KubernetesObject
from fissile_pulumi.settings.workload import WorkloadArgs


class Part(Component):
    """A subclass makes what its role mounts, and then calls `serve`.

    A part that is `hosted` has no pods: it must be among the `guests` of another, whose pods and account it shares.
    """

    role: Role
    hosted: bool
    services: dict[str, KubernetesObject]
    workload: KubernetesObject  # the Deployment or DaemonSet that runs it
    account: str | None = None  # if it has pods, and they need rights in the served namespaces

    def __init__(self, name: str, foundation: Foundation, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(type(self).__name__, name, opts, after=[foundation])
        self.foundation, self.install, self.namespace = foundation, foundation.args, foundation.args.namespace

    def serve(
        self,
        role: Role,
        args: WorkloadArgs,
        *,
        after: Sequence[pulumi.Resource] = (),
        hosted: bool = False,
        guests: Sequence["Part"] = (),
        on_every_node: bool = False,
    ) -> None:
        """`after` is what must exist before its pods start."""
        common = self.foundation.common_to_roles()
        on_rotation = common.restart_on if secrets.purposes_of([role.name]) else {}
        self.role = replace(
            role, settings=[*common.settings, *role.settings], restart_on={**on_rotation, **role.restart_on}
        )
        self._after, self.hosted = after, hosted
        self.services = {}
        for entry in role.services:  # in turn, as a node port may pass from one to a later one
            self.services[entry.name] = self.add(network.service(self.install, role, entry), self.services.values())
        if not hosted:
            self._run(args, [self, *guests], on_every_node)

    def trials(self, workload: Json, after: Sequence[pulumi.Resource]) -> list[pulumi.Resource]:
        """Steps that try what its pods will have, once `after` is there. The pods change only if they pass."""
        return []

    def running(self) -> None:
        """Called once `workload` is set, for what must come after the pods and go before them."""

    def _run(self, args: WorkloadArgs, parts: Sequence["Part"], on_every_node: bool) -> None:
        roles, account = [part.role for part in parts], access.account_name(self.role.name)
        subjects = [access.account_subject(self.namespace, account)]
        needs = [
            access.service_account(self.namespace, account, args.service_account_annotations),
            access.role(self.namespace, account, access.install_rules(roles)),
            access.binding(self.namespace, account, "Role", account, subjects),
        ]
        if rules := [rule for role in roles for rule in role.served_rules]:
            self.account = account
            needs.append(access.role(None, account, rules))
            if self.install.all_namespaces:
                needs.append(access.serving_binding(None, self.namespace, account))
        if self.install.network_policy.enabled:
            needs.append(network.workload_policy(self.install, roles))
        if secrets.purposes_of(hosted := [role.name for role in roles]):
            needs.append(secrets.workload_keys(self.namespace, self.role.name, hosted, self.foundation.masters))
            keys = Mount.secret(secrets.workload_keys_name(self.role.name), self.install.common().key_dir)
            roles[0] = replace(self.role, mounts=[keys, *self.role.mounts])
        after = [*self.add_all(needs), *(resource for part in parts for resource in part._after)]

        manifest = workloads.workload(self.install, args, roles, on_every_node=on_every_node)
        workload = self.add(manifest, [*after, *self.trials(manifest, after)])
        if args.several:
            self.add(workloads.disruption_budget(self.namespace, args, roles), [workload])
        if args.autoscaling:
            self.add(workloads.autoscaler(self.namespace, self.role.name, args.autoscaling), [workload])
        for part in parts:
            part.workload = workload
            part.running()
            part.register_outputs({})
