"""The Workers interface on Kubernetes: each group is a Deployment.

Invariants:
- All that is known of a group or a worker is in the cluster, so a new executor adopts what it finds.
- A claim is one write, which takes the pod out of its ReplicaSet and gives it to the group's owner. A pod is
  thus never without an owner, and nothing is left when the owner is deleted while no executor runs.
- The allow-list judges the pod that we ask for. What admission webhooks add to it later, such as a cloud's
  token or a mesh's sidecar, is the cluster's own choice and is neither checked nor taken for drift.
"""

import asyncio
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

from msgspec import structs

from fissile.auth.keys import Keys
from fissile.base.aio import move_on_after
from fissile.base.tasks import Background, forever, run_together
from fissile.control.tenants import Tenants
from fissile.kube.errors import Invalid, NotFound
from fissile.model import names
from fissile.model.kinds import AUTOSCALER, DEPLOYMENT, NETWORK_POLICY, POD, SECRET, SERVICE
from fissile.model.pods import safety
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile.protocol.agent import SHUTDOWN_SECONDS, AgentState, AgentUnreachable, SpecializeRequest, failure
from fissile.protocol.agent_client import RemoteAgent
from fissile.protocol.builds import BuilderControl, RemoteBuilder
from fissile.settings.workers import WorkerSettings
from fissile.store.rest import RestStore
from fissile.workers.base import Group, GroupState, Unrunnable, Worker
from fissile.workers.merge import overridden_resources, refuse_unsafe
from fissile.workers.pods import label_keys, manifests
from fissile.workers.pods.crashed import CrashedPods, has_crashed
from fissile.workers.pods.directory import PodDirectory, cause_of_exit, worker_of
from fissile.workers.pods.keys import AgentKeys
from fissile.workers.pods.owned import OwnedObjects
from fissile.workers.pods.podspec import build_pod, has_open_port

AGENT_TIMEOUT_SECONDS = 2
EXIT_SECONDS = 3
_NOT_ISOLATED = (
    "its {} listens on a port that other namespaces could reach, as this cluster does not enforce NetworkPolicies; "
    "{}, or ask an administrator to turn enforcement on and run `pulumi up`"
)


class _ExposedAgent(RemoteAgent):
    """The agent of a pod that nothing keeps other namespaces from."""

    async def specialize(self, request: SpecializeRequest) -> None:
        if request.get("command"):
            raise failure("NotIsolated", _NOT_ISOLATED.format("command", "give an entry point in its place"))
        await super().specialize(request)


class PodWorkers(PodDirectory):
    """Workers as pods. Only one may run at a time, as each rewrites the agents' keys to match its own."""

    def __init__(self, store: RestStore, tenants: Tenants, keys: Keys, settings: WorkerSettings) -> None:
        super().__init__(store, tenants)
        self._store, self._tenants, self._agent_keys, self._settings = store, tenants, keys.of("agent"), settings
        self._images = manifests.own_images(settings)
        self._deployments = OwnedObjects(store, DEPLOYMENT, tenants, label_keys.GROUP)
        self._services = OwnedObjects(store, SERVICE, tenants, label_keys.GROUP)
        self._autoscalers = OwnedObjects(store, AUTOSCALER, tenants, label_keys.GROUP)
        self._keys = AgentKeys(store, tenants, self._agent_keys, settings, self._key_users)
        self._crashed = CrashedPods(store, self._pods, settings, self._is_over_quota)
        self._with_policies: set[tuple[str, str]] = set()
        # The Deployment is removed last: for as long as it is listed, an interrupted removal is tried again.
        self._owned = parts = [*([] if self._of_builders else [self._autoscalers, self._services]), self._deployments]
        self._caches = [self._pods, self._keys.secrets.cache, *(part.cache for part in parts)]
        for part in parts:
            part.cache.subscribe(self._on_owned)
        self._keys.secrets.cache.subscribe(self._on_key)
        for cache in (self._pods, self._deployments.cache):
            cache.subscribe(self._on_key_user)
        self._background = Background()
        if not self._of_builders:
            self._pods.subscribe(self._on_exit)
        tenants.follow(self._on_tenants)

    async def run(self) -> NoReturn:
        loops = {cache.kind.plural: cache.run() for cache in self._caches} | {"keys": self._maintain_keys()}
        if not self._of_builders:
            loops |= {"crashed pods": self._crashed.run(), "exits": self._background.run()}
        await run_together(loops)

    async def synced(self) -> None:
        for cache in self._caches:
            await cache.synced()

    def groups(self) -> Collection[GroupState]:
        return [_state_of(deployment) for deployment in self._deployments.cache.all() if self._is_mine(deployment)]

    def group(self, namespace: str, name: str) -> GroupState | None:
        deployment = self._deployments.cache.get(namespace, name)
        return _state_of(deployment) if deployment and self._is_mine(deployment) else None

    async def ensure(self, group: Group) -> list[str]:
        settings, account = self._settings, group.template.service_account
        pod = build_pod(group, settings, self._tenants.service_accounts(group.namespace))
        if self._are_ports_exposed() and has_open_port(group, pod, settings):
            await self._stop_group(group)  # it may have started while it was alone, or while policies were enforced
            raise Unrunnable("NotIsolated", _NOT_ISOLATED.format("image", "use a built-in environment"))
        await self._reject_token_secrets(group.namespace, pod)
        await self._ensure_policies(group)
        unhonoured = overridden_resources(group.template, pod["containers"][0])
        await self._keys.ensure(group.namespace, group.owner)
        try:
            identity, at_once = self._tenants.identity(group.namespace, account), self._has_unusable_pods(group)
            deployment = manifests.build_deployment(group, pod, settings, identity=identity, all_at_once=at_once)
            await self._deployments.ensure(deployment, partial(manifests.replicas_for, group))
            if group.autoscaling:
                await self._services.ensure(manifests.build_service(group, pod, settings))
                autoscaler = manifests.build_autoscaler(group, group.autoscaling, pod, settings)
                await self._autoscalers.ensure(autoscaler)
                unhonoured += manifests.unmeasurable(autoscaler, pod)
        except Invalid as error:
            raise Unrunnable("InvalidPodSpec", str(error)) from None
        return unhonoured

    async def remove(self, namespace: str, group: str) -> None:
        self._with_policies.discard((namespace, group))
        for part in self._owned:
            await part.delete(namespace, group)

    async def assign(
        self, worker: Worker, revisions: Collection[str], *, claim: bool, labels: Mapping[str, str] | None = None
    ) -> None:
        if not (pod := self._pods.get(*worker.key)):
            return
        annotations = {label_keys.REVISIONS: ",".join(sorted(revisions))}
        metadata: Json = {"labels": label_keys.inherited(labels or {}), "annotations": annotations}
        if claim:
            metadata["labels"] |= {label_keys.MEMBER: None, names.MANAGED: "false"}
            owner = json.loads(pod.metadata.annotations.get(label_keys.OWNER, "null"))
            metadata["ownerReferences"] = manifests.owner_references(owner, self._settings) if owner else []
        with suppress(NotFound):
            await self._store.patch(POD, *worker.key, {"metadata": metadata})

    async def stop(self, worker: Worker) -> None:
        finished, pod = await self._state_if_finished(worker), self._pods.get(*worker.key)
        with suppress(NotFound):
            if not (finished and pod and has_crashed(pod, finished) and await self._crashed.keep(pod)):
                # An image that ignores SIGTERM would otherwise use all of its grace period.
                await self._store.delete(POD, *worker.key, grace_seconds=SHUTDOWN_SECONDS if finished else None)

    def agent(self, worker: Worker) -> RemoteAgent:
        keys, client = (
            self._agent_keys.scoped(worker.namespace),
            _ExposedAgent if self._are_ports_exposed() else RemoteAgent,
        )
        return client(worker.name, worker.address, keys, encrypts=worker.encrypts)

    def _are_ports_exposed(self) -> bool:
        return not self._settings.isolated and self._tenants.are_several()

    def _on_exit(self, old: Generic | None, new: Generic | None) -> None:
        """The agent logs the calls that the exit broke off, and cannot tell a crash from a memory kill."""
        if not (old and new and self._is_mine(new) and new.status["address"]):
            return
        if (cause := cause_of_exit(new.status["error"])) and cause != cause_of_exit(old.status["error"]):
            self._background.spawn("report an exit", self._report_exit(worker_of(new), cause))

    async def _report_exit(self, worker: Worker, cause: str) -> None:
        with suppress(AgentUnreachable):
            await self.agent(worker).report_exit(cause)

    def _worker_of(self, pod: Generic) -> Worker:
        worker = worker_of(pod, self._images)
        identity = self._tenants.identity(worker.namespace, pod.spec["account"])
        has_identity = pod.metadata.annotations.get(names.IDENTITY, "") == identity
        return worker if has_identity else replace(worker, outdated=True)

    async def _stop_group(self, group: Group) -> None:
        if self._deployments.cache.get(group.namespace, group.name):
            await self.remove(group.namespace, group.name)
        for worker in self.all():
            if (worker.namespace, worker.group) == (group.namespace, group.name) and not worker.stopping:
                await self.stop(worker)

    async def _ensure_policies(self, group: Group) -> None:
        """Once for each group, as its namespace may have been made anew."""
        key = group.namespace, group.name
        if self._settings.policies and key not in self._with_policies and not self._tenants.is_listed(group.namespace):
            for policy in manifests.build_policies(group.namespace, self._settings):
                await self._store.apply(NETWORK_POLICY, policy)
            self._with_policies.add(key)

    async def _maintain_keys(self) -> NoReturn:
        await self.synced()
        await self._keys.run()

    def _has_unusable_pods(self, group: Group) -> bool:
        """Whether a pool has agents that are too old to be given code."""
        members = (one for one in self.all() if (one.namespace, one.group) == (group.namespace, group.name))
        return not group.autoscaling and any(not (one.encrypts or one.claimed) for one in members)

    def _key_users(self) -> list[GroupState | Worker]:
        """An Environment's builders share the key of its pool."""
        return [*map(_state_of, self._deployments.cache.all()), *map(worker_of, self._pods.all())]

    async def _state_if_finished(self, worker: Worker) -> AgentState | None:
        with suppress(AgentUnreachable, TimeoutError):
            async with asyncio.timeout(AGENT_TIMEOUT_SECONDS):
                state = await self.agent(worker).state()
            # A pod is kept for its log only once its code has ended. Code that cannot be ended goes with the pod.
            async with move_on_after(EXIT_SECONDS):
                while state.get("exiting") and all(load["phase"] == "ended" for load in state["loads"]):
                    await asyncio.sleep(0.1)
                    state = await self.agent(worker).state()
            return state if all(load["phase"] == "ended" for load in state["loads"]) else None
        return None

    def _is_over_quota(self, namespace: str) -> bool:
        groups = (one for one in self._deployments.cache.all() if one.metadata.namespace == namespace)
        return any("exceeded quota" in one.status["error"] for one in groups)

    async def _reject_token_secrets(self, namespace: str, pod: Json) -> None:
        """A Secret's name does not tell that it holds a service account's token."""
        for name in sorted(safety.references(pod).secrets):
            with suppress(NotFound):
                if not names.is_platform_secret(name):
                    secret = SECRET.parse(await self._store.get(SECRET, namespace, name))
                    refuse_unsafe(safety.secret_errors(name, secret.type))

    def _on_owned(self, old: Generic | None, new: Generic | None) -> None:
        if new and new.status["error"]:
            self._crashed.review(new.metadata.namespace)
        if (part := new or old) and self._is_mine(part) and _differ(old, new):
            self._publish_group(_state_of(self._deployments.cache.get(*part.key) or part))

    def _on_key(self, old: Generic | None, new: Generic | None) -> None:
        if old and _differ(old, new):
            owner = old.metadata.namespace, old.metadata.labels.get(names.OWNER_UID)
            for state in self.groups():
                if (state.namespace, state.owner_uid) == owner:
                    self._publish_group(state)

    def _on_key_user(self, old: Generic | None, new: Generic | None) -> None:
        if old and not new:
            self._keys.release(old.metadata.namespace, old.metadata.labels.get(names.OWNER_UID, ""))

    def _on_tenants(self, _namespaces: Collection[str | None]) -> None:
        """A service account may have been added, removed or annotated."""
        for pod in self._pods.all():
            self._on_pod(pod, pod)
        for state in self.groups():
            self._publish_group(state)


def _state_of(part: Generic) -> GroupState:
    return GroupState(
        namespace=part.metadata.namespace,
        name=part.metadata.name,
        owner_uid=part.metadata.labels.get(names.OWNER_UID, ""),
        size=part.spec["replicas"],
        error=part.status["error"],
    )


def _differ(old: Generic | None, new: Generic | None) -> bool:
    """Whether they differ in more than the status that their controllers keep writing."""
    if not old or not new:
        return True
    as_old = structs.replace(new.metadata, resource_version=old.metadata.resource_version)
    return old != structs.replace(new, metadata=as_old)


class PodBuilders(PodWorkers):
    """Builders as pods. They have no Services or autoscalers, and the executor maintains their agents' keys."""

    _of_builders = True

    def builder(self, worker: Worker) -> BuilderControl:
        return RemoteBuilder(worker.name, worker.address, self._agent_keys.scoped(worker.namespace))

    async def _maintain_keys(self) -> NoReturn:
        await forever()

    def _on_key_user(self, old: Generic | None, new: Generic | None) -> None:
        pass
