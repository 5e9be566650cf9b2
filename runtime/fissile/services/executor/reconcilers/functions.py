"""The Function reconciler: makes its Revisions, tells the fleet which to serve and try, and reports."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

import msgspec

from fissile.control.status import publish
from fissile.kube.errors import AlreadyExists, NotFound
from fissile.model import names, rollback
from fissile.model.archives import ForeignArchive
from fissile.model.conditions import condition
from fissile.model.kinds import FUNCTION, PACKAGE, REVISION
from fissile.model.resources.environment import Environment
from fissile.model.resources.function import Function, LoadFailure, Rollback
from fissile.model.resources.package import Package
from fissile.model.resources.revision import SEQUENCE_ANNOTATION, Revision, RevisionSpec, revision_of
from fissile.model.schema.fields import Condition
from fissile.services.context import Context
from fissile.services.executor import rollout
from fissile.services.executor.inputs import Blocked, of_pod, references, resolve, with_pod
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.reconcilers import eligibility
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.interfaces import FleetInterface, ScalerInterface
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.scaler import Assignment
from fissile.services.presigned_urls import Links
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Key

# A Secret or ConfigMap is often replaced by deleting it and making it again. Within the first time that is an ordinary
# change of its values. After it no worker that has them takes a call, and until the second time calls wait.
REPLACEMENT_SECONDS, MISSING_INPUT_SECONDS = 2.0, 15.0
# After this a deleted function's finalizer no longer waits for its last calls.
CLEANUP_SECONDS = 10.0
_OPTIONAL_CONDITIONS = ("PackageReady", "SettingsHonoured", "WorkersStable")


class _Target(NamedTuple):
    latest: str  # the name of what the spec amounts to, if that is known
    rollback: Rollback
    plan: RevisionPlan | None = None  # what should serve
    blocked: Blocked | None = None


class FunctionReconciler:
    def __init__(
        self, context: Context, settings: ExecutorSettings, catalog: InformerCache, fleet: FleetInterface
    ) -> None:
        self._context = context
        self._links = Links(context)
        self._store = context.store
        self._settings = settings
        self._catalog = catalog
        self._fleet = fleet
        self._blocked_since: dict[Key, float] = {}
        self._deleted_since: dict[Key, float] = {}
        self._now = asyncio.get_running_loop().time

    async def reconcile(self, key: Key) -> float | None:
        function = self._catalog.functions.get(*key)
        if pause := self._catalog.pauses.left(key, function):
            return pause
        if function is None:
            self._fleet.forget(key)
            self._blocked_since.pop(key, None)
            self._deleted_since.pop(key, None)
            return None
        if function.metadata.deletion_timestamp:
            return await self._clean_up(function)
        scaler = self._fleet.scaler(function.metadata)
        latest, rolled_back, target, blocked = await self._target(function)
        earlier = await self._revision(function, function.status.serving_revision)
        status = function.status
        if status.rollback.to and rolled_back == Rollback(request=status.rollback.request):
            # New code ends it. If that is bad too, the next rollback must not go to the code that was given up.
            await self._make_newest(function, status.loaded_revision)
        if earlier is None:
            status = msgspec.structs.replace(status, serving_revision="", loaded_revision="")
        serving, serving_blocked = await self._serving_plan(function, earlier)
        if pause := self._awaits_replacement(key, scaler):
            return pause

        _recall(scaler, function, target, serving)
        target_name = target.revision if target else ""
        decision = rollout.decide(status, target_name, scaler.outcomes)
        if target and decision.serving == target.revision:
            serving, serving_blocked = target, None
        trial = target if decision.needs_trial else None
        deferred = bool(trial and serving and target_name == latest and scaler.idle and _can_wait(trial, serving))
        stopped = serving_blocked or (blocked if serving is None else None)
        hoping = self._left(key, MISSING_INPUT_SECONDS) if serving is None else 0
        scaler.assign(Assignment(serving, trial, deferred, "" if hoping else str(stopped or ""), bool(hoping)))

        failing = next((name for name in (target_name, decision.serving) if _error(scaler, name)), "")
        error = msgspec.structs.replace(_error(scaler, failing) or LoadFailure(), revision=failing)
        loaded = rollout.loaded_condition(
            decision, target_name, self._outcome(scaler, target), blocked, deferred=deferred
        )
        ready = rollout.ready_condition(decision, self._outcome(scaler, serving), stopped, loaded)
        written = await publish(
            self._store,
            FUNCTION,
            function,
            [ready, loaded, *self._other_conditions(function, scaler, serving)],
            drop=_OPTIONAL_CONDITIONS,
            serving_revision=decision.serving,
            latest_revision=latest or status.latest_revision,
            loaded_revision=decision.loaded,
            load_error=error,
            rollback=rolled_back,
        )
        if written is None:
            await self._set_finalizer(function, self._settings.finalizer)
            await self._tidy_revisions(function, target_name)
        return hoping or None

    async def follow(self, key: Key) -> float | None:
        """In place of `reconcile` while another leads: serves what the status names, and writes nothing."""
        function = self._catalog.functions.get(*key)
        if function is None or function.metadata.deletion_timestamp:
            self._fleet.forget(key)
            self._blocked_since.pop(key, None)
            self._deleted_since.pop(key, None)
            return None
        scaler = self._fleet.scaler(function.metadata)
        spec = await self._revision(function, function.status.serving_revision)
        serving, blocked = await self._serving_plan(function, spec)
        if pause := self._awaits_replacement(key, scaler):
            return pause
        hoping = self._left(key, MISSING_INPUT_SECONDS)
        ready = function.status.condition("Ready")
        refusal = ready.message if serving is None and ready and ready.status == "False" else ""
        scaler.assign(Assignment(serving, None, False, "" if hoping else str(blocked or refusal), bool(hoping)))
        return hoping or None

    def _awaits_replacement(self, key: Key, scaler: ScalerInterface) -> float:
        return self._left(key, REPLACEMENT_SECONDS) if scaler.assignment.serving else 0

    def _left(self, key: Key, seconds: float) -> float:
        """Of that time since an input of the serving revision went missing."""
        since = self._blocked_since.get(key)
        return 0 if since is None else max(since + seconds - self._now(), 0)

    async def _target(self, function: Function) -> _Target:
        namespace, spec, catalog = function.metadata.namespace, function.spec, self._catalog
        environment = package = None
        if spec.executor != "container":
            environment = await catalog.find(catalog.environments, namespace, spec.environment.name)
            package = await catalog.find(catalog.packages, namespace, spec.package.ref.name)
        back = rollback.state(function, environment, package)
        if package and not back.to and (function.status.rollback.to or rollback.pending_request(function)):
            # The end is final, so it must not come of a watch that is behind the one who asked.
            with suppress(NotFound):
                package = PACKAGE.parse(await self._store.get(PACKAGE, *package.key))
            back = rollback.state(function, environment, package)
        if back.to:
            return await self._rolled_back(function, back, environment, package)
        latest = ""
        try:
            wanted = eligibility.latest_revision(function, environment, package)
            latest = wanted.name
            if refusal := eligibility.refusal(function, environment):
                raise refusal
            plan = await self._plan(function, latest, wanted)
        except Blocked as blocked:
            return _Target(latest, back, blocked=blocked)
        await self._keep(function, wanted)
        return _Target(latest, back, plan)

    async def _rolled_back(
        self, function: Function, back: Rollback, environment: Environment | None, package: Package | None
    ) -> _Target:
        """The Package's code does not run, so it does not matter whether that builds."""
        current = revision_of(function, environment, package)
        try:
            if environment is None and function.spec.executor != "container":
                raise eligibility.environment_missing(function.spec.environment.name)
            if refusal := eligibility.refusal(function, environment):
                raise refusal
            wanted = await self._with_edits(function, back, current)
            await self._keep(function, current)
            await self._keep(function, wanted)
            back = rollback.after_edits(back, wanted, current.name)
            return _Target(current.name, back, await self._plan(function, back.revision, wanted))
        except Blocked as blocked:
            return _Target(current.name, back, blocked=blocked)

    async def _with_edits(self, function: Function, back: Rollback, current: RevisionSpec) -> RevisionSpec:
        served = await self._revision(function, back.revision)
        if served is None:
            raise Blocked("RevisionNotFound", f"Revision {back.revision} is no longer kept. Choose another.")
        wanted = rollback.with_edits(served, await self._revision(function, back.instead_of) or current, current)
        name, catalog = wanted.function.environment.name, self._catalog
        # The rolled-back code may run in another Environment than the spec names.
        if wanted.environment and name != function.spec.environment.name:
            environment = await catalog.find(catalog.environments, function.metadata.namespace, name)
            if environment is None:
                raise eligibility.environment_missing(name)
            if refusal := eligibility.refusal(function, environment):
                raise refusal
            other = revision_of(function, environment, None)
            return msgspec.structs.replace(wanted, environment=other.environment, service_account=other.service_account)
        return wanted

    async def _keep(self, function: Function, spec: RevisionSpec) -> None:
        namespace, name = function.metadata.namespace, spec.name
        if self._catalog.revisions.get(namespace, name) is None:
            metadata = {
                "labels": names.function_labels(function.metadata),
                "ownerReferences": [FUNCTION.owner_reference(function.metadata)],
            }
            with suppress(AlreadyExists):
                await self._store.create(REVISION, REVISION.manifest(namespace, name, metadata, spec=spec))

    async def _revision(self, function: Function, name: str) -> RevisionSpec | None:
        revision = await self._catalog.find(self._catalog.revisions, function.metadata.namespace, name)
        return revision.spec if revision and revision.spec.function_uid == function.metadata.uid else None

    async def _plan(self, function: Function, name: str, spec: RevisionSpec) -> RevisionPlan:
        namespace, embedded = function.metadata.namespace, self._context.embedded is not None
        if refusal := eligibility.reserved(namespace, self._context.reserved_namespace):
            raise refusal
        try:
            self._links.archive(namespace, "" if spec.code.literal else spec.code.url)
        except ForeignArchive as error:
            raise Blocked("ForeignArchive", str(error)) from None
        environment = None
        if spec.environment:
            wanted = spec.function.environment.name
            environment = await self._catalog.find(self._catalog.environments, namespace, wanted)
            if environment is None and spec.function.executor == "poolmgr":
                raise eligibility.environment_missing(wanted)
        sources = await self._catalog.sources.read(namespace, references(spec.function))
        pods_own = await self._catalog.sources.read(namespace, {(one.kind, one.name) for one in of_pod(spec)})
        # Without Kubernetes there are no volumes and no sidecars.
        inputs = with_pod(resolve(spec.function, sources), of_pod(spec, main_only=embedded), pods_own)
        return RevisionPlan(name, spec, function.metadata, environment, inputs, embedded, self._links)

    async def _serving_plan(
        self, function: Function, spec: RevisionSpec | None
    ) -> tuple[RevisionPlan | None, Blocked | None]:
        # Such a field is in no revision, so the one that serves may be the very one that ignores it.
        environment = self._catalog.environments.get(function.metadata.namespace, function.spec.environment.name)
        plan, blocked = None, eligibility.unsupported(function) or eligibility.unsupported(environment)
        if spec and not blocked:
            try:
                plan = await self._plan(function, function.status.serving_revision, spec)
            except Blocked as error:
                blocked = error
        if blocked and blocked.missing_input:
            self._blocked_since.setdefault(function.key, self._now())
        else:
            self._blocked_since.pop(function.key, None)
        return plan, blocked

    def _outcome(self, scaler: ScalerInterface, plan: RevisionPlan | None) -> TrialResult | None:
        """A group can fail before any start is tried."""
        if plan is None:
            return None
        groups = self._fleet.groups
        problem = groups.problem(plan.deployment) if plan.deployment else groups.refusal(plan.pool)
        if problem and plan is scaler.assignment.serving:
            return TrialResult(plan.inputs.digest, problem.reason, plan.inputs.masked(str(problem)))
        return scaler.outcomes.get(plan.revision)

    def _other_conditions(
        self, function: Function, scaler: ScalerInterface, serving: RevisionPlan | None
    ) -> list[Condition]:
        found = []
        if function.spec.executor != "container":
            package = self._catalog.packages.get(function.metadata.namespace, function.spec.package.ref.name)
            environment = self._catalog.environments.get(function.metadata.namespace, function.spec.environment.name)
            if blocked := eligibility.package_blocks(function, environment, package):
                found.append(condition("PackageReady", False, blocked.reason, str(blocked)))
            else:
                found.append(condition("PackageReady", True, "PackageReady"))
        unhonoured = list(self._fleet.groups.unhonoured(serving.deployment or serving.pool)) if serving else []
        if function.spec.podspec and function.spec.executor != "container":
            unhonoured.append("Only a container function has a podspec. Put it in the Environment's runtime.podspec.")
        if unhonoured:
            found.append(condition("SettingsHonoured", False, "NotHonoured", " ".join(unhonoured)))
        if scaler.last_ending:
            found.append(condition("WorkersStable", False, "WorkerEnded", scaler.last_ending))
        return found

    async def _tidy_revisions(self, function: Function, target: str) -> None:
        status = function.status
        # A rollback keeps its place, so that the next one goes further back.
        if status.loaded_revision == status.latest_revision and await self._make_newest(
            function, status.loaded_revision
        ):
            return
        back = status.rollback
        in_use = {status.serving_revision, status.latest_revision, target, back.to, back.revision, back.instead_of}
        for each in rollout.surplus(self._revisions_of(function), in_use, self._settings.revisions_kept):
            with suppress(NotFound):
                await self._store.delete(REVISION, *each.key, uid=each.metadata.uid)

    async def _make_newest(self, function: Function, name: str) -> bool:
        """Tells whether that took a write."""
        revisions = self._revisions_of(function)
        last = max((each.sequence for each in revisions), default=0)
        for each in revisions:
            if each.metadata.name == name and not (each.sequence and each.sequence == last):
                change = {"metadata": {"annotations": {SEQUENCE_ANNOTATION: str(last + 1)}}}
                await self._store.patch(REVISION, *each.key, change)
                return True
        return False

    def _revisions_of(self, function: Function) -> list[Revision]:
        return self._catalog.revisions_of((function.metadata.namespace, function.metadata.uid))

    async def _clean_up(self, function: Function) -> float | None:
        scaler = self._fleet.scaler(function.metadata)
        scaler.assign(Assignment(refusal="The function is being deleted."))
        since = self._deleted_since.setdefault(function.key, self._now())
        if not scaler.idle and self._now() - since < CLEANUP_SECONDS:
            return 0.05
        await self._set_finalizer(function, False)
        self._deleted_since.pop(function.key, None)
        return None

    async def _set_finalizer(self, function: Function, wanted: bool) -> None:
        metadata = function.metadata
        if (names.FINALIZER in metadata.finalizers) != wanted:
            others = [each for each in metadata.finalizers if each != names.FINALIZER]
            finalizers = [*others, names.FINALIZER] if wanted else others
            change = {"metadata": {"resourceVersion": metadata.resource_version, "finalizers": finalizers}}
            await self._store.patch(FUNCTION, *function.key, change)


def _recall(scaler: ScalerInterface, function: Function, *plans: RevisionPlan | None) -> None:
    """Keeps the outcomes that still apply, and takes from the status those of an earlier executor."""
    status, known = function.status, scaler.outcomes
    scaler.outcomes = {}
    for plan in filter(None, plans):
        outcome = known.get(plan.revision)
        if outcome is None and status.load_error.revision == plan.revision and not scaler.has_assignment:
            said, masked = status.load_error, plan.inputs.masked
            error = msgspec.structs.replace(
                said, revision="", message=masked(said.message), traceback=masked(said.traceback)
            )
            outcome = TrialResult.remembered(plan.inputs.digest, error)
        elif outcome is None and status.loaded_revision == plan.revision:
            outcome = TrialResult(plan.inputs.digest)
        # New values of its Secrets may be just what a revision that failed was lacking.
        if outcome and (outcome.inputs_digest == plan.inputs.digest or not outcome.failed):
            scaler.outcomes[plan.revision] = outcome


def _error(scaler: ScalerInterface, revision: str) -> LoadFailure | None:
    outcome = scaler.outcomes.get(revision)
    return outcome.error if outcome else None


def _can_wait(trial: RevisionPlan, serving: RevisionPlan) -> bool:
    """Whether only the Environment has changed, under a function that keeps no workers of its own."""
    function = serving.spec.function
    same_code = (trial.spec.function, trial.spec.code) == (function, serving.spec.code)
    return same_code and trial.revision != serving.revision and not (serving.deployment and function.strategy.min_scale)
