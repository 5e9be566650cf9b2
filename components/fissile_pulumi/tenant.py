"""Served namespaces, and the teams that own some of them. Adding either restarts nothing."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pulumi
from pulumi import Input, Output

from fissile_pulumi.manifests import access, network, secrets, tenancy
from fissile_pulumi.objects import Component, KubernetesObject
from fissile_pulumi.settings.parse import SettingsError, checked
from fissile_pulumi.settings.tenant import DEPLOYER_ACCOUNT, TenantArgs
from fissile_pulumi.steps.cluster import cluster_of
from fissile_pulumi.steps.release import Release


@dataclass(frozen=True, kw_only=True)
class Install:
    """What a tenant needs to know of the platform. `Platform.install` is one; another stack can write its own."""

    namespace: str
    accounts: Sequence[str]  # the services' accounts to bind; none where all namespaces are served
    master_secret: Input[str] | None = None  # without it the tenant gets no keys for uploads and `fissile fn test`
    network_policies: bool = True
    istio: bool = False
    protect: bool = False
    after: Sequence[pulumi.Resource] = ()


class ServedNamespace(Component):
    """Lets the platform run functions in a namespace that exists."""

    def __init__(
        self,
        name: str,
        install: Install,
        namespace: str | None = None,
        *,
        service_accounts: Collection[str] = (),
        made: KubernetesObject | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """`made` is the Namespace, if it goes when this does."""
        namespace = namespace or name
        if namespace == install.namespace:
            raise SettingsError(f"{namespace} holds the master secret, and so cannot be served. Choose another.")
        super().__init__("ServedNamespace", name, _after(install, opts))
        witness = (f"/api/v1/namespaces/{namespace}", made.metadata["uid"]) if made else None
        release = Release(
            name, cluster_of(self), namespace=namespace, purge=made is not None, witness=witness, opts=self.child()
        )
        needs = [access.serving_binding(namespace, install.namespace, account) for account in install.accounts]
        if install.network_policies:
            needs.append(network.workers_policy(namespace, install.namespace))
        if install.master_secret is not None:
            needs.append(secrets.namespace_call_key(namespace, install.master_secret))
            needs.append(secrets.namespace_archive_key(namespace, install.master_secret))
        # Last, as the services start to watch the namespace when they see it.
        entry = tenancy.served_entry(install.namespace, namespace, service_accounts)
        self.add(entry, [release, *self.add_all(needs, [release])], label="served")
        self.register_outputs({})


class Tenant(Component):
    namespace: Output[str]
    deployer_account: str = DEPLOYER_ACCOUNT  # `kubectl create token` for it is all that the team's CI needs

    def __init__(
        self,
        name: str,
        install: Install,
        args: TenantArgs | None = None,
        *,
        namespace: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """The namespace has the component's name unless it is given."""
        args, namespace = checked(args or TenantArgs()), namespace or name
        super().__init__("Tenant", name, _after(install, opts))
        made, protect = None, args.create_namespace and (install.protect if args.protect is None else args.protect)
        if args.create_namespace:
            labels = {**args.labels, **({"istio-injection": "enabled"} if install.istio else {})}
            manifest = tenancy.namespace(namespace, args.pod_security, labels)
            made = self.add(manifest, label="namespace", protect=protect)
        team = self.add_all(tenancy.team(namespace, args, install.namespace), [made] if made else [])
        served = ServedNamespace(
            name, install, namespace, service_accounts=args.service_accounts, made=made, opts=self.child(team)
        )
        self.guard([served], protect=protect)
        self.namespace = made.metadata["name"] if made else Output.from_input(namespace)
        self.register_outputs({"namespace": self.namespace})


def _after(install: Install, opts: pulumi.ResourceOptions | None) -> pulumi.ResourceOptions:
    return pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(depends_on=list(install.after)))
