"""Served namespaces, and the teams that own some of them. Adding either restarts no service."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi
from pulumi import Input, Output

from fissile_pulumi.manifests import access, network, secrets, tenancy
from fissile_pulumi.objects import Component, inventory_of
from fissile_pulumi.providers import NAMESPACES, cluster_of
from fissile_pulumi.settings.ingress import IngressGrants
from fissile_pulumi.settings.parse import SettingsError, checked
from fissile_pulumi.settings.tenant import DEPLOYER_ACCOUNT, FunctionAccount, TenantArgs
from fissile_pulumi.steps.namespace import Namespace, declare_namespace
from fissile_pulumi.steps.pull_secrets import copy_pull_secrets
from fissile_pulumi.steps.release import Release
from fissile_pulumi.steps.user_data import UserDataGuard


@dataclass(frozen=True, kw_only=True)
class Install:
    """What a tenant needs to know of the platform. `Platform.install` is one; another stack can write its own."""

    namespace: str  # where the platform is installed
    accounts: Sequence[str]  # the services' accounts to bind; none where all namespaces are served
    master_secret: Input[str] | None = None  # without it the tenant gets no keys for uploads and `fissile fn test`
    kept_keys: Input[Sequence[str]] = ()  # the namespaces whose keys an upgrade left as they were
    network_policies: bool = True  # make NetworkPolicies in the namespace
    egress_policy: bool = True  # with `network_policies`, keep users' pods from metadata addresses
    gke_metadata_server: Input[bool] = False  # every node runs GKE's, so its address gives no node's credentials
    metrics_from: Sequence[str] = ("monitoring",)  # the namespaces that may scrape queue consumers
    keda_namespace: str | None = "keda"  # where the operator runs that may reach a tenant's brokers
    pull_secrets: Sequence[str] = ()  # in the install namespace; a tenant's new namespace gets copies
    istio: bool = False  # label a new namespace for Istio's sidecars
    fn_api: bool = False  # with the master secret, the tenant also gets its token for Fn's API
    protect: bool = False  # the default of a tenant's `protect`
    delete_user_data: bool = False  # the default of a tenant's `delete_user_data`
    after: Sequence[pulumi.Resource] = ()  # what must exist before a namespace is served

    @property
    def policies(self) -> network.ServedPolicies:
        switches = self.network_policies, self.egress_policy
        return network.ServedPolicies(self.namespace, *switches, self.metrics_from, self.gke_metadata_server)


class ServedNamespace(Component):
    """Lets the platform run functions in a namespace that exists."""

    def __init__(
        self,
        name: str,
        install: Install,
        namespace: str | None = None,
        *,
        ingress: IngressGrants | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        """
        :param namespace: The namespace to serve. The default is `name`.
        :param ingress: Its grants, as under [`ingress`](settings.md#ingress).
        """
        namespace = namespace or name
        if namespace == install.namespace:
            raise SettingsError(f"{namespace} holds the master secret, and so cannot be served.", "Choose another.")
        # One type for both classes: a served namespace that becomes a tenant then keeps its objects.
        super().__init__("Tenant", name, opts, after=install.after)
        self._grants = checked(ingress or IngressGrants()).grants()
        self._declare(install, namespace)
        self.register_outputs({})

    def _declare(self, install: Install, namespace: str) -> None:
        manifest, expendable = tenancy.namespace(namespace, "", {}), install.delete_user_data
        home = declare_namespace(self, manifest, create=False, delete_user_data=expendable)
        self._serve(install, namespace, home, expendable, {})

    def _serve(
        self,
        install: Install,
        namespace: str,
        home: Namespace,
        expendable: bool,
        service_accounts: Mapping[str, FunctionAccount],
        after: Sequence[pulumi.Resource] = (),
    ) -> UserDataGuard:
        """Gives what is made last and deleted first. `expendable` lets users' objects go with the namespace."""
        made, cluster = home.made, cluster_of(self)
        inventory_of(self).served[namespace] = "expendable" if expendable else "deleted" if made else "kept"
        release = Release(
            self.name,
            cluster,
            namespace=namespace,
            purge=bool(made),
            delete_user_data=expendable,
            witness=(f"{NAMESPACES}/{namespace}", made.uid) if made else None,
            opts=self.child([home.owner, *after]),
        )
        needs = [access.serving_binding(namespace, install.namespace, account) for account in install.accounts]
        needs += install.policies.of(namespace)
        if install.master_secret is not None:
            master = secrets.Master(install.master_secret, install.kept_keys)
            needs += secrets.namespace_keys(namespace, master, fn_api=install.fn_api)
        # Last, as the services start to watch the namespace when they see it.
        entry = tenancy.served_entry(
            install.namespace, namespace, service_accounts, self._grants, is_tenant=isinstance(self, Tenant)
        )
        served = self.add(entry, [release, *self.add_all(needs, [release])], label="served")
        guarded, setting = [namespace] if made and not expendable else [], f"tenants.{namespace}.deleteUserData"
        return UserDataGuard(self.name, cluster, namespaces=guarded, setting=setting, opts=self.child([served]))


class Tenant(ServedNamespace):
    """A served namespace, with roles and limits for the team that owns it."""

    namespace: Output[str]  # the team's namespace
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
        """:param namespace: The team's namespace. The default is `name`."""
        self._args = checked(args or TenantArgs())
        super().__init__(name, install, namespace, ingress=self._args.ingress, opts=opts)

    def _declare(self, install: Install, namespace: str) -> None:
        args = self._args
        protect = args.create_namespace and (install.protect if args.protect is None else args.protect)
        expendable = install.delete_user_data if args.delete_user_data is None else args.delete_user_data
        labels = {**args.labels, **({"istio-injection": "enabled"} if install.istio else {})}
        manifest = tenancy.namespace(namespace, args.pod_security, labels)
        home = declare_namespace(
            self, manifest, create=args.create_namespace, delete_user_data=expendable, protect=protect
        )
        inventory_of(self).default_limits[namespace] = args.unstated_limits()
        theirs = list(tenancy.team(namespace, args, install.namespace))
        if args.isolate:
            theirs.append(network.isolation_policy(namespace, install.namespace, install.keda_namespace))
        pull_secrets = install.pull_secrets if home.made else ()
        copies = copy_pull_secrets(self, pull_secrets, install.namespace, namespace, [home.owner])
        team = [*self.add_all(theirs, [home.owner]), *copies]
        self.guard([self._serve(install, namespace, home, expendable, args.service_accounts, team)], protect=protect)
        self.namespace = home.name
