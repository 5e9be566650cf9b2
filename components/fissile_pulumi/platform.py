"""The `Platform` component, which composes all the others."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import msgspec
import pulumi
from pulumi import Output

from fissile import __version__
from fissile.model.names import QUEUE_TRIGGER_UID
from fissile.model.schema.fields import Json
from fissile.settings.registry import ROLES
from fissile_pulumi.apps.environment import announce_pythons
from fissile_pulumi.archives import Archives, ArchivesArgs
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.keda import Keda, KedaArgs
from fissile_pulumi.keda.workloads import OPERATOR, OPERATOR_PODS
from fissile_pulumi.manifests import tenancy
from fissile_pulumi.monitoring import Monitoring, MonitoringArgs
from fissile_pulumi.objects import Component, inventory_of
from fissile_pulumi.parts.builder import BuilderManager, BuilderManagerArgs
from fissile_pulumi.parts.canary import CanaryService, CanaryServiceArgs
from fissile_pulumi.parts.database import Database, DatabaseArgs
from fissile_pulumi.parts.executor import Executor, ExecutorArgs
from fissile_pulumi.parts.fn import FnApi, FnApiArgs
from fissile_pulumi.parts.influxdb import check_volume
from fissile_pulumi.parts.kubewatcher import KubeWatcher, KubeWatcherArgs
from fissile_pulumi.parts.logs import Logs, LogsArgs
from fissile_pulumi.parts.mqtrigger import QueueTriggers, QueueTriggersArgs
from fissile_pulumi.parts.part import Part, plain_part
from fissile_pulumi.parts.relay import Relay
from fissile_pulumi.parts.router import Router, RouterArgs
from fissile_pulumi.parts.storage import Storage, StorageArgs, for_one_pod
from fissile_pulumi.parts.timer import Timer, TimerArgs
from fissile_pulumi.parts.webhook import Webhook, WebhookArgs
from fissile_pulumi.providers import cluster_of
from fissile_pulumi.settings.foundation import FoundationArgs
from fissile_pulumi.settings.ingress import IngressGrants
from fissile_pulumi.settings.keda import KedaSettings
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.tenant import TenantArgs
from fissile_pulumi.settings.values import Conflicts, Name
from fissile_pulumi.settings.workload import WorkloadArgs
from fissile_pulumi.steps.exposure import ExposurePlan
from fissile_pulumi.steps.namespace import declare_namespace
from fissile_pulumi.steps.pull_secrets import copy_pull_secrets
from fissile_pulumi.steps.user_data import UserDataGuard
from fissile_pulumi.tenant import Install, ServedNamespace, Tenant

# These roles have components of their own. Any other gets a plain one, and settings under its name.
_WITH_COMPONENTS = (
    "buildermgr canary executor fnapi kubewatcher logger logreader mqtrigger router statestore storagesvc timer webhook"
)
_PLAIN_PARTS = {name: plain_part(role) for name, role in ROLES.items() if name not in _WITH_COMPONENTS.split()}

if TYPE_CHECKING:
    _WithPlainParts = FoundationArgs
else:
    _fields = [(name, part.args_type, part.args_type()) for name, part in _PLAIN_PARTS.items()]
    _WithPlainParts = msgspec.defstruct("_WithPlainParts", _fields, bases=(FoundationArgs,), frozen=True, kw_only=True)


class PlatformArgs(_WithPlainParts, frozen=True, kw_only=True):
    # `compact` runs every service that it can in the router's pods; `split` gives each a Deployment and an account.
    layout: Literal["compact", "split"] = "compact"
    # Existing namespaces where functions may run, besides the tenants'.
    served_namespaces: tuple[Name, ...] = ("default",)
    ingress: IngressGrants = IngressGrants()
    tenants: dict[Name, TenantArgs] = {}  # by namespace
    router: RouterArgs = RouterArgs()
    executor: ExecutorArgs = ExecutorArgs()
    buildermgr: BuilderManagerArgs = BuilderManagerArgs()
    mqtrigger: QueueTriggersArgs = QueueTriggersArgs()
    webhook: WebhookArgs = WebhookArgs()
    storagesvc: StorageArgs = StorageArgs()
    timer: TimerArgs = TimerArgs()
    kubewatcher: KubeWatcherArgs = KubeWatcherArgs()
    canary: CanaryServiceArgs = CanaryServiceArgs()
    fn: FnApiArgs = FnApiArgs()
    archives: ArchivesArgs = ArchivesArgs()
    database: DatabaseArgs = DatabaseArgs()
    logs: LogsArgs = LogsArgs()
    keda: KedaSettings = KedaSettings()
    monitoring: MonitoringArgs = MonitoringArgs()

    def served(self) -> tuple[str, ...]:
        return super().served() if self.all_namespaces else (*self.served_namespaces, *self.tenants)

    def exposure(self) -> ExposurePlan:
        return ExposurePlan(
            namespace=self.namespace,
            closes_plain_http=self.router.service.is_tls and self.router.service.plain_http is None,
            all_namespaces=self.all_namespaces,
            served={
                name: self.ingress.grants().encode() for name in self.served_namespaces if name not in self.tenants
            },
            tenants={name: tenant.ingress.grants().encode() for name, tenant in self.tenants.items()},
            router_url=self.router.url or "",
            shared_hosts=self.router.options.shared_hosts,
            default_gateway=self.router.options.default_gateway,
        )

    def conflicts(self) -> Conflicts:
        yield from super().conflicts()
        if self.internal_service_type != "ClusterIP" and not self.router.service.plain_http:
            yield "internalServiceType", "exposes plain HTTP; remove it, or set router.service.plainHttp to true"
        for key, served in (("servedNamespaces", self.served_namespaces), ("tenants", self.tenants)):
            if self.namespace in served:
                yield key, f"cannot hold {self.namespace}, where the master secret is; choose another namespace"
        if "default" in self.tenants and self.tenants["default"].create_namespace:
            yield "tenants.default.createNamespace", "must be false, as every cluster has that namespace"
        ours, of_keda = (self.namespace, *self.served_namespaces, *self.tenants), self.keda.namespace
        if self.keda.mode == "install" and of_keda in ours:
            yield "keda.namespace", f"cannot be {of_keda}, as KEDA reads every Secret in its own; choose another"
        taken = (*ours, of_keda)
        if self.logs.enabled and (apart := self.logs.logger.namespace_beside(self.namespace)) in taken:
            yield "logs.logger.namespace", f"cannot be {apart}, as its pods may read the nodes; choose one of its own"
        for key, message in self.storagesvc.conflicts_with(self.archives):
            yield f"storagesvc.{key}", message
        for name, key in zip(self.__struct_fields__, self.__struct_encode_fields__, strict=True):
            part = getattr(self, name)
            if self.layout == "compact" and isinstance(part, WorkloadArgs) and part.can_be_hosted:
                for setting in part.about_pods():
                    yield f"{key}.{setting}", f"needs layout to be split; while it is compact, set router.{setting}"


class Platform(Component):
    """A whole install of Fissile: the foundation, every part, the served namespaces and the tenants."""

    namespace: Output[str]  # where it is installed
    router_url: Output[str]  # `router.url`, else the load balancer's address, else the Service's name
    bucket: Output[str] | None  # the archives' bucket, unless they are on a volume
    bucket_policy: Output[str] | None  # the least IAM policy that the storage service needs, as JSON
    password: Output[str] | None  # the password for the router's JWT login, if that is on
    report: Output[Json]  # what was installed; known once all of it is ready
    install: Install  # what a `Tenant` of your own needs
    router: Router  # `router.certificate` is the CA certificate for callers to trust, if it is generated

    def __init__(self, name: str, args: PlatformArgs | None = None, opts: pulumi.ResourceOptions | None = None) -> None:
        args = checked(args or PlatformArgs())
        super().__init__("Platform", name, opts)
        self.foundation = foundation = Foundation(name, args, self.child())
        self.archives = archives = Archives(f"{name}-archives", foundation, args.archives, self.child())

        # Where storage has one pod with a volume anyway, SQLite is served from it, which saves a process.
        shares_pod = for_one_pod(args.archives)
        self.database = database = Database(
            f"{name}-database", foundation, args.database, hosted=shares_pod, opts=self.child()
        )
        statestore = [database.statestore] if database.statestore else []

        def part(class_: Callable[..., Part], key: str, **more: object) -> Part:
            """One that the compact layout colocates with the router. `key` names its settings."""
            hosted = args.layout == "compact"
            return class_(f"{name}-{key}", foundation, getattr(args, key), hosted=hosted, opts=self.child(), **more)

        parts = [
            part(Executor, "executor", place=archives.place),
            part(BuilderManager, "buildermgr", place=archives.place),
            part(QueueTriggers, "mqtrigger", keda=args.keda.mode != "off"),
            part(Webhook, "webhook"),
            part(Timer, "timer"),
            part(KubeWatcher, "kubewatcher"),
            part(CanaryService, "canary"),
            Storage(
                f"{name}-storagesvc",
                foundation,
                archives,
                args.storagesvc,
                guests=statestore if shares_pod else [],
                opts=self.child(),
            ),
            *(part(plain, key) for key, plain in _PLAIN_PARTS.items()),
            *([part(FnApi, "fn")] if args.fn.enabled else []),
        ]
        self.logs = logs = Logs(f"{name}-logs", foundation, args.logs, self.child()) if args.logs.enabled else None
        if logs:
            parts.append(logs.reader)
        else:
            check_volume(foundation, None)
        colocated = [one for one in parts if one.hosted]
        self.router = router = Router(
            f"{name}-router", foundation, args.router, guests=colocated, database=database, opts=self.child()
        )
        parts = [router, *parts, *statestore]

        served = self._serve(args, parts)
        found = self.add_all(tenancy.directory(args.namespace, router.url, __version__, args.images.pythons()), parts)
        announce_pythons(self, args.images.pythons())
        beside = [args.logs.logger.namespace_beside(args.namespace)] if logs else []
        after = self.child([*parts, *([logs.logger] if logs else [])])
        watched = Monitoring(f"{name}-monitoring", foundation, args.monitoring, beside=beside, opts=after)
        keda = self._keda(args, [*served, *found, watched])
        self.guard(
            [self._guard_user_data(args, [archives, database, *keda, *served, *found, watched])], protect=args.protect
        )

        self.namespace, self.router_url, self.password = foundation.namespace, router.url, router.password
        self.bucket = archives.bucket.name if archives.bucket else None
        self.bucket_policy = archives.bucket.policy if archives.bucket else None
        self.report = self._report(args, parts)
        self.register_outputs({"namespace": self.namespace, "routerUrl": self.router_url, "bucket": self.bucket})

    def _guard_user_data(self, args: PlatformArgs, everything: Sequence[pulumi.Resource]) -> pulumi.Resource:
        created = inventory_of(self).created
        return UserDataGuard(
            self.name,
            cluster_of(self),
            namespaces=[name for name, expendable in created.items() if not expendable],
            crds=not (args.delete_user_data or args.from_fission),
            expendable=[name for name, expendable in created.items() if expendable],
            setting="deleteUserData",
            opts=self.child(everything),
        )

    def _serve(self, args: PlatformArgs, parts: Sequence[Part]) -> list[pulumi.Resource]:
        roles, several = [part.role for part in parts], args.router.several or args.router.on_every_node
        relay = Relay(f"{self.name}-relay", self.foundation, roles, several=several, opts=self.child())
        caller = self.add(tenancy.caller_role(args.namespace), [relay])
        loggers = [self.logs.logger] if self.logs else []
        accounts = [*(part.account for part in parts if part.account), *(logger.account for logger in loggers)]
        self.install = install = Install(
            namespace=args.namespace,
            accounts=[] if args.all_namespaces else accounts,
            master_secret=self.foundation.master_secret,
            kept_keys=self.foundation.masters[0].kept,
            network_policies=args.network_policy.enabled,
            egress_policy=args.network_policy.egress is not False,
            gke_metadata_server=self.foundation.gke_metadata_server,
            metrics_from=args.network_policy.metrics_from,
            keda_namespace=None if args.keda.mode == "off" else args.keda.namespace,
            pull_secrets=args.images.pull_secrets,
            istio=args.istio,
            fn_api=args.fn.enabled,
            protect=args.protect,
            delete_user_data=args.delete_user_data,
            after=[caller, *parts, *loggers],
        )
        plain = [name for name in dict.fromkeys(args.served_namespaces) if name not in args.tenants]
        return [
            caller,
            *loggers,
            *(
                ServedNamespace(f"{self.name}-in-{name}", install, name, ingress=args.ingress, opts=self.child())
                for name in plain
            ),
            *(
                Tenant(f"{self.name}-in-{name}", install, tenant, namespace=name, opts=self.child())
                for name, tenant in args.tenants.items()
            ),
        ]

    def _keda(self, args: PlatformArgs, after: Sequence[pulumi.Resource]) -> list[pulumi.Resource]:
        """It comes last: its operator needs the served namespaces, and it may refuse a destroy."""
        if (keda := args.keda).mode == "off":
            return []
        first: list[pulumi.Resource] = [self.foundation]
        if keda.mode == "install":
            manifest, create = tenancy.namespace(keda.namespace, "restricted", {}), keda.create_namespace
            home = declare_namespace(
                self, manifest, first, create=create, delete_user_data=args.delete_user_data, label="keda"
            )
            first = [home.owner]
            # The operator connects to any address that a trigger names.
            for policy in self.install.policies.egress(
                keda.namespace, f"{OPERATOR}-egress", OPERATOR_PODS, api_server=True
            ):
                first = [self.add(policy, first)]
            first += copy_pull_secrets(self, args.images.pull_secrets, args.namespace, keda.namespace, first)
            first += after
        its = KedaArgs(
            mode=keda.mode,
            namespace=keda.namespace,
            watch_namespaces=[*args.served_namespaces, *args.tenants, *keda.watch_namespaces],
            all_namespaces=args.all_namespaces,
            scaled_jobs=keda.scaled_jobs,
            mirror=args.images.mirror,
            operator_image=keda.operator_image,
            adapter_image=keda.adapter_image,
            image_pull_secrets=args.images.pull_secrets,
            replicas=keda.replicas,
            resources={str(key): amounts for key, amounts in keda.resources.items()} or None,
            node_selector=args.pods.node_selector,
            tolerations=args.pods.tolerations,
            priority_class_name=args.pods.priority_class_name,
            service_account_annotations=keda.service_account_annotations,
            cluster_domain=keda.cluster_domain,
            network_policies=args.network_policy.enabled,
            metrics_from=args.network_policy.metrics_from,
            checks=args.checks,
            protect=args.protect,
            delete_user_data=args.delete_user_data,
            disposable_label=QUEUE_TRIGGER_UID,
        )
        return [Keda(f"{self.name}-keda", its, self.child(first))]

    def _report(self, args: PlatformArgs, parts: Sequence[Part]) -> Output[Json]:
        served = sorted({*args.served_namespaces, *args.tenants})
        report: Json = {
            "version": __version__,
            "image": args.images.reference("platform"),
            "runsIn": {part.role.name: part.workload.metadata["name"] for part in parts},
            "serves": "all namespaces" if args.all_namespaces else ", ".join(served),
            "archives": Output.concat("bucket ", self.bucket) if self.bucket else f"claim {self.archives.claim}",
            "database": self.database.place,
            "keda": args.keda.mode,
            "protected": args.protect,
            "isolated": self.foundation.isolated,
        }
        return Output.from_input(report)
