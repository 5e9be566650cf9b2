"""What Ingresses and HTTPRoutes have in common. They live in the install namespace, beside the Service `router`.

None is made or changed beyond its namespace's grants, and one is deleted when a grant that it uses is revoked.
One that never used any is left as it is: an `up` starts the routers before it writes the grants, and checks those.
"""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress

from fissile.control.informer import FixedScope, Informer
from fissile.control.tenants import Tenants
from fissile.kube.errors import AlreadyExists, NotFound
from fissile.model import names
from fissile.model.resources.core import Generic
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.routes import ingress as rules
from fissile.model.routes.ingress import Grants
from fissile.model.schema.fields import Json, Key
from fissile.model.schema.kind import Kind
from fissile.store.base import Store

OUR_ANNOTATIONS = "fissile.dev/annotations"  # the trigger's keys, to tell them from what controllers add


class NameTaken(Exception):
    """The object that a trigger would have is something else's."""


def object_name(namespace: str, trigger: str) -> str:
    """A namespace has no dot, so no two triggers get the same name."""
    name = trigger if namespace == "default" and "." not in trigger else f"{trigger}.{namespace}"
    if len(name) <= 253:
        return name
    return f"{name[:160].rstrip('-.')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}.{namespace}"


def object_metadata(trigger: HTTPTrigger, annotations: Mapping[str, str], grants_used: Grants) -> Json:
    (namespace, name), function = trigger.key, trigger.spec.function_ref
    labels = {
        rules.TRIGGER_NAME: names.label_value(name),
        rules.TRIGGER_NAMESPACE: namespace,
        names.FUNCTION_NAME: names.label_value(function.name) if function.type == "name" else "",
    }
    ours = {names.ROUTED_FOR: name, OUR_ANNOTATIONS: ",".join(sorted(annotations)), rules.GRANTED: grants_used.encode()}
    return {"labels": labels, "annotations": {**annotations, **ours}}


def changes_to(live: Generic, wanted: Json, optional_field: str) -> Json:
    """The merge patch for what differs. What others added, such as an ingress class, stays."""
    former = live.metadata.annotations.get(OUR_ANNOTATIONS, "").split(",")
    metadata = {
        "labels": _differing(live.metadata.labels, wanted["metadata"]["labels"]),
        "annotations": _differing(live.metadata.annotations, dict.fromkeys(former) | wanted["metadata"]["annotations"]),
    }
    change = {
        "metadata": {part: values for part, values in metadata.items() if values},
        "spec": _differing(live.spec, {optional_field: None} | wanted["spec"]),
    }
    return {part: values for part, values in change.items() if values}


class TriggerObjects:
    """The objects of one kind that triggers own."""

    def __init__(
        self, store: Store, kind: Kind[Generic], namespace: str, tenants: Tenants, on_change: Callable[[Key], None]
    ) -> None:
        self.informer = Informer(
            store, kind, FixedScope(namespace), {rules.TRIGGER_NAME: None, rules.TRIGGER_NAMESPACE: None}
        )
        self._store, self._kind, self._namespace, self._tenants = store, kind, namespace, tenants
        self._of_trigger = self.informer.index(lambda one: [rules.trigger_of(one.metadata)])

        def notify(old: Generic | None, new: Generic | None) -> None:
            for one in filter(None, (old, new)):
                on_change(rules.trigger_of(one.metadata))

        self.informer.subscribe(notify)

    async def remove(self, trigger: Key, but: str = "") -> None:
        for one in self._of_trigger(trigger):
            if one.metadata.name != but:
                with suppress(NotFound):
                    await self._store.delete(self._kind, *one.key, uid=one.metadata.uid)

    async def remove_if_revoked(self, trigger: Key) -> None:
        """For a trigger that is not valid. Its object stays as it was, but not past a grant."""
        if self._grants_used(trigger).beyond(self._allowed(trigger[0])):
            await self.remove(trigger)

    async def _refuse_ungranted(self, trigger: Key, needs: Grants) -> str:
        """What its namespace lacks, or "" if it has all that it needs."""
        namespace = trigger[0]
        if not (lacking := needs.beyond(self._allowed(namespace))):
            return ""
        if self._grants_used(trigger):
            await self.remove(trigger)
        setting = rules.grants_setting(namespace, is_tenant=not self._tenants.is_plain(namespace))
        fix = rules.how_to_grant(lacking, setting, exposed_by=self._kind.name)
        return f"Its {self._kind.name} asks for more than namespace {namespace} was granted. Have the install {fix}"

    async def _apply(self, trigger: Key, wanted: Json, optional_field: str) -> Generic:
        name = wanted["metadata"]["name"]
        await self.remove(trigger, but=name)
        live = self.informer.get(self._namespace, name) or await self._create(wanted)
        if rules.trigger_of(live.metadata) != trigger:
            raise NameTaken(
                f"{self._kind.name} {self._namespace}/{name} belongs to something else. Rename the trigger."
            )
        if change := changes_to(live, wanted, optional_field):
            return self._kind.parse(await self._store.patch(self._kind, *live.key, change))
        return live

    def _allowed(self, namespace: str) -> Grants:
        granted = self._tenants.grants(namespace)
        return granted | rules.ONE_TEAM if self._tenants.is_one_team() else granted

    def _grants_used(self, trigger: Key) -> Grants:
        grants = Grants()
        for one in self._of_trigger(trigger):
            grants |= Grants.decode(one.metadata.annotations.get(rules.GRANTED, ""))
        return grants

    async def _create(self, wanted: Json) -> Generic:
        try:
            return self._kind.parse(await self._store.create(self._kind, wanted))
        except AlreadyExists:
            return self._kind.parse(await self._store.get(self._kind, self._namespace, wanted["metadata"]["name"]))


def _differing(live: Json, wanted: Json) -> Json:
    return {key: value for key, value in wanted.items() if live.get(key) != value}
