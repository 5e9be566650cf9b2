"""A Function's Revisions: which one should serve, creating them, their order, and garbage collection."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from fissile.kube.errors import AlreadyExists, NotFound
from fissile.model import names, releases, rollback
from fissile.model.archives import ForeignArchive
from fissile.model.kinds import FUNCTION, FUNCTION_VERSION, PACKAGE, REVISION
from fissile.model.resources.environment import Environment
from fissile.model.resources.function import Function, Rollback
from fissile.model.resources.package import Package
from fissile.model.resources.revision import SEQUENCE_ANNOTATION, Revision, RevisionSpec, revision_of
from fissile.model.resources.version import FunctionVersion
from fissile.services.context import Context
from fissile.services.executor import rollout
from fissile.services.executor.inputs import Blocked, of_pod, references, resolve, with_pod
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.reconcilers import eligibility
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.presigned_urls import PresignedUrls


class Target(NamedTuple):
    """The revision that should serve, or what blocks it."""

    latest: str  # the name of the revision that the spec amounts to, if that is known
    rollback: Rollback
    plan: RevisionPlan | None = None
    blocked: Blocked | None = None

    @property
    def name(self) -> str:
        return self.plan.revision if self.plan else ""


class Revisions:
    def __init__(self, context: Context, cache: InformerCache) -> None:
        self._context, self._store, self._cache = context, context.store, cache
        self._code_urls = PresignedUrls(context)

    async def target(self, function: Function) -> Target:
        """Creates the Revision if it is new."""
        namespace, spec, cache = function.metadata.namespace, function.spec, self._cache
        environment = package = None
        if spec.executor != "container":
            environment = await cache.find(cache.environments, namespace, spec.environment.name)
            package = await cache.find(cache.packages, namespace, spec.package.ref.name)
        back = rollback.state(function, environment, package)
        if package and not back.to and (function.status.rollback.to or rollback.pending_request(function)):
            # Ending a rollback is final, so it must not come of a cache that is behind the client that asked for it.
            with suppress(NotFound):
                package = PACKAGE.parse(await self._store.get(PACKAGE, *package.key))
            back = rollback.state(function, environment, package)
        if back.to:
            return await self._rollback_target(function, back, environment, package)
        latest = ""
        try:
            wanted = eligibility.latest_revision(function, environment, package)
            latest = wanted.name
            eligibility.check_admission(function, environment)
            plan = await self.plan(function, latest, wanted)
        except Blocked as blocked:
            return Target(latest, back, blocked=blocked)
        await self._create(function, wanted)
        return Target(latest, back, plan)

    async def get(self, function: Function, name: str) -> RevisionSpec | None:
        revision = await self._cache.find(self._cache.revisions, function.metadata.namespace, name)
        return revision.spec if revision and revision.spec.function_uid == function.metadata.uid else None

    async def of_version(
        self, function: Function, version: FunctionVersion, *, creates: bool
    ) -> tuple[str, RevisionSpec]:
        """The name and the spec of its Revision. Raises Blocked."""
        namespace, cache, spec = function.metadata.namespace, self._cache, version.spec
        if blocked := eligibility.inadmissible(FUNCTION_VERSION, version):
            raise blocked
        # By the function's name, as one that comes from a backup has another uid.
        revision = await cache.find(cache.revisions, namespace, version.revision)
        if revision and revision.spec.function_name == spec.function_name:
            if creates and not revision.metadata.owner_references:
                owned = {"metadata": {"ownerReferences": [FUNCTION.owner_reference(function.metadata)]}}
                await self._store.patch(REVISION, *revision.key, owned)
            return version.revision, revision.spec
        if spec.revision or not creates:
            raise Blocked("RevisionNotFound", f"Revision {version.revision} is gone.", temporary=not spec.revision)
        # Fission's clients publish a snapshot, with a copy of its Package.
        then = Function(metadata=function.metadata, spec=spec.snapshot)
        environment = await cache.find(cache.environments, namespace, spec.snapshot.environment.name)
        package = await cache.find(cache.packages, namespace, spec.snapshot.package.ref.name)
        wanted = eligibility.latest_revision(then, environment, package)
        eligibility.check_admission(then, environment)
        if wanted.environment and spec.env_runtime_image:
            runtime = msgspec.structs.replace(wanted.environment.runtime, image=spec.env_runtime_image)
            frozen = msgspec.structs.replace(wanted.environment, runtime=runtime)
            wanted = msgspec.structs.replace(wanted, environment=frozen)
        is_own_package = spec.snapshot.package.ref.name != function.spec.package.ref.name
        if package and not is_own_package and spec.package_digest not in ("", releases.code_digest(wanted)):
            raise Blocked("PackageChanged", f"Package {package.metadata.name} no longer has this version's code.")
        await self._create(function, wanted)
        return wanted.name, wanted

    async def plan(self, function: Function, name: str, spec: RevisionSpec) -> RevisionPlan:
        """Reads the revision's Environment and inputs. Raises Blocked."""
        namespace, has_kubelet = function.metadata.namespace, self._context.platform.has_kubelet
        if blocked := eligibility.reserved(namespace, self._context.platform.reserved_namespace):
            raise blocked
        try:
            self._code_urls.archive(namespace, "" if spec.code.literal else spec.code.url)
        except ForeignArchive as error:
            raise Blocked("ForeignArchive", str(error)) from None
        environment = None
        if spec.environment:
            wanted = spec.function.environment.name
            environment = await self._cache.find(self._cache.environments, namespace, wanted)
            # A version has its own runtime, and must outlast a move of its function to another Environment.
            if environment is None and spec.function.executor == "poolmgr" and not names.qualifier_of(function.key[1]):
                raise eligibility.environment_missing(wanted)
        sources = await self._cache.sources.read(namespace, references(spec.function))
        pods_own = await self._cache.sources.read(namespace, {(one.kind, one.name) for one in of_pod(spec)})
        # Without Kubernetes there are no volumes and no sidecars.
        inputs = with_pod(
            resolve(spec.function, sources, spec.environment), of_pod(spec, main_only=not has_kubelet), pods_own
        )
        urls = self._code_urls, self._context.platform.router_url
        return RevisionPlan(name, spec, function.metadata, environment, inputs, not has_kubelet, *urls)

    async def make_newest(self, function: Function, name: str) -> bool:
        """Puts it last in the order that rollbacks follow. Returns whether that took a write."""
        revisions = self._all(function)
        last = max((each.sequence for each in revisions), default=0)
        for each in revisions:
            if each.metadata.name == name and not (each.sequence and each.sequence == last):
                change = {"metadata": {"annotations": {SEQUENCE_ANNOTATION: str(last + 1)}}}
                await self._store.patch(REVISION, *each.key, change)
                return True
        return False

    async def collect_garbage(self, function: Function, target: str, kept: int) -> None:
        status, back, loaded = function.status, function.status.rollback, function.status.loaded_revision
        # A revision that was rolled back to keeps its place, so that the next rollback goes further back.
        if loaded == status.latest_revision and await self.make_newest(function, loaded):
            return
        in_use = {status.serving_revision, status.latest_revision, target, back.to, back.revision, back.instead_of}
        in_use |= {version.revision for version in self._cache.versions_of(function.key)}
        for each in rollout.surplus(self._all(function), in_use, kept):
            with suppress(NotFound):
                await self._store.delete(REVISION, *each.key, uid=each.metadata.uid)

    async def _rollback_target(
        self, function: Function, back: Rollback, environment: Environment | None, package: Package | None
    ) -> Target:
        """The Package's code does not run, so it does not matter whether that builds."""
        current = revision_of(function, environment, package)
        try:
            if environment is None and function.spec.executor != "container":
                raise eligibility.environment_missing(function.spec.environment.name)
            eligibility.check_admission(function, environment)
            wanted = await self._with_edits(function, back, current)
            await self._create(function, current)
            await self._create(function, wanted)
            back = rollback.after_edits(back, wanted, current.name)
            return Target(current.name, back, await self.plan(function, back.revision, wanted))
        except Blocked as blocked:
            return Target(current.name, back, blocked=blocked)

    async def _with_edits(self, function: Function, back: Rollback, current: RevisionSpec) -> RevisionSpec:
        served = await self.get(function, back.revision)
        if served is None:
            raise Blocked("RevisionNotFound", f"Revision {back.revision} is no longer kept. Choose another.")
        wanted = rollback.with_edits(served, await self.get(function, back.instead_of) or current, current)
        name = wanted.function.environment.name
        # The rolled-back code may run in another Environment than the spec names.
        if wanted.environment and name != function.spec.environment.name:
            environment = await self._cache.find(self._cache.environments, function.metadata.namespace, name)
            if environment is None:
                raise eligibility.environment_missing(name)
            eligibility.check_admission(function, environment)
            other = revision_of(function, environment, None)
            return msgspec.structs.replace(wanted, environment=other.environment, service_account=other.service_account)
        return wanted

    async def _create(self, function: Function, spec: RevisionSpec) -> None:
        namespace, name = function.metadata.namespace, spec.name
        if self._cache.revisions.get(namespace, name) is None:
            metadata = {
                "labels": names.function_labels(function.metadata),
                "ownerReferences": [FUNCTION.owner_reference(function.metadata)],
            }
            with suppress(AlreadyExists):
                await self._store.create(REVISION, REVISION.manifest(namespace, name, metadata, spec=spec))

    def _all(self, function: Function) -> list[Revision]:
        return self._cache.revisions_of((function.metadata.namespace, function.metadata.uid))
