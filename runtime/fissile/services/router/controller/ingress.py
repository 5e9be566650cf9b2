"""The Ingresses that triggers ask for."""

from collections.abc import Callable

from fissile.control.tenants import Tenants
from fissile.kube.errors import Forbidden, Invalid
from fissile.model.conditions import condition
from fissile.model.kinds import INGRESS
from fissile.model.names import PUBLIC_SERVICE
from fissile.model.resources.httptrigger import HTTPTrigger
from fissile.model.routes import ingress as rules
from fissile.model.routes.ingress import EVERY_HOST, INGRESS_READY, Grants
from fissile.model.schema.fields import Condition, Json, Key
from fissile.services.router.controller.exposure import NameTaken, TriggerObjects, object_metadata, object_name
from fissile.store.base import Store

CLASS_ANNOTATION = "kubernetes.io/ingress.class"


def build_ingress(trigger: HTTPTrigger, install_namespace: str, granted: Grants, class_name: str | None = None) -> Json:
    spec, config = trigger.spec, rules.ingress_config_of(trigger.spec)
    (_, path, path_type, tls_host), hosts = rules.rule_of(spec), rules.exposed_hosts(spec)
    backend = {"service": {"name": PUBLIC_SERVICE[0], "port": {"number": PUBLIC_SERVICE[1]}}}
    rule: Json = {"http": {"paths": [{"path": path, "pathType": path_type, "backend": backend}]}}
    body: Json = {"rules": [rule if host == EVERY_HOST else rule | {"host": host} for host in hosts]}
    if config.tls:
        named = {} if tls_host == EVERY_HOST else {"hosts": [tls_host, *hosts[1:]]}
        body["tls"] = [{"secretName": config.tls, **named}]
    if class_name:
        # The API server refuses a class beside an annotation that names another.
        body["ingressClassName"] = None if CLASS_ANNOTATION in config.annotations else class_name
    metadata = object_metadata(trigger, config.annotations, rules.needs_of(spec).within(granted))
    return INGRESS.manifest(install_namespace, object_name(*trigger.key), metadata, spec=body)


class Ingresses(TriggerObjects):
    def __init__(
        self, store: Store, namespace: str, tenants: Tenants, class_name: str | None, on_change: Callable[[Key], None]
    ) -> None:
        super().__init__(store, INGRESS, namespace, tenants, on_change)
        self._class_name = class_name

    async def ensure(self, trigger: HTTPTrigger, *, is_admitted: bool) -> Condition | None:
        """A route that is not admitted gets none, and is still told which grants it lacks."""
        if not self.informer.covers(self._namespace):
            return condition(INGRESS_READY, None, "IngressPending", "The router has not been able to list Ingresses.")
        if message := await self._refuse_ungranted(trigger.key, rules.needs_of(trigger.spec)):
            return condition(INGRESS_READY, False, "IngressNotGranted", message)
        if not is_admitted:
            await self.remove(trigger.key)
            return None
        wanted = build_ingress(trigger, self._namespace, self._tenants.grants(trigger.key[0]), self._class_name)
        try:
            live = await self._apply(trigger.key, wanted, "tls")
        except NameTaken as error:
            return condition(INGRESS_READY, False, "IngressNameTaken", str(error))
        except (Invalid, Forbidden) as error:
            return condition(INGRESS_READY, False, "IngressRefused", str(error))
        return condition(INGRESS_READY, True, "IngressCreated", f"Ingress {'/'.join(live.key)}")
