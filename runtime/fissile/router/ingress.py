"""The Ingresses that triggers ask for. They live in the install namespace, beside the Service that they point at."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

from fissile.control.informer import FixedScope, Informer, Key
from fissile.model import names
from fissile.model.conditions import condition
from fissile.model.kinds import INGRESS
from fissile.model.resources.core import Generic
from fissile.model.resources.fields import Condition, Json
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.settings.router import PUBLIC_SERVICE
from fissile.store.base import AlreadyExists, Forbidden, Invalid, NotFound, Store

INGRESS_READY = "IngressReady"
TRIGGER_NAME, TRIGGER_NAMESPACE = "triggerName", "triggerNamespace"
OUR_ANNOTATIONS = "fissile.dev/annotations"  # the trigger's keys, to tell them from what controllers add


def ingress_name(namespace: str, trigger: str) -> str:
    """A namespace has no dot, so no two triggers get the same name."""
    name = trigger if namespace == "default" and "." not in trigger else f"{trigger}.{namespace}"
    if len(name) <= 253:
        return name
    return f"{name[:160].rstrip('-.')}-{hashlib.sha256(name.encode()).hexdigest()[:16]}.{namespace}"


def build_ingress(trigger: HTTPTrigger, install_namespace: str) -> Json:
    spec, config = trigger.spec, trigger.spec.ingress_config
    namespace, name = trigger.key
    host, path = (config.host, config.path) if config.host and config.path else (spec.host, spec.path)
    backend = {"service": {"name": PUBLIC_SERVICE[0], "port": {"number": PUBLIC_SERVICE[1]}}}
    rule: Json = {"http": {"paths": [{"path": path, "pathType": "ImplementationSpecific", "backend": backend}]}}
    if host not in ("", "*"):
        rule["host"] = host
    body: Json = {"rules": [rule]}
    if config.tls:
        secured = config.host if config.host not in ("", "*") else rule.get("host")
        body["tls"] = [{"secretName": config.tls, **({"hosts": [secured]} if secured else {})}]
    labels = {
        TRIGGER_NAME: names.label_value(name),
        TRIGGER_NAMESPACE: namespace,
        names.FUNCTION_NAME: names.label_value(spec.function_ref.name) if spec.function_ref.type == "name" else "",
    }
    annotations = config.annotations | {names.ROUTED_FOR: name, OUR_ANNOTATIONS: ",".join(sorted(config.annotations))}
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
    def __init__(self, store: Store, namespace: str, on_change: Callable[[Key], None]) -> None:
        self.informer = Informer(store, INGRESS, FixedScope(namespace), {TRIGGER_NAME: None, TRIGGER_NAMESPACE: None})
        self._store = store
        self._namespace = namespace
        self._of_trigger = self.informer.index(lambda ingress: [_trigger_of(ingress)])

        def notify(old: Generic | None, new: Generic | None) -> None:
            for ingress in filter(None, (old, new)):
                on_change(_trigger_of(ingress))

        self.informer.subscribe(notify)

    async def remove(self, trigger: Key, but: str = "") -> None:
        for ingress in self._of_trigger(trigger):
            if ingress.metadata.name != but:
                with suppress(NotFound):
                    await self._store.delete(INGRESS, *ingress.key, uid=ingress.metadata.uid)

    async def ensure(self, trigger: HTTPTrigger) -> Condition:
        if not self.informer.covers(self._namespace):
            return condition(INGRESS_READY, None, "IngressPending", "The router has not been able to list Ingresses.")
        wanted = build_ingress(trigger, self._namespace)
        name = wanted["metadata"]["name"]
        await self.remove(trigger.key, but=name)
        try:
            live = self.informer.get(self._namespace, name) or await self._create(wanted)
            if _trigger_of(live) != trigger.key:
                message = f"Ingress {self._namespace}/{name} belongs to something else. Rename the trigger."
                return condition(INGRESS_READY, False, "IngressNameTaken", message)
            if change := changes_to(live, wanted):
                await self._store.patch(INGRESS, *live.key, change)
        except (Invalid, Forbidden) as error:
            return condition(INGRESS_READY, False, "IngressRefused", str(error))
        return condition(INGRESS_READY, True, "IngressCreated", f"Ingress {self._namespace}/{name}")

    async def _create(self, wanted: Json) -> Generic:
        try:
            return INGRESS.parse(await self._store.create(INGRESS, wanted))
        except AlreadyExists:
            return INGRESS.parse(await self._store.get(INGRESS, self._namespace, wanted["metadata"]["name"]))


def _trigger_of(ingress: Generic) -> Key:
    labels = ingress.metadata.labels
    name = ingress.metadata.annotations.get(names.ROUTED_FOR) or labels.get(TRIGGER_NAME, "")
    return labels.get(TRIGGER_NAMESPACE, ""), name


def _differing(live: Json, wanted: Json) -> Json:
    return {key: value for key, value in wanted.items() if live.get(key) != value}
