"""The settings that every part of an install shares."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fissile.base.errors import UserError
from fissile.images import catalog, lock, tags
from fissile.model.builtins import VARIANTS
from fissile.settings import CommonSettings
from fissile.settings.workers import WorkerSettings
from fissile_pulumi.settings.parse import nearest
from fissile_pulumi.settings.tenant import PodSecurity
from fissile_pulumi.settings.values import Conflicts, Generation, LongSecret, Name, ObjectName, Section, derived
from fissile_pulumi.settings.workload import Pods

Reference = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][\w.:/@-]*\Z", description="an image reference")]
Mirror = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9][\w.:-]*(/[\w.-]+)*\Z", description="a registry's host, with or without a path")
]


class Images(Section, frozen=True, kw_only=True):
    # The repository that was given to `fissile images push`; the default is for `--kind`.
    repository: str = tags.LOCAL_REPOSITORY
    overrides: dict[str, Reference] = {}  # whole image references to use in place of ours, by name, such as `platform`
    mirror: Mirror | None = None  # a registry that replaces the host in every third-party image
    # The pull policy of the platform's pods and the workers.
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    # Pull Secrets in the install namespace; they are copied to each namespace that is created.
    pull_secrets: list[ObjectName] = []

    def reference(self, name: str) -> str:
        return self.overrides.get(name) or _reference(self.repository, name)

    def environments(self) -> dict[str, str]:
        """The references of the built-in runtimes and builders, by name."""
        names = [*tags.names_in(self.repository), *self.overrides]
        return {name: self.reference(name) for name in names if name != catalog.PLATFORM}

    def pythons(self) -> dict[str, str]:
        """The version of each Python runtime, by name. It is empty where a base of the operator's own hides it."""
        pin = lock.pin(tags.parse_repository(self.repository), "python")
        base = self.overrides.get("python") or (pin and pin.base) or catalog.default_base("python")
        variants = [name for name in self.environments() if name in VARIANTS.values()]
        return {"python": catalog.python_version(base)} | {name: name.removeprefix("python-") for name in variants}

    def third_party(self, reference: str) -> str:
        """`reference` starts with its registry's host."""
        return f"{self.mirror}/{reference.partition('/')[2]}" if self.mirror else reference

    def conflicts(self) -> Conflicts:
        try:
            tags.parse_repository(self.repository)
        except UserError as error:
            yield "repository", f"is not valid: {error}"
        try:
            lock.pin(self.repository, catalog.PLATFORM)
        except UserError as error:
            yield "repository", f"has no known tags, as {error}"
        known = [*catalog.names(), *catalog.variants()]
        for name in sorted(self.overrides.keys() - known):
            yield (
                f"overrides.{name}",
                f"is no image; the nearest is {nearest(name, known)}. Allowed: {', '.join(known)}",
            )


class InternalAuth(Section, frozen=True, kw_only=True):
    generation: Generation = 1  # which generated master secret signs; each number is made once
    also_accept: Generation | None = None  # another generation to accept, during a rotation
    secret: LongSecret | None = None  # your own master secret, in place of a generated one
    old_secret: LongSecret | None = None  # a second secret of your own to accept, during a rotation

    def conflicts(self) -> Conflicts:
        if self.also_accept == self.generation:
            yield "alsoAccept", f"is the generation that signs; remove it, or set {self.generation + 1} to rotate"
        if self.also_accept and self.old_secret is not None:
            yield "alsoAccept", "cannot be set beside oldSecret, as two secrets at most are accepted; remove one"


class NetworkPolicy(Section, frozen=True, kw_only=True):
    enabled: bool = True  # make NetworkPolicies for the platform's pods, workers and queue consumers
    metrics_from: tuple[Name, ...] = ("monitoring",)  # the namespaces whose pods may read metrics
    # Let users' pods reach all but link-local and metadata addresses. Policies add up, so false is for a cluster
    # whose own egress policies allow less. Unset is true, except that `up` stops rather than widen such policies.
    egress: bool | None = None
    # Skip the test that policies are enforced, and run any image all the same: for namespaces that something else
    # keeps apart, or that trust each other.
    assume_isolated: bool = False


class FoundationArgs(Section, frozen=True, kw_only=True):
    namespace: Name = "fission"  # where the platform is installed
    # Create it. Set false for one that exists, or to let the one that was made outlive the install.
    create_namespace: bool = True
    pod_security: PodSecurity = "restricted"  # the Pod Security level that is enforced in it, if it is created
    all_namespaces: bool = False  # serve every namespace, with permissions in all of them
    # Refuse to destroy the stack, or to delete a CRD, a volume, the bucket or a tenant's namespace.
    protect: bool = False
    # Let `up` and `destroy` delete what this stack did not make: functions, and all else in its namespaces.
    delete_user_data: bool = False
    stop_serving: tuple[Name, ...] = ()  # namespaces that `up` may stop serving, though they hold functions
    # Take over the CRDs and resources that Fission left. While it is true, `pulumi destroy` leaves them in place.
    from_fission: bool = False
    checks: bool = True  # check the cluster before each change, and that its nodes can run the platform's image
    istio: bool = False  # run the platform and the workers with Istio's sidecars
    # The type of every Service but the router's public one.
    internal_service_type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    log_level: Literal["debug", "info", "warning", "error"] = "info"  # the log level of every service
    api_qps: Annotated[float, Meta(gt=0)] = 100  # each process's limit of requests per second to the API server
    api_burst: Annotated[int, Meta(ge=1)] = 200  # how many such requests it may send at once
    images: Images = Images()
    pods: Pods = Pods()
    internal_auth: InternalAuth = InternalAuth()
    network_policy: NetworkPolicy = NetworkPolicy()
    workers: Annotated[
        WorkerSettings, derived("images", "pull_policy", "pull_secrets", "istio", "isolated", "policies")
    ] = WorkerSettings()

    def common(self) -> CommonSettings:
        return CommonSettings(
            namespace=self.namespace,
            all_namespaces=self.all_namespaces,
            log_level=self.log_level,
            api_qps=self.api_qps,
            api_burst=self.api_burst,
        )

    def worker_settings(self) -> WorkerSettings:
        return msgspec.structs.replace(
            self.workers,
            agent_image=self.workers.agent_image or self.images.reference(catalog.PLATFORM),
            images=self.images.environments(),
            pull_policy=self.images.pull_policy,
            pull_secrets=tuple(self.images.pull_secrets),
            pod_labels=self.mesh_labels() | self.workers.pod_labels,
            istio=self.istio,
        )

    def served(self) -> tuple[str, ...]:
        """The namespaces where functions may run, as far as these settings tell. `*` is any."""
        return ("*",)

    def exposure(self) -> Mapping[str, object] | None:
        """What callers are to reach, where these settings tell: a `steps.exposure.ExposurePlan`."""
        return None

    def mesh_labels(self) -> dict[str, str]:
        return {"sidecar.istio.io/inject": "true"} if self.istio else {}

    def conflicts(self) -> Conflicts:
        if self.namespace == "default" or self.namespace.startswith("kube-"):
            yield "namespace", f"cannot be {self.namespace}, as it holds the master secret; choose one of its own"
        if self.from_fission and self.create_namespace:
            yield "createNamespace", "must be false with fromFission, as Fission's namespace has to outlive this stack"


@cache
def _reference(repository: str, name: str) -> str:
    """A tag is a hash of every file in the image."""
    return tags.reference(repository, name)
