"""The Ingresses that triggers ask for. They live in the install namespace, beside the Service that they point at.

No Ingress is made or changed beyond its namespace's grants, and one is deleted when a grant that it uses is revoked.
One that never used any is left as it is: an `up` starts the routers before it writes the grants, and checks those.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from fissile.control.informer import FixedScope, Informer
from fissile.control.tenants import Tenants
from fissile.kube.errors import AlreadyExists, Forbidden, Invalid, NotFound
from fissile.model import names
from fissile.model.conditions import condition
from fissile.model.kinds import INGRESS
from fissile.model.names import PUBLIC_SERVICE
from fissile.model.resources.core import Generic
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.routes import ingress as rules
from fissile.model.routes.ingress import INGRESS_READY, Grants
from fissile.model.schema.fields import Condition, Json, Key
from fissile.store.base import Store

CLASS_ANNOTATION = "kubernetes.io/ingress.class"
OUR_ANNOTATIONS = "fissile.dev/annotations"  # the trigger's keys, to tell them from what controllers add


def ingress_name(namespace: str, trigger: str) -> str:
    """A namespace has no dot, so no two triggers get the same name."""
    name = trigger if namespace == "default" and "." not in trigger else f"{trigger}.{namespace}"
    if len(name) <= 253:
        return name
    return f"{name[:160].rstrip('-.')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}.{namespace}"


def build_ingress(trigger: HTTPTrigger, install_namespace: str, granted: Grants, class_name: str | None = None) -> Json:
    spec, config = trigger.spec, trigger.spec.ingress_config
    namespace, name = trigger.key
    host, path, path_type, tls_host = rules.rule_of(spec)
    backend = {"service": {"name": PUBLIC_SERVICE[0], "port": {"number": PUBLIC_SERVICE[1]}}}
    rule: Json = {"http": {"paths": [{"path": path, "pathType": path_type, "backend": backend}]}}
    if host != rules.EVERY_HOST:
        rule["host"] = host
    body: Json = {"rules": [rule]}
    if config.tls:
        body["tls"] = [{"secretName": config.tls, **({"hosts": [tls_host]} if tls_host != rules.EVERY_HOST else {})}]
    if class_name:
        # The API server refuses a class beside an annotation that names another.
        body["ingressClassName"] = None if CLASS_ANNOTATION in config.annotations else class_name
    labels = {
        rules.TRIGGER_NAME: names.label_value(name),
        rules.TRIGGER_NAMESPACE: namespace,
        names.FUNCTION_NAME: names.label_value(spec.function_ref.name) if spec.function_ref.type == "name" else "",
    }
    annotations = config.annotations | {
        names.ROUTED_FOR: name,
        OUR_ANNOTATIONS: ",".join(sorted(config.annotations)),
        rules.GRANTED: rules.needs_of(spec).within(granted).encode(),
    }
    metadata = {"labels": labels, "annotations": annotations}
    return INGRESS.manifest(install_namespace, ingress_name(namespace, name), metadata, spec=body)


def changes_to(live: Generic, wanted: Json) -> Json:
    """The merge patch for what differs. What others added, such as an ingress class, stays."""
    former = live.metadata.annotations.get(OUR_ANNOTATIONS, "").split(",")
    metadata = {
        "labels": _differing(live.metadata.labels, wanted["metadata"]["labels"]),
        "annotations": _differing(live.metadata.annotations, dict.fromkeys(former) | wanted["metadata"]["annotations"]),
    }
    change = {
        "metadata": {part: values for part, values in metadata.items() if values},
        "spec": _differing(live.spec, {"tls": None} | wanted["spec"]),
    }
    return {part: values for part, values in change.items() if values}


class Ingresses:
    def __init__(
        self, store: Store, namespace: str, tenants: Tenants, class_name: str | None, on_change: Callable[[Key], None]
    ) -> None:
        self.informer = Informer(
            store, INGRESS, FixedScope(namespace), {rules.TRIGGER_NAME: None, rules.TRIGGER_NAMESPACE: None}
        )
        self._store = store
        self._namespace = namespace
        self._tenants = tenants
        self._class_name = class_name
        self._of_trigger = self.informer.index(lambda ingress: [rules.trigger_of(ingress.metadata)])

        def notify(old: Generic | None, new: Generic | None) -> None:
            for ingress in filter(None, (old, new)):
                on_change(rules.trigger_of(ingress.metadata))

        self.informer.subscribe(notify)

    async def remove(self, trigger: Key, but: str = "") -> None:
        for ingress in self._of_trigger(trigger):
            if ingress.metadata.name != but:
                with suppress(NotFound):
                    await self._store.delete(INGRESS, *ingress.key, uid=ingress.metadata.uid)

    async def remove_if_revoked(self, trigger: Key) -> None:
        """For a trigger that is not valid. Its Ingress stays as it was, but not past a grant."""
        if self._grants_used(trigger).beyond(self._allowed(trigger[0])):
            await self.remove(trigger)

    async def ensure(self, trigger: HTTPTrigger, *, is_admitted: bool) -> Condition | None:
        """A route that is not admitted gets none, and is still told which grants it lacks."""
        if not self.informer.covers(self._namespace):
            return condition(INGRESS_READY, None, "IngressPending", "The router has not been able to list Ingresses.")
        namespace = trigger.metadata.namespace
        if lacking := rules.needs_of(trigger.spec).beyond(self._allowed(namespace)):
            if self._grants_used(trigger.key):
                await self.remove(trigger.key)
            fix = rules.how_to_grant(
                lacking, rules.grants_setting(namespace, is_tenant=not self._tenants.is_plain(namespace))
            )
            message = f"Its Ingress asks for more than namespace {namespace} was granted. Have the install {fix}"
            return condition(INGRESS_READY, False, "IngressNotGranted", message)
        if not is_admitted:
            await self.remove(trigger.key)
            return None
        wanted = build_ingress(trigger, self._namespace, self._tenants.grants(namespace), self._class_name)
        name = wanted["metadata"]["name"]
        await self.remove(trigger.key, but=name)
        try:
            live = self.informer.get(self._namespace, name) or await self._create(wanted)
            if rules.trigger_of(live.metadata) != trigger.key:
                message = f"Ingress {self._namespace}/{name} belongs to something else. Rename the trigger."
                return condition(INGRESS_READY, False, "IngressNameTaken", message)
            if change := changes_to(live, wanted):
                await self._store.patch(INGRESS, *live.key, change)
        except (Invalid, Forbidden) as error:
            return condition(INGRESS_READY, False, "IngressRefused", str(error))
        return condition(INGRESS_READY, True, "IngressCreated", f"Ingress {self._namespace}/{name}")

    def _allowed(self, namespace: str) -> Grants:
        granted = self._tenants.grants(namespace)
        return granted | rules.ONE_TEAM if self._tenants.is_one_team() else granted

    def _grants_used(self, trigger: Key) -> Grants:
        grants = Grants()
        for ingress in self._of_trigger(trigger):
            grants |= Grants.decode(ingress.metadata.annotations.get(rules.GRANTED, ""))
        return grants

    async def _create(self, wanted: Json) -> Generic:
        try:
            return INGRESS.parse(await self._store.create(INGRESS, wanted))
        except AlreadyExists:
            return INGRESS.parse(await self._store.get(INGRESS, self._namespace, wanted["metadata"]["name"]))


def _differing(live: Json, wanted: Json) -> Json:
    return {key: value for key, value in wanted.items() if live.get(key) != value}
