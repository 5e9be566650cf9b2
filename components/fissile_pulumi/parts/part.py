"""The base classes of the components that run a role."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Generic, TypeVar

import msgspec
import pulumi

from fissile.model.kinds import NETWORK_POLICY
from fissile.model.schema.fields import Json
from fissile.settings import Settings
from fissile.settings.role import Role, allow
from fissile.settings.storage import ArchivePlace
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import access, network, secrets, workloads
from fissile_pulumi.manifests.role import ConfiguredRole, Mount
from fissile_pulumi.objects import Component, KubernetesObject
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.workload import WorkloadArgs

A = TypeVar("A", bound=WorkloadArgs)


class Part(Component):
    """A component that runs one role. A subclass makes what its role mounts, and then calls `serve`.

    A part that is `hosted` has no pods. It is colocated with the router, whose pods and account it shares.
    """

    role: ConfiguredRole
    hosted: bool
    services: dict[str, KubernetesObject]
    workload: KubernetesObject  # the Deployment or DaemonSet that runs it
    account: str | None = None  # for `Install.accounts`, if it has pods that need permissions in served namespaces

    def __init__(self, name: str, foundation: Foundation, opts: pulumi.ResourceOptions | None) -> None:
        super().__init__(type(self).__name__, name, opts, after=[foundation])
        self.foundation, self.install, self.namespace = foundation, foundation.args, foundation.args.namespace

    def serve(
        self,
        role: ConfiguredRole,
        args: WorkloadArgs,
        *,
        after: Sequence[pulumi.Resource] = (),
        hosted: bool = False,
        colocated: Sequence["Part"] = (),
        on_every_node: bool = False,
    ) -> None:
        """`after` is what must exist before its pods start."""
        on_rotation = {"keys": self.foundation.keys_fingerprint} if role.declared.keys else {}
        self.role = replace(
            role, settings=[self.install.common(), *role.settings], restart_on={**on_rotation, **role.restart_on}
        )
        self._after, self.hosted = after, hosted
        self.services = {}
        for entry in role.services:  # in turn, as a node port may pass from one to a later one
            self.services[entry.name] = self.add(
                network.service(self.install, role.name, entry), self.services.values()
            )
        if not hosted:
            self._run(args, [self, *colocated], on_every_node)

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
            access.role(self.namespace, account, access.install_rules([role.declared for role in roles])),
            access.binding(self.namespace, account, "Role", account, subjects),
        ]
        if rules := [rule for role in roles for rule in (*role.declared.served_rules, *role.more_rules)]:
            self.account = account
            needs.append(access.role(None, account, rules))
            if self.install.all_namespaces:
                needs.append(access.serving_binding(None, self.namespace, account))
        if self.install.network_policy.enabled:
            needs.append(network.workload_policy(self.install, roles))
        if purposes := {purpose for role in roles for purpose in role.declared.keys}:
            needs.append(secrets.workload_keys(self.namespace, self.role.name, purposes, self.foundation.masters))
            keys = Mount.secret(secrets.workload_keys_name(self.role.name), self.install.common().key_dir)
            roles[0] = replace(self.role, mounts=[keys, *self.role.mounts])
        after = [*self.add_all(needs), *(resource for part in parts for resource in part._after)]

        manifest = workloads.workload(self.install, args, roles, on_every_node=on_every_node)
        workload = self.add(manifest, [*after, *self.trials(manifest, after)])
        if args.several:
            self.add(workloads.disruption_budget(self.namespace, self.role.name, args.max_disrupted), [workload])
        if args.autoscaling:
            self.add(workloads.autoscaler(self.namespace, self.role.name, args.autoscaling), [workload])
        for part in parts:
            part.workload = workload
            part.running()
            part.register_outputs({})


class PlainPart(Part, Generic[A]):
    """The component of a role that needs nothing but its declaration, and the `options` among its arguments."""

    declaration: ClassVar[Role]
    args_type: type[A]

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: A | None = None,
        *,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or self.args_type())
        super().__init__(name, foundation, opts)
        self.serve(ConfiguredRole(self.declaration, settings=_options(args)), args, hosted=hosted)


class WorkerPart(Part, Generic[A]):
    """The component of a role that starts workers' pods and tells them where their code is."""

    declaration: ClassVar[Role]
    args_type: type[A]

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: A | None = None,
        *,
        place: ArchivePlace | None = None,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args, workers = checked(args or self.args_type()), foundation.worker_settings()
        super().__init__(name, foundation, opts)
        # It makes the policies of a namespace that is served and not listed.
        rules = allow("create patch", NETWORK_POLICY) if workers.policies else []
        settings = [*_options(args), workers, place or ArchivePlace()]
        self.serve(ConfiguredRole(self.declaration, settings=settings, more_rules=rules), args, hosted=hosted)


def _options(args: WorkloadArgs) -> list[Settings]:
    return [args.options] if hasattr(args, "options") else []


def plain_part(role: Role) -> type[PlainPart[WorkloadArgs]]:
    """Makes the component of a role that has none. Its `options` are the role's first settings struct."""
    name = role.name.title()
    fields = [("options", struct, struct()) for struct in role.settings[:1]]
    args_type = msgspec.defstruct(f"{name}Args", fields, bases=(WorkloadArgs,), frozen=True, kw_only=True)
    return type(name, (PlainPart,), {"declaration": role, "args_type": args_type})
